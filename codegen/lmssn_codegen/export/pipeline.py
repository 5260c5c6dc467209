"""Export, stage by stage."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import JsonValue, TypeAdapter

from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.onnx_graph import sequence_model, step_model
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.fmu import fmu
from lmssn_codegen.export.interface import with_formats, with_output_limits
from lmssn_codegen.export.manifest import MANIFEST, Compiled, Manifest, digest, read_export, to_json, write_folder
from lmssn_codegen.export.names import check_name
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.precision import Reference, as_received, joined, lower, with_initialiser
from lmssn_codegen.export.sources import text_files
from lmssn_codegen.files import check_writable
from lmssn_codegen.ir.program import Program
from lmssn_codegen.lowering.fixed_arithmetic import OTHER_STRUCTURE
from lmssn_codegen.verification.onnx_runtime import run_sequence


def export_program(
    step: Program,
    folder: Path,
    options: ExportOptions,
    *,
    model_hash: str,
    records: Sequence[Array],
    generated: bool,
    initialiser: Program | None = None,
    beside: Mapping[str, bytes] | None = None,
    other_options: Mapping[str, JsonValue] | None = None,
    sample_time: float | None = None,
    analysers: Mapping[str, tuple[float, float]] | None = None,
    like: Path | None = None,
    protected: Sequence[Path] = (),
) -> Manifest:
    """Compile a step program into `folder`. Its error is measured on `records` of physical inputs.

    An `initialiser` sets its states from samples of the inputs, followed by as many of the outputs.
    `beside` are further files for the folder. `other_options` are those that shaped `step`, for the manifest.
    """
    check_name(options.name)
    earlier = read_export(like)[1] if like else None
    step = replace(step, settling_steps=earlier.program.settling_steps) if earlier else step
    real = with_output_limits(step, replace(options, dtype="float32", lsb={}, offset={}))
    formatted = with_output_limits(with_formats(step, options, earlier.program if earlier else None), options)
    reference = Reference(real, as_received(formatted, records, options), inside_only=generated)
    lowered = lower(formatted, reference, options, earlier.layout if earlier else None)
    if initialiser:
        lowered = with_initialiser(lowered, initialiser, options, earlier.layout if earlier else None)
    program, name = lowered.program, options.name
    compiled = Compiled(program, lowered.layout, lowered.initialiser)
    if earlier and _structure(compiled) != _structure(earlier):
        raise InputError(OTHER_STRUCTURE)

    files = text_files(lowered, options, model_hash) | dict(beside or {})
    if options.fmu:
        files[f"{name}.fmu"] = fmu(program, options, files, model_hash)
    files[f"{name}_program.json"] = to_json(compiled)
    if lowered.initialiser:
        files[f"{name}_initialise.onnx"] = step_model(lowered.initialiser, f"{name}_initialise").SerializeToString()
    files[f"{name}.onnx"] = step_model(program, name).SerializeToString()
    files[f"{name}_sequence.onnx"] = sequence_model(program, name).SerializeToString()
    compact_error = None
    if options.compact_onnx:
        files[f"{name}_compact.onnx"] = step_model(real, name).SerializeToString()
        files[f"{name}_compact_sequence.onnx"] = compact = sequence_model(real, name).SerializeToString()
        runs = [
            run_sequence(compact, record.astype("f4"), real.initial_state.astype("f4")) for record in reference.records
        ]
        compact_error = _by_output(program, reference.error_of(*joined(runs)))

    manifest = Manifest(
        generator="lmssn",
        version=__version__,
        options=TypeAdapter(ExportOptions).dump_python(options, mode="json") | dict(other_options or {}),
        name=name,
        dtype=options.dtype,
        dt=program.dt,
        sample_time=None if sample_time == program.dt else sample_time,
        analysers=dict(analysers or {}),
        model_hash=model_hash,
        inputs=program.inputs,
        outputs=program.outputs,
        initial_state=program.initial_state.tolist(),
        state_dtype=program.state_dtype,
        history=lowered.initialiser.history if lowered.initialiser else 0,
        calibratable=options.calibratable,
        autosar=options.autosar,
        output_range=dict(options.output_range),
        error=_by_output(program, lowered.error),
        error_measured_on=f"{len(reference.outputs)} {'generated' if generated else 'given'} samples",
        compact_onnx_error=compact_error,
        widened=lowered.layout.wide,
        files={file: digest(content) for file, content in sorted(files.items())},
    )
    for file in (*files, MANIFEST):
        check_writable(folder / file, protected)
    write_folder(folder, files | {MANIFEST: to_json(manifest)})
    return manifest


def _by_output(program: Program, values: Array) -> dict[str, float]:
    return {port.name: float(value) for port, value in zip(program.outputs, values, strict=True)}


def _structure(compiled: Compiled) -> list[object]:
    """All of a program but the values that calibration can change."""
    return [
        (node.op, node.args, node.type, node.name, node.value.shape if node.name else node.value.tolist())
        for program in filter(None, (compiled.program, compiled.initialiser))
        for node in program.nodes
    ]
