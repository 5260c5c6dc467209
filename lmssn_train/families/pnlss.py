"""The polynomial nonlinear state-space model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Annotated, Literal

from pydantic import Field

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.weighted import Weighted


@dataclass(frozen=True, eq=False, kw_only=True)
class Pnlss(Weighted):
    """x(k+1) = x + [A - I, B, E] [x, u, m] + o and y = [C, D, F] [x, u, m] + p, where m holds the monomials of x and u.

    F may be left out.
    """

    KINDS = {"pnlss": ("degree", "shooting")}

    degree: Annotated[int, Field(ge=2, le=limits.DEGREE)]
    family: Literal["pnlss"] = "pnlss"

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        limits.check("monomials", count_terms(len(x) + len(u), self.degree), limits.PARAMETERS)
        builder.begin("Monomials", f"m = the products of 2 to {self.degree} of [x, u]")
        z = builder.concatenate([x, u])
        powers = [z]
        lower: list[tuple[int, ...]] = [(i,) for i in range(len(z))]
        for degree in range(2, self.degree + 1):  # each monomial is a lower one times a signal
            monomials = list(combinations_with_replacement(range(len(z)), degree))
            places = {monomial: i for i, monomial in enumerate(lower)}
            factors = powers[-1][[places[monomial[:-1]] for monomial in monomials]]
            powers.append((factors * z[[monomial[-1] for monomial in monomials]]).named("monomial"))
            lower = monomials
        builder.begin("Output equation", f"y = output * [x, u, {'m, 1' if self._polynomial_output else '1'}]")
        y = self.map(builder, "output", *(powers if self._polynomial_output else [z]))
        builder.begin("State equation", "x(k+1) = x + state * [x, u, m, 1]")
        return x + self.map(builder, "state", *powers), y

    @property
    def _polynomial_output(self) -> bool:
        return "output" in self.weights and self.weights["output"].shape[1] > self.order + self.n_inputs + 1

    def describe(self, outputs: Sequence[str]) -> str:
        equations = "state and output equations" if self._polynomial_output else "state equation"
        return f"Monomials up to degree {self.degree} in the {equations}"


def count_terms(signals: int, degree: int) -> int:
    """Of a full polynomial, with its linear and constant ones."""
    return math.comb(signals + degree, degree)
