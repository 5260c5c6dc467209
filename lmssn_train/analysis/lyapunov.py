"""The search for one quadratic Lyapunov function that all local models of an LMSSN share."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model.identified import Identified

_MOST_COMBINATIONS = 20_000


@dataclass(frozen=True, eq=False)
class Lyapunov:
    found: bool
    matrix: Array | None  # P, with A.T @ P @ A - P negative definite for every A
    combinations: int  # of one local model from each state network; each has its A
    largest_pole: float  # among them and their mean
    statement: str  # what this does and does not prove


def lyapunov(model: Identified) -> Lyapunov:
    """The test of a common quadratic Lyapunov function. It is sufficient, not necessary."""
    dynamics = model.dynamics
    if not isinstance(dynamics, Lmssn):
        raise InputError("the Lyapunov test needs local models, which only an LMSSN or a linear model has")
    matrices = _state_matrices(dynamics)
    largest = float(np.abs(np.linalg.eigvals([*matrices, matrices.mean(axis=0)])).max())
    if largest >= 1:
        reason = f"No common Lyapunov function exists: a local model, or their mean, has a pole of size {largest:.4g}."
        return Lyapunov(False, None, len(matrices), largest, f"{reason} {_NO_PROOF}")
    p = _search(matrices)
    if np.linalg.eigvalsh(p).min() <= 0 or np.linalg.eigvalsh(matrices.mT @ p @ matrices - p).max() >= 0:
        reason = "The search found no common Lyapunov function, though one may exist."
        return Lyapunov(False, None, len(matrices), largest, f"{reason} {_NO_PROOF}")
    blended = [each for each in dynamics.networks if len(each.local_models) > 1 and min(each.equations) < model.order]
    on_states = any(signal < model.order for network in blended for signal in network.splitting)
    return Lyapunov(True, p, len(matrices), largest, f"{_BOUNDED} {_NOT_UNIQUE if on_states else _CONVERGES}")


_NO_PROOF = "That proves neither stability nor instability. The states stay bounded in any case, as they saturate."
_BOUNDED = "A common Lyapunov function exists. So bounded inputs keep the states bounded, even without saturation."
_NOT_UNIQUE = "As the validities depend on the states, it rules out neither several equilibria nor limit cycles."
_CONVERGES = "As no validity depends on a state, runs with the same inputs also converge, while no state saturates."


def _state_matrices(dynamics: Lmssn) -> Array:
    """The state equation is always a convex combination of these."""
    order = dynamics.order
    networks = [network for network in dynamics.networks if min(network.equations) < order]
    counts = [len(network.local_models) for network in networks]
    limits.check("combinations of local models", math.prod(counts), _MOST_COMBINATIONS)
    choices = np.array(list(product(*map(range, counts))))
    matrices = np.zeros((len(choices), order + dynamics.n_outputs, order))
    for network, chosen in zip(networks, choices.T, strict=True):
        matrices[:, network.equations] = network.local_models[chosen, :, :order]
    return matrices[:, :order]


def _search(matrices: Array) -> Array:
    """P = T.T @ T for the T that minimises a soft maximum of the norms of T @ A @ inv(T)."""
    from scipy.linalg import solve_discrete_lyapunov
    from scipy.optimize import minimize

    order = matrices.shape[1]
    mean = matrices.mean(axis=0)
    values, vectors = np.linalg.eigh(solve_discrete_lyapunov(mean.T, np.eye(order)))
    t = (vectors * np.sqrt(np.abs(values) / np.abs(values).max() + 1e-12)).T

    def soft_maximum(flat: Array, sharpness: float) -> tuple[float, Array]:
        inverse = np.linalg.pinv(flat.reshape(order, order))
        left, norms, right = np.linalg.svd(flat.reshape(order, order) @ matrices @ inverse)
        shares = np.exp(sharpness * (norms - norms.max()))
        weights = (norms * shares / shares.sum())[:, None]
        gradient = np.sum((left * weights) @ left.mT - (right.mT * weights) @ right, axis=0) @ inverse.T
        return norms.max() + np.log(shares.sum()) / sharpness, gradient.ravel()

    for sharpness in (1e2, 1e3, 1e4, 1e5, 1e6):
        if np.linalg.norm(t @ matrices @ np.linalg.pinv(t), 2, axis=(1, 2)).max() < 1:
            break
        found = minimize(soft_maximum, t.ravel(), (sharpness,), "BFGS", jac=True, options={"maxiter": 100})
        t = found.x.reshape(t.shape)
    return t.T @ t
