"""Overlapping sections of the records, each with the past that an encoder reads. None crosses between records."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data.section import Section, bridged


class Joined(NamedTuple):
    """Records one after the other, in float32."""

    inputs: Array
    outputs: Array  # with gaps interpolated
    weights: Array

    @classmethod
    def of(cls, records: Sequence[Section]) -> "Joined":
        outputs = [bridged(each) if each.weights.any(axis=0).all() else each.outputs for each in records]
        parts = [each.inputs for each in records], outputs, [each.weights for each in records]
        return cls(*(np.concatenate(part, dtype=np.float32) for part in parts))

    def past(self, starts: Any, model: Any) -> list[Any]:
        """The inputs and the outputs that the encoder reads, each (starts, history * signals)."""
        rows = starts[:, None] + np.arange(-model.window, 0)
        return [each.reshape(len(starts), -1) for each in (self.inputs[rows, : model.n_inputs], self.outputs[rows])]


def usable_starts(records: Sequence[Section], history: int, length: int) -> Array:
    """The rows of the joined records that have a measured past, and `length` samples ahead."""
    starts, known, first = [], [], 0
    for record in records:
        rows, measured = np.arange(history, len(record) - length + 1), np.append(0, record.weights.all(axis=1).cumsum())
        starts.append(first + rows)
        known.append(measured[rows] - measured[rows - history])
        first += len(record)
    if not (counts := np.concatenate(known)).any():
        raise InputError(f"no record has {history} measured samples for the encoder and {length} after them")
    return np.concatenate(starts)[counts >= np.quantile(counts[counts > 0], 0.4)]
