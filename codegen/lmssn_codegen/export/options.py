"""What a user can ask of an export."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from pydantic import ConfigDict, FiniteFloat, PositiveFloat, with_config

Dtype = Literal["float32", "float64", "int16", "int32"]

# The RMS difference from the trained model that an integer export may have, over the output's standard deviation.
TOLERANCES = {"int16": 2e-3, "int32": 2e-5}


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    name: str = "model"
    dtype: Dtype = "float32"
    lsb: Mapping[str, PositiveFloat] = field(default_factory=dict)  # by signal name
    offset: Mapping[str, FiniteFloat] = field(default_factory=dict)
    output_range: Mapping[str, tuple[float | None, float | None]] = field(default_factory=dict)
    tolerance: PositiveFloat | None = None
    calibratable: bool = False
    autosar: bool = False
    compact_onnx: bool = False
    fmu: bool = False
