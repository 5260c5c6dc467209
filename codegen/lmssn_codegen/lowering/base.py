"""What every number format shares: the walk over the step program."""

from abc import ABC, abstractmethod
from dataclasses import replace
from typing import Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.ir.operations import SOURCES, result_size
from lmssn_codegen.ir.program import Node, Program, State, Type

Number = TypeVar("Number")


class Lowering(ABC, Generic[Number]):
    """A `Number` is what a subclass makes of one step node. Each operation is the method of the same name."""

    def __init__(self, step: Program) -> None:
        self.step = step
        self.nodes: list[Node] = []
        self.position = 0  # of the step node in hand
        self.lowered: list[Number] = []

    @property
    def current(self) -> Node:
        return self.step.nodes[self.position]

    def state_at(self, position: int) -> State:
        return next(state for state in self.step.states if state.node == position)

    def run(self) -> Program:
        for position, node in enumerate(self.step.nodes):
            self.position = position
            number = self.lower(node, [self.lowered[arg] for arg in node.args])
            self.lowered.append(number)
            if node.name and node.op not in SOURCES:
                self.name(self.node_of(number), node.name)
        states = list(map(self.store, self.step.states))
        self.position = self.step.output or 0
        output = None if self.step.output is None else self.output(self.lowered[self.position])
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

    @abstractmethod
    def node_of(self, number: Number) -> int: ...
    @abstractmethod
    def store(self, state: State) -> State: ...
    @abstractmethod
    def output(self, y: Number) -> int: ...
