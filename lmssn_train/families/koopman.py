"""The Koopman form: linear dynamics in lifted states, with an input gain that depends on the state."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.encoded import OPTIONS, Encoded


@dataclass(frozen=True, eq=False, kw_only=True)
class Koopman(Encoded):
    """x(k+1) = A x + B(x) u + o and y = C x + D u + p, where B(x) is a tanh network with a linear term."""

    KINDS = {"koopman": (*OPTIONS, "lifted")}

    family: Literal["koopman"] = "koopman"

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        builder.begin("Output equation", "y = output * [x, u, 1]")
        y = self.map(builder, "output", x, u)
        builder.begin("State equation", "x(k+1) = x + state * [x, u, each of [x, gain(x)] times each of u, 1]")
        terms = builder.concatenate([x, self.hidden(builder, "gain", x)])
        term, signal = np.divmod(np.arange(len(terms) * len(u)), len(u))
        return x + self.map(builder, "state", x, u, (terms[term] * u[signal]).named("gain_term")), y

    def describe(self, outputs: Sequence[str]) -> str:
        hidden = ", ".join(map(str, self.hidden_sizes("gain")))
        return f"Lifted states: {self.order}; hidden units of B: {hidden}; encoder of {self.history} past samples"
