"""The verbs `export` and `verify`."""

import logging
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, fields, replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import TypeAdapter

from lmssn.arguments import Command, Data, ModelReading, PathLike, checked, verb
from lmssn.model import Model, ModelArgument, as_model, input_files
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import MANIFEST, Manifest, read_manifest
from lmssn_codegen.export.names import default_name
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.pipeline import export_program
from lmssn_codegen.files import check_writable
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.analysis.shipping import shipped_programs
from lmssn_train.data.datasets import model_records
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.behaviour import ShippedBehaviour
from lmssn_train.model.storage import model_hash
from lmssn_train.running.task import calls_in_a_sample

log = logging.getLogger("lmssn")

_GENERATED_SAMPLES = 20_000
_NETWORK_TOLERANCE = 5e-3  # of int16, where a result passes through many more roundings
_KEPT_BY_LIKE = ("dtype", "calibratable", "autosar", "lsb", "offset")


@dataclass(frozen=True)
class ExportArguments(Command, ExportOptions, ShippedBehaviour, ModelReading):
    model: ModelArgument
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike, Help("The folder to write.", "DIR")]
    like: Annotated[PathLike | None, Help("An earlier export whose options, layout and formats are kept.", "DIR")] = (
        None
    )
    sample_time: Annotated[float | None, Help("Another sample time, for a model in continuous time.", "S")] = None
    beside: Annotated[Mapping[str, bytes] | None, Help("Further files that belong to the export, by name.")] = None


@dataclass(frozen=True)
class VerifyArguments(Command, ModelReading):
    folder: Annotated[PathLike, Help("An export folder.", "DIR")]
    data: Data = None
    _: KW_ONLY
    target: Annotated[str, Help("host, cortex-m4f, cortex-m0plus, rv32 or ppc.", "TARGET")] = "host"
    cc: Annotated[str | None, Help("The C compiler, with options if need be.", "COMMAND")] = None
    steps: Annotated[int | None, Help("Generated steps: 100000 on the host and 2000 on a core by default.", "N")] = None
    dcm: Annotated[Path | None, Help("Calibration values, to prove and run as well.", "FILE")] = None


@verb(ExportArguments)
def export(asked: ExportArguments) -> Manifest:
    """Compile a model into the folder `out`, and return its manifest.

    The difference from the trained model is measured on `data`, or else on generated inputs.
    Raises CheckError if integer code cannot be proved free of overflow or misses its tolerance.
    """
    check_writable(Path(asked.out) / MANIFEST)
    like = None if asked.like is None else Path(asked.like)
    earlier: Mapping[str, Any] = read_manifest(like).options if like else {}
    given_model = as_model(asked.model)
    sample_time = asked.sample_time if "sample_time" in asked.given else earlier.get("sample_time")
    model = given_model if sample_time is None else given_model.at_sample_time(sample_time)
    settings = _settings(asked, model, earlier)
    behaviour = asked.part(ShippedBehaviour, **_defaults(ShippedBehaviour, earlier)).for_model(model)

    shipped = shipped_programs(model.with_own_limits(settings.output_range), behaviour)
    step = shipped.step
    records = model_records(model, asked.data, asked.map, asked.part(ReadOptions), outputs=False, keep_invalid=True)
    calls = calls_in_a_sample(model.dt, behaviour.task)
    samples = [record.inputs for record in records] or [model.typical_inputs(max(_GENERATED_SAMPLES // calls, 200))]
    inputs = [each.repeat(calls, axis=0) for each in samples]
    no_sensors = (0, 0), (0, len(step.inputs) - len(model.inputs))
    return export_program(
        step,
        Path(asked.out),
        settings,
        model_hash=model_hash(given_model),
        records=[np.pad(each, no_sensors, constant_values=np.nan) for each in inputs],
        generated=not records,
        initialiser=shipped.initialiser,
        starter=shipped.starter,
        beside=asked.beside,
        other_options=TypeAdapter(ShippedBehaviour).dump_python(behaviour, mode="json") | {"sample_time": sample_time},
        sample_time=model.dt,
        analysers={name: (each.dead_time, each.time_constant) for name, each in model.analysers.items()},
        like=like,
        protected=input_files(asked.model, asked.data, asked.config, asked.signals),
    )


def _defaults(group: type[Any], earlier: Mapping[str, Any]) -> dict[str, Any]:
    """The options of one group that an earlier export was made with."""
    recorded = {each.name: earlier[each.name] for each in fields(group) if each.name in earlier}
    options = checked(group, recorded)
    return {name: getattr(options, name) for name in recorded}


def _settings(asked: ExportArguments, model: Model, earlier: Mapping[str, Any]) -> ExportOptions:
    defaults = _defaults(ExportOptions, {**earlier, "signals": None})  # the manifest has the list itself
    if not isinstance(asked.model, Model):
        defaults.setdefault("name", default_name(Path(asked.model).stem))
    for name in _KEPT_BY_LIKE if earlier else ():
        if name in asked.given and getattr(asked, name) != defaults.get(name):
            raise InputError(f"--like keeps the earlier export's {name}, so another cannot be given")
    settings = asked.part(ExportOptions, **defaults)
    if not model.ranges_known:
        if settings.dtype.startswith("int"):
            raise InputError(f"no trained range is known, and {settings.dtype} needs it; import the network with data")
        log.warning("no trained range is known, so the code does not detect extrapolation")
    if settings.dtype == "int16" and model.dynamics.family != "lmssn":
        return replace(settings, tolerance=settings.tolerance or _NETWORK_TOLERANCE)
    return settings


@verb(VerifyArguments)
def verify(asked: VerifyArguments) -> Verification:
    """Check that an export is whole, and compare its C, ONNX and FMU with the reference interpreter bit for bit.

    It runs the inputs of `data` and `steps` generated ones.
    """
    manifest = read_manifest(Path(asked.folder))
    records = model_records(manifest, asked.data, asked.map, asked.part(ReadOptions), outputs=False, keep_invalid=True)
    log.info("building and running on %s", asked.target)
    inputs = [(record.label, record.inputs) for record in records]
    return verify_export(Path(asked.folder), inputs, target=asked.target, cc=asked.cc, steps=asked.steps, dcm=asked.dcm)
