"""Train an LMSSN of a given structure, and assess it in a free run."""

from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.training import TrainingData
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.assessment import Assessor, Errors
from lmssn_train.identify.lmssn.penalty import NEGLIGIBLE, prior, stiffness
from lmssn_train.identify.options import FitOptions
from lmssn_train.model.identified import Stage
from lmssn_train.model.ranges import state_ranges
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
RANGE_TOLERANCE = 0.01  # so that a state that rests at the end of its range does not flicker across it
# The first splits reshape the states. A tight limit would then become a nonlinearity that training cannot move.
_EARLY_SPLITS, _EARLY_MARGIN = 3, 10.0
_DIVERGED = 1e12


@dataclass(frozen=True)
class Assessed:
    """An estimate whose states have zero mean and unit variance, with what a free run shows of it."""

    estimate: Estimate[Simulator]
    stage: Stage
    noise: Noise
    stiffness: Array  # of each equation: a factor on the penalty that holds its local models together
    threshold: float  # where a robust loss turns linear
    model: Lmssn  # the stage's, with the limits of training
    error: float  # in training, without drift
    typical: Errors | None  # on held-out data

    @property
    def held_out_error(self) -> float:
        """The typical one, without drift; if nothing is held out, that of training."""
        return self.typical.without_drift if self.typical else self.error


class Trainer:
    def __init__(self, data: TrainingData, options: FitOptions, workers: Workers, margin: float = STATE_MARGIN) -> None:
        self.data = data
        self.options = options
        self.workers = workers
        self.margin = margin
        sections, self._origins = data.sections(options.shooting)
        self.objective = Objective(sections, workers)
        self._assessor = Assessor(data, workers, options.loss)

    def on(self, data: TrainingData) -> "Trainer":
        return Trainer(data, self.options, self.workers, self.margin)

    def starting_from(self, model: Lmssn, guess: Array, error: float) -> Estimate[Simulator]:
        """Give each section the initial state that its first samples suggest."""
        simulator, sections = Simulator(model), self.objective.sections
        return Estimate(simulator, np.array([fitted_state(simulator, each[:100], guess, error) for each in sections]))

    def starting_from_linear(self, model: Lmssn) -> Estimate[Simulator]:
        """For a linear model, one step of Gauss-Newton gives the initial states of all sections."""
        simulator = Simulator(model)
        states: Array = np.zeros((len(self.objective.sections), model.order))
        system = self.objective.normal_equations(simulator, states)
        if np.abs(system.state_curvature).max() < _DIVERGED:
            curvature = system.state_curvature + 0.1 * np.eye(model.order)
            states = np.linalg.solve(curvature, system.state_gradient[..., None])[..., 0]
        return Estimate(simulator, states)

    def first_states(self, estimate: Estimate[Simulator]) -> Array:
        """Of each record."""
        return estimate.initial_states[self._origins[:, 1] == 0]

    def train(
        self, estimate: Estimate[Simulator], before: Assessed, iterations: int, tolerance: float = 0.0
    ) -> Estimate[Simulator]:
        """The residuals of the model `before` set the weight of the penalty."""
        self.objective.threshold = before.threshold
        penalty = prior(self.objective, estimate, before.noise, before.stiffness, self.options)
        trained = _OPTIMISERS[self.options.optimiser](self.objective, estimate, penalty, iterations, tolerance)
        if self.options.l1:
            weights = trained.model.parameters
            return replace(trained, model=trained.model.with_parameters(weights * (np.abs(weights) > NEGLIGIBLE)))
        return trained

    def assess(self, estimate: Estimate[Simulator]) -> Assessed:
        model = estimate.model.model
        runs = self._assessor.run(estimate.model, self.first_states(estimate))

        def standardised(states: Array) -> Array:
            return (states - runs.centre) / runs.scale

        def limited(margin: float) -> tuple[Lmssn, Array]:
            limits, state_range = state_ranges(runs.reached, model.limits, margin, RANGE_TOLERANCE, runs.scale)
            return replace(model, limits=limits).rescaled(runs.centre, runs.scale), standardised(state_range)

        deployed, state_range = limited(self.margin)
        in_training = limited(_EARLY_MARGIN)[0] if model.n_splits < _EARLY_SPLITS else deployed
        initial_state = standardised(runs.initial_state)
        held_out = self._assessor.held_out(runs, Simulator(deployed), initial_state)
        validation_error = self._assessor.errors(held_out).whole if held_out else None
        threshold = self._threshold(runs.errors)
        return Assessed(
            estimate=Estimate(Simulator(in_training), standardised(estimate.initial_states), estimate.damping),
            stage=Stage(deployed, initial_state, state_range, runs.error, validation_error),
            noise=Noise.of(runs.errors, self._assessor.measurements, threshold),
            stiffness=stiffness(runs.pace, model.n_outputs),
            threshold=threshold,
            model=in_training,
            error=runs.error_without_drift,
            typical=self._assessor.typical_errors(held_out) if held_out else None,
        )

    def _threshold(self, errors: list[Array]) -> float:
        if self.options.loss == "squared":
            return np.inf
        sizes = np.abs(np.concatenate(errors))
        return _THRESHOLDS[self.options.loss] * 1.4826 * float(np.median(sizes[sizes > 0]))
