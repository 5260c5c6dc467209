"""The truncated simulation error, from the encoder's state over a short section, and Adam on mini-batches of it."""

from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from lmssn_codegen.arrays import Array
from lmssn_train.families.programs import Numbered, encoder_program, free_run_program, prediction_program
from lmssn_train.identify.encoders.sections import Joined
from lmssn_train.optimise.schedule import Schedule
from lmssn_train.running.traced_jax import function, rollout

Loss = Callable[[Any, Any, Any], Any]  # of parameters, data and a batch of starts


def simulation(model: Any) -> Callable[[Any, Any, Any], Any]:
    """From parameters, pasts (batch, values) and inputs (batch, samples, inputs) to outputs like the inputs."""
    encoder = Numbered.of(model, encoder_program)
    step = Numbered.of(model, prediction_program if model.predicts else free_run_program)

    def simulate(parameters: Any, past: Any, inputs: Any) -> Any:
        [states] = function(encoder, parameters)(past.T)
        return rollout(function(step, parameters), states, inputs.transpose(1, 2, 0)).transpose(2, 0, 1)

    return simulate


def truncated_error(model: Any, length: int) -> Loss:
    simulate = simulation(model)

    def error(parameters: Any, data: Joined, starts: Any) -> Any:
        rows = starts[:, None] + np.arange(length)
        simulated = simulate(parameters, jnp.hstack(data.past(starts, model)), data.inputs[rows])
        weights = data.weights[rows]
        return jnp.sqrt(
            jnp.sum(((data.outputs[rows] - simulated) * weights) ** 2) / (jnp.sum(weights**2) + 1e-9) + 1e-14
        )

    return error


def adam(
    loss: Loss, parameters: Any, data: Any, starts: Array, schedule: Schedule, batch: int, seed: int
) -> Iterator[tuple[Any, float]]:
    """Yield after each round the running average of the parameters, which is free of jitter, and the mean loss."""
    optimiser = optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99))

    @jax.jit
    def one_round(progress: Any, data: Any, *plan: Any) -> Any:
        def one(progress: Any, step: Any) -> Any:
            (weights, moments, average), (chosen, rate) = progress, step
            error, gradient = jax.value_and_grad(loss)(weights, data, chosen)
            change, moments = optimiser.update(jax.tree.map(jnp.nan_to_num, gradient), moments)
            weights = jax.tree.map(lambda w, dw: w - rate * dw, weights, change)
            return (weights, moments, optax.incremental_update(weights, average, min(1, 3 / schedule.steps))), error

        return jax.lax.scan(one, progress, plan)

    weights, data = jax.tree.map(lambda each: jnp.asarray(each, jnp.float32), (parameters, data))
    progress, random = (weights, optimiser.init(weights), weights), np.random.default_rng(seed)
    for rates in schedule:
        progress, errors = one_round(progress, data, random.choice(starts, (len(rates), batch)).astype("i4"), rates)
        yield jax.tree.map(lambda each: np.array(each, float), progress[2]), float(errors.mean())
