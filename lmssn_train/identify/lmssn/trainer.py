"""Train an LMSSN of a given structure, and assess it in a free run."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.assessment import Assessor
from lmssn_train.identify.lmssn.penalty import NEGLIGIBLE, prior
from lmssn_train.identify.options import FitOptions
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.estimate import Estimate
from lmssn_train.optimise.first_order import adam, quasi_newton
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.noise import Noise
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.lmssn import Simulator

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
        self._assessor = Assessor(data, workers, options.loss)

    def starting_from(self, model: Lmssn, guess: Array, error: float) -> Estimate[Simulator]:
        """Give each section the initial state that its first samples suggest."""
        simulator, sections = Simulator(model), self.objective.sections
        return Estimate(simulator, np.array([fitted_state(simulator, each[:100], guess, error) for each in sections]))

    def errors_on(self, size: Assessed, records: Sequence[Section]) -> list[Array]:
        simulator, guess = size.estimate.model, size.stage.initial_state
        states = (fitted_state(simulator, record[:100], guess, size.error) for record in records)
        return [
            record.errors(simulator.simulate(record.inputs, x.copy())[1])
            for record, x in zip(records, states, strict=True)
        ]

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
        simulator = estimate.model
        runs = self._assessor.run(simulator, estimate.initial_states[self._origins[:, 1] == 0])
        reached, centre, scale, limits = runs.reached, runs.centre, runs.scale, simulator.model.limits
        ends = reached.clip(*limits)
        spans = np.outer([-1, 1], np.maximum(np.ptp(ends, axis=0), scale))

        def limited(margin: float) -> Lmssn:
            """A limit that the run has touched stays, as moving it would change the model."""
            moved = np.where(ends == reached, ends + margin * spans, limits)
            return replace(simulator.model, limits=moved).rescaled(centre, scale)

        splits = simulator.model.n_splits
        model, deployed = limited(_EARLY_MARGIN if splits < _EARLY_SPLITS else self.margin), limited(self.margin)
        rescaled = Estimate(Simulator(model), (estimate.initial_states - centre) / scale, estimate.damping)

        threshold, initial_state = self._threshold(runs.errors), (runs.initial_state - centre) / scale
        noise = Noise.of(runs.errors, self._assessor.measurements, threshold)
        validation_error = self._assessor.validation_error(runs, Simulator(deployed), initial_state)
        state_range = (ends + _RANGE_TOLERANCE * spans - centre) / scale
        stage = Stage(deployed, initial_state, state_range, runs.error, validation_error)
        return Assessed(rescaled, stage, noise, threshold, model, runs.error)

    def _threshold(self, errors: list[Array]) -> float:
        if self.options.loss == "squared":
            return np.inf
        sizes = np.abs(np.concatenate(errors))
        return _THRESHOLDS[self.options.loss] * 1.4826 * float(np.median(sizes[sizes > 0]))
