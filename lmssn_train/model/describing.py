"""What a model keeps about the records that it comes from."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.records import Record
from lmssn_train.model.identified import InputStatistics
from lmssn_train.model.signals import Signal, tame

log = logging.getLogger("lmssn")


def measured_signal(name: str, records: Sequence[Record], position: int, values: Array | None = None) -> Signal:
    """Positions count the inputs, then the outputs. Its ranges come from `values`, or else from all samples."""
    first = records[0]
    column = first.columns[position]
    number = first.numbers[position]
    place = first.label if len(records) == 1 else f"{first.label} and the other records"
    place += f": column {column.name!r}"
    if values is None:
        values = values_at(records, position)
    kept = tame(values)
    wild = np.count_nonzero(~np.isnan(values)) - len(kept)
    if wild:
        log.warning(
            "%s: %d samples lie far from all others, and do not count towards its trained range of %g to %g",
            *(place, wild, kept.min(), kept.max()),
        )
    heading = "" if number or column.name == name else column.name
    return replace(Signal.of(name, kept, place), unit=column.unit, column=heading, number=number)


def values_at(records: Sequence[Record], position: int) -> Array:
    """One signal through all records. Positions count the inputs, then the outputs."""
    n_inputs = records[0].inputs.shape[1]
    if position < n_inputs:
        return np.concatenate([record.inputs[:, position] for record in records])
    return np.concatenate([record.outputs[:, position - n_inputs] for record in records])


def input_statistics(standardised: Sequence[Array]) -> InputStatistics:
    samples = sum(map(len, standardised))
    jumps = np.sum([np.sum(np.diff(u, axis=0) ** 2, axis=0) for u in standardised], axis=0) / samples
    return InputStatistics(np.sum([u.T @ u for u in standardised], axis=0) / samples, 1 - jumps / 2)
