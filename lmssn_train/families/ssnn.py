"""The state-space neural network: a linear model, with a tanh network beside each of its two equations."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, Self

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.weighted import LinearStart, Weighted, widened

if TYPE_CHECKING:
    from lmssn_train.identify.options import FitOptions

HIDDEN = (16,)
_STARTS = 3


@dataclass(frozen=True, eq=False, kw_only=True)
class Ssnn(Weighted):
    """x(k+1) = x + [A - I, B, Wx] [x, u, f(x, u)] + o and y = [C, D, Wy] [x, u, g(x, u)] + p."""

    KINDS = {"ssnn": ("hidden", "shooting")}

    family: Literal["ssnn"] = "ssnn"

    @classmethod
    def starts(cls, linear: LinearStart, options: "FitOptions") -> Iterator[Self]:
        return (cls.of(linear, first_weights(linear, options.hidden or HIDDEN)) for _ in range(_STARTS))

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        builder.section = "Output equation"
        y = network(self, builder, "output", x, u)
        builder.section = "State equation"
        return x + network(self, builder, "state", x, u), y


def network(model: Weighted, builder: Builder, name: str, *parts: Value, shift: Value | None = None) -> Value:
    """A tanh network with a linear term."""
    return model.map(builder, name, *parts, model.hidden(builder, name, *parts, shift=shift))


def first_weights(linear: LinearStart, hidden: tuple[int, ...]) -> dict[str, Array]:
    """With these, the network equals the linear model."""
    weights = {"state": widened(linear.change, hidden[-1]), "output": widened(linear.output, hidden[-1])}
    for name in ("state", "output"):
        weights |= linear.hidden_layers(name, linear.signals, hidden)
    return weights
