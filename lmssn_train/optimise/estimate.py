"""What the optimisers share: the penalty, and a point of the search."""

from dataclasses import dataclass, replace
from typing import Generic, TypeVar

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.optimise.objective import NormalEquations, Objective, Trainable

Model = TypeVar("Model", bound=Trainable)


@dataclass(frozen=True)
class Prior:
    """The penalty `d @ matrix @ d + state_weight * sum(initial_states ** 2)`, where d = parameters - centre."""

    matrix: Array
    state_weight: float
    centre: Array | float = 0.0

    def __call__(self, parameters: Array, initial_states: Array) -> float:
        distance = parameters - self.centre
        return float(distance @ self.matrix @ distance + self.state_weight * np.sum(initial_states**2))

    def added_to(self, system: NormalEquations, parameters: Array, initial_states: Array) -> NormalEquations:
        return replace(
            system,
            curvature=system.curvature + self.matrix,
            gradient=system.gradient - self.matrix @ (parameters - self.centre),
            state_curvature=system.state_curvature + self.state_weight * np.eye(initial_states.shape[1]),
            state_gradient=system.state_gradient - self.state_weight * initial_states,
        )


@dataclass(frozen=True)
class Estimate(Generic[Model]):
    """A point of the search."""

    model: Model
    initial_states: Array  # (sections, order)
    damping: float = 1e-4  # of Levenberg-Marquardt
    cost: float = np.inf  # the loss with the penalty

    def evaluated(self, objective: Objective, prior: Prior) -> "Estimate[Model]":
        cost = objective.loss(self.model, self.initial_states) + prior(self.model.parameters, self.initial_states)
        return replace(self, cost=cost if np.isfinite(cost) else np.inf)
