"""Adam on mini-batches, and the simulation error of a batch of windows. This needs JAX."""

from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree

from lmssn_codegen.arrays import Array
from lmssn_codegen.progress import progress
from lmssn_train.families.weighted import Parametric
from lmssn_train.optimise.adam import Adam, Schedule
from lmssn_train.optimise.windows import Windows
from lmssn_train.running import traced_jax

Tree = Any  # arrays in tuples and dictionaries, as JAX takes them
Trained = TypeVar("Trained")
# From what is trained, the data, the numbers of a batch and what the last step left, to the error and what it leaves.
Loss = Callable[[Trained, Tree, Array, Tree], tuple[jax.Array, Tree]]

_AVERAGED = 0.02  # the share of the steps that the running average remembers


def adam_rounds(
    loss: Loss[Trained],
    start: Trained,
    data: Tree,
    schedule: Schedule,
    *,
    count: int,
    batch: int,
    seed: int,
    decay: float = 0.0,
    carried: Tree = None,
) -> Iterator[Trained]:
    """Yield after each round the running average of what is trained, which is free of the jitter of single steps.

    Each step takes `batch` of the numbers below `count`, and each number has its turn before any has another.
    """
    parameters, unravel = ravel_pytree(jax.tree.map(lambda each: jnp.asarray(each, jnp.float32), start))
    steps = schedule.steps_per_round
    forgetting = min(1, 1 / (_AVERAGED * schedule.rounds * steps))

    @jax.jit
    def one_round(search: Tree, data: Tree, batches: Array, rates: Array) -> tuple[Tree, jax.Array]:
        def one_step(search: Tree, step: Tree) -> tuple[Tree, jax.Array]:
            adam, average, carried = search
            numbers, rate = step
            differentiated = jax.value_and_grad(lambda flat: loss(unravel(flat), data, numbers, carried), has_aux=True)
            (error, carried), gradient = differentiated(adam.parameters)
            gradient = jnp.nan_to_num(gradient)
            adam = adam.stepped(gradient / jnp.maximum(1, jnp.linalg.norm(gradient)), rate, decay)
            return (adam, average + forgetting * (adam.parameters - average), carried), error

        return jax.lax.scan(one_step, search, (batches, rates))

    search = Adam.at(np.asarray(parameters)), parameters, carried
    data = jax.device_put(data)
    random = np.random.default_rng(seed)
    batch = min(batch, count)
    with progress("Adam", 1) as bar:
        for rates in schedule:
            epochs = np.concatenate([random.permutation(count) for _ in range(-(-steps * batch // count))])
            search, errors = one_round(search, data, epochs[: steps * batch].reshape(steps, batch), rates)
            bar.reach(schedule.done, f"error {errors.mean():.4g}")
            yield jax.tree.map(lambda each: np.array(each, float), unravel(search[1]))


def window_error(
    model: Parametric, parameters: jax.Array, states: jax.Array, windows: Windows, batch: Array, samples: int
) -> tuple[jax.Array, jax.Array]:
    """The RMS error of free runs from `states` (order, batch), and the states after each of their samples."""
    inputs, outputs, weights = windows.samples(batch, samples)
    following, simulated = traced_jax.simulate(model, parameters, states, jnp.asarray(inputs))
    errors = jnp.subtract(outputs, simulated)
    if windows.lag is not None:
        errors = _lagged(errors, windows.lag[:, None])
    return jnp.sqrt(jnp.sum((errors * weights) ** 2) / (jnp.sum(weights**2) + 1e-9) + 1e-14), following


def encoded_error(model: Parametric, parameters: jax.Array, windows: Windows, batch: Array, samples: int) -> jax.Array:
    """The same from the states that the model's encoder gives."""
    states = traced_jax.encode(model, parameters, jnp.vstack(windows.past(batch, model.window, model.n_inputs)))
    return window_error(model, parameters, states, windows, batch, samples)[0]


def _lagged(errors: jax.Array, pole: Array) -> jax.Array:
    """As an analyser shows them."""

    def advance(reading: jax.Array, error: jax.Array) -> tuple[jax.Array, jax.Array]:
        reading = error + pole * (reading - error)
        return reading, reading

    return jax.lax.scan(advance, jnp.zeros_like(errors[0]), errors)[1]
