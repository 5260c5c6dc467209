"""The reference interpreter: the definition of every machine operation, on one scalar at a time."""

from dataclasses import dataclass

import numba
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import REDUCTIONS
from lmssn_codegen.ir.program import Program

_OPS = (
    *("multiply_add", "add", "multiply", "shift_right", "subtract", "lookup", "clamp", "less", "either", "select"),
    *("low_bits", "max", "invalid", "canonical", "divide", "quotient", "absolute"),
)
MULTIPLY_ADD, ADD, MULTIPLY, SHIFT_RIGHT, SUBTRACT, LOOKUP, CLAMP, LESS, EITHER, SELECT = range(10)
LOW_BITS, MAX, INVALID, CANONICAL, DIVIDE, QUOTIENT, ABSOLUTE = range(10, 17)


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
        self._registers, self._code, slots = _assemble(program, self._dtype)
        states = [slots[state.node] for state in program.states], [slots[state.next] for state in program.states]
        flags = [slots[node] for _, node in program.flags]
        outputs = [slots[node] for node in program.output_nodes]
        ports = [slots[0]], *states, outputs, flags, [[bit for bit, _ in program.flags]]
        self._ports = tuple(np.concatenate([[], *parts]).astype(np.uint32) for parts in ports)

    def run(self, inputs: Array, state: Array | None = None) -> Trace:
        """Run freely over raw inputs (steps, inputs), from the initial state unless another is given."""
        program, registers = self.program, self._registers.copy()
        registers[self._ports[1]] = program.initial_state if state is None else state
        outputs, states = (np.empty((len(inputs), len(self._ports[i])), self._dtype) for i in (3, 2))
        status = np.zeros(len(inputs), np.uint32)
        _run(self._code, registers, self._ports, np.ascontiguousarray(inputs, self._dtype), outputs, states, status)
        return Trace(outputs.astype(program.dtype), states.astype(program.state_dtype), status)


def _assemble(program: Program, dtype: np.dtype) -> tuple[Array, Array, list[Array]]:
    """Return the registers, rows of (operation, target, a, b, c), and each node's registers."""
    registers: list[float] = []
    code: list[Array] = [np.empty((0, 5), int)]
    slots: list[Array] = []

    def allocate(values: Array) -> Array:
        registers.extend(values.ravel())
        return np.arange(len(registers) - values.size, len(registers)).reshape(values.shape)

    def emit(op: str, target: Array, *operands: Array | int) -> None:
        code.append(np.column_stack(np.broadcast_arrays(_OPS.index(op), target, *operands, *[0] * (3 - len(operands)))))

    for node in program.nodes:
        args = [slots[arg] for arg in node.args]
        if node.op in ("gather", "column"):
            slots.append(np.concatenate(args)[node.value] if node.op == "gather" else args[0][:, node.value[0]])
            continue
        target = allocate(node.value if node.op == "constant" else np.zeros(node.size, int))
        if node.op == "affine":
            weights, offsets, x = args
            for column in range(len(x)):
                emit("multiply_add", target, weights[:, column], x[column], target if column else offsets)
        elif node.op == "apportion":
            (shares, whole), one = args, program.nodes[node.args[1]].value
            zero, bits = allocate(np.array([0, int(one[0]).bit_length() - 1]))
            emit("add", target, whole, zero)
            for share, (part, new) in zip(shares, target[node.value], strict=True):
                emit("multiply", new, part, share)
                if program.is_integer:
                    emit("shift_right", new, new, bits)
                emit("subtract", part, part, new)
        elif node.op in REDUCTIONS:
            total = args[0][:1]
            for element in args[0][1:]:
                emit({"sum": "add", "any": "either", "max": "max"}[node.op], target, total, element)
                total = target
            target = total
        elif node.op == "lookup":
            (table, row), (column, first) = args, node.value
            emit("lookup", target, row, table[0, column] - first * table.shape[1], table.shape[1])
        elif node.op == "interpolate":
            (table, x), (bits, first) = args, node.value
            row, left, right, fraction = allocate(np.zeros((4, node.size), int))
            shift = allocate(np.array([bits]))
            emit("shift_right", row, x, shift)
            emit("low_bits", fraction, x, shift)
            emit("lookup", left, row, table[0] - first, 1)
            emit("lookup", right, row, table[1] - first, 1)
            emit("subtract", target, right, left)
            emit("multiply", target, target, fraction)
            emit("shift_right", target, target, shift)
            emit("add", target, target, left)
        elif node.args:
            emit("quotient" if node.op == "divide" and program.is_integer else node.op, target, *args)
        slots.append(target)
    return np.array(registers, dtype), np.concatenate(code).astype(np.int32), slots


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _run(
    code: Array, r: Array, ports: tuple[Array, ...], inputs: Array, outputs: Array, states: Array, status: Array
) -> None:
    input_slots, state_slots, next_slots, output_slots, flag_slots, flag_bits = ports
    for k in range(len(inputs)):
        for i in range(len(input_slots)):
            r[input_slots[i]] = inputs[k, i]
        for line in range(len(code)):
            op, to, a = code[line, 0], np.uint32(code[line, 1]), r[np.uint32(code[line, 2])]
            if op == LOOKUP:
                r[to] = r[code[line, 3] + code[line, 4] * np.int64(a)]
                continue
            b, c = r[np.uint32(code[line, 3])], r[np.uint32(code[line, 4])]
            if op == MULTIPLY_ADD:
                r[to] = c + a * b
            elif op == ADD:
                r[to] = a + b
            elif op == MULTIPLY:
                r[to] = a * b
            elif op == SHIFT_RIGHT:
                r[to] = np.int64(a) >> np.int64(b)
            elif op == SUBTRACT:
                r[to] = a - b
            elif op == CLAMP:
                r[to] = min(a if a > b else b, c)
            elif op == LESS:
                r[to] = a < b
            elif op == EITHER:
                r[to] = a != 0 or b != 0
            elif op == SELECT:
                r[to] = b if a != 0 else c
            elif op == LOW_BITS:
                r[to] = np.int64(a) & ((1 << np.int64(b)) - 1)
            elif op == MAX:
                r[to] = b if a < b else a
            elif op == ABSOLUTE:
                r[to] = abs(a)
            elif op == INVALID:
                r[to] = not np.isfinite(a)
            elif op == CANONICAL:
                r[to] = abs(a) if a == 0 else a
            elif op == DIVIDE:
                r[to] = a / b
            elif op == QUOTIENT:
                r[to] = np.sign(np.int64(a)) * (abs(np.int64(a)) // np.int64(b))
        for i in range(len(output_slots)):
            outputs[k, i] = r[output_slots[i]]
        for i in range(len(flag_slots)):
            if r[flag_slots[i]] != 0:
                status[k] |= flag_bits[i]
        for i in range(len(next_slots)):
            states[k, i] = r[next_slots[i]]
        for i in range(len(next_slots)):
            r[state_slots[i]] = states[k, i]
