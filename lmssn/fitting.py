"""The verb `fit`."""

import tomllib
from dataclasses import replace
from pathlib import Path
from time import monotonic
from typing import Any

import numpy as np

from lmssn.arguments import PathLike, checked, taken
from lmssn.model import Model, as_model, input_files
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train.data.datasets import Columns, model_records, parse_columns, training_records, wanted_by
from lmssn_train.data.source import ReadOptions
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.pipeline import identify


def fit(data: Any = None, *, config: PathLike | None = None, **options: Any) -> Model:
    """Identify a model from records.

    `data` is one record or a list of them: a path (`FILE[START:STOP]` takes rows), a DataFrame, an array
    (samples, columns), or a tuple of arrays `(inputs, outputs)`.

    Options:
        inputs, outputs: columns by name or by number from 1, as a list, as "a,b", or as {"speed": 1}.
        validation: records that choose the size and are not trained on. Without them, parts of `data` do that.
        weights: a column that weighs each sample's squared error.
        resume: a model or its file, to train and grow further on this data.
        out: the model file to write.
        config: a TOML file with any of these options. Those given here win.
        Any field of `FitOptions` (order, time_limit, ...) and of `ReadOptions` (dt, time, ...).
    """
    given = {name: value for name, value in options.items() if value is not None}
    return _fit(data, config, **(_read_config(Path(config)) if config else {}) | given)


def _fit(
    data: Any,
    config: PathLike | None,
    /,
    *,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    validation: Any = None,
    weights: str | None = None,
    resume: Model | PathLike | None = None,
    out: PathLike | None = None,
    **others: Any,
) -> Model:
    began = monotonic()
    reading, options = taken(ReadOptions, others), checked(FitOptions, others)
    if data is None and isinstance(inputs, np.ndarray) and isinstance(outputs, np.ndarray):
        data, inputs, outputs = (inputs, outputs), None, None
    if out is not None:
        check_writable(Path(out), input_files(data, validation, config, resume))
    start = None if resume is None else as_model(resume)
    if start and (start.dynamics.family != "lmssn" or options.model not in ("lmssn", "linear")):
        raise InputError("--resume applies to an LMSSN")
    if start is None:
        records, held, wanted = training_records(data, validation, inputs, outputs, weights, reading)
    else:
        changes = [name for name in ("delays", "partition", "structure", "equations", "hard") if name in others]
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
    if out is not None:
        model.save(out)
    return model


def _read_config(path: Path) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    return {name.replace("-", "_"): value for name, value in settings.items()}
