"""The verbs that work on data alone."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from lmssn.arguments import AS_GIVEN, Arguments, Data, Records, verb
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train.data.datasets import Columns, parse_columns, training_records
from lmssn_train.data.records import Wanted, read_records
from lmssn_train.data.source import ReadOptions
from lmssn_train.identify.linear import frequency


@dataclass(frozen=True, kw_only=True)
class Signals:
    """The columns that a model is identified from."""

    inputs: Annotated[
        Columns | None, AS_GIVEN, Help("Input columns, by name or number; speed=1,load=2 names them.", "A,B")
    ] = None
    outputs: Annotated[Columns | None, AS_GIVEN, Help("Output columns.", "Y,Z")] = None


@dataclass(frozen=True, kw_only=True)
class TrainingData(Signals):
    validation: Annotated[
        Records, Help("Records that choose the model and are not trained on. By default, parts of the data.", "FILE")
    ] = None


@dataclass(frozen=True)
class ReadArguments(Arguments, Signals, ReadOptions):
    data: Data
    columns: Annotated[Columns | None, AS_GIVEN, Help("By name or number. By default all that hold numbers.")] = None


@dataclass(frozen=True)
class FrequencyResponseArguments(Arguments, Signals, ReadOptions):
    data: Data


@verb(ReadArguments)
def read(asked: ReadArguments) -> Any:
    """Read a file as every command does, into a DataFrame on one time grid.

    Without `columns` it takes all that hold numbers. Missing values are NaN, the column `time` is in seconds, and
    `attrs["units"]` has the units by name. `inputs` and `outputs` are accepted as further columns.
    """
    import pandas as pd

    chosen = [each for each in (asked.columns, asked.inputs, asked.outputs) if each is not None]
    pairs = [pair for each in chosen for pair in parse_columns(each)]
    options = asked.part(ReadOptions)
    wanted = [Wanted(name, (column,), is_output=True) for name, column in pairs]
    records = read_records(asked.data, wanted, options, dt=options.dt, keep_invalid=True)
    found = records[0].columns
    names = [(pairs[i][0] if pairs else "") or column.name for i, column in enumerate(found)]
    values = records[0].outputs if len(records) == 1 else np.vstack([record.outputs for record in records])
    frame = pd.DataFrame(values, columns=names, copy=False)
    if records[0].time is not None and "time" not in names:
        frame.insert(0, "time", np.concatenate([record.time for record in records if record.time is not None]))
    frame.attrs["units"] = {name: column.unit for name, column in zip(names, found, strict=True)}
    return frame


@verb(FrequencyResponseArguments)
def frequency_response(asked: FrequencyResponseArguments) -> frequency.FrequencyResponse:
    """The best linear approximation as a frequency response with its variance, in physical units.

    Frequencies are in hertz where the sample time is known, else in cycles per sample.
    """
    records, _, _ = training_records(asked.data, None, asked.inputs, asked.outputs, None, asked.part(ReadOptions))
    if any(np.isnan(record.outputs).any() for record in records):
        raise InputError("a frequency response needs an output in every row")
    measured = frequency.estimate([record.inputs for record in records], [record.outputs for record in records])
    if measured is None:
        raise InputError(f"{records[0].label} is too short, or excites too few frequencies, for a frequency response")
    return replace(measured, frequencies=measured.frequencies / (records[0].dt or 1))
