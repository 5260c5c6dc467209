"""Families with a subspace encoder: a network from past inputs and outputs to the state."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Self

import numpy as np
from pydantic import Field

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.ssnn import HIDDEN, network
from lmssn_train.families.weighted import LinearStart, Weighted

if TYPE_CHECKING:
    from lmssn_train.identify.options import FitOptions

OPTIONS = ("hidden", "history", "start", "sequence", "batch", "steps", "learning_rate", "shooting")


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded(Weighted):
    history: Annotated[int, Field(ge=1, le=limits.HISTORY)]

    @classmethod
    def with_encoder(
        cls, linear: LinearStart, options: "FitOptions", weights: dict[str, Array], **fields: object
    ) -> Self:
        """From the first weights of the other equations."""
        order, hidden = len(weights["state"]), options.hidden or HIDDEN
        history = options.history or min(max(4 * linear.order, 10), 50)
        past = history * (linear.inputs.shape[1] + len(linear.output))
        encoder = {"encoder": np.zeros((order, past + hidden[-1] + 1))} | linear.hidden_layers("encoder", past, hidden)
        model = cls.of(linear, weights | encoder, history=history, **fields)
        return model._at_random(linear.random) if options.start == "random" else model

    def _at_random(self, random: np.random.Generator) -> Self:
        """Small random weights in place of the linear model, with states that forget."""
        weights = dict(self.weights)
        for name, size in (("state", 0.1), ("output", 0.3), ("encoder", 0.3)):
            weights[name] = random.normal(0, size / np.sqrt(weights[name].shape[1]), weights[name].shape)
        weights["state"][:, : self.order] -= 0.3 * np.eye(self.order)
        return replace(self, weights=weights)

    @property
    def window(self) -> int:
        return self.history

    def initialise(self, builder: Builder, past: Value) -> Value:
        return network(self, builder, "encoder", past)
