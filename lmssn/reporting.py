"""The verb `report`."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from pathlib import Path
from typing import Annotated

import numpy as np

from lmssn import analysis
from lmssn.arguments import Command, Data, PathLike, verb
from lmssn.describing import describe
from lmssn.model import Model, ModelArgument, as_model, input_files
from lmssn.report_page import page
from lmssn.results import Comparison, Evaluation
from lmssn.run_options import Calibration, ScoreOptions
from lmssn.scoring import contest
from lmssn.specification import read_specification
from lmssn.subjects import Shipped, Subject, Trained, usual_inputs
from lmssn.verdict import Facts, Verdict, judge
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_codegen.toolchain import CORES
from lmssn_codegen.verification.verifier import Verification, verify_export
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.fingerprints import seen_samples
from lmssn_train.model.storage import model_hash

log = logging.getLogger("lmssn")

_HOST_STEPS, _CORE_STEPS = 20_000, 500


@dataclass(frozen=True, repr=False)
class Report(Brief):
    out: Path
    verdict: Verdict
    evaluation: Evaluation | None  # of the export if there is one, with the trained model first in `against`
    passed: bool  # the verdict is not "bad"


@dataclass(frozen=True)
class ReportArguments(Command, Calibration, ScoreOptions):
    model: ModelArgument
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike, Help("The HTML file to write.", "FILE")]
    export: Annotated[PathLike | None, Help("An export of the model, to score, verify and judge.", "DIR")] = None
    target: Annotated[Sequence[str] | str, Help("A core to measure the export on.", "TARGET")] = tuple(CORES)
    title: Annotated[str | None, Help("The heading.", "TEXT")] = None


@verb(ReportArguments)
def report(asked: ReportArguments) -> Report:
    """Write one self-contained HTML file.

    With an `export`, that is what the report scores and judges, beside the trained model. It is verified on the host
    and on each `target`.
    """
    model = as_model(asked.model)
    shipped = _shipped(asked, model)
    protected = input_files(asked.model, asked.data, asked.export, asked.dcm, asked.config, *asked.files)
    check_writable(Path(asked.out), protected)
    subject = shipped or Trained(model, asked.part(Behaviour))
    specification = read_specification(asked.require, subject.inputs, subject.outputs)
    if specification and asked.data is None:
        raise InputError("--require needs data to check the requirements on")
    scored = None
    if asked.data is not None:
        rivals = [model, *asked.rivals] if shipped else asked.rivals
        scored = contest(subject, asked.reading(asked.data), specification, rivals, asked.part(Behaviour))
    cores = [asked.target] if isinstance(asked.target, str) else asked.target
    verifications = list(_verifications(shipped, cores)) if shipped else []

    log.info("analysing and plotting")
    facts = Facts(
        info=describe(model),
        settling=analysis.settling(model),
        comparison=scored.comparisons[0] if scored else None,
        evaluation=scored.evaluation if scored else None,
        seen=_seen(model, scored.comparisons[1 if shipped else 0]) if scored else {},
        differences=_differences(shipped, model) if shipped else {},
        refusal=shipped.manifest.failure if shipped else None,
        verifications=verifications,
    )
    verdict = judge(facts)
    title = asked.title or f"Model of {', '.join(signal.name for signal in model.outputs)}"
    comparisons = scored.comparisons if scored else []
    text = page(title, verdict, facts, model, subject, comparisons, specification)
    write_atomically({Path(asked.out): text.encode()})
    return Report(Path(asked.out), verdict, facts.evaluation, passed=verdict.level != "bad")


def _shipped(asked: ReportArguments, model: Model) -> Shipped | None:
    if asked.export is None:
        if asked.dcm is not None:
            raise InputError("--dcm needs --export")
        return None
    shipped = Shipped(asked.export, asked.dcm, use_sensor=asked.given.get("sensor", True))
    if shipped.manifest.model_hash != model_hash(model):
        raise InputError(f"{asked.export} is an export of another model, {shipped.manifest.model_hash}")
    return shipped


def _verifications(shipped: Shipped, cores: Sequence[str]) -> Iterator[Verification]:
    for target in dict.fromkeys(["host", *cores]):
        log.info("building and running on %s", target)
        on_host = target == "host"
        steps = _HOST_STEPS if on_host else _CORE_STEPS
        yield verify_export(shipped.folder, [], target=target, steps=steps, dcm=shipped.dcm, onnx=on_host)


def _seen(model: Model, of_model: Comparison) -> dict[str, int]:
    """The data is recognised as the fit read it: at the model's rate, and without sensors."""
    records = [replace(record, inputs=record.inputs[:, : len(model.inputs)]) for record in of_model.records]
    return seen_samples(model.provenance, records)


def _differences(shipped: Subject, model: Model) -> dict[str, float]:
    """Of the outputs at rest across the trained region: the RMS, over each output's standard deviation."""
    points = usual_inputs(model)
    trained, inside = Trained(model).bench(points).at_rest(points)
    exported = shipped.bench(points).at_rest(points)[0]
    rows = inside if inside.any() else slice(None)
    differences = np.sqrt(np.mean((exported - trained)[rows] ** 2, axis=0))
    return {signal.name: float(each / signal.scale) for signal, each in zip(model.outputs, differences, strict=True)}
