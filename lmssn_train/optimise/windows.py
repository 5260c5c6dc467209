"""Windows of the records, for training on mini-batches. None crosses from one record to the next."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data.section import Section, bridged
from lmssn_train.data.training import warmup


class Windows(NamedTuple):
    """The records one after the other in float32, and for each window some rows of them."""

    inputs: Array
    outputs: Array
    weights: Array
    lag: Array | None  # as in `Section`
    first: Array
    first_scored: Array
    end: Array  # of its record

    @classmethod
    def overlapping(cls, records: Sequence[Section], history: int, length: int) -> "Windows":
        """One at each row that has a measured past of `history` samples, and `length` samples ahead."""
        first = rows_with_a_past(records, history, length)
        return cls._of([replace(each, outputs=gapless(each)) for each in records], first, first, first + length)

    @classmethod
    def consecutive(cls, records: Sequence[Section], length: int, burn_in: int) -> "Windows":
        """Each is `burn_in` samples that are not scored, and `length` that are. They score each sample once."""
        windows, offset = [], 0
        for record in records:
            for first in range(0, max(1, len(record) - burn_in), length):
                first_scored = first + burn_in if first else min(burn_in, warmup(record))
                if record.weights[first_scored : first + burn_in + length].any():
                    windows.append([offset + first, offset + first_scored, offset + len(record)])
            offset += len(record)
        return cls._of(records, *np.reshape(windows, (-1, 3)).T)

    @classmethod
    def _of(cls, records: Sequence[Section], first: Array, first_scored: Array, end: Array) -> "Windows":
        inputs = np.concatenate([record.inputs for record in records], dtype=np.float32)
        outputs = np.concatenate([record.outputs for record in records], dtype=np.float32)
        weights = np.concatenate([record.weights for record in records], dtype=np.float32)
        return cls(inputs, outputs, weights, records[0].lag, first, first_scored, end)

    def successors(self, length: int) -> Array:
        """The window that starts `length` samples later in the same record, or the number of windows if none does."""
        count = len(self.first)
        follows = (np.diff(self.first) == length) & (np.diff(self.end) == 0)
        return np.append(np.where(follows, np.arange(1, count), count), count)

    def past(self, batch: Array, history: int, n_inputs: int) -> list[Array]:
        """The inputs and the outputs before those windows, each (history * signals, batch)."""
        rows = self.first[batch, None] + np.arange(-history, 0)
        return [each.reshape(len(batch), -1).T for each in (self.inputs[rows, :n_inputs], self.outputs[rows])]

    def samples(self, batch: Array, count: int) -> list[Array]:
        """The inputs, outputs and weights of those windows, each (count, signals, batch)."""
        rows = self.first[batch] + np.arange(count)[:, None]
        scored = (rows >= self.first_scored[batch]) & (rows < self.end[batch])
        rows = rows.clip(None, self.end[batch] - 1)
        parts = self.inputs[rows], self.outputs[rows], self.weights[rows] * scored[:, :, None]
        return [part.transpose(0, 2, 1) for part in parts]


def gapless(record: Section) -> Array:
    """Its outputs, to be read as past ones. Behind an analyser they have no gaps."""
    return bridged(record) if record.lag is None and record.weights.any(axis=0).all() else record.outputs


def rows_with_a_past(records: Sequence[Section], history: int, length: int) -> Array:
    """Of the joined records. Rows whose past has more gaps than is usual are left out."""
    rows, known, offset = [], [], 0
    for record in records:
        own = np.arange(history, len(record) - length + 1)
        measured = np.append(0, record.weights.all(axis=1).cumsum())
        rows.append(offset + own)
        known.append(measured[own] - measured[own - history])
        offset += len(record)
    counts = np.concatenate(known)
    if not counts.any():
        raise InputError(f"no record has {history} measured samples for the encoder and {length} after them")
    return np.concatenate(rows)[counts >= np.quantile(counts[counts > 0], 0.4)]
