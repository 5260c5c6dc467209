"""What a report says first, in plain words. It claims what was checked, and names what was not."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lmssn import tables
from lmssn.describing import ModelInfo
from lmssn.results import Comparison, Evaluation
from lmssn_codegen.brief import Brief
from lmssn_codegen.export.blame import SETTINGS_TOLERANCE
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.analysis.requirements import percent, quantity
from lmssn_train.analysis.settling import Settling
from lmssn_train.model.fingerprints import lineage

Level = Literal["good", "caution", "bad"]
_WORST_FIRST = ("bad", "caution", "good")
_GOOD, _POOR = 0.2, 0.5  # NRMSE
_OFTEN = 0.02  # the share of flagged samples
_COVERED = 0.85  # the least share of the errors that a 90 % bound should hold


@dataclass(frozen=True)
class Finding:
    level: Level
    text: str


@dataclass(frozen=True, repr=False)
class Verdict(Brief):
    level: Level
    headline: str
    findings: list[Finding]  # the worst first
    unchecked: list[str]


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a verdict rests on. With an export, the comparison and the evaluation are of the export."""

    info: ModelInfo
    settling: Settling
    comparison: Comparison | None
    evaluation: Evaluation | None
    seen: dict[str, int]  # samples of the data that the model or its ancestors saw, by their record
    differences: dict[str, float]  # of the export from the model, over each output's standard deviation
    refusal: str | None  # why `export` failed, though it wrote its folder
    verifications: Sequence[Verification]  # empty without an export

    @property
    def specified(self) -> set[str]:
        """The outputs that have requirements, which take the place of the general thresholds."""
        return {outcome.output for outcome in self.evaluation.requirements} if self.evaluation else set()


def judge(facts: Facts) -> Verdict:
    if facts.evaluation and facts.comparison:
        findings = [
            *_accuracy(facts.evaluation),
            *_flags(facts.evaluation, facts.info),
            *_signs(facts.comparison, facts.info),
        ]
    else:
        findings = [Finding("caution", "No measurements were given, so accuracy on new data is not shown.")]
    findings += [*_reuse(facts.seen), *_settling(facts.settling), *_differences(facts)]
    findings += [*_verification(facts.verifications), *_training(facts)]
    findings.sort(key=lambda finding: _WORST_FIRST.index(finding.level))
    level = findings[0].level
    return Verdict(level, _headline(level, facts), findings, list(_unchecked(facts)))


def _headline(level: Level, facts: Facts) -> str:
    subject = "export" if facts.verifications else "model"
    if level == "bad":
        missed = facts.evaluation and not facts.evaluation.passed
        return f"Do not release the {subject}: it {'misses the specification' if missed else 'fails a check'}."
    if facts.specified:
        doubt = ", but some checks call for a closer look" if level == "caution" else ""
        return f"The {subject} meets the specification on this data{doubt}."
    if level == "caution":
        return f"Use the {subject} with care: some checks call for a closer look."
    return f"The general checks find no fault in the {subject}. It was not held to a specification."


def _unchecked(facts: Facts) -> Iterator[str]:
    unspecified = [signal.name for signal in facts.info.outputs if signal.name not in facts.specified]
    if unspecified:
        yield f"Tolerance band, bias, range, trends and integrals of {', '.join(unspecified)}: --require states them."
    if not facts.info.ranges_known:
        yield "Extrapolation: no trained range is known. Import the network with data."
    if facts.evaluation and any("imported" in each for each in lineage(facts.info.provenance)):
        yield "Whether the network was trained on this data before it was imported."
    if not facts.verifications:
        yield "The code that ships: --export scores and verifies it."
    if facts.evaluation and facts.evaluation.mode == "prediction":
        yield "The error once the real sensor has dropped out: these scores are with its correction."


def _accuracy(evaluation: Evaluation) -> Iterator[Finding]:
    for outcome in evaluation.requirements:
        yield Finding("good" if outcome.passed else "bad", f"{outcome}.")
    for name, share in evaluation.nrmse.items():
        required = {outcome.requirement for outcome in evaluation.requirements if outcome.output == name}
        if required & {"rmse", "band"}:
            continue
        rmse = quantity(evaluation.rmse[name], evaluation.units[name])
        text = f"In a {evaluation.mode}, the RMS error of {name} is {rmse}"
        if share is None:
            yield Finding("caution", f"{text}, but the measurement is constant, so that says little.")
        else:
            text += f", which is {percent(share)} of the measurement's standard deviation."
            yield Finding(_graded(share, _GOOD, may_fail=not required), text)
    for name, share in (evaluation.coverage or {}).items():
        text = f"The 90 % bound of {name} holds {percent(share)} of the errors."
        yield Finding("good" if share >= _COVERED else "caution", text)


def _graded(error: float, good: float, *, may_fail: bool) -> Level:
    """Where an output has requirements, only those fail it."""
    if error <= good:
        return "good"
    return "bad" if may_fail and error > _POOR else "caution"


def _flags(evaluation: Evaluation, info: ModelInfo) -> Iterator[Finding]:
    required = any(outcome.requirement == "flagged" for outcome in evaluation.requirements)
    if not required and (info.ranges_known or evaluation.flagged):
        share = percent(evaluation.flagged)
        text = f"{share} of the samples are flagged: outside the trained region, or with an invalid input."
        yield Finding("good" if evaluation.flagged <= _OFTEN else "caution", text)


def _signs(comparison: Comparison, info: ModelInfo) -> Iterator[Finding]:
    for signal in info.outputs:
        negative = sum(np.count_nonzero(trace.delivered < 0) for trace in comparison.traces[signal.name])
        if negative and info.ranges_known and signal.trained[0] >= 0:
            yield Finding(
                "caution", f"{signal.name} is negative in {negative:,} of the samples, and never was in training."
            )


def _reuse(seen: dict[str, int]) -> Iterator[Finding]:
    if seen:
        files = ", ".join(list(seen)[:3]) + (" and others" if len(seen) > 3 else "")
        text = f"The model was fitted or chosen on some of this data (about {sum(seen.values()):,} samples of {files})"
        yield Finding("caution", f"{text}, so expect more error on new data.")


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
        yield Finding("good", f"All {settling.runs} runs with constant inputs settle, within {settling.steps:,} steps.")


def _differences(facts: Facts) -> Iterator[Finding]:
    if facts.refusal:
        yield Finding("bad", f"The export failed: {facts.refusal}.")
    for name, share in facts.differences.items():
        level = _graded(share, SETTINGS_TOLERANCE, may_fail=name not in facts.specified)
        size = percent(float(f"{share:.2g}"))
        yield Finding(level, f"At rest, the export's {name} is off the model's by {size} of its standard deviation.")


def _verification(verifications: Sequence[Verification]) -> Iterator[Finding]:
    for result in verifications:
        failed = [check for check in result.checks if check.outcome == "failed"]
        skipped = [check for check in result.checks if check.outcome == "not run"]
        if failed or skipped:
            check = (failed or skipped)[0]
            yield Finding("bad" if failed else "caution", f"{check.name}: {check.outcome}; {check.detail}.")
    passed = [result.target for result in verifications if result.passed]
    if passed:
        yield Finding("good", f"The {verifications[0].dtype} export gives the reference bits on {', '.join(passed)}.")
    if verifications and verifications[0].edited_files:
        yield Finding("caution", f"Changed since the export: {', '.join(verifications[0].edited_files)}.")


def _training(facts: Facts) -> Iterator[Finding]:
    for failure in facts.info.findings.failures if facts.info.findings else ():
        all_specified = len(facts.specified) == len(facts.info.outputs)
        yield Finding("caution" if all_specified else "bad", f"The fit failed: {failure.rstrip('.')}.")
    for warning in tables.warnings(facts.info):
        yield Finding("caution", f"Training warned: {warning}.")
