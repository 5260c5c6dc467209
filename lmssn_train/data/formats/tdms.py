"""LabVIEW's TDMS files. A channel has its times in its waveform properties, or in a channel of its group."""

from pathlib import Path
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data import units
from lmssn_train.data.formats.structs import Arrays, Variable
from lmssn_train.data.source import ReadOptions


class Tdms(Arrays):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        from nptdms import TdmsFile

        self._file = TdmsFile.open(path)
        channels = [channel for group in self._file.groups() for channel in group.channels()]
        starts = [channel.properties.get("wf_start_time") for channel in channels]
        origin = min((start for start in starts if start is not None), default=None)
        found = [
            Variable(
                path=f"{channel.group_name}.{channel.name.replace('.', '_')}",
                array=_OnDisk(channel),
                label=channel.name,
                origin=channel.group_name,
                unit=str(channel.properties.get("unit_string", "")),
                raster=_raster(channel.properties, origin),
            )
            for channel in channels
        ]
        super().__init__(str(path), found, options)

    def close(self) -> None:
        self._file.close()


class _OnDisk:
    def __init__(self, channel: Any) -> None:
        self._channel = channel
        self.shape = (len(channel),)
        self.dtype = channel.dtype

    def __getitem__(self, _: object) -> Array:
        return self._channel[:]


def _raster(properties: dict[str, Any], origin: np.datetime64 | None) -> tuple[float, float] | None:
    unit = units.seconds_per(properties.get("wf_xunit_string") or "s")
    if not (unit and properties.get("wf_increment")):
        return None
    start = properties.get("wf_start_time")
    late = 0.0 if start is None else (start - origin) / np.timedelta64(1, "s")
    return late + unit * properties.get("wf_start_offset", 0.0), unit * properties["wf_increment"]
