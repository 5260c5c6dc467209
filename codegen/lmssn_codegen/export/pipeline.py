"""Export, stage by stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydantic import JsonValue, TypeAdapter

from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.backends.onnx_runtime import run_sequence
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.a2l import a2l_file, dcm_file
from lmssn_codegen.export.blame import blame
from lmssn_codegen.export.calibration import without_tuning
from lmssn_codegen.export.correction import curve_axes, with_correction
from lmssn_codegen.export.fmu import fmu
from lmssn_codegen.export.interface import with_formats, with_output_limits
from lmssn_codegen.export.manifest import (
    MANIFEST,
    Compiled,
    Manifest,
    digest,
    read_export,
    to_json,
    write_folder,
)
from lmssn_codegen.export.names import check_name
from lmssn_codegen.export.onnx_files import compact_models, exact_models
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.precision import Lowered, lower, lower_setter
from lmssn_codegen.export.reference import Reference, joined
from lmssn_codegen.export.runnable import Runnable
from lmssn_codegen.export.sources import source_files, write_bodies
from lmssn_codegen.export.variables import options_for, read_signal_list
from lmssn_codegen.files import check_writable
from lmssn_codegen.ir.program import Program
from lmssn_codegen.lowering.fixed_arithmetic import OTHER_STRUCTURE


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
    signals = earlier_manifest.signals if earlier_manifest else None
    if options.signals:
        signals = read_signal_list(options.signals, step, name)
    recorded_options = _as_json(options, earlier_manifest) | dict(other_options or {})
    asked = options_for(signals, step, options) if signals else options

    real = with_output_limits(step, replace(asked, dtype="float32", lsb={}, offset={}, calibratable=False))
    axes = curve_axes(step.outputs) if options.calibratable else {}
    if earlier:
        step = replace(step, settling_steps=earlier.program.settling_steps)
        axes |= earlier.axes
    trained = step
    step = with_formats(step, asked, earlier.program if earlier else None)
    step = with_output_limits(with_correction(step, axes) if axes else step, asked)
    reference = Reference(trained, records, generated=generated)
    lowered = lower(step, reference, asked, earlier.layout if earlier else None)
    compiled = _with_setters(lowered, {"initialise": initialiser, "start": starter}, asked, earlier)
    if earlier and _structure(compiled) != _structure(earlier):
        raise InputError(OTHER_STRUCTURE)

    program = compiled.program
    runnable = Runnable(signals, program) if signals else None
    error, by_signal_list = _errors_through(runnable, reference, options) if runnable else (lowered.error, None)
    failure = blame(step, reference, asked, error, by_signal_list=by_signal_list)
    bodies = write_bodies(compiled, options)
    compiled = replace(compiled, calibration=bodies.calibration, axes=axes)
    files = source_files(
        compiled, lowered, bodies, runnable, options, model_hash=model_hash, recorded_options=recorded_options
    )
    if options.fmu:
        files[f"{name}.fmu"] = fmu(program, options, files, model_hash)
    files[f"{name}.a2l"] = a2l_file(compiled, signals, name, options.byte_order, model_hash)
    if options.calibratable:
        files[f"{name}.dcm"] = dcm_file(compiled, name, model_hash)
    files |= exact_models(compiled, name)
    files[f"{name}_program.json"] = to_json(compiled)
    files |= beside or {}
    compact_error = None
    if options.compact_onnx:
        files |= compact_models(real, name)
        compact_error = _compact_error(files[f"{name}_compact_sequence.onnx"], real, reference)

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
        history=compiled.initialiser.history if compiled.initialiser else 0,
        calibratable=options.calibratable,
        autosar=options.autosar,
        output_range=dict(options.output_range),
        error=_by_output(program, error),
        error_measured_on=f"{len(reference.outputs)} {'generated' if generated else 'given'} samples",
        failure=failure,
        compact_onnx_error=compact_error,
        widened=lowered.layout.wide,
        files={file: digest(content) for file, content in sorted(files.items())},
    )
    for file in (*files, MANIFEST):
        check_writable(folder / file, protected)
    write_folder(folder, files | {MANIFEST: to_json(manifest)})
    if failure:
        raise CheckError(f"{failure}. {folder} was written, so that `lmssn report --export` can show the effect")
    return manifest


def _as_json(options: ExportOptions, earlier: Manifest | None) -> dict[str, JsonValue]:
    """The signal list goes by its name alone, so that the place of its file changes no byte."""
    recorded = TypeAdapter(ExportOptions).dump_python(options, mode="json")
    inherited = earlier.options.get("signals") if earlier else None
    return recorded | {"signals": options.signals.name if options.signals else inherited}


def _with_setters(
    lowered: Lowered, setters: Mapping[str, Program | None], options: ExportOptions, earlier: Compiled | None
) -> Compiled:
    """Only the step can be tuned, so that a calibrator meets each limit once."""
    programs, decisions = {}, {}
    for function, real in setters.items():
        if real is not None:
            replay = earlier.layout.of_setters.get(function, []) if earlier else None
            programs[function], decisions[function] = lower_setter(lowered, without_tuning(real), options, replay)
    layout = replace(lowered.layout, of_setters=decisions)
    return Compiled(lowered.program, layout, programs.get("initialise"), programs.get("start"))


def _errors_through(runnable: Runnable, reference: Reference, options: ExportOptions) -> tuple[Array, Array]:
    """The error from variable to variable, and the part of it that the output limits do not cause."""
    interpreter = Interpreter(runnable.step)
    outputs, status = joined([interpreter.run(runnable.encode(record)) for record in reference.records])
    run = runnable.decode(outputs), status
    return reference.error_of(*run), reference.with_limits(options.output_range).error_of(*run)


def _compact_error(model: bytes, real: Program, reference: Reference) -> dict[str, float]:
    state = real.initial_state.astype(np.float32)
    runs = [run_sequence(model, record.astype(np.float32), state) for record in reference.records]
    return _by_output(real, reference.error_of(*joined(runs)))


def _by_output(program: Program, values: Array) -> dict[str, float]:
    return {port.name: float(value) for port, value in zip(program.outputs, values, strict=True)}


def _structure(compiled: Compiled) -> list[object]:
    """All of a program but the values that calibration can change."""
    return [
        (node.op, node.args, node.type, node.name, node.value.shape if node.name else node.value.tolist())
        for program in compiled.functions.values()
        for node in program.nodes
    ]
