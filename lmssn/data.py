"""The verbs that work on data alone."""

from dataclasses import replace
from typing import Any

import numpy as np

from lmssn.arguments import checked
from lmssn_codegen.errors import InputError
from lmssn_train.data.datasets import Columns, parse_columns, training_records
from lmssn_train.data.records import Wanted, read_records
from lmssn_train.data.source import ReadOptions
from lmssn_train.identify.linear import frequency


def read(data: Any, columns: Columns | None = None, **reading: Any) -> Any:
    """Read a file as every command does, into a DataFrame on one time grid.

    Without `columns` it takes all that hold numbers. Missing values are NaN, the column `time` is in seconds, and
    `attrs["units"]` has the units by name. `inputs` and `outputs` are accepted as further columns.
    """
    import pandas as pd

    chosen = [each for each in (columns, reading.pop("inputs", None), reading.pop("outputs", None)) if each is not None]
    pairs, options = [pair for each in chosen for pair in parse_columns(each)], checked(ReadOptions, reading)
    wanted = [Wanted(name, (column,), is_output=True) for name, column in pairs]
    records = read_records(data, wanted, options, dt=options.dt, keep_invalid=True)
    found = records[0].columns
    names = [(pairs[i][0] if pairs else "") or column.name for i, column in enumerate(found)]
    values = records[0].outputs if len(records) == 1 else np.vstack([record.outputs for record in records])
    frame = pd.DataFrame(values, columns=names, copy=False)
    if records[0].time is not None and "time" not in names:
        frame.insert(0, "time", np.concatenate([record.time for record in records if record.time is not None]))
    frame.attrs["units"] = {name: column.unit for name, column in zip(names, found, strict=True)}
    return frame


def frequency_response(
    data: Any, *, inputs: Columns | None = None, outputs: Columns | None = None, **reading: Any
) -> frequency.FrequencyResponse:
    """The best linear approximation as a frequency response with its variance, in physical units.

    Frequencies are in hertz where the sample time is known, else in cycles per sample.
    """
    records, _, _ = training_records(data, None, inputs, outputs, None, checked(ReadOptions, reading))
    if any(np.isnan(record.outputs).any() for record in records):
        raise InputError("a frequency response needs an output in every row")
    measured = frequency.estimate([record.inputs for record in records], [record.outputs for record in records])
    if measured is None:
        raise InputError(f"{records[0].label} is too short, or excites too few frequencies, for a frequency response")
    return replace(measured, frequencies=measured.frequencies / (records[0].dt or 1))
