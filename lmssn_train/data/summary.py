"""What a data file holds, so that a user can choose columns."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data import timing
from lmssn_train.data.opening import opened
from lmssn_train.data.source import Channel, ReadOptions, Source

_COLUMNS_AT_ONCE = 64


@dataclass(frozen=True)
class ChannelInfo:
    number: int
    name: str
    unit: str
    samples: int | None = None
    missing: int | None = None
    minimum: float | None = None
    maximum: float | None = None
    dt: float | None = None
    gaps: int | None = None  # pauses that start a new record
    remark: str = ""


@dataclass(frozen=True)
class DataInfo:
    file: str
    channels: list[ChannelInfo]


def summarise(data: Any, options: ReadOptions) -> DataInfo:
    with opened(data, options) as (source, _):
        infos = [ChannelInfo(i + 1, c.name, c.unit, remark="time or no number") for i, c in enumerate(source.columns)]
        numeric = source.numeric()
        for start in range(0, len(numeric), _COLUMNS_AT_ONCE):
            for info in _describe_all(source, numeric[start : start + _COLUMNS_AT_ONCE]):
                infos[info.number - 1] = info
    return DataInfo(source.label, infos)


def _describe_all(source: Source, indices: list[int]) -> list[ChannelInfo]:
    """A fault in one column must not hide the others."""
    try:
        return [
            _describe(i, channel, source.label) for i, channel in zip(indices, source.channels(indices), strict=True)
        ]
    except InputError as error:
        if len(indices) > 1:
            return [info for index in indices for info in _describe_all(source, [index])]
        column = source.columns[indices[0]]
        return [ChannelInfo(indices[0] + 1, column.name, column.unit, remark=str(error))]


def _describe(index: int, channel: Channel, label: str) -> ChannelInfo:
    values = channel.values
    finite = values[np.isfinite(values)]
    clock = timing.Clock.of(np.unique(channel.time)) if channel.time is not None and len(values) > 1 else None
    remarks = {
        "irregular time": clock and not clock.regular,
        "constant": len(finite) and finite.min() == finite.max(),
        "has infinite values": np.isinf(values).any(),
    }
    return ChannelInfo(
        index + 1,
        channel.column.name,
        channel.column.unit,
        samples=len(values),
        missing=int(np.isnan(values).sum()),
        minimum=float(finite.min()) if len(finite) else None,
        maximum=float(finite.max()) if len(finite) else None,
        dt=clock.period if clock else None,
        gaps=len(clock.stretches) - 1 if clock else None,
        remark=", ".join(remark for remark, holds in remarks.items() if holds),
    )
