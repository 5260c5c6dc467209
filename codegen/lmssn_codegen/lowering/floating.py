"""Lowering to IEEE float32 or float64: each operation rounds once, in the order of the step program."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.errors import CheckError
from lmssn_codegen.ir.operations import Op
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
        self.dtype = dtype
        self._pade = _PADE[dtype]

    def lower(self, node: Node, operands: list[int]) -> int:
        if node.op in ("sigmoid", "tanh", "exp", "stored", "within", "rounded_output"):
            return super().lower(node, operands)
        if node.op in ("constant", "state"):
            position = self._constant(node.value, node.name, node.op)
            self.nodes[position] = replace(self.nodes[position], tuning=node.tuning)
            return position
        type = "bool" if node.type == "bool" else self.dtype
        return self.append(node.op, tuple(operands), type, node.value, "u" if node.op == "input" else "")

    def _constant(self, values: ArrayLike, name: str = "", op: Op = "constant") -> int:
        if np.abs(values).max() > np.finfo(self.dtype).max:
            raise CheckError(f"{name or 'a constant'} of the model is too large for {self.dtype}")
        without_negative_zero = np.array(values, self.dtype, ndmin=1).astype(float) + 0.0
        return self.append(op, (), self.dtype, without_negative_zero, name)

    def _apply(self, op: Op, *args: int, role: str = "") -> int:
        return self.append(op, args, self.dtype, role=role)

    def stored(self, x: int, state: int) -> int:
        if self.state_at(self.current.args[1]).is_signed:
            x = self._canonical(x)
        return x if self.condition is None else self._apply("kept", self.condition, x, state)

    def within(self, x: int, *_: int) -> int:
        return x

    def rounded_output(self, y: int) -> int:
        return y

    def exp(self, x: int) -> int:
        floor = self._constant(-self._pade.reach)
        floored = self._apply(
            "select", self.append("less", (floor, x), "bool", role="counts"), x, floor, role="floored"
        )
        return self._powered(self._apply("divide", *self._fraction(floored, 1), role="ratio"), "")

    def sigmoid(self, x: int) -> int:
        up, down = self._exponential(x, 1)
        return self._apply("divide", up, self._apply("add", up, down, role="divisor"))

    def tanh(self, x: int) -> int:
        up, down = self._exponential(x, 2)
        difference = self._apply("subtract", up, down, role="dividend")
        return self._apply("divide", difference, self._apply("add", up, down, role="divisor"))

    def _exponential(self, x: int, factor: float) -> tuple[int, int]:
        """A numerator and a denominator of exp(factor * x)."""
        reach = self._pade.reach / factor
        limited = self._apply("clamp", x, self._constant(-reach), self._constant(reach), role="limited")
        up, down = self._fraction(limited, factor)
        return self._powered(up, "exp_numerator"), self._powered(down, "exp_denominator")

    def _fraction(self, x: int, factor: float) -> tuple[int, int]:
        """The numerator and the denominator of exp(factor * x), before the squarings."""
        n = self._pade.degree
        scale = factor / 2**self._pade.squarings
        coefficients = [math.comb(n, k) / math.perm(2 * n, k) * scale**k for k in range(n + 1)]
        square = self._apply("multiply", x, x, role="squared")

        def horner(values: list[float], role: str) -> int:
            if len(values) == 1:
                return self._constant(values[0])
            higher = self._apply("multiply", horner(values[1:], f"higher_{role}"), square, role=role)
            return self._apply("add", self._constant(values[0]), higher, role=role)

        even = horner(coefficients[::2], "even_terms")
        odd = self._apply("multiply", horner(coefficients[1::2], "odd_factor"), x, role="odd_terms")
        return self._apply("add", even, odd, role="rising"), self._apply("subtract", even, odd, role="falling")

    def _powered(self, x: int, role: str) -> int:
        for _ in range(self._pade.squarings):
            x = self._apply("multiply", x, x, role=role)
        return x

    def node_of(self, number: int) -> int:
        return number

    def store(self, state: State) -> State:
        return replace(state, node=self.lowered[state.node], next=self.lowered[state.next])

    def output(self, y: int) -> int:
        return self._canonical(y)

    def _canonical(self, position: int) -> int:
        """ONNX Runtime can lose the sign of a zero. It affects no other value, so results simply do without it."""
        return position if self._is_canonical(position) else self._apply("canonical", position, role="canonical")

    def _is_canonical(self, position: int) -> bool:
        node = self.nodes[position]
        if node.op in ("gather", "clamp"):
            return all(map(self._is_canonical, node.args))
        if node.op in ("select", "kept"):
            return all(map(self._is_canonical, node.args[1:]))
        return node.op in ("state", "constant", "canonical", "absolute") and node.tuning is None
