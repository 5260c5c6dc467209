"""From a linear start to a trained model of a `Weighted` family."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from time import monotonic
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.training import SHORT_DATA, TrainingData
from lmssn_train.families import FAMILIES
from lmssn_train.families.ssnn import Ssnn
from lmssn_train.families.weighted import LinearStart
from lmssn_train.identify.job import Delays, Job, Outcome
from lmssn_train.identify.lmssn.starts import WORTHWHILE, Starts
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.refinement import Refinement
from lmssn_train.model.identified import Stage
from lmssn_train.running.simulators import simulator_of

log = logging.getLogger("lmssn")

_RACE_ROUNDS, ROUNDS = 3, 100
_LINEAR_RUN = _PROBE_SAMPLES = 20_000
_CLEARLY = 0.9  # a higher order has to lower the error of the probe by this factor


@dataclass(frozen=True)
class Beginning:
    models: list[Any]  # with their first weights
    data: TrainingData  # with the dead times applied
    base: Stage
    delays: Delays

    @classmethod
    def of(cls, job: Job) -> "Beginning":
        log.info("fitting linear models")
        starts = Starts.of_linear_models(job, job.options.order)
        order, choices = starts.scan()
        delays = choices[0] if job.data.samples >= SHORT_DATA else job.given_delays
        family, data = FAMILIES[job.options.model], job.divided.with_delays(delays)
        start_of = partial(_linear_start, starts, delays, _some_inputs(data), job.options.seed)
        if job.options.order is None and "hidden" in family.KINDS[job.options.model]:  # polynomials grow too fast
            order = _nonlinear_order(job, starts, order, delays, start_of)
        base, start = start_of(order)
        models = list(family.starts(start, job.options))
        models[0].check_weights()
        return cls(models, data, base, delays)

    def outcome(self, stage: Stage) -> Outcome:
        return Outcome(stage, self.base, self.delays, sound=is_sound(stage, _some_inputs(self.data)))


def _some_inputs(data: TrainingData) -> Array:
    return np.vstack([record.inputs for record in data.thinned(_LINEAR_RUN).records])


def _linear_start(starts: Starts, delays: Delays, inputs: Array, seed: int, order: int) -> tuple[Stage, LinearStart]:
    """The linear model to fall back on, and the one to start from."""
    best = starts.linear(order, delays)
    base, matrix = starts.base(best, delays), (best.unrefined or best).matrix
    states = simulator_of(base.dynamics.with_matrix(matrix)).simulate(inputs, np.zeros(order))[0]  # type: ignore[union-attr]
    change = matrix[:order] - np.eye(order, matrix.shape[1])
    return base, LinearStart(change, matrix[order:], inputs, states, np.random.default_rng(seed))


def _nonlinear_order(
    job: Job, starts: Starts, order: int, delays: Delays, start_of: Callable[[int], tuple[Stage, LinearStart]]
) -> int:
    """A state that only acts nonlinearly, as on a gain, escapes the linear models. A small network shows its worth."""
    data, options = starts.data.with_delays(delays).thinned(_PROBE_SAMPLES), FitOptions(model="ssnn", hidden=(8,))

    def error(order: int) -> float:
        model = next(Ssnn.starts(start_of(order)[1], options))
        probe = Refinement(job, data, model)
        probe.run(_RACE_ROUNDS)
        log.info("trying order %d: error %.4g", order, min(probe.errors))
        return min(probe.errors)

    deadline, errors = job.began + 0.25 * (job.options.time_limit or np.inf), dict[int, float]()
    for higher in count(order):
        if higher > order + 2 or not starts.allows(higher) or monotonic() > deadline:
            break
        errors[higher] = error(higher)
        order = higher if errors[higher] < _CLEARLY * errors[order] else order
    return order


def identify(job: Job) -> Outcome:
    """Race the family's starts, and train the best until the held-out error has levelled off."""
    beginning, entrants = Beginning.of(job), list[Refinement]()
    with job.until(0.4):
        for model in beginning.models:
            limits.check("parameters", model.n_parameters, limits.PARAMETERS)
            entrants.append(Refinement(job, beginning.data, model))
            job.has_a_model()
            entrants[-1].run(_RACE_ROUNDS)
    winner = min(entrants, key=lambda each: min(each.errors) * (WORTHWHILE if each is entrants[0] else 1))
    return beginning.outcome(trained_to_the_end(job, winner, 1.0))


def trained_to_the_end(job: Job, refinement: Refinement, share: float) -> Stage:
    """Within that share of the time limit."""
    with job.until(0.9 * share):
        refinement.run(ROUNDS)
    with job.until(share):
        return refinement.finished(training=True)
    return refinement.finished(training=False)
