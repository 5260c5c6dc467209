"""The linear model that growth starts from, and the dead times worth trying."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import schur

from lmssn_codegen.arrays import Array
from lmssn_train.linear import frequency
from lmssn_train.linear.realisation import bridged, impulse_response, realise
from lmssn_train.local_models.simulator import Simulator
from lmssn_train.local_models.structure import skeleton
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.objective import Objective, Section, Workers
from lmssn_train.options import FitOptions
from lmssn_train.training_data import TrainingData

_SAMPLES = 40_000  # enough for a linear model
_SHORT_SECTION = 250
_LONGEST_DELAY = 120
_ONSETS = (0.01, 0.08)  # shares of an impulse response's energy that a dead time may cut off


@dataclass(frozen=True)
class Linear:
    order: int
    matrix: Array  # [[A, B, o], [C, D, p]], with uncorrelated states of zero mean and unit variance
    error: float

    @property
    def slowest_pole(self) -> float:
        return float(np.abs(np.linalg.eigvals(self.matrix[: self.order, : self.order])).max())

    def in_basis(self, number: int, seed: int) -> Array:
        """The matrix with its states rotated. Each has a network of its own, so the basis shapes what can be learnt.

        Basis 0 is the principal components. The others make A triangular, with the poles in some order.
        """
        order, rotation = self.order, np.eye(self.order)
        if number:
            random = np.random.default_rng([seed, number])
            poles = np.linalg.eigvals(self.matrix[:order, :order])
            leading = (
                poles[np.abs(poles) < np.abs(poles).max()] if number == 1 else random.permutation(poles)[: order // 2]
            )

            def leads(real: float, imaginary: float) -> bool:
                return bool(np.any(np.hypot(leading.real - real, np.abs(leading.imag) - abs(imaginary)) < 1e-6))

            try:
                rotation = schur(self.matrix[:order, :order], sort=leads)[1][:, ::-1]
            except np.linalg.LinAlgError:  # poles too close to be ordered
                number = 3
            if number % 2 and number > 1:
                rotation = np.linalg.qr(random.standard_normal((order, order)))[0]
        return _transformed(self.matrix, rotation, np.zeros(order))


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
    data = data.thinned(_SAMPLES)
    n_inputs, n_outputs = data.records[0].inputs.shape[1], data.records[0].outputs.shape[1]
    structure = skeleton(FitOptions(), order, [""] * n_inputs, [""] * n_outputs)
    short, whole = (Objective(data.sections(longest)[0], workers) for longest in (_SHORT_SECTION, None))

    def refined(objective: Objective, matrix: Array, iterations: int) -> Estimate[Simulator]:
        simulator = Simulator(structure.with_matrix(matrix))
        prior = Prior(1e-9 * np.eye(len(simulator.parameters)), 1e-6)
        start = Estimate(simulator, np.zeros((len(objective.sections), order)))
        return levenberg_marquardt(objective, start, prior, iterations, 1e-4)

    trials = [refined(whole, matrix, 6) for matrix in _guesses(data.records, order, thorough)]
    best = min(trials, key=lambda trial: trial.cost)
    if thorough:  # short sections converge where one long simulation of a barely stable model does not
        trials.append(refined(whole, refined(short, best.model.model.matrix, 5).model.model.matrix, 6))
    best = refined(whole, min(trials, key=lambda trial: trial.cost).model.model.matrix, 25 if thorough else 10)

    pairs = zip(whole.sections, best.initial_states, strict=True)
    states = np.vstack(
        [best.model.simulate(section.inputs, state.copy())[0][len(section) // 10 :] for section, state in pairs]
    )
    variances, axes = np.linalg.eigh(np.atleast_2d(np.cov(states.T)))
    basis = axes * np.sqrt(np.maximum(variances, 1e-12 * variances.max() + 1e-30))
    matrix = _transformed(best.model.model.matrix, basis, states.mean(axis=0))
    return Linear(order, matrix, float(np.sqrt(best.cost / whole.measurements)))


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
    """No dead times, and those up to where each input's impulse response sets in."""
    records = data.thinned(_SAMPLES).records
    lags = min(_LONGEST_DELAY, _most_lags(records))
    energy = np.cumsum(np.sum(impulse_response(records, lags, lags + 1) ** 2, axis=1), axis=0)
    delays = [np.maximum(np.argmax(energy >= share * energy[-1], axis=0) - 1, 0) for share in _ONSETS]
    relevant = energy[-1] > 1e-3 * energy[-1].max()
    return list(dict.fromkeys(tuple(map(int, each * relevant)) for each in (0 * delays[0], *delays)))
