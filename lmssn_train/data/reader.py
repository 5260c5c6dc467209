"""The one reader: data and column names in, records out, with each input as an ECU would have it."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data import sampling, screening
from lmssn_train.data.notes import Notes, counted
from lmssn_train.data.opening import opened
from lmssn_train.data.records import Delivery, Record, Role, Wanted
from lmssn_train.data.resampled import DRIVING, Resampled, Signal, in_role
from lmssn_train.data.series import Series
from lmssn_train.data.source import Channel, ReadOptions, Source, fold
from lmssn_train.data.timing import Clock

log = logging.getLogger("lmssn")

_SLOWEST = 1.05  # sample times that the fastest clock may take


def read_records(
    data: Any, wanted: Sequence[Wanted], options: ReadOptions, delivery: Delivery, number: int = 1
) -> list[Record]:
    """Read one file or table. If no signal is `wanted`, every numeric column is."""
    with opened(data, options, number) as (source, rows):
        notes = Notes(source.label if rows == slice(None) else str(data))
        wanted, indices = _located(source, wanted)
        ranges = valid_ranges(source, wanted, indices, options)
        channels = source.channels(indices)
        columns = [source.distinct(i) for i in indices]
        has_rows = source.has_rows
    if source.skipped:
        notes.left_out.append(f"{counted(source.skipped, 'line')} of text between the rows")
    has_time = any(channel.time is not None for channel in channels)
    spacing = options.dt or delivery.dt
    channels = on_shared_clocks(_with_times(channels, spacing or 1.0, notes.file))
    if has_rows and rows != slice(None):
        channels = _some_rows(channels, rows, notes.file)
    if not has_time and delivery.dt and not options.dt and not isinstance(data, np.ndarray | tuple):
        notes.remarks.append(f"found no clock, so rows are taken to be {delivery.dt:g} s apart; see --time and --dt")

    signals = _screened(channels, wanted, ranges, options, delivery, notes)
    dt = _sample_time(signals, delivery, notes.file)
    table = Resampled(signals, dt, options.fill_gaps, delivery, notes)
    parts = table.grid.records if delivery.keep_invalid else table.rows_with_all_inputs()
    if not has_rows and rows != slice(None):
        parts = _overlap(parts, _row_range(rows, len(table.grid.time), notes.file))
    if len(parts) > 1:
        notes.remarks.append(f"gaps split it into {len(parts)} records")

    delivered = [i for i, signal in enumerate(wanted) if signal.role is not Role.CLOCK]
    whole = Record(
        file=notes.file,
        label=notes.file,
        columns=[columns[i] for i in delivered],
        numbers=[None if source.has_header else indices[i] + 1 for i in delivered],
        inputs=table.inputs,
        outputs=table.outputs,
        dt=dt if has_time or spacing else None,
        time=table.grid.time if has_time or spacing else None,
        extra=table.extra,
        notes=notes.lines(),
        wild=table.wild,
        task=delivery.task,
    )
    labels = [f"{notes.file} (part {i + 1})" for i in range(len(parts))] if len(parts) > 1 else [notes.file]
    return [_part(whole, part, label, table.calls_of(part)) for part, label in zip(parts, labels, strict=True)]


def log_notes(records: Sequence[Record]) -> None:
    """Those of one file."""
    for line in records[0].notes:
        log.warning("%s", line)


def _part(whole: Record, rows: slice, label: str, calls: Array | None) -> Record:
    return replace(
        whole,
        label=label,
        inputs=whole.inputs[rows],
        outputs=whole.outputs[rows],
        time=None if whole.time is None else whole.time[rows],
        extra={name: values[rows] for name, values in whole.extra.items()},
        wild=None if whole.wild is None else whole.wild[rows],
        task_inputs=calls,
    )


def _located(source: Source, wanted: Sequence[Wanted]) -> tuple[list[Wanted], list[int]]:
    if not wanted:
        indices = source.numeric()
        if not indices:
            raise InputError(f"{source.label} holds no channel of numbers")
        return [Wanted("", (), Role.COLUMN)] * len(indices), indices
    found, indices = [], []
    for signal in wanted:
        choices = (str(signal.number),) if signal.number and not source.has_header else signal.columns
        choice = next(filter(source.matches, choices), choices[0])
        if signal.role is not Role.CLOCK or (not source.has_rows and len(source.matches(choice)) == 1):
            found.append(signal)
            indices.append(source.find(choice, signal.hint))
    return found, indices


def valid_ranges(
    source: Source, wanted: Sequence[Wanted], indices: Sequence[int], options: ReadOptions
) -> list[screening.Range | None]:
    """`--valid` for each signal. It may name the signal or its column, or a column that is not read this time."""
    ranges: list[screening.Range | None] = [None] * len(wanted)
    for name, ends in (options.valid or {}).items():
        named = [i for i, signal in enumerate(wanted) if fold(signal.name) == fold(name)]
        if not named:
            column = source.find(name, " (--valid names it)")
            named = [i for i, index in enumerate(indices) if index == column]
        for i in named:
            ranges[i] = ends
    return ranges


def _with_times(channels: list[Channel], spacing: float, label: str) -> list[Channel]:
    """Channels without a clock take that of the others, or else their rows are `spacing` apart."""
    if not any(len(channel.values) for channel in channels):
        raise InputError(f"{label} holds no rows")
    for channel in channels:
        if not len(channel.values):
            raise InputError(f"{label}: {channel.column.name!r} has no samples")
    if all(channel.time is not None for channel in channels):
        return channels
    lengths = {len(channel.values): channel.column.name for channel in channels}
    if len(lengths) > 1:
        listed = ", ".join(f"{name!r} has {length}" for length, name in lengths.items())
        raise InputError(f"{label}: the columns differ in length and have no time to align them by: {listed}")
    clocks = [channel.time for channel in channels if channel.time is not None]
    time = clocks[0] if clocks else np.arange(len(channels[0].values)) * spacing
    return [replace(channel, time=time) if channel.time is None else channel for channel in channels]


def on_shared_clocks(channels: list[Channel]) -> list[Channel]:
    """Equal times become one array, which is then analysed once."""
    known: dict[tuple[int, bytes], Array] = {}

    def shared(time: Array | None) -> Array | None:
        if time is None:
            return None
        first = known.setdefault((len(time), time[:: len(time) // 8 + 1].tobytes()), time)
        return first if first is time or np.array_equal(first, time) else time

    return [replace(channel, time=shared(channel.time)) for channel in channels]


def _some_rows(channels: list[Channel], rows: slice, label: str) -> list[Channel]:
    _row_range(rows, min(len(channel.values) for channel in channels), label)
    times = {id(channel.time): channel.time[rows] for channel in channels if channel.time is not None}
    return [channel.rows(rows, times[id(channel.time)]) for channel in channels]


def _row_range(rows: slice, length: int, label: str) -> range:
    if not range(length)[rows] or (rows.stop or 0) > length:
        raise InputError(f"{label}: the file has {length} rows")
    return range(length)[rows]


def _overlap(parts: list[slice], kept: range) -> list[slice]:
    cut = [slice(max(part.start, kept.start), min(part.stop, kept.stop)) for part in parts]
    return [part for part in cut if part.start < part.stop]


def _screened(
    channels: list[Channel],
    wanted: Sequence[Wanted],
    ranges: Sequence[screening.Range | None],
    options: ReadOptions,
    delivery: Delivery,
    notes: Notes,
) -> list[Signal]:
    signals = []
    for channel, clock, signal, valid in zip(channels, row_clocks(channels), wanted, ranges, strict=True):
        suspect = None
        if signal.role is not Role.CLOCK:
            channel = screening.in_unit(channel, signal.unit, notes)
            if not delivery.keep_invalid and valid is None:
                _refuse_infinite(channel, notes.file)
            is_fed = delivery.keep_invalid and signal.role in (Role.INPUT, Role.SENSOR)
            channel, suspect = screening.without_suspects(channel, valid, notes, keep_wild=is_fed)
        if options.fill_gaps and signal.role is Role.INPUT:
            channel = replace(channel, invalid=None)  # an invalid sample then counts as none, and the last one is held
        signals.append(Signal(signal, Series.of(channel, clock, notes), suspect))
    return signals


def row_clocks(channels: Sequence[Channel]) -> list[Clock]:
    """The clock of each channel's rows. Channels that share their stamps share it."""
    stamps = {id(channel.time): channel.time for channel in channels if channel.time is not None}
    clocks = {key: Clock.of(time if (time[1:] > time[:-1]).all() else np.unique(time)) for key, time in stamps.items()}
    return [clocks[id(channel.time)] for channel in channels]


def _refuse_infinite(channel: Channel, label: str) -> None:
    infinite = np.isinf(channel.values)
    if infinite.any():
        place = channel.where(int(infinite.argmax()))
        raise InputError(f"{label}, column {channel.column.name!r}, {place}: the value is infinite")


def _sample_time(signals: Sequence[Signal], delivery: Delivery, label: str) -> float:
    if delivery.dt is None:
        dt = sampling.own_sample_time(in_role(signals, *DRIVING), in_role(signals, Role.OUTPUT), delivery.task)
        return dt if np.isfinite(dt) else 1.0
    clocks = [signal.series.row_clock for signal in signals if signal.wanted.role is not Role.EXTRA]
    fastest = min(clock.period for clock in clocks)
    if fastest > _SLOWEST * delivery.dt and all(clock.steady for clock in clocks) and not delivery.hold_slower:
        raise InputError(f"{label} is sampled every {fastest:g} s, too slowly for a sample time of {delivery.dt:g} s")
    return delivery.dt
