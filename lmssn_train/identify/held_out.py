"""A model's errors on samples that its weights did not see, and what they can tell."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData, warmup_rows
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.noise import Noise
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import simulator_of

_LONG_WARMUP = 1000  # samples
_PARTS = 10  # of the held-out samples, whose errors show how much the error of a record varies
_DOUBTFUL = 0.15  # the relative standard error of an error that says too little
_FEWEST_INDEPENDENT = 12  # samples
_USELESS = 0.98  # of the error of the mean
_FEWEST_CHANGES = 8
_EVIDENCE = 6.0  # the logarithm of the likelihood ratio that rules chance out


@dataclass(frozen=True)
class Run:
    """Of one record."""

    record: Section  # with weights on its held-out samples alone
    errors: Array  # (samples, outputs), standardised and not weighted; NaN on the other samples


@dataclass(frozen=True)
class Score:
    """Of one output."""

    error: float
    error_of_mean: float  # of a constant at the mean of the training data
    evidence: float  # against chance, as the logarithm of a likelihood ratio
    independent: float  # how many independent samples the errors are worth
    standard_error: float  # of `error`, as a share of it

    @property
    def is_doubtful(self) -> bool:
        return self.standard_error > _DOUBTFUL or self.independent < _FEWEST_INDEPENDENT

    @property
    def beats_the_mean(self) -> bool:
        return self.error < _USELESS * self.error_of_mean

    @property
    def beats_chance(self) -> bool:
        return self.evidence > _EVIDENCE


def on_validation_records(stage: Stage, data: TrainingData) -> list[Run]:
    runs = []
    for record in data.validation:
        scored = record.only(np.arange(len(record)) >= warmup_rows(record.weights > 0).stop)
        runs.append(Run(scored, _errors(stage, record, scored.weights > 0)))
    return runs


def on_folds(unseen: Mapping[int, Stage], data: TrainingData) -> list[Run]:
    """Each fold is scored by the model that did not see it."""
    errors = [np.full(record.outputs.shape, np.nan) for record in data.records]
    for fold, stage in unseen.items():
        for record, held, known in zip(data.records, data.fold(fold).held_out, errors, strict=True):
            np.copyto(known, _errors(stage, record, held.weights > 0), where=held.weights > 0)
    pairs = zip(data.records, errors, strict=True)
    return [Run(replace(record, weights=record.weights * ~np.isnan(each)), each) for record, each in pairs]


def free_run_errors(stage: Stage, record: Section) -> Array:
    """Weighted, and 0 where nothing was measured. The state comes from a long stretch, so that it leaves no error."""
    simulator = simulator_of(stage.dynamics)
    state = fitted_state(simulator, record[:_LONG_WARMUP], stage.initial_state.astype(float), stage.usual_error)
    return record.errors(simulator.simulate(record.inputs, state.copy())[1])


def first_state(stage: Stage, record: Section) -> Array:
    """At its first measured sample."""
    window, guess = record[warmup_rows(record.weights > 0)], stage.initial_state.astype(float)
    return fitted_state(simulator_of(stage.dynamics), window, guess, stage.usual_error).copy()


def _errors(stage: Stage, record: Section, scored: Array) -> Array:
    """Of a free run whose state comes from the first measured samples, as that of a test does."""
    errors = np.full(record.outputs.shape, np.nan)
    if not scored.any():
        return errors
    rows = slice(warmup_rows(record.weights > 0).start, np.flatnonzero(scored.any(axis=1))[-1] + 1)
    run = replace(record, weights=np.ones(record.weights.shape))[rows]
    errors[rows] = run.errors(simulator_of(stage.dynamics).simulate(run.inputs, first_state(stage, record))[1])
    return np.where(scored, errors, np.nan)


def scores(runs: Sequence[Run], data: TrainingData) -> Iterator[tuple[int, Score]]:
    """Of each output that has held-out samples."""
    for output in range(data.records[0].outputs.shape[1]):
        columns = [_scored_column(run, output) for run in runs]
        weights, errors, measured = (np.concatenate(part) for part in zip(*columns, strict=True))
        if not len(errors):
            continue
        squares = (errors * weights) ** 2
        parts = [part.mean() for part in np.array_split(squares, min(_PARTS, len(squares)))]
        noise = Noise.of([errors[:, None]], len(errors), longest=len(errors) // 2)
        score = Score(
            error=float(np.sqrt(squares.sum() / np.sum(weights**2))),
            error_of_mean=float(np.sqrt(np.average(measured**2, weights=weights**2))),
            evidence=_evidence(errors, measured),
            independent=len(errors) / noise.memory,
            standard_error=float(np.std(parts) / (np.mean(parts) + 1e-30) / np.sqrt(len(parts)) / 2),
        )
        yield output, score


def _scored_column(run: Run, output: int) -> tuple[Array, Array, Array]:
    """The weights, errors and measured values of the held-out samples."""
    known = ~np.isnan(run.errors[:, output])
    measured = replace(run.record, weights=np.ones(run.errors.shape)).errors(np.zeros(1))
    return run.record.weights[known, output], run.errors[known, output], measured[known, output]


def _evidence(errors: Array, measured: Array) -> float:
    """That the model foresees how the output changes, on the time scale on which that shows best.

    The level of a drifting signal is easily matched by chance. Its changes are nearly independent, and are not.
    """
    evidence, block = 0.0, 1
    while len(errors) // block > _FEWEST_CHANGES:
        count = len(errors) // block
        missed, happened = (
            np.diff(each[: count * block].reshape(count, block).mean(axis=1)) for each in (errors, measured)
        )
        share = (missed.std() + 1e-12) / (happened.std() + 1e-12)
        if share < _USELESS:
            evidence = max(evidence, -count * np.log(share))
        block *= 4
    return evidence
