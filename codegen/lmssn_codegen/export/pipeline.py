"""Export, stage by stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import JsonValue, TypeAdapter

from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.onnx_runtime import run_sequence
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.a2l import a2l_file, dcm_file
from lmssn_codegen.export.build import Build, build
from lmssn_codegen.export.fmu import fmu
from lmssn_codegen.export.manifest import MANIFEST, Manifest, checksum_of, digest, read_export, to_json, write_folder
from lmssn_codegen.export.names import check_name
from lmssn_codegen.export.onnx_files import compact_models, exact_models
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.reference import Reference, joined
from lmssn_codegen.export.sources import source_files, write_bodies
from lmssn_codegen.export.variables import read_signal_list
from lmssn_codegen.files import check_writable
from lmssn_codegen.ir.program import Program


def export_program(
    step: Program,
    folder: Path,
    options: ExportOptions,
    *,
    model_hash: str,
    records: Sequence[Array],
    generated: bool,
    initialiser: Program | None = None,
    starter: Program | None = None,
    beside: Mapping[str, bytes] | None = None,
    other_options: Mapping[str, JsonValue] | None = None,
    sample_time: float | None = None,
    analysers: Mapping[str, tuple[float, float]] | None = None,
    like: Path | None = None,
    protected: Sequence[Path] = (),
) -> Manifest:
    """Compile a step program into `folder`. Its error is measured on `records` of physical inputs.

    An `initialiser` sets its states from samples of the inputs, followed by as many of the outputs, and a `starter`
    from one of each. `beside` are further files for the folder. The manifest records the `other_options` that shaped
    `step`, and the `sample_time` and `analysers` of the model.
    """
    name = options.name
    check_name(name)
    earlier_manifest, earlier = read_export(like) if like else (None, None)
    if earlier_manifest and earlier_manifest.version != __version__:
        raise InputError(
            f"lmssn {earlier_manifest.version} made {like}, and this version writes other code; export without --like"
        )
    signals = earlier_manifest.signals if earlier_manifest else None
    if options.signals:
        signals = read_signal_list(options.signals, step, name)
    recorded_options = _as_json(options, earlier_manifest) | dict(other_options or {})
    reference = Reference(step, records, generated=generated)
    built = build(step, {"initialise": initialiser, "start": starter}, options, signals, reference, earlier)
    files = _files(built, options, model_hash, recorded_options) | dict(beside or {})
    compact_error = None
    if options.compact_onnx:
        files |= compact_models(built.real, name)
        compact_error = _compact_error(files[f"{name}_compact_sequence.onnx"], built.real, reference)

    program = built.compiled.program
    manifest = Manifest(
        generator="lmssn",
        version=__version__,
        name=name,
        dtype=options.dtype,
        dt=program.dt,
        sample_time=None if sample_time == program.dt else sample_time,
        model_hash=model_hash,
        options=recorded_options,
        inputs=program.inputs,
        outputs=program.outputs,
        signals=signals,
        analysers=dict(analysers or {}),
        initial_state=program.initial_state.tolist(),
        state_dtype=program.state_dtype,
        history=initialiser.history if initialiser else 0,
        calibratable=options.calibratable,
        autosar=options.autosar,
        output_range=dict(options.output_range),
        error=_by_output(program, built.error),
        error_measured_on=f"{len(reference.outputs)} {'generated' if generated else 'given'} samples",
        failure=built.failure,
        compact_onnx_error=compact_error,
        widened=built.lowered.layout.wide,
        files={file: digest(content) for file, content in sorted(files.items())},
    )
    manifest = replace(manifest, checksum=checksum_of(to_json(manifest)))
    for file in (*files, MANIFEST):
        check_writable(folder / file, protected)
    write_folder(folder, files | {MANIFEST: to_json(manifest)})
    if built.failure:
        raise CheckError(f"{built.failure}. {folder} was written, so that `lmssn report --export` can show the effect")
    return manifest


def _as_json(options: ExportOptions, earlier: Manifest | None) -> dict[str, JsonValue]:
    """The signal list goes by its name alone, so that the place of its file changes no byte."""
    recorded = TypeAdapter(ExportOptions).dump_python(options, mode="json")
    inherited = earlier.options.get("signals") if earlier else None
    return recorded | {"signals": options.signals.name if options.signals else inherited}


def _files(
    built: Build, options: ExportOptions, model_hash: str, recorded_options: Mapping[str, JsonValue]
) -> dict[str, bytes]:
    name = options.name
    signals = built.runnable.signals if built.runnable else None
    bodies = write_bodies(built.compiled, options)
    compiled = replace(built.compiled, calibration=bodies.calibration)
    files = source_files(built, bodies, options, model_hash, recorded_options)
    if options.fmu:
        files[f"{name}.fmu"] = fmu(compiled.program, options, files, model_hash)
    files[f"{name}.a2l"] = a2l_file(compiled, signals, name, options.byte_order, model_hash)
    if options.calibratable:
        files[f"{name}.dcm"] = dcm_file(compiled, name, model_hash)
    files[f"{name}_program.json"] = to_json(compiled)
    return files | exact_models(compiled, name)


def _compact_error(model: bytes, real: Program, reference: Reference) -> dict[str, float]:
    state = real.initial_state.astype(np.float32)
    runs = [run_sequence(model, record.astype(np.float32), state) for record in reference.records]
    return _by_output(real, reference.error_of(*joined(runs)))


def _by_output(program: Program, values: Array) -> dict[str, float]:
    return {port.name: float(value) for port, value in zip(program.outputs, values, strict=True)}
