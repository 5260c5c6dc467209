"""One channel's samples in time, and what each instant of a grid sees of them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.notes import Notes
from lmssn_train.data.screening import empty_cells, rising
from lmssn_train.data.source import Channel
from lmssn_train.data.timing import Clock, without_jitter

NONE = -1  # in place of a sample's index
_SWITCH_LEVELS = 16
_MANY_PAUSES = 5
_EARLY = 0.05  # steps by which a raster of measurements may run ahead of the grid and still belong to it


@dataclass(frozen=True, eq=False)
class Grid:
    """The instants at which inputs are read. They are one step apart, within each record."""

    time: Array
    step: float
    records: list[slice]

    @property
    def rounding(self) -> float:
        """A stamp that is later than an instant by no more than this is that instant."""
        return 1e-7 * self.step + 4 * float(np.spacing(np.abs(self.time[[0, -1]]).max()))

    def every(self, count: int) -> tuple["Grid", Array]:
        """Every so many instants from the first of each record, and their indices."""
        if count == 1:
            return self, np.arange(len(self.time))
        kept = [np.arange(rows.start, rows.stop, count) for rows in self.records]
        indices = np.concatenate(kept)
        return Grid(self.time[indices], self.step * count, consecutive(list(map(len, kept)))), indices


def consecutive(lengths: list[int]) -> list[slice]:
    stops = np.cumsum(lengths).tolist()
    return [slice(stop - length, stop) for stop, length in zip(stops, lengths, strict=True)]


@dataclass(frozen=True, eq=False)
class Series:
    channel: Channel
    row_clock: Clock  # of all its rows, the empty ones too
    rows: Array | slice  # those that hold a sample, valid or not

    @classmethod
    def of(cls, channel: Channel, row_clock: Clock, notes: Notes) -> "Series":
        empty = empty_cells(channel)
        if row_clock.time is channel.time:
            return cls(channel, row_clock, np.flatnonzero(~empty) if empty.any() else slice(None))
        return cls(channel, row_clock, rising(channel, np.flatnonzero(~empty), notes))

    @cached_property
    def time(self) -> Array:
        assert self.channel.time is not None
        return self.channel.time if self.fills_its_rows else self.channel.time[self.rows]

    @property
    def fills_its_rows(self) -> bool:
        return isinstance(self.rows, slice)

    @cached_property
    def clock(self) -> Clock:
        return self.row_clock if self.fills_its_rows else Clock.of(self.time)

    @cached_property
    def _row_spacing(self) -> float:
        places = self.row_clock.time.searchsorted(self.time)
        return float(np.quantile(np.diff(places), 0.5, method="lower")) if len(places) > 1 else np.inf

    @property
    def period(self) -> float:
        if self.fills_its_rows or not self.row_clock.regular:
            return self.clock.period
        return float(f"{self.row_clock.period * self._row_spacing:.12g}")

    def is_periodic(self, spans: Array) -> bool:
        """Otherwise its silence is no fault. `spans` are those of the recording."""
        return self.clock.steady and len(self.time) > 4 and not self._is_logged_on_change(spans)

    def _is_logged_on_change(self, spans: Array) -> bool:
        """It never repeats a value, and it is a switch, or it often pauses and goes on from where it was."""
        values = self.channel.values[self.rows][:-1]  # a logger may repeat the last one when it stops
        if len(np.unique(values[:1000])) <= min(_SWITCH_LEVELS, len(values) / 2):
            return bool(np.diff(values).all())
        pauses = self.clock.pauses[self.clock.pauses < len(values) - 1]
        starts = spans[:, 0]
        own = pauses[
            starts.searchsorted(self.time[pauses], "right") == starts.searchsorted(self.time[pauses + 1], "right")
        ]
        if len(own) < _MANY_PAUSES:
            return False
        changes = np.abs(np.diff(values))
        return bool(changes.all() and np.median(changes[own]) <= np.quantile(changes, 0.75))

    def dropouts(self, spans: Array) -> Array:
        """The times of the rows that it leaves empty, though it fills nearly every row."""
        if self.fills_its_rows or self._row_spacing > 1 or self._is_logged_on_change(spans):
            return np.array([])
        empty = np.setdiff1d(self.row_clock.time, self.time, assume_unique=True)
        if not len(empty):
            return empty
        around = np.concatenate([[-np.inf], self.time, [np.inf]])
        following = self.time.searchsorted(empty)
        # Rows between samples that follow each other as usual are another device's, and then the others are too.
        in_a_gap = around[following + 1] - around[following] > 1.5 * self.period
        return empty[in_a_gap] if in_a_gap.mean() > 0.5 else np.array([])

    def latest(self, grid: Grid) -> Array:
        """For each instant, the latest sample at or before it."""
        return self.time.searchsorted(grid.time + grid.rounding, "right") - 1

    def fresh(self, grid: Grid) -> Array:
        """The same, but only at the first instant that sees a sample."""
        latest = self.latest(grid)
        return np.where(self._age(grid, latest) < grid.step - grid.rounding, latest, NONE)

    def held(self, grid: Grid, spans: Array, timeout: float, *, early: bool, through_dropouts: bool) -> Array:
        """The latest sample, unless a periodic signal has been silent for `timeout` seconds, or has ended.

        With `early`, such a silence counts from when the next sample was due.
        """
        latest = self.latest(grid)
        absent = self._overdue(grid, latest, spans[-1, 1], timeout, early) if self.is_periodic(spans) else latest < 0
        if not through_dropouts and len(dropouts := self.dropouts(spans)):
            last_dropout = np.append(-np.inf, dropouts)[dropouts.searchsorted(grid.time + grid.rounding, "right")]
            absent |= (last_dropout > self.time[latest]) & (self.fresh(grid) == NONE)
        return np.where(absent, NONE, latest)

    def _overdue(self, grid: Grid, latest: Array, end: float, timeout: float, early: bool) -> Array:
        last = len(self.time) - 1
        silence = np.diff(self.time, append=end)
        silent_after = np.append(self.clock.pauses, last)
        in_silence = np.isin(latest, silent_after[silence[silent_after] > timeout])
        age = self._age(grid, latest) + grid.rounding
        if early:
            return in_silence & (age >= max(self.period, grid.step))
        longest_step = np.delete(silence[:-1], self.clock.pauses).max(initial=grid.step)
        return in_silence & np.where(latest == last, age >= longest_step, age > timeout + 2 * grid.rounding)

    def _age(self, grid: Grid, latest: Array) -> Array:
        return grid.time - np.append(self.time, -np.inf)[latest]

    def taken(self, per_row: Array, samples: Array, otherwise: float = np.nan) -> Array:
        """Look up one of the arrays of indices above."""
        if len(samples) == len(self.time) and samples[0] == 0 and (samples[1:] > samples[:-1]).all():
            return per_row[self.rows]
        found = per_row[self.rows][samples]
        found[samples == NONE] = otherwise
        return found

    def measured(self, grid: Grid) -> tuple[Array, int]:
        """Each value at the instant whose output the model holds when it is measured; and how many have no place.

        Values that share an instant are averaged. A signal that is faster than the grid gives the first of them
        alone, since their mean would lie half a step ahead.
        """
        values = self.channel.values[self.rows]
        known = np.isfinite(values)
        instants = self._instants(grid)[known]
        values = values[known]
        used = instants != NONE
        if self.clock.steady and self.period < 0.75 * grid.step:
            used &= np.diff(instants, prepend=NONE) != 0
        counts = np.bincount(instants[used], minlength=len(grid.time))
        sums = np.bincount(instants[used], values[used], len(grid.time))
        return sums / np.where(counts, counts, np.nan), int(np.count_nonzero(~used))

    def _instants(self, grid: Grid) -> Array:
        instants = np.full(len(self.time), NONE)
        for rows in grid.records:
            ticks = grid.time[rows]
            ends = ticks[0] - grid.step, ticks[-1] + grid.step - grid.rounding
            near = slice(*self.time.searchsorted(ends))
            every_row = self.row_clock.time[slice(*self.row_clock.time.searchsorted(ends))]
            time = self.time[near]
            if (settled := without_jitter(every_row, grid.step)) is not None:
                time = settled[every_row.searchsorted(time)] + _EARLY * grid.step
            elif (settled := without_jitter(time, grid.step)) is not None:
                time = settled + _EARLY * grid.step
            found = ticks.searchsorted(time + grid.rounding, "right") - 1
            instants[near] = np.where(found < 0, NONE, rows.start + found)
        return instants
