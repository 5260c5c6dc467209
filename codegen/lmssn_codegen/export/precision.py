"""Lower a step program, measure what its arithmetic costs in accuracy, and refine what is to blame."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from lmssn_codegen import cost
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.reference import Reference, bounded_outputs, free_runs, typical_operands
from lmssn_codegen.ir.operations import MAPS, SOURCES
from lmssn_codegen.ir.ordering import in_section_order
from lmssn_codegen.ir.program import Program
from lmssn_codegen.lowering.fixed import FixedLowering
from lmssn_codegen.lowering.fixed_arithmetic import Decisions
from lmssn_codegen.lowering.floating import FloatLowering
from lmssn_codegen.lowering.intervals import prove

log = logging.getLogger("lmssn")

# The RMS difference from the trained model that the arithmetic may cause, over the output's standard deviation.
TOLERANCES = {"int16": 2e-3, "int32": 2e-5, "float32": 2e-3, "float64": 2e-5}
_BOUND_LENIENCY = 5  # a bound of uncertainty is good to a few per cent at best
_CALIBRATABLE_AIM = 2 / 3  # of the tolerance: later weights and other data have to meet it in the same formats
_REMEDIES = {"int16": "--dtype int32", "int32": "--dtype float64", "float32": "--dtype float64"}


@dataclass(frozen=True)
class Layout:
    """The choices of an integer lowering, which a later export can repeat."""

    wide: tuple[str, ...] = ()  # the names of the values that have 32-bit factors in int16 code
    decisions: Decisions = field(default_factory=list)
    of_setters: dict[str, Decisions] = field(default_factory=dict)  # the decisions for each, by its function


@dataclass(frozen=True)
class Lowered:
    program: Program
    error: Array  # per output: the RMS difference from the trained model, over that model's standard deviation
    arithmetic_error: Array  # the same, had the trained model the export's fixed LSBs at its inputs, and its limits
    layout: Layout = field(default_factory=Layout)


def tolerance_of(options: ExportOptions) -> float:
    return options.tolerance or TOLERANCES[options.dtype]


def lower(step: Program, reference: Reference, options: ExportOptions, earlier: Layout | None = None) -> Lowered:
    """Raises CheckError if overflow cannot be ruled out or the arithmetic cannot meet the tolerance."""
    trials = _Trials(in_section_order(step), reference, options)
    if not options.dtype.startswith("int"):
        best = trials.measured(FloatLowering(trials.step, options.dtype).run(), Layout())
    else:
        best = trials.fixed(earlier=earlier)
        if not trials.passes(best, trials.aim):
            best = _refined(trials, best, earlier)
    if trials.passes(best):
        return best
    worst = int(np.argmax(best.arithmetic_error / trials.allowed))
    how = (
        f"in {options.dtype}, even with 32-bit factors," if best.layout.wide and not earlier else f"in {options.dtype}"
    )
    remedy = "leave out --like" if earlier else f"choose {_REMEDIES.get(options.dtype, 'another --dtype')}"
    raise CheckError(
        f"{how} {step.outputs[worst].name} differs from the trained model by {best.arithmetic_error[worst]:.3%} of its "
        f"standard deviation, above the tolerance of {tolerance_of(options):.3%}; {remedy}, or raise --tolerance"
    )


class _Trials:
    """Lowerings of one step program, each with its errors."""

    def __init__(self, step: Program, reference: Reference, options: ExportOptions) -> None:
        self.step = step
        self.options = options
        self.reference = reference
        self.operands: Mapping[int, Array] | None = None
        fixed_inputs = [port for port in step.inputs if port.name in options.lsb]
        received = reference.with_rounded(fixed_inputs)
        self._attainable = received.with_limits(options.output_range)
        is_bound = np.not_equal(bounded_outputs(step.outputs), range(len(step.outputs)))
        fixed_lsbs = np.array([options.lsb.get(port.name, 0) for port in step.outputs])
        # Finer arithmetic is wasted below what fixed LSBs cost anyway.
        allowances = [
            tolerance_of(options) * np.where(is_bound, _BOUND_LENIENCY, 1),
            fixed_lsbs / 2 / reference.spread,
            reference.error_of(received.outputs, received.status),
        ]
        self.allowed = np.linalg.norm(allowances, axis=0)
        self.aim = _CALIBRATABLE_AIM if options.calibratable else 1.0

    def passes(self, lowered: Lowered, share: float = 1.0) -> bool:
        return bool((lowered.arithmetic_error <= share * self.allowed).all())

    def measured(self, program: Program, layout: Layout) -> Lowered:
        run = free_runs(program, self.reference.records)
        return Lowered(program, self.reference.error_of(*run), self._attainable.error_of(*run), layout)

    def fixed(self, wide: Collection[int] = (), earlier: Layout | None = None) -> Lowered:
        lowering = FixedLowering(
            self.step,
            self.options.dtype,
            wide=wide,
            operands=self.operands,
            calibratable=self.options.calibratable,
            replay=earlier.decisions if earlier else None,
        )
        program = lowering.run()
        try:
            prove(program)
        except CheckError as error:
            raise CheckError(f"{error}; export it without --like" if earlier else str(error)) from error
        names = earlier.wide if earlier else tuple(dict.fromkeys(lowering.subjects[each] for each in sorted(wide)))
        return self.measured(program, Layout(names, lowering.decisions))


def _refined(trials: _Trials, plain: Lowered, earlier: Layout | None) -> Lowered:
    """First take the care that costs no time. If that is not enough, widen as little as will do."""
    trials.operands = typical_operands(trials.step, trials.reference.records)
    careful = trials.fixed(earlier=earlier)
    if trials.passes(careful):
        return careful
    if trials.passes(plain):
        return plain
    if earlier or trials.options.dtype != "int16":
        return careful
    dearest_first = _by_work(trials.step)
    wide = set(dearest_first)
    best = trials.fixed(wide)
    aim = trials.aim if trials.passes(best, trials.aim) else 1.0

    def narrow(candidates: list[int]) -> None:
        """Return as many as possible to 16 bits, the first ones first."""
        nonlocal wide, best
        rest = wide.difference(candidates)
        if rest and trials.passes(leaner := trials.fixed(rest), aim):
            wide, best = rest, leaner
        elif len(candidates) > 1:
            narrow(candidates[: len(candidates) // 2])
            narrow(candidates[len(candidates) // 2 :])

    if trials.passes(best):
        narrow(dearest_first)
        extra = cost.estimate(best.program, "cortex-m4f")[0] / cost.estimate(plain.program, "cortex-m4f")[0] - 1
        log.log(
            logging.WARNING if extra > 0.02 else logging.INFO,
            "to meet the tolerance, %s got 32-bit factors, which costs about %.0f %% more instructions on a Cortex-M4F",
            ", ".join(best.layout.wide),
            100 * extra,
        )
    return best


def _by_work(step: Program) -> list[int]:
    """The nodes that can be widened, the dearest first."""
    nodes = step.nodes

    def work(position: int) -> int:
        node = nodes[position]
        if node.op in MAPS:
            return nodes[node.args[0]].value.size * (4 if node.op == "squares" else 1)
        return node.size * (20 if node.op in ("sigmoid", "tanh", "exp") else 2)

    computed = [i for i, node in enumerate(nodes) if node.op not in (*SOURCES, "gather") and node.type != "bool"]
    return sorted(computed, key=work, reverse=True)


def lower_setter(
    lowered: Lowered, real: Program, options: ExportOptions, replay: Decisions | None
) -> tuple[Program, Decisions]:
    """Lower a program that sets the state, and return its decisions too.

    It runs once, and its weights often cancel each other, so all of it has 32-bit factors.
    """
    ports = {port.name: port for port in lowered.program.inputs + lowered.program.outputs}
    real = in_section_order(replace(real, inputs=tuple(ports[port.name] for port in real.inputs)))
    if not lowered.program.is_integer:
        return FloatLowering(real, options.dtype).run(), []
    everything = range(len(real.nodes))
    lowering = FixedLowering(real, options.dtype, wide=everything, calibratable=options.calibratable, replay=replay)
    program = lowering.run()
    prove(program)
    return program, lowering.decisions
