"""The data of a search, which every worker holds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from itertools import pairwise

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data.records import Record, Wanted
from lmssn_train.data.training import FOLDS, WARMUP, blocks_of
from lmssn_train.model.describing import fingerprint
from lmssn_train.model.identified import Identified
from lmssn_train.running.free_run import free_run

_SCREENING_SAMPLES, _PIECES = 40_000, 16


@dataclass(frozen=True, eq=False)
class Problem:
    records: Sequence[Record]
    validation: Sequence[Record]
    wanted: Sequence[Wanted]

    @classmethod
    def of(cls, records: Sequence[Record], validation: Sequence[Record], wanted: Sequence[Wanted]) -> "Problem":
        if not validation:
            records, validation = _divided(records)
        if all(np.isnan(record.outputs[_warmup(record) :]).all() for record in validation):
            raise InputError(f"{records[0].label}: no measured output is left to validate on; give other --validation")
        return cls(records, validation, wanted)

    @property
    def inputs(self) -> list[str]:
        return [signal.name for signal in self.wanted if not signal.is_output]

    @cached_property
    def identity(self) -> str:
        values = [fingerprint(record)["sha256"] for record in (*self.records, *self.validation)]
        described = version("lmssn"), self.wanted, self.records[0].dt, len(self.records), values
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def without(self, names: Sequence[str]) -> "Problem":
        kept = [i for i, signal in enumerate(self.wanted) if signal.name not in names]

        def narrowed(record: Record) -> Record:
            columns, numbers = [record.columns[i] for i in kept], [record.numbers[i] for i in kept]
            inputs = record.inputs[:, kept[: -record.outputs.shape[1]]]
            return replace(record, columns=columns, numbers=numbers, inputs=inputs)

        parts = ([*map(narrowed, records)] for records in (self.records, self.validation))
        return Problem(next(parts), next(parts), [self.wanted[i] for i in kept]) if names else self

    def thinned(self) -> "Problem":
        """Evenly spread pieces of the records, for a first look at many candidates."""
        return replace(self, records=_pieces(self.records), validation=_pieces(self.validation))

    def error(self, model: Identified) -> float:
        """The RMS error of free runs over the validation records, in standard deviations of the outputs."""
        errors = []
        for record in self.validation:
            warmup = _warmup(record)
            errors.append((free_run(model, record.inputs, record.outputs[:warmup]).outputs - record.outputs)[warmup:])
        return float(np.sqrt(np.nanmean((np.vstack(errors) / self._spread) ** 2)))

    @cached_property
    def _spread(self) -> np.ndarray:
        return np.nanstd(np.vstack([record.outputs for record in self.records]), axis=0)


def _divided(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """Every fifth block becomes a validation record. Training runs on through it, and is not scored there."""
    kept, held = [], []
    for record, blocks in zip(records, blocks_of([*map(len, records)]), strict=True):
        out = (blocks % FOLDS == FOLDS - 1) & (np.arange(len(record)) >= WARMUP)
        kept.append(replace(record, outputs=np.where(out[:, None], np.nan, record.outputs)))
        edges = np.flatnonzero(np.diff(out, prepend=False, append=False)).reshape(-1, 2)
        held += [_rows(record, start - WARMUP, stop) for start, stop in edges]
    return kept, held


def _warmup(record: Record) -> int:
    return min(WARMUP, len(record) // 2)


def _rows(record: Record, start: int, stop: int) -> Record:
    return replace(record, inputs=record.inputs[start:stop], outputs=record.outputs[start:stop], time=None)


def _pieces(records: Sequence[Record]) -> Sequence[Record]:
    if (samples := sum(map(len, records))) <= 1.5 * _SCREENING_SAMPLES:
        return records
    pieces = []
    for record in records:
        edges = np.linspace(0, len(record), 1 + max(1, len(record) * _PIECES // _SCREENING_SAMPLES)).astype(int)
        pieces += [_rows(record, start, stop) for start, stop in pairwise(edges)]
    pieces = [piece for piece in pieces if not np.isnan(piece.outputs).all()]
    chosen = np.linspace(0, len(pieces) - 1, max(1, len(pieces) * _SCREENING_SAMPLES // samples)).round()
    return [pieces[int(i)] for i in chosen]
