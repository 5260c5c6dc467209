"""The verbs that work on data alone."""

from dataclasses import dataclass, replace
from typing import Annotated, Any

import numpy as np

from lmssn.arguments import AS_GIVEN, Arguments, Data, Records, verb
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train.data.datasets import Columns, parse_columns, training_records
from lmssn_train.data.opening import only_item
from lmssn_train.data.reader import log_notes, read_records
from lmssn_train.data.records import Delivery, Role, Wanted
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

    Without `columns` it takes all that hold numbers. Missing and wild values are NaN, the column `time` is in seconds,
    and `attrs["units"]` has the units by name. `inputs` and `outputs` are further columns, as a model gets them.
    """
    import pandas as pd

    chosen = {Role.COLUMN: asked.columns, Role.INPUT: asked.inputs, Role.OUTPUT: asked.outputs}
    wanted = [
        Wanted(name, (column,), role)
        for role, columns in chosen.items()
        for name, column in parse_columns(() if columns is None else columns)
    ]
    options = asked.part(ReadOptions)
    records = read_records(only_item(asked.data), wanted, options, Delivery(dt=options.dt, keep_invalid=True))
    log_notes(records)
    found = records[0].columns
    names = [column.name for column in found]
    names[: len(wanted)] = [signal.name or name for signal, name in zip(wanted, names, strict=False)]
    parts = [np.hstack([each.inputs, each.outputs]) if each.outputs.size else each.inputs for each in records]
    frame = pd.DataFrame(parts[0] if len(parts) == 1 else np.vstack(parts), columns=names, copy=False)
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
