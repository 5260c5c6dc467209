"""A step program as a JAX function of its parameters, for training by Adam."""

import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_train.families.programs import Numbered

_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "tanh": jnp.tanh,
    "sigmoid": jax.nn.sigmoid,
    "clamp": jnp.clip,
    "less": operator.lt,
    "select": jnp.where,
    "stored": lambda x, _: x,
}


def function(numbered: Numbered, parameters: Any) -> Callable[..., list[Any]]:
    """From the input, and the state if there is one, to the program's results. All are (size, batch)."""
    values = jnp.append(0, parameters)
    matrices = {position: values[numbers] for position, numbers in numbered.maps.items()}

    def evaluate(u: Any, x: Any = None) -> list[Any]:
        results: list[Any] = []
        for position, node in enumerate(numbered.program.nodes):
            args = [results[arg] for arg in node.args]
            if node.op == "affine":
                results.append(matrices[position] @ jnp.concatenate([args[2], jnp.ones_like(args[2][:1])]))
            elif node.op == "gather":
                joined, first = jnp.concatenate(args), node.value[0]
                results.append(
                    joined[first : first + node.size] if (np.diff(node.value) == 1).all() else joined[node.value]
                )
            elif node.args:
                results.append(_FUNCTIONS[node.op](*args))
            else:
                results.append({"input": u, "state": x}.get(node.op, node.value.astype(np.float32)[..., None]))
        return [results[each] for each in numbered.results]

    return evaluate


def rollout(step: Callable[..., list[Any]], states: Any, inputs: Any) -> Any:
    """From states (order, batch) over inputs (samples, inputs, batch) to the outputs (samples, outputs, batch)."""
    return jax.lax.scan(lambda x, u: tuple(step(u, x)), states, inputs)[1]
