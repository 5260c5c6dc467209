"""Optimisers that use the gradient alone: quasi-Newton (L-BFGS) and Adam.

Both take `_STEPS` steps where Levenberg-Marquardt would take one.
"""

from typing import Generic

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.optimise.adam import Adam, rate_profile
from lmssn_train.optimise.estimate import Estimate, Model, Prior
from lmssn_train.optimise.objective import Objective

_STEPS = 10
_RATE = 0.05  # of Adam


class _Problem(Generic[Model]):
    """The relative cost as a function of one vector, scaled by the curvature at the start. Keeps its best point."""

    def __init__(self, objective: Objective, start: Estimate[Model], prior: Prior) -> None:
        self.objective = objective
        self.prior = prior
        self.start = self.best = start.evaluated(objective, prior)
        system = objective.normal_equations(start.model, start.initial_states)
        system = prior.added_to(system, start.model.parameters, start.initial_states)
        diagonal = np.append(np.diag(system.curvature), np.einsum("sii->si", system.state_curvature))
        self.scale = np.sqrt(self.start.cost / (diagonal + 1e-3 * np.median(diagonal) + 1e-30))

    def __call__(self, x: Array) -> tuple[float, Array]:
        start = self.start
        step, state_steps = np.split(x * self.scale, [len(start.model.parameters)])
        model = start.model.with_parameters(start.model.parameters + step)
        states = start.initial_states + state_steps.reshape(start.initial_states.shape)
        point = Estimate(model, states).evaluated(self.objective, self.prior)
        self.best = min(self.best, point, key=lambda estimate: estimate.cost)
        system = self.objective.normal_equations(model, states, curvature=False)
        system = self.prior.added_to(system, model.parameters, states)
        gradient = -2 * np.append(system.gradient, system.state_gradient) * self.scale / start.cost
        return min(point.cost / start.cost, 1e12), np.nan_to_num(gradient, posinf=0, neginf=0)


def quasi_newton(
    objective: Objective, start: Estimate[Model], prior: Prior, iterations: int, tolerance: float
) -> Estimate[Model]:
    from scipy.optimize import minimize

    problem = _Problem(objective, start, prior)
    options = {"maxiter": _STEPS * iterations, "maxcor": 50, "ftol": tolerance / _STEPS**3}
    minimize(problem, np.zeros(len(problem.scale)), jac=True, method="L-BFGS-B", options=options)
    return problem.best


def adam(objective: Objective, start: Estimate[Model], prior: Prior, iterations: int, _: float) -> Estimate[Model]:
    problem = _Problem(objective, start, prior)
    search = Adam.at(np.zeros(len(problem.scale)))
    for rate in _RATE * rate_profile(np.linspace(0, 1, _STEPS * iterations)):
        search = search.stepped(problem(search.parameters)[1], rate)
    return problem.best
