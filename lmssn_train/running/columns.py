"""A step program run on many samples at once, one operation after the other.

That is fast where few operations wait for the previous sample. The guards are such a program.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, reduce
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, State
from lmssn_codegen.lowering.floating import FloatLowering

_STRETCH = 512  # samples that are run one by one around an event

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
        self._loops = _loops(program)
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
        self._values[self._states[state].node] = list(np.ascontiguousarray(values.T))

    def stored(self, state: str) -> Array:
        """What each step leaves in a state: (samples, size)."""
        return self._side_by_side(self._value(self._states[state].next), "C")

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

    def _side_by_side(self, columns: Sequence[Column], order: Literal["C", "F"] = "F") -> Array:
        table = np.empty((self._samples, len(columns)), order=order)
        for i, column in enumerate(columns):
            table[:, i] = column
        return table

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
        guess = self._following(state, list(start))
        if all(self.program.nodes[position].op in ("gather", "stored") for position in self._loops[state.node]):
            self._forget(state)
            line = self._before(start, guess[-1])  # of dead time: it moves along, and takes a new value at its end
            return [line[i : i + self._samples] for i in range(len(start))]

        # Most guards forget their state at once, unless something has happened. So guess that, and check it.
        history = [self._before([first], column)[:-1] for first, column in zip(start, guess, strict=True)]
        wrong = reduce(np.logical_or, map(np.not_equal, guess, self._following(state, history)))
        if not np.any(wrong):
            return history
        self._forget(state)
        following = self._corrected(state, start, self._side_by_side(guess), wrong)
        return [self._before([first], column)[:-1] for first, column in zip(start, following.T, strict=True)]

    def _following(self, state: State, assumed: list[Column]) -> list[Column]:
        """The next state, if the state is this."""
        self._forget(state)
        self._values[state.node] = assumed
        return self._value(state.next)

    def _forget(self, state: State) -> None:
        for position in (state.node, *self._loops[state.node]):
            self._values.pop(position, None)

    def _before(self, earlier: ArrayLike, column: Column) -> Array:
        return np.concatenate([earlier, np.broadcast_to(column, self._samples)])

    def _corrected(self, state: State, start: Array, following: Array, wrong: Array) -> Array:
        """Mend a guess of the next states, with the reference interpreter on the state's loop alone."""
        interpreter, fed_by = _loop_interpreter(self.program, state)
        inputs = self._side_by_side([column for position in fed_by for column in self._value(position)])
        as_guessed = True
        for first in range(0, self._samples, _STRETCH):
            rows = slice(first, first + _STRETCH)
            if not as_guessed or wrong[rows].any():
                states = interpreter.run(inputs[rows], following[first - 1] if first else start).states
                as_guessed = np.array_equal(states[-1], following[rows][-1])
                following[rows] = states
        return following


@lru_cache(maxsize=16)
def _loops(program: Program) -> dict[int, list[int]]:
    return {state.node: _loop(program, state) for state in program.states}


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


@lru_cache(maxsize=64)
def _loop_interpreter(program: Program, state: State) -> tuple[Interpreter, list[int]]:
    """Of a state's loop as a program of its own, and the nodes that are its inputs."""
    loop = _loops(program)[state.node]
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
    return Interpreter(FloatLowering(builder.finish(None, (), None), "float64").run()), fed_by
