"""A signal that fills the joint space of a model's states and inputs, built one level at a time."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.progress import progress
from lmssn_train.excitation.design import Design, approach, ramp_samples
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.running.simulators import simulator_of

_LANDMARKS = 1024  # points that stand for the reachable space
_EXPLORED = 400  # random levels that find it
_REACH = 4  # a point visits about this many of the nearest landmarks

# A long signal needs less care for each level, so it gets fewer candidates, and fewer points of each are compared.
_CANDIDATES = (4, 24)
_CANDIDATES_IN_ALL = 50_000
_POINTS = (4, 16)
_POINTS_IN_ALL = 800_000


@dataclass(frozen=True)
class _Position:
    recent: Array  # the last inputs, as far back as the dead times reach
    state: Array


@dataclass(frozen=True)
class _Moves:
    """Several ways to go on from one position. Arrays are as long as the longest of them."""

    lengths: Array  # (moves,)
    signals: Array  # (moves, recent and new samples, inputs)
    points: Array  # (moves, new samples, states and acting inputs)
    final_states: Array  # (moves, states)

    def inputs(self, move: int) -> Array:
        return self.signals[move, -self.points.shape[1] :][: self.lengths[move]].copy()

    def end(self, move: int) -> _Position:
        recent = self.signals.shape[1] - self.points.shape[1]
        return _Position(self.signals[move, self.lengths[move] :][:recent], self.final_states[move])

    def sampled(self, count: int) -> Array:
        """(moves, count, states and inputs), evenly spread over each move."""
        rows = self.lengths[:, None] * np.arange(1, 2 * count, 2) // (2 * count)
        return self.points[np.arange(len(rows))[:, None], rows]


class _Plant:
    def __init__(self, model: Identified, ranges: Array, design: Design) -> None:
        self.design = design
        self.simulator = simulator_of(model.dynamics)
        self.state_limits = model.dynamics.limits
        self.input_limits = standardised(np.transpose([signal.limits for signal in model.inputs]), model.inputs)
        self.low, high = standardised(ranges, model.inputs)
        self.span = high - self.low
        self.delays = np.array([signal.delay for signal in model.inputs])
        middle = np.full((self.delays.max() + 1, design.inputs), 0.5)
        self.start = _Position(middle, model.stage.initial_state.astype(float))

    def moves(self, position: _Position, count: int, longest: int) -> _Moves:
        """To random levels. They lean towards the ends of the range, from which alone some states are reached."""
        design = self.design
        recent = len(position.recent)
        levels = design.random.uniform(-0.15, 1.15, (count, design.inputs)).clip(0, 1)
        lengths = np.minimum(ramp_samples(position.recent[-1], levels, design.rates) + design.holds(count), longest)
        signals = np.empty((count, recent + lengths.max(), design.inputs))
        signals[:, :recent] = position.recent
        signals[:, recent:] = approach(position.recent[-1], levels[:, None], design.rates, lengths.max())
        rows = np.arange(recent, signals.shape[1])[:, None] - self.delays
        acting = signals[:, rows, np.arange(design.inputs)]

        inputs = np.ascontiguousarray((self.low + acting * self.span).clip(*self.input_limits))
        final_states = np.tile(position.state, (count, 1))
        states = np.zeros((*acting.shape[:2], len(position.state)))
        for move, length in enumerate(lengths.tolist()):
            states[move, :length] = self.simulator.simulate(inputs[move, :length], final_states[move])[0]
        points = np.concatenate([states.clip(*self.state_limits), acting], axis=2)
        return _Moves(lengths, signals, points, final_states)

    def reachable(self) -> Array:
        """The points of a run over random levels."""
        position = self.start
        points = []
        for _ in range(_EXPLORED):
            moves = self.moves(position, 1, self.design.samples)
            points.append(moves.points[0])
            position = moves.end(0)
        return np.vstack(points)


class _Landmarks:
    """A point p visits the landmark l by exp(-|p - l|²), in units that give it about `_REACH` neighbours."""

    def __init__(self, reachable: Array) -> None:
        self.middle = reachable.mean(axis=0)
        self.scale = 1 / (np.ptp(reachable, axis=0) + 1e-9)
        thinned = reachable[:: 1 + len(reachable) // (20 * _LANDMARKS)]
        places = _spread((thinned - self.middle) * self.scale, _LANDMARKS)
        squares = np.sum(places**2, axis=1)
        distances = np.sort(squares[:, None] + squares - 2 * places @ places.T)
        width = np.sqrt(max(np.median(distances[:, min(_REACH, len(places) - 1)]), 1e-4))
        self.scale /= width
        self.doubled = np.ascontiguousarray(2 * places.T / width, np.float32)
        self.squares = (squares / width**2).astype(np.float32)

    def __len__(self) -> int:
        return len(self.squares)

    def visits(self, points: Array) -> Array:
        """(moves, landmarks): the mean over the points (moves, points, states and inputs) of each move."""
        scaled = ((points - self.middle) * self.scale).astype(np.float32).reshape(-1, points.shape[2])
        exponents = scaled @ self.doubled
        exponents -= self.squares
        exponents -= np.sum(scaled**2, axis=1, keepdims=True)
        np.maximum(exponents, -30, out=exponents)  # numbers near underflow are slow
        return np.exp(exponents, out=exponents).reshape(*points.shape[:2], -1).mean(axis=1)


def state_filling(model: Identified, ranges: Array, design: Design) -> Array:
    """Each level is the candidate that passes the least visited landmarks, for the samples that it takes.

    `ranges` (2, inputs) are the physical values of 0 and 1.
    """
    plant = _Plant(model, ranges, design)
    landmarks = _Landmarks(plant.reachable())
    levels = design.samples / np.mean(design.hold)
    candidates = int(np.clip(_CANDIDATES_IN_ALL / levels, *_CANDIDATES))
    points = int(np.clip(_POINTS_IN_ALL / levels / candidates, *_POINTS))

    position = plant.start
    visits = np.ones(len(landmarks), np.float32)
    parts = []
    left = design.samples
    with progress("filling the state space", design.samples) as bar:
        while left:
            moves = plant.moves(position, candidates, left)
            added = landmarks.visits(moves.sampled(points)) * moves.lengths[:, None].astype(np.float32)
            best = int(np.argmax(np.log1p(added / visits).sum(axis=1) / moves.lengths))
            visits += added[best]
            position = moves.end(best)
            parts.append(moves.inputs(best))
            left -= len(parts[-1])
            bar.advance(len(parts[-1]))
    return np.vstack(parts)


def _spread(points: Array, count: int) -> Array:
    """Some of the points, each as far as can be from those before it."""
    squares = np.sum(points**2, axis=1)
    nearest = np.full(len(points), np.inf)
    chosen = [0]
    for _ in range(min(count, len(points)) - 1):
        last = chosen[-1]
        np.minimum(nearest, squares + squares[last] - points @ (2 * points[last]), out=nearest)
        chosen.append(int(nearest.argmax()))
    return points[chosen]
