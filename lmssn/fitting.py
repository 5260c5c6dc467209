"""The verb `fit`."""

from collections.abc import Collection
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from time import monotonic
from typing import Annotated

import numpy as np
from pydantic import TypeAdapter

from lmssn.arguments import Command, Data, PathLike, verb
from lmssn.data import TrainingData
from lmssn.model import Model, ModelOrFile, as_model, input_files
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train.data.datasets import model_records, parse_columns, training_records, wanted_by
from lmssn_train.data.source import ReadOptions
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.pipeline import identify

_STRUCTURE = (
    *("model", "order", "delays", "partition", "structure", "equations", "hard"),
    *("units", "cell", "head", "activation", "hidden", "history", "innovation", "continuous", "lifted", "degree"),
)


@dataclass(frozen=True)
class FitArguments(Command, TrainingData, FitOptions, ReadOptions):
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The model file to write.", "MODEL")] = None
    weights: Annotated[str | int | None, Help("A column that weighs each sample's squared error.", "COLUMN")] = None
    resume: Annotated[
        ModelOrFile | None,
        Help("A model to adapt to this data; --max-splits lets it grow.", "MODEL"),
    ] = None


@verb(FitArguments)
def fit(asked: FitArguments) -> Model:
    """Identify a model from records.

    `data` is one record or a list of them: a path, a DataFrame, an array (samples, columns), or a tuple of arrays
    `(inputs, outputs)`. Columns go by name or by number from 1: as a list, as "a,b", or as {"speed": 1}.
    """
    began = monotonic()
    reading = asked.part(ReadOptions)
    options = asked.part(FitOptions)
    data, validation = asked.data, asked.validation
    inputs, outputs = asked.inputs, asked.outputs
    weights = None if asked.weights is None else str(asked.weights)
    if data is None and isinstance(inputs, np.ndarray) and isinstance(outputs, np.ndarray):
        data, inputs, outputs = (inputs, outputs), None, None
    if asked.out is not None:
        check_writable(Path(asked.out), input_files(data, validation, asked.config, asked.resume))
    parent = None if asked.resume is None else as_model(asked.resume)
    if parent is None:
        records, held, wanted = training_records(data, validation, inputs, outputs, weights, reading, options.task)
    else:
        _check_resumable(parent, options, asked.given)
        named = parse_columns(inputs or ()) + parse_columns(outputs or ())
        mapping = {name or column: column for name, column in named}
        records = model_records(parent, data, mapping, reading, outputs=True, weights=weights)
        held = model_records(parent, validation, mapping, reading, outputs=True)
        wanted = wanted_by(parent, mapping)
    if not records:
        raise InputError("no data was given")
    model = Model(**vars(identify(records, held, wanted, options, parent, began)))
    if asked.out is not None:
        model.save(asked.out)
    return model


def _check_resumable(parent: Model, options: FitOptions, given: Collection[str]) -> None:
    """An option that shapes a model may only repeat what the parent was fitted with, as a job file does."""
    if not parent.ranges_known:
        raise InputError("--resume needs the model's trained ranges; import the network with data")
    values = TypeAdapter(FitOptions).dump_python(options, mode="json")
    for name in _STRUCTURE:
        kept = [_first_options(parent).get(name)]
        if name == "model":
            kept = ["lmssn", "linear"] if parent.dynamics.family == "lmssn" else [parent.dynamics.kind]
        elif name == "order":
            kept.append(parent.order)
        if name in given and values[name] not in kept:
            raise InputError(f"--resume keeps the model's structure, so another {name} cannot be given with it")


def _first_options(model: Model) -> dict[str, object]:
    """Of the fit that gave it its structure."""
    provenance = model.provenance
    while "parent" in provenance:
        provenance = provenance["parent"]
    return provenance.get("options", {})
