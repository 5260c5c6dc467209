"""Forward sensitivities: the Jacobian of a simulation from the derivatives of its single steps."""

from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.error_filter import ErrorFilter
from lmssn_train.running.derivatives import FLOOR, Linearisation, Terms
from lmssn_train.running.simd import kernel, multiply, padded, tally

_MEMORY = 16_384  # samples over which the size of a column is judged
_EVEN_CHANCE = 0.2  # that any row has, beside that of its leverage, which is 1 on average


class Draw(NamedTuple):
    """A row is kept with the probability `share` times its leverage: what it adds to columns that were small so far.

    An even draw misses the rare events, such as a fuel cut-off, that alone determine some of the parameters.
    """

    share: float
    uniform: Array  # float32, per sample; below zero for a row that has to be kept


class Scoring(NamedTuple):
    """How the outputs of a stretch count, in float32. The first three members are (samples, outputs)."""

    errors: Array  # times the squared weights
    weights: Array
    gains: Array  # of the error filter, which the Jacobian passes through as the errors did; empty without one
    poles: Array  # (2, outputs): of its lag and of its drift

    @classmethod
    def of(cls, errors: Array, weights: Array, through: ErrorFilter | None, gains: Array | None) -> "Scoring":
        nothing = np.empty((0, 0), np.float32)
        poles = np.array([through.lag, through.disturbance.drift_pole], np.float32) if through else nothing
        return cls(errors.astype(np.float32), weights.astype(np.float32), nothing if gains is None else gains, poles)


class Sensitivity:
    """d state / d (parameters, initial state), carried through the stretches of one simulation."""

    def __init__(self, terms: Terms, parameters: int, order: int, outputs: int) -> None:
        self.columns = parameters + order
        width = padded(self.columns, 4)
        slots = terms.equation * width + terms.parameter
        self._terms = tuple(index.astype(np.uint32) for index in (slots, terms.gain, terms.feature))
        self._buffers = _aligned_zeros(2 * (order + outputs) * width).reshape(2, order + outputs, width)
        self._seen = _aligned_zeros(2 * width).reshape(2, width)  # each column's recent sum of squares, and its inverse
        self._filter = _aligned_zeros(3 * outputs * width).reshape(outputs, 3, width)  # reading, level and their gap
        self._start = np.eye(order, width, parameters)
        self.restart()

    def restart(self) -> None:
        self._buffers[0, : len(self._start)] = self._start
        self._filter[:] = 0

    def advance(self, stretch: Linearisation, scoring: Scoring, draw: Draw | None = None) -> tuple[Array, Array]:
        """Return the rows of the Jacobian J whose weight is not zero, times that weight, and all of J.T @ errors.

        With a `draw`, the rows are thinned so that J.T @ J stays right on average, and the weights change to match.
        """
        width = self._buffers.shape[2]
        rows = np.empty((np.count_nonzero(scoring.weights), width), np.float32)
        gradient = np.zeros(width, np.float32)
        step = stretch.transitions, stretch.gains, stretch.features
        draw = draw or Draw(1.0, np.empty(0, np.float32))
        kept = _advance(self._buffers, step, self._terms, scoring, self._filter, draw, self._seen, rows, gradient)
        return rows[:kept, : self.columns], gradient[: self.columns]


def _aligned_zeros(count: int) -> Array:
    """Vector loads that straddle cache lines take twice as long."""
    spare = np.zeros(count + 16, np.float32)
    return spare[-spare.ctypes.data % 64 // 4 :][:count]


@kernel
def _advance(
    buffers: Array,
    step: tuple[Array, Array, Array],
    terms: tuple[Array, Array, Array],
    scoring: Scoring,
    memory: Array,
    draw: Draw,
    seen: Array,
    rows: Array,
    gradient: Array,
) -> int:
    (transitions, gains, features), (slot, gain, feature) = step, terms
    samples, equations, order = transitions.shape
    width, squares, inverse = buffers.shape[2], seen[0], seen[1]
    kept = 0
    for k in range(samples):
        after = buffers[1 - k % 2]
        multiply(after, transitions[k], buffers[k % 2], FLOOR)
        flat, gains_now, features_now = after.flat, gains[k], features[k]
        for i in range(len(slot)):
            flat[slot[i]] += gains_now[gain[i]] * features_now[feature[i]]
        if draw.share < 1 and k % 64 == 0:
            for j in range(width):
                squares[j] *= np.float32(1 - 64 / _MEMORY)
                inverse[j] = np.float32(_MEMORY / width) / (squares[j] + np.float32(1e-12))
        for output in range(equations - order):
            row, error, weight = after[order + output], scoring.errors[k, output], scoring.weights[k, output]
            if len(scoring.gains):
                lag, pole, share = scoring.poles[0, output], scoring.poles[1, output], scoring.gains[k, output]
                reading, level, gap = memory[output, 0], memory[output, 1], memory[output, 2]
                for j in range(width):
                    reading[j] = row[j] + lag * (reading[j] - row[j])
                    gap[j] = reading[j] - level[j] + np.float32(FLOOR)
                    level[j] = pole * (level[j] + share * gap[j])
                row = gap
            for j in range(width):
                gradient[j] += error * row[j]
            if draw.share < 1 and weight != 0 and draw.uniform[k] >= 0:
                chance = min(1.0, draw.share * (_EVEN_CHANCE + tally(squares, row, inverse)))
                weight = np.float32(weight / np.sqrt(chance) if draw.uniform[k] < chance else 0)
                scoring.weights[k, output] = weight
            if weight != 0:
                for j in range(width):
                    rows[kept, j] = weight * row[j]
                kept += 1
    if samples % 2:
        for i in range(order):
            for j in range(width):
                buffers[0, i, j] = buffers[1, i, j]
    return kept
