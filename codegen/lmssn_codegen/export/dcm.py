"""Reading calibration values back from a DCM file."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from decimal import Decimal
from pathlib import Path

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.calibration import Characteristic, characteristics, with_values
from lmssn_codegen.export.manifest import Compiled
from lmssn_codegen.lowering.intervals import prove

_KINDS = ("FESTWERT", "FESTWERTEBLOCK", "KENNLINIE", "FESTKENNLINIE", "GRUPPENKENNLINIE")
_PRINTED = 1e-5  # a tool that prints six digits may round a value at its limit past it by this share


@dataclass
class _Entry:
    name: str
    place: str
    sizes: list[str]
    unit: str = ""
    values: list[str] = field(default_factory=list)
    axis: list[str] = field(default_factory=list)


def calibrated(compiled: Compiled, prefix: str, dcm: Path) -> Compiled:
    """With the values of the file in place of the exported ones. Raises CheckError if they could overflow."""
    tuned = with_values(compiled, read_dcm(dcm, compiled, prefix))
    try:
        prove_again(tuned)
    except CheckError as error:
        raise CheckError(f"with the values of {dcm}: {error}") from error
    return tuned


def prove_again(tuned: Compiled) -> None:
    if tuned.program.is_integer:
        for program in tuned.functions.values():
            prove(program)


def read_dcm(path: Path, compiled: Compiled, prefix: str) -> dict[Characteristic, Array]:
    """Raw values. The file may hold only some characteristics, and those of other software, without the prefix."""
    if not compiled.calibration:
        raise InputError("--dcm needs an export that this version made with --calibratable")
    known = {each.name: each for each in characteristics(compiled, prefix)}
    values = {}
    for entry in _entries(path):
        if entry.name not in known:
            if entry.name.lower().startswith(f"{prefix}_".lower()):
                raise InputError(f"{entry.place}: the export has no {entry.name}")
        elif known[entry.name] in values:
            raise InputError(f"{entry.place}: {entry.name} is given twice")
        else:
            values[known[entry.name]] = _raw(entry, known[entry.name])
    if not values:
        raise InputError(f"{path} holds no value of {prefix}")
    return values


def _entries(path: Path) -> Iterator[_Entry]:
    try:
        lines = path.read_text(encoding="utf-8-sig", errors="replace").splitlines()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    entry = None
    for number, line in enumerate(lines, 1):
        keyword, *words = line.split() or [""]
        if keyword in _KINDS and words:
            if entry is not None:
                break
            entry = _Entry(words[0], f"{path}, line {number}", [word for word in words[1:] if word != "@"])
        elif entry is None:
            continue
        elif keyword == "WERT":
            entry.values += words
        elif keyword == "ST/X":
            entry.axis += words
        elif keyword == "EINHEIT_W":
            entry.unit = " ".join(words).strip('"')
        elif keyword == "END":
            yield entry
            entry = None
    if entry is not None:
        raise InputError(f"{entry.place}: {entry.name} has no END")


def _raw(entry: _Entry, characteristic: Characteristic) -> Array:
    _check_layout(entry, characteristic)
    values = _numbers(entry, entry.values).reshape(np.shape(characteristic.raw), order="F")
    low, high = characteristic.limits
    slack = _PRINTED * np.abs(characteristic.limits) if characteristic.tunable else (0, 0)
    outside = ~(np.isfinite(values) & (values >= low - slack[0]) & (values <= high + slack[1]))
    if outside.any():
        raise InputError(f"{entry.place}: {entry.name} is {values[outside][0]:g}, outside {low:g} to {high:g}")
    scaled = (values - characteristic.offset) / characteristic.lsb
    if characteristic.type.startswith("float"):
        return np.asarray(scaled.clip(*characteristic.raw_limits).astype(characteristic.type) + 0.0)
    # In Python's integers, because a float does not hold all 64 bits.
    exact = scaled.flatten("F") if characteristic.tunable else map(Decimal, entry.values)
    least, most = characteristic.raw_limits
    raw = np.reshape([min(max(round(each), least), most) for each in exact], values.shape, order="F")
    return np.where(characteristic.tunable & (values == characteristic.values), characteristic.raw, raw)


def _check_layout(entry: _Entry, characteristic: Characteristic) -> None:
    shape = np.shape(characteristic.raw)
    if len(entry.values) != np.prod(shape) or (len(shape) == 2 and entry.sizes not in _spellings(shape)):
        raise InputError(f"{entry.place}: {entry.name} takes {' @ '.join(map(str, shape or [1]))} values")
    units = entry.unit, characteristic.unit
    if all(unit and unit.isascii() for unit in units) and len({_letters(unit) for unit in units}) > 1:
        raise InputError(f"{entry.place}: {entry.name} is in {characteristic.unit}, not in {entry.unit}")
    if characteristic.axis and entry.axis:
        given, axis = _numbers(entry, entry.axis), characteristic.axis
        if len(given) != len(axis.points) or np.abs(given - axis.points).max() > 0.01 * axis.spacing:
            points = ", ".join(f"{point:g}" for point in axis.points)
            raise InputError(f"{entry.place}: the points of {entry.name} are fixed at {points}")


def _spellings(shape: tuple[int, ...]) -> list[list[str]]:
    """A tool may leave out a last size of 1."""
    sizes = [str(size) for size in shape]
    return [sizes, sizes[:1]] if shape[1] == 1 else [sizes]


def _letters(unit: str) -> str:
    return "".join(filter(str.isalnum, unit))


def _numbers(entry: _Entry, words: list[str]) -> Array:
    try:
        return np.array([float(word) for word in words])
    except ValueError as error:
        raise InputError(f"{entry.place}: {entry.name} has a value that is not a number") from error
