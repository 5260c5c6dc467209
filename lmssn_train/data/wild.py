"""Tell status codes and garbage from a signal's honest peaks.

A peak is reached through the values below it. A wild value lies beyond an empty gap, which is measured in ranges of
the other values. How wide that must be depends on how much the value looks like a code.
"""

import re

import numpy as np

from lmssn_codegen.arrays import Array

_FEW = 0.05  # of the samples, on either side; a known code may take more
_FEWEST_SAMPLES = 20
_SWITCH_LEVELS = 16

# Gaps, in ranges of the other values.
_GAP_OF_CODE = 0.5
_GAP_OF_SHORT_CODE = 3
_GAP_OF_REPEATED = 5
_GAP_OF_SINGLE = 20
_GAP_ABOVE_SWITCH = 100
_GAP_OF_ANYTHING = 1000

# The digits of the ends of 16, 32 and 64 bits, of the largest floats, and of a row of nines, wherever the point is.
_CODE = re.compile(r"3276[78]|6553[45]|2147484|4294967|9223372|1844674|3402823|1797693|9{4,}")
_SHORT_CODE = re.compile(r"25[45]|999")


def wild_values(values: Array) -> Array | None:
    """A mask of the samples that are far outside all the others, or None if there is none."""
    if len(values) < _FEWEST_SAMPLES or not _has_far_ends(values):
        return None
    finite = values[np.isfinite(values)]
    kept = finite
    while len(kept) >= _FEWEST_SAMPLES:
        low, high = -_highest_honest(-kept), _highest_honest(kept)
        if low == kept.min() and high == kept.max():
            break
        kept = kept[(kept >= low) & (kept <= high)]
    if len(kept) == len(finite):
        return None
    return np.isfinite(values) & ((values < kept.min()) | (values > kept.max()))


def _has_far_ends(values: Array) -> bool:
    """A quick look, which spares most channels the sorting."""
    some = values[:: len(values) // 10_000 + 1]
    some = some[np.isfinite(some)]
    if len(some) < _FEWEST_SAMPLES:
        return bool(np.isfinite(values).any())
    lowest, highest = np.fmin.reduce(values), np.fmax.reduce(values)
    low, high = np.quantile(some, [2 * _FEW, 1 - 2 * _FEW])
    far = max(highest - high, low - lowest) > _GAP_OF_REPEATED * (high - low)
    return bool(far or np.isfinite([_gap_of_code(lowest), _gap_of_code(highest)]).any())


def _gap_of_code(value: float) -> float:
    """Infinite for a value that is no known code."""
    digits = f"{abs(value):.6e}".partition("e")[0].replace(".", "").rstrip("0")
    if _CODE.fullmatch(digits):
        return _GAP_OF_CODE if abs(value) > 300 else _GAP_OF_SHORT_CODE
    if _SHORT_CODE.fullmatch(digits) and abs(value) > 99:
        return _GAP_OF_SHORT_CODE
    return _GAP_OF_ANYTHING if abs(value) >= 1e6 and len(digits) <= 3 else np.inf


def _highest_honest(values: Array) -> float:
    """The highest value that remains once the outermost wild ones, if any, are taken off the top."""
    levels, counts = np.unique(values, return_counts=True)
    if len(levels) < 3:  # a switch, or a constant with one exception
        return levels[-1]
    below_top = values[values < levels[-1]]
    if len(levels) > 3 and np.isfinite(_gap_of_code(levels[0])):
        below_top = below_top[below_top > levels[0]]
    floor = np.quantile(below_top, _FEW, method="lower")
    floor = floor if floor < levels[-2] else levels[0]
    plausible_share = counts[-1] <= _FEW * len(values) or len(levels) > _SWITCH_LEVELS
    if plausible_share and levels[-1] - levels[-2] > _gap_of_code(levels[-1]) * (levels[-2] - floor):
        return levels[-2]

    ranges = np.where(levels[:-1] > floor, levels[:-1] - floor, levels[:-1] - levels[0])
    above = len(values) - np.cumsum(counts)[:-1]
    gaps = np.flatnonzero((np.diff(levels) > _GAP_OF_REPEATED * ranges) & (ranges > 0) & (above <= _FEW * len(values)))
    if not len(gaps) or 0 in levels[gaps[-1] + 1 :]:  # zero is where a signal rests
        return levels[-1]
    last = gaps[-1]
    needed = _gap_needed(
        values[values <= levels[last]].clip(levels[last] - ranges[last]), counts[last + 1 :], ranges[last]
    )
    return levels[last] if levels[last + 1] - levels[last] > needed * ranges[last] else levels[-1]


def _gap_needed(others: Array, far_counts: Array, others_range: float) -> float:
    """`far_counts` says how often each of the far values occurs."""
    is_repeated = len(far_counts) <= 4 and far_counts.min() > 1
    is_handful = far_counts.sum() <= max(10, len(others) / 1000)
    mostly_at_rest = np.ptp(np.quantile(others, [_FEW, 1 - _FEW])) < 0.01 * others_range
    is_noise = np.var(np.diff(others)) > np.var(others)  # as the floor under pulses is
    if not (is_repeated or is_handful):
        return np.inf if mostly_at_rest or is_noise else _GAP_OF_ANYTHING
    if mostly_at_rest:
        return _GAP_OF_ANYTHING
    if len(np.unique(others)) <= _SWITCH_LEVELS:
        return _GAP_ABOVE_SWITCH
    if is_repeated:
        return _GAP_OF_REPEATED
    return _GAP_OF_ANYTHING if is_noise else _GAP_OF_SINGLE
