"""Standardised records, divided into what is trained on and what is held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section, delayed

FOLDS = 5
SHORT_DATA = 4_000  # samples; with fewer, one held-out fifth says too little
WARMUP = 50  # samples at the start of a record that set its state and are never scored as validation


@dataclass(frozen=True)
class TrainingData:
    records: Sequence[Section]
    held_out: Sequence[Section] = ()  # the same samples, with weights where `records` has none
    validation: Sequence[Section] = ()  # other records

    @property
    def samples(self) -> int:
        return sum(map(len, self.records))

    def with_delays(self, delays: Sequence[int]) -> "TrainingData":
        def shifted(records: Sequence[Section]) -> list[Section]:
            return [replace(record, inputs=delayed(record.inputs, delays, record.inputs[0])) for record in records]

        return TrainingData(shifted(self.records), shifted(self.held_out), shifted(self.validation))

    def fold(self, number: int) -> "TrainingData":
        """Hold out every fifth block. The simulation runs on through them, so they need no initial state."""
        kept, held = [], []
        for record, blocks in zip(self.records, blocks_of([*map(len, self.records)]), strict=True):
            out = blocks % FOLDS == number
            out[: warmup(record)] = False
            kept.append(record.only(~out))
            held.append(record.only(out))
        return TrainingData(kept, held)

    def thinned(self, samples: int, records: int = 200) -> "TrainingData":
        """About that many samples, in at most that many records: every so many, each cut short if need be."""
        if self.samples <= samples and len(self.records) <= records:
            return self
        step = max(1, min(self.samples // samples, len(self.records) // 8), -(-len(self.records) // records))
        share = min(1.0, step * samples / self.samples)

        def cut(records: Sequence[Section]) -> list[Section]:
            return [record[: max(2 * WARMUP, int(share * len(record)))] for record in records[::step]]

        return replace(self, records=cut(self.records), held_out=cut(self.held_out))

    def sections(self, longest: int | None = None) -> tuple[list[Section], Array]:
        """Cut the records for training; also returns each section's record and first row.

        By default they are cut only so far that several cores have work.
        """
        longest = longest or max(4096, -(-self.samples // 4))
        sections, origins = [], []
        for number, record in enumerate(self.records):
            edges = np.linspace(0, len(record), -(-len(record) // longest) + 1).astype(int)
            sections += [record[start:stop] for start, stop in pairwise(edges)]
            origins += [(number, start) for start in edges[:-1]]
        return sections, np.array(origins)


def blocks_of(lengths: Sequence[int]) -> list[Array]:
    """For records of these lengths, the block that each sample is in. There are 10 to 20 over all records."""
    samples = sum(lengths)
    count = FOLDS * int(np.clip(samples // 2000, 2, 4))
    return np.split(np.arange(samples) * count // samples, np.cumsum(lengths)[:-1])


def warmup(record: Section) -> int:
    return min(WARMUP, len(record) // 4)
