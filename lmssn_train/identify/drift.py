"""How much of a model's error is an offset of each record, or drifts slowly. Training can then disregard that part."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.error_filter import ErrorFilter, filtered
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData

_BLOCKS, _SHORTEST_BLOCK = 100, 50  # errors are averaged over blocks, which the model's own quick errors do not outlast
_VARIANCES = (0.3, 1, 3, 10, 30, 100)  # of the drift, over that of the noise of a block
_POLES = (0.8, 0.95, 0.99, 1.0)  # from block to block
_EVIDENCE = 4.0  # the logarithm of the likelihood ratio that a drift needs against none


def estimate_drift(records: Sequence[Section], errors: Sequence[Array]) -> Array | None:
    """The most likely `Section.drift`, given each record's weighted errors; None if they show none."""
    lengths = [*map(len, records)]
    block = max(_SHORTEST_BLOCK, min(sum(lengths) // _BLOCKS, int(np.median(lengths)) // 4))
    means = [_block_means(each, record.weights, block) for each, record in zip(errors, records, strict=True)]
    means = [each for each in means if len(each[0]) > 1]
    if not means:
        return None
    choices = np.array([(0.0, 1.0), *product(_VARIANCES, _POLES)])
    likelihoods = np.array([_log_likelihood(means, *choice) for choice in choices])
    likelihoods[0] += _EVIDENCE
    variances, poles = choices[likelihoods.argmax(axis=0)].T
    return np.array([variances / block, poles ** (1 / block)]) if variances.any() else None


def with_drift(data: TrainingData, drift: Array | None) -> TrainingData:
    return data.changed(lambda record: replace(record, drift=drift))


def _block_means(errors: Array, weights: Array, block: int) -> tuple[Array, Array]:
    """With their weights, which are 1 for a block that was measured throughout."""
    starts = np.arange(0, len(errors), block)
    totals = np.add.reduceat(weights**2, starts)
    return np.add.reduceat(errors * weights, starts) / (totals + 1e-30), np.sqrt(totals / block)


def _log_likelihood(means: Sequence[tuple[Array, Array]], variance: float, pole: float) -> Array:
    """Of each output, with the variance of the noise at its best value."""
    ones = np.ones(means[0][0].shape[1])
    through = ErrorFilter(0 * ones, variance * ones, pole * ones)
    runs = [filtered(errors, weights, through, through.first_memory()) for errors, weights in means]
    errors, weights, gains = map(np.vstack, zip(*runs, strict=True))
    squares = np.sum((errors * weights) ** 2, axis=0) + 1e-30
    return (np.log1p(-gains).sum(axis=0) - np.count_nonzero(weights, axis=0) * np.log(squares)) / 2
