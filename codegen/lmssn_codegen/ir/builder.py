"""Build a step program by doing arithmetic on `Value`s."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.ir.operations import SOURCES, Op, result_size
from lmssn_codegen.ir.program import Node, Port, Program, State, Status, Tuning, Type, Width


@dataclass(frozen=True, eq=False)
class Value:
    """A vector in a step program."""

    builder: "Builder"
    node: int

    def __len__(self) -> int:
        return self.builder.nodes[self.node].size

    def __getitem__(self, index: int | slice | ArrayLike) -> "Value":
        return self.builder.apply("gather", self, value=np.atleast_1d(np.arange(len(self))[index]))  # type: ignore[index]

    def __add__(self, other: "Operand") -> "Value":
        return self.builder.apply("add", self, other)

    def __sub__(self, other: "Operand") -> "Value":
        return self.builder.apply("subtract", self, other)

    def __rsub__(self, other: float) -> "Value":
        return self.builder.apply("subtract", other, self)

    def __mul__(self, other: "Operand") -> "Value":
        return self.builder.apply("multiply", self, other)

    def __truediv__(self, other: "Value") -> "Value":
        """The divisor has to be positive. Integer code takes it as at least one LSB."""
        return self.builder.apply("divide", self, other)

    def __lt__(self, other: "Operand") -> "Value":
        return self.builder.apply("less", self, other)

    def __gt__(self, other: "Operand") -> "Value":
        return self.builder.apply("less", other, self)

    def __or__(self, other: "Value") -> "Value":
        return self.builder.apply("either", self, other)

    def select(self, if_true: "Operand", if_false: "Operand") -> "Value":
        return self.builder.apply("select", self, if_true, if_false)

    def clamp(self, low: "Operand", high: "Operand") -> "Value":
        return self.builder.apply("clamp", self, low, high)

    def __abs__(self) -> "Value":
        return self.builder.apply("absolute", self)

    def within(self, low: "Value", high: "Value") -> "Value":
        """Say that it is within these constants already. Integer code clamps again only if that gains it bits."""
        return self.builder.apply("within", self, low, high)

    def outside(self, low: "Operand", high: "Operand") -> "Value":
        """Whether any element is."""
        return ((self < low) | (self > high)).any()

    def affine(self, weights: ArrayLike, offsets: ArrayLike, name: str, rows: Sequence[str] = ()) -> "Value":
        return self._mapped("affine", weights, offsets, name, rows)

    def squares(self, weights: ArrayLike, offsets: ArrayLike, name: str, rows: Sequence[str] = ()) -> "Value":
        """Per row, sum((weights * x + offsets) ** 2): a squared distance from a point."""
        return self._mapped("squares", weights, offsets, name, rows)

    def _mapped(self, op: Op, weights: ArrayLike, offsets: ArrayLike, name: str, rows: Sequence[str]) -> "Value":
        matrix = self.builder.constant(weights, f"{name}_weights", rows)
        vector = self.builder.constant(offsets, f"{name}_offsets", rows)
        return self.builder.apply(op, matrix, vector, self)

    def sigmoid(self) -> "Value":
        return self.builder.apply("sigmoid", self)

    def tanh(self) -> "Value":
        return self.builder.apply("tanh", self)

    def exp(self) -> "Value":
        """Of values that are not positive."""
        return self.builder.apply("exp", self)

    def sqrt(self) -> "Value":
        """A negative value gives 0. In floats it is accurate from 2^-64 to 2^64."""
        return self.builder.apply("sqrt", self)

    def apportion(self, moves: ArrayLike) -> "Value":
        """Divide wholes into parts. Share i, from 0 to 1, of part moves[i][0] becomes the new part moves[i][1]."""
        return self.builder.apply("apportion", self, 1.0, value=moves)

    def sum(self) -> "Value":
        return self.builder.apply("sum", self)

    def max(self) -> "Value":
        return self.builder.apply("max", self)

    def any(self) -> "Value":
        return self if len(self) == 1 else self.builder.apply("any", self)

    def invalid(self) -> "Value":
        """For the program's input only."""
        return self.builder.apply("invalid", self)

    def named(self, name: str, rows: Sequence[str] = ()) -> "Value":
        """Give it a name in the C and in the table of formats.

        `rows` say what each element stands for. A value without them has those of its operands.
        """
        node = self.builder.nodes[self.node]
        self.builder.nodes[self.node] = replace(node, name=name, rows=tuple(rows) or node.rows)
        return self


Operand = Value | float


class Builder:
    """Collects the nodes of one step. New nodes stand under the heading `section`."""

    def __init__(self, inputs: Sequence[Port]) -> None:
        self.inputs = tuple(inputs)
        self.nodes = [Node("input", (), len(inputs), "real", name="u", rows=tuple(port.name for port in inputs))]
        self.input = Value(self, 0)
        self.section = ""
        self.settling_steps = 0
        self._condition: int | None = None
        self._equations: dict[str, str] = {}
        self._states: dict[int, State] = {}
        self._flags: dict[int, int] = {}

    @classmethod
    def continuing(cls, program: Program) -> tuple["Builder", Value]:
        """Reopen a step program; also returns its output."""
        builder = cls(program.inputs)
        builder.nodes = list(program.nodes)
        builder._states = {state.node: state for state in program.states}
        builder._flags = dict(program.flags)
        builder._equations = dict(program.equations)
        builder.settling_steps = program.settling_steps
        assert program.output is not None
        return builder, Value(builder, program.output)

    @classmethod
    def setting(cls, program: Program, inputs: Sequence[Port]) -> tuple["Builder", dict[str, Value]]:
        """Begin a program that sets another's states, and return those by name. Its first inputs are the same."""
        builder = cls(inputs)
        for state in program.states:
            builder._states[len(builder.nodes)] = replace(state, node=len(builder.nodes), next=len(builder.nodes))
            builder.nodes.append(program.nodes[state.node])
        return builder, {builder.nodes[position].name: Value(builder, position) for position in builder._states}

    def begin(self, section: str, equation: str = "") -> None:
        """New nodes stand under this heading. The equation, which may have several lines, is its comment in the C."""
        self.section = section
        if equation:
            self._equations[section] = equation

    @contextmanager
    def only_if(self, condition: Value) -> Iterator[None]:
        """States that are updated inside keep their values unless the scalar condition holds, and the C skips the work.

        Of the values from inside, only those that `update` and `observe` return may be used afterwards.
        """
        assert self._condition is None, "conditions do not nest"
        self._condition = condition.node
        yield
        self._condition = None

    def _check_visible(self, position: int) -> None:
        node = self.nodes[position]
        if node.condition not in (None, self._condition) and node.op != "stored":
            raise ValueError(f"{node.name or node.op} exists only under its condition; keep it in a state")

    def apply(self, op: Op, *operands: Operand, value: ArrayLike = ()) -> Value:
        args = tuple((each if isinstance(each, Value) else self.constant(each)).node for each in operands)
        nodes = [self.nodes[arg] for arg in args]
        data = np.asarray(value)
        boolean = op in ("less", "either", "any", "invalid") or (op == "gather" and nodes[0].type == "bool")
        size = result_size(op, [node.size for node in nodes], data)
        for arg in args:
            self._check_visible(arg)
        type: Type = "bool" if boolean else "real"
        condition = None if op in SOURCES else self._condition
        self.nodes.append(Node(op, args, size, type, data, section=self.section, condition=condition))
        return Value(self, len(self.nodes) - 1)

    def constant(self, values: ArrayLike, name: str = "", rows: Sequence[str] = (), units: Sequence[str] = ()) -> Value:
        """Name a constant if retraining would change it."""
        value = self.apply("constant", value=np.atleast_1d(np.asarray(values, float)))
        self.nodes[value.node] = replace(self.nodes[value.node], name=name, rows=tuple(rows), units=tuple(units))
        return value

    def tunable(
        self,
        values: ArrayLike,
        name: str,
        description: str,
        limits: tuple[ArrayLike, ArrayLike],
        rows: Sequence[str] = (),
        units: Sequence[str] = (),
    ) -> Value:
        """A constant that a calibrator may set to anything within `limits`. In other exports it is a plain one."""
        value = self.constant(values, name, rows, units)
        node = self.nodes[value.node]
        low, high = (np.broadcast_to(np.asarray(end, float), node.size) for end in limits)
        if (node.value < low).any() or (node.value > high).any():
            raise ValueError(f"{name} is outside its own limits")
        self.nodes[value.node] = replace(node, tuning=Tuning(description, np.array([low, high])))
        return value

    def concatenate(self, values: Sequence[Value]) -> Value:
        """Pieces of one vector become one view of it."""
        pieces = [self.nodes[value.node] for value in values]
        if all(piece.op == "gather" and piece.args == pieces[0].args for piece in pieces):
            sources = [Value(self, arg) for arg in pieces[0].args]
            index = np.concatenate([piece.value for piece in pieces])
            whole = len(sources) == 1 and np.array_equal(index, np.arange(len(sources[0])))
            return sources[0] if whole else self.apply("gather", *sources, value=index)
        return self.apply("gather", *values, value=np.arange(sum(map(len, values))))

    def state(
        self, name: str, description: str, initial: ArrayLike, limits: ArrayLike, width: Width = "double word"
    ) -> Value:
        """Declare a state. Clamp it before use: a step has to be safe from any bit pattern."""
        value = self.apply("state", value=np.asarray(initial, float)).named(name)
        unit, zero = np.ones(len(value)), np.zeros(len(value))
        self._states[value.node] = State(value.node, value.node, description, np.asarray(limits), unit, zero, (), width)
        return value

    def observe(self, name: str, description: str, value: Value, low: float, high: float) -> Value:
        """Leave a value in the state for the firmware to read, and return it as it is stored.

        Integer code saturates it a little beyond `low` and `high`. If `low` is 0, the value must never be -0.
        """
        ones = np.ones(len(value))
        state = self.state(name, description, ones / len(value), np.outer([low, high], ones), "word")
        return self.update(state, value, name)

    def past_inputs(self, name: str, description: str, initial: ArrayLike, inputs: Sequence[int]) -> Value:
        """Declare a state that holds earlier values of the given inputs."""
        value = self.state(name, description, initial, np.transpose([self.inputs[i].limits for i in inputs]))
        self._states[value.node] = replace(self._states[value.node], inputs=tuple(map(int, inputs)))
        return value

    def update(self, state: Value, following: Value, name: str = "") -> Value:
        """Set a state's next value, and return that as it is stored."""
        stored = self.apply("stored", following, state).named(name or f"next_{self.nodes[state.node].name}")
        self._states[state.node] = replace(self._states[state.node], next=stored.node)
        return stored

    def flag(self, bit: Status, condition: Value) -> None:
        """Set the bit while the scalar condition holds, or one that was given for it before."""
        assert self._condition is None, "a flag is raised in every step"
        self._check_visible(condition.node)
        if bit in self._flags:
            condition = Value(self, self._flags[bit]) | condition
        self._flags[int(bit)] = condition.node

    def finish(self, output: Value | None, ports: Sequence[Port], dt: float | None) -> Program:
        return Program(
            nodes=tuple(self.nodes),
            inputs=self.inputs,
            outputs=tuple(ports),
            states=tuple(self._states.values()),
            output=None if output is None else output.node,
            flags=tuple(self._flags.items()),
            dt=dt,
            settling_steps=self.settling_steps,
            equations=self._equations,
        ).pruned()
