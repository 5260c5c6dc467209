"""Train a recurrent network by Adam on mini-batches of sequences."""

import logging
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lmssn_codegen.errors import CheckError
from lmssn_train.data.section import Section
from lmssn_train.data.training import WARMUP, TrainingData
from lmssn_train.families.recurrent import Layer
from lmssn_train.identify.job import Job
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.recurrent.finishing import finish
from lmssn_train.identify.recurrent.unrolled import Weights, first_layers, run, with_weights
from lmssn_train.identify.recurrent.windows import Windows
from lmssn_train.model import ranges
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.schedule import Schedule

log = logging.getLogger("lmssn")

_TRAINING_SHARE = 0.92  # of a time limit
_LONG_RUN, _LONG_BURN_IN = 4096, 512
_WEIGHT_DECAY = 0.1


class _Progress(NamedTuple):
    weights: Weights
    starts: Any  # (windows + 1, order): the state that each window starts from
    moments: Any
    average: Weights  # of the recent weights; it is free of the jitter of single steps


class _Best:
    """Early stopping: the weights that have done best on the held-out data."""

    def __init__(self, layers: Sequence[Layer], data: TrainingData) -> None:
        self.layers, self.error = layers, np.inf
        self.assess = jax.jit(partial(_assess, layers))
        self._held = _long_windows([*data.held_out, *data.validation])

    def offer(self, weights: Weights) -> bool:
        error = float(self.assess(_as_arrays(weights), self._held)[0])
        if better := error < self.error:
            self.layers, self.error = with_weights(self.layers, weights), error
        return better


def train(job: Job) -> Stage:
    """Return the network that did best on the held-out data."""
    data = job.divided.with_delays(job.given_delays)
    options = job.options.with_defaults(sequence=96, batch=32, steps=6000, learning_rate=0.01)
    layers = first_layers(options, *map(len, job.names))
    ranges.unbounded(layers).check_weights()
    best = _Best(layers, data)
    with job.until(_TRAINING_SHARE):
        _adam(job, data, options, best)
        finish(best.layers, data, job.workers, best.error, best.offer)
    if best.error == np.inf:
        raise CheckError("the network diverges; try a lower learning_rate, or tanh in place of relu")
    error, ends = best.assess(_as_arrays([list(layer.maps) for layer in best.layers]), _long_windows(data.records))
    network = ranges.unbounded(best.layers)
    return ranges.staged(network, np.zeros(network.order), np.array(ends), (float(error), best.error))


def _adam(job: Job, data: TrainingData, options: Any, best: _Best) -> None:
    layers, longest = best.layers, max(map(len, data.records))
    windows = Windows.of(
        data.records, min(options.sequence, longest), min(options.burn_in, longest // 4), options.burn_in
    )
    count, on_device = len(windows.inputs), jax.device_put(windows)
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))
    weights = _as_arrays([list(layer.maps) for layer in layers])
    starts = jnp.zeros((count + 1, sum(layer.order for layer in layers)))
    progress = _Progress(weights, starts, optimiser.init(_trained(options, weights, starts)), weights)
    one_round = jax.jit(partial(_round, layers, options, optimiser))

    schedule = Schedule(options.steps, options.learning_rate, job.deadline)
    random, steps, batch = np.random.default_rng(options.seed), schedule.steps, min(options.batch, count)
    for rates in schedule:
        epochs = [random.permutation(count) for _ in range(-(-steps * batch // count))]
        batches = np.concatenate(epochs)[: steps * batch].reshape(steps, batch)
        progress, loss = one_round(on_device, progress, batches, rates)
        schedule.gained(best.offer(progress.average))
        job.has_a_model()
        log.info("%3.0f %%: training error %.4g, best held out %.4g", 100 * schedule.done, loss**0.5, best.error)
    job.stopped = "time limit" if schedule.hurried else None


def _as_arrays(weights: Weights) -> Weights:
    return jax.tree.map(partial(jnp.asarray, dtype=jnp.float32), weights)


def _trained(options: FitOptions, weights: Weights, starts: Any) -> tuple[Weights, Any]:
    return weights, starts if options.initial_states == "trained" else None


def _long_windows(records: Sequence[Section]) -> Windows:
    """For free runs. A long record is cut into overlapping runs, as many of them side by side are much faster."""
    longest = max(map(len, records))
    return Windows.of(records, min(_LONG_RUN, longest), _LONG_BURN_IN * (longest > _LONG_RUN), first=WARMUP)


def _assess(layers: Sequence[Layer], weights: Weights, windows: Windows) -> tuple[Any, Any]:
    """The RMS error, and the least and largest states."""
    order = sum(layer.order for layer in layers)

    def one(window: tuple[Any, ...]) -> tuple[Any, Any, Any]:
        inputs, outputs, scored = window
        states, simulated = run(layers, weights, jnp.zeros((1, order)), inputs[None])
        return jnp.sum(((outputs - simulated[0]) * scored) ** 2), states[0].min(axis=0), states[0].max(axis=0)

    squares, low, high = jax.lax.map(one, windows[:3], batch_size=min(32, len(windows.inputs)))
    return jnp.sqrt(squares.sum() / jnp.sum(windows.weights**2)), (low.min(axis=0), high.max(axis=0))


def _round(
    layers: Sequence[Layer], options: Any, optimiser: Any, windows: Windows, progress: _Progress, *plan: Any
) -> tuple[_Progress, Any]:
    """One step of Adam for each batch and rate of the `plan`."""
    length = min(options.sequence, windows.inputs.shape[1])

    def loss(variables: tuple[Weights, Any], batch: Any) -> tuple[Any, Any]:
        weights, starts = variables
        states, simulated = run(layers, weights, starts[batch], windows.inputs[batch])
        scored = windows.weights[batch]
        mean_square = jnp.sum(((windows.outputs[batch] - simulated) * scored) ** 2) / (jnp.sum(scored**2) + 1e-9)
        return jnp.sqrt(mean_square + 1e-12), states[:, length - 1]

    def one(progress: _Progress, step: tuple[Any, Any]) -> tuple[_Progress, Any]:
        (batch, rate), (weights, starts, moments, average) = step, progress
        (error, ends), (gradient, of_starts) = jax.value_and_grad(loss, has_aux=True)((weights, starts), batch)
        gradients = jax.tree.map(jnp.nan_to_num, _trained(options, gradient, of_starts))
        (change, of_starts), moments = optimiser.update(gradients, moments)
        weights = jax.tree.map(lambda w, dw: w - rate * (dw + options.ridge * _WEIGHT_DECAY * w), weights, change)
        starts = starts if of_starts is None else starts - rate * of_starts
        if options.initial_states == "handed-over":
            starts = starts.at[windows.successor[batch]].set(jnp.nan_to_num(ends).clip(-1e3, 1e3))
        average = optax.incremental_update(weights, average, 1 / len(plan[0]))
        return _Progress(weights, starts, moments, average), error**2

    progress, losses = jax.lax.scan(one, progress, plan)
    return progress, losses.mean()
