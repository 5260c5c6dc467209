"""Finish a small network by Levenberg-Marquardt."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from lmssn_train.data.training import TrainingData, warmup
from lmssn_train.families.recurrent import Layer
from lmssn_train.identify.recurrent.unrolled import Weights
from lmssn_train.model import ranges
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.traced import Traced

log = logging.getLogger("lmssn")

_MOST_WORK = 1e10  # multiplications in one iteration; past that, Adam makes better use of the time
_ROUNDS, _ITERATIONS, _PATIENCE = 16, 5, 2
_PRECISION = 5.0  # of the penalty on squared weights, in units of the mean squared error


def finish(
    layers: Sequence[Layer], data: TrainingData, workers: Workers, error: float, offer: Callable[[Weights], bool]
) -> None:
    """`offer` takes the weights after each round, and says whether they are the best so far on held-out data."""
    network = ranges.unbounded(layers)
    size = network.n_parameters
    if size * (network.order**2 * data.samples + size * min(data.samples, 60 * size)) > _MOST_WORK:
        return
    sections = [section.only(np.arange(len(section)) >= warmup(section)) for section in data.sections()[0]]
    objective, misses = Objective(sections, workers), 0
    estimate = Estimate(Traced(network), np.zeros((len(sections), network.order)), 1e-2)
    for _ in range(_ROUNDS):
        prior = Prior(_PRECISION * error**2 * np.eye(size), 1e6)  # every run starts at zero, as in firmware
        estimate = levenberg_marquardt(objective, estimate, prior, _ITERATIONS, 1e-4)
        error = float(np.sqrt(objective.loss(estimate.model, estimate.initial_states) / objective.measurements))
        log.info("Levenberg-Marquardt: training error %.4g", error)
        misses = 0 if offer([list(layer.maps) for layer in estimate.model.model.layers]) else misses + 1
        if misses == _PATIENCE:
            break
