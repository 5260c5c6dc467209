"""What training adds to the loss of an LMSSN."""

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.identify.options import FitOptions
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.noise import Noise
from lmssn_train.optimise.objective import Objective
from lmssn_train.running.lmssn import Simulator

# The penalty, in units of `Noise.weight`, on the squared standardised weights ...
LOCAL_PRECISION = 40.0  # ... of a local model around the mean of its equation,
SPLIT_PRECISION = 0.3  # ... of a split, and
MEAN_PRECISION = 20.0  # ... of that mean around zero, which makes states forget.
_SLOWEST_PACE, _USUAL_PACE = 0.003, 0.3  # the change of a standardised state in a step
NEGLIGIBLE = 1e-4  # a weight that L1 has removed


def stiffness(pace: Array, n_outputs: int) -> Array:
    """A slow state adds up what its local models differ by, so they have to differ less."""
    return np.append(_USUAL_PACE / np.clip(pace, _SLOWEST_PACE, _USUAL_PACE), np.ones(n_outputs))


def prior(
    objective: Objective, estimate: Estimate[Simulator], noise: Noise, stiffness: Array, options: FitOptions
) -> Prior:
    """Pull the local models of an equation towards their mean, and the splits towards gentle slopes."""
    simulator = estimate.model
    count, weight = len(simulator.parameters), options.ridge * noise.weight
    matrix = np.zeros((count + 1, count + 1))  # the last row and column collect what belongs to fixed weights
    for equation in np.unique(simulator.wiring.equation):
        numbers = simulator.local_numbering[simulator.wiring.equation == equation].T
        models = numbers.shape[1]
        block = stiffness[equation] * LOCAL_PRECISION * (np.eye(models) - 1 / models) + MEAN_PRECISION / models**2
        np.add.at(matrix, (numbers[:, :, None], numbers[:, None]), weight * block)
    if not simulator.model.hard:
        splits = simulator.numbering[: len(simulator.wiring.parent)]
        matrix[splits, splits] = weight * SPLIT_PRECISION
    if options.local_loss:
        matrix += options.local_loss * _disagreement(objective, estimate)
    # Around the present weights, this parabola has the slope of their absolute values.
    lasso = options.l1 * objective.measurements / (2 * np.abs(simulator.parameters) + NEGLIGIBLE)
    return Prior(matrix[:count, :count] + np.diag(lasso), noise.variance)


def _disagreement(objective: Objective, estimate: Estimate[Simulator]) -> Array:
    """sum_k sum_j validity_j (local_j - blend)^2: what the local losses exceed the global one by."""
    simulator, equations = estimate.model, estimate.model.wiring.equation

    def accumulate(batch: list[int]) -> Array:
        total = np.zeros((len(simulator.parameters) + 1,) * 2)
        for index in batch:
            for _, stretch in objective.linearised(simulator, index, estimate.initial_states[index]):
                for equation in np.unique(equations):
                    rows, z = np.flatnonzero(equations == equation), stretch.features.astype(float)
                    weighted, numbers = stretch.gains[:, rows, None] * z[:, None], simulator.local_numbering[rows]
                    blend = weighted.reshape(len(z), -1)
                    np.add.at(total, np.ix_(numbers.ravel(), numbers.ravel()), -blend.T @ blend)
                    np.add.at(total, (numbers[:, :, None], numbers[:, None]), weighted.transpose(1, 2, 0) @ z)
        return total

    return np.sum(objective.in_batches(accumulate), axis=0)
