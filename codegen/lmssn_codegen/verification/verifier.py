"""Check that a folder is a whole export, and that all in it gives the bits of the reference interpreter."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import ClassVar

from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief
from lmssn_codegen.cores import usable_cores
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.calibration import with_values
from lmssn_codegen.export.dcm import prove_again, read_dcm
from lmssn_codegen.export.manifest import Compiled, edited_files, missing_files, read_export, read_manifest
from lmssn_codegen.export.shipped import Export
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import TARGETS
from lmssn_codegen.verification.c_checks import CChecks
from lmssn_codegen.verification.checks import Check, attempt
from lmssn_codegen.verification.emulated import Cost
from lmssn_codegen.verification.file_checks import check_folder, check_manifest, content_checks
from lmssn_codegen.verification.fmu_check import check_fmu
from lmssn_codegen.verification.machine import Sources
from lmssn_codegen.verification.onnx_checks import OnnxChecks
from lmssn_codegen.verification.reference import Replay, Runs, replay_all

_MOST_STEPS = 10_000_000
_RUN_BY_CHECKS = ".h", ".c", "_runnable.c", ".onnx", "_sequence.onnx"  # the files, after NAME


@dataclass(frozen=True, repr=False)
class Verification(Brief):
    SHOWN: ClassVar[tuple[str, ...]] = "passed", "target", "dtype", "steps", "checks"

    passed: bool  # every check ran and passed
    target: str
    dtype: str
    steps: int
    checks: list[Check]
    cost: Cost | None  # on an emulated core
    edited_files: list[str]  # changed since the export


def verify_export(
    folder: Path,
    records: Sequence[tuple[str, Array]],
    *,
    target: str = "host",
    cc: str | None = None,
    steps: int | None = None,
    dcm: Path | None = None,
    onnx: bool = True,
) -> Verification:
    """Check on labelled `records` of physical inputs and on `steps` generated ones.

    An emulated core runs as many steps of the records as it does generated ones. With a `dcm` file, the C runs a
    second time with its values. Without `onnx`, only the C is checked.
    """
    if target not in TARGETS:
        raise InputError(f"unknown target {target!r}; choose from {', '.join(TARGETS)}")
    if steps is not None and not 1 <= steps <= _MOST_STEPS:
        raise InputError(f"--steps must be from 1 to {_MOST_STEPS}")
    manifest = read_manifest(folder)
    edited = edited_files(folder, manifest)
    if (reference := f"{manifest.name}_program.json") in edited + missing_files(folder, manifest):
        lost = Check("files", "failed", f"{reference}, which all else is compared with, is changed or missing")
        return Verification(False, target, manifest.dtype, 0, [lost], None, edited)
    compiled = read_export(folder)[1]
    tuned = with_values(compiled, read_dcm(dcm, compiled, manifest.name)) if dcm else None
    runs = _runs(Export(manifest, compiled), records, target, steps)

    with tempfile.TemporaryDirectory() as scratch:
        sources = Sources(folder, manifest, compiled, Path(scratch))
        with closing(CChecks(sources, target, cc)) as c, ThreadPoolExecutor(1) as c_lane:
            checks = _check_as_exported(c, c_lane, runs, edited, onnx=onnx)
            cost = c.cost() if checks[0].outcome == "passed" else None
            if dcm and tuned:
                checks += _check_tuned(c, c_lane, runs, tuned, dcm.name)
    passed = all(check.outcome == "passed" for check in checks)
    total = sum(len(inputs) for _, inputs in runs)
    return Verification(passed, target, manifest.dtype, total, checks, cost, edited)


def _runs(export: Export, records: Sequence[tuple[str, Array]], target: str, steps: int | None) -> Runs:
    steps = steps or (100_000 if target == "host" else 2_000)
    share = None if target == "host" else max(1, steps // max(1, len(records)))
    given = [(label, export.interface.encode(inputs[:share])) for label, inputs in records]
    return [*given, ("generated inputs", stimulus(export.program, steps))]


def _check_as_exported(c: CChecks, c_lane: Executor, runs: Runs, edited: list[str], *, onnx: bool) -> list[Check]:
    """The first check is that of the step in C."""
    sources = c.sources
    built = c_lane.submit(c.build)
    # An emulated core takes long to settle, and the function is a plain loop.
    with_equilibrium = c.target == "host" or f"{sources.name}.c" in edited
    runtimes = [OnnxChecks(sources, optimise=True), OnnxChecks(sources, optimise=False)] if onnx else []
    with ThreadPoolExecutor(len(usable_cores())) as pool:
        beside_onnx = [future for runtime in runtimes for future in _started(pool, runtime.others())]
        of_files = _started(pool, _file_checks(sources) if onnx else {})
        replays = [Replay(f"C on {c.target}", c_lane, c.repeat)]
        replays += [Replay(f"ONNX step, {runtime.setting}", pool, runtime.repeat) for runtime in runtimes]
        c_step, *onnx_steps = replay_all(sources.program, runs, replays)
        built.result()
        beside_c = _started(c_lane, c.others(with_equilibrium=with_equilibrium))
        return [c_step, *_results(beside_c), *onnx_steps, *_results(beside_onnx + of_files)]


def _file_checks(sources: Sources) -> dict[str, Callable[[], str]]:
    by_file = content_checks(sources)
    checks = {file.rpartition(".")[2].upper(): check for file, check in by_file.items()}
    if f"{sources.name}.fmu" in sources.manifest.files:
        checks["FMU"] = partial(check_fmu, sources)
    setters = [f"_{function}.onnx" for function in sources.compiled.setters]
    checked = {*by_file, *(sources.name + suffix for suffix in (*_RUN_BY_CHECKS, *setters))}
    return checks | {"manifest": partial(check_manifest, sources), "files": partial(check_folder, sources, checked)}


def _check_tuned(c: CChecks, c_lane: Executor, runs: Runs, tuned: Compiled, file: str) -> list[Check]:
    def flashed() -> str:
        prove_again(tuned)
        c.flash(tuned)
        return "within their limits, and proved not to overflow" if tuned.program.is_integer else "within their limits"

    values = c_lane.submit(attempt, f"values of {file}", flashed).result()
    if values.outcome != "passed":
        return [values]
    checks = replay_all(tuned.program, runs, [Replay(f"C on {c.target} with {file}", c_lane, c.repeat)])
    return [values, *checks]


def _started(lane: Executor, checks: Mapping[str, Callable[[], str]]) -> list[Future[Check]]:
    return [lane.submit(attempt, name, check) for name, check in checks.items()]


def _results(futures: Sequence[Future[Check]]) -> list[Check]:
    return [future.result() for future in futures]
