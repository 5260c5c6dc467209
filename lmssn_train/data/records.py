"""The one reader: data and column names in, records on a regular time grid out."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data import timing, units
from lmssn_train.data.opening import opened
from lmssn_train.data.source import Channel, Column, ReadOptions, Source

log = logging.getLogger("lmssn")


@dataclass(frozen=True)
class Wanted:
    """A signal to find in the data."""

    name: str
    columns: tuple[str, ...]  # names or numbers; the first that the data has is taken
    unit: str = ""  # to convert to
    number: int | None = None  # its column in files without a header
    is_output: bool = False
    hint: str = ""  # added to the message if it is not found


@dataclass(frozen=True, eq=False)
class Record:
    """An unbroken stretch of equally spaced samples."""

    file: str
    label: str  # the file, and which part of it
    columns: Sequence[Column]  # as found
    numbers: Sequence[int | None]  # of those columns, if the file has no header
    inputs: Array  # (samples, inputs)
    outputs: Array  # (samples, outputs), NaN where not measured
    dt: float | None
    time: Array | None
    weights: Array | None = None  # per sample, for training

    def __len__(self) -> int:
        return len(self.inputs)


def read_records(
    data: Any,
    wanted: Sequence[Wanted],
    options: ReadOptions,
    *,
    dt: float | None,
    keep_invalid: bool = False,
    number: int = 1,
) -> list[Record]:
    """Read one file or table. `dt` is the sample time to deliver; None takes the data's own.

    If no signal is `wanted`, every numeric column is read as an output. With `keep_invalid`, missing and infinite
    inputs stay in the records, where a model flags them.
    """
    with opened(data, options, number) as (source, rows):
        file = source.label if rows == slice(None) else str(data)
        wanted = wanted or [Wanted("", (), is_output=True)] * len(source.numeric())
        indices = [_locate(source, signal) for signal in wanted if signal.columns] or source.numeric()
        channels = _aligned_rows(
            source.channels(indices), rows if source.has_rows else slice(None), options.dt or dt, file
        )
    channels = [_in_unit(*pair, file) for pair in zip(channels, wanted, strict=True)]
    channels = [_checked(*pair, file, options.fill_gaps, keep_invalid) for pair in zip(channels, wanted, strict=True)]
    stretches, dt = _stretches(channels, wanted, dt, file)
    if not source.has_rows:
        stretches = _cut(stretches, rows, file)

    columns, numbers = [source.columns[i] for i in indices], [None if source.has_header else i + 1 for i in indices]
    n_inputs = sum(not signal.is_output for signal in wanted)
    labels = [f"{file} (part {part})" for part in range(1, len(stretches) + 1)] if len(stretches) > 1 else [file]
    return [
        Record(file, label, columns, numbers, values[:, :n_inputs], values[:, n_inputs:], dt, time)
        for label, (time, values) in zip(labels, stretches, strict=True)
    ]


def _cut(stretches: list[tuple[Any, Array]], rows: slice, label: str) -> list[tuple[Any, Array]]:
    """Take a range of the rows of the common grid."""
    *starts, length = np.cumsum([0, *(len(values) for _, values in stretches)])
    kept = _row_range(rows, length, label)
    parts = (slice(max(0, kept.start - start), max(0, kept.stop - start)) for start in starts)
    return [
        (time[part], values[part]) for (time, values), part in zip(stretches, parts, strict=True) if len(values[part])
    ]


def _row_range(rows: slice, length: int, label: str) -> range:
    if not range(length)[rows] or (rows.stop or 0) > length:
        raise InputError(f"{label}: the file has {length} rows" if length else f"{label} holds no rows")
    return range(length)[rows]


def _locate(source: Source, signal: Wanted) -> int:
    choices = (str(signal.number),) if signal.number and not source.has_header else signal.columns
    return source.find(next(filter(source.matches, choices), choices[0]), signal.hint)


def _aligned_rows(channels: list[Channel], rows: slice, dt: float | None, label: str) -> list[Channel]:
    """Cut the range of rows, and give channels without a clock the stated sample time."""
    if any(channel.time is None for channel in channels):
        if len(lengths := {len(channel.values): channel.column.name for channel in channels}) > 1:
            listed = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
            raise InputError(f"{label}: the columns differ in length and have no time to align them by: {listed}")
        time = next((each.time for each in channels if each.time is not None), None)
        time = np.arange(len(channels[0].values)) * dt if time is None and dt else time
        channels = [replace(channel, time=time if channel.time is None else channel.time) for channel in channels]
    kept = _row_range(rows, min(len(channel.values) for channel in channels), label)
    if rows == slice(None):
        return channels
    times = {id(channel.time): channel.time[rows] for channel in channels if channel.time is not None}
    where = channels[0].where
    return [Channel(c.column, c.values[rows], times.get(id(c.time)), lambda row: where(kept[row])) for c in channels]


def _in_unit(channel: Channel, signal: Wanted, label: str) -> Channel:
    unit = channel.column.unit
    if not unit or not signal.unit or units.same(unit, signal.unit):
        return channel
    values = units.convert(channel.values, unit, signal.unit)
    if values is None:
        raise InputError(
            f"{label}: column {channel.column.name!r} is in {unit}, which cannot be converted to {signal.unit}"
        )
    log.warning("%s: converted %s from %s to %s", label, channel.column.name, unit, signal.unit)
    return replace(channel, values=values)


def _checked(channel: Channel, signal: Wanted, label: str, fill_gaps: bool, keep_invalid: bool) -> Channel:
    """Refuse what is not finite, except a missing output and the empty rows of an input that is logged less often."""
    values, name = channel.values, channel.column.name
    missing, infinite = np.isnan(values), np.isinf(values)
    if infinite.any() and not keep_invalid:
        raise InputError(f"{label}, column {name!r}, {channel.where(int(infinite.argmax()))}: the value is infinite")
    if signal.is_output or not missing.any():
        return channel
    known = np.flatnonzero(~missing)
    spacing = np.diff(known)
    slower = len(spacing) > 2 and np.median(spacing) >= 2 and spacing.max() <= 2 * np.median(spacing)
    if channel.time is not None and (slower or fill_gaps) and len(known) > 1:
        log.warning(
            "%s: %s is empty in %d of %d rows and was taken as sampled in the others",
            label,
            name,
            missing.sum(),
            len(values),
        )
        return Channel(channel.column, values[known], channel.time[known], lambda row: channel.where(known[row]))
    if keep_invalid:
        return channel
    advice = "--fill-gaps bridges short gaps and starts a new record after long ones" + ", given --dt" * (
        channel.time is None
    )
    raise InputError(
        f"{label}, column {name!r}, {channel.where(int(missing.argmax()))}: the input is missing; {advice}"
    )


def _stretches(
    channels: list[Channel], signals: Sequence[Wanted], dt: float | None, label: str
) -> tuple[list[tuple[Any, Array]], float | None]:
    """Return (time, values) for each stretch between long gaps, and the sample time."""
    time = channels[0].time
    if time is None or len(time) == 1:
        return [(time, _side_by_side(channels))], dt
    distinct = {id(channel.time): channel for channel in channels}
    analysed = {key: timing.analyse(channel, label) for key, channel in distinct.items()}
    clocks = [analysed[id(channel.time)] for channel in channels]
    periods = [(signal.is_output, clock.period) for signal, clock in zip(signals, clocks, strict=True)]
    native = max(min(period for side, period in periods if side == outputs) for outputs, _ in periods)
    fastest = min(period for _, period in periods)
    dt = dt or native
    if fastest > dt * 1.05:
        raise InputError(f"{label} is sampled every {fastest:g} s, too slowly for a sample time of {dt:g} s")
    if len(distinct) == 1 and clocks[0].regular and abs(native / dt - 1) < timing.SAME_RATE:
        values = _side_by_side(channels)
        stretches = [(time[rows], values[rows]) for rows in clocks[0].stretches]
    else:
        stretches = list(timing.on_grid(channels, clocks, dt, label))
        rates = ", ".join(dict.fromkeys(f"{c.period:.4g} s{' (irregular)' * (not c.regular)}" for c in clocks))
        log.warning("%s: resampled from %s to %g s, filtering faster signals and holding switches", label, rates, dt)
    if len(stretches) > 1:
        log.warning("%s: long gaps in time split it into %d records", label, len(stretches))
    return stretches, dt


def _side_by_side(channels: list[Channel]) -> Array:
    """The values (samples, channels), without a copy if they are the first rows of one block already."""
    block = channels[0].values.base
    if isinstance(block, np.ndarray) and block.flags.owndata and block.ndim == 2 and len(block) >= len(channels):
        pairs = zip(channels, block, strict=False)
        if all(channel.values.__array_interface__ == row.__array_interface__ for channel, row in pairs):
            return block[: len(channels)].T
    return np.array([channel.values for channel in channels]).T
