"""Named vectors and matrices, as MATLAB, NumPy and LabVIEW keep them, often in nested structs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data import units
from lmssn_train.data.formats import clock_names
from lmssn_train.data.formats.table import Table
from lmssn_train.data.source import Column, ReadOptions

# The fields of a struct that describes one signal.
_SAMPLES = ("data", "values", "value", "samples")
_LABELS = ("name", "label")
_UNITS = ("unit", "units")


@dataclass(frozen=True, eq=False)
class Variable:
    path: str  # with dots
    array: Any  # anything with `shape`, `dtype` and indexing, so that it is read only when asked for
    label: str = ""  # its own name, where it has one
    origin: str = ""  # tells it from others of that label
    unit: str = ""
    clock: str = ""  # the path of its time, where the file says so
    raster: tuple[float, float] | None = None  # its first time and its sample time, where the file says so

    @property
    def size(self) -> float:
        return float(np.prod(self.array.shape, dtype=float))


def variables(value: Any, path: str = "") -> Iterator[Variable]:
    """The arrays in nested structs. A struct of samples, a name and a unit is one variable."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = {name: value[name] for name in value.dtype.names}
    if isinstance(value, Mapping):
        yield from _members({str(key): value[key] for key in value if not str(key).startswith("__")}, path)
    elif isinstance(value, list) and any(isinstance(member, Mapping) for member in value):
        for i, member in enumerate(value, 1):
            yield from variables(member, f"{path}.{i}")
    else:
        yield Variable(path, value if hasattr(value, "dtype") and not hasattr(value, "iloc") else np.asarray(value))


def _members(struct: dict[str, Any], path: str) -> list[Variable]:
    prefix = f"{path}." if path else ""
    found = [variable for key, member in struct.items() for variable in variables(member, prefix + key)]
    series = [each for each in found if each.size > 1 and not clock_names.names_the_time(Column(each.path))]
    if path and len(series) == 1 and series[0].path.removeprefix(prefix).lower() in _SAMPLES:
        label = _text(struct, _LABELS) or (path if _text(struct, _UNITS) else "")
        signal = replace(
            series[0], label=label, origin=_text(struct, ("path", "blockname")), unit=_text(struct, _UNITS)
        )
        return [signal if each is series[0] else each for each in found]
    if isinstance(struct.get("X"), Mapping | list) and isinstance(struct.get("Y"), Mapping | list):
        return _with_x_axes(found, prefix)
    return found


def _text(struct: Mapping[str, Any], keys: Sequence[str]) -> str:
    return next((value.strip() for key, value in struct.items() if key.lower() in keys and isinstance(value, str)), "")


def _with_x_axes(found: list[Variable], prefix: str) -> list[Variable]:
    """Each member of `Y` has its time in `X`, in the member that its `XIndex` counts."""
    by_path = {each.path: each for each in found}
    axes = [each for each in found if each.path.startswith(f"{prefix}X.") and each.path.lower().endswith(".data")]

    def timed(variable: Variable) -> Variable:
        if not (axes and variable.path.startswith(f"{prefix}Y.")):
            return variable
        index = by_path.get(variable.path.rpartition(".")[0] + ".XIndex")
        axis = axes[int(np.ravel(index.array[()])[0]) - 1 if index else 0]
        return replace(variable, clock=axis.path) if units.seconds_per(axis.unit or "s") else variable

    return [timed(each) for each in found]


class Arrays(Table):
    """A matrix has one column for each of its shorter side. With `by_rows`, rows are always samples."""

    def __init__(self, label: str, found: Iterable[Variable], options: ReadOptions, *, by_rows: bool = False) -> None:
        self.label = label
        self.options = options
        self.columns: list[Column] = []
        self._parts: list[tuple[Variable, tuple[int | slice, ...]]] = []
        found = list(found)
        scalars = [each for each in found if each.size == 1 and each.array.dtype.kind in "iuf" and not by_rows]
        self.step = clock_names.stated_step(
            f"{each.path.rpartition('.')[2]} {np.ravel(each.array[()])[0]}" for each in scalars
        )
        series = [each for each in found if each.array.shape and (by_rows or each.size > 1)]
        series = [each for each in series if sum(length > 1 for length in each.array.shape) <= 2]
        for variable in series:
            self._add(variable, is_alone=len(series) == 1, by_rows=by_rows)
        if not self.columns:
            raise InputError(f"{label} holds no vector or matrix of samples{self.advice}")

    def _add(self, variable: Variable, *, is_alone: bool, by_rows: bool) -> None:
        shape = variable.array.shape
        down = 0 if by_rows else int(np.argmax(shape))
        across = max((axis for axis in range(len(shape)) if axis != down), key=shape.__getitem__, default=None)
        count = 1 if across is None else shape[across]
        limits.check(f"columns in {self.label}", len(self.columns) + count, limits.COLUMNS)
        self.has_header = not is_alone or (count == 1 and variable.path != "")
        for i in range(count):
            part = tuple(slice(None) if axis == down else i if axis == across else 0 for axis in range(len(shape)))
            self._parts.append((variable, part))
            self.columns.append(
                _column(variable, f".{i + 1}" if count > 1 else "") if self.has_header else Column(str(i + 1))
            )

    def is_numeric(self, index: int) -> bool:
        return self._parts[index][0].array.dtype.kind in "biuf"

    def group(self, index: int) -> str:
        path = self._parts[index][0].path
        return path[: path.rfind(".") + 1]

    def _stated_clock(self, index: int) -> int | None:
        path = self._parts[index][0].clock
        if not path or self.options.time:
            return None
        return next((i for i, (variable, _) in enumerate(self._parts) if variable.path == path), None)

    def numeric(self) -> list[int]:
        stated = {variable.clock for variable, _ in self._parts} - {""}
        return [i for i in super().numeric() if self._parts[i][0].path not in stated]

    @property
    def has_rows(self) -> bool:
        return super().has_rows and len({(variable.clock, variable.raster) for variable, _ in self._parts}) < 2

    def clock_of(self, index: int) -> int | None:
        stated = self._stated_clock(index)
        return super().clock_of(index) if stated is None else stated

    def stated_time(self, index: int, rows: int) -> Array | None:
        if raster := self._parts[index][0].raster:
            return raster[0] + raster[1] * np.arange(rows)
        return super().stated_time(index, rows)

    def load(self, indices: Sequence[int]) -> list[Array]:
        parts = [self._parts[i] for i in indices]
        count = sum(variable.array.shape[part.index(slice(None))] for variable, part in parts)
        limits.check(f"values in {self.label}", count, limits.VALUES)
        return [np.asarray(variable.array[part]) for variable, part in parts]


def _column(variable: Variable, suffix: str) -> Column:
    if not variable.label:
        return Column.parse(variable.path + suffix, variable.unit)
    column = Column.parse(variable.label + suffix, variable.unit, (variable.path + suffix,))
    return replace(column, heading=f"{variable.origin}/{column.name}") if variable.origin else column
