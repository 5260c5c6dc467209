"""What a model keeps of the data that it saw: enough to recognise any part of it, and no measurement.

A measured output is read as a sequence of events, each a rounded value and the number of samples that it lasted. A mark
is the hash of 16 events in a row, and one is kept at even steps through each record. Other data is hashed at every
position, so a part is found wherever it was cut out or joined in, if it is longer than one step and one window.
Inputs are marked only in a record without outputs: a test cycle that is driven again gives new data.
"""

from __future__ import annotations

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lmssn_codegen.arrays import Array

if TYPE_CHECKING:
    from lmssn_train.data.records import Record

Fingerprint = dict[str, Any]  # as it stands in a model's provenance

_WINDOW = 16  # events in a mark
_VARIETY = 8  # different ones among them; a ramp or a flickering last digit occurs in any recording
_MARKS = 2048  # about the most that one list of records gets
_LEVELS = 8192  # per standard deviation; coarse enough for a file that was saved again with fewer digits
_MIXER = np.uint64(0x9E3779B97F4A7C15)
_CODED = ("marked", "resolutions", "marks")
_ROLES = ("training", "validation", "ranges")


def fingerprints(records: Sequence[Record]) -> list[Fingerprint]:
    """One for each record. Together they stay under about 30 kB and one line for each record."""
    if not records:
        return []
    side = "outputs" if records[0].outputs.shape[1] else "inputs"
    tables = [getattr(record, side) for record in records]
    resolutions = [_resolution(np.concatenate([table[:, i] for table in tables])) for i in range(tables[0].shape[1])]
    step = max(_WINDOW, len(resolutions) * sum(map(len, records)) // _MARKS)
    return [
        {
            "file": Path(record.label).name,
            "samples": len(record),
            "sha256": record_hash(record),
            "marked": side,
            "resolutions": resolutions,
            "marks": _marks(table, resolutions, step),
        }
        for record, table in zip(records, tables, strict=True)
    ]


def record_hash(record: Record) -> str:
    """Of all its values, to the bit."""
    return hashlib.sha256(np.hstack([record.inputs, record.outputs]).tobytes()).hexdigest()[:16]


def seen_samples(provenance: Mapping[str, Any], records: Sequence[Record]) -> dict[str, int]:
    """About how many samples of `records` a model or its ancestors saw, by the name of the record they came from."""
    hashes = [record_hash(record) for record in records]

    @cache
    def windows(side: str, *resolutions: float) -> Array:
        return _all_windows([getattr(record, side) for record in records], resolutions)

    seen: dict[str, int] = {}
    for known in (each for fit in lineage(provenance) for role in _ROLES for each in fit.get(role, ())):
        share = float(known.get("sha256") in hashes)
        if not share and known.get("marks"):
            marks = np.frombuffer(base64.b64decode(known["marks"]), "<u8")
            share = _share_among(marks, windows(known.get("marked", "outputs"), *known["resolutions"]))
        if share:
            seen[known["file"]] = max(seen.get(known["file"], 1), round(share * known["samples"]))
    return seen


def without_marks(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """A provenance as people read it."""
    shown = dict(provenance)
    for role in set(_ROLES) & set(shown):
        shown[role] = [{key: each[key] for key in each if key not in _CODED} for each in shown[role]]
    if shown.get("parent"):
        shown["parent"] = without_marks(shown["parent"])
    return shown


def lineage(provenance: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    """The provenance of a model, and those of its ancestors from the youngest."""
    while provenance:
        yield provenance
        provenance = provenance.get("parent") or {}


def _resolution(values: Array) -> float:
    """A power of two, so that it tells no more than the magnitude of the output."""
    values = values[np.isfinite(values)]
    spread = float(values.std()) if len(values) else 0.0
    return float(2 ** np.floor(np.log2(spread / _LEVELS))) if spread else 1.0


def _events(values: Array, resolution: float) -> tuple[Array, Array]:
    """The rounded values without repeats, and how long each lasted."""
    levels = np.rint(values[np.isfinite(values)] / resolution) + 0.0  # the sum turns -0 into 0
    starts = np.flatnonzero(np.diff(levels, prepend=np.nan) != 0)
    return levels[starts], np.diff(starts, append=len(levels))


def _window_hashes(levels: Array, durations: Array) -> Array:
    """One for each event that starts a whole window."""
    count = max(len(levels) - _WINDOW + 1, 0)
    events = _mixed(_mixed(levels.view(np.uint64)) + durations.astype(np.uint64))
    hashes = np.zeros(count, np.uint64)
    for i in range(_WINDOW):
        hashes = hashes * _MIXER + events[i : i + count]
    return _mixed(hashes)


def _mixed(words: Array) -> Array:
    words = (words ^ (words >> np.uint64(32))) * _MIXER
    return words ^ (words >> np.uint64(29))


def _marks(table: Array, resolutions: Sequence[float], step: int) -> str:
    """The hash of the first window that starts in each `step` samples, as text."""
    marks = [np.empty(0, np.uint64)]
    for values, resolution in zip(table.T, resolutions, strict=True):
        levels, durations = _events(values, resolution)
        hashes = _window_hashes(levels, durations)
        starts = np.flatnonzero(np.isfinite(values))[np.cumsum(durations) - durations]
        firsts = np.unique(starts[: len(hashes)] // step, return_index=True)[1]
        varied = [i for i in firsts if _is_varied(levels[i : i + _WINDOW], durations[i : i + _WINDOW])]
        marks.append(hashes[varied])
    return base64.b64encode(np.concatenate(marks).astype("<u8").tobytes()).decode()


def _is_varied(levels: Array, durations: Array) -> bool:
    return len(set(zip(np.diff(levels).tolist(), durations[1:].tolist(), strict=True))) >= _VARIETY


def _all_windows(tables: Sequence[Array], resolutions: Sequence[float]) -> Array:
    """Sorted."""
    hashes = [
        _window_hashes(*_events(values, resolution))
        for table in tables
        for values, resolution in zip(table.T, resolutions, strict=False)
    ]
    return np.sort(np.concatenate(hashes))


def _share_among(marks: Array, windows: Array) -> float:
    return float(np.mean(np.searchsorted(windows, marks, "right") > np.searchsorted(windows, marks, "left")))
