"""The reference interpreter: the definition of every machine operation.

A program is assembled into instructions on stretches of one array of registers.
"""

from dataclasses import dataclass
from enum import IntEnum, auto

import numba
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import MAPS, REDUCTIONS, ROOT_FACTORS, ROOT_START, ROOT_STEPS, SOURCES
from lmssn_codegen.ir.program import Node, Program


class _Code(IntEnum):
    """An instruction has the name of its operation."""

    GATHER = auto()
    AFFINE = auto()
    SQUARES = auto()
    ADD = auto()
    SUBTRACT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    SQRT = auto()
    ABSOLUTE = auto()
    LESS = auto()
    EITHER = auto()
    SELECT = auto()
    CLAMP = auto()
    SUM = auto()
    MAX = auto()
    ANY = auto()
    APPORTION = auto()
    INVALID = auto()
    CANONICAL = auto()
    LOOKUP = auto()
    INTERPOLATE = auto()
    SHIFT_RIGHT = auto()
    LOW_BITS = auto()


@dataclass(frozen=True)
class Trace:
    """What a run gave at each step, in raw values."""

    outputs: Array
    states: Array  # after the step
    status: Array


class Interpreter:
    """Runs a machine program. Integers are held in 64 bits, which the overflow proof makes equal to any C type."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._dtype = np.dtype("int64" if program.is_integer else program.dtype)
        assembly = _Assembly(program)
        self._registers = np.concatenate([each.astype(self._dtype) for each in assembly.registers])
        self._code = np.array(assembly.code, np.int64).reshape(-1, 8)
        self._picks = np.array(assembly.picks, np.uint32)

        def slots(nodes: list[int]) -> Array:
            return np.concatenate([[], *(assembly.slots[node] for node in nodes)]).astype(np.uint32)

        self._inputs = slots([0])
        self._states = slots([state.node for state in program.states])
        self._next_states = slots([state.next for state in program.states])
        self._outputs = slots(program.output_nodes)
        self._flags = slots([node for _, node in program.flags])
        self._bits = np.array([bit for bit, _ in program.flags], np.uint32)

    def run(self, inputs: Array, state: Array | None = None, *, with_states: bool = True) -> Trace:
        """Run freely over raw inputs (steps, inputs), from the initial state unless another is given.

        Unless `with_states`, the trace holds the last state only.
        """
        program = self.program
        registers = self._registers.copy()
        registers[self._states] = program.initial_state if state is None else state
        outputs = np.empty((len(inputs), len(self._outputs)), self._dtype)
        states = np.empty((len(inputs) if with_states else 1, len(self._states)), self._dtype)
        status = np.zeros(len(inputs), np.uint32)
        ports = self._inputs, self._states, self._next_states, self._outputs, self._flags, self._bits
        raw = np.require(inputs, self._dtype, ["C", "W"])
        _run(self._code, self._picks, registers, program.is_integer, ports, raw, outputs, states, status)
        return Trace(outputs.astype(program.dtype), states.astype(program.state_dtype, copy=False), status)


class _Assembly:
    """A row of `code` holds the instruction, its length, where its result and three operands start, and two numbers."""

    def __init__(self, program: Program) -> None:
        self.registers: list[Array] = []
        self.code: list[list[int]] = []
        self.picks: list[int] = []  # the lists of registers that GATHER and APPORTION go through
        self.slots: list[Array] = []  # per node, its registers
        self._used = 0
        self._nodes = program.nodes
        for node in program.nodes:
            self.slots.append(self._assemble(node))

    def _allocate(self, values: Array) -> Array:
        """A table is stored column by column."""
        self.registers.append(values.T.ravel())
        self._used += values.size
        return np.arange(self._used - values.size, self._used).reshape(values.T.shape).T

    def _listed(self, slots: Array) -> int:
        self.picks += slots.ravel().tolist()
        return len(self.picks) - slots.size

    def _emit(self, op: str, length: int, target: Array, operands: list[int], *numbers: int) -> None:
        code = _Code.SELECT if op == "kept" else _Code[op.upper()]
        self.code.append([code, length, target[0], *[*operands, 0, 0][:3], *[*numbers, 0, 0][:2]])

    def _stretch(self, position: int, size: int | None = None) -> int:
        """Where the elements of a node stand next to each other. A scalar is repeated to the size."""
        slots = np.resize(self.slots[position], size or self._nodes[position].size)
        if (np.diff(slots) == 1).all():
            return slots[0]
        if self._nodes[position].op == "constant":
            return self._allocate(np.resize(self._nodes[position].value, size or 1))[0]
        copy = self._allocate(np.zeros(len(slots), int))
        self._emit("gather", len(slots), copy, [self._listed(slots)])
        if len(slots) == self._nodes[position].size:
            self.slots[position] = copy
        return copy[0]

    def _assemble(self, node: Node) -> Array:
        args = [self.slots[arg] for arg in node.args]
        if node.op == "gather":
            return np.concatenate(args)[node.value]
        if node.op == "column":
            return args[0][:, node.value[0]]
        target = self._allocate(node.value if node.op == "constant" else np.zeros(node.size, int))
        if node.op in MAPS:
            starts = [args[0].flat[0], args[1].flat[0], self._stretch(node.args[2])]
            self._emit(node.op, node.size, target, starts, len(args[2]), *node.value)
        elif node.op in REDUCTIONS:
            self._emit(node.op, len(args[0]), target, [self._stretch(node.args[0])])
        elif node.op == "apportion":
            starts = [self._stretch(node.args[0]), args[1][0], self._listed(target[node.value])]
            self._emit(node.op, node.size, target, starts, len(node.value))
        elif node.op == "lookup":
            column, first = node.value
            self._emit(node.op, node.size, target, [self._stretch(node.args[1])], args[0][0, column] - first)
        elif node.op == "interpolate":
            bits, first = node.value
            self._emit(node.op, node.size, target, [self._stretch(node.args[1])], args[0][0] - first, bits)
        elif node.op not in SOURCES:
            self._emit(node.op, node.size, target, [self._stretch(arg, node.size) for arg in node.args])
        return target


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _run(
    code: Array,
    picks: Array,
    r: Array,
    integer: bool,
    ports: tuple[Array, ...],
    inputs: Array,
    outputs: Array,
    states: Array,
    status: Array,
) -> None:
    input_slots, state_slots, next_slots, output_slots, flag_slots, flag_bits = ports
    for k in range(len(inputs)):
        for i in range(len(input_slots)):
            r[input_slots[i]] = inputs[k, i]
        _step(code, picks, r, integer)
        for i in range(len(output_slots)):
            outputs[k, i] = r[output_slots[i]]
        for i in range(len(flag_slots)):
            if r[flag_slots[i]] != 0:
                status[k] |= flag_bits[i]
        row = min(k, len(states) - 1)
        for i in range(len(next_slots)):
            states[row, i] = r[next_slots[i]]
        for i in range(len(next_slots)):
            r[state_slots[i]] = states[row, i]


@numba.njit(inline="always")
def _step(code: Array, picks: Array, r: Array, integer: bool) -> None:
    """Positions are unsigned, so that Numba does not test them for a count from the end."""
    for line in range(len(code)):
        op = code[line, 0]
        n = np.uint64(code[line, 1])
        to = np.uint64(code[line, 2])
        a, b, c = np.uint64(code[line, 3]), np.uint64(code[line, 4]), np.uint64(code[line, 5])
        first, second = code[line, 6], code[line, 7]
        if op == _Code.GATHER:
            for i in range(n):
                r[to + i] = r[picks[a + i]]
        elif op == _Code.AFFINE:
            for i in range(n):
                r[to + i] = r[b + i]
            for j in range(np.uint64(first)):
                x, column = r[c + j], a + j * n
                for i in range(n):
                    r[to + i] += r[column + i] * x
        elif op == _Code.SQUARES:
            for i in range(n):
                r[to + i] = 0
            for j in range(np.uint64(first)):
                x = r[c + j]
                for i in range(n):
                    term = r[b + j * n + i] + r[a + j * n + i] * x
                    if integer:
                        r[to + i] = np.int64(r[to + i]) + (np.int64(term) >> second) ** 2
                    else:
                        r[to + i] += term * term
        elif op == _Code.ADD:
            for i in range(n):
                r[to + i] = r[a + i] + r[b + i]
        elif op == _Code.SUBTRACT:
            for i in range(n):
                r[to + i] = r[a + i] - r[b + i]
        elif op == _Code.MULTIPLY:
            for i in range(n):
                r[to + i] = r[a + i] * r[b + i]
        elif op == _Code.DIVIDE and integer:
            for i in range(n):
                r[to + i] = np.sign(np.int64(r[a + i])) * (abs(np.int64(r[a + i])) // np.int64(r[b + i]))
        elif op == _Code.DIVIDE:
            for i in range(n):
                r[to + i] = r[a + i] / r[b + i]
        elif op == _Code.SQRT and integer:
            for i in range(n):
                r[to + i] = _whole_root(np.int64(r[a + i]))
        elif op == _Code.SQRT:
            for i in range(n):
                _float_root(r, to + i, a + i)
        elif op == _Code.ABSOLUTE:
            for i in range(n):
                r[to + i] = abs(r[a + i])
        elif op == _Code.LESS:
            for i in range(n):
                r[to + i] = r[a + i] < r[b + i]
        elif op == _Code.EITHER:
            for i in range(n):
                r[to + i] = r[a + i] != 0 or r[b + i] != 0
        elif op == _Code.SELECT:
            for i in range(n):
                r[to + i] = r[b + i] if r[a + i] != 0 else r[c + i]
        elif op == _Code.CLAMP:
            for i in range(n):
                x, low, high = r[a + i], r[b + i], r[c + i]
                floored = x if x > low else low
                r[to + i] = floored if floored < high else high
        elif op == _Code.SUM:
            r[to] = r[a]
            for i in range(np.uint64(1), n):
                r[to] += r[a + i]
        elif op in (_Code.MAX, _Code.ANY):
            r[to] = r[a]
            for i in range(np.uint64(1), n):
                r[to] = r[a + i] if r[to] < r[a + i] else r[to]
        elif op == _Code.APPORTION:
            for i in range(n):
                r[to + i] = r[b]
            for move in range(first):
                part, new = picks[np.int64(c) + 2 * move], picks[np.int64(c) + 2 * move + 1]
                r[new] = r[part] * r[np.int64(a) + move]
                if integer:
                    r[new] = np.int64(r[new]) // np.int64(r[b])
                r[part] -= r[new]
        elif op == _Code.INVALID:
            for i in range(n):
                r[to + i] = not np.isfinite(r[a + i])
        elif op == _Code.CANONICAL:
            for i in range(n):
                r[to + i] = abs(r[a + i]) if r[a + i] == 0 else r[a + i]
        elif op == _Code.LOOKUP:
            for i in range(n):
                r[to + i] = r[first + np.int64(r[a + i])]
        elif op == _Code.INTERPOLATE:
            for i in range(n):
                place = np.int64(r[a + i])
                left = first + (place >> second)
                rise = np.int64(r[left + 1] - r[left]) * (place & ((1 << second) - 1))
                r[to + i] = r[left] + (rise >> second)
        elif op == _Code.SHIFT_RIGHT:
            for i in range(n):
                r[to + i] = np.int64(r[a + i]) >> np.int64(r[b + i])
        elif op == _Code.LOW_BITS:
            for i in range(n):
                r[to + i] = np.int64(r[a + i]) & ((1 << np.int64(r[b + i])) - 1)


@numba.njit
def _whole_root(x: np.int64) -> int:
    root = 0
    for bit in range(30, -1, -1):
        trial = root + (1 << bit)
        root = root if x < trial * trial else trial
    return root


@numba.njit(error_model="numpy")
def _float_root(r: Array, to: np.uint64, operand: np.uint64) -> None:
    """It works in the result's register, so that each operation rounds to the program's type."""
    x = r[operand]
    r[to] = ROOT_START
    for factor in ROOT_FACTORS:
        if (r[to] * factor) ** 2 < x:  # all are powers of two, so this is exact
            r[to] *= factor
    r[to] *= 1.5
    for _ in range(ROOT_STEPS):
        r[to] += x / r[to]
        r[to] *= 0.5
    if not x > 0:
        r[to] = 0
