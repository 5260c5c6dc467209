"""The verb `fit`."""

from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from time import monotonic
from typing import Annotated

import numpy as np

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


@dataclass(frozen=True)
class FitArguments(Command, TrainingData, FitOptions, ReadOptions):
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The model file to write.", "MODEL")] = None
    weights: Annotated[str | int | None, Help("A column that weighs each sample's squared error.", "COLUMN")] = None
    resume: Annotated[ModelOrFile | None, Help("A model to train and grow further on this data.", "MODEL")] = None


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
    start = None if asked.resume is None else as_model(asked.resume)
    if start and (start.dynamics.family != "lmssn" or options.model not in ("lmssn", "linear")):
        raise InputError("--resume applies to an LMSSN")
    if start is None:
        records, held, wanted = training_records(data, validation, inputs, outputs, weights, reading)
    else:
        changes = [name for name in ("delays", "partition", "structure", "equations", "hard") if name in asked.given]
        if fixed := changes + ["order"] * (options.order not in (None, start.order)):
            raise InputError(f"--resume keeps the model's structure, so {fixed[0]} cannot be given with it")
        if weights:
            raise InputError("--resume does not take --weights")
        mapping = {
            name or column: column for name, column in parse_columns(inputs or ()) + parse_columns(outputs or ())
        }
        records, held = (model_records(start, each, mapping, reading, outputs=True) for each in (data, validation))
        wanted, options = wanted_by(start, mapping), replace(options, hard=getattr(start.dynamics, "hard", False))
    if not records:
        raise InputError("no data was given")
    identified = identify(records, held, wanted, options, start, began)
    model = Model(**vars(identified))
    if asked.out is not None:
        model.save(asked.out)
    return model
