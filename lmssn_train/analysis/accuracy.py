"""Figures for the error of one output. Every one counts the same samples: those with a measurement to compare with."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array

_LEVELS = 5
PEAKS = 0.05  # the share of the measurements, from the top, that count as peaks


@dataclass(frozen=True, eq=False)
class Trace:
    """One output over one record. All arrays are (samples,)."""

    measured: Array  # NaN where the sample is not scored
    simulated: Array  # as the instrument would have recorded it
    delivered: Array  # as the step returns it; NaN where the model is not enabled
    columns: Mapping[str, Array]  # the inputs, and further columns of the data
    dt: float  # seconds; 1 if unknown

    @property
    def scored(self) -> Array:
        return ~np.isnan(self.measured)


@dataclass(frozen=True)
class LevelScore:
    """The error where the measurement lies between `low` and `high`."""

    low: float
    high: float
    samples: int
    rmse: float
    bias: float


def scored_pairs(traces: Sequence[Trace]) -> tuple[Array, Array]:
    """The measured and the simulated values of all scored samples."""
    measured = np.concatenate([trace.measured[trace.scored] for trace in traces])
    simulated = np.concatenate([trace.simulated[trace.scored] for trace in traces])
    return measured, simulated


def level_score(measured: Array, simulated: Array) -> LevelScore:
    """The bias is positive if the model reads high."""
    excess = simulated - measured
    rmse = float(np.sqrt(np.mean(excess**2)))
    return LevelScore(float(measured.min()), float(measured.max()), len(measured), rmse, float(excess.mean()))


def by_level(measured: Array, simulated: Array) -> list[LevelScore]:
    """For each fifth of the measurements, from the lowest. Equal values stay together."""
    edges = np.quantile(measured, np.arange(1, _LEVELS) / _LEVELS)
    levels = np.searchsorted(edges, measured)
    return [level_score(measured[levels == level], simulated[levels == level]) for level in np.unique(levels)]


def at_peaks(measured: Array, simulated: Array) -> LevelScore:
    high = measured >= np.quantile(measured, 1 - PEAKS)
    return level_score(measured[high], simulated[high])


def increments(trace: Trace, weight: str | None) -> Array:
    """(samples, 2): what each sample adds to the integrals of weight * measured and weight * simulated over time.

    An output that is measured at every n-th sample counts n times. One without a score or a weight is NaN.
    """
    spacings = np.diff(np.flatnonzero(trace.scored))
    duration = trace.dt * (np.median(spacings) if len(spacings) else 1)
    weights = np.where(trace.scored, 1.0 if weight is None else trace.columns[weight], np.nan)
    return np.column_stack([trace.measured, trace.simulated]) * weights[:, None] * duration


def integrals(traces: Sequence[Trace], weight: str | None, window: float | None) -> Array:
    """(windows, 2): the measured and the simulated integral over each whole `window` of seconds, or each record.

    Windows follow each other from the start of a record. A record that is shorter than the window counts as one.
    """
    found = [np.empty((0, 2))]
    for trace in traces:
        steps = increments(trace, weight)
        length = len(steps) if window is None else min(round(window / trace.dt), len(steps))
        length = max(length, 1)
        windows = steps[: len(steps) // length * length].reshape(-1, length, 2)
        has_samples = ~np.isnan(windows).all(axis=(1, 2))
        found.append(np.nansum(windows[has_samples], axis=1))
    return np.concatenate(found)
