"""Choose a change on held-out parts of the new data, and make the adapted model."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.progress import progress
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.section import Section
from lmssn_train.data.training import FOLDS, TrainingData
from lmssn_train.identify import held_out
from lmssn_train.identify.adaptation.changes import Change, changes, growths
from lmssn_train.identify.diagnosis import UNSETTLED
from lmssn_train.identify.held_out import Run
from lmssn_train.identify.job import Job
from lmssn_train.identify.preparation import Prepared
from lmssn_train.model.findings import Findings
from lmssn_train.model.identified import ErrorBound, Identified, Stage
from lmssn_train.model.ranges import state_ranges
from lmssn_train.model.signals import Signal
from lmssn_train.model.storage import model_hash

log = logging.getLogger("lmssn")

_SAMPLES = 60_000  # of more, a part is taken
_PARTS = 10  # of the held-out samples, whose errors show how far a gain on them can be trusted
_WORTHWHILE = 0.9  # of the loss; a smaller gain is often particular to the drive
_PATIENCE = 3  # freer changes that are tried after the best
_MARGIN, _TOLERANCE = 0.1, 0.02  # as in `state_ranges`, where the new data takes a state further


@dataclass(frozen=True)
class _Trial:
    change: Change  # from all of the new data
    runs: list[Run]  # of the same change, on samples that it did not see

    @property
    def parts(self) -> Array:
        """The sums of squared errors over stretches of those samples."""
        squares = np.vstack([(run.errors * run.record.weights) ** 2 for run in self.runs])
        return np.array([part.sum() for part in np.array_split(squares[~np.isnan(squares)], _PARTS)])

    @property
    def loss(self) -> float:
        return float(self.parts.sum())

    def clearly_beats(self, other: "_Trial") -> bool:
        """By more than the standard error of the difference, and by enough to matter."""
        gains = other.parts - self.parts
        return gains.mean() > gains.std(ddof=1) / np.sqrt(_PARTS) and self.loss < _WORTHWHILE * other.loss


def adapt(job: Job, parent: Identified, prepared: Prepared) -> Identified:
    """Its provenance holds the parent's, and under "adaptation" the RMS errors on held-out data in physical units."""
    delays = [signal.delay for signal in parent.inputs]
    everything = job.data.with_delays(delays)
    data = everything.thinned(_SAMPLES)
    trials: list[_Trial] = []
    with job.until(1.0):
        _try(job, trials, data, (changes(job, parent, records) for records in _training_sets(data)))
    chosen = _chosen(trials, parent.stage, data)
    growth_asked = job.options.max_parameters if job.options.max_splits is None else job.options.max_splits
    if growth_asked and parent.dynamics.family == "lmssn":
        grown = [chosen]
        with job.until(1.0):
            _try(job, grown, data, (growths(job, parent, chosen.change, records) for records in _training_sets(data)))
        chosen = _chosen(grown, parent.stage, data)

    change = chosen.change
    names = job.names[1]
    scores = dict(held_out.scores(chosen.runs, data))
    errors = {names[i]: score.error / change.gain[i] for i, score in scores.items()}
    stage = _ranged(change, parent.stage, everything.records)
    stage = replace(stage, validation_error=float(np.sqrt(np.mean(np.square([*errors.values()])))) if errors else None)
    findings = Findings(
        held_out_errors=errors,
        method="validation records" if data.validation else "cross-validation",
        earlier_weights=not data.validation and change.kind != "none",
        doubtful=tuple(name for i, name in enumerate(names) if i not in scores or scores[i].is_doubtful),
        sound=is_sound(stage, data.some_inputs()),
    )

    def physical_errors(trial: _Trial) -> dict[str, float]:
        return {names[i]: score.error * parent.outputs[i].scale for i, score in held_out.scores(trial.runs, data)}

    summary = {
        "change": change.kind,
        "before": physical_errors(trials[0]),
        "gain_and_offset": physical_errors(trials[1]),
        "after": physical_errors(chosen),
    }
    provenance = {
        "selection": findings.method,
        "warnings": [] if findings.sound else [UNSETTLED],
        "parent": {"hash": model_hash(parent), **parent.provenance},
        "adaptation": summary,
    }
    return replace(
        prepared.identified(stage, delays, 0.0, parent.unused),
        outputs=tuple(map(_recalibrated, parent.outputs, prepared.outputs, change.gain, change.offset)),
        base=parent.base,
        bound=_bound(parent, errors),
        findings=findings,
        provenance=provenance,
    )


def _training_sets(data: TrainingData) -> list[Sequence[Section]]:
    """All records, and then the same without each fold, unless there are validation records."""
    return [data.records, *(data.fold(fold).records for fold in range(0 if data.validation else FOLDS))]


def _try(job: Job, trials: list[_Trial], data: TrainingData, lines: Iterable[Iterable[Change]]) -> None:
    """Add a trial for each step along the lines of change, one for each training set, until they stop gaining."""
    with progress("adapting") as bar:
        for change, *unseen in zip(*lines, strict=False):
            trials.append(_Trial(change, _held_out_runs(unseen or [change], data)))
            if change.kind != "none":
                job.has_a_model()
            log.info("change of %s: held-out loss %.4g", change.kind, trials[-1].loss)
            bar.advance(note=change.kind)
            if np.argmin([trial.loss for trial in trials]) + _PATIENCE < len(trials):
                break


def _held_out_runs(by_fold: Sequence[Change], data: TrainingData) -> list[Run]:
    merged: list[Run] = []
    for fold, change in enumerate(by_fold):
        targets = data.changed(change.target)
        if data.validation:
            runs = held_out.on_validation_records(change.stage, targets)
        else:
            runs = held_out.on_folds({fold: change.stage}, targets)
        runs = [replace(run, errors=run.errors * change.gain) for run in runs]
        merged = [*map(_joined, merged, runs)] if merged else runs
    return merged


def _joined(first: Run, second: Run) -> Run:
    record = replace(first.record, weights=first.record.weights + second.record.weights)
    return Run(record, np.fmax(first.errors, second.errors))


def _chosen(trials: Sequence[_Trial], parent: Stage, data: TrainingData) -> _Trial:
    """The slightest change that no freer one clearly beats. A sound parent has a sound child."""
    if len(trials) > 1 and trials[0].change.kind == "none":
        trials = [min(trials[:2], key=lambda trial: trial.loss), *trials[2:]]
    first, *freer = trials
    freer = [trial for trial in freer if trial.clearly_beats(first)]
    inputs = data.some_inputs()
    if freer and is_sound(parent, inputs):
        freer = [trial for trial in freer if is_sound(_ranged(trial.change, parent, data.records), inputs)]
    best = min(freer, key=lambda trial: trial.loss, default=first)
    return next((trial for trial in freer if not best.clearly_beats(trial)), first)


def _ranged(change: Change, parent: Stage, records: Sequence[Section]) -> Stage:
    """With the ranges that the parent's states took, and those that they take on the new data."""
    stage = change.stage
    if change.kind == "growth":  # which has ranges of its own, for states of another scale
        parent = stage
    ends, shifts = [], []
    runs = zip(change.runs(records), replace(change, stage=parent).runs(records), strict=True)
    for (states, _), (earlier, _) in runs:
        ends.append(_hull(states))
        shifts.append(np.quantile(np.abs(states - earlier), 0.9, axis=0))
    limits, state_range = state_ranges(_hull(np.vstack(ends)), stage.dynamics.limits, _MARGIN, _TOLERANCE)
    inherited = parent.state_range + np.outer([-1, 1], np.max(shifts, axis=0))  # new weights move the states a little
    dynamics = replace(stage.dynamics, limits=_hull(np.vstack([limits, parent.dynamics.limits])))
    return replace(stage, dynamics=dynamics, state_range=_hull(np.vstack([state_range, inherited])))


def _bound(parent: Identified, errors: dict[str, float]) -> ErrorBound | None:
    """The parent's, which knows more of the region than a drive does. It widens as far as the held-out errors grew."""
    if parent.bound is None or parent.findings is None:
        return parent.bound
    earlier = parent.findings.held_out_errors
    factors = [max(1, errors.get(each.name, 0) / (earlier.get(each.name) or np.inf)) for each in parent.outputs]
    return replace(parent.bound, floor=parent.bound.floor * factors, widest=parent.bound.widest * factors)


def _hull(points: Array) -> Array:
    return np.array([points.min(axis=0), points.max(axis=0)])


def _recalibrated(before: Signal, covering: Signal, gain: float, offset: float) -> Signal:
    """An output's scaling takes up the gain and the offset. It covers the new data, and where the old range went."""
    mean = float(before.mean + offset * before.scale)
    moved = mean + gain * (np.array(before.trained) - before.mean)
    return replace(covering.covering(moved), mean=mean, scale=float(gain * before.scale))
