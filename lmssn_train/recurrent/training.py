"""Train a recurrent network by Adam on mini-batches of sequences."""

import logging
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lmssn_codegen.arrays import Array
from lmssn_train.model import Stage
from lmssn_train.optimise.objective import Section
from lmssn_train.options import FitOptions
from lmssn_train.recurrent import ranges
from lmssn_train.recurrent.network import Layer
from lmssn_train.recurrent.unrolled import Weights, first_layers, run, with_weights
from lmssn_train.recurrent.windows import Windows
from lmssn_train.training_data import WARMUP, TrainingData

log = logging.getLogger("lmssn")

_ROUNDS = 40  # each ends with a validation
_PATIENCE = 12  # rounds without a gain, after which the rate falls to zero within `_LAST_ROUNDS`
_LAST_ROUNDS = 4
_WARMUP, _DECAY = 0.02, 0.5  # the shares of the training in which the rate rises, and falls
_LONG_RUN, _LONG_BURN_IN = 4096, 512
_DECAY_OF_WEIGHTS, _B2 = 0.01, 0.99


class _Progress(NamedTuple):
    weights: Weights
    starts: Any  # (windows + 1, order): the state that each window starts from
    moments: Any


def train(data: TrainingData, options: FitOptions, deadline: float) -> tuple[Stage, str | None]:
    """Return the network that did best on the held-out data, and why training ended early, if it did."""
    first = data.records[0]
    layers = first_layers(options, first.inputs.shape[1], first.outputs.shape[1])
    network = ranges.unbounded(layers)
    network.check_weights()
    longest = max(map(len, data.records))
    windows = Windows.of(data.records, min(options.sequence, longest), min(options.burn_in, longest // 4))
    held = _long_windows([*data.held_out, *data.validation])

    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=_B2))
    weights = [[jnp.asarray(each, jnp.float32) for each in layer.maps] for layer in layers]
    starts = jnp.zeros((len(windows.inputs) + 1, network.order))
    progress = _Progress(weights, starts, optimiser.init((weights, starts * (options.initial_states == "trained"))))
    one_round = jax.jit(partial(_round, layers, options, optimiser))
    assess = jax.jit(partial(_assess, layers))

    random, steps = np.random.default_rng(options.seed), -(-options.steps // _ROUNDS)
    batch, on_device = min(options.batch, len(windows.inputs)), jax.device_put(windows)
    best, lowest, since, done, stopped, pace = weights, np.inf, 0, 0.0, None, 1 / _ROUNDS
    try:
        while done < 1 - 1e-9:
            began = monotonic()
            epochs = [random.permutation(len(windows.inputs)) for _ in range(-(-steps * batch // len(windows.inputs)))]
            batches = np.concatenate(epochs)[: steps * batch].reshape(steps, batch)
            rates = options.learning_rate * _schedule(np.linspace(done, min(done + pace, 1), steps))
            progress, loss = one_round(on_device, progress, batches, rates.astype(np.float32))
            error, done, since = float(assess(progress.weights, held)[0]), done + pace, since + 1
            log.info("%3.0f %%: training error %.4g, on held-out data %.4g", 100 * min(done, 1), loss**0.5, error)
            if error < lowest:
                best, lowest, since = progress.weights, error, 0
            if since == _PATIENCE and done < 1 - _LAST_ROUNDS * pace:
                done = max(done, 1 - _DECAY)
                pace = (1 - done) / _LAST_ROUNDS
            if (rounds_left := (deadline - monotonic()) / (monotonic() - began)) * pace < 1 - done:
                if deadline < monotonic():
                    done, stopped = 1, "time limit"
                elif done > 1.5 / _ROUNDS:  # the first round also compiled
                    pace, stopped = (1 - done) / max(1, int(rounds_left)), "time limit"
    except KeyboardInterrupt:
        if lowest == np.inf:
            raise
        stopped = "interrupted"

    error, ends = assess(best, _long_windows(data.records))
    errors = float(error), lowest if np.isfinite(lowest) else None
    stage = ranges.staged(ranges.unbounded(with_weights(layers, best)), np.zeros(network.order), np.array(ends), errors)
    return stage, stopped


def _long_windows(records: Sequence[Section]) -> Windows:
    """For free runs. A long record is cut, as many short runs side by side are much faster."""
    longest = max(map(len, records))
    windows = Windows.of(records, min(_LONG_RUN, longest), WARMUP)
    first = np.isin(np.arange(len(windows.inputs)), windows.successor, invert=True)
    windows.weights[~first, :_LONG_BURN_IN] = 0
    return windows


def _schedule(done: Array) -> Array:
    return np.clip(np.minimum(done / _WARMUP, (1 - done) / _DECAY), 0.005, 1)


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
    layers: Sequence[Layer], options: FitOptions, optimiser: Any, windows: Windows, progress: _Progress, *plan: Any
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
        (batch, rate), (weights, starts, moments) = step, progress
        (error, ends), (gradient, of_starts) = jax.value_and_grad(loss, has_aux=True)((weights, starts), batch)
        gradients = gradient, of_starts * (options.initial_states == "trained")
        (change, of_starts), moments = optimiser.update(jax.tree.map(jnp.nan_to_num, gradients), moments)
        weights = jax.tree.map(lambda w, dw: w - rate * (dw + options.ridge * _DECAY_OF_WEIGHTS * w), weights, change)
        starts = starts - rate * of_starts
        if options.initial_states == "handed-over":
            starts = starts.at[windows.successor[batch]].set(jnp.nan_to_num(ends).clip(-1e3, 1e3))
        return _Progress(weights, starts, moments), error**2

    progress, losses = jax.lax.scan(one, progress, plan)
    return progress, losses.mean()
