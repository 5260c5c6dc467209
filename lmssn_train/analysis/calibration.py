"""Fit the bound on a model's error.

The errors of all records show where the model is better and where it is worse. Those on samples that its weights did
not see say how large they are.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import ErrorBound, Identified
from lmssn_train.model.signals import physical
from lmssn_train.running.free_run import guard_values
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.uncertainty import n_features

_COVERAGE = 0.9
_FEWEST = 20  # held-out samples of each output
_MOST = 50_000  # samples to fit on
_PRIOR = 500  # samples' worth of belief that a feature has no effect
_LONG_RECORD = 500  # measured samples
_FLOOR = 0.5  # of the mean error: what no feature explains away, such as the offset of a new day
_NEWTON_STEPS = 20


def calibrated(model: Identified, data: TrainingData, errors: Sequence[Array]) -> Identified:
    """With a bound, unless too little was held out.

    `data` is as it was prepared, without dead times. `errors` (samples, outputs) are standardised, and NaN on samples
    that the weights saw. There is one array for each validation record, or else for each training record.
    """
    held_errors = np.abs(np.vstack(errors))
    if (np.isfinite(held_errors).sum(axis=0) < _FEWEST).any():
        return model
    sections = [*data.records, *data.validation]
    shifted = data.with_delays([signal.delay for signal in model.inputs])
    simulator = simulator_of(model.dynamics)
    start = model.stage.initial_state
    outputs = [
        simulator.simulate(each.inputs, start.astype(float))[1] for each in (*shifted.records, *shifted.validation)
    ]
    usual_pace = np.abs(np.vstack([np.diff(y, axis=0) for y in outputs])).mean(axis=0).clip(1e-4, 1)
    ones = np.ones(len(model.outputs))
    blank = replace(model, bound=ErrorBound(np.zeros((len(ones), n_features(model) + 1)), ones, ones, usual_pace))
    features = np.vstack([_features(blank, section) for section in sections])
    all_errors = np.vstack([_error_sizes(section, y) for section, y in zip(sections, outputs, strict=True)])
    held_features = features[len(features) - len(held_errors) :]
    parts = []
    for everywhere, held in zip(all_errors.T, held_errors.T, strict=True):
        parts.append(_bound(features, everywhere, held_features, held))
    weights, floor, widest = map(np.array, zip(*parts, strict=True))
    return replace(model, bound=ErrorBound(weights, floor, widest, usual_pace))


def _features(model: Identified, section: Section) -> Array:
    """As the step computes them, with a last column of ones, and with zeros for the inputs that have no effect."""
    features = guard_values(
        model, Behaviour(uncertainty=True), physical(section.inputs, model.inputs), "bound_features"
    )
    features[:, [i for i, signal in enumerate(model.inputs) if signal.name in model.unused]] = 0
    return np.column_stack([features, np.ones(len(section))])


def _error_sizes(section: Section, simulated: Array) -> Array:
    """NaN where nothing was measured. A long record's own offset is left out, since no feature should explain it."""
    errors = replace(section, weights=np.ones(simulated.shape)).errors(simulated)
    errors[section.weights == 0] = np.nan
    for column in errors.T:
        known = column[np.isfinite(column)]
        if len(known) >= _LONG_RECORD:
            column -= np.median(known)
    return np.abs(errors)


def _bound(features: Array, errors: Array, held_features: Array, held_errors: Array) -> tuple[Array, float, float]:
    """The weights, the floor and the widest part of one output's bound."""
    rows = np.flatnonzero(np.isfinite(errors))
    weights = _laplace_weights(features, errors, rows)
    top = np.quantile(features[rows] @ weights, 0.999)
    weights[-1] -= top
    floor = _FLOOR * np.exp(np.minimum(features[rows] @ weights, 0)).mean()
    held = np.isfinite(held_errors)
    shape = floor + np.exp(np.minimum(held_features[held] @ weights, 0))
    factor = max(float(np.quantile(held_errors[held] / shape, _COVERAGE)), 1e-6)
    return weights, factor * floor, factor


def _laplace_weights(features: Array, errors: Array, rows: Array) -> Array:
    """The most probable w for Laplace errors of the scale exp(features @ w)."""
    step = 1 + len(rows) // _MOST
    x = features[rows[::step]]
    sizes = errors[rows[::step]] + 1e-9
    prior = np.diag(np.append(_PRIOR / step * x[:, :-1].var(axis=0), 0) + 1e-6)
    curvature = x.T @ x + prior
    weights = np.append(np.zeros(x.shape[1] - 1), np.log(sizes.mean()))
    for _ in range(_NEWTON_STEPS):
        surprise = np.minimum(sizes * np.exp(-x @ weights), 20) - 1
        weights += np.linalg.solve(curvature, x.T @ surprise - prior @ weights)
    return weights
