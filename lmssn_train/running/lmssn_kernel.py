"""The compiled simulation of an LMSSN and the derivatives of its steps. The model is flat arrays, so no structure
needs a compilation of its own."""

import math
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.running.derivatives import FLOOR
from lmssn_train.running.simd import kernel, multiply, sigmoids

SOFT, HARD, GAUSSIAN = range(3)


class Wiring(NamedTuple):
    """All networks of a model as index lists.

    Its affine rows are the gates, then the local rows (one per local model and equation). A gate is the argument of
    a split's sigmoid, or the exponent of a local model's Gaussian.
    """

    root: Array  # per network, and one more: its first local model
    parent: Array  # per split: the local model it divides ...
    child: Array  # ... and the one it adds
    owner: Array  # per local row: its local model ...
    equation: Array  # ... and its equation
    blend_split: Array  # per split and equation of its network: the split, ...
    blend_parent: Array  # ... the row of the divided model ...
    blend_child: Array  # ... and the row of the added one


class Scratch(NamedTuple):
    inner: Array  # (1, len(z)), or with the squares of z behind it for Gaussians
    rows: Array  # (1, padded rows)
    gate: Array  # padded, per split: its sigmoid
    slope: Array  # per split: d validity of the child / d gate
    validity: Array  # per local model
    sums: Array  # per equation


@kernel
def run(
    kind: int,
    weights: Array,
    wiring: Wiring,
    limits: Array,
    inputs: Array,
    state: Array,
    scratch: Scratch,
    states: Array,
    outputs: Array,
    gains: Array,
) -> bool:
    """Simulate from `state`, which is advanced, fill `states` (before saturation) and `outputs`; true if one saturates.

    Unless it is empty, `gains` receives d equation / d row for each local row, and then d equation / d gate for each
    blend of a tree or each local row of a Gaussian network.
    """
    inner, row_matrix, gate, slope, validity, sums = scratch
    rows, root, owner, equation = row_matrix[0], wiring.root, wiring.owner, wiring.equation
    order, signals, local_rows = len(state), len(state) + inputs.shape[1], len(owner)
    gates = len(validity) if kind == GAUSSIAN else len(slope)
    saturated = False
    for k in range(len(inputs)):
        for i in range(order):
            states[k, i] = state[i]
            inner[0, i] = min(max(state[i], limits[0, i]), limits[1, i])
            saturated |= inner[0, i] != state[i]
        for i in range(inputs.shape[1]):
            inner[0, order + i] = inputs[k, i]
        for i in range(inner.shape[1] - signals - 1):
            inner[0, signals + 1 + i] = inner[0, i] ** 2
        multiply(row_matrix, inner, weights, 0.0)

        if kind == GAUSSIAN:
            for network in range(len(root) - 1):
                largest, total = -math.inf, 0.0
                for i in range(root[network], root[network + 1]):
                    largest = max(largest, rows[i])
                for i in range(root[network], root[network + 1]):
                    validity[i] = math.exp(max(rows[i] - largest, -40.0))
                    total += validity[i]
                for i in range(root[network], root[network + 1]):
                    validity[i] /= total
        else:
            sigmoids(gate, rows, gates, 1.0)
            for network in range(len(root) - 1):
                validity[root[network]] = 1
            for i in range(gates):
                if kind == HARD:
                    gate[i] = rows[i] > 0
                shared = validity[wiring.parent[i]]
                taken = shared * gate[i]
                validity[wiring.child[i]] = taken
                validity[wiring.parent[i]] = shared - taken
                slope[i] = taken * (1 - gate[i])

        local = rows[gates:]
        total = 0.0
        for i in range(local_rows):
            total += validity[owner[i]] * local[i]
            if i + 1 == local_rows or equation[np.uint32(i + 1)] != equation[i]:
                sums[equation[i]], total = total, 0.0
        for i in range(order):
            state[i] = sums[i]
        for i in range(outputs.shape[1]):
            outputs[k, i] = sums[order + i]

        if len(gains):
            to_rows, to_gates = gains[k, :local_rows], gains[k, local_rows:]
            for i in range(local_rows):
                to_rows[i] = validity[owner[i]] + FLOOR
            for i in range(local_rows if kind == GAUSSIAN else 0):
                to_gates[i] = validity[owner[i]] * (local[i] - sums[equation[i]]) + FLOOR
            for i in range(len(wiring.blend_split) - 1, -1, -1):
                split, parent = wiring.blend_split[np.uint32(i)], wiring.blend_parent[np.uint32(i)]
                difference = local[wiring.blend_child[np.uint32(i)]] - local[parent]
                to_gates[np.uint32(i)] = slope[split] * difference + FLOOR
                local[parent] += gate[split] * difference
    return saturated
