"""Train an encoder with its dynamics by Adam, finish the dynamics by Levenberg-Marquardt, and fit the encoder anew."""

import logging
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.training import TrainingData
from lmssn_train.families import Dynamics
from lmssn_train.families.encoded import Encoded
from lmssn_train.identify.job import Job
from lmssn_train.identify.refinement import EFFORT, Refinement, for_training
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.adam import Schedule
from lmssn_train.optimise.minibatch import Loss, adam_rounds, encoded_error
from lmssn_train.optimise.windows import Windows
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import simulator_of

log = logging.getLogger("lmssn")

_SEQUENCE, _BATCH, _STEPS, _RATE = 64, 128, 2000, 0.003  # the defaults of the options
_MOST_WORK = 3e11  # multiplications in one iteration of Levenberg-Marquardt; past that, Adam has all the time
_WORK_PER_SECOND = 3e8  # of a time limit, which must leave it some dozens of iterations
_ROUNDS, _ENCODER_ROUNDS = 20, 5
_REGRESSED, _JUDGED = 20_000, 2048  # windows that least squares fits the encoder to, and that judge it


def trained(job: Job, data: TrainingData, model: Encoded) -> tuple[Stage, dict[int, Stage]]:
    """Returns the `stage` and `unseen` of an `Outcome`."""
    trainer = _Trainer(job, data, model)
    if job.options.start == "linear":
        model = trainer.with_regressed_encoder(model)
    refinement = Refinement(job, data, model)
    finishing = refinement.work <= min(_MOST_WORK, _WORK_PER_SECOND * (job.options.time_limit or np.inf))
    with job.until(0.3 if finishing else 0.9):
        job.has_a_model()
        trainer.train(model, refinement)
    if not finishing:
        return refinement.on_all_data(training=False), refinement.unseen
    stage = refinement.trained_to_the_end(0.88)
    assert isinstance(stage.dynamics, Encoded)
    model = stage.dynamics
    with job.until(0.97):
        model = trainer.with_regressed_encoder(model)
        model = trainer.with_tuned_encoder(model)
    return replace(stage, dynamics=cast(Dynamics, model)), refinement.unseen


class _Trainer:
    def __init__(self, job: Job, data: TrainingData, model: Encoded) -> None:
        self.job = job
        self.records = data.records
        self.length = max(2, min(job.options.sequence or _SEQUENCE, max(map(len, data.records)) // 2))
        self.windows = Windows.overlapping(for_training(model, data.records), model.window, self.length)

    def train(self, model: Encoded, refinement: Refinement[Encoded]) -> None:
        """`refinement` keeps the weights that do best in a free run on held-out data."""
        schedule = self._schedule(_ROUNDS)
        for parameters in self._adam(self._loss(model, np.arange(model.n_parameters)), model.parameters, schedule):
            schedule.gained(refinement.offer(model.with_parameters(parameters)))
            log.info("%3.0f %%: best held-out error %.4g", 100 * schedule.done, refinement.error)
        if schedule.hurried:
            self.job.stopped = "time limit"

    def with_regressed_encoder(self, model: Encoded) -> Encoded:
        """With the last map of the encoder fitted by least squares to the states of a free run."""
        simulator = simulator_of(model)
        runs = []
        for record in self.records:
            state = fitted_state(simulator, record[:100], np.zeros(model.order), 0.1)
            runs.append(simulator.simulate(record.inputs, state)[0])
        states = np.vstack(runs)
        count = int(np.sum(self.windows.first < len(states)))  # a noise model has each record twice
        batch = _spread(count, _REGRESSED)
        past = hidden = np.vstack(self.windows.past(batch, model.window, model.n_inputs)).T.astype(float)
        for layer in range(1, len(model.hidden_sizes("encoder")) + 1):
            matrix = model.weights[f"encoder_hidden{layer}"]
            hidden = np.tanh(hidden @ matrix[:, :-1].T + matrix[:, -1])
        operands = np.column_stack([past, hidden, np.ones(len(past))])
        rows, columns = operands.shape
        ridge = (1e-7 * rows + 1e-3 * columns**2 / rows) * np.eye(columns)
        solution = np.linalg.solve(operands.T @ operands + ridge, operands.T @ states[self.windows.first[batch]])
        return model.with_weights(model.weights | {"encoder": solution.T})

    def with_tuned_encoder(self, model: Encoded) -> Encoded:
        """Adam on the encoder's weights alone."""
        own = np.concatenate([where.ravel() for name, where in model.positions.items() if name.startswith("encoder")])
        loss = self._loss(model, own)
        parameters = model.parameters
        tried = [parameters[own], *self._adam(loss, parameters[own], self._schedule(_ENCODER_ROUNDS))]
        judge = jax.jit(loss)
        errors = [judge(each, self.windows, _spread(len(self.windows.first), _JUDGED), None)[0] for each in tried]
        log.info("truncated error with the final encoder: %.4g, before %.4g", np.nanmin(errors), errors[0])
        parameters[own] = tried[np.nanargmin(errors)]
        return model.with_parameters(parameters)

    def _loss(self, model: Encoded, positions: Array) -> Loss[Array]:
        """As a function of the parameters at these positions."""

        def loss(values: Array, windows: Windows, batch: Array, _: None) -> tuple[jax.Array, None]:
            parameters = jnp.asarray(model.parameters).at[positions].set(values, unique_indices=True)
            return encoded_error(model, parameters, windows, batch, self.length), None

        return loss

    def _schedule(self, rounds: int) -> Schedule:
        options = self.job.options
        steps = options.steps or round(_STEPS * EFFORT[options.effort])
        return Schedule(steps, options.learning_rate or _RATE, self.job.deadline, rounds)

    def _adam(self, loss: Loss[Array], start: Array, schedule: Schedule) -> Iterator[Array]:
        options = self.job.options
        count = len(self.windows.first)
        return adam_rounds(
            loss, start, self.windows, schedule, count=count, batch=options.batch or _BATCH, seed=options.seed
        )


def _spread(count: int, most: int) -> Array:
    """Evenly spread numbers below `count`."""
    return np.arange(0, count, 1 + count // most)
