"""What free runs show of a model in training: where its states go, and its errors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData, warmup
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.local import Simulates

_TYPICAL = 0.95  # the share of held-out errors that count in full when models are compared
_SETTLING = 200  # samples from the initial state, whose states count as trained too


class Scored(NamedTuple):
    """Of one record. All are (samples, outputs), and errors are weighted."""

    errors: Array
    residuals: Array  # the errors without their drift
    weights: Array

    @classmethod
    def of(cls, record: Section, outputs: Array) -> "Scored":
        errors = record.errors(outputs)
        return cls(errors, errors if record.disturbance is None else record.residuals(outputs), record.weights)


class Errors(NamedTuple):
    """Under a robust loss, each is the RMS that the errors' mean size suggests."""

    whole: float
    without_drift: float


@dataclass(frozen=True)
class Runs:
    """Over the training records."""

    initial_state: Array  # the mean of theirs
    reached: Array  # (2, order): the least and largest states
    centre: Array
    scale: Array  # the states' standard deviations
    pace: Array  # their RMS change in a step, over `scale`
    errors: list[Array]  # weighted, and without drift
    error: float
    error_without_drift: float
    held_out: list[Scored]


class Assessor:
    def __init__(self, data: TrainingData, workers: Workers, loss: str = "squared") -> None:
        self.data = data
        self._loss = loss
        self._training = Objective(data.records, workers)
        self._validation = Objective(data.validation, workers) if data.validation else None
        self.measurements = self._training.measurements

    def run(self, simulator: Simulates, first_states: Array) -> Runs:
        initial_state = first_states.mean(axis=0)

        def run(index: int) -> tuple[Array, Scored, list[Scored]]:
            record = self.data.records[index]
            states, outputs = simulator.simulate(record.inputs, first_states[index].copy())
            from_default = simulator.simulate(record.inputs[:_SETTLING], initial_state.copy())[0]
            x = np.vstack([states, from_default]).T.copy()
            changes = np.sum(np.diff(x[:, : len(states)]) ** 2, axis=1)
            sums = x.sum(axis=1), np.sum(x**2, axis=1), changes, np.full(len(x), x.shape[1])
            statistics = x.min(axis=1), x.max(axis=1), *sums
            held = [Scored.of(each, outputs) for each in self.data.held_out[index : index + 1]]
            return np.array(statistics), Scored.of(record, outputs), held

        statistics, scored, held = zip(*self._training.each(run), strict=True)
        lows, highs, *sums = np.transpose(statistics, (1, 0, 2))
        total, squares, changes, count = (each.sum(axis=0) for each in sums)
        centre = total / count
        scale = np.sqrt(np.maximum(squares / count - centre**2, 0)) + 1e-6 * np.abs(centre) + 1e-9
        errors = self.errors(scored)
        return Runs(
            initial_state=initial_state,
            reached=np.array([lows.min(axis=0), highs.max(axis=0)]),
            centre=centre,
            scale=scale,
            pace=np.sqrt(changes / count) / scale,
            errors=[each.residuals for each in scored],
            error=errors.whole,
            error_without_drift=errors.without_drift,
            held_out=[each for own in held for each in own],
        )

    def validation_error(self, runs: Runs, deployed: Simulates, guess: Array) -> float | None:
        scored = self.held_out(runs, deployed, guess)
        return self.errors(scored).whole if scored else None

    def held_out(self, runs: Runs, deployed: Simulates, guess: Array) -> list[Scored]:
        """The held-out samples if there are any, and else each validation record after its warm-up."""

        def run(index: int) -> Scored:
            record = self.data.validation[index]
            start = warmup(record)
            outputs = deployed.simulate(record.inputs, fitted_state(deployed, record[:start], guess, runs.error))[1]
            return Scored.of(record[start:], outputs[start:])

        scored = runs.held_out or (self._validation.each(run) if self._validation else [])
        return [each for each in scored if each.weights.any()]

    def typical_errors(self, scored: Sequence[Scored]) -> Errors:
        """With the largest ones cut back. A few stretches of extrapolation would drown what all others show."""
        errors, residuals, weights = map(np.vstack, zip(*scored, strict=True))

        def cut(values: Array) -> Array:
            pairs = zip(np.abs(values.T), weights.T > 0, strict=True)
            return np.minimum(
                np.abs(values), [np.quantile(v[seen], _TYPICAL) if seen.any() else 0 for v, seen in pairs]
            )

        return self.errors([Scored(cut(errors), cut(residuals), weights)])

    def errors(self, scored: Sequence[Scored]) -> Errors:
        errors, residuals, weights = map(self._size, zip(*scored, strict=True))
        factor = 1 if self._loss == "squared" else np.sqrt(np.pi / 2)
        return Errors(float(factor * errors / weights), float(factor * residuals / weights))

    def _size(self, records: Sequence[Array]) -> float:
        if self._loss == "squared":
            return np.sqrt(sum(np.vdot(each, each) for each in records))
        return sum(np.abs(each).sum() for each in records)
