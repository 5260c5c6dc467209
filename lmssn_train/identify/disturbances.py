"""What a model's errors say about the recording: offsets, slow drift, and which outputs are noisy."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.error_filter import Disturbance, ErrorFilter, filtered
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData

_BLOCKS, _SHORTEST_BLOCK = 100, 50  # errors are averaged over blocks, which the model's own quick errors do not outlast
_VARIANCES = (0.3, 1, 3, 10, 30, 100)  # of the drift, over that of the noise of a block
_POLES = (0.8, 0.95, 0.99, 1.0)  # from block to block
_MOST_EMPHASIS = 30  # on one output over another
_EVIDENCE = 4.0  # the logarithm of the likelihood ratio that a drift needs against none


def estimate_disturbance(
    records: Sequence[Section], errors: Sequence[Array], *, drifting: bool = True
) -> Disturbance | None:
    """From each record's weighted errors. None if a single output shows no drift."""
    totals = sum(np.sum(record.weights**2, axis=0) for record in records) + 1e-30
    bias = sum(np.sum(each * record.weights, axis=0) for each, record in zip(errors, records, strict=True)) / totals
    centred = [each - bias * record.weights for each, record in zip(errors, records, strict=True)]
    drift, pole = _drift(records, centred) if drifting else Disturbance.none(errors[0].shape[1])[:2]
    if len(drift) == 1 and not drift.any():
        return None
    sizes = np.sum(np.vstack(errors) ** 2, axis=0) / totals
    emphasis = np.maximum(sizes, sizes.max() / _MOST_EMPHASIS**2 + 1e-30) ** -0.5
    return Disturbance(drift, pole, emphasis / np.sqrt(np.mean(emphasis**2)))


def with_disturbance(data: TrainingData, disturbance: Disturbance | None) -> TrainingData:
    return data.changed(lambda record: replace(record, disturbance=disturbance))


def _drift(records: Sequence[Section], errors: Sequence[Array]) -> tuple[Array, Array]:
    """The most likely variance and pole for each output."""
    lengths = [*map(len, records)]
    block = max(_SHORTEST_BLOCK, min(sum(lengths) // _BLOCKS, int(np.median(lengths)) // 4))
    pairs = zip(errors, records, strict=True)
    means = [_block_means(each, record.weights, block) for each, record in pairs if len(record) > block]
    if not means:
        return Disturbance.none(errors[0].shape[1])[:2]
    choices = np.array([(0.0, 1.0), *product(_VARIANCES, _POLES)])
    likelihoods = np.array([_log_likelihood(means, *choice) for choice in choices])
    likelihoods[0] += _EVIDENCE
    variances, poles = choices[likelihoods.argmax(axis=0)].T
    return variances / block, poles ** (1 / block)


def _block_means(errors: Array, weights: Array, block: int) -> tuple[Array, Array]:
    """With their weights, which are 1 for a block that was measured throughout."""
    starts = np.arange(0, len(errors), block)
    totals = np.add.reduceat(weights**2, starts)
    return np.add.reduceat(errors * weights, starts) / (totals + 1e-30), np.sqrt(totals / block)


def _log_likelihood(means: Sequence[tuple[Array, Array]], variance: float, pole: float) -> Array:
    """Of each output, with the variance of the noise at its best value."""
    ones = np.ones(means[0][0].shape[1])
    through = ErrorFilter(0 * ones, Disturbance(variance * ones, pole * ones, ones))
    runs = [filtered(errors, weights, through, through.first_memory()) for errors, weights in means]
    errors, weights, gains = map(np.vstack, zip(*runs, strict=True))
    squares = np.sum((errors * weights) ** 2, axis=0) + 1e-30
    return (np.log1p(-gains).sum(axis=0) - np.count_nonzero(weights, axis=0) * np.log(squares)) / 2
