"""What errors pass through before they are squared: an analyser's lag, and the removal of slow drift.

Drift is a level that wanders as d(k+1) = pole d(k) + noise, and a pole of 1 makes it a constant offset. A Kalman filter
follows that level in the errors, and what it could not foresee is left. Least squares on that rest is the maximum
likelihood fit with the drift eliminated.
"""

from typing import NamedTuple

import numba
import numpy as np

from lmssn_codegen.arrays import Array


class Disturbance(NamedTuple):
    """What disturbs a recording. Each member has one value per output."""

    drift: Array  # the variance of the level, over that of the noise; 0 if there is none
    drift_pole: Array
    emphasis: Array  # a factor on the errors, so that a noisy output does not drown the others

    @classmethod
    def none(cls, outputs: int) -> "Disturbance":
        return cls(np.zeros(outputs), np.ones(outputs), np.ones(outputs))


class ErrorFilter(NamedTuple):
    lag: Array  # per output, the pole of the analyser; 0 if there is none
    disturbance: Disturbance

    def first_memory(self) -> Array:
        """Its rows are the analyser's reading, the level, and the variance of that level."""
        return np.array([np.zeros_like(self.lag), np.zeros_like(self.lag), self.disturbance.drift])


class Filtered(NamedTuple):
    """Each member is (samples, outputs)."""

    errors: Array
    weights: Array  # less than those given while the level is uncertain
    gains: Array  # the share of each error that moved the level


def filtered(errors: Array, weights: Array, through: ErrorFilter, memory: Array) -> Filtered:
    """`errors` are not weighted. `memory` is advanced in place."""
    result = Filtered(np.empty(errors.shape), np.empty(errors.shape), np.empty(errors.shape, np.float32))
    _filter(np.ascontiguousarray(errors), np.ascontiguousarray(weights), through, memory, result)
    return result


@numba.njit(cache=True, nogil=True, error_model="numpy")
def _filter(errors: Array, weights: Array, through: ErrorFilter, memory: Array, result: Filtered) -> None:
    for i in range(errors.shape[1]):
        lag = through.lag[i]
        drift, pole, emphasis = (
            through.disturbance.drift[i],
            through.disturbance.drift_pole[i],
            through.disturbance.emphasis[i],
        )
        reading, level, variance = memory[:, i]
        for k in range(len(errors)):
            reading = lag * reading + (1 - lag) * errors[k, i]
            unforeseen = reading - level
            trust = 1 / (1 + variance * weights[k, i] ** 2)
            result.errors[k, i] = unforeseen
            result.weights[k, i] = emphasis * weights[k, i] * np.sqrt(trust)
            result.gains[k, i] = 1 - trust
            level = pole * (level + (1 - trust) * unforeseen)
            variance = pole**2 * trust * variance + (1 - pole**2) * drift
        memory[0, i], memory[1, i], memory[2, i] = reading, level, variance
