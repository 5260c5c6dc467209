"""Train a recurrent network by Adam on mini-batches of sequences, and finish a small one by Levenberg-Marquardt."""

import logging
from collections.abc import Callable, Iterator
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError
from lmssn_train.data.training import WARMUP, TrainingData
from lmssn_train.families.recurrent import Kind, Recurrent
from lmssn_train.identify import first_weights
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.lmssn.starts import fallback
from lmssn_train.identify.refinement import EFFORT, Refinement
from lmssn_train.optimise.adam import Schedule
from lmssn_train.optimise.minibatch import adam_rounds, window_error
from lmssn_train.optimise.windows import Windows

log = logging.getLogger("lmssn")

_SEQUENCE, _BATCH, _STEPS, _RATE = 96, 32, 6000, 0.01  # the defaults of the options
_ROUNDS = 40
_WEIGHT_DECAY = 0.1
_LONG_RUN, _LONG_BURN_IN = 4096, 512
_MOST_WORK = 1e10  # multiplications in one iteration of Levenberg-Marquardt; past that, Adam makes better use of time
_FINISHING_ROUNDS = 8

Trained = dict[str, Array]  # "parameters", and "states" or "encoder" where the first states are trained too


def identify(job: Job) -> Outcome:
    base = fallback(job)
    data = job.divided.with_delays(job.given_delays)
    network = first_weights.recurrent(cast(Kind, job.options.model), job.options, *map(len, job.names))
    network.check_weights()
    trainer = _Trainer(job, data, network)
    refinement = Refinement(job, data, trainer.best_network(), from_rest=not trainer.encodes)
    if refinement.work <= _MOST_WORK:
        stage = refinement.trained_to_the_end(1.0, _FINISHING_ROUNDS, patience=1)
    else:
        stage = refinement.on_all_data(training=False)
    return Outcome(stage, base, job.given_delays, unseen=refinement.unseen)


class _Trainer:
    """A window starts from zero, from a trained state, or from where the window before it got to.

    Records of a single window have none before them and no time to forget a wrong state. An affine encoder then gives
    it from the first sample, which unlike a free state for each record cannot stand in for the dynamics.
    """

    def __init__(self, job: Job, data: TrainingData, network: Recurrent) -> None:
        self.job = job
        self.data = data
        self.network = network
        longest = max(map(len, data.records))
        self.length = min(job.options.sequence or _SEQUENCE, longest)
        self.burn_in = min(job.options.burn_in, longest // 4)
        self.windows = Windows.consecutive(data.records, self.length, self.burn_in)
        self.successors = self.windows.successors(self.length)
        self.hands_over = job.options.initial_states == "handed-over"
        self.encodes = self.hands_over and np.mean(self.successors == len(self.successors)) > 0.9

    def best_network(self) -> Recurrent:
        """With the weights that did best on the held-out data."""
        job, options = self.job, self.job.options
        held_out_error = self._judge()
        lowest = np.inf
        with job.until(0.85):
            steps = options.steps or round(_STEPS * EFFORT[options.effort])
            schedule = Schedule(steps, options.learning_rate or _RATE, job.deadline, _ROUNDS)
            for trained in self._adam(schedule):
                error = held_out_error(trained)
                schedule.gained(error < lowest)
                if error < lowest:
                    best = trained["parameters"]
                    lowest = error
                job.has_a_model()
                log.info("%3.0f %%: best held-out error %.4g", 100 * schedule.done, lowest)
            if schedule.hurried:
                job.stopped = "time limit"
        if lowest == np.inf:
            raise CheckError("the network diverges; try a lower learning_rate, or tanh in place of relu")
        return self.network.with_parameters(best)

    def _adam(self, schedule: Schedule) -> Iterator[Trained]:
        options, network = self.job.options, self.network
        count = len(self.successors)
        at_rest = np.zeros((count + 1, network.order), np.float32)  # the last row takes the ends of the records
        start = {"parameters": network.parameters}
        if options.initial_states == "trained":
            start["states"] = at_rest
        if self.encodes:
            start["encoder"] = np.zeros((network.order, network.n_inputs + network.n_outputs + 1))

        def loss(trained: Trained, windows: Windows, batch: Array, handed: jax.Array) -> tuple[jax.Array, jax.Array]:
            states = jnp.asarray(trained.get("states", handed))[batch].T
            error, following = self._error(trained, states, windows, batch, self.burn_in + self.length)
            if self.hands_over:
                handed = handed.at[jnp.asarray(self.successors)[batch]].set(following[self.length - 1].T)
            return error, handed

        return adam_rounds(
            loss,
            start,
            self.windows,
            schedule,
            count=count,
            batch=options.batch or _BATCH,
            seed=options.seed,
            decay=options.ridge * _WEIGHT_DECAY,
            carried=at_rest,
        )

    def _judge(self) -> Callable[[Trained], float]:
        """A long record is cut into overlapping runs, as many of them side by side are much faster."""
        records = [*self.data.held_out, *self.data.validation]
        longest = max(map(len, records))
        burn_in = _LONG_BURN_IN if longest > _LONG_RUN else min(WARMUP, longest // 4)
        length = min(_LONG_RUN, longest - burn_in)
        windows = jax.device_put(Windows.consecutive(records, length, burn_in))
        batch = np.arange(len(windows.first))

        @jax.jit
        def error(trained: Trained, windows: Windows) -> jax.Array:
            states = jnp.zeros((self.network.order, len(batch)))
            return self._error(trained, states, windows, batch, burn_in + length)[0]

        return lambda trained: float(error(trained, windows))

    def _error(
        self, trained: Trained, states: jax.Array, windows: Windows, batch: Array, samples: int
    ) -> tuple[jax.Array, jax.Array]:
        if self.encodes:
            inputs, outputs, _ = windows.samples(batch, 1)
            states = jnp.dot(trained["encoder"], jnp.vstack([inputs[0], outputs[0], jnp.ones(len(batch))]))
        return window_error(self.network, jnp.asarray(trained["parameters"]), states, windows, batch, samples)
