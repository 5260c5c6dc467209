"""The verbs `export` and `verify`."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from lmssn.arguments import PathLike, checked, taken
from lmssn.model import ColumnMap, Model, as_model, input_files
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import Manifest, read_export
from lmssn_codegen.export.names import default_name
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.pipeline import export_program
from lmssn_codegen.files import check_writable
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.analysis.settling import settling_steps
from lmssn_train.data.datasets import model_records
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.storage import model_hash
from lmssn_train.running.guards import Behaviour, initialiser_program, step_program

log = logging.getLogger("lmssn")

_GENERATED_SAMPLES = 20_000
_NETWORK_TOLERANCE = 5e-3  # of int16, where a result passes through many more roundings
_KEPT_BY_LIKE = ("name", "dtype", "calibratable", "autosar")


def export(
    model: Model | PathLike,
    data: Any = None,
    *,
    out: PathLike,
    like: PathLike | None = None,
    sample_time: float | None = None,
    beside: Mapping[str, bytes] | None = None,
    map: ColumnMap | None = None,
    **options: Any,
) -> Manifest:
    """Compile a model into the folder `out`, and return its manifest.

    The difference from the trained model is measured on `data`, or else on generated inputs. `like` is an earlier
    export whose layout and formats are kept. A model in continuous time takes another `sample_time`.
    Other options are the fields of `ExportOptions`, `Behaviour` and
    `ReadOptions`. `beside` are further files that belong to the export.
    Raises CheckError if integer code cannot be proved free of overflow or misses its tolerance.
    """
    check_writable(Path(out) / "manifest.json")
    loaded = as_model(model) if sample_time is None else as_model(model).at_sample_time(sample_time)
    options["sensor"] = options.get("sensor") or loaded.dynamics.predicts
    reading, behaviour = taken(ReadOptions, options), taken(Behaviour, options)
    given = {name: value for name, value in options.items() if value is not None}
    defaults: dict[str, Any] = {} if isinstance(model, Model) else {"name": default_name(Path(model).stem)}
    if like is not None:
        earlier = read_export(Path(like))[0]
        defaults = {name: getattr(earlier, name) for name in (*_KEPT_BY_LIKE, "output_range")}
        for name in (*_KEPT_BY_LIKE[1:], "lsb", "offset"):
            if name in given and given[name] != defaults.get(name):
                raise InputError(f"--like keeps the earlier export's {name}, so another cannot be given")
    settings = checked(ExportOptions, defaults | given)
    if not loaded.ranges_known:
        if settings.dtype.startswith("int"):
            raise InputError(f"no trained range is known, and {settings.dtype} needs it; import the network with data")
        log.warning("no trained range is known, so the code does not detect extrapolation")
    if settings.dtype == "int16" and loaded.dynamics.family != "lmssn":
        settings = replace(settings, tolerance=settings.tolerance or _NETWORK_TOLERANCE)
    records = [each.inputs for each in model_records(loaded, data, map, reading, outputs=False, keep_invalid=True)]
    step, inputs = (
        step_program(loaded, behaviour, settling_steps(loaded)),
        records or [loaded.typical_inputs(_GENERATED_SAMPLES)],
    )
    no_sensors = (0, 0), (0, len(step.inputs) - len(loaded.inputs))
    return export_program(
        step,
        Path(out),
        settings,
        model_hash=model_hash(loaded),
        records=[np.pad(each, no_sensors, constant_values=np.nan) for each in inputs],
        generated=not records,
        initialiser=initialiser_program(loaded, step) if loaded.dynamics.window else None,
        beside=beside,
        like=None if like is None else Path(like),
        protected=input_files(model, data),
    )


def verify(
    folder: PathLike,
    data: Any = None,
    *,
    target: str = "host",
    cc: str | None = None,
    steps: int | None = None,
    map: ColumnMap | None = None,
    **reading: Any,
) -> Verification:
    """Build and run an export, and compare C and ONNX with the reference interpreter bit for bit.

    It runs the inputs of `data` and `steps` generated ones. `cc` is a compiler command, which may have options.
    """
    manifest = read_export(Path(folder))[0]
    records = model_records(manifest, data, map, checked(ReadOptions, reading), outputs=False, keep_invalid=True)
    log.info("building and running on %s", target)
    inputs = [(record.label, record.inputs) for record in records]
    return verify_export(Path(folder), inputs, target=target, cc=cc, steps=steps)
