"""The polynomial nonlinear state-space model."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import TYPE_CHECKING, Annotated, Literal, Self

from pydantic import Field

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.weighted import LinearStart, Weighted, widened

if TYPE_CHECKING:
    from lmssn_train.identify.options import FitOptions

_CUBIC_UP_TO = 1500  # parameters; a larger model is quadratic by default


@dataclass(frozen=True, eq=False, kw_only=True)
class Pnlss(Weighted):
    """x(k+1) = x + [A - I, B, E] [x, u, m] + o and y = [C, D, F] [x, u, m] + p, where m holds the monomials of x and u.

    F may be left out.
    """

    KINDS = {"pnlss": ("degree", "shooting")}

    degree: Annotated[int, Field(ge=2, le=limits.DEGREE)]
    family: Literal["pnlss"] = "pnlss"

    @classmethod
    def starts(cls, linear: LinearStart, options: "FitOptions") -> Iterator[Self]:
        equations = linear.order + len(linear.output)
        degree = options.degree or (3 if equations * _terms(linear.signals, 3) <= _CUBIC_UP_TO else 2)
        limits.check("parameters", equations * _terms(linear.signals, degree), limits.PARAMETERS)
        monomials = _terms(linear.signals, degree) - linear.signals - 1
        for output in (linear.output, widened(linear.output, monomials)):
            yield cls.of(linear, {"state": widened(linear.change, monomials), "output": output}, degree=degree)

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        limits.check("monomials", _terms(len(x) + len(u), self.degree), limits.PARAMETERS)
        builder.section = "Monomials"
        powers = [z := builder.concatenate([x, u])]
        lower: list[tuple[int, ...]] = [(i,) for i in range(len(z))]
        for degree in range(2, self.degree + 1):
            places, lower = {m: i for i, m in enumerate(lower)}, [*combinations_with_replacement(range(len(z)), degree)]
            powers.append((powers[-1][[places[m[:-1]] for m in lower]] * z[[m[-1] for m in lower]]).named("monomial"))
        builder.section = "Output equation"
        y = self.map(builder, "output", *(powers if self._polynomial_output else [z]))
        builder.section = "State equation"
        return x + self.map(builder, "state", *powers), y

    @property
    def _polynomial_output(self) -> bool:
        return "output" in self.weights and self.weights["output"].shape[1] > self.order + self.n_inputs + 1

    def describe(self, outputs: Sequence[str]) -> str:
        equations = "state and output equations" if self._polynomial_output else "state equation"
        return f"Monomials up to degree {self.degree} in the {equations}"


def _terms(signals: int, degree: int) -> int:
    """Of a full polynomial, with its linear and constant ones."""
    return math.comb(signals + degree, degree)
