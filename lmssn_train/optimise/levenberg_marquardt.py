"""Levenberg-Marquardt on the parameters and on one initial state per section."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from lmssn_codegen.arrays import Array
from lmssn_train.optimise.estimate import Estimate, Model, Prior
from lmssn_train.optimise.objective import NormalEquations, Objective

_TRIALS = 7
_LEAST_DAMPING = 1e-9  # the rounding error of a float32 curvature
_FLOOR = 1e-3  # of the mean curvature; damps the parameters that the data hardly sees


def levenberg_marquardt(
    objective: Objective, start: Estimate[Model], prior: Prior, iterations: int, tolerance: float
) -> Estimate[Model]:
    """Iterate until two steps in a row lower the cost by less than the share `tolerance`."""
    best = start.evaluated(objective, prior)
    slow_steps = 0
    for _ in range(iterations if 0 < best.cost < np.inf else 0):
        model, states, damping = best.model, best.initial_states, best.damping
        system = prior.added_to(objective.normal_equations(model, states), model.parameters, states)
        for attempt in range(_TRIALS):
            try:
                step, state_steps, predicted = damped_step(system, damping)
            except np.linalg.LinAlgError:
                damping *= 10
                continue
            trial = Estimate(model.with_parameters(model.parameters + step), states + state_steps)
            trial = trial.evaluated(objective, prior)
            if trial.cost < best.cost:
                break
            damping *= 3 * 2**attempt
        else:
            break
        gain = best.cost - trial.cost
        damping *= max(1 / 3, 1 - (2 * gain / max(predicted, gain) - 1) ** 3)
        best = replace(trial, damping=max(damping, _LEAST_DAMPING))
        slow_steps = slow_steps + 1 if gain < tolerance * best.cost else 0
        if slow_steps == 2:
            break
    return best


def damped_step(system: NormalEquations, damping: float) -> tuple[Array, Array, float]:
    """Return the steps of the parameters and of the initial states, and the predicted gain.

    The initial states are eliminated first, so the cost is linear in the number of sections.
    """
    if not (np.isfinite(system.curvature).all() and np.isfinite(system.state_curvature).all()):
        raise np.linalg.LinAlgError("the sensitivities diverge")
    diagonal = np.diag(system.curvature)
    ridge = damping * (diagonal + _FLOOR * diagonal.mean())
    order = system.state_gradient.shape[1]
    state_ridge = damping * np.einsum("sii->s", system.state_curvature)[:, None] / max(order, 1) + 1e-12
    inverses = np.linalg.inv(system.state_curvature + state_ridge[:, None] * np.eye(order))
    coupling = system.coupling.reshape(-1, len(diagonal))
    response = (inverses @ system.coupling).reshape(coupling.shape)
    reduced = system.curvature + np.diag(ridge) - coupling.T @ response
    factor = cho_factor(reduced, check_finite=False)
    step = cho_solve(factor, system.gradient - response.T @ system.state_gradient.ravel(), check_finite=False)
    state_steps = (inverses @ (system.state_gradient - system.coupling @ step)[..., None])[..., 0]
    predicted = step @ (system.gradient + ridge * step)
    predicted += np.sum(state_steps * (system.state_gradient + state_ridge * state_steps))
    return step, state_steps, float(predicted)
