"""From a linear start to a trained model of a `Weighted` family."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmssn_train import limits
from lmssn_train.analysis.settling import is_sound
from lmssn_train.families import FAMILIES
from lmssn_train.families.weighted import LinearStart
from lmssn_train.job import Delays, Job, Outcome
from lmssn_train.model import Stage
from lmssn_train.race.starts import WORTHWHILE, Starts
from lmssn_train.traced.refinement import Refinement
from lmssn_train.training_data import SHORT_DATA, TrainingData

log = logging.getLogger("lmssn")

_RACE_ROUNDS, ROUNDS = 3, 100
_LINEAR_RUN = 20_000  # samples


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
        best, data = starts.linear(order, delays), job.divided.with_delays(delays)
        base, linear = starts.base(best, delays), best.unrefined or best
        inputs = np.vstack([record.inputs for record in data.thinned(_LINEAR_RUN).records])
        simulator = base.dynamics.with_matrix(linear.matrix).simulator()  # type: ignore[union-attr]
        change, output = np.vsplit(
            linear.matrix - np.eye(*linear.matrix.shape) * (np.arange(len(linear.matrix)) < order)[:, None], [order]
        )
        states = simulator.simulate(inputs, np.zeros(order))[0]
        start = LinearStart(change, output, inputs, states, np.random.default_rng(job.options.seed))
        models = list(FAMILIES[job.options.model].starts(start, job.options))
        models[0].check_weights()
        return cls(models, data, base, delays)

    def outcome(self, stage: Stage) -> Outcome:
        inputs = np.vstack([record.inputs for record in self.data.thinned(_LINEAR_RUN).records])
        return Outcome(stage, self.base, self.delays, sound=is_sound(stage, inputs))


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
