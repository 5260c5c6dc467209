"""Finish a small network by Levenberg-Marquardt."""

import logging
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.objective import STRETCH, Objective, Workers
from lmssn_train.optimise.sensitivity import Linearisation, Terms
from lmssn_train.recurrent import ranges
from lmssn_train.recurrent.network import Layer
from lmssn_train.recurrent.unrolled import Arrays, Weights, step, with_weights
from lmssn_train.training_data import TrainingData, warmup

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
    estimate = Estimate(_Differentiable(layers), np.zeros((len(sections), network.order)), 1e-2)
    for _ in range(_ROUNDS):
        prior = Prior(_PRECISION * error**2 * np.eye(size), 1e6)  # every run starts at zero, as in firmware
        estimate = levenberg_marquardt(objective, estimate, prior, _ITERATIONS, 1e-4)
        error = float(np.sqrt(objective.loss(estimate.model, estimate.initial_states) / objective.measurements))
        log.info("Levenberg-Marquardt: training error %.4g", error)
        misses = 0 if offer(estimate.model.weights) else misses + 1
        if misses == _PATIENCE:
            break


class _Probed(Arrays):
    """Adds a nudge to the result of each dense map, and keeps its operand."""

    def __init__(self, nudges: Sequence[Any]) -> None:
        self._nudges, self.operands = iter(nudges), list[Any]()

    def dense(self, weights: Any, parts: Sequence[Any], name: str) -> Any:
        self.operands.append(jnp.concatenate([*parts, jnp.ones(1)]))
        return weights @ self.operands[-1] + next(self._nudges)


class _Differentiable:
    """A network as the optimiser sees it. A weight acts through its row's gain, times its column's operand."""

    def __init__(self, layers: Sequence[Layer]) -> None:
        self._layers, maps = layers, [each for layer in layers for each in layer.maps]
        self._ends = np.cumsum([each.size for each in maps])
        self.order = sum(layer.order for layer in layers)
        self._load(np.concatenate([each.ravel() for each in maps]))

        def results(state: Any, nudges: Any, weights: Weights, u: Any) -> tuple[Any, Any]:
            ops = _Probed(jnp.split(nudges, np.cumsum(list(map(len, maps)))[:-1]))
            return jnp.concatenate(step(ops, layers, weights, state, u)), jnp.concatenate(ops.operands)

        def derivatives(weights: Weights, state: Any, u: Any) -> Any:
            return jax.jacrev(results, (0, 1), has_aux=True)(state, jnp.zeros(sum(map(len, maps))), weights, u)

        self._derivatives = jax.jit(jax.vmap(derivatives, (None, 0, 0)))
        point = np.random.default_rng(0).normal(0, 0.5, (STRETCH, self.order + layers[0].n_inputs))
        self._acting = np.asarray(self._derivatives(self.weights, *np.hsplit(point, [self.order]))[0][1]).any(axis=0)
        weights_of_row, first = [], 0
        for each, end in zip(maps, self._ends, strict=True):
            numbers = np.arange(end - each.size, end).reshape(each.shape)
            weights_of_row += [list(zip(row, range(first, first + len(row)), strict=True)) for row in numbers]
            first += each.shape[1]
        gains = enumerate(np.argwhere(self._acting))
        terms = [(equation, p, gain, feature) for gain, (equation, row) in gains for p, feature in weights_of_row[row]]
        self.terms = Terms(*np.transpose(terms))

    def _load(self, parameters: Array) -> None:
        pieces = iter(np.split(parameters, self._ends))
        self.parameters = parameters
        self.weights = [[next(pieces).reshape(each.shape) for each in layer.maps] for layer in self._layers]
        self.simulate = ranges.unbounded(with_weights(self._layers, self.weights)).simulator().simulate

    def with_parameters(self, parameters: Array) -> "_Differentiable":
        changed = copy(self)
        changed._load(parameters)
        return changed

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        states, outputs = self.simulate(inputs, state)
        padded = (np.pad(each, ((0, STRETCH - len(inputs)), (0, 0))) for each in (states, inputs))
        (transitions, gains), features = self._derivatives(self.weights, *padded)
        parts = np.asarray(transitions), np.asarray(gains)[:, self._acting], np.asarray(features)
        return Linearisation(outputs, *(np.array(part[: len(inputs)], order="C") for part in parts))
