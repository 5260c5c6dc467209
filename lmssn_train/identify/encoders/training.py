"""Train an encoder with its dynamics by Adam, finish the dynamics by Levenberg-Marquardt, and fit the encoder anew."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.training import TrainingData
from lmssn_train.families.programs import encoder_program
from lmssn_train.identify.encoders.sections import Joined, usable_starts
from lmssn_train.identify.job import Job, Outcome, neural_extra
from lmssn_train.identify.refinement import Refinement, for_training
from lmssn_train.identify.weighted import Beginning, trained_to_the_end
from lmssn_train.optimise.schedule import Schedule
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.traced import Traced

with neural_extra("a model with an encoder"):
    import jax

    from lmssn_train.identify.encoders.truncated import adam, truncated_error

log = logging.getLogger("lmssn")

_MOST_WORK = 3e11  # multiplications in one iteration of Levenberg-Marquardt; past that, Adam has all the time
_WORK_PER_SECOND = 3e8  # of a time limit, which must leave it some dozens of iterations
_ROUNDS = 20
_REGRESSED, _JUDGED = 20_000, 2048  # sections that least squares fits the encoder to, and that judge it


def identify(job: Job) -> Outcome:
    beginning = Beginning.of(job)
    [model], data = beginning.models, beginning.data
    trainer = _Trainer(job, data, model)
    refinement = Refinement(job, data, model := trainer.regressed(model) if job.options.start == "linear" else model)
    finishing = refinement.work() <= min(_MOST_WORK, _WORK_PER_SECOND * (job.options.time_limit or np.inf))
    with job.until(0.3 if finishing else 0.9):
        job.has_a_model()
        trainer.train(model, refinement)
    if not finishing:
        return beginning.outcome(refinement.finished(training=False))
    refinement.errors = [min(refinement.errors)]
    refinement.restart(refinement.dynamics, refinement.initial_states)
    stage = trained_to_the_end(job, refinement, 0.88)
    with job.until(0.97):
        stage = replace(stage, dynamics=trainer.regressed(stage.dynamics))
        stage = replace(stage, dynamics=trainer.with_tuned_encoder(stage.dynamics))
    return beginning.outcome(stage)


class _Trainer:
    def __init__(self, job: Job, data: TrainingData, model: Any) -> None:
        self.job, self.records = job, list(data.records)
        self.options = job.options.with_defaults(sequence=64, batch=128, steps=2000, learning_rate=0.003)
        self.length = max(2, min(self.options.sequence, max(map(len, data.records)) // 2))
        records = for_training(model, self.records)
        self.joined, self.starts = Joined.of(records), usable_starts(records, model.window, self.length)

    def train(self, model: Any, refinement: Refinement) -> None:
        """`refinement` keeps the weights that do best in a free run on held-out data."""
        options, error = self.options, truncated_error(model, self.length)
        schedule = Schedule(options.steps, options.learning_rate, self.job.deadline, _ROUNDS)
        rounds = adam(error, model.parameters, self.joined, self.starts, schedule, options.batch, options.seed)
        for parameters, loss in rounds:
            refinement.restart(model.with_parameters(parameters))
            schedule.gained(refinement.errors[-1] == (best := min(refinement.errors)))
            log.info("%3.0f %%: truncated error %.4g, best held out %.4g", 100 * schedule.done, loss, best)
        self.job.stopped = "time limit" if schedule.hurried else None

    def regressed(self, model: Any) -> Any:
        """With the last map of the encoder fitted by least squares to the states of a free run."""
        simulator, starts = (
            simulator_of(model),
            self._some(self.starts[self.starts < sum(map(len, self.records))], _REGRESSED),
        )
        first = (fitted_state(simulator, each[:100], np.zeros(model.order), 0.1) for each in self.records)
        runs = (simulator.simulate(each.inputs, state)[0] for each, state in zip(self.records, first, strict=True))
        states, past = np.vstack([*runs])[starts], np.hstack(self.joined.past(starts, model)).astype(float)
        units, columns = model.hidden_sizes("encoder")[-1], model.weights["encoder"].shape[1]
        showing = replace(model, weights=model.weights | {"encoder": np.eye(units, columns, past.shape[1])})
        hidden = Traced(showing, encoder_program).simulate(past, np.empty(0))[1]
        operands = np.column_stack([past, hidden, np.ones(len(past))])
        ridge = (1e-7 * len(past) + 1e-3 * columns / len(past) * columns) * np.eye(columns)
        solution = np.linalg.solve(operands.T @ operands + ridge, operands.T @ states).T
        return replace(model, weights=model.weights | {"encoder": solution})

    def with_tuned_encoder(self, model: Any) -> Any:
        """Adam on the encoder's weights alone."""
        error, parameters = truncated_error(model, self.length), model.parameters.astype(np.float32)
        own = np.flatnonzero(
            np.concatenate([[name.startswith("encoder")] * m.size for name, m in model.weights.items()])
        )

        def loss(weights: Any, data: Joined, starts: Any) -> Any:
            return error(jax.numpy.asarray(parameters).at[own].set(weights), data, starts)

        schedule = Schedule(self.options.steps, self.options.learning_rate, self.job.deadline, 5)
        tried = [parameters[own]]
        tried += [each for each, _ in adam(loss, tried[0], self.joined, self.starts, schedule, self.options.batch, 0)]
        judge, judged, best = jax.jit(loss), self._some(self.starts, _JUDGED), model.parameters
        errors = [float(judge(each.astype(np.float32), self.joined, judged)) for each in tried]
        log.info("truncated error with the final encoder: %.4g, before %.4g", np.nanmin(errors), errors[0])
        best[own] = tried[int(np.nanargmin(errors))]
        return model.with_parameters(best)

    @staticmethod
    def _some(starts: Array, count: int) -> Array:
        return starts[:: 1 + len(starts) // count]
