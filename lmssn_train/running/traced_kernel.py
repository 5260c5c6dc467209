"""A step program run in float64, one vector operation at a time."""

from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Node, Program
from lmssn_train.running.simd import LANES, affine, kernel, sigmoids

_OPS = (
    *("affine", "gather", "tanh", "sigmoid", "add", "multiply", "subtract", "clamp", "less", "select"),
    *("divide", "absolute", "exp", "sqrt", "either", "sum", "max", "any"),
)
AFFINE, GATHER, TANH, SIGMOID, ADD, MULTIPLY, SUBTRACT, CLAMP, LESS, SELECT = range(10)
DIVIDE, ABSOLUTE, EXP, SQRT, EITHER, SUM, MAX, ANY = range(10, 18)
ONE = 0  # the register that holds 1


class Ports(NamedTuple):
    """The registers of a step's operands and results."""

    inputs: Array
    states: Array
    next_states: Array
    outputs: Array


def tiled(matrix: Array) -> Array:
    """As `simd.affine` reads it."""
    padded = np.pad(matrix, ((0, -len(matrix) % LANES), (0, 0)), "edge")
    return padded.reshape(-1, LANES, matrix.shape[1]).transpose(0, 2, 1).ravel()


class Assembly:
    """A program laid out for `run`."""

    def __init__(self, program: Program) -> None:
        self._nodes = program.nodes
        self._registers = [1.0] * LANES
        self._picks: list[int] = []
        self._code: list[list[int]] = []
        self._weights: list[float] = []
        self._tables: dict[tuple[int, ...], int] = {}  # where the weights and offsets of these nodes begin
        self.slots: list[Array] = []  # each node's registers
        for node in program.nodes:
            self.slots.append(self._place(node))

        self.code = np.array(self._code, np.uint32)  # rows of (operation, target, size, a, b, c)
        self.picks = np.array(self._picks, np.uint32)  # the registers that gathers and affine maps read
        self.registers = np.array(self._registers)  # with the constants in place
        self.weights = np.array(self._weights)
        self.ports = Ports(
            inputs=self._slots_of([0]),
            states=self._slots_of([state.node for state in program.states]),
            next_states=self._slots_of([state.next for state in program.states]),
            outputs=self._slots_of(program.output_nodes),
        )

    def _slots_of(self, nodes: list[int]) -> Array:
        return np.array([slot for node in nodes for slot in self.slots[node]], np.uint32)

    def _place(self, node: Node) -> Array:
        """Return the registers of a node. A view has those of its operands, so that no number moves."""
        match node.op:
            case "input" | "state":
                return self._allocate(np.zeros(node.size))
            case "constant":
                return self._allocate(node.value if node.value.ndim == 1 else np.empty(0))
            case "gather":
                return np.concatenate([self.slots[arg] for arg in node.args])[node.value]
            case "stored" | "within":
                return self.slots[node.args[0]]
            case "affine":
                operands = np.append(self.slots[node.args[2]], ONE)
                table = self._table(node.args[:2])
                return self._emit("affine", node.size, self._picked(operands), len(operands), table)
            case "sum" | "max" | "any":
                count = self._nodes[node.args[0]].size
                return self._emit(node.op, count, self._consecutive(node.args[0], count))[:1]
        if node.op not in _OPS:
            raise NotImplementedError(f"a family that uses {node.op} needs a simulator of its own")
        return self._emit(node.op, node.size, *(self._consecutive(arg, node.size) for arg in node.args))

    def _allocate(self, values: Array) -> Array:
        start = len(self._registers)
        self._registers.extend(np.pad(values, (0, -len(values) % LANES)))
        return np.arange(start, start + len(values))

    def _emit(self, op: str, size: int, a: int, b: int = 0, c: int = 0) -> Array:
        target = self._allocate(np.zeros(size))
        self._code.append([_OPS.index(op), target[0], size, a, b, c])
        return target

    def _table(self, constants: tuple[int, ...]) -> int:
        if constants not in self._tables:
            self._tables[constants] = len(self._weights)
            self._weights.extend(tiled(np.column_stack([self._nodes[arg].value for arg in constants])).tolist())
        return self._tables[constants]

    def _picked(self, sources: Array) -> int:
        self._picks.extend(sources)
        return len(self._picks) - len(sources)

    def _consecutive(self, arg: int, size: int) -> int:
        """The first of consecutive registers that hold an operand."""
        if self._nodes[arg].op == "constant":
            return self._allocate(np.broadcast_to(self._nodes[arg].value, size))[0]
        sources = np.broadcast_to(self.slots[arg], size)
        if (np.diff(sources) == 1).all():
            return sources[0]
        return self._emit("gather", size, self._picked(sources))[0]


@kernel
def run(
    code: Array,
    picks: Array,
    weights: Array,
    r: Array,
    ports: Ports,
    inputs: Array,
    state: Array,
    results: tuple[Array, Array, Array],
) -> None:
    """Simulate from `state`, which is advanced. `results` are the states, the outputs and, unless empty, all of `r`."""
    states, outputs, record = results
    for k in range(len(inputs)):
        for i in range(len(ports.inputs)):
            r[ports.inputs[i]] = inputs[k, i]
        for i in range(len(state)):
            r[ports.states[i]] = states[k, i] = state[i]
        for line in range(len(code)):
            op, to, size = code[line, 0], r[code[line, 1] :], code[line, 2]
            first, second, third = code[line, 3], code[line, 4], code[line, 5]
            if op == AFFINE:
                affine(to, weights[third:], r, picks[first : first + second], size)
                continue
            if op == GATHER:
                for i in range(size):
                    to[i] = r[picks[first + i]]
                continue
            a, b, c = r[first:], r[second:], r[third:]
            if op == TANH:
                sigmoids(to, a, size, 2.0)
            elif op == SIGMOID:
                sigmoids(to, a, size, 1.0)
            elif op == ADD:
                for i in range(size):
                    to[i] = a[i] + b[i]
            elif op == MULTIPLY:
                for i in range(size):
                    to[i] = a[i] * b[i]
            elif op == CLAMP:
                for i in range(size):
                    to[i] = min(a[i] if a[i] > b[i] else b[i], c[i])
            elif op < SUM:
                for i in range(size):
                    to[i] = _element(op, a[i], b[i], c[i])
            else:
                to[0] = a[0]
                for i in range(1, size):
                    to[0] = to[0] + a[i] if op == SUM else max(to[0], a[i])
        for i in range(len(state)):
            state[i] = r[ports.next_states[i]]
        for i in range(len(ports.outputs)):
            outputs[k, i] = r[ports.outputs[i]]
        for i in range(record.shape[1]):
            record[k, i] = r[i]


@kernel
def _element(op: int, a: float, b: float, c: float) -> float:
    """The operations that are too rare for a loop of their own. True is 1."""
    if op == SUBTRACT:
        return a - b
    if op == LESS:
        return 1.0 if a < b else 0.0
    if op == SELECT:
        return b if a else c
    if op == DIVIDE:
        return a / b
    if op == ABSOLUTE:
        return abs(a)
    if op == EXP:
        return np.exp(a)
    if op == SQRT:
        return np.sqrt(a)
    return max(a, b)
