"""Families with a subspace encoder: a network from past inputs and outputs to the state."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.weighted import Weighted

OPTIONS = ("hidden", "history", "start", "sequence", "batch", "steps", "learning_rate", "shooting")


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoded(Weighted):
    history: Annotated[int, Field(ge=1, le=limits.HISTORY)]

    @property
    def window(self) -> int:
        return self.history

    def initialise(self, builder: Builder, past: Value) -> Value:
        return self.network(builder, "encoder", past)
