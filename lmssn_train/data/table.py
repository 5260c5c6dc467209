"""Sources whose columns are arrays, with at most one time column for each."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data import units
from lmssn_train.data.cells import to_numbers, to_seconds
from lmssn_train.data.source import Channel, Column, ReadOptions, Source, fold

_TIME_NAME = re.compile(
    r"(?:t|time|times|timestamps?|time[ _]stamp|date[ _/]?time|zeit|zeitstempel|tout|(?:elapsed|rel|relative)[ _]time)"
    r"(?:(?:[ _/]+|[ _]in[ _])(\w+))?"
)


class Table(Source):
    options: ReadOptions
    decimal = "."

    @abstractmethod
    def load(self, indices: Sequence[int]) -> list[Array]:
        """Columns as stored: numbers, dates or text."""

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    def is_numeric(self, index: int) -> bool:
        return True

    def numeric(self) -> list[int]:
        return [i for i in range(len(self.columns)) if self.is_numeric(i) and i not in self._clocks]

    @cached_property
    def _clocks(self) -> dict[int, float]:
        """The time columns, with the seconds in one of their units."""
        if self.options.time is not None:
            chosen = [] if fold(self.options.time) == "none" else [self.find(self.options.time)]
            return {i: _time_unit(self.columns[i]) or self._stated_unit(i) for i in chosen}
        return {i: seconds for i, column in enumerate(self.columns) if (seconds := _time_unit(column))}

    def _stated_unit(self, index: int) -> float:
        column = self.columns[index]
        if seconds := units.seconds_per(column.unit or "s"):
            return seconds
        raise InputError(f"{self.label}: the time column {column.name!r} is in {column.unit}, which is no unit of time")

    def clock_of(self, index: int) -> int | None:
        """The time column in the same struct, or else in the nearest one around it. A number beats a date."""
        name = self.columns[index].name
        depths = {i: self.columns[i].name.rfind(".") + 1 for i in self._clocks}
        near = [i for i, depth in depths.items() if self.options.time or name[:depth] == self.columns[i].name[:depth]]
        return max(near, key=lambda i: (depths[i], self.is_numeric(i)), default=None)

    def channels(self, indices: Sequence[int]) -> list[Channel]:
        clocks = [self.clock_of(i) for i in indices]
        wanted = list(dict.fromkeys([*indices, *(clock for clock in clocks if clock is not None)]))
        stored = dict(zip(wanted, self.load(wanted), strict=True))
        limits.check(f"values in {self.label}", sum(map(len, stored.values())), limits.VALUES)
        times = {
            i: to_seconds(stored[i], self._clocks[i], self.decimal, self._blame(i)) for i in self._clocks if i in clocks
        }
        for i in times:
            self._refuse_days(i, times[i])
        channels = []
        for index, clock in zip(indices, clocks, strict=True):
            values = to_numbers(stored[index], self.decimal, self._blame(index))
            time = None if clock is None else times[clock]
            if time is not None and len(time) != len(values):
                raise InputError(
                    f"{self.label}: {self.columns[index].name!r} has {len(values)} rows but its time has {len(time)}; "
                    "name the right column with --time"
                )
            channels.append(Channel(self.columns[index], values, time, self.where))
        return channels

    def _refuse_days(self, index: int, time: Array) -> None:
        """A spreadsheet's date, saved as a number, counts days. Read as seconds, it gives an odd, tiny sample time."""
        if not self.columns[index].unit and len(time) > 2 and 25_569 < time[0] < 73_050:  # 1970 to 2100
            step = np.median(np.diff(time[:1000]))
            if 0 < step < 0.01 and abs(float(f"{step:.1g}") / step - 1) > 0.01:
                name = self.columns[index].name
                raise InputError(f"{self._blame(index)(0)}: it may count days; name it '{name} [d]' or '{name} [s]'")

    def _blame(self, index: int) -> Callable[[int], str]:
        return lambda row: f"{self.label}, column {self.columns[index].name!r}, {self.where(row)}"


def _time_unit(column: Column) -> float | None:
    """A capital T with no unit is a temperature or a torque."""
    name = column.name.rpartition(".")[2]
    match = _TIME_NAME.fullmatch(fold(name))
    if match is None or (name[0] == "T" and fold(name)[:2] in ("t", "t_") and not column.unit):
        return None
    unit = column.unit or match[1] or "s"
    return 1.0 if re.search("utc|iso|:|yy", unit.lower()) else units.seconds_per(unit)


class Arrays(Table):
    """Named vectors and matrices, each read when asked for. A matrix has one column for each of its shorter side."""

    def __init__(self, label: str, arrays: dict[str, Array], options: ReadOptions, *, by_rows: bool = False) -> None:
        """An entry may be anything with `shape`, `dtype` and indexing. With `by_rows`, rows are always samples."""
        self.label, self.options, self.columns = label, options, []
        self._loaders: list[Callable[[], Array]] = []
        self._kinds: list[str] = []
        series = {name: array for name, array in arrays.items() if by_rows or np.prod(array.shape) > 1}
        series = {name: array for name, array in series.items() if len(array.shape) in (1, 2)}
        limits.check(
            f"values in {label}",
            max([np.prod(a.shape, dtype=float) for a in series.values()], default=0),
            limits.VALUES,
        )
        for name, array in series.items():
            across = 1 if by_rows or array.shape[0] >= array.shape[-1] else 0
            count = array.shape[across] if len(array.shape) == 2 else 1
            limits.check(f"columns in {label}", len(self.columns) + count, limits.COLUMNS)
            self.has_header = len(series) > 1 or (count == 1 and name != "")
            for i in range(count):
                heading = name if count == 1 and name else f"{name}.{i + 1}" if self.has_header else str(i + 1)
                part = (slice(None),) if len(array.shape) == 1 else (slice(None), i) if across else (i, slice(None))
                self.columns.append(Column.parse(heading))
                self._loaders.append(partial(array.__getitem__, part))
                self._kinds.append(array.dtype.kind)
        if not self.columns:
            raise InputError(f"{label} holds no vector or matrix of samples")

    def is_numeric(self, index: int) -> bool:
        return self._kinds[index] in "biuf"

    def load(self, indices: Sequence[int]) -> list[Array]:
        return [np.asarray(self._loaders[i]()) for i in indices]
