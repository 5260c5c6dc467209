"""The ECU's own variables: the signal list of `--signals`, and the formats that it asks of the step."""

import csv
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import ConfigDict, PositiveFloat, TypeAdapter, ValidationError, with_config

from lmssn_codegen.errors import InputError, first_problem
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_codegen.rendering import type_range

VariableType = Literal["boolean", "uint8", "int8", "uint16", "int16", "uint32", "int32", "float32", "float64"]

_REQUIRED_COLUMNS = ("signal", "name", "type")
_COLUMNS = (*_REQUIRED_COLUMNS, "lsb", "offset", "invalid")
_TYPE_ALIASES = {"bool": "boolean", "float": "float32", "double": "float64"}
_UNCOVERED = 0.1  # the share of a trained range that a variable may lack, as an unsigned one does of noise around 0
_RESERVED = """auto bool boolean break case char const continue default do double else enum extern false float for goto
if inline int long main register restrict return short signed sizeof static struct switch true typedef union unsigned
void volatile while"""
_OWN_SUFFIXES = """u y x flags bits init step initialise start equilibrium selftest calibration calibration_t state_t
reset runnable"""


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True)
class Variable:
    """physical = raw * lsb + offset."""

    signal: str
    name: str  # in C
    type: VariableType
    lsb: PositiveFloat = 1.0
    offset: float = 0.0
    invalid: int | None = None  # the raw value that marks it as invalid; a float is invalid if it is not finite

    @property
    def is_float(self) -> bool:
        return self.type.startswith("float")

    @property
    def raw_range(self) -> tuple[float, float]:
        """Of its valid values."""
        low, high = (0, 1) if self.type == "boolean" else type_range(self.type)
        return low + (self.invalid == low), high - (self.invalid == high)

    @property
    def physical_range(self) -> tuple[float, float]:
        low, high = self.raw_range
        return low * self.lsb + self.offset, high * self.lsb + self.offset


@dataclass(frozen=True)
class SignalList:
    inputs: tuple[Variable, ...]
    outputs: tuple[Variable, ...]
    status: Variable | None = None

    @property
    def variables(self) -> list[Variable]:
        return [*self.inputs, *self.outputs, *([self.status] if self.status else [])]


def read_signal_list(path: Path, step: Program, prefix: str) -> SignalList:
    """Rows for signals that the step does not have are left out, so one list can serve several exports."""
    ports = step.inputs + step.outputs
    listed = _read_rows(path, {port.name for port in ports} | {"status"})
    if missing := [port.name for port in ports if port.name not in listed]:
        raise InputError(f"{path} has no row for {', '.join(missing)}")
    inputs = tuple(listed[port.name] for port in step.inputs)
    outputs = tuple(listed[port.name] for port in step.outputs)
    status = None if any(port.name == "status" for port in ports) else listed.get("status")
    signals = SignalList(inputs, outputs, status)
    _check_names(signals, prefix)
    _check_types(signals)
    for variable, port in zip(inputs + outputs, ports, strict=True):
        _check_coverage(variable, port)
    return signals


def _read_rows(path: Path, wanted: set[str]) -> dict[str, Variable]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text; save it as CSV UTF-8") from error
    delimiter = ";" if lines and ";" in lines[0] else ","
    table = [[cell.strip() for cell in row] for row in csv.reader(lines, delimiter=delimiter)]
    header = [title.lower() for title in table[0]] if table else []
    if not set(_REQUIRED_COLUMNS) <= set(header) <= set(_COLUMNS):
        raise InputError(f"{path} needs the columns signal, name and type, and may have lsb, offset and invalid")
    variables: dict[str, Variable] = {}
    for line, row in enumerate(table[1:], 2):
        cells = {title: cell for title, cell in zip(header, row, strict=False) if cell}
        if cells.get("signal") not in wanted:
            continue
        if any(row[len(header) :]):
            raise InputError(f"{path}, line {line}: there are more cells than columns")
        if cells["signal"] in variables:
            raise InputError(f"{path}, line {line}: {cells['signal']} is listed twice")
        variables[cells["signal"]] = _variable(cells, f"{path}, line {line}")
    return variables


def _variable(cells: Mapping[str, str], place: str) -> Variable:
    type = cells.get("type", "").lower().removesuffix("_t").replace("sint", "int")
    values: dict[str, str | int] = {**cells, "type": _TYPE_ALIASES.get(type, type)}
    values |= {column: cells[column].replace(",", ".") for column in ("lsb", "offset") if column in cells}
    if re.fullmatch("0[xX][0-9a-fA-F]+", cells.get("invalid", "")):
        values["invalid"] = int(cells["invalid"], 16)
    try:
        return TypeAdapter(Variable).validate_python(values)
    except ValidationError as error:
        raise InputError(f"{place}: {first_problem(error)}") from error


def _check_names(signals: SignalList, prefix: str) -> None:
    names = [variable.name for variable in signals.variables]
    taken = {*_RESERVED.split(), *(f"{prefix}_{suffix}" for suffix in _OWN_SUFFIXES.split())}
    for name in names:
        if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
            raise InputError(
                f"the variable {name!r} must start with a letter and hold only ASCII letters, digits and _"
            )
        if name in taken or name.startswith(("lmssn_", f"{prefix}_convert_")):
            raise InputError(f"a variable cannot be called {name}, which C or the export uses")
        if names.count(name) > 1:
            raise InputError(f"the variable {name} stands for two signals")


def _check_types(signals: SignalList) -> None:
    for variable in signals.outputs:
        if variable.type == "boolean":
            raise InputError(f"the output {variable.signal} cannot be a boolean")
    if signals.status and not (signals.status.type.startswith("uint") and signals.status.raw_range[1] >= sum(Status)):
        raise InputError("the status needs an unsigned type that holds all its bits")
    for variable in signals.variables:
        if variable.invalid is None:
            continue
        if variable.is_float or variable.type == "boolean" or variable.invalid not in type_range(variable.type):
            raise InputError(
                f"the invalid value of {variable.name} must be the least or the largest of an integer type"
            )


def _check_coverage(variable: Variable, port: Port) -> None:
    low, high = variable.physical_range
    slack = _UNCOVERED * (port.trained[1] - port.trained[0]) + variable.lsb / 2
    if port.trained[0] < low - slack or port.trained[1] > high + slack:
        raise InputError(
            f"{variable.name} reaches from {low:g} to {high:g}, which does not cover the trained range of "
            f"{port.name}, {port.trained[0]:g} to {port.trained[1]:g}"
        )


def options_for(signals: SignalList, step: Program, options: ExportOptions) -> ExportOptions:
    """Limit each output to what its variable holds. In integer code, let a signal count in its variable's LSB."""
    if options.lsb or options.offset:
        raise InputError("the signal list gives the LSBs and offsets, so --lsb and --offset cannot")
    ranges = dict(options.output_range)
    for variable in signals.outputs:
        if not variable.is_float:
            ranges[variable.signal] = _narrowed(variable.physical_range, ranges.get(variable.signal, (None, None)))
    lsb = {}
    offset = {}
    for variable, port in zip(signals.inputs + signals.outputs, step.inputs + step.outputs, strict=True):
        if options.dtype.startswith("int") and not variable.is_float:
            lsb[port.name], offset[port.name] = _port_format(variable, port, np.iinfo(options.dtype).max)
    return replace(options, lsb=lsb, offset=offset, output_range=ranges)


def _narrowed(reach: tuple[float, float], asked: Sequence[float | None]) -> tuple[float, float]:
    low = reach[0] if asked[0] is None else max(reach[0], asked[0])
    high = reach[1] if asked[1] is None else min(reach[1], asked[1])
    return low, high


def _port_format(variable: Variable, port: Port, largest: int) -> tuple[float, float]:
    """The variable's own, unless the range in use needs a shift by whole counts, or fewer bits."""
    low, high = _narrowed(variable.physical_range, port.limits)
    low = min(low, port.trained[0])
    high = max(high, port.trained[1])
    doublings = max(0, math.ceil(math.log2((high - low) / variable.lsb / (2 * largest - 1))))
    lsb = variable.lsb * 2**doublings
    if max(high - variable.offset, variable.offset - low) <= largest * lsb:
        return lsb, variable.offset
    return lsb, variable.offset + round(((low + high) / 2 - variable.offset) / lsb) * lsb
