"""How a model sits between the engine and its instruments: when it runs, and what its outputs were measured through."""

import operator
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field, FiniteFloat

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError

Seconds = Annotated[FiniteFloat, Field(ge=0)]
_RELATIONS = {">": operator.gt, ">=": operator.ge, "<": operator.lt, "<=": operator.le}
_COMPARISON = re.compile(r"\s*(.+?)\s*([<>]=?)\s*([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)\s*")


@dataclass(frozen=True)
class Condition:
    """A comparison of an input with a number in its unit."""

    input: str
    relation: Literal[">", ">=", "<", "<="]
    threshold: FiniteFloat

    def __str__(self) -> str:
        return f"{self.input}{self.relation}{self.threshold:g}"

    @classmethod
    def parsed(cls, text: str, inputs: Sequence[str]) -> Self:
        match = _COMPARISON.fullmatch(text)
        if match is None or not np.isfinite(float(match[3])):
            raise InputError(f"--enable compares an input with a number by >, >=, < or <=, as in speed>400: {text!r}")
        if match[1] not in inputs:
            raise InputError(f"--enable: {match[1]!r} is not one of the inputs {', '.join(inputs)}")
        return cls(match[1], match[2], float(match[3]))  # type: ignore[arg-type]


def enabled_rows(conditions: Sequence[Condition], names: Sequence[str], inputs: Array) -> Array:
    """Where all conditions hold, in physical inputs (samples, inputs) with these names."""
    enabled = np.ones(len(inputs), bool)
    for condition in conditions:
        enabled &= _RELATIONS[condition.relation](inputs[:, names.index(condition.input)], condition.threshold)
    return enabled


@dataclass(frozen=True)
class Analyser:
    """An instrument that records m(k) = p m(k-1) + (1-p) y(k-d) of the true signal y."""

    dead_time: Seconds
    time_constant: Seconds

    def delay(self, dt: float) -> int:
        """d, the dead time in whole samples."""
        return round(self.dead_time / dt)

    def pole(self, dt: float) -> float:
        return float(np.exp(-dt / self.time_constant)) if self.time_constant else 0.0

    def reading(self, true: Array, dt: float) -> Array:
        """m from y, which was at its first value for long before."""
        from scipy.signal import lfilter

        pole = self.pole(dt)
        arriving = true[np.maximum(np.arange(len(true)) - self.delay(dt), 0)]
        return true[0] + lfilter([1 - pole], [1, -pole], arriving - true[0])

    def ahead(self, recorded: Array, dt: float) -> Array:
        """m(k+d): without the dead time, but still with the lag. NaN where the record has ended."""
        remaining = recorded[self.delay(dt) :]
        return np.append(remaining, np.full(len(recorded) - len(remaining), np.nan))

    def without_lag(self, lagged: Array, dt: float) -> Array:
        """The signal that the lag turns into this one. Gaps are bridged, and noise is amplified."""
        samples = np.arange(len(lagged))
        known = np.isfinite(lagged)
        if not known.any():
            return np.zeros(len(lagged))
        bridged = np.interp(samples, samples[known], lagged[known])
        pole = self.pole(dt)
        return (bridged - pole * np.append(bridged[0], bridged[:-1])) / (1 - pole)
