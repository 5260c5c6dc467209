"""The result of each verb, as lines of text."""

from __future__ import annotations

import os
import shlex
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from lmssn import tables
from lmssn.describing import ModelInfo, describe
from lmssn.model import Model
from lmssn.results import Evaluation, Simulation, is_enabled
from lmssn.tables import Table

if TYPE_CHECKING:
    from lmssn.demonstration import Demo
    from lmssn.exciting import Excitation
    from lmssn.plotting import Plot
    from lmssn.reporting import Report
    from lmssn.searching import Search
    from lmssn_codegen.export.manifest import Manifest
    from lmssn_codegen.verification.verifier import Verification
    from lmssn_train.data.summary import DataInfo


@dataclass(frozen=True)
class Simulated:
    out: str
    rows: int
    flagged: float
    not_enabled: int


@dataclass(frozen=True)
class Excited:
    kind: str
    rows: int
    reached: dict[str, tuple[float, float]]


def of(verb: str, result: object, out: object) -> object:
    """Models and long signals are in the file that was written, so a summary stands for them."""
    if isinstance(result, Model):
        return describe(result)
    if isinstance(result, Simulation):
        return Simulated(str(out), len(result.status), result.flagged, int((~is_enabled(result.status)).sum()))
    if verb == "excite":
        signal = cast("Excitation", result)
        columns = zip(signal.names, signal.inputs.T, strict=True)
        reached = {name: (float(values.min()), float(values.max())) for name, values in columns}
        return Excited(signal.kind, len(signal.inputs), reached)
    return result


def lines(verb: str, summary: object) -> Iterator[str]:
    return _model(summary) if isinstance(summary, ModelInfo) else _VERBS[verb](summary)


def _aligned(table: Table) -> Iterator[str]:
    cells = [table.header, *table.texts]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(map(str.ljust, row, widths)).rstrip()


def _channels(info: DataInfo) -> Iterator[str]:
    header = "column", "name", "unit", "samples", "missing", "minimum", "maximum", "dt [s]", "gaps", "remark"
    yield from _aligned(Table(header, [astuple(channel) for channel in info.channels]))


def _plot(result: Plot) -> Iterator[str]:
    yield from result.remarks


def _model(info: ModelInfo) -> Iterator[str]:
    sample_time = "unknown" if info.dt is None else f"{info.dt:g} s"
    yield f"{info.model} model {info.hash}: order {info.order}, {info.parameters} parameters, sample time {sample_time}"
    yield info.structure
    yield from _aligned(tables.signals(info))
    if not info.ranges_known:
        yield "No trained range is known, so extrapolation is not detected."
    yield from tables.installation(info)
    yield from tables.training(info)
    if info.sizes:
        yield "Sizes along the way: " + ", ".join(str(size.parameters) for size in info.sizes)
    if stopped := info.provenance.get("stopped"):
        yield f"Training ended early ({stopped}); this is the best model until then."
    for warning in tables.warnings(info):
        yield f"Warning: {warning}"
    for failure in info.findings.failures if info.findings else ():
        yield f"FAILED: {failure}"


def _simulation(result: Simulated) -> Iterator[str]:
    stops = f", and {result.not_enabled} are not enabled" if result.not_enabled else ""
    yield f"Wrote {result.rows} rows to {result.out}; {result.flagged:.2%} are flagged{stops}."


def _evaluation(result: Evaluation) -> Iterator[str]:
    shown = [tables.scores(result), *(tables.levels(result, output) for output in result.rmse)]
    if len(result.records) > 1:
        shown.insert(0, tables.records(result))
    if result.requirements:
        shown.append(tables.requirements(result))
    for table in shown:
        yield from _aligned(table)
        yield ""
    yield tables.extent(result)
    yield from result.notes
    if result.requirements:
        missed = sum(not outcome.passed for outcome in result.requirements)
        count = len(result.requirements)
        yield f"NOT PASSED: it misses {missed} of {count} requirements." if missed else "Passed every requirement."


def _export(manifest: Manifest) -> Iterator[str]:
    yield f"{manifest.name} in {manifest.dtype}: {', '.join(manifest.files)}"
    for form, errors in ((manifest.dtype, manifest.error), ("the compact ONNX model", manifest.compact_onnx_error)):
        for output, share in (errors or {}).items():
            yield f"{output} in {form} differs from the trained model by {100 * share:.2g} % of its standard deviation"
    if manifest.dt is None:
        yield "The sample time is unknown: call the step at the rate of the training data."
    yield f"Measured on {manifest.error_measured_on}."
    if manifest.dtype.startswith("int"):
        yield "Proved: nothing overflows, for any input and any state."
    if manifest.widened:
        yield f"Widened to 32-bit factors: {'; '.join(manifest.widened)}"


def _verification(result: Verification) -> Iterator[str]:
    yield from _aligned(Table(("check", "outcome", ""), [astuple(check) for check in result.checks]))
    if cost := result.cost:
        yield f"Instructions per step (not cycles): mean {cost.mean_instructions:g}, worst {cost.worst_instructions}"
        yield f"Bytes: flash {cost.flash}, RAM {cost.ram} (one state and the static data), stack {cost.stack}"
    if result.edited_files:
        yield f"Changed since the export: {', '.join(result.edited_files)}"
    yield "Passed: outputs, states and status are equal to the bit." if result.passed else "NOT PASSED"


def _report(result: Report) -> Iterator[str]:
    yield result.verdict.headline
    for finding in result.verdict.findings:
        yield f"  {finding.level:<8}{finding.text}"
    for text in result.verdict.unchecked:
        yield f"Not checked: {text}"


def _search(result: Search) -> Iterator[str]:
    header = "", "model", "parameters", "format", "validation NRMSE", "instructions", "flash", "cost is"
    rows = []
    for each in result.front:
        mark = "*" if each == result.winner else ""
        source = "measured" if each.measured else "estimated"
        rows.append((mark, each.model, each.parameters, each.dtype, each.error, each.instructions, each.flash, source))
    yield from _aligned(Table(header, rows))
    yield f"* is the best of {result.trials} trials within the budget, as compiled by {result.compiler}."
    yield "Instructions are not cycles."
    yield f"It is {result.model}; {result.export} is equal to the bit on {result.verification.target}."


def _excitation(result: Excited) -> Iterator[str]:
    yield f"{result.rows} samples of the kind {result.kind}"
    yield from _aligned(Table(("input", "from", "to"), [(name, *ends) for name, ends in result.reached.items()]))


def _demo(result: Demo) -> Iterator[str]:
    yield "The engine is simulated: none of this data was measured."
    yield f"Job      {result.job}, with the requirements in {result.specification}"
    yield f"Data     {result.training_data}, {result.test_data}"
    score = f"NRMSE {result.evaluation.nrmse['nox']:.3f} on the test run"
    yield f"Model    {result.model}: {result.parameters} parameters, {score}"
    for dtype, verification in result.verifications.items():
        if verification.passed:
            equal = f"C, ONNX and reference equal to the bit on {verification.steps:,} steps"
            yield f"{dtype:<8} {result.exports[dtype]}: {equal}"
        else:
            yield f"{dtype:<8} {result.exports[dtype]}: not verified"
            yield from _verification(verification)
    yield f"Report   {result.report}: {result.verdict.headline}"
    yield ""
    yield "Try next:"
    yield f"  lmssn info {_quoted(result.model)}"
    yield f"  lmssn evaluate --config {_quoted(result.job)}"
    yield f"  lmssn verify {_quoted(result.exports['int16'])} --target cortex-m0plus"
    yield '  lmssn fit YOUR_DATA.csv --inputs "A,B" --outputs Y --out model.json'


def _quoted(path: Path) -> str:
    """For the shell of this system."""
    return subprocess.list2cmdline([path]) if os.name == "nt" else shlex.quote(str(path))


_VERBS: dict[str, Callable[[Any], Iterator[str]]] = {
    "demo": _demo,
    "evaluate": _evaluation,
    "excite": _excitation,
    "export": _export,
    "info": _channels,
    "plot": _plot,
    "report": _report,
    "search": _search,
    "simulate": _simulation,
    "verify": _verification,
}
