"""The state-space neural network: a linear model, with a tanh network beside each of its two equations."""

from dataclasses import dataclass
from typing import Literal

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.weighted import Weighted


@dataclass(frozen=True, eq=False, kw_only=True)
class Ssnn(Weighted):
    """x(k+1) = x + [A - I, B, Wx] [x, u, f(x, u)] + o and y = [C, D, Wy] [x, u, g(x, u)] + p."""

    KINDS = {"ssnn": ("hidden", "shooting")}

    family: Literal["ssnn"] = "ssnn"

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        builder.begin("Output equation", "y = output * [x, u, g(x, u), 1], where g is a tanh network")
        y = self.network(builder, "output", x, u)
        builder.begin("State equation", "x(k+1) = x + state * [x, u, f(x, u), 1], where f is a tanh network")
        return x + self.network(builder, "state", x, u), y
