"""A model around one point, in standardised units."""

from typing import Protocol

import numpy as np

from lmssn_codegen.arrays import Array

_NUDGE = 1e-5


class Simulates(Protocol):
    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        """Return the states before each step, and the outputs. `state` is advanced in place."""


def one_step(simulator: Simulates, x: Array, u: Array) -> Array:
    """The next state, followed by the outputs."""
    following = x.astype(float)
    outputs = simulator.simulate(u[None], following)[1]
    return np.append(following, outputs)


def jacobian(simulator: Simulates, x: Array, u: Array) -> Array:
    """[[A, B], [C, D]] by central differences."""
    z = np.append(x, u)

    def at(point: Array) -> Array:
        return one_step(simulator, point[: len(x)], point[len(x) :])

    return np.column_stack([(at(z + nudge) - at(z - nudge)) / (2 * _NUDGE) for nudge in _NUDGE * np.eye(len(z))])
