"""The linear model that growth starts from, and the dead times worth trying."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import schur

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section, bridged
from lmssn_train.data.training import TrainingData
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.linear import frequency
from lmssn_train.identify.linear.realisation import impulse_response, realise, stabilised
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.structure import skeleton
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.lmssn import Simulator

_SAMPLES = 40_000  # enough for a linear model
_SHORT_SECTION = 250
_LONGEST_DELAY = 120
_ONSETS = (0.01, 0.08)  # shares of an impulse response's energy that a dead time may cut off


@dataclass(frozen=True, eq=False)
class Linear:
    order: int
    matrix: Array  # [[A, B, o], [C, D, p]], with uncorrelated states of zero mean and unit variance
    error: float
    unrefined: "Linear | None" = None  # a first guess that forgets much sooner, if there is a usable one

    @property
    def slowest_pole(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.matrix[: self.order, : self.order])).max())

    def in_basis(self, number: int, seed: int, structure: Lmssn) -> Lmssn:
        """The model in a structure, with its states rotated. Each state has a network of its own, so the basis
        shapes what can be learnt.

        Basis 0 is the principal components, basis 1 makes A triangular, and the others are random. Where the
        structure fixes weights at zero, the basis moves on from there until it needs them least.
        """
        order = self.order
        rotation = np.linalg.qr(np.random.default_rng([seed, number]).standard_normal((order, order)))[0]
        if number < 2:
            rotation = schur(self.matrix[:order, :order])[1][:, ::-1] if number else np.eye(order)
        missing = structure.with_matrix(np.ones_like(self.matrix)).matrix == 0

        def in_states(combinations: Array) -> Array:
            rows = combinations.reshape(order, order)
            basis = np.linalg.pinv(rows / np.linalg.norm(rows, axis=1, keepdims=True))
            return _transformed(self.matrix, basis, np.zeros(order))

        if structure.has_integrator:  # the slowest mode comes first, and the other states are blind to it
            poles, modes = np.linalg.eig(self.matrix[:order, :order])
            rotation = np.linalg.qr(np.column_stack([modes[:, np.abs(poles - 1).argmin()].real, rotation[:, 1:]]))[0]
        combinations = rotation.T.ravel()
        if missing.any():
            from scipy.optimize import least_squares

            # A state that moves slowly has small weights, and each of them matters.
            pace = np.linalg.norm(self.matrix[:order] - np.eye(order, self.matrix.shape[1])) / order
            scale = np.where(np.arange(len(missing)) < order, 1 / pace, 1)[:, None]

            def misfit(x: Array) -> Array:
                return np.append((in_states(x) * scale)[missing], 1e-3 * (x - rotation.T.ravel()))

            combinations = least_squares(misfit, combinations, max_nfev=100).x
        return structure.with_matrix(in_states(combinations))


def _transformed(matrix: Array, basis: Array, centre: Array) -> Array:
    """The same model in the states w, where x = basis @ w + centre."""
    order, result = len(basis), matrix.copy()
    result[:, -1] += matrix[:, :order] @ centre
    result[:order, -1] -= centre
    result[:, :order] = matrix[:, :order] @ basis
    result[:order] = np.linalg.solve(basis, result[:order])
    return result


def fit_linear(data: TrainingData, order: int, workers: Workers, *, thorough: bool = True) -> Linear:
    """Refine several first guesses on the simulation error and keep the best."""
    data, longest = data.thinned(_SAMPLES), max(map(len, data.records))
    n_inputs, n_outputs = data.records[0].inputs.shape[1], data.records[0].outputs.shape[1]
    structure = skeleton(FitOptions(), order, [""] * n_inputs, [""] * n_outputs)
    short, whole = (Objective(data.sections(length)[0], workers) for length in (_SHORT_SECTION, None))

    def refined(objective: Objective, matrix: Array, iterations: int) -> Estimate[Simulator]:
        simulator = Simulator(structure.with_matrix(matrix))
        prior = Prior(1e-9 * np.eye(len(simulator.parameters)), 1e-6)
        start = Estimate(simulator, np.zeros((len(objective.sections), order)))
        return levenberg_marquardt(objective, start, prior, iterations, 1e-4)

    def whitened(estimate: Estimate[Simulator]) -> Linear:
        pairs = zip(whole.sections, estimate.initial_states, strict=True)
        runs = (estimate.model.simulate(section.inputs, state.copy())[0] for section, state in pairs)
        states = np.vstack([run[len(run) // 10 :] for run in runs])
        variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
        basis = axes * np.sqrt(np.maximum(variances, 1e-12 * variances.max() + 1e-30))
        matrix = _transformed(estimate.model.model.matrix, basis, states.mean(axis=0))
        return Linear(order, matrix, float(np.sqrt(estimate.cost / whole.measurements)))

    def lowest(estimates: Iterable[Estimate[Simulator]]) -> Estimate[Simulator]:
        return min(estimates, key=lambda estimate: estimate.cost)

    guesses = list(_guesses(data.records, order, thorough))
    trials = [refined(whole, matrix, 6) for matrix in guesses]
    if thorough:  # short sections converge where one long simulation of a barely stable model does not
        trials.append(refined(whole, refined(short, lowest(trials).model.model.matrix, 5).model.model.matrix, 6))
    best = whitened(refined(whole, lowest(trials).model.model.matrix, 25 if thorough else 10))
    if best.slowest_pole > 1 + 1 / longest:  # it would diverge on the parts that were left out
        best.matrix[:order, :order] = stabilised(best.matrix[:order, :order])
    if not thorough:
        return best
    # Refinement explains nonlinearity and drift by very slow poles, which then hold states that growth needs.
    unrefined = whitened(lowest(refined(whole, matrix, 0) for matrix in guesses))
    usable = unrefined.error < 1.5 * best.error and 1 - unrefined.slowest_pole > 3 * (1 - best.slowest_pole)
    return replace(best, unrefined=unrefined if usable else None)


def _guesses(records: Sequence[Section], order: int, thorough: bool) -> Iterator[Array]:
    most_lags = _most_lags(records)
    for lags in dict.fromkeys(min(lags, most_lags) for lags in (order + 1, 2 * order + 8, 40)[: 2 + thorough]):
        yield realise(impulse_response(records, lags, 4 * order + 161), order)
    usable = [record for record in records if record.weights.any(axis=0).all()]
    if thorough and usable and (response := frequency.estimate([r.inputs for r in usable], list(map(bridged, usable)))):
        yield frequency.fit(response, order)


def _most_lags(records: Sequence[Section]) -> int:
    signals = records[0].inputs.shape[1] + records[0].outputs.shape[1]
    return max(1, min(max(map(len, records)) // 3, sum(map(len, records)) // (8 * signals), 1000 // signals))


def plausible_delays(data: TrainingData) -> list[tuple[int, ...]]:
    """Dead times up to where each input's impulse response sets in; then none; then longer ones.

    A dead time that is too long cannot be made up for. So each half of the data has to show it, and the responses to
    the inputs' squares too, as an effect need not have a linear part.
    """
    records = data.thinned(2 * _SAMPLES).records
    halves = [each[: len(each) // 2] for each in records], [each[len(each) // 2 :] for each in records]
    with_squares = [replace(record, inputs=np.hstack([record.inputs, record.inputs**2 / 2])) for record in halves[0]]
    early, late = np.min([_onsets(half, 1) for half in halves], axis=0)
    early = np.minimum(early, _onsets(with_squares, 2)[0])
    return list(dict.fromkeys(tuple(each.tolist()) for each in (early, 0 * early, late)))


def _onsets(records: Sequence[Section], powers: int) -> list[Array]:
    """For each of `_ONSETS`. The records hold so many powers of each input."""
    lags = min(_LONGEST_DELAY, _most_lags(records))
    response = impulse_response(records, lags, lags + 1).reshape(lags + 1, -1, records[0].inputs.shape[1] // powers)
    energy = np.cumsum(np.sum(response**2, axis=1), axis=0)
    relevant = energy[-1] > 1e-3 * energy[-1].max()
    return [np.maximum(np.argmax(energy >= share * energy[-1], axis=0) - 1, 0) * relevant for share in _ONSETS]
