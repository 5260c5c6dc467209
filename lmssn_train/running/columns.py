"""A step program run on many samples at once, one operation after the other.

That is fast where few operations wait for the previous sample. The guards are such a program.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, State

Column = Any  # one element of a node at every sample: an array, or a number if it never changes


def _select(condition: Column, if_true: Column, if_false: Column) -> Column:
    return np.where(condition, if_true, if_false) if np.any(condition) else if_false


_ELEMENT_WISE: dict[str, Callable[..., Column]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "absolute": np.abs,
    "exp": np.exp,
    "less": np.less,
    "either": np.logical_or,
    "select": _select,
    "clamp": np.clip,
    "invalid": lambda x: ~np.isfinite(x),
}
_REDUCTIONS = {"max": np.maximum, "any": np.logical_or, "sum": np.add}


class Columns:
    """Runs a program in float64 over consecutive blocks of samples. Each value is computed when it is asked for."""

    def __init__(self, program: Program) -> None:
        self.program = program
        self._states = {program.nodes[state.node].name: state for state in program.states}
        self._loops = {state.node: _loop(program, state) for state in program.states}
        self._values: dict[int, list[Column]] = {}
        self._samples = 0
        self.state = {name: program.nodes[state.node].value for name, state in self._states.items()}  # before the block

    def begin(self, inputs: Array) -> None:
        """Go on to the next block of inputs (samples, inputs)."""
        for name, state in self._states.items():
            if state.node in self._values:
                self.state[name] = np.array([np.ravel(column)[-1] for column in self._value(state.next)], float)
        self._samples = len(inputs)
        self._values = {0: list(np.ascontiguousarray(inputs.T, float))}

    def give(self, state: str, values: Array) -> None:
        """Say what a state is at each sample of the block."""
        self._values[self._states[state].node] = list(values.T)

    def stored(self, state: str) -> Array:
        """What each step leaves in a state: (samples, size)."""
        return self._side_by_side(self._value(self._states[state].next))

    def named(self, name: str) -> Array:
        position = next(i for i, node in enumerate(self.program.nodes) if node.name == name and node.args)
        return self._side_by_side(self._value(position))

    def outputs(self) -> Array:
        assert self.program.output is not None
        return self._side_by_side(self._value(self.program.output))

    def status(self) -> Array:
        status = np.zeros(self._samples, np.uint32)
        for bit, position in self.program.flags:
            [is_set] = self._value(position)
            if np.any(is_set):
                status |= np.uint32(bit) * is_set
        return status

    def _side_by_side(self, columns: Sequence[Column]) -> Array:
        table = np.empty((len(columns), self._samples))
        for row, column in zip(table, columns, strict=True):
            row[:] = column
        return table.T

    def _value(self, position: int) -> list[Column]:
        if position not in self._values:
            self._values[position] = self._computed(position)
        return self._values[position]

    def _computed(self, position: int) -> list[Column]:
        node = self.program.nodes[position]
        if node.op == "constant":
            return list(node.value)
        if node.op == "state":
            return self._history(node.name)
        if node.op in ("stored", "within"):
            return self._value(node.args[0])
        operands = [self._value(arg) for arg in node.args]
        if node.op == "gather":
            joined = [column for operand in operands for column in operand]
            return [joined[i] for i in node.value]
        if node.op == "affine":
            weights, offsets, x = operands
            return list(np.array(weights) @ self._side_by_side(x).T + np.array(offsets)[:, None])
        if node.op in _REDUCTIONS:
            return [reduce(_REDUCTIONS[node.op], operands[0])]
        spread = [operand * node.size if len(operand) == 1 else operand for operand in operands]
        return list(map(_ELEMENT_WISE[node.op], *spread))

    def _history(self, name: str) -> list[Column]:
        """A state before each step of the block."""
        state = self._states[name]
        start = self.state[name]
        loop = self._loops[state.node]
        if all(self.program.nodes[position].op in ("gather", "stored") for position in loop):
            return self._shifted_along(state, start)
        # Most guards forget their state at once, unless something has happened. So try that first.
        guess = self._following(state, list(start))
        history = [self._before(first, column) for first, column in zip(start, guess, strict=True)]
        if all(np.all(a == b) for a, b in zip(guess, self._following(state, history), strict=True)):
            return history
        following = self._step_by_step(state, start)
        return [self._before(first, column) for first, column in zip(start, following.T, strict=True)]

    def _following(self, state: State, assumed: list[Column]) -> list[Column]:
        """The next state, if the state is this. Nothing that rests on the assumption is kept."""
        self._values[state.node] = assumed
        following = self._value(state.next)
        for position in (state.node, *self._loops[state.node]):
            self._values.pop(position, None)
        return following

    def _before(self, first: float, following: Column) -> Column:
        return np.concatenate([[first], np.broadcast_to(following, self._samples)[:-1]])

    def _shifted_along(self, state: State, start: Array) -> list[Column]:
        """Of a line of dead time, whose elements each take a later element or a new value."""
        sources = self._following(state, list(range(len(start))))
        history: list[Column] = [None] * len(start)
        for i, source in reversed(list(enumerate(sources))):
            history[i] = self._before(start[i], history[source] if isinstance(source, int) else source)
        return history

    def _step_by_step(self, state: State, start: Array) -> Array:
        """The next state at each sample, from the reference interpreter on the state's loop alone."""
        from lmssn_codegen.backends.interpreter import Interpreter
        from lmssn_codegen.lowering.floating import FloatLowering

        loop, fed_by = _loop_program(self.program, state, self._loops[state.node])
        inputs = self._side_by_side([column for position in fed_by for column in self._value(position)])
        return Interpreter(FloatLowering(loop, "float64").run()).run(inputs, start).states


def _loop(program: Program, state: State) -> list[int]:
    """The nodes on the way from a state to its next value. No other state may lie on it."""
    affected = {state.node}
    for position in range(state.node + 1, state.next + 1):
        node = program.nodes[position]
        if affected.intersection(node.args[:1] if node.op == "stored" else node.args):
            affected.add(position)
    needed = {state.next}
    for position in range(state.next, state.node, -1):
        if position in needed:
            needed.update(program.nodes[position].args)
    return sorted(affected & needed - {state.node})


def _loop_program(program: Program, state: State, loop: Sequence[int]) -> tuple[Program, list[int]]:
    """A loop as a program of its own, and the nodes that are its inputs."""
    nodes = program.nodes
    outside = sorted({arg for position in loop for arg in nodes[position].args} - {state.node, *loop})
    fed_by = [position for position in outside if nodes[position].op != "constant"]
    builder = Builder([Port("", "", (0, 1), (0, 1))] * sum(nodes[position].size for position in fed_by))
    copies: dict[int, Value] = {state.node: builder.state("looped", "", nodes[state.node].value, state.limits)}
    first = 0
    for position in outside:
        node = nodes[position]
        if node.op == "constant":
            copies[position] = builder.constant(node.value)
        else:
            fed = builder.input[first : first + node.size]
            copies[position] = fed > 0.5 if node.type == "bool" else fed
            first += node.size
    for position in loop:
        node = nodes[position]
        copies[position] = builder.apply(node.op, *(copies[arg] for arg in node.args), value=node.value)
    builder.update(copies[state.node], copies[state.next])
    return builder.finish(None, (), None), fed_by
