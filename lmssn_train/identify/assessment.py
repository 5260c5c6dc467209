"""What free runs show of a model in training: where its states go, and its errors."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.training import TrainingData, warmup
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.local import Simulates

Scored = list[tuple[Array, Array]]  # per record, weighted errors and their weights


@dataclass(frozen=True)
class Runs:
    """Over the training records."""

    initial_state: Array  # the mean of theirs
    reached: Array  # (2, order): the least and largest states
    centre: Array
    scale: Array  # the states' standard deviations
    errors: list[Array]  # weighted, and without drift
    error: float
    held_out: Scored


class Assessor:
    def __init__(self, data: TrainingData, workers: Workers, loss: str = "squared") -> None:
        self.data, self._loss = data, loss
        self._training = Objective(data.records, workers)
        self._validation = Objective(data.validation, workers) if data.validation else None
        self.measurements = self._training.measurements

    def run(self, simulator: Simulates, first_states: Array) -> Runs:
        records, initial_state = self.data.records, first_states.mean(axis=0)

        def run(index: int) -> tuple[Array, Array, Array, Array]:
            record = records[index]
            states, outputs = simulator.simulate(record.inputs, first_states[index].copy())
            held_errors = self.data.held_out[index].errors(outputs) if self.data.held_out else np.zeros(1)
            from_default = simulator.simulate(record.inputs[:200], initial_state.copy())[0]
            x = np.vstack([states, from_default]).T.copy()
            statistics = x.min(axis=1), x.max(axis=1), x.sum(axis=1), np.sum(x**2, axis=1), np.full(len(x), x.shape[1])
            return np.array(statistics), record.errors(outputs), record.residuals(outputs), held_errors

        statistics, errors, residuals, held_errors = zip(*self._training.each(run), strict=True)
        lows, highs, *sums = np.transpose(statistics, (1, 0, 2))
        total, squares, count = (each.sum(axis=0) for each in sums)
        centre = total / count
        return Runs(
            initial_state=initial_state,
            reached=np.array([lows.min(axis=0), highs.max(axis=0)]),
            centre=centre,
            scale=np.sqrt(np.maximum(squares / count - centre**2, 0)) + 1e-6 * np.abs(centre) + 1e-9,
            errors=list(residuals),
            error=self._error([(each, record.weights) for each, record in zip(errors, records, strict=True)]),
            held_out=[(each, held.weights) for each, held in zip(held_errors, self.data.held_out, strict=False)],
        )

    def validation_error(self, runs: Runs, deployed: Simulates, guess: Array) -> float | None:
        """On the held-out blocks, and on each validation record after its warm-up."""

        def run(index: int) -> tuple[Array, Array]:
            record = self.data.validation[index]
            start = warmup(record)
            outputs = deployed.simulate(record.inputs, fitted_state(deployed, record[:start], guess, runs.error))[1]
            return record.errors(outputs)[start:], record.weights[start:]

        scored = runs.held_out + (self._validation.each(run) if self._validation else [])
        return self._error(scored) if any(weights.any() for _, weights in scored) else None

    def _error(self, scored: Scored) -> float:
        """Under a robust loss it is the RMS that the errors' mean size suggests."""
        if self._loss == "squared":
            return float(np.sqrt(sum(np.vdot(e, e) for e, _ in scored) / sum(np.vdot(w, w) for _, w in scored)))
        return float(np.sqrt(np.pi / 2) * sum(np.abs(e).sum() for e, _ in scored) / sum(w.sum() for _, w in scored))
