"""The tables and sentences that the terminal and the report both show."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from lmssn.describing import ModelInfo
from lmssn.results import Evaluation
from lmssn_train.analysis.accuracy import PEAKS
from lmssn_train.analysis.requirements import percent, quantity

Cell = str | int | float | None


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    @property
    def texts(self) -> list[list[str]]:
        return [[_text(cell) for cell in row] for row in self.rows]


def signals(info: ModelInfo) -> Table:
    importance = info.findings.importance if info.findings else {}
    ranking = sorted(importance, key=importance.__getitem__, reverse=True)
    header = ["", "name", "unit", "trained from", "to", "dead time [samples]", "rank", "error without it"]
    rows: list[list[Cell]] = []
    for signal in info.inputs:
        rank = ranking.index(signal.name) + 1 if signal.name in ranking else None
        added = f"{100 * importance[signal.name]:+.0f} %" if rank else None
        side = "unused" if signal.name in info.unused else "input"
        rows.append([side, signal.name, signal.unit, *signal.trained, signal.delay, rank, added])
    rows += [["output", signal.name, signal.unit, *signal.trained, None, None, None] for signal in info.outputs]
    columns = 3 if not info.ranges_known else 8 if ranking else 6
    return Table(header[:columns], [row[:columns] for row in rows])


def installation(info: ModelInfo) -> Iterator[str]:
    if info.enable:
        yield f"Enabled while {' and '.join(info.enable)}."
    for name, analyser in info.analysers.items():
        times = f"{analyser.dead_time:g} s of dead time and a time constant of {analyser.time_constant:g} s"
        yield f"It gives {name} ahead of an analyser with {times}, and is scored through that."
    if info.task:
        yield f"Inputs arrive every {info.task:g} s, and are averaged over each sample."
    if info.never_negative:
        yield f"Limited at 0: {', '.join(info.never_negative)}."


def training(info: ModelInfo) -> Iterator[str]:
    """What the fit or the import measured."""
    if info.training_error is not None:
        held_out = "" if info.validation_error is None else f", {info.validation_error:.4g} on held-out data"
        yield f"NRMSE: {info.training_error:.4g} in training{held_out}"
    yield from _adaptation(info)
    yield from _import(info)
    findings = info.findings
    if findings is None:
        return
    for signal in info.outputs:
        error = findings.held_out_errors.get(signal.name)
        if error is None:
            yield f"No held-out sample measures {signal.name}."
            continue
        doubt = "; that cannot tell the error on a new record" if signal.name in findings.doubtful else ""
        rmse = quantity(error * signal.scale, signal.unit)
        yield f"Held-out error of {signal.name}, from {findings.method}: NRMSE {error:.3g}, RMSE {rmse}{doubt}"
    if findings.earlier_weights:
        yield "The held-out errors are of the weights from before the last training, which took in all data."


def warnings(info: ModelInfo) -> list[str]:
    """Without the failures."""
    failures = info.findings.failures if info.findings else ()
    return [warning for warning in info.provenance.get("warnings", ()) if warning not in failures]


def scores(evaluation: Evaluation) -> Table:
    """A column for each output, and beside it one for each rival."""
    columns = [
        (output, each)
        for output in evaluation.rmse
        for each in (evaluation, *evaluation.against)
        if output in each.rmse
    ]
    header = [f"{output}: {each.name}" if evaluation.against else output for output, each in columns]
    figures = [_figures(each, output) for output, each in columns]
    rows = [[name, *(column[name] for column in figures)] for name in figures[0]]
    return Table(["", *header], [row for row in rows if any(row[1:])])


def levels(evaluation: Evaluation, output: str) -> Table:
    unit = evaluation.units[output]
    named = [("", score) for score in evaluation.levels[output]] + [("peaks: ", evaluation.peaks[output])]
    rows: list[list[Cell]] = [
        [
            f"{name}{quantity(score.low, '')} to {quantity(score.high, unit)}",
            score.samples,
            quantity(score.rmse, unit),
            quantity(score.bias, unit),
        ]
        for name, score in named
    ]
    return Table([f"measured {output}", "samples", "RMSE", "bias"], rows)


def records(evaluation: Evaluation, *, short: bool = False) -> Table:
    """`short` leaves out the folders."""
    rows = []
    for record in evaluation.records:
        errors = [
            None if rmse is None else quantity(rmse, evaluation.units[name]) for name, rmse in record.rmse.items()
        ]
        rows.append([Path(record.record).name if short else record.record, record.samples, *errors])
    return Table(["record", "samples", *(f"RMSE of {name}" for name in evaluation.rmse)], rows)


def requirements(evaluation: Evaluation) -> Table:
    contestants = (evaluation, *evaluation.against)
    found = [{(outcome.output, outcome.required): outcome for outcome in each.requirements} for each in contestants]
    rows = []
    for output, required in found[0]:
        outcomes = [each.get((output, required)) for each in found]
        texts = [f"{'met' if each.passed else 'MISSED'}: {each.found}" if each else None for each in outcomes]
        rows.append([f"{output}: {required}", *texts])
    return Table(["required", *(each.name for each in contestants)], rows)


def extent(evaluation: Evaluation) -> str:
    """What was scored, and what was not."""
    unmeasured = evaluation.rows - evaluation.not_enabled - evaluation.samples
    counts = {"are not enabled": evaluation.not_enabled, "have no measurement to compare with": unmeasured}
    left_out = " and ".join(f"{count:,} {reason}" for reason, count in counts.items() if count)
    scored = f"A {evaluation.mode} over {evaluation.rows:,} samples"
    return f"{scored}: {evaluation.samples:,} were scored, as {left_out}." if left_out else f"{scored}, all scored."


def _adaptation(info: ModelInfo) -> Iterator[str]:
    found = info.provenance.get("adaptation")
    if not found:
        return
    yield f"Resumed from {info.parent}. What changed: {found['change']}."
    stages = {"before": "before", "gain_and_offset": "with a gain and an offset", "after": "after"}
    for signal in info.outputs:
        known = [key for key in stages if found[key].get(signal.name) is not None]
        errors = [f"{quantity(found[key][signal.name], signal.unit)} {stages[key]}" for key in known]
        if errors:
            yield f"RMSE of {signal.name} on held-out new data: {', '.join(errors)}"


def _import(info: ModelInfo) -> Iterator[str]:
    found = info.provenance.get("imported")
    if not isinstance(found, dict):
        return
    yield f"Imported from {found.get('file')}, whose hash is {found.get('sha256')}."
    if proof := found.get("proof"):
        yield f"Within {proof['difference']:.2g} of ONNX Runtime at {proof['samples']:,} samples."
    if rounding := found.get("quantisation"):
        yield f"Quantised; its rounding, which is left out, makes a difference of up to {rounding:.2g}."
    for name, error in (found.get("nrmse") or {}).items():
        yield f"NRMSE against the measured {name}: {error:.3g}"


def _figures(evaluation: Evaluation, output: str) -> dict[str, str | None]:
    unit = evaluation.units[output]
    nrmse = evaluation.nrmse[output]
    peaks = evaluation.peaks[output]
    recorded = evaluation.mode == "recording"
    return {
        "RMSE": quantity(evaluation.rmse[output], unit),
        "NRMSE": None if nrmse is None else f"{nrmse:.4g}",
        "bias": quantity(evaluation.bias[output], unit),
        f"RMSE at peaks (top {percent(PEAKS)})": quantity(peaks.rmse, unit),
        "bias at peaks": quantity(peaks.bias, unit),
        "within the 90 % bound": percent(evaluation.coverage[output]) if evaluation.coverage else None,
        "flagged": None if recorded else percent(evaluation.flagged),
        "at an output limit": percent(evaluation.limited) if evaluation.limited else None,
        "samples scored": f"{sum(level.samples for level in evaluation.levels[output]):,}",
    }


def _text(cell: Cell) -> str:
    if cell is None:
        return ""
    return f"{cell:.6g}" if isinstance(cell, float) else str(cell)
