"""A network in JAX: its first weights, and its run over a batch of sequences."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_train.families import cells
from lmssn_train.families.recurrent import Layer, state_ranges
from lmssn_train.identify.options import FitOptions

Weights = list[list[Any]]  # per layer, its maps
_ACTIVATIONS = {
    "linear": lambda x: x,
    "tanh": jnp.tanh,
    "relu": jax.nn.relu,
    "sigmoid": lambda x: jnp.tanh(x / 2) / 2 + 0.5,
}
_LONGEST_MEMORY = 30  # samples, of a gate at the start


class Arrays:
    """Vectors are (size, batch)."""

    def dense(self, weights: Any, parts: Sequence[Any], name: str) -> Any:
        return weights @ jnp.concatenate([*parts, jnp.ones_like(parts[0][:1])])

    def activate(self, activation: cells.Activation, x: Any) -> Any:
        return _ACTIVATIONS[activation](x)


def step(ops: cells.Operations, layers: Sequence[Layer], weights: Weights, state: Any, u: Any) -> tuple[Any, Any]:
    following = []
    for layer, maps, (start, stop) in zip(layers, weights, state_ranges(layers), strict=True):
        u, parts = cells.advance(ops, layer.kind, layer.activation, maps, u, state[start:stop])
        following += parts
    return jnp.concatenate(following), u


def run(layers: Sequence[Layer], weights: Weights, states: Any, inputs: Any) -> tuple[Any, Any]:
    """From states (batch, order) over inputs (batch, samples, inputs) to the states after each step and the outputs."""

    def one(state: Any, u: Any) -> tuple[Any, tuple[Any, Any]]:
        following, y = step(Arrays(), layers, weights, state, u)
        return following, (following, y)

    following, outputs = jax.lax.scan(one, states.T, inputs.transpose(1, 2, 0))[1]
    return following.transpose(2, 0, 1), outputs.transpose(2, 0, 1)


def first_layers(options: FitOptions, n_inputs: int, n_outputs: int) -> list[Layer]:
    """Random weights, with gates that keep their states for a spread of times."""
    random, layers = np.random.default_rng(options.seed), []
    plan: list[Any] = [(options.model, [*options.cell, units], options.activation) for units in options.layer_units]
    plan += [("dense", [units], options.activation) for units in options.head] + [("dense", [n_outputs], "linear")]
    for kind, sizes, activation in plan:
        maps = [random.uniform(-1, 1, shape) / np.sqrt(shape[1]) for shape in cells.shapes(kind, n_inputs, sizes)]
        n_inputs = units = sizes[-1]
        if kind in ("lstm", "gru"):
            maps[0][units : 2 * units, -1] = keeping = np.log(np.geomspace(1, _LONGEST_MEMORY, units))
            maps[0][:units, -1] = -keeping * (kind == "lstm")
        elif kind == "rnn" and len(sizes) == 1:
            maps[0][:, -units - 1 : -1] = maps[0][:, -units - 1 : -1] / 4 + 0.7 * np.eye(units)
        layers.append(Layer(kind, tuple(maps), activation))
    return layers


def with_weights(layers: Sequence[Layer], weights: Weights) -> list[Layer]:
    pairs = zip(layers, weights, strict=True)
    return [replace(layer, maps=tuple(np.array(each, float) for each in maps)) for layer, maps in pairs]
