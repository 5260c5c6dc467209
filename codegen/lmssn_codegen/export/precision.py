"""Lower a step program, measure what that costs in accuracy, and widen what is to blame."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.cores import side_by_side
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.options import TOLERANCES, ExportOptions
from lmssn_codegen.export.signal_table import Format, signal_formats
from lmssn_codegen.ir.program import Program, Status, formats
from lmssn_codegen.lowering.fixed import FixedLowering
from lmssn_codegen.lowering.floating import FloatLowering
from lmssn_codegen.lowering.intervals import prove


@dataclass(frozen=True)
class Layout:
    """The choices of an integer lowering, which a later export can repeat."""

    wide: tuple[str, ...] = ()
    decisions: list[Any] = field(default_factory=list)
    of_setters: dict[str, list[Any]] = field(default_factory=dict)  # the decisions for each, by its function


@dataclass(frozen=True)
class Lowered:
    program: Program
    error: Array  # per output: the RMS difference from the trained model, over that model's standard deviation
    layout: Layout = field(default_factory=Layout)
    formats: Sequence[Format] = ()


class Reference:
    """The trained model's free run on some records of physical inputs."""

    def __init__(self, step: Program, records: Sequence[Array], *, inside_only: bool) -> None:
        """With `inside_only`, the samples that leave the trained ranges do not count, unless most do."""
        self.records = records
        self.outputs, status = _free_runs(FloatLowering(step, "float64").run(), records)
        inside = status & (Status.INPUT_RANGE | Status.STATE_RANGE) == 0
        self._scored = inside if inside_only and inside.mean() > 0.1 else np.ones(len(inside), bool)
        self._scored = self._without_fallback(status)
        spans = np.ptp([port.trained for port in step.outputs], axis=1)
        self.spread = np.maximum(self.outputs[self._scored].std(axis=0), spans / 20)  # steady data has no spread

    def _without_fallback(self, status: Array) -> Array:
        """The least rounding can start a fallback one step sooner or later, which says nothing of the arithmetic."""
        scored = self._scored & (status & Status.FALLBACK == 0)
        return scored if scored.any() else self._scored

    def error_of(self, outputs: Array, status: Array) -> Array:
        return np.sqrt(np.mean((outputs - self.outputs)[self._without_fallback(status)] ** 2, axis=0)) / self.spread

    def error(self, program: Program) -> Array:
        outputs, status = _free_runs(program, self.records)
        return self.error_of(program.decode(outputs), status)


def _free_runs(program: Program, records: Sequence[Array]) -> tuple[Array, Array]:
    interpreter = Interpreter(program)

    def run(record: Array) -> Trace:
        return replace(interpreter.run(program.encode(record)), states=np.empty(0))

    return joined(side_by_side(run, records))


def joined(traces: Sequence[Trace]) -> tuple[Array, Array]:
    """The outputs and the status of several runs."""
    return np.concatenate([trace.outputs for trace in traces]), np.concatenate([trace.status for trace in traces])


def as_received(step: Program, records: Sequence[Array], options: ExportOptions) -> list[Array]:
    """Round the inputs whose LSB the user fixed. That error is the signal list's, and no arithmetic can undo it."""
    lsb, offset = formats(step.inputs)
    fixed = [port.name in options.lsb for port in step.inputs]
    return [np.where(fixed, np.rint((record - offset) / lsb) * lsb + offset, record) for record in records]


def lower(step: Program, reference: Reference, options: ExportOptions, earlier: Layout | None = None) -> Lowered:
    """Raises CheckError if overflow cannot be ruled out or the tolerance cannot be met."""

    def fixed(wide: tuple[str, ...], replay: list[Any] | None = None) -> Lowered:
        lowering = FixedLowering(step, options.dtype, wide=wide, spare=int(options.calibratable), replay=replay)
        program = lowering.run()
        try:
            prove(program)
        except CheckError as error:
            raise CheckError(f"{error}; export it without --like" if earlier else str(error)) from error
        return Lowered(program, reference.error(program), Layout(wide, lowering.decisions), signal_formats(lowering))

    fixed_lsb = np.array([options.lsb.get(port.name, 0) for port in step.outputs])
    tolerance = options.tolerance or TOLERANCES.get(options.dtype, np.inf)
    allowed = np.hypot(tolerance, fixed_lsb / 2 / reference.spread)

    def excess(lowered: Lowered) -> float:
        return float(np.max(lowered.error / allowed))

    if options.dtype in TOLERANCES:
        best = fixed(earlier.wide, earlier.decisions) if earlier else fixed(())
    else:
        program = FloatLowering(step, options.dtype).run()
        best = Lowered(program, reference.error(program))
    if options.dtype == "int16" and not earlier:
        sections = dict.fromkeys(node.section for node in step.nodes if node.op not in ("input", "constant"))
        while excess(best) > 1 and (narrow := [section for section in sections if section not in best.layout.wide]):
            best = min((fixed((*best.layout.wide, section)) for section in narrow), key=excess)
        for section in best.layout.wide[:-1] if excess(best) <= 1 else ():  # some were only tried on the way
            if excess(leaner := fixed(tuple(each for each in best.layout.wide if each != section))) <= 1:
                best = leaner
    if excess(best) > 1:
        worst = int(np.argmax(best.error / allowed))
        remedy = "export it without --like" if earlier else "choose a wider --dtype or a larger --tolerance"
        raise CheckError(
            f"in {options.dtype}{', even with 32-bit factors,' * bool(best.layout.wide and not earlier)} "
            f"{step.outputs[worst].name} differs from the trained model by {best.error[worst]:.3%} of its standard "
            f"deviation, above the tolerance of {tolerance:.3%}; {remedy}"
        )
    return best


def lower_setter(
    lowered: Lowered, real: Program, options: ExportOptions, replay: list[Any] | None
) -> tuple[Program, list[Any]]:
    """Lower a program that sets the state, and return its decisions too.

    It runs once, and its weights often cancel each other, so all of it has 32-bit factors.
    """
    ports = {port.name: port for port in lowered.program.inputs + lowered.program.outputs}
    real = replace(real, inputs=tuple(ports[port.name] for port in real.inputs))
    if not lowered.program.is_integer:
        return FloatLowering(real, options.dtype).run(), []
    wide = {node.section for node in real.nodes if node.op != "state"} | set(lowered.layout.wide)
    lowering = FixedLowering(real, options.dtype, wide=wide, spare=int(options.calibratable), replay=replay)
    prove(program := lowering.run())
    return program, lowering.decisions
