"""ASAM MDF 3 and 4, where each channel group has a clock of its own."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.source import Channel, Column, ReadOptions, Source

_FRAGMENT_BYTES = 16 * 2**20


class Mdf(Source):
    has_rows = False

    def __init__(self, path: Path, _: ReadOptions) -> None:
        from asammdf import MDF

        self.label = str(path)
        self._file: Any = MDF(path)
        self._file.configure(read_fragment_size=_FRAGMENT_BYTES)
        groups: list[Any] = self._file.groups
        self._places = [
            (group, index)
            for group, members in enumerate(groups)
            for index in range(len(members.channels))
            if index != self._file.masters_db.get(group)
        ]
        self.columns = [self._column(*place) for place in self._places]

    def _column(self, group: int, index: int) -> Column:
        name = self._file.groups[group].channels[index].name
        return Column(name.partition("\\")[0], self._file.get_channel_unit(group=group, index=index).strip(), name)

    def numeric(self) -> list[int]:
        return [i for i, signal in enumerate(self._select(range(len(self.columns)), 1)) if _is_numeric(signal.samples)]

    def _select(self, indices: Sequence[int], records: int | None = None) -> list:
        places = [(None, *self._places[i]) for i in indices]
        return self._file.select(places, ignore_value2text_conversions=True, copy_master=False, record_count=records)

    def channels(self, indices: Sequence[int]) -> list[Channel]:
        groups = [self._places[i][0] for i in indices]
        count = sum(self._file.groups[group].channel_group.cycles_nr for group in groups)
        limits.check(f"values in {self.label}", count, limits.VALUES)
        clocks: list[Array] = []
        channels = []
        for index, signal in zip(indices, self._select(indices), strict=True):
            if not _is_numeric(signal.samples):
                raise InputError(f"{self.label}: the channel {self.columns[index].name!r} does not hold single numbers")
            values = signal.samples.astype(float)
            if signal.invalidation_bits is not None:
                values[np.asarray(signal.invalidation_bits, bool)] = np.nan
            time = next((each for each in clocks if np.array_equal(each, signal.timestamps)), signal.timestamps)
            clocks += [time] * (time is signal.timestamps)
            channels.append(Channel(self.columns[index], values, time, lambda row: f"sample {row + 1}"))
        return channels

    def close(self) -> None:
        self._file.close()


def _is_numeric(samples: Array) -> bool:
    return samples.dtype.kind in "biuf" and samples.ndim == 1
