"""What every number format shares: the walk over the step program, and the elementary functions."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import SOURCES, Node, Program, State, Type, result_size
from lmssn_codegen.lowering import functions

Number = TypeVar("Number")


class Lowering(ABC, Generic[Number]):
    """A `Number` is what a subclass makes of one step node. Each operation is the method of the same name."""

    def __init__(self, step: Program) -> None:
        self.step = step
        self.nodes: list[Node] = []
        self.position = 0  # of the step node in hand
        self.lowered: list[Number] = []
        self._tables: dict[tuple[str, functions.Grid], Any] = {}

    @property
    def current(self) -> Node:
        return self.step.nodes[self.position]

    def run(self) -> Program:
        for position, node in enumerate(self.step.nodes):
            self.position = position
            number = self.lower(node, [self.lowered[arg] for arg in node.args])
            self.lowered.append(number)
            if node.name and node.op not in SOURCES:
                self.name(self.node_of(number), node.name)
        states = []
        for state in self.step.states:
            self.position = state.next
            states.append(self.store(state))
            self.name(states[-1].next, f"next_{self.step.nodes[state.node].name}")
        self.position = self.step.output
        output = self.output()
        flags = tuple((bit, self.node_of(self.lowered[node])) for bit, node in self.step.flags)
        # Widest first, so that the C struct has no padding between its members.
        states.sort(key=lambda state: -np.dtype(self.nodes[state.node].type).itemsize)
        return replace(self.step, nodes=tuple(self.nodes), states=tuple(states), output=output, flags=flags).pruned()

    def name(self, position: int, name: str) -> None:
        if not self.nodes[position].name and self.nodes[position].op not in SOURCES:
            self.nodes[position] = replace(self.nodes[position], name=name)

    def lower(self, node: Node, operands: list[Number]) -> Number:
        return getattr(self, node.op)(*operands)

    def append(self, op: str, args: tuple[int, ...], type: Type, value: ArrayLike = (), name: str = "") -> int:
        data = np.asarray(value)
        size = self.current.size if op == "input" else result_size(op, [self.nodes[arg].size for arg in args], data)
        self.nodes.append(Node(op, args, size, type, data, name, self.current.section))
        return len(self.nodes) - 1

    def sigmoid(self, x: Number) -> Number:
        return self._piecewise("sigmoid", x)

    def exp(self, x: Number) -> Number:
        return self._piecewise("exp", x)

    def tanh(self, x: Number) -> Number:
        doubled = self.multiply(self.sigmoid(self.multiply(x, self.literal(2))), self.literal(2))
        return self.add(doubled, self.literal(-1))

    def _piecewise(self, function: str, x: Number) -> Number:
        grid = self.grid()
        low, high = functions.domain(function, grid)
        row, first, fraction = self.locate(x, low, high, grid.step)
        if (function, grid) not in self._tables:
            self._tables[function, grid] = self.table(functions.coefficients(function, grid, self.fraction_start))
        table = self._tables[function, grid]
        value = self.lookup(table, grid.degree, row, first)
        for power in reversed(range(grid.degree)):
            value = self.add(self.multiply(value, fraction), self.lookup(table, power, row, first))
        return value

    fraction_start: float

    @abstractmethod
    def grid(self) -> functions.Grid: ...
    @abstractmethod
    def locate(self, x: Number, low: float, high: float, step: float) -> tuple[int, int, Number]:
        """Return the node of x's grid point, that node's value at `low`, and the fraction of a step left over."""

    @abstractmethod
    def table(self, coefficients: Array) -> Any: ...
    @abstractmethod
    def lookup(self, table: Any, column: int, row: int, first: int) -> Number: ...
    @abstractmethod
    def literal(self, value: float) -> Number: ...
    @abstractmethod
    def add(self, a: Number, b: Number) -> Number: ...
    @abstractmethod
    def multiply(self, a: Number, b: Number) -> Number: ...
    @abstractmethod
    def node_of(self, number: Number) -> int: ...
    @abstractmethod
    def store(self, state: State) -> State: ...
    @abstractmethod
    def output(self) -> int: ...
