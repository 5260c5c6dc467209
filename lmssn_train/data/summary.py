"""What a data file holds, so that a user can choose columns."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmssn_codegen.brief import Brief
from lmssn_codegen.errors import InputError
from lmssn_train.data import screening
from lmssn_train.data.notes import Notes
from lmssn_train.data.opening import only_item, opened
from lmssn_train.data.reader import on_shared_clocks, row_clocks, valid_ranges
from lmssn_train.data.records import Wanted
from lmssn_train.data.series import Series
from lmssn_train.data.source import Channel, Column, ReadOptions, Source
from lmssn_train.data.timing import Clock

_FIRST_COLUMNS = 64  # are read together, and show how long a column is
_VALUES_AT_ONCE = 20_000_000


@dataclass(frozen=True)
class ChannelInfo:
    number: int
    name: str
    unit: str
    samples: int | None = None
    missing: int | None = None  # empty, invalid or wild
    minimum: float | None = None
    maximum: float | None = None
    dt: float | None = None
    gaps: int | None = None  # pauses of its clock
    remark: str = ""


@dataclass(frozen=True, repr=False)
class DataInfo(Brief):
    file: str
    channels: list[ChannelInfo]


@dataclass(frozen=True, eq=False)
class Inspected:
    """A channel on its own clock, with what is wrong with it. `fault` may leave nothing else to say."""

    index: int
    column: Column
    channel: Channel | None = None
    series: Series | None = None  # if it has a clock that can be used
    suspects: screening.Suspects | None = None
    fault: str = ""


def summarise(data: Any, options: ReadOptions) -> DataInfo:
    with opened(only_item(data), options) as (source, _):
        described = {each.index: _describe(each) for each in inspected(source, source.numeric(), options)}
    channels = [
        described.get(i) or ChannelInfo(i + 1, column.name, column.unit, remark="time or no number")
        for i, column in enumerate(source.columns)
    ]
    return DataInfo(source.label, channels)


def inspected(source: Source, indices: Sequence[int], options: ReadOptions) -> Iterator[Inspected]:
    """A few channels at a time, so that a large file need not fit in memory."""
    ranges = dict(zip(indices, valid_ranges(source, [Wanted("", ())] * len(indices), indices, options), strict=True))
    count = _FIRST_COLUMNS
    while indices:
        found = _inspect(source, indices[:count], ranges)
        yield from found
        indices = indices[count:]
        longest = max((len(each.channel.values) for each in found if each.channel), default=0)
        count = max(_FIRST_COLUMNS, _VALUES_AT_ONCE // max(longest, 1))


def _inspect(source: Source, indices: Sequence[int], ranges: dict[int, screening.Range | None]) -> list[Inspected]:
    """A fault in one column must not hide the others."""
    try:
        channels = on_shared_clocks(source.channels(indices))
    except InputError as error:
        if len(indices) == 1:
            return [Inspected(indices[0], source.columns[indices[0]], fault=str(error))]
        half = len(indices) // 2
        return _inspect(source, indices[:half], ranges) + _inspect(source, indices[half:], ranges)
    timed = [i for i, channel in enumerate(channels) if channel.time is not None and len(channel.values) > 1]
    clocks = dict(zip(timed, row_clocks([channels[i] for i in timed]), strict=True))
    return [
        _examined(index, channel, clocks.get(i), ranges[index], source.label)
        for i, (index, channel) in enumerate(zip(indices, channels, strict=True))
    ]


def _examined(index: int, channel: Channel, clock: Clock | None, valid: screening.Range | None, file: str) -> Inspected:
    suspects = screening.suspects(channel, valid)
    try:
        series = None if clock is None else Series.of(channel, clock, Notes(file))
    except InputError as error:
        return Inspected(index, channel.column, channel, None, suspects, str(error))
    return Inspected(index, channel.column, channel, series, suspects)


def _describe(found: Inspected) -> ChannelInfo:
    if found.channel is None:
        return ChannelInfo(found.index + 1, found.column.name, found.column.unit, remark=found.fault)
    values = found.channel.values
    if found.suspects:
        values = np.where(found.suspects.mask, np.nan, values)
    finite = values[np.isfinite(values)]
    clock = found.series.row_clock if found.series else None
    remarks = {
        found.fault: found.fault,
        "irregular time": clock and not clock.regular,
        "constant": len(finite) and finite.min() == finite.max(),
        "has infinite values": np.isinf(values).any(),
    }
    shown = [remark for remark, holds in remarks.items() if holds]
    periods = [found.series.period, clock.period] if found.series and clock else []
    return ChannelInfo(
        found.index + 1,
        found.column.name,
        found.column.unit,
        samples=len(values),
        missing=int(np.isnan(values).sum()),
        minimum=float(finite.min()) if len(finite) else None,
        maximum=float(finite.max()) if len(finite) else None,
        dt=next(filter(np.isfinite, periods), None),
        gaps=len(clock.pauses) if clock else None,
        remark=", ".join([*shown, found.suspects.description] if found.suspects else shown),
    )
