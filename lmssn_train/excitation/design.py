"""What a test signal must keep to. Inside this package, each input runs from 0 to 1 and time counts samples."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array

_FOREVER = 2**40  # samples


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
    return approach(start, level, rates, min(int(ramp_samples(start, level, rates)) + hold, most))


def ramp_samples(start: Array, levels: Array, rates: Array) -> Array:
    """For each level, the samples before the slowest input has reached it."""
    return (np.ceil(np.max(np.abs(levels - start) / rates, axis=-1)) - 1).clip(0, _FOREVER).astype(int)


def approach(start: Array, level: Array, rates: Array, samples: int) -> Array:
    reach = np.arange(1, samples + 1)[:, None] * rates
    return level.clip(start - reach, start + reach)
