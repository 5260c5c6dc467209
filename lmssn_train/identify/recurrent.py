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
from lmssn_train.identify.options import FitOptions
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


def identify(job: Job) -> Outcome:
    base = fallback(job)
    data = job.divided.with_delays(job.given_delays)
    network = first_weights.recurrent(cast(Kind, job.options.model), job.options, *map(len, job.names))
    network.check_weights()
    refinement = Refinement(job, data, _best_of_adam(job, data, network), from_rest=True)
    if refinement.work <= _MOST_WORK:
        stage = refinement.trained_to_the_end(1.0, _FINISHING_ROUNDS, patience=1)
    else:
        stage = refinement.on_all_data(training=False)
    return Outcome(stage, base, job.given_delays, unseen=refinement.unseen)


def _best_of_adam(job: Job, data: TrainingData, network: Recurrent) -> Recurrent:
    """With the weights that did best on the held-out data."""
    options = job.options
    held_out_error = _judge(network, data)
    best = network.parameters
    lowest = np.inf
    with job.until(0.85):
        steps = options.steps or round(_STEPS * EFFORT[options.effort])
        schedule = Schedule(steps, options.learning_rate or _RATE, job.deadline, _ROUNDS)
        for parameters in _adam(network, data, options, schedule):
            error = held_out_error(parameters)
            schedule.gained(error < lowest)
            if error < lowest:
                best = parameters
                lowest = error
            job.has_a_model()
            log.info("%3.0f %%: best held-out error %.4g", 100 * schedule.done, lowest)
        if schedule.hurried:
            job.stopped = "time limit"
    if lowest == np.inf:
        raise CheckError("the network diverges; try a lower learning_rate, or tanh in place of relu")
    return network.with_parameters(best)


def _judge(network: Recurrent, data: TrainingData) -> Callable[[Array], float]:
    """A long record is cut into overlapping runs, as many of them side by side are much faster."""
    records = [*data.held_out, *data.validation]
    longest = max(map(len, records))
    burn_in = _LONG_BURN_IN if longest > _LONG_RUN else min(WARMUP, longest // 4)
    length = min(_LONG_RUN, longest - burn_in)
    windows = jax.device_put(Windows.consecutive(records, length, burn_in))
    count = len(windows.first)

    @jax.jit
    def error(parameters: jax.Array, windows: Windows) -> jax.Array:
        states = jnp.zeros((network.order, count))
        return window_error(network, parameters, states, windows, np.arange(count), burn_in + length)[0]

    return lambda parameters: float(error(parameters, windows))


def _adam(network: Recurrent, data: TrainingData, options: FitOptions, schedule: Schedule) -> Iterator[Array]:
    """Each window starts from a state of its own: zero, a trained one, or where the window before it got to."""
    longest = max(map(len, data.records))
    length = min(options.sequence or _SEQUENCE, longest)
    burn_in = min(options.burn_in, longest // 4)
    windows = Windows.consecutive(data.records, length, burn_in)
    count = len(windows.first)
    successors = jnp.asarray(windows.successors(length))
    at_rest = np.zeros((count + 1, network.order), np.float32)  # the last row takes the ends of the records

    def loss(
        trained: dict[str, Array], windows: Windows, batch: Array, handed: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        states = trained.get("states", handed)[batch].T
        parameters = jnp.asarray(trained["parameters"])
        error, following = window_error(network, parameters, jnp.asarray(states), windows, batch, burn_in + length)
        if options.initial_states == "handed-over":
            handed = handed.at[successors[batch]].set(jnp.nan_to_num(following[length - 1].T))
        return error, handed

    start = {"parameters": network.parameters}
    if options.initial_states == "trained":
        start["states"] = at_rest
    batch = options.batch or _BATCH
    decay = options.ridge * _WEIGHT_DECAY
    rounds = adam_rounds(
        loss, start, windows, schedule, count=count, batch=batch, seed=options.seed, decay=decay, carried=at_rest
    )
    return (trained["parameters"] for trained in rounds)
