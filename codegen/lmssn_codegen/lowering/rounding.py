"""Rounding of weights that makes up for its own error."""

import numpy as np

from lmssn_codegen.arrays import Array

_DAMPING = 0.01  # of the mean variance; it keeps the rounding fit for operands that the samples do not cover


def compensated(weights: Array, offsets: Array, operands: Array) -> tuple[Array, Array]:
    """Whole weights, and offsets, whose sums are close to the exact ones on these operands (samples, columns).

    Each column passes its rounding error on to the later ones, as far as their operands correlate with its own.
    The offsets take up the mean of what is left.
    """
    covariance = np.atleast_2d(np.cov(operands.T, bias=True))
    damped = covariance + (_DAMPING * covariance.diagonal().mean() + 1) * np.eye(len(covariance))
    passing = np.linalg.cholesky(np.linalg.inv(damped)).T
    whole = weights.copy()
    for column in range(whole.shape[1]):
        error = whole[:, column] - np.rint(whole[:, column])
        whole[:, column:] -= np.outer(error, passing[column, column:] / passing[column, column])
    whole = np.rint(whole)
    return whole, offsets + (weights - whole) @ operands.mean(axis=0)
