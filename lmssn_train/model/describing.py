"""What a model keeps about the records that it comes from."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.records import Record
from lmssn_train.model.identified import InputStatistics
from lmssn_train.model.signals import Signal


def measured_signal(name: str, records: Sequence[Record], position: int) -> Signal:
    """Positions count the inputs, then the outputs."""
    first, n_inputs = records[0], records[0].inputs.shape[1]
    column, number = first.columns[position], first.numbers[position]
    values = [
        each.inputs[:, position] if position < n_inputs else each.outputs[:, position - n_inputs] for each in records
    ]
    place = f"{first.label}{' and the other records' * (len(records) > 1)}: column {column.name!r}"
    heading = "" if number or column.name == name else column.name
    return replace(Signal.of(name, np.concatenate(values), place), unit=column.unit, column=heading, number=number)


def input_statistics(standardised: Sequence[Array]) -> InputStatistics:
    samples = sum(map(len, standardised))
    jumps = np.sum([np.sum(np.diff(u, axis=0) ** 2, axis=0) for u in standardised], axis=0) / samples
    return InputStatistics(np.sum([u.T @ u for u in standardised], axis=0) / samples, 1 - jumps / 2)


def fingerprint(record: Record) -> dict[str, object]:
    digest = hashlib.sha256(np.hstack([record.inputs, record.outputs]).tobytes()).hexdigest()[:16]
    return {"file": Path(record.label).name, "samples": len(record), "sha256": digest}
