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

_PARTS = 10  # of the held-out samples, whose errors show how much the error of a record varies
_DOUBTFUL = 0.15  # the relative standard error of an error that says too little
_FEWEST_INDEPENDENT = 12  # samples
_USELESS = 0.98  # of the error of the mean
_EVIDENCE = 3.0  # the logarithm of the likelihood ratio that rules chance out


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
        return self.independent * np.log((self.error_of_mean + 1e-12) / (self.error + 1e-12)) > _EVIDENCE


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
    """Weighted, and 0 where nothing was measured."""
    return np.nan_to_num(_errors(stage, record, record.weights > 0)) * record.weights


def _errors(stage: Stage, record: Section, scored: Array) -> Array:
    """Of a free run whose state comes from the first measured samples, as that of a test does."""
    errors = np.full(record.outputs.shape, np.nan)
    if not scored.any():
        return errors
    simulator, first = simulator_of(stage.dynamics), warmup_rows(record.weights > 0)
    state = fitted_state(simulator, record[first], stage.initial_state.astype(float), stage.training_error or 0.1)
    rows = slice(first.start, np.flatnonzero(scored.any(axis=1))[-1] + 1)
    run = replace(record, weights=np.ones(record.weights.shape))[rows]
    errors[rows] = run.errors(simulator.simulate(run.inputs, state)[1])
    return np.where(scored, errors, np.nan)


def scores(runs: Sequence[Run], data: TrainingData) -> Iterator[tuple[int, Score]]:
    """Of each output that has held-out samples."""
    for output in range(data.records[0].outputs.shape[1]):
        scored = [(run, known) for run in runs if (known := ~np.isnan(run.errors[:, output])).any()]
        if not scored:
            continue
        weights = np.concatenate([run.record.weights[known, output] for run, known in scored])
        errors = [(run.errors * run.record.weights)[known, output, None] for run, known in scored]
        of_mean = np.concatenate([run.record.errors(np.zeros(1))[known, output] for run, known in scored])
        squares = np.concatenate(errors)[:, 0] ** 2
        parts = [part.mean() for part in np.array_split(squares, min(_PARTS, len(squares)))]
        yield (
            output,
            Score(
                error=float(np.sqrt(squares.sum() / np.sum(weights**2))),
                error_of_mean=float(np.sqrt(np.sum(of_mean**2) / np.sum(weights**2))),
                independent=len(squares) / Noise.of(errors, len(squares), longest=len(squares) // 2).memory,
                standard_error=float(np.std(parts) / (np.mean(parts) + 1e-30) / np.sqrt(len(parts)) / 2),
            ),
        )
