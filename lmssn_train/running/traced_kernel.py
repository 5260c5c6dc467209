"""A step program run in float64, one vector operation at a time."""

from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.programs import Numbered
from lmssn_train.running.simd import LANES, affine, kernel, sigmoids

_OPS = "affine", "gather", "add", "subtract", "multiply", "tanh", "sigmoid", "clamp", "less", "select"
AFFINE, GATHER, ADD, SUBTRACT, MULTIPLY, TANH, SIGMOID, CLAMP, LESS, SELECT = range(len(_OPS))
ONE = 0  # the register that holds 1


class Assembly(NamedTuple):
    code: Array  # rows of (operation, target, size, a, b, c)
    picks: Array  # the registers that gathers and affine maps read
    registers: Array  # with the constants in place
    numbers: Array  # of the parameters, as the affine maps read them
    slots: list[Array]  # each node's registers


def assemble(numbered: Numbered) -> Assembly:
    registers, picks, numbers, code, slots = [1.0] * LANES, list[int](), list[int](), list[list[int]](), list[Array]()

    def allocate(values: Array) -> Array:
        start = len(registers)
        registers.extend([*values, *[0.0] * (-len(values) % LANES)])
        return np.arange(start, start + len(values))

    def emit(op: str, size: int, *operands: int) -> Array:
        target = allocate(np.zeros(size))
        code.append([_OPS.index(op), target[0], size, *operands, *[0] * (3 - len(operands))])
        return target

    def picked(sources: Array) -> int:
        picks.extend(sources)
        return len(picks) - len(sources)

    def first(arg: int, size: int) -> int:
        """Of consecutive registers that hold an operand."""
        sources, node = np.broadcast_to(slots[arg], size), numbered.program.nodes[arg]
        if node.op == "constant":
            return allocate(np.broadcast_to(node.value, size))[0]
        return (sources if (np.diff(sources) == 1).all() else emit("gather", size, picked(sources)))[0]

    for position, node in enumerate(numbered.program.nodes):
        if node.op in ("input", "state", "constant"):
            mapped = any(position in numbered.program.nodes[each].args[:2] for each in numbered.maps)
            slots.append(allocate(np.empty(0) if mapped else node.value if node.value.size else np.zeros(node.size)))
        elif node.op in ("gather", "stored"):  # a view: no number moves
            slots.append(
                np.concatenate([slots[arg] for arg in node.args])[node.value if node.value.size else slice(node.size)]
            )
        elif node.op == "affine":
            operands = np.append(slots[node.args[2]], ONE)
            slots.append(emit("affine", node.size, picked(operands), len(operands), len(numbers)))
            tiles = np.pad(numbered.maps[position], ((0, -node.size % LANES), (0, 0))).reshape(-1, LANES, len(operands))
            numbers.extend(tiles.transpose(0, 2, 1).ravel().tolist())
        elif node.op in _OPS:
            slots.append(emit(node.op, node.size, *(first(arg, node.size) for arg in node.args)))
        else:
            raise NotImplementedError(f"a family that uses {node.op} needs a simulator of its own")
    return Assembly(
        np.array(code, np.uint32), np.array(picks, np.uint32), np.array(registers), np.array(numbers), slots
    )


@kernel
def run(
    code: Array,
    picks: Array,
    weights: Array,
    r: Array,
    ports: tuple[Array, Array, Array, Array],
    inputs: Array,
    state: Array,
    results: tuple[Array, Array, Array],
) -> None:
    """Simulate from `state`, which is advanced. `results` are the states, the outputs and, unless empty, all of `r`."""
    (input_slots, state_slots, next_slots, output_slots), (states, outputs, record) = ports, results
    for k in range(len(inputs)):
        for i in range(len(input_slots)):
            r[input_slots[i]] = inputs[k, i]
        for i in range(len(state)):
            r[state_slots[i]] = states[k, i] = state[i]
        for line in range(len(code)):
            op, size, to = code[line, 0], code[line, 2], r[code[line, 1] :]
            if op == AFFINE:
                affine(to, weights[code[line, 5] :], r, picks[code[line, 3] : code[line, 3] + code[line, 4]], size)
                continue
            if op == GATHER:
                for i in range(size):
                    to[i] = r[picks[code[line, 3] + i]]
                continue
            a, b, c = r[code[line, 3] :], r[code[line, 4] :], r[code[line, 5] :]
            if op == TANH:
                sigmoids(to, a, size, 2.0)
            elif op == ADD:
                for i in range(size):
                    to[i] = a[i] + b[i]
            elif op == MULTIPLY:
                for i in range(size):
                    to[i] = a[i] * b[i]
            elif op == CLAMP:
                for i in range(size):
                    to[i] = min(a[i] if a[i] > b[i] else b[i], c[i])
            elif op == SIGMOID:
                sigmoids(to, a, size, 1.0)
            else:
                for i in range(size):
                    to[i] = a[i] - b[i] if op == SUBTRACT else a[i] < b[i] if op == LESS else b[i] if a[i] else c[i]
        for i in range(len(state)):
            state[i] = r[next_slots[i]]
        for i in range(len(output_slots)):
            outputs[k, i] = r[output_slots[i]]
        for i in range(record.shape[1]):
            record[k, i] = r[i]
