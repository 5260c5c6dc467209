"""What every number format shares: the walk over the step program."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.ir.naming import subjects
from lmssn_codegen.ir.operations import SOURCES, Op, result_size
from lmssn_codegen.ir.ordering import in_section_order
from lmssn_codegen.ir.program import Node, Program, Scale, State, Type

Number = TypeVar("Number")


class Lowering(ABC, Generic[Number]):
    """A `Number` is what a subclass makes of one step node. Each operation is the method of the same name."""

    def __init__(self, step: Program) -> None:
        self.step = step
        self.nodes: list[Node] = []
        self.position = 0  # of the step node in hand
        self.lowered: list[Number] = []
        self.subjects = subjects(step)
        self.stems: list[str] = []  # per machine node: the name of the value that it is, or is a form of

    @property
    def current(self) -> Node:
        return self.step.nodes[self.position]

    @property
    def condition(self) -> int | None:
        """The machine node on which the step node in hand runs."""
        condition = self.current.condition
        return None if condition is None else self.node_of(self.lowered[condition])

    def state_at(self, position: int) -> State:
        return next(state for state in self.step.states if state.node == position)

    def run(self) -> Program:
        for position, node in enumerate(self.step.nodes):
            self.position = position
            number = self.lower(node, [self.lowered[arg] for arg in node.args])
            self.lowered.append(number)
            if node.name and node.op not in SOURCES:
                self.name(number, node.name, node.rows)
        states = list(map(self.store, self.step.states))
        # Widest first, so that the C struct has no padding between its members.
        states.sort(key=lambda state: -np.dtype(self.nodes[state.node].type).itemsize)
        self.position = self.step.output or 0
        output = None if self.step.output is None else self.output(self.lowered[self.position])
        flags = tuple((bit, self.node_of(self.lowered[node])) for bit, node in self.step.flags)
        program = replace(self.step, nodes=tuple(self.nodes), states=tuple(states), output=output, flags=flags)
        return in_section_order(program.pruned())

    def name(self, number: Number, name: str, rows: tuple[str, ...] = ()) -> None:
        """Name the node of a number, unless it has a name."""
        position = self.node_of(number)
        node = self.nodes[position]
        if name and not node.name and node.op not in SOURCES:
            self.nodes[position] = replace(node, name=name, label="", rows=rows, scale=self.scale_of(number))
            self.stems[position] = name

    def lower(self, node: Node, operands: list[Number]) -> Number:
        return getattr(self, node.op)(*operands)

    def append(
        self, op: Op, args: tuple[int, ...], type: Type, value: ArrayLike = (), name: str = "", role: str = ""
    ) -> int:
        """A node with a `role` is an intermediate form of its operand, and is called after both."""
        data = np.asarray(value)
        size = self.current.size if op == "input" else result_size(op, [self.nodes[arg].size for arg in args], data)
        stem = self.subjects[self.position]
        if role:
            stem = next((self.stems[arg] for arg in args if self.nodes[arg].op != "constant"), stem)
        label = f"{stem}_{role}" if role else stem
        node = Node(op, args, size, type, data, name, self.current.section)
        if op not in SOURCES:
            node = replace(node, label="" if name else label, condition=self.condition)
        elif op == self.current.op and size == self.current.size:
            node = replace(node, rows=self.current.rows, units=self.current.units)
        self.nodes.append(node)
        self.stems.append(name or stem)
        return len(self.nodes) - 1

    def scale_of(self, number: Number) -> Scale | None:
        return None

    @abstractmethod
    def node_of(self, number: Number) -> int: ...
    @abstractmethod
    def store(self, state: State) -> State: ...
    @abstractmethod
    def output(self, y: Number) -> int: ...
