"""Lowering to IEEE float32 or float64: each operation rounds once, in the order of the step program."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError
from lmssn_codegen.ir.program import Node, Program, State, Type
from lmssn_codegen.lowering import functions
from lmssn_codegen.lowering.base import Lowering


class FloatLowering(Lowering[int]):
    fraction_start = -0.5

    def __init__(self, step: Program, dtype: Type) -> None:
        super().__init__(step)
        self.dtype = dtype

    def lower(self, node: Node, operands: list[int]) -> int:
        if node.op in ("sigmoid", "tanh", "exp"):
            return super().lower(node, operands)
        value = self._rounded(node.value) if node.op in ("constant", "state") else node.value
        return self.append(node.op, tuple(operands), "bool" if node.type == "bool" else self.dtype, value, node.name)

    def _rounded(self, values: ArrayLike) -> Array:
        if np.abs(values).max() > np.finfo(self.dtype).max:
            raise CheckError(f"{self.current.name or 'a constant'} of the model is too large for {self.dtype}")
        return np.asarray(values, self.dtype).astype(float) + 0.0

    def grid(self) -> functions.Grid:
        return functions.FINE if self.dtype == "float32" else functions.DOUBLE

    def locate(self, x: int, low: float, high: float, step: float) -> tuple[int, int, int]:
        clamped = self.append("clamp", (x, self.literal(low), self.literal(high)), self.dtype)
        steps = self.multiply(clamped, self.literal(1 / step))
        # Beside a number this large, the last bit of a float is worth one: adding it rounds to a whole number.
        large = self.literal(1.5 * 2.0 ** np.finfo(self.dtype).nmant)
        nearest = self.append("subtract", (self.add(steps, large), large), self.dtype)
        return nearest, round(low / step), self.append("subtract", (steps, nearest), self.dtype)

    def table(self, coefficients: Array) -> int:
        return self.append("constant", (), self.dtype, self._rounded(coefficients))

    def lookup(self, table: int, column: int, row: int, first: int) -> int:
        return self.append("lookup", (table, row), self.dtype, [column, first])

    def literal(self, value: float) -> int:
        return self.append("constant", (), self.dtype, [float(value)])

    def add(self, a: int, b: int) -> int:
        return self.append("add", (a, b), self.dtype)

    def multiply(self, a: int, b: int) -> int:
        return self.append("multiply", (a, b), self.dtype)

    def node_of(self, number: int) -> int:
        return number

    def store(self, state: State) -> State:
        return replace(state, node=self.lowered[state.node], next=self._canonical(self.lowered[state.next]))

    def output(self) -> int:
        return self._canonical(self.lowered[self.step.output])

    def _canonical(self, position: int) -> int:
        """ONNX Runtime can lose the sign of a zero. It affects no other value, so results simply do without it."""
        node = self.nodes[position]
        if node.op == "gather":
            return self.append("gather", tuple(map(self._canonical, node.args)), node.type, node.value)
        return position if node.op in ("state", "constant") else self.append("canonical", (position,), node.type)
