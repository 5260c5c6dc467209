"""From a step program to the machine programs of an export, with their measured error."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.blame import blame
from lmssn_codegen.export.calibration import without_tuning
from lmssn_codegen.export.correction import curve_axes, with_correction
from lmssn_codegen.export.interface import with_formats, with_output_limits
from lmssn_codegen.export.manifest import (
    Compiled,
)
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.precision import Lowered, lower, lower_setter
from lmssn_codegen.export.reference import Reference, joined
from lmssn_codegen.export.runnable import Runnable
from lmssn_codegen.export.variables import SignalList, options_for
from lmssn_codegen.ir.program import Program
from lmssn_codegen.lowering.fixed_arithmetic import OTHER_STRUCTURE


@dataclass(frozen=True)
class Build:
    compiled: Compiled
    lowered: Lowered
    runnable: Runnable | None
    real: Program  # in real numbers, with the output limits
    error: Array  # per output
    failure: str | None  # which setting makes that too large


def build(
    trained: Program,
    setters: Mapping[str, Program | None],
    options: ExportOptions,
    signals: SignalList | None,
    reference: Reference,
    earlier: Compiled | None,
) -> Build:
    """The layout, formats and code of an `earlier` export are kept."""
    asked = options_for(signals, trained, options) if signals else options
    axes = curve_axes(trained.outputs) if options.calibratable else {}
    step = with_formats(trained, asked, earlier.program if earlier else None)
    if earlier:
        step = replace(step, settling_steps=earlier.program.settling_steps)
        axes |= earlier.axes
    if axes:
        step = with_correction(step, axes)
    step = with_output_limits(step, asked)
    lowered = lower(step, reference, asked, earlier.layout if earlier else None)
    compiled = replace(_with_setters(lowered, setters, asked, earlier), axes=axes)
    if earlier and _structure(compiled) != _structure(earlier):
        raise InputError(OTHER_STRUCTURE)

    runnable = Runnable(signals, compiled.program) if signals else None
    error, by_signal_list = _errors_through(runnable, reference, options) if runnable else (lowered.error, None)
    failure = blame(step, reference, asked, error, by_signal_list=by_signal_list)
    real = with_output_limits(trained, replace(asked, dtype="float32", lsb={}, offset={}, calibratable=False))
    return Build(compiled, lowered, runnable, real, error, failure)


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


def _structure(compiled: Compiled) -> list[object]:
    """All of a program but the values that calibration can change."""
    return [
        (node.op, node.args, node.type, node.name, node.value.shape if node.name else node.value.tolist())
        for program in compiled.functions.values()
        for node in program.nodes
    ]
