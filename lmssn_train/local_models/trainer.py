"""Train an LMSSN of a given structure, and assess it in a free run."""

from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.local_models.network import Lmssn
from lmssn_train.local_models.penalty import NEGLIGIBLE, Noise, prior
from lmssn_train.local_models.simulator import Simulator
from lmssn_train.model import Stage
from lmssn_train.optimise.estimate import Estimate
from lmssn_train.optimise.first_order import adam, quasi_newton
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.options import FitOptions
from lmssn_train.simulation import fitted_state
from lmssn_train.training_data import TrainingData, warmup

_OPTIMISERS = {"levenberg-marquardt": levenberg_marquardt, "quasi-newton": quasi_newton, "adam": adam}
_THRESHOLDS = {"squared": np.inf, "huber": 1.345, "absolute": 0.05}  # in robust standard deviations of the residuals
STATE_MARGIN = 0.25  # a state saturates this share of its trained range beyond that range
# The first splits reshape the states. A tight limit would then become a nonlinearity that training cannot move.
_EARLY_SPLITS, _EARLY_MARGIN = 3, 10.0
_RANGE_TOLERANCE = 0.01  # so that a state that rests at the end of its range does not flicker across it


@dataclass(frozen=True)
class Assessed:
    """An estimate whose states have zero mean and unit variance, with what a free run shows of it."""

    estimate: Estimate[Simulator]
    stage: Stage
    noise: Noise
    threshold: float  # where a robust loss turns linear
    model: Lmssn  # the stage's, with the limits of training
    error: float  # in training


class Trainer:
    def __init__(self, data: TrainingData, options: FitOptions, workers: Workers, margin: float = STATE_MARGIN) -> None:
        self.data, self.options, self.margin = data, options, margin
        sections, self._origins = data.sections(options.shooting)
        self.objective = Objective(sections, workers)
        self._free_runs = Objective(data.records, workers)
        self._validation_runs = Objective(data.validation, workers) if data.validation else None

    def starting_from(self, model: Lmssn, guess: Array, error: float) -> Estimate[Simulator]:
        """Give each section the initial state that its first samples suggest."""
        simulator, sections = Simulator(model), self.objective.sections
        return Estimate(simulator, np.array([fitted_state(simulator, each[:100], guess, error) for each in sections]))

    def train(
        self, estimate: Estimate[Simulator], before: Assessed, iterations: int, tolerance: float = 0.0
    ) -> Estimate[Simulator]:
        """The residuals of the model `before` set the weight of the penalty."""
        self.objective.threshold = before.threshold
        penalty = prior(self.objective, estimate, before.noise, self.options)
        trained = _OPTIMISERS[self.options.optimiser](self.objective, estimate, penalty, iterations, tolerance)
        if self.options.l1:
            weights = trained.model.parameters
            return replace(trained, model=trained.model.with_parameters(weights * (np.abs(weights) > NEGLIGIBLE)))
        return trained

    def assess(self, estimate: Estimate[Simulator]) -> Assessed:
        simulator, records = estimate.model, self.data.records
        first_states = estimate.initial_states[self._origins[:, 1] == 0]
        initial_state = first_states.mean(axis=0)

        def run(index: int) -> tuple[Array, Array, Array]:
            record = records[index]
            states, outputs = simulator.simulate(record.inputs, first_states[index].copy())
            held_errors = self.data.held_out[index].errors(outputs) if self.data.held_out else np.zeros(1)
            from_default = simulator.simulate(record.inputs[:200], initial_state.copy())[0]
            x = np.vstack([states, from_default]).T.copy()
            statistics = x.min(axis=1), x.max(axis=1), x.sum(axis=1), np.sum(x**2, axis=1), np.full(len(x), x.shape[1])
            return np.array(statistics), record.errors(outputs), held_errors

        statistics, errors, held_errors = zip(*self._free_runs.each(run), strict=True)
        lows, highs, *sums = np.transpose(statistics, (1, 0, 2))
        total, squares, count = (each.sum(axis=0) for each in sums)
        centre = total / count
        scale = np.sqrt(np.maximum(squares / count - centre**2, 0)) + 1e-6 * np.abs(centre) + 1e-9
        reached, limits = np.array([lows.min(axis=0), highs.max(axis=0)]), simulator.model.limits
        ends = reached.clip(*limits)
        spans = np.outer([-1, 1], np.maximum(np.ptp(ends, axis=0), scale))

        def limited(margin: float) -> Lmssn:
            """A limit that the run has touched stays, as moving it would change the model."""
            moved = np.where(ends == reached, ends + margin * spans, limits)
            return replace(simulator.model, limits=moved).rescaled(centre, scale)

        splits = sum(len(network.local_models) - 1 for network in simulator.model.networks)
        model, deployed = limited(_EARLY_MARGIN if splits < _EARLY_SPLITS else self.margin), limited(self.margin)
        rescaled = Estimate(Simulator(model), (estimate.initial_states - centre) / scale, estimate.damping)

        threshold, measured = self._threshold(list(errors)), self._free_runs.measurements
        noise = Noise.of(list(errors), measured, threshold)
        initial_state = (initial_state - centre) / scale
        training_error = self._error([(each, record.weights) for each, record in zip(errors, records, strict=True)])
        scored = [(each, held.weights) for each, held in zip(held_errors, self.data.held_out, strict=False)]
        scored += self._validate(Simulator(deployed), initial_state, training_error)
        validation_error = self._error(scored) if any(weights.any() for _, weights in scored) else None
        state_range = (ends + _RANGE_TOLERANCE * spans - centre) / scale
        stage = Stage(deployed, initial_state, state_range, training_error, validation_error)
        return Assessed(rescaled, stage, noise, threshold, model, training_error)

    def _error(self, scored: list[tuple[Array, Array]]) -> float:
        """From weighted errors and their weights. Under a robust loss it is the RMS that their mean size suggests."""
        if self.options.loss == "squared":
            return float(np.sqrt(sum(np.vdot(e, e) for e, _ in scored) / sum(np.vdot(w, w) for _, w in scored)))
        return float(np.sqrt(np.pi / 2) * sum(np.abs(e).sum() for e, _ in scored) / sum(w.sum() for _, w in scored))

    def _validate(self, simulator: Simulator, guess: Array, error: float) -> list[tuple[Array, Array]]:
        """The errors and weights on each validation record, after its warm-up."""

        def run(index: int) -> tuple[Array, Array]:
            record = self.data.validation[index]
            start = warmup(record)
            outputs = simulator.simulate(record.inputs, fitted_state(simulator, record[:start], guess, error))[1]
            return record.errors(outputs)[start:], record.weights[start:]

        return self._validation_runs.each(run) if self._validation_runs else []

    def _threshold(self, errors: list[Array]) -> float:
        if self.options.loss == "squared":
            return np.inf
        sizes = np.abs(np.concatenate(errors))
        return _THRESHOLDS[self.options.loss] * 1.4826 * float(np.median(sizes[sizes > 0]))
