"""ASAM MDF 3 and 4, where each channel group has a clock of its own."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data import units
from lmssn_train.data.formats.mdf_conversions import physical, unit_of
from lmssn_train.data.source import Channel, Column, ReadOptions, Source, fold

_FRAGMENT_BYTES = 16 * 2**20
_FRAMES = "CAN_DataFrame"
# From the specification.
_ALL_INVALID = 1  # channel flags
_HAS_INVALIDATION_BIT = 2
_ANGLE_DISTANCE_OR_INDEX = (2, 3, 4)  # what a master counts
_NUMBER_TYPES = {"4": range(6), "3": (*range(4), *range(9, 17)), "2": range(4)}


@dataclass(frozen=True)
class _Place:
    file: Any
    group: int
    index: int

    @property
    def block(self) -> Any:
        return self.file.groups[self.group].channels[self.index]

    @property
    def samples(self) -> int:
        return self.file.groups[self.group].channel_group.cycles_nr

    @property
    def holds_numbers(self) -> bool:
        is_composed = self.file.groups[self.group].channel_dependencies[self.index]
        return self.block.data_type in _NUMBER_TYPES[self.file.version[0]] and not is_composed

    @property
    def master(self) -> Any:
        """The block of its master channel, or None. From version 4.2 on, that may be in another group."""
        remote = getattr(self.file.groups[self.group].channel_group, "cg_master_index", None)
        group = self.group if remote is None else remote
        index = self.file.masters_db.get(group)
        return None if index is None else self.file.groups[group].channels[index]


class Mdf(Source):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        from asammdf import MDF

        self.label = str(path)
        self._time = options.time
        self._files: list[Any] = [MDF(path)]
        self._files[0].configure(read_fragment_size=_FRAGMENT_BYTES)
        has_frames = _FRAMES in self._files[0].channels_db
        if has_frames and options.databases:
            self._files.append(self._decoded(options.databases))
        elif has_frames:
            self.advice = "; --dbc FILE decodes its CAN frames"
        every = [
            _Place(file, group, index)
            for file in self._files
            for group, members in enumerate(file.groups)
            for index in range(len(members.channels))
        ]
        self._places = [place for place in every if place.block is not place.master]
        if len(self._files) > 1:
            self._places = [place for place in self._places if not place.block.name.startswith("CAN_")]
        limits.check(f"channels in {path}", len(self._places), limits.COLUMNS)
        self.columns = [_column(place.block) for place in self._places]

    def _decoded(self, databases: Sequence[Path]) -> Any:
        for database in databases:
            if not database.is_file():
                raise InputError(f"cannot read {database}: there is no such file")
        decoded = self._files[0].extract_bus_logging({"CAN": [(database, 0) for database in databases]})
        if not decoded.groups:
            raise InputError(f"{self.label} has no CAN frame that {' or '.join(map(str, databases))} describes")
        return decoded

    def numeric(self) -> list[int]:
        return [i for i, place in enumerate(self._places) if place.holds_numbers and place.samples]

    def channels(self, indices: Sequence[int]) -> list[Channel]:
        limits.check(f"values in {self.label}", sum(self._places[i].samples for i in indices), limits.VALUES)
        for index in indices:
            if not self._places[index].holds_numbers:
                raise InputError(f"{self.label}: the channel {self.columns[index].name!r} does not hold single numbers")
        channels: dict[int, Channel] = {}
        for file in self._files:
            own = [i for i in dict.fromkeys(indices) if self._places[i].file is file]
            names = [(None, self._places[i].group, self._places[i].index) for i in own]
            signals = file.select(names, raw=True, copy_master=False) if own else []
            channels |= {i: self._channel(i, signal) for i, signal in zip(own, signals, strict=True)}
        if self._time is None or self._is_master(self._time):
            return [channels[i] for i in indices]
        time = self._chosen_clock(self._time)
        for channel in channels.values():
            if time is not None and len(time) != len(channel.values):
                raise InputError(f"{self.label}: {channel.column.name!r} is not sampled together with {self._time!r}")
        return [replace(channels[i], time=time) for i in indices]

    def _channel(self, index: int, signal: Any) -> Channel:
        place, column = self._places[index], self.columns[index]
        values, invalid = physical(signal.samples, place.block.conversion, has_unit=column.unit not in ("", "-"))
        flags = getattr(place.block, "flags", 0)
        if flags & _ALL_INVALID:
            invalid[:] = True
        # In a large group, asammdf hands one channel's bits also to those that have none.
        if flags & _HAS_INVALIDATION_BIT and signal.invalidation_bits is not None:
            invalid |= np.asarray(signal.invalidation_bits, bool)
        values[invalid] = np.nan
        time = _seconds(place.master, signal.timestamps)
        return Channel(column, values, time, lambda row: f"sample {row + 1}", invalid if invalid.any() else None)

    def _is_master(self, name: str) -> bool:
        masters = {fold(place.master.name) for place in self._places if place.master is not None}
        return fold(name) in masters and not self.matches(name)

    def _chosen_clock(self, name: str) -> Array | None:
        if fold(name) == "none":
            return None
        index = self.find(name)
        place = self._places[index]
        clock = self._channel(index, place.file.select([(None, place.group, place.index)], raw=True)[0])
        seconds = units.seconds_per(clock.column.unit or "s")
        if seconds is None or not np.isfinite(clock.values).all():
            raise InputError(f"{self.label}: {name!r} does not hold a time for every sample")
        return clock.values * seconds

    def close(self) -> None:
        for file in self._files:
            file.close()


def _column(block: Any) -> Column:
    """INCA appends the device to a name. A decoded signal is also known by its message."""
    aliases = tuple(name for name in block.display_names if name != block.name)
    return Column(block.name.partition("\\")[0], unit_of(block), block.name, aliases=aliases)


def _seconds(master: Any, stamps: Array) -> Array | None:
    if master is None or getattr(master, "sync_type", None) in _ANGLE_DISTANCE_OR_INDEX:
        return None
    unit = unit_of(master)
    if units.is_known(unit) and not units.seconds_per(unit):
        return None
    return np.asarray(stamps, float) * (units.seconds_per(unit) or 1)
