"""Forward sensitivities: the Jacobian of a simulation from the derivatives of its single steps."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.optimise.simd import kernel, multiply, padded

# Keeps decaying sensitivities, and their products, clear of the slow subnormal range.
FLOOR = 1e-15


class Terms(NamedTuple):
    """Term i adds `gains[:, gain[i]] * features[:, feature[i]]` to d equation[i] / d parameter[i].

    Equations are the next states followed by the outputs.
    """

    equation: Array
    parameter: Array
    gain: Array
    feature: Array


@dataclass(frozen=True)
class Linearisation:
    """A stretch of a simulation with the derivatives of each step, in float32."""

    outputs: Array  # (samples, outputs), float64
    transitions: Array  # (samples, equations, states): d equation / d state
    gains: Array
    features: Array


class Sensitivity:
    """d state / d (parameters, initial state), carried through the stretches of one simulation."""

    def __init__(self, terms: Terms, parameters: int, order: int, outputs: int) -> None:
        self.columns = parameters + order
        width = padded(self.columns, 4)
        slots = terms.equation * width + terms.parameter
        self._terms = tuple(index.astype(np.uint32) for index in (slots, terms.gain, terms.feature))
        self._buffers = _aligned_zeros(2 * (order + outputs) * width).reshape(2, order + outputs, width)
        self._start = np.eye(order, width, parameters)
        self.restart()

    def restart(self) -> None:
        self._buffers[0, : len(self._start)] = self._start

    def advance(self, stretch: Linearisation, errors: Array, row_weights: Array) -> tuple[Array, Array]:
        """Return the rows of the Jacobian J whose weight is not zero, times that weight, and all of J.T @ errors."""
        width = self._buffers.shape[2]
        rows = np.empty((np.count_nonzero(row_weights), width), np.float32)
        gradient = np.zeros(width, np.float32)
        _advance(
            self._buffers,
            stretch.transitions,
            stretch.gains,
            stretch.features,
            self._terms,
            errors.astype(np.float32),
            row_weights.astype(np.float32),
            rows,
            gradient,
        )
        return rows[:, : self.columns], gradient[: self.columns]


def _aligned_zeros(count: int) -> Array:
    """Vector loads that straddle cache lines take twice as long."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


@kernel
def _advance(
    buffers: Array,
    transitions: Array,
    gains: Array,
    features: Array,
    terms: tuple[Array, Array, Array],
    errors: Array,
    row_weights: Array,
    rows: Array,
    gradient: Array,
) -> None:
    slot, gain, feature = terms
    samples, equations, order = transitions.shape
    width = buffers.shape[2]
    kept = 0
    for k in range(samples):
        after = buffers[1 - k % 2]
        multiply(after, transitions[k], buffers[k % 2], FLOOR)
        flat, gains_now, features_now = after.flat, gains[k], features[k]
        for i in range(len(slot)):
            flat[slot[i]] += gains_now[gain[i]] * features_now[feature[i]]
        for output in range(equations - order):
            row, error, weight = after[order + output], errors[k, output], row_weights[k, output]
            for j in range(width):
                gradient[j] += error * row[j]
            if weight != 0:
                for j in range(width):
                    rows[kept, j] = weight * row[j]
                kept += 1
    if samples % 2:
        for i in range(order):
            for j in range(width):
                buffers[0, i, j] = buffers[1, i, j]
