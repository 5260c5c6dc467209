"""Sources whose columns are arrays, some of which are the clocks of the others."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data import units
from lmssn_train.data.formats import clock_names
from lmssn_train.data.formats.cells import is_number, to_numbers, to_times
from lmssn_train.data.source import Channel, ReadOptions, Source, fold
from lmssn_train.data.timing import Clock

HEAD_ROWS = 600  # that show what a column holds
_YEARS_1970_TO_2100 = 25_569, 73_050  # in a spreadsheet's days
_YEARS_2001_TO_2096 = 1e9, 4e9  # in seconds since 1970


def _is_time_of_day(cell: object) -> bool:
    return isinstance(cell, np.timedelta64) or bool(re.search(r"\d:\d\d", str(cell)))


class Table(Source):
    options: ReadOptions
    decimal = "."
    step: float | None = None  # the sample time, where the file states it

    @abstractmethod
    def load(self, indices: Sequence[int]) -> list[Array]:
        """Columns as stored: numbers, dates or text."""

    def head(self, index: int) -> Array:
        return self.load([index])[0][:HEAD_ROWS]

    def where(self, row: int) -> str:
        return f"row {row + 1}"

    @abstractmethod
    def is_numeric(self, index: int) -> bool: ...

    def group(self, index: int) -> str:
        """The path of the struct that a column is in, with a final dot."""
        return ""

    def numeric(self) -> list[int]:
        return [i for i in range(len(self.columns)) if self.is_numeric(i) and i not in self.clocks]

    @property
    def has_rows(self) -> bool:
        return len(self.clocks) < 2 or len({self.clock_of(i) for i in self.numeric()}) < 2

    @cached_property
    def clocks(self) -> list[int]:
        """The time columns, the best first: one that rises, one with a plain name, one of numbers."""
        if self.options.time is not None:
            return [] if fold(self.options.time) == "none" else [self._chosen_clock(self.options.time)]
        every = range(len(self.columns))
        plain = [i for i in every if clock_names.names_the_time(self.columns[i])]
        others = [i for i in every if i not in plain and self._may_be_time(i)]
        if len(plain) == 1 and not others:
            return plain
        rising = {i for i in (*plain, *others) if self._rises(i)}
        ranked = sorted({*plain, *rising}, key=lambda i: (i not in rising, i not in plain, not self.is_numeric(i), i))
        return [i for i in ranked if i in plain or self._is_needed(i, ranked[0])]

    def _chosen_clock(self, name: str) -> int:
        index = self.find(name)
        column = self.columns[index]
        if column.unit and not (units.seconds_per(column.unit) or clock_names.names_the_time(column)):
            raise InputError(f"{self.label}: the time column {column.name!r} is in {column.unit}, no unit of time")
        return index

    def _following(self, index: int) -> str:
        return self.columns[index + 1].name if index + 1 < len(self.columns) else ""

    def _may_be_time(self, index: int) -> bool:
        if clock_names.suggests_time(self.columns[index], self._following(index)):
            return True
        return not self.is_numeric(index) and any(map(_is_time_of_day, self.head(index)[:3]))

    def _first_times(self, index: int) -> Array:
        """A damaged cell does not hide a clock. It is named when the column is read."""
        cells = self.head(index)
        if cells.dtype.kind in "OU":
            cells = max((cells[list(map(kind, cells))] for kind in (is_number, _is_time_of_day)), key=len)
        try:
            time = self._seconds({index: cells})[index]
        except InputError:
            return np.array([])
        return time[np.isfinite(time)]

    def _rises(self, index: int) -> bool:
        """Rows may share a stamp, as those of a long table do, but a counter of whole seconds is no clock."""
        time = self._first_times(index)
        steps = np.diff(time)
        if len(steps) < 2 or np.mean(steps < 0) > 0.02 or np.mean(steps > 0) < 0.2:
            return False
        return bool(np.mean(steps > 0) > 0.9) or Clock.of(np.unique(time)).period < 1

    def _is_needed(self, index: int, best: int) -> bool:
        """Beside a better clock, a column that only suggests time is a signal, unless it times a channel."""
        if index == best or self.group(index) != self.group(best):
            return True
        column, first = self.columns[index], self.columns[best]
        is_twin = re.sub(r"[\W\d_]", "", column.name) == re.sub(r"[\W\d_]", "", first.name)
        return is_twin or clock_names.belongs_to(column, self._following(index)) or not self.is_numeric(index)

    @cached_property
    def _clocks_in_a_row(self) -> list[int]:
        """If the table begins with a clock and has more of the same kind, each is that of the columns on its right."""
        best = self.clocks[0]
        alike = [
            i for i in self.clocks if self.group(i) == self.group(best) and self.is_numeric(i) == self.is_numeric(best)
        ]
        leading = sorted(i for i in alike if i + 1 < len(self.columns) and i + 1 not in self.clocks)
        if len(leading) < 2 or best != leading[0] or best > 1:
            return []
        times = [self._first_times(i) for i in leading]
        if not all(map(len, times)):
            return []
        reach = max(np.ptp(time) for time in times)
        return [i for i, time in zip(leading, times, strict=True) if abs(time[0] - times[0][0]) <= max(reach, 3600)]

    def clock_of(self, index: int) -> int | None:
        """The one on its left, or else the best in the same struct or in the nearest one around it."""
        if len(self.clocks) > 1 and (left := [i for i in self._clocks_in_a_row if i <= index]):
            return left[-1]
        near = [i for i in self.clocks if self.options.time or self.group(index).startswith(self.group(i))]
        return max(near, key=lambda i: len(self.group(i)), default=None)

    def stated_time(self, index: int, rows: int) -> Array | None:
        """For a column without a clock."""
        return None if self.step is None else np.arange(rows) * self.step

    def channels(self, indices: Sequence[int]) -> list[Channel]:
        clocks = [self.clock_of(i) for i in indices]
        wanted = list(dict.fromkeys([*indices, *(clock for clock in clocks if clock is not None)]))
        stored = dict(zip(wanted, self.load(wanted), strict=True))
        limits.check(f"values in {self.label}", sum(map(len, stored.values())), limits.VALUES)
        times = self.times({i: stored[i] for i in clocks if i is not None})
        channels = []
        for index, clock in zip(indices, clocks, strict=True):
            values = to_numbers(stored[index], self.decimal, self.blame(index))
            if clock is not None:
                channels.append(self._timed(index, values, clock, times[clock]))
            else:
                time = None if self.options.time else self.stated_time(index, len(values))
                channels.append(Channel(self.columns[index], values, time, self.where))
        return channels

    def _timed(self, index: int, values: Array, clock: int, time: Array) -> Channel:
        """A channel that is shorter than the table has neither times nor values in the last rows."""
        channel = Channel(self.columns[index], values, time, self.where)
        if len(time) != len(values):
            raise InputError(
                f"{self.label}: {channel.column.name!r} has {len(values)} rows but its time has {len(time)}; "
                "name the right column with --time"
            )
        timed = np.isfinite(time)
        if timed.all():
            return channel
        untimed = ~timed & ~np.isnan(values)
        if untimed.any():
            raise InputError(f"{self.blame(clock)(int(untimed.argmax()))}: the time is missing or cannot be read")
        return channel.rows(timed, time[timed])

    def times(self, stored: dict[int, Array]) -> dict[int, Array]:
        """Clocks in seconds, NaN where a cell is empty."""
        times = self._seconds(stored)
        for index, time in times.items():
            self._refuse_days(index, time)
        return times

    def _seconds(self, stored: dict[int, Array]) -> dict[int, Array]:
        """Dates count from the earliest first stamp."""
        times = {i: to_times(cells, self.decimal, self.blame(i)) for i, cells in stored.items()}
        origin = min((time[0] for time in times.values() if time.dtype.kind in "mM" and len(time)), default=None)
        return {
            i: (time - origin) / np.timedelta64(1, "s") if time.dtype.kind in "mM" else self._scaled(i, time)
            for i, time in times.items()
        }

    def _scaled(self, index: int, time: Array) -> Array:
        """Without a unit, a number of the size of today's date in ms, µs or ns since 1970 is taken as that."""
        if not len(time):
            return time.astype(float)
        earliest, latest = _YEARS_2001_TO_2096
        since_1970 = [unit for unit in (1e-3, 1e-6, 1e-9) if earliest < time[0] * unit < latest]
        unit = clock_names.seconds_in(self.columns[index]) or next(iter(since_1970), 1.0)
        if since_1970:
            time = time - (int(time[0]) if time.dtype.kind in "iu" else time[0])
        return time.astype(float, copy=False) if unit == 1 else time * unit

    def _refuse_days(self, index: int, time: Array) -> None:
        """A spreadsheet's date, saved as a number, counts days. Read as seconds, it gives an odd, tiny sample time."""
        column = self.columns[index]
        if not column.unit and len(time) > 2 and _YEARS_1970_TO_2100[0] < time[0] < _YEARS_1970_TO_2100[1]:
            step = np.median(np.diff(time[:1000]))
            if 0 < step < 0.01 and abs(float(f"{step:.1g}") / step - 1) > 0.01:
                advice = f"name it '{column.name} [d]' or '{column.name} [s]'"
                raise InputError(f"{self.blame(index)(0)}: it may count days; {advice}")

    def blame(self, index: int) -> Callable[[int], str]:
        return lambda row: f"{self.label}, column {self.columns[index].name!r}, {self.where(row)}"
