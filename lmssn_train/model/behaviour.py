"""What a user can ask of a running model, in Python and in an export alike."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Annotated, Literal, Self

from pydantic import ConfigDict, PositiveFloat, with_config

from lmssn_codegen.described import Help
from lmssn_train.model.identified import Identified

_TOPIC = "Behaviour in the control unit"


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class Behaviour:
    fallback: Annotated[
        Literal["saturate", "hold", "linear"], Help("What the output does far from the training data.", "KIND", _TOPIC)
    ] = "saturate"
    sensor: Annotated[bool, Help("Learn from a real sensor for each output, while it is valid.", None, _TOPIC)] = False
    uncertainty: Annotated[
        bool, Help("Add OUTPUT_bound for each output: half the width of a 90 % interval.", None, _TOPIC)
    ] = False
    substitute: Annotated[
        Mapping[str, float] | None,
        Help("An output while the model is not enabled; 0 by default.", "OUTPUT=VALUE", _TOPIC),
    ] = field(default=None, hash=False)


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ShippedBehaviour(Behaviour):
    """With what only an export has."""

    task: Annotated[
        PositiveFloat | None,
        Help("The step is called every S seconds, a whole fraction of the sample time.", "S", _TOPIC),
    ] = None
    start_function: Annotated[
        bool, Help("Add NAME_start, which sets the state from a known output, as at key-on.", None, _TOPIC)
    ] = False

    def for_model(self, model: Identified) -> Self:
        """With the sensor and the task that a model was fitted for."""
        return replace(self, sensor=self.sensor or model.dynamics.predicts, task=self.task or model.task)

    def in_a_step(self) -> Behaviour:
        return Behaviour(**{each.name: getattr(self, each.name) for each in fields(Behaviour)})
