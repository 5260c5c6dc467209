"""What a report says first, in plain words."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from lmssn.model import Model
from lmssn.results import Comparison, Evaluation
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.analysis.settling import Settling
from lmssn_train.model.describing import fingerprint

Level = Literal["good", "caution", "bad"]
_GOOD, _POOR = 0.2, 0.5  # NRMSE
_OFTEN = 0.02  # the share of samples in extrapolation
_HEADLINES = {
    "good": "The model passes every check here, inside its trained region.",
    "caution": "Use the model with care: some checks call for a closer look.",
    "bad": "Do not release the model: it fails a check.",
}


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str


@dataclass(frozen=True)
class Verdict:
    level: Level
    headline: str
    findings: list[Finding]  # the worst first


def judge(
    model: Model, comparison: Comparison | None, settling: Settling, verifications: Sequence[Verification]
) -> Verdict:
    findings = [Finding("caution", "No measurements were given, so accuracy on new data is not shown.")]
    if comparison:
        findings = [*_accuracy(comparison.evaluation()), *_reuse(model, comparison)]
    findings += [*_settling(settling), *_verification(verifications)]
    findings += [Finding("caution", f"Training warned: {each}.") for each in model.provenance.get("warnings", ())]
    findings.sort(key=lambda finding: -list(_HEADLINES).index(finding.level))
    return Verdict(findings[0].level, _HEADLINES[findings[0].level], findings)


def _accuracy(evaluation: Evaluation) -> Iterator[Finding]:
    for name, share in evaluation.nrmse.items():
        text = f"In a {evaluation.mode}, the RMS error of {name} is {evaluation.rmse[name]:.3g}"
        if share is None:
            yield Finding("caution", f"{text}, but the measurement is constant, so that says little.")
        else:
            level: Level = "good" if share <= _GOOD else "caution" if share <= _POOR else "bad"
            yield Finding(level, f"{text}, which is {share:.1%} of the measurement's standard deviation.")
    text = f"{evaluation.flagged:.1%} of the {evaluation.samples:,} samples lie outside the trained region."
    yield Finding("good" if evaluation.flagged <= _OFTEN else "caution", text)


def _reuse(model: Model, comparison: Comparison) -> Iterator[Finding]:
    seen = {each.get("sha256") for part in ("training", "validation") for each in model.provenance.get(part, ())}
    if any(fingerprint(record)["sha256"] in seen for record in comparison.records):
        yield Finding(
            "caution", "The model was fitted or chosen on some of this data, so expect more error on new data."
        )


def _settling(settling: Settling) -> Iterator[Finding]:
    runs = f"of {settling.runs} runs with constant inputs"
    if settling.diverges:
        yield Finding("bad", f"{settling.diverges} {runs} run away to the limit of a state.")
    if settling.oscillates:
        yield Finding("caution", f"{settling.oscillates} {runs} keep oscillating. Check that the plant does.")
    if settling.saturates:
        yield Finding("caution", f"{settling.saturates} {runs} end at the limit of a state.")
    if settling.drifts:
        yield Finding("caution", f"{settling.drifts} {runs} keep drifting, as those of an integrating plant do.")
    if settling.several_equilibria:
        text = f"At {settling.several_equilibria} input levels, where the output comes to rest depends on the start."
        yield Finding("caution", text)
    if settling.settles == settling.runs:
        yield Finding("good", f"All {runs} settle, within {settling.steps:,} steps.")


def _verification(verifications: Sequence[Verification]) -> Iterator[Finding]:
    for result in verifications:
        for check in [check for check in result.checks if check.outcome != "passed"][:1]:
            level: Level = "bad" if check.outcome == "failed" else "caution"
            yield Finding(level, f"{check.name}: {check.outcome}; {check.detail}.")
    if passed := [result.target for result in verifications if result.passed]:
        yield Finding("good", f"The {verifications[0].dtype} export gives the reference bits on {', '.join(passed)}.")
    if verifications and verifications[0].edited_files:
        yield Finding("caution", f"Changed since the export: {', '.join(verifications[0].edited_files)}.")
