"""The course of a training by Adam: rounds of steps at a rate that rises, holds and falls."""

from collections.abc import Iterator
from time import monotonic

import numpy as np

from lmssn_codegen.arrays import Array

_PATIENCE, _LAST = 0.3, 0.2  # shares of the rounds: after so many without a gain, the rate falls within so many
_WARMUP, _DECAY = 0.02, 0.5  # the shares of the training in which the rate rises, and falls


class Schedule:
    """Yields the rates of each round. If the deadline is near, it is compressed, so that the rate still falls."""

    def __init__(self, steps: int, rate: float, deadline: float, rounds: int = 40) -> None:
        self.steps, self._rate, self._deadline, self._rounds = -(-steps // rounds), rate, deadline, rounds
        self.done, self.hurried, self._since = 0.0, False, 0

    def gained(self, better: bool) -> None:
        """Say after each round whether it did best so far on held-out data."""
        self._since = 0 if better else self._since + 1

    def __iter__(self) -> Iterator[Array]:
        pace = 1 / self._rounds
        while self.done < 1 - 1e-9 and (not self.done or monotonic() < self._deadline):
            began, shares = monotonic(), np.linspace(self.done, min(self.done + pace, 1), self.steps)
            self.done = shares[-1] if self.steps > 1 else min(self.done + pace, 1)
            yield (self._rate * np.clip(np.minimum(shares / _WARMUP, (1 - shares) / _DECAY), 0.005, 1)).astype("f4")
            if self._since == round(_PATIENCE * self._rounds) and self.done < 1 - _DECAY:
                self.done, pace = 1 - _DECAY, _DECAY / (_LAST * self._rounds)
            rounds_left = (self._deadline - monotonic()) / (monotonic() - began)
            if rounds_left * pace < 1 - self.done and self.done > 1.5 / self._rounds:  # the first round also compiled
                pace, self.hurried = (1 - self.done) / max(1, int(rounds_left)), True
        self.hurried |= self.done < 1 - 1e-9
