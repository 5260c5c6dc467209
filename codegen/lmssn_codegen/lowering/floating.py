"""Lowering to IEEE float32 or float64: each operation rounds once, in the order of the step program."""

import math
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.errors import CheckError
from lmssn_codegen.ir.program import Node, Program, State, Type
from lmssn_codegen.lowering.base import Lowering


@dataclass(frozen=True)
class _Pade:
    """exp(x) = (p(t) / p(-t))^(2^squarings) with t = x / 2^squarings."""

    degree: int
    squarings: int
    reach: int  # exp(-reach) is below the precision


_PADE = {"float32": _Pade(3, 3, 17), "float64": _Pade(7, 4, 38)}


class FloatLowering(Lowering[int]):
    def __init__(self, step: Program, dtype: Type) -> None:
        super().__init__(step)
        self.dtype, self._pade = dtype, _PADE[dtype]

    def lower(self, node: Node, operands: list[int]) -> int:
        if node.op in ("sigmoid", "tanh", "exp", "squares", "stored", "within"):
            return super().lower(node, operands)
        if node.op in ("constant", "state"):
            return self._constant(node.value, node.name, node.op)
        return self.append(
            node.op, tuple(operands), "bool" if node.type == "bool" else self.dtype, node.value, node.name
        )

    def _constant(self, values: ArrayLike, name: str = "", op: str = "constant") -> int:
        if np.abs(values).max() > np.finfo(self.dtype).max:
            raise CheckError(f"{name or 'a constant'} of the model is too large for {self.dtype}")
        return self.append(op, (), self.dtype, np.array(values, self.dtype, ndmin=1).astype(float) + 0.0, name)

    def _apply(self, op: str, *args: int) -> int:
        return self.append(op, args, self.dtype)

    def squares(self, weights: int, offsets: int, x: int) -> int:
        def distance(i: int) -> int:
            weight, offset = (self.append("column", (table,), self.dtype, [i]) for table in (weights, offsets))
            return self._apply(
                "add", offset, self._apply("multiply", weight, self.append("gather", (x,), self.dtype, [i]))
            )

        distances = map(distance, range(self.nodes[x].size))
        return reduce(partial(self._apply, "add"), (self._apply("multiply", each, each) for each in distances))

    def stored(self, x: int, _: int) -> int:
        return self._canonical(x) if self.state_at(self.current.args[1]).is_signed else x

    def within(self, x: int, *_: int) -> int:
        return x

    def exp(self, x: int) -> int:
        floor = self._constant(-self._pade.reach)
        floored = self._apply("select", self.append("less", (floor, x), "bool"), x, floor)
        return self._powered(self._apply("divide", *self._fraction(floored, 1)))

    def sigmoid(self, x: int) -> int:
        up, down = map(self._powered, self._fraction(self._within(x, self._pade.reach), 1))
        return self._apply("divide", up, self._apply("add", up, down))

    def tanh(self, x: int) -> int:
        up, down = map(self._powered, self._fraction(self._within(x, self._pade.reach / 2), 2))
        return self._apply("divide", self._apply("subtract", up, down), self._apply("add", up, down))

    def _within(self, x: int, reach: float) -> int:
        return self._apply("clamp", x, self._constant(-reach), self._constant(reach))

    def _fraction(self, x: int, factor: float) -> tuple[int, int]:
        """The numerator and the denominator of exp(factor * x), before the squarings."""
        n, scale = self._pade.degree, factor / 2**self._pade.squarings
        coefficients = [math.comb(n, k) / math.perm(2 * n, k) * scale**k for k in range(n + 1)]
        square = self._apply("multiply", x, x)

        def horner(values: list[float]) -> int:
            if len(values) == 1:
                return self._constant(values[0])
            return self._apply("add", self._constant(values[0]), self._apply("multiply", horner(values[1:]), square))

        even, odd = horner(coefficients[::2]), self._apply("multiply", horner(coefficients[1::2]), x)
        return self._apply("add", even, odd), self._apply("subtract", even, odd)

    def _powered(self, x: int) -> int:
        for _ in range(self._pade.squarings):
            x = self._apply("multiply", x, x)
        return x

    def node_of(self, number: int) -> int:
        return number

    def store(self, state: State) -> State:
        return replace(state, node=self.lowered[state.node], next=self.lowered[state.next])

    def output(self, y: int) -> int:
        return self._canonical(y)

    def _canonical(self, position: int) -> int:
        """ONNX Runtime can lose the sign of a zero. It affects no other value, so results simply do without it."""
        return position if self._is_canonical(position) else self.append("canonical", (position,), self.dtype)

    def _is_canonical(self, position: int) -> bool:
        node = self.nodes[position]
        if node.op in ("gather", "clamp"):
            return all(map(self._is_canonical, node.args))
        return node.op in ("state", "constant", "canonical")
