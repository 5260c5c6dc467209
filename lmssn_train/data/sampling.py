"""Choose the sample time and the instants at which a model reads its inputs.

The instants follow from the rows' time stamps and from each input's first sample, never from a later value.
"""

from collections.abc import Sequence

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.series import Grid, Series, consecutive
from lmssn_train.data.timing import SAME_RATE, Clock, recorded_spans, without_jitter

_SAMPLES_PER_MEASUREMENT = 10  # at most, under the default sample time


def own_sample_time(inputs: Sequence[Series], outputs: Sequence[Series], task: float | None) -> float:
    """That of the fastest channel, so that no sample is lost. With a task, that of the fastest output."""
    clocks = [each.row_clock for each in (*inputs, *outputs)]
    spans = recorded_spans(clocks, 0)

    def fastest(series: Sequence[Series]) -> float:
        if any(each.fills_its_rows for each in series) and all(clock is clocks[0] for clock in clocks):
            return clocks[0].period
        periodic = [each.period for each in series if each.is_periodic(spans)]
        return min(periodic, default=min(each.row_clock.period for each in series))

    if task:
        return float(f"{task * max(1, np.rint(fastest(outputs or inputs) / task)):.12g}")
    period = fastest([*inputs, *outputs])
    slow = min((each.row_clock.period for each in outputs if each.row_clock.steady), default=0)
    return float(f"{period * max(1, int(slow / _SAMPLES_PER_MEASUREMENT / period + SAME_RATE)):.12g}")


def calls_per_sample(dt: float, task: float) -> int:
    calls = round(dt / task)
    if calls < 1 or abs(calls * task / dt - 1) > 1e-6:
        raise InputError(f"--task {task:g} is no whole fraction of the sample time, {dt:g} s")
    return calls


def grid_for(inputs: Sequence[Series], spans: Array, step: float, label: str, width: int) -> Grid:
    """One record for each span of the recording. `width` is the number of channels that will be put on it."""
    limits.check(f"values in {label} at {step:g} s", np.ptp(spans, axis=1).sum() / step * width, limits.VALUES)
    pace = _pace([each.row_clock for each in inputs], step)
    if stride := _rows_per_step(pace, spans, step):
        return Grid(pace.time, step / stride, pace.stretches).every(stride)[0]
    is_task = pace.regular or all(each.row_clock is pace for each in inputs)
    records = [_instants(inputs, pace if is_task else None, start, end, step) for start, end in spans]
    return Grid(np.concatenate(records), step, consecutive(list(map(len, records))))


def _pace(clocks: Sequence[Clock], step: float) -> Clock:
    """The fastest steady clock. Of several that take turns within a step, the last, when all have new values."""
    start = min(clock.time[0] for clock in clocks)

    def rank(clock: Clock) -> tuple[bool, float, float]:
        later = clock.time[0] - start
        return not clock.steady, clock.period, -later if later < 0.99 * step else later

    return min(clocks, key=rank)


def _rows_per_step(clock: Clock, spans: Array, step: float) -> int:
    """If the clock's own stamps can serve as the instants; otherwise 0."""
    if not clock.regular or clock.spans.shape != spans.shape or np.abs(clock.spans - spans).max() >= 0.99 * step:
        return 0
    stride = round(step / clock.period)
    return stride if abs(stride * clock.period / step - 1) < SAME_RATE else 0


def _instants(inputs: Sequence[Series], pace: Clock | None, start: float, end: float, step: float) -> Array:
    """In step with the first samples. Rows that jitter about a raster are read when the latest of them has come."""
    rounding = 1e-7 * step + 4 * np.spacing(abs(end))

    def within(time: Array) -> Array:
        return time[time.searchsorted(start) : time.searchsorted(end, "right")]

    first_row = min((rows[0] for each in inputs if len(rows := within(each.row_clock.time))), default=start)
    firsts = [samples[0] for each in inputs if len(samples := within(each.time))] or [first_row]
    anchor = max(first for first in firsts if first < min(firsts) + step - rounding)
    calls = within(pace.time) if pace else np.array([])
    if (settled := without_jitter(calls, step)) is not None:
        anchor = settled[0]
        end = max(end, settled[-1])
    elif _is_timed_loop(calls, step) and end - calls[-1] < step:
        return calls
    before = np.floor((anchor - first_row + rounding) / step)
    after = np.floor((end - anchor + rounding) / step)
    return anchor + step * np.arange(-before, after + 1)


def _is_timed_loop(time: Array, step: float) -> bool:
    """Its rows come a step apart, give or take, but the errors add up, so that they keep to no raster."""
    steps = np.diff(time) / step - 1
    return len(steps) > 0 and np.abs(steps).max() < 0.3 and abs(steps.mean()) < 0.005


def averaged(calls: Array, count: int, defaults: Array) -> Array:
    """For calls 0, count, 2 count, ... of a task, the mean of each input over the `count` calls up to it.

    The first has itself alone. An invalid input counts as the last valid one, or as its default. A sample is NaN
    where holding the one before comes to the same: if no call of it or of the one before was valid.
    """
    valid = np.isfinite(calls)
    last_valid = np.maximum.accumulate(np.where(valid, np.arange(len(calls))[:, None], 0), axis=0)
    held = np.take_along_axis(np.where(valid, calls, defaults), last_valid, axis=0)
    unseen = windows(valid, count).sum(axis=1) == 0
    unseen[1:] = unseen[1:] & unseen[:-1]
    return np.where(unseen, np.nan, windows(held, count).mean(axis=1))


def windows(calls: Array, count: int) -> Array:
    """The calls (samples, count, inputs) that each sample averages."""
    padded = np.concatenate([np.repeat(calls[:1], count - 1, axis=0), calls])
    return padded[: len(padded) // count * count].reshape(-1, count, calls.shape[1])
