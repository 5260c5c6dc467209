"""What a test signal must keep to. Inside this package, each input runs from 0 to 1 and time counts samples."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array


@dataclass(frozen=True)
class Design:
    samples: int
    rates: Array  # per input, the largest change from one sample to the next; may be infinite
    hold: tuple[int, int]  # the shortest and the longest stay at a level
    band: tuple[float, float]  # cycles per sample
    periods: int
    random: np.random.Generator

    @property
    def inputs(self) -> int:
        return len(self.rates)

    def holds(self, count: int) -> Array:
        return self.random.integers(self.hold[0], self.hold[1] + 1, count)


def move(start: Array, level: Array, hold: int, rates: Array, most: int) -> Array:
    """The samples that follow `start`: a ramp as steep as `rates` allow, and then `hold` at `level`; at most `most`."""
    ramp = max(0, int(np.ceil(np.max(np.abs(level - start) / rates))) - 1)
    reach = np.arange(1, min(ramp + hold, most) + 1)[:, None] * rates
    return level.clip(start - reach, start + reach)
