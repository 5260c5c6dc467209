"""A family's programs as JAX functions of its parameters, for training by Adam. The batch is the last axis."""

import operator
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from lmssn_codegen.ir.program import Program
from lmssn_train.families.programs import encoder_program, equation_nodes, training_program
from lmssn_train.families.weighted import Parametric


def _clamp(x: Array, low: Array, high: Array) -> Array:
    """The gradient of `jnp.clip` alone doubles the time that a deep network takes."""
    return jnp.where((x > low) & (x < high), x, jax.lax.stop_gradient(jnp.clip(x, low, high)))


_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "tanh": jnp.tanh,
    "sigmoid": lambda x: jnp.tanh(x / 2) / 2 + 0.5,  # faster than `jax.nn.sigmoid`
    "clamp": _clamp,
    "less": operator.lt,
    "select": jnp.where,
    "stored": lambda x, _: x,
}


def encode(dynamics: Parametric, parameters: Array, past: Array) -> Array:
    """From what the encoder reads (values, batch) to the states (order, batch)."""
    return _function(dynamics, encoder_program(dynamics), parameters)(past, None)[0]


def simulate(dynamics: Parametric, parameters: Array, states: Array, inputs: Array) -> tuple[Array, Array]:
    """From states (order, batch) over inputs (samples, inputs, batch) to the states after each step and the outputs."""
    step = _function(dynamics, training_program(dynamics), parameters)

    def advance(x: Array, u: Array) -> tuple[Array, tuple[Array, Array]]:
        following, y = step(u, x)
        return following, (following, y)

    return jax.lax.scan(advance, states, inputs)[1]


def _function(
    dynamics: Parametric, program: Program, parameters: Array
) -> Callable[[Array, Array | None], list[Array]]:
    """From the input, and the state if there is one, to the program's equations."""
    values = jnp.append(parameters, 0)
    matrices = {index: values[positions] for index, positions in dynamics.positions_in(program).items()}

    def evaluate(u: Array, x: Array | None) -> list[Array]:
        results: list[Array] = []
        for index, node in enumerate(program.nodes):
            args = [results[arg] for arg in node.args]
            if node.op in ("input", "state"):
                result = u if x is None or node.op == "input" else x
            elif node.op == "constant":
                result = jnp.asarray(node.value[..., None], jnp.float32)
            elif node.op == "affine":
                result = matrices[index] @ jnp.concatenate([args[2], jnp.ones_like(args[2][:1])])
            elif node.op == "gather" and (np.diff(node.value) == 1).all():
                result = jnp.concatenate(args)[node.value[0] : node.value[-1] + 1]
            elif node.op == "gather":
                result = jnp.concatenate(args)[node.value]
            else:
                result = _FUNCTIONS[node.op](*args)
            results.append(result)
        return [results[index] for index in equation_nodes(program)]

    return evaluate
