"""The data of a search, which every worker holds."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from lmssn_codegen import __version__
from lmssn_codegen.errors import InputError
from lmssn_train.data.records import Record, Wanted
from lmssn_train.data.training import LAST_FOLD, folds_of, warmup_rows
from lmssn_train.model.fingerprints import record_hash
from lmssn_train.model.identified import Identified
from lmssn_train.running.free_run import free_run

_SCREENING_SAMPLES = 40_000
_PIECES = 16


@dataclass(frozen=True, eq=False)
class Problem:
    records: Sequence[Record]
    validation: Sequence[Record]
    wanted: Sequence[Wanted]

    @classmethod
    def of(cls, records: Sequence[Record], validation: Sequence[Record], wanted: Sequence[Wanted]) -> "Problem":
        label = records[0].label
        if not validation:
            records, validation = _divided(records)
        if all(np.isnan(record.outputs[_warmup(record).stop :]).all() for record in validation):
            raise InputError(f"{label}: no measured output is left to validate on; give other --validation")
        return cls(records, validation, wanted)

    @property
    def inputs(self) -> list[str]:
        return [signal.name for signal in self.wanted if not signal.is_output]

    @cached_property
    def identity(self) -> str:
        values = [record_hash(record) for record in (*self.records, *self.validation)]
        described = __version__, self.wanted, self.records[0].dt, len(self.records), values
        return hashlib.sha256(repr(described).encode()).hexdigest()

    def without(self, names: Sequence[str]) -> "Problem":
        if not names:
            return self
        kept = [i for i, signal in enumerate(self.wanted) if signal.name not in names]
        records = [_narrowed(record, kept) for record in self.records]
        validation = [_narrowed(record, kept) for record in self.validation]
        return Problem(records, validation, [self.wanted[i] for i in kept])

    def thinned(self) -> "Problem":
        """Evenly spread pieces of the records, for a first look at many candidates."""
        return replace(self, records=_pieces(self.records), validation=_pieces(self.validation))

    def error(self, model: Identified) -> float:
        """The RMS error of free runs over the validation records, in standard deviations of the outputs."""
        errors = []
        for record in self.validation:
            warmup = _warmup(record).stop
            run = free_run(model, record.inputs, record.outputs[:warmup])
            errors.append((run.outputs - record.outputs)[warmup:])
        return float(np.sqrt(np.nanmean((np.vstack(errors) / self._spread) ** 2)))

    @cached_property
    def _spread(self) -> np.ndarray:
        return np.nanstd(np.vstack([record.outputs for record in self.records]), axis=0)


def _divided(records: Sequence[Record]) -> tuple[list[Record], list[Record]]:
    """The fifth that a fit would hold out becomes validation records, so that all families are scored alike."""
    training, validation = [], []
    for record, folds in zip(records, folds_of([~np.isnan(each.outputs) for each in records]), strict=True):
        held = folds == LAST_FOLD
        training.append(replace(record, outputs=np.where(held, np.nan, record.outputs)))
        rows = np.flatnonzero(held.any(axis=1))
        if len(rows):
            only_held = replace(record, outputs=np.where(held, record.outputs, np.nan))
            validation.append(_rows(only_held, rows[0], rows[-1] + 1))
    return training, validation


def _warmup(record: Record) -> slice:
    return warmup_rows(~np.isnan(record.outputs))


def _narrowed(record: Record, kept: list[int]) -> Record:
    """`kept` counts the inputs and then the outputs."""
    return replace(
        record,
        columns=[record.columns[i] for i in kept],
        numbers=[record.numbers[i] for i in kept],
        inputs=record.inputs[:, kept[: -record.outputs.shape[1]]],
    )


def _rows(record: Record, start: int, stop: int) -> Record:
    return replace(record, inputs=record.inputs[start:stop], outputs=record.outputs[start:stop], time=None)


def _pieces(records: Sequence[Record]) -> Sequence[Record]:
    samples = sum(map(len, records))
    if samples <= 1.5 * _SCREENING_SAMPLES:
        return records
    pieces = []
    for record in records:
        count = max(1, len(record) * _PIECES // _SCREENING_SAMPLES)
        edges = np.linspace(0, len(record), count + 1).astype(int)
        pieces += [_rows(record, start, stop) for start, stop in pairwise(edges)]
    pieces = [piece for piece in pieces if not np.isnan(piece.outputs).all()]
    count = max(1, len(pieces) * _SCREENING_SAMPLES // samples)
    return [pieces[round(place)] for place in np.linspace(0, len(pieces) - 1, count)]
