"""What a user can ask of a running model, in Python and in an export alike."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import ConfigDict, with_config

from lmssn_codegen.described import Help

_TOPIC = "Behaviour in the control unit"


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class Behaviour:
    fallback: Annotated[
        Literal["saturate", "hold", "linear"], Help("What the output does far from the training data.", "KIND", _TOPIC)
    ] = "saturate"
    sensor: Annotated[bool, Help("Learn from a real sensor for each output, while it is valid.", None, _TOPIC)] = False
