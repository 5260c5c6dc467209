"""What a row of time stamps says: its period, its jitter and its pauses."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array

SAME_RATE = 1e-3  # sample times that differ by less are the same
LONG_GAP = 10  # periods; a longer silence is a pause
_JITTER = 0.02  # periods; with less, a clock is regular
_WIDEST_JITTER = 0.7  # periods, from the earliest stamp to the latest, that still leave a raster to be seen
_BLOCK = 15  # steps that show a rate


@dataclass(frozen=True, eq=False)
class Clock:
    time: Array  # strictly rising
    period: float  # infinite for a single stamp
    pauses: Array  # the samples that a pause follows
    steady: bool  # most steps are about one period
    regular: bool  # all are, but the pauses

    @classmethod
    def of(cls, time: Array) -> "Clock":
        steps = np.diff(time)
        if not len(steps):
            return cls(time, np.inf, np.array([], int), steady=False, regular=False)
        typical = _typical(steps)
        steady = bool(np.mean((steps > 0.4 * typical) & (steps < 2.5 * typical)) >= 0.8)
        pauses = _pauses(steps, typical if steady else np.quantile(steps, 0.9, method="lower"))
        period, regular = _period(time, pauses, typical)
        return cls(time, period, pauses, steady, regular)

    @property
    def stretches(self) -> list[slice]:
        return _between(self.pauses, len(self.time))

    @property
    def spans(self) -> Array:
        """The first and the last stamp (stretches, 2) between the pauses."""
        return np.column_stack([self.time[np.append(0, self.pauses + 1)], self.time[np.append(self.pauses, -1)]])


def _between(pauses: Array, length: int) -> list[slice]:
    return [slice(start, stop) for start, stop in pairwise([0, *(pauses + 1), length])]


def _typical(steps: Array) -> float:
    """The median, unless a logger that changes its rate keeps up a much faster one for a tenth of its rows."""
    median = float(np.quantile(steps[:: len(steps) // 50_000 * 2 + 1], 0.5, method="lower"))
    if steps.min() >= median / 3:
        return median
    blocks = steps[: len(steps) // _BLOCK * _BLOCK].reshape(-1, _BLOCK).max(axis=1)
    fast = blocks[blocks < median / 3]
    return float(np.median(fast)) if 10 * len(fast) > len(blocks) else median


def _pauses(steps: Array, typical: float) -> Array:
    """Three or more long steps of one size in a row are no pauses: the logger has slowed down."""
    long = np.flatnonzero(steps > LONG_GAP * typical)
    first_of_three = long[:-2][long[2:] - long[:-2] == 2]
    slowed = np.unique(first_of_three[:, None] + np.arange(3))
    if len(slowed):
        slowed = slowed[steps[slowed] < 2.5 * np.median(steps[slowed])]
    return np.setdiff1d(long, slowed)


def _period(time: Array, pauses: Array, typical: float) -> tuple[float, bool]:
    """The period, with no more digits than the stamps support, and whether all stamps keep to it."""
    stretches = [time[rows] for rows in _between(pauses, len(time))]
    longest = max(stretches, key=len)
    period = (longest[-1] - longest[0]) / (len(longest) - 1)
    deviation = max(np.abs(each - each[0] - period * np.arange(len(each))).max() for each in stretches)
    printed = _last_digit(time[:999])
    regular = bool(deviation <= _JITTER * period or deviation <= printed < 0.7 * period)
    uncertainty = 4 * deviation / len(longest) + 1e-7 * period
    if not regular:
        steps = np.diff(time)
        usual = steps[steps < 1.75 * typical]
        period = usual.mean()
        uncertainty = max(4 * usual.std() * np.sqrt(len(steps) - len(usual) + 1) / len(usual), 0.005 * period)
    rounded = (float(f"{period:.{digits}g}") for digits in range(1, 12))
    return next(each for each in rounded if abs(each - period) <= uncertainty), regular


def _last_digit(time: Array) -> float:
    """Times that are printed with few digits look like jitter. 0 if they have many."""
    for digits in range(10):
        if np.allclose(time * 10**digits, np.rint(time * 10**digits), rtol=0, atol=1e-4):
            return 10.0**-digits
    return 0.0


def recorded_spans(clocks: Sequence[Clock], dt: float) -> Array:
    """The start and the end (spans, 2) of each stretch in which any steady clock was running."""
    running = [clock for clock in clocks if clock.steady and len(clock.time) > _BLOCK] or clocks
    spans = np.vstack([clock.spans for clock in running])
    spans = spans[spans[:, 0].argsort()]
    ends = np.maximum.accumulate(spans[:, 1])
    apart = spans[1:, 0] - ends[:-1] > LONG_GAP * dt
    return np.column_stack([spans[np.append(True, apart), 0], ends[np.append(apart, True)]])


def without_jitter(time: Array, step: float) -> Array | None:
    """If each stamp has a place of its own on a raster of this step, the latest that any comes in its place."""
    if len(time) <= _BLOCK:
        return None
    position = (time - time[0]) / step
    phase = np.angle(np.exp(2j * np.pi * position[:10_000]).mean()) / (2 * np.pi)
    places = np.rint(position - phase)
    lateness = position - places
    if np.ptp(lateness) > _WIDEST_JITTER or np.diff(places).min() < 1:
        return None
    return time if np.ptp(lateness) < 1e-7 else time[0] + step * (places + lateness.max())
