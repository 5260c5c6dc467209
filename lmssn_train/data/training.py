"""Standardised records, divided into what is trained on and what is held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section, delayed

FOLDS = 5
LAST_FOLD = FOLDS - 1  # which a fit holds out if it holds out only one
SHORT_DATA = 4_000  # samples; with fewer, one held-out fifth says too little
WARMUP = 50  # samples at the start of a record that set its state and are never held out
_STRETCHES = 2 * FOLDS
_PIECES = 20  # that long data is thinned to


@dataclass(frozen=True)
class TrainingData:
    records: Sequence[Section]
    held_out: Sequence[Section] = ()  # the same samples, with weights where `records` has none
    validation: Sequence[Section] = ()  # other records

    @property
    def samples(self) -> int:
        return sum(map(len, self.records))

    def changed(self, change: Callable[[Section], Section]) -> "TrainingData":
        return TrainingData(*([*map(change, part)] for part in (self.records, self.held_out, self.validation)))

    def with_delays(self, delays: Sequence[int]) -> "TrainingData":
        return self.changed(lambda record: replace(record, inputs=delayed(record.inputs, delays, record.inputs[0])))

    def fold(self, number: int) -> "TrainingData":
        """Hold out a fifth. The simulation runs on through it, so it needs no initial state."""
        kept, held = [], []
        for record, folds in zip(self.records, folds_of([each.weights > 0 for each in self.records]), strict=True):
            kept.append(replace(record, weights=record.weights * (folds != number)))
            held.append(replace(record, weights=record.weights * (folds == number)))
        return TrainingData(kept, held)

    def thinned(self, samples: int, records: int = 200, phase: float = 0.0) -> "TrainingData":
        """About that many samples, in at most that many evenly spread pieces. A `phase` up to 1 takes other ones."""
        if self.samples <= samples and len(self.records) <= records:
            return self
        places = [
            (number, slice(*ends))
            for number, record in enumerate(self.records)
            for ends in _even_parts(len(record), max(samples // _PIECES, SHORT_DATA))
            if record.weights[slice(*ends)].any()
            or (self.held_out and self.held_out[number].weights[slice(*ends)].any())
        ]
        mean_length = np.mean([rows.stop - rows.start for _, rows in places])
        count = int(np.clip(round(samples / mean_length), 1, min(records, len(places))))
        chosen = [places[int((i + phase) * len(places) / count) % len(places)] for i in range(count)]
        kept = [self.records[number][rows] for number, rows in chosen]
        if not self.held_out:
            return replace(self, records=kept)
        pairs = [_with_warmup(piece, self.held_out[i][rows]) for piece, (i, rows) in zip(kept, chosen, strict=True)]
        return replace(self, records=[piece for piece, _ in pairs], held_out=[held for _, held in pairs])

    def some_inputs(self) -> Array:
        """Enough of them to show where and how they move."""
        return np.vstack([record.inputs for record in self.thinned(20_000).records])

    def sections(self, longest: int | None = None) -> tuple[list[Section], Array]:
        """Cut the records for training; also returns each section's record and first row.

        By default they are cut only so far that several cores have work.
        """
        longest = longest or max(4096, -(-self.samples // 4))
        sections, origins = [], []
        for number, record in enumerate(self.records):
            for start, stop in _even_parts(len(record), longest):
                sections.append(record[start:stop])
                origins.append((number, start))
        return sections, np.array(origins)


def _even_parts(length: int, longest: int) -> list[tuple[int, int]]:
    return list(pairwise(np.linspace(0, length, -(-length // longest) + 1).astype(int).tolist()))


def _with_warmup(kept: Section, held: Section) -> tuple[Section, Section]:
    """A piece is a record of its own, so its first samples set its state."""
    early = np.arange(len(kept)) < warmup(kept)
    return replace(kept, weights=kept.weights + held.only(early).weights), held.only(~early)


def folds_of(measured: Sequence[Array]) -> list[Array]:
    """For records that say where each output was measured (samples, outputs), the fold of each such sample, or -1.

    A fold is whole records where there are enough of them, and else two long stretches. Short blocks would let a
    model pass slow drift off as learning, and a single stretch often holds a whole operating range.
    """
    usable = [each & (np.arange(len(each)) >= warmup_rows(each).stop)[:, None] for each in measured]
    folds = [np.full(each.shape, -1) for each in measured]
    for output in range(measured[0].shape[1]):
        counts = np.array([np.count_nonzero(each[:, output]) for each in usable])
        if counts.max() <= 1.5 * counts.sum() / _STRETCHES:
            numbers = np.repeat((np.cumsum(counts > 0) - 1) % FOLDS, counts)
        else:
            numbers = np.arange(counts.sum()) * _STRETCHES // counts.sum() % FOLDS
        for record, where, own in zip(folds, usable, np.split(numbers, np.cumsum(counts)), strict=False):
            record[where[:, output], output] = own
    return folds


def warmup(record: Section | Array) -> int:
    return min(WARMUP, len(record) // 4)


def warmup_rows(measured: Array) -> slice:
    """Where a run gets its state from: it begins at the first measured output."""
    first = int(measured.any(axis=1).argmax())
    return slice(first, first + warmup(measured[first:]))
