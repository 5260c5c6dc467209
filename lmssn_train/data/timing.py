"""Sample times, gaps, and resampling onto one grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.source import Channel

SAME_RATE = 1e-3  # sample times that differ by less are the same
_LONG_GAP = 10  # sample times; a longer pause starts a new record
_JITTER = 0.02  # sample times; less needs no resampling
_SWITCH_LEVELS = 16


@dataclass(frozen=True)
class Clock:
    period: float
    stretches: list[slice]  # the rows between long gaps
    regular: bool  # within each stretch


def analyse(channel: Channel, label: str) -> Clock:
    time = channel.time
    assert time is not None
    steps = np.diff(time)
    if not len(steps):
        raise InputError(f"{label}: {channel.column.name!r} has fewer than two samples")
    if (steps <= 0).any():
        row = int(np.argmax(steps <= 0)) + 1
        fault = "runs backwards" if steps[row - 1] < 0 else "stands still"
        raise InputError(
            f"{label}, {channel.where(row)}: the time {fault} ({time[row - 1]:.12g} s, then {time[row]:.12g} s); "
            "to ignore it, give --time none and --dt"
        )
    typical = np.quantile(steps, 0.5, method="lower")
    edges = [0, *(np.flatnonzero(steps > _LONG_GAP * typical) + 1), len(time)]
    stretches = [slice(*ends) for ends in pairwise(edges)]
    longest = time[max(stretches, key=lambda rows: rows.stop - rows.start)]
    period = (longest[-1] - longest[0]) / (len(longest) - 1)
    deviation = max(
        np.abs(time[rows] - time[rows][0] - period * np.arange(len(time[rows]))).max() for rows in stretches
    )
    # Times that are printed with few digits look like jitter.
    printed = next(
        (10.0**-n for n in range(10) if np.allclose(time[:999] * 10**n, np.rint(time[:999] * 10**n), 0, 1e-4)), 0
    )
    regular = bool(deviation <= max(_JITTER * period, printed * (printed < 0.7 * period)))
    if not regular:
        usual = steps[steps < 1.75 * typical]
        period, deviation = usual.mean(), usual.std() * np.sqrt(len(steps) - len(usual) + 1)
    uncertainty = 4 * deviation / len(longest) + 1e-9 * period
    rounded = (float(f"{period:.{digits}g}") for digits in range(1, 12))
    return Clock(next(each for each in rounded if abs(each - period) <= uncertainty), stretches, regular)


def on_grid(
    channels: Sequence[Channel], clocks: Sequence[Clock], dt: float, label: str
) -> Iterator[tuple[Array, Array]]:
    """Yield the times and the values (samples, channels) of each stretch that all channels cover."""
    spans = np.array([[-np.inf, np.inf]])
    for channel, clock in zip(channels, clocks, strict=True):
        assert channel.time is not None
        own = channel.time[[[rows.start, rows.stop - 1] for rows in clock.stretches]]
        spans = np.array([
            (max(start, first), min(stop, last))
            for start, stop in spans
            for first, last in own[own[:, 1].searchsorted(start) : own[:, 0].searchsorted(stop, "right")]
        ]).reshape(-1, 2)  # fmt: skip
    if not len(spans):
        raise InputError(f"{label}: the chosen channels were never recorded at the same time")
    limits.check(f"values in {label} at {dt:g} s", np.ptp(spans, axis=1).sum() / dt * len(channels), limits.VALUES)
    switches = [_is_switch(channel.values) for channel in channels]
    for start, stop in spans:
        grid = start + dt * np.arange(int((stop - start) / dt + 0.25) + 1)
        yield (
            grid,
            np.column_stack([_resampled(*each, grid, dt) for each in zip(channels, clocks, switches, strict=True)]),
        )


def _is_switch(values: Array) -> bool:
    """Two levels, or a few whole numbers, as a flag or a gear has."""
    levels = np.unique(values[~np.isnan(values)])
    return len(levels) <= 2 or (len(levels) <= _SWITCH_LEVELS and bool((levels == np.rint(levels)).all()))


def _resampled(channel: Channel, clock: Clock, switch: bool, grid: Array, dt: float) -> Array:
    assert channel.time is not None
    rows = slice(max(0, channel.time.searchsorted(grid[0], "right") - 1), channel.time.searchsorted(grid[-1]) + 1)
    time, values = channel.time[rows], channel.values[rows]
    held = values[np.maximum(time.searchsorted(grid + min(dt, clock.period) / 2, "left") - 1, 0)]
    known = ~np.isnan(values)
    if switch or not known.any():
        return held
    factor = int(np.ceil(dt / clock.period - 0.1))
    fine = (
        np.interp(grid[0] + dt / factor * np.arange((len(grid) - 1) * factor + 1), time[known], values[known])
        if factor > 1
        else None
    )
    if fine is None or len(grid) < 2:
        return np.where(np.isnan(held), np.nan, np.interp(grid, time[known], values[known]))
    from scipy.signal import resample_poly

    return np.where(np.isnan(held), np.nan, resample_poly(fine, 1, factor, padtype="edge"))
