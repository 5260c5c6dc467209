"""A signal that fills the joint space of a model's states and inputs, built one level at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from lmssn_codegen.arrays import Array
from lmssn_train.excitation.design import Design, move
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.running.simulators import simulator_of

_CANDIDATES, _FEWEST, _IN_ALL = 24, 4, 50_000  # for each level; a long signal has fewer, as it needs less care
_LANDMARKS, _EXPLORED = 1024, 400  # points that stand for the reachable space, and the random levels that find it
_POINTS = 16  # of a candidate's path that are compared with the landmarks
_REACH = 4  # a point visits about this many of the nearest landmarks


@dataclass(frozen=True)
class _Path:
    signal: Array  # from some time before it, as far back as the dead times reach
    state: Array  # at its end
    points: Array  # (samples, states and inputs)


class _Plant:
    def __init__(self, model: Identified, ranges: Array, design: Design) -> None:
        self.model, self.ranges, self.design, self.simulator = model, ranges, design, simulator_of(model.dynamics)
        self.delays = np.array([signal.delay for signal in model.inputs])
        before = np.full((self.delays.max() + 1, design.inputs), 0.5)
        self.start = _Path(before, model.stage.initial_state.astype(float), np.empty(0))

    def continued(self, path: _Path, most: int) -> _Path:
        """By one random level. Levels lean towards the ends of the range, from which alone some states are reached."""
        design, before = self.design, path.signal[-self.delays.max() - 1 :]
        level = design.random.uniform(-0.15, 1.15, design.inputs).clip(0, 1)
        signal = np.vstack([before, move(before[-1], level, design.holds(1)[0], design.rates, most)])
        acting = np.take_along_axis(signal, np.arange(len(before), len(signal))[:, None] - self.delays, axis=0)
        inputs, state = self.ranges[0] + acting * np.ptp(self.ranges, axis=0), path.state.copy()
        inputs = inputs.clip(*np.transpose([each.limits for each in self.model.inputs]))
        states = self.simulator.simulate(standardised(inputs, self.model.inputs), state)[0]
        return _Path(signal, state, np.hstack([states.clip(*self.model.dynamics.limits), acting]))

    def wandering(self) -> Iterator[Array]:
        path = self.start
        for _ in range(_EXPLORED):
            yield (path := self.continued(path, self.design.samples)).points


def state_filling(model: Identified, ranges: Array, design: Design) -> Array:
    """Each level is the candidate that passes the least visited landmarks, for the samples that it takes.

    `ranges` (2, inputs) are the physical values of 0 and 1.
    """
    plant = _Plant(model, ranges, design)
    reached = np.vstack([*plant.wandering()])
    scale = 1 / (np.ptp(reached, axis=0) + 1e-9)
    landmarks = _spread(reached[:: 1 + len(reached) // (20 * _LANDMARKS)] * scale, _LANDMARKS)
    width = np.median(np.sort(cdist(landmarks, landmarks, "sqeuclidean"))[:, min(_REACH, len(landmarks) - 1)]) + 1e-12

    def visits_of(path: _Path) -> Array:
        step = 1 + len(path.points) // _POINTS
        return step * np.exp(cdist(path.points[::step] * scale, landmarks, "sqeuclidean") / -width).sum(axis=0)

    path, visits, parts, left = plant.start, np.ones(len(landmarks)), [], design.samples
    count = int(np.clip(_IN_ALL * np.mean(design.hold) / design.samples, _FEWEST, _CANDIDATES))
    while left:
        candidates = [plant.continued(path, left) for _ in range(count)]
        added = np.array([visits_of(candidate) for candidate in candidates])
        gains = np.log1p(added / visits).sum(axis=1) / [len(candidate.points) for candidate in candidates]
        path, visits = candidates[gains.argmax()], visits + added[gains.argmax()]
        parts.append(path.signal[-len(path.points) :])
        left -= len(path.points)
    return np.vstack(parts)


def _spread(points: Array, count: int) -> Array:
    """Some of the points, each as far as can be from those before it."""
    chosen, nearest = [0], np.full(len(points), np.inf)
    for _ in range(min(count, len(points)) - 1):
        np.minimum(nearest, cdist(points[chosen[-1:]], points, "sqeuclidean")[0], out=nearest)
        chosen.append(int(nearest.argmax()))
    return points[chosen]
