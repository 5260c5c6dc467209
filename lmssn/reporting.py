"""The verb `report`."""

import base64
import io
import logging
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from matplotlib import rc_context
from matplotlib.figure import Figure

from lmssn import analysis, plots
from lmssn.arguments import Command, Data, PathLike, verb
from lmssn.describing import describe
from lmssn.model import Model, ModelArgument, RunOptions, as_model, input_files
from lmssn.results import Comparison
from lmssn.verdict import Verdict, judge
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import MANIFEST, digest, read_export
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_codegen.rendering import render
from lmssn_codegen.toolchain import CORES
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.model.storage import model_hash

log = logging.getLogger("lmssn")

_HOST_STEPS, _CORE_STEPS, _CURVES = 20_000, 500, 4


@dataclass(frozen=True)
class Report:
    out: Path
    verdict: Verdict


@dataclass(frozen=True)
class ReportArguments(Command, RunOptions):
    model: ModelArgument
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike, Help("The HTML file to write.", "FILE")]
    export: Annotated[PathLike | None, Help("An export of the model, to verify and describe.", "DIR")] = None
    target: Annotated[Sequence[str] | str, Help("A core to measure the export on.", "TARGET")] = tuple(CORES)
    title: Annotated[str | None, Help("The heading.", "TEXT")] = None


@verb(ReportArguments)
def report(asked: ReportArguments) -> Report:
    """Write one self-contained HTML file. An `export` is verified on the host and on each `target`."""
    loaded = as_model(asked.model)
    folder = None if asked.export is None else Path(asked.export)
    cores = [asked.target] if isinstance(asked.target, str) else asked.target
    manifest = read_export(folder)[0] if folder else None
    exported = [folder / name for name in (*manifest.files, MANIFEST)] if folder and manifest else []
    check_writable(Path(asked.out), input_files(asked.model, asked.data, asked.config) + exported)
    if manifest and manifest.model_hash != model_hash(loaded):
        raise InputError(f"{folder} is an export of another model, {manifest.model_hash}")
    comparison = None if asked.data is None else loaded.compare(asked.data, **asked.given_of(RunOptions))
    verifications = list(_verifications(folder, cores)) if folder else []
    log.info("analysing and plotting")
    verdict = judge(loaded, comparison, analysis.settling(loaded), verifications)
    page = render(
        "report.html",
        title=asked.title or f"Model of {', '.join(signal.name for signal in loaded.outputs)}",
        verdict=verdict,
        info=describe(loaded),
        evaluation=comparison and comparison.evaluation(),
        figures=[(heading, caption, _embedded(figure)) for heading, caption, figure in _figures(loaded, comparison)],
        lyapunov=_lyapunov(loaded),
        manifest=manifest,
        verifications=verifications,
        hashes={path.name: digest(path.read_bytes()) if path.is_file() else "missing" for path in exported},
    )
    write_atomically({Path(asked.out): page.encode()})
    return Report(Path(asked.out), verdict)


def _verifications(folder: Path, cores: Sequence[str]) -> Iterator[Verification]:
    for target in dict.fromkeys(["host", *cores]):
        log.info("building and running on %s", target)
        on_host = target == "host"
        yield verify_export(folder, [], target=target, steps=_HOST_STEPS if on_host else _CORE_STEPS, onnx=on_host)


def _figures(model: Model, comparison: Comparison | None) -> Iterator[tuple[str, str, Figure]]:
    if comparison:
        yield (
            "Measured and simulated",
            f"A {comparison.mode}. Shading marks a status other than 0.",
            plots.simulation(comparison),
        )
        yield "Error", "", plots.error(comparison)
        yield "Correlation", "A perfect model has slope 1, offset 0 and no scatter.", plots.correlation(comparison)
        caption = "An input whose line leaves the grey band still has an effect that the model misses."
        yield "Residuals", caption, plots.residuals(model, comparison)
    if len(model.sizes) > 1:
        yield "Error against size", "", plots.sizes(model)
    if model.dynamics.kind == "lmssn":
        caption = "The trajectory, coloured by the most valid local model, over the two signals that matter most."
        yield "Partitions", caption, plots.partitions(model, max(comparison.inputs, key=len) if comparison else None)
    for i, signal in enumerate(model.outputs[:_CURVES]):
        caption = "At rest, with the other inputs at their mean. Dotted parts lie outside the trained region."
        yield f"Static curves of {signal.name}", caption, plots.static_curves(model, i)
    yield "Poles", "Of linearisations at equilibria across the trained region, and the unit circle.", plots.poles(model)


def _lyapunov(model: Model) -> str:
    try:
        return analysis.lyapunov(model).statement
    except InputError as error:
        return f"The Lyapunov test was not run: {error}."


def _embedded(figure: Figure) -> str:
    picture = io.BytesIO()
    with rc_context(plots.STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks; the tables have it
        figure.savefig(picture, format="svg", dpi=130, metadata={"Date": None, "Creator": None})
    return base64.b64encode(picture.getvalue()).decode()
