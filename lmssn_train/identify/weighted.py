"""From the best linear approximation to a trained model of a `Weighted` family."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from time import monotonic

import numpy as np

from lmssn_train import limits
from lmssn_train.data.training import SHORT_DATA, TrainingData
from lmssn_train.families.encoded import Encoded
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.weighted import Weighted
from lmssn_train.identify import first_weights
from lmssn_train.identify.first_weights import LinearApproximation
from lmssn_train.identify.job import Delays, Job, Outcome, neural_extra
from lmssn_train.identify.lmssn.starts import WORTHWHILE, LinearFits
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.refinement import Refinement
from lmssn_train.model.identified import Stage
from lmssn_train.running.simulators import simulator_of

log = logging.getLogger("lmssn")

_RACE_ROUNDS = 3
_SAMPLES = 20_000  # of the order probe
_SAMPLES_PER_STATE = 20  # in a record; with fewer, its initial state hides errors and only the probe can add states
_CLEARLY = 0.9  # a higher order has to lower the error of the probe by this factor


@dataclass(frozen=True)
class FromLinear:
    """The trainer of a family whose untrained models follow from the best linear approximation."""

    untrained: Callable[[LinearApproximation, FitOptions], Sequence[Weighted]]
    probes_order: bool = False  # it can afford more states than the linear model needs

    def __call__(self, job: Job) -> Outcome:
        log.info("fitting linear models")
        fits = LinearFits.of_linear_models(job, job.options.order)
        order, choices = fits.scan()
        delays = choices[0] if job.data.samples >= SHORT_DATA else job.given_delays
        if job.options.order is None:
            trusted = max(1, job.data.samples // len(job.data.records) // _SAMPLES_PER_STATE)
            if self.probes_order or order > trusted:
                order = _nonlinear_order(job, fits, min(order, trusted), delays)
        base, linear = _linear_models(fits, order, delays)
        models = self.untrained(linear, job.options)
        models[0].check_weights()
        data = job.divided.with_delays(delays)
        if isinstance(models[0], Encoded):
            with neural_extra("a model with an encoder"):
                from lmssn_train.identify import encoders
            stage, unseen = encoders.trained(job, data, models[0])
        else:
            winner = _raced(job, data, models)
            stage = winner.trained_to_the_end(1.0)
            unseen = winner.unseen
        return Outcome(stage, base, delays, unseen=unseen)


def _linear_models(fits: LinearFits, order: int, delays: Delays) -> tuple[Stage, LinearApproximation]:
    """The one to fall back on, and the one to start from."""
    best = fits.linear(order, delays)
    base = fits.base(best, delays)
    assert isinstance(base.dynamics, Lmssn)
    matrix = (best.unrefined or best).matrix
    inputs = fits.data.with_delays(delays).some_inputs()
    states = simulator_of(base.dynamics.with_matrix(matrix)).simulate(inputs, np.zeros(order))[0]
    change = matrix[:order] - np.eye(order, matrix.shape[1])
    return base, LinearApproximation(change, matrix[order:], inputs, states, max(map(len, fits.data.records)))


def _nonlinear_order(job: Job, fits: LinearFits, order: int, delays: Delays) -> int:
    """A state that only acts nonlinearly, as on a gain, escapes the linear models. A small network shows its worth."""
    data = fits.data.with_delays(delays).thinned(_SAMPLES)
    options = FitOptions(model="ssnn", hidden=(8,), seed=job.options.seed)
    deadline = job.began + 0.25 * (job.options.time_limit or np.inf)
    lowest = np.inf
    tried = order
    while tried <= order + 2 and fits.allows(tried) and monotonic() < deadline:
        probe = Refinement(job, data, first_weights.ssnn(_linear_models(fits, tried, delays)[1], options)[0])
        probe.run(_RACE_ROUNDS)
        log.info("trying order %d: error %.4g", tried, probe.error)
        if probe.error < _CLEARLY * lowest:
            order = tried
            lowest = probe.error
        tried += 1
    return order


def _raced(job: Job, data: TrainingData, models: Sequence[Weighted]) -> Refinement[Weighted]:
    """Train each briefly, and return the best."""
    entrants = []
    with job.until(0.4):
        for model in models:
            limits.check("parameters", model.n_parameters, limits.PARAMETERS)
            entrants.append(Refinement(job, data, model))
            job.has_a_model()
            entrants[-1].run(_RACE_ROUNDS)
    best = min(entrants, key=lambda each: each.error)
    return best if best.error < WORTHWHILE * entrants[0].error else entrants[0]
