"""The checks that build and run the C."""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.calibration import block_bytes
from lmssn_codegen.export.manifest import Compiled
from lmssn_codegen.export.runnable import Runnable
from lmssn_codegen.export.variables import Variable
from lmssn_codegen.ir.program import formats
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import Compiler, UnavailableError, find_compiler
from lmssn_codegen.verification.checks import compare
from lmssn_codegen.verification.emulated import Cost, Emulated
from lmssn_codegen.verification.host import Host
from lmssn_codegen.verification.machine import Machine, Sources
from lmssn_codegen.verification.macros import expected_macros
from lmssn_codegen.verification.reference import Stretch, generated_calls

_SETTER_CALLS = 400
_RUNNABLE_STEPS = 20_000
_HOST_TO_CORE = 20  # an emulated core does this many times fewer of those
_UNDEFINED = -1.5e300  # stands for a macro that is missing
SETTER_TITLES = {"initialise": "initialiser", "start": "start from an output"}


class CChecks:
    """One thread calls `build`, and then the others in any order, but those after `flash` last."""

    def __init__(self, sources: Sources, target: str, cc: str | None) -> None:
        self.sources = sources
        self.target = target
        self.compiled = sources.compiled  # with the calibration that the binary holds
        self._cc = cc
        self._compiler: Compiler | None = None
        self._machine: Machine | None = None
        self._problem: Exception = UnavailableError("the C was not built")

    def build(self) -> None:
        try:
            self._compiler = compiler = find_compiler(self.target, self._cc)
            on_host = self.target == "host"
            machine = Host(self.sources, compiler) if on_host else Emulated(self.sources, compiler, self.target)
            if machine.result_of("state_size") != machine.state_struct.itemsize:
                machine.close()
                raise CheckError(f"{self.sources.name}_state_t does not have the size of the exported state")
            self._machine = machine
        except (CheckError, UnavailableError) as error:
            self._problem = error

    def close(self) -> None:
        if self._machine:
            self._machine.close()

    @property
    def machine(self) -> Machine:
        if self._machine is None:
            raise UnavailableError("the C was not built")
        return self._machine

    def cost(self) -> Cost | None:
        return self._machine.cost() if isinstance(self._machine, Emulated) else None

    def repeat(self, stretch: Stretch) -> str:
        if self._machine is None or self._compiler is None:
            raise self._problem
        program = self.compiled.program
        if stretch.first_step == 0:
            initial = self._machine.run("init", stretch.inputs[:1]).states[0]
            if initial.tobytes() != stretch.state.tobytes():
                raise CheckError(f"{self.sources.name}_init gives {initial}, not {stretch.state}")
        trace = self._machine.run("step", stretch.inputs, len(program.outputs), stretch.state)
        compare(program, stretch.label, trace, stretch.expected, stretch.first_step)
        return f"built by {self._compiler.label}"

    def others(self, *, with_equilibrium: bool) -> dict[str, Callable[[], str]]:
        """The checks beside the step, by their names."""
        checks: dict[str, Callable[[], str]] = {"self-test": self.selftest}
        for function in self.compiled.setters:
            checks[SETTER_TITLES[function]] = partial(self.setter, function)
        if with_equilibrium:
            checks["equilibrium"] = self.equilibrium
        if self.sources.manifest.signals:
            checks["runnable"] = self.runnable
        checks["header"] = self.header
        if self.compiled.calibration:
            checks["calibration block"] = partial(self.flash, self.sources.compiled)
        return {f"{name} on {self.target}": check for name, check in checks.items()}

    def _share(self, count: int) -> int:
        return count if self.target == "host" else count // _HOST_TO_CORE

    def selftest(self) -> str:
        if step := self.machine.result_of("selftest"):
            raise CheckError(f"wrong answer at step {step}")
        return "known answers equal"

    def setter(self, function: str) -> str:
        inputs, expected = generated_calls(self.compiled.setters[function], self._share(_SETTER_CALLS))
        compare(self.compiled.program, "generated pasts", self.machine.run(function, inputs), expected)
        return f"{len(inputs):,} states equal"

    def equilibrium(self) -> str:
        program = self.compiled.program
        steps = int(self._macros()[f"{self.sources.name.upper()}_SETTLING_STEPS"])
        if steps < 0:
            raise CheckError("the header does not give the number of steps")
        inputs = stimulus(program, 4)[:1]
        states = [program.initial_state, *Interpreter(program).run(np.repeat(inputs, steps, axis=0)).states[-1:]]
        trace = self.machine.run("equilibrium", inputs)
        compare(program, "a constant input", trace, replace(trace, states=states[-1][None]))
        return f"the state after {steps:,} steps is equal"

    def runnable(self) -> str:
        program = self.compiled.program
        signals = self.sources.manifest.signals
        assert signals is not None
        runnable = Runnable(signals, program)
        variables, known = _generated_variables(runnable, self._share(_RUNNABLE_STEPS))
        expected = Interpreter(program).run(runnable.read(known))
        expected = replace(expected, outputs=runnable.write(expected.outputs))
        for rows in (slice(None), slice(10)):  # the second run shows that the reset leaves nothing of the first
            self.machine.result_of("reset")
            trace = self.machine.run("runnable", variables[rows], len(program.outputs))
            part = Trace(expected.outputs[rows] + 0.0, expected.states[rows], expected.status[rows])
            compare(program, "generated variables", replace(trace, outputs=trace.outputs + 0.0), part)
        return f"{len(variables):,} steps equal in the ECU's variables"

    def _macros(self) -> dict[str, float]:
        names = expected_macros(self.sources.manifest, self.sources.program)
        values = self.machine.run("macros", np.array([[_UNDEFINED]]), len(names)).outputs[0]
        return dict(zip(names, values.tolist(), strict=True))

    def header(self) -> str:
        """The number of settling steps is the user's to set, on the compiler's command line."""
        prefix = self.sources.name.upper()
        expected = expected_macros(self.sources.manifest, self.sources.program)
        for macro, value in self._macros().items():
            if value == _UNDEFINED:
                raise CheckError(f"{macro} is missing")
            if value != expected[macro] and not (macro == f"{prefix}_SETTLING_STEPS" and macro in (self._cc or "")):
                raise CheckError(f"{macro} is {value:.12g}, not {expected[macro]:.12g}")
        text = self.sources.file(".h").read_text(encoding="utf-8", errors="replace")
        defined = set(re.findall(r"^\s*#\s*define\s+(\w+)", text, re.MULTILINE))
        without_value = {
            f"{prefix}_{name}" for name in ("LMSSN_H", "CODE_SECTION", "CONST_SECTION", "CALIBRATION_SECTION")
        }
        if unknown := defined - set(expected) - without_value:
            raise CheckError(f"{min(unknown)} is no macro of the export")
        return f"{len(expected)} macros are those of the program"

    def flash(self, tuned: Compiled) -> str:
        exported, values = (block_bytes(each, self.machine.byte_order) for each in (self.sources.compiled, tuned))
        if not self.machine.flash(exported, values):
            raise CheckError(f"{self.sources.name}_calibration does not hold the exported values")
        self.compiled = tuned
        return f"{len(exported):,} bytes equal"


def _generated_variables(runnable: Runnable, steps: int) -> tuple[Array, Array]:
    """Raw input variables: as the C gets them, and with NaN where they are marked invalid."""
    program = runnable.step
    raw = stimulus(program, steps, hold=4).astype(float)
    random = np.random.default_rng(0)
    lsb, offset = formats(program.inputs)
    between_counts = random.uniform(-1, 1, raw.shape) if program.is_integer else 0
    variables = runnable.held((raw + between_counts) * lsb + offset)
    known = variables.copy()
    for i, variable in enumerate(runnable.signals.inputs):
        strewn = (random.random(steps) < 0.03) | (np.isnan(variables[:, i]) & (not variable.is_float))
        variables[strewn, i] = random.choice(_extremes(variable), strewn.sum())
        known[:, i] = np.where(variables[:, i] == variable.invalid, np.nan, variables[:, i])
    return variables, known


def _extremes(variable: Variable) -> list[float]:
    if variable.is_float:
        return [*variable.raw_range, np.nan, np.inf, -np.inf]
    return [*variable.raw_range, *([] if variable.invalid is None else [variable.invalid])]
