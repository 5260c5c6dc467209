"""Adam, and its course: rounds of steps at a rate that rises, holds and falls."""

from collections.abc import Iterator
from time import monotonic
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array

_MOMENTUM, _MEMORY = 0.9, 0.99  # the poles that average the gradient, and its square
_RISE, _FALL = 0.02, 0.5  # the shares of the training in which the rate does that
_PATIENCE, _LAST = 0.3, 0.2  # shares of the rounds: after so many without a gain, the rate falls within so many


class Adam(NamedTuple):
    """Its vectors are NumPy's or JAX's."""

    parameters: Array
    mean: Array
    square: Array
    steps: Array

    @classmethod
    def at(cls, parameters: Array) -> "Adam":
        return cls(parameters, 0 * parameters, 0 * parameters, np.zeros((), parameters.dtype))

    def stepped(self, gradient: Array, rate: float, decay: float = 0.0) -> "Adam":
        steps = self.steps + 1
        mean = _MOMENTUM * self.mean + (1 - _MOMENTUM) * gradient
        square = _MEMORY * self.square + (1 - _MEMORY) * gradient**2
        direction = mean / (1 - _MOMENTUM**steps) / ((square / (1 - _MEMORY**steps)) ** 0.5 + 1e-8)
        return Adam(self.parameters - rate * (direction + decay * self.parameters), mean, square, steps)


def rate_profile(done: Array) -> Array:
    """The share of the highest rate, when these shares of the training are done."""
    return np.minimum(done / _RISE, (1 - done) / _FALL).clip(0.005, 1)


class Schedule:
    """Yields the rates of each round. If the deadline is near, it is compressed, so that the rate still falls."""

    def __init__(self, steps: int, rate: float, deadline: float, rounds: int) -> None:
        self.rounds = rounds
        self.steps_per_round = -(-steps // rounds)
        self.done = 0.0  # the share of the training
        self.hurried = False
        self._rate = rate
        self._deadline = deadline
        self._rounds_without_gain = 0

    def gained(self, better: bool) -> None:
        """Say after each round whether it did best so far on held-out data."""
        self._rounds_without_gain = 0 if better else self._rounds_without_gain + 1

    def __iter__(self) -> Iterator[Array]:
        pace = 1 / self.rounds
        while self.done < 1 - 1e-9:
            if self.done and monotonic() > self._deadline:
                self.hurried = True
                return
            began = monotonic()
            shares = np.linspace(self.done, min(self.done + pace, 1), self.steps_per_round + 1)[1:]
            self.done = shares[-1]
            yield self._rate * rate_profile(shares)
            if self._rounds_without_gain == round(_PATIENCE * self.rounds) and self.done < 1 - _FALL:
                self.done = 1 - _FALL
                pace = _FALL / (_LAST * self.rounds)
            rounds_left = (self._deadline - monotonic()) / (monotonic() - began)
            if rounds_left * pace < 1 - self.done and self.done > 1.5 / self.rounds:  # the first round also compiled
                pace = (1 - self.done) / max(1, int(rounds_left))
                self.hurried = True
