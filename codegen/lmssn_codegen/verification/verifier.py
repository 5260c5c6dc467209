"""Compare the files of an export with the reference interpreter, bit for bit."""

import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.cores import side_by_side
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.manifest import Manifest, edited_files, read_export
from lmssn_codegen.ir.program import Program
from lmssn_codegen.rendering import render
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.verification.emulated import Cost, Emulated
from lmssn_codegen.verification.host import Host
from lmssn_codegen.verification.machine import Sources
from lmssn_codegen.verification.onnx_runtime import run_sequence, run_steps, session
from lmssn_codegen.verification.toolchain import TARGETS, UnavailableError, find_compiler

_SEQUENCE_STEPS = 1000  # ONNX Runtime takes about a millisecond for each
_PASTS = 2000  # that an initialiser is checked on
Outcome = Literal["passed", "failed", "not run"]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str


@dataclass(frozen=True)
class Verification:
    passed: bool  # every check ran and found equal bits
    target: str
    dtype: str
    steps: int
    checks: list[Check]
    cost: Cost | None  # on an emulated core
    edited_files: list[str]  # changed since the export


@dataclass(frozen=True)
class _Case:
    label: str
    inputs: Array
    expected: Trace


def verify_export(
    folder: Path,
    records: Sequence[tuple[str, Array]],
    *,
    target: str = "host",
    cc: str | None = None,
    steps: int | None = None,
    onnx: bool = True,
) -> Verification:
    """Check on labelled `records` of physical inputs and on `steps` generated ones.

    An emulated core runs as many steps of the records as it does generated ones. Without `onnx`, only the C is checked.
    """
    if target not in TARGETS:
        raise InputError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    if steps is not None and not 1 <= steps <= 10_000_000:
        raise InputError("--steps must be from 1 to 10000000")
    manifest, compiled = read_export(folder)
    program, steps = compiled.program, steps or (100_000 if target == "host" else 2_000)
    share = None if target == "host" else max(1, steps // max(1, len(records)))
    runs = [(label, program.encode(inputs[:share])) for label, inputs in records]
    runs.append(("generated inputs", stimulus(program, steps)))
    interpreter = Interpreter(program)
    cases = side_by_side(lambda run: _Case(*run, interpreter.run(run[1])), runs)
    pasts = _pasts(compiled.initialiser, _PASTS if target == "host" else _PASTS // 50) if compiled.initialiser else None

    with tempfile.TemporaryDirectory() as scratch:
        sources = Sources(manifest.name, program, folder, Path(scratch), manifest.autosar, compiled.initialiser)
        checks, cost = _check_c(sources, cases, pasts, target, cc)
    if onnx:
        checks += [
            *_check_onnx(sources, cases, pasts),
            _attempt("manifest", partial(_compare_manifest, manifest, program)),
        ]
    passed = all(check.outcome == "passed" for check in checks)
    total = sum(len(case.inputs) for case in cases)
    return Verification(passed, target, manifest.dtype, total, checks, cost, edited_files(folder, manifest))


def _pasts(initialiser: Program, count: int) -> _Case:
    inputs = stimulus(initialiser, count, hold=2)
    return _Case("generated pasts", inputs, Interpreter(initialiser).run(inputs))


def _attempt(name: str, check: Callable[[], str]) -> Check:
    try:
        return Check(name, "passed", check())
    except CheckError as error:
        return Check(name, "failed", str(error))
    except UnavailableError as error:
        return Check(name, "not run", str(error))


def _check_c(
    sources: Sources, cases: list[_Case], pasts: _Case | None, target: str, cc: str | None
) -> tuple[list[Check], Cost | None]:
    machine: Host | Emulated | None = None
    cost: Cost | None = None

    def compare_runs() -> str:
        nonlocal machine, cost
        compiler = find_compiler(target, cc)
        (sources.scratch / "Std_Types.h").write_text(render("Std_Types.h"))
        if target == "host":
            machine = cleanup.enter_context(closing(Host(sources, compiler)))
        else:
            machine = Emulated(sources, compiler, target)
        for case in cases:
            run = machine.run(case.inputs)
            if run.initial_state.tobytes() != sources.program.initial_state.tobytes():
                raise CheckError(f"{sources.name}_init gives {run.initial_state}, not {sources.program.initial_state}")
            _compare(sources.program, case.label, run.trace, case.expected)
        cost = machine.cost() if isinstance(machine, Emulated) else None
        return f"{sum(len(case.inputs) for case in cases):,} steps equal, built by {compiler.label}"

    def built() -> Host | Emulated:
        if machine is None:
            raise UnavailableError("the C was not built")
        return machine

    def selftest() -> str:
        if step := built().selftest():
            raise CheckError(f"wrong answer at step {step}")
        return "known answers equal"

    with ExitStack() as cleanup:
        checks = [_attempt(f"C on {target}", compare_runs), _attempt(f"self-test on {target}", selftest)]
        if pasts:
            check = partial(_initialised, sources, pasts, lambda inputs: built().run(inputs, initialising=True).trace)
            checks.append(_attempt(f"initialiser on {target}", check))
    return checks, cost


def _initialised(sources: Sources, pasts: _Case, run: Callable[[Array], Trace]) -> str:
    _compare(sources.program, pasts.label, run(pasts.inputs), pasts.expected)
    return f"{len(pasts.inputs):,} states equal"


def _check_onnx(sources: Sources, cases: list[_Case], pasts: _Case | None) -> list[Check]:
    program = sources.program

    def steps(model: bytes, optimise: bool) -> str:
        runner = session(model, optimise)
        for case in cases:
            before = np.vstack([program.initial_state, case.expected.states[:-1]])
            _compare(program, case.label, run_steps(runner, case.inputs, before), case.expected)
        return f"{sum(len(case.inputs) for case in cases):,} steps equal"

    def sequence(model: bytes, optimise: bool) -> str:
        inputs = stimulus(program, _SEQUENCE_STEPS, hold=4)
        expected = Interpreter(program).run(inputs)
        trace = run_sequence(model, inputs, program.initial_state, optimise=optimise)
        states = np.vstack([expected.states[:-1], trace.states])
        _compare(program, "generated inputs", Trace(trace.outputs, states, trace.status), expected)
        return f"{len(inputs):,} steps equal"

    def initialiser(model: bytes, optimise: bool) -> str:
        assert pasts is not None
        before = np.tile(program.initial_state, (len(pasts.inputs), 1))
        return _initialised(sources, pasts, partial(run_steps, session(model, optimise), states=before))

    def guarded(check: Callable[[bytes, bool], str], file: Path, optimise: bool) -> str:
        try:
            return check(file.read_bytes(), optimise)
        except ImportError as error:
            raise UnavailableError(f"{error.name} is missing") from error
        except CheckError:
            raise
        except Exception as error:  # ONNX Runtime's errors share no narrower base
            raise CheckError(f"cannot run {file.name}: {str(error).splitlines()[0]}") from error

    models = [("ONNX step", steps, ".onnx"), ("ONNX sequence", sequence, "_sequence.onnx")]
    attempts = [
        (f"{title}, optimisation {word}", partial(guarded, check, sources.file(suffix), word == "on"))
        for title, check, suffix in models + [("ONNX initialiser", initialiser, "_initialise.onnx")] * bool(pasts)
        for word in ("on", "off")
    ]
    return side_by_side(lambda attempt: _attempt(*attempt), attempts)


def _compare_manifest(manifest: Manifest, program: Program) -> str:
    stated = manifest.dtype, manifest.dt, manifest.inputs, manifest.outputs, manifest.initial_state
    if stated != (program.dtype, program.dt, program.inputs, program.outputs, program.initial_state.tolist()):
        raise CheckError("its formats, sample time or initial state are not those of the program")
    return "describes the program"


def _compare(program: Program, label: str, actual: Trace, expected: Trace) -> None:
    """Raise a CheckError that names the first difference."""
    members = [program.nodes[state.node] for state in program.states]
    groups = [
        ([f"output {port.name}" for port in program.outputs], actual.outputs, expected.outputs),
        ([f"state {node.name}[{i}]" for node in members for i in range(node.size)], actual.states, expected.states),
        (["status"], actual.status[:, None], expected.status[:, None]),
    ]
    differences = []
    for names, got, wanted in groups:
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise CheckError(f"{names[0]} has the wrong type or shape")
        bits = f"u{got.itemsize}"
        for step, i in np.argwhere(got.view(bits) != wanted.view(bits))[:1]:
            values = (f"{x[step, i]} ({x.view(bits)[step, i]:#x})" for x in (got, wanted))
            differences.append((step, f"{names[i]} is {next(values)}, the interpreter gives {next(values)}"))
    if differences:
        step, text = min(differences, key=lambda difference: difference[0])
        raise CheckError(f"first difference at step {step} of {label}: {text}")
