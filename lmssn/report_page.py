"""What the page of a report shows under its verdict."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lmssn import analysis, plots, tables
from lmssn.model import Model
from lmssn.results import Comparison, Evaluation, end_to_end, is_enabled, is_flagged, label
from lmssn.specification import Specification
from lmssn.subjects import Shipped, Subject
from lmssn.tables import Table
from lmssn.traces import Chart, Line, Shade, zoomable
from lmssn.verdict import Facts, Verdict
from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import MANIFEST, digest
from lmssn_codegen.ir.program import Status
from lmssn_codegen.rendering import render
from lmssn_train.analysis.accuracy import integrals
from lmssn_train.analysis.requirements import Integral, percent, quantity
from lmssn_train.model.fingerprints import lineage

_PLOTTED_OUTPUTS = 4  # with plots of their own
_CHARTED_OUTPUTS = 12
_MINUTE = 60.0


@dataclass(frozen=True)
class Section:
    heading: str
    caption: str = ""
    picture: str = ""  # SVG, in base 64
    table: Table | None = None


def page(
    title: str,
    verdict: Verdict,
    facts: Facts,
    model: Model,
    subject: Subject,
    comparisons: Sequence[Comparison],
    specification: Specification,
) -> str:
    """`comparisons` are the subject's and then its rivals'."""
    evaluation = facts.evaluation
    shipped = subject if isinstance(subject, Shipped) else None
    return render(
        "report.html",
        title=title,
        version=__version__,
        verdict=verdict,
        info=facts.info,
        evaluation=evaluation,
        tables=tables,
        traces=zoomable(list(_charts(comparisons))),
        accuracy=list(_accuracy(model, comparisons, evaluation, specification)) if evaluation else [],
        behaviour=list(_behaviour(model, subject, comparisons)),
        fits=[_fit(provenance) for provenance in lineage(model.provenance)],
        shipped=shipped,
        export_options=_options(shipped.manifest.options) if shipped else None,
        verifications=facts.verifications,
        hashes=_hashes(shipped) if shipped else None,
    )


def _charts(comparisons: Sequence[Comparison]) -> Iterator[Chart]:
    """Records follow each other."""
    if not comparisons:
        return
    own = comparisons[0]
    time = end_to_end(own)
    axis = "time [s]" if own.dt else "sample"
    status = np.concatenate([part.status for part in own.parts])
    invalid = status & np.uint32(Status.INPUT_INVALID) != 0
    shaded = [
        Shade("outside the trained region", is_flagged(status) & ~invalid),
        Shade("invalid input", invalid),
        Shade("not enabled", ~is_enabled(status)),
    ]
    for signal in own.signals[:_CHARTED_OUTPUTS]:
        measured = np.concatenate([trace.measured for trace in own.traces[signal.name]])
        lines = [Line("measured", measured)]
        errors = []
        for each in comparisons:
            if signal.name in each.traces and len(each.parts) == len(own.parts):
                simulated = _held(own, each, [trace.simulated for trace in each.traces[signal.name]])
                lines.append(Line(each.name, simulated))
                errors.append(Line(each.name, simulated - measured))
        yield Chart(label(signal), time, lines, shaded, axis)
        yield Chart(f"Error of {label(signal)}", time, [Line("", np.zeros(len(time))), *errors], shaded, axis)


def _held(own: Comparison, other: Comparison, records: Sequence[Array]) -> Array:
    """Values of `other` on the rows of `own`, which may have another rate. Their records end together."""
    pace = own.dt / other.dt if own.dt and other.dt else 1
    held = []
    for part, values in zip(own.parts, records, strict=True):
        before_end = np.ceil((np.arange(len(part.status))[::-1] * pace).round(6)).astype(int)
        held.append(np.append(np.nan, values)[np.maximum(len(values) - before_end, 0)])
    return np.concatenate(held)


def _accuracy(
    model: Model, comparisons: Sequence[Comparison], evaluation: Evaluation, specification: Specification
) -> Iterator[Section]:
    own = comparisons[0]
    for signal in own.signals[:_PLOTTED_OUTPUTS]:
        name = signal.name
        having = [each for each in comparisons if name in each.traces]
        required = specification[name].integral if name in specification else None
        integral = required or _usual_integral(own)
        span = "record" if integral.window is None else f"{integral.window:g} s"
        weighted = f", weighted by {integral.weight}" if integral.weight else ""
        picture = plots.cumulative(*having, output=name, weight=integral.weight, window=integral.window)
        yield Section(
            f"Integral of {name}",
            f"Over the scored samples{weighted}: in all, and per {span}.",
            _embedded(picture),
            _integral_table(having, name, integral, span),
        )
        caption = "For each fifth of the measurements, and for the peaks. A positive bias reads high."
        picture = plots.levels(*having, output=name)
        yield Section(f"Error by level of {name}", caption, _embedded(picture), tables.levels(evaluation, name))
    caption = "A perfect model has slope 1, offset 0 and no scatter."
    yield Section("Correlation", caption, _embedded(plots.correlation(own)))
    caption = "An input whose line leaves the grey band still has an effect that the model misses."
    yield Section("Residuals", caption, _embedded(plots.residuals(model, own)))


def _usual_integral(comparison: Comparison) -> Integral:
    """Per minute, if the records are that long."""
    longest = max(map(len, comparison.measured)) * (comparison.dt or 0)
    return Integral(window=_MINUTE if longest >= 2 * _MINUTE else None)


def _integral_table(comparisons: Sequence[Comparison], output: str, integral: Integral, span: str) -> Table:
    unit = comparisons[0].integral_unit(output, integral.weight)
    rows: list[list[tables.Cell]] = []
    for comparison in comparisons:
        measured, simulated = integrals(comparison.traces[output], integral.weight, integral.window).T
        if len(measured):
            total = measured.sum()
            excess = simulated - measured
            relative = percent(excess.sum() / total) if total else None
            sums = quantity(total, ""), quantity(simulated.sum(), "")
            errors = quantity(np.sqrt(np.mean(excess**2)), ""), quantity(excess[np.abs(excess).argmax()], "")
            rows.append([comparison.name, len(measured), *sums, relative, *errors])
    return Table([f"in {unit}", "windows", "measured", "estimated", "error", f"RMSE per {span}", "worst"], rows)


def _behaviour(model: Model, subject: Subject, comparisons: Sequence[Comparison]) -> Iterator[Section]:
    whose = "export" if isinstance(subject, Shipped) else "model"
    for i, signal in enumerate(model.outputs[:_PLOTTED_OUTPUTS]):
        if len(model.inputs) > 1:
            caption = (
                f"The {whose} at rest, over the two inputs that matter most, with the others at their mean. "
                "Pale parts lie outside the trained region."
            )
            yield Section(f"Static map of {signal.name}", caption, _embedded(plots.static_map(model, i, of=subject)))
        caption = "The model at rest, with the other inputs at their mean. Dotted parts lie outside the trained region."
        yield Section(f"Static curves of {signal.name}", caption, _embedded(plots.static_curves(model, i)))
    if len(model.sizes) > 1:
        yield Section("Error against size", picture=_embedded(plots.sizes(model)))
    if model.dynamics.kind == "lmssn":
        inputs = None
        if comparisons:
            longest = max(comparisons[0].parts, key=lambda part: np.count_nonzero(is_enabled(part.status)))
            inputs = longest.inputs[is_enabled(longest.status) & np.isfinite(longest.inputs).all(axis=1)]
            inputs = inputs[:: subject.calls]
        caption = "The trajectory, coloured by the most valid local model, over the two signals that matter most."
        yield Section("Partitions", caption, _embedded(plots.partitions(model, inputs)))
    caption = (
        "The poles of linearisations at equilibria across the trained region, and the unit circle. "
        f"{_lyapunov(model)} The runs with constant inputs are a scan, not a proof."
    )
    yield Section("Stability", caption, _embedded(plots.poles(model)))


def _lyapunov(model: Model) -> str:
    try:
        return analysis.lyapunov(model).statement
    except InputError as error:
        return f"The Lyapunov test was not run: {error}."


def _embedded(plot: plots.Plot) -> str:
    return base64.b64encode(plot.encoded("svg")).decode()


def _fit(provenance: Mapping[str, Any]) -> dict[str, Any]:
    """One generation of the model."""
    roles = {"training": "trained on", "validation": "validated on", "ranges": "ranges from"}
    rows = [
        [purpose, record["file"], record["samples"], record["sha256"]]
        for role, purpose in roles.items()
        for record in provenance.get(role, ())
    ]
    return {
        "hash": provenance.get("hash"),
        "version": provenance.get("lmssn", "of an unknown version"),
        "records": Table(["", "record", "samples", "hash of its values"], rows),
        "options": _options(provenance.get("options", {})),
    }


def _options(options: Mapping[str, Any]) -> list[str]:
    return [f"{name} = {json.dumps(value, ensure_ascii=False)}" for name, value in options.items()]


def _hashes(shipped: Shipped) -> Table:
    paths: list[Path] = [shipped.folder / name for name in (*shipped.manifest.files, MANIFEST)]
    paths += [shipped.dcm] if shipped.dcm else []
    rows = [[path.name, digest(path.read_bytes()) if path.is_file() else "missing"] for path in paths]
    return Table(["file", "SHA-256"], rows)
