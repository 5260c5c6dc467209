"""What a user can ask of an export."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import ConfigDict, FiniteFloat, PositiveFloat, with_config

from lmssn_codegen.described import Help

Dtype = Literal["float32", "float64", "int16", "int32"]

_NUMBERS = "Number formats"
_FIRMWARE = "Firmware"
_FILES = "Further files"


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ExportOptions:
    name: Annotated[
        str, Help("The prefix of files and symbols. The model file's name replaces the default.", "NAME", _FIRMWARE)
    ] = "model"
    dtype: Annotated[Dtype, Help("The number format of the code.", "TYPE", _NUMBERS)] = "float32"
    lsb: Annotated[
        Mapping[str, PositiveFloat], Help("Fix the value of one bit of an input or output.", "SIGNAL=VALUE", _NUMBERS)
    ] = field(default_factory=dict)
    offset: Annotated[
        Mapping[str, FiniteFloat], Help("Fix the physical value of a signal's raw zero.", "SIGNAL=VALUE", _NUMBERS)
    ] = field(default_factory=dict)
    output_range: Annotated[
        Mapping[str, tuple[float | None, float | None]],
        Help("Physical limits; either may be left out, as in nox=0:", "OUTPUT=LOW:HIGH", _NUMBERS),
    ] = field(default_factory=dict)
    tolerance: Annotated[
        PositiveFloat | None,
        Help("The RMS error allowed, as a share of the output's standard deviation.", "SHARE", _NUMBERS),
    ] = None
    calibratable: Annotated[
        bool,
        Help("Make limits, thresholds and a correction of each output tunable, beside the weights.", topic=_FIRMWARE),
    ] = False
    signals: Annotated[
        Path | None, Help("The ECU's names, types, LSBs and offsets, for a runnable.", "LIST.csv", _FIRMWARE)
    ] = None
    byte_order: Annotated[Literal["little", "big"], Help("That of the ECU, for the A2L file.", "ORDER", _FIRMWARE)] = (
        "little"
    )
    autosar: Annotated[bool, Help("Use the AUTOSAR platform types.", topic=_FIRMWARE)] = False
    compact_onnx: Annotated[
        bool, Help("Also write ONNX models of standard operators, for other tools.", topic=_FILES)
    ] = False
    fmu: Annotated[bool, Help("Also write an FMI 2.0 co-simulation FMU, with sources and binaries.", topic=_FILES)] = (
        False
    )
