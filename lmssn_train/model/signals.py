"""The inputs and outputs of a model: their units, scaling and ranges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field, FiniteFloat

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits

Positive = Annotated[FiniteFloat, Field(gt=0)]
_SIGNAL_MARGIN = 0.5
_LEAST_MARGIN = 0.1
_HANDFUL = 10  # the most samples at each end that can be wild, and at most one in a hundred
_INPUT_TOLERANCE = 5e-4  # of its trained range; rounding must not put an input of the training data outside


@dataclass(frozen=True)
class Signal:
    """An input or output. The dynamics see (value - mean) / scale."""

    name: str
    unit: str
    mean: FiniteFloat
    scale: Positive
    trained: tuple[FiniteFloat, FiniteFloat]
    limits: tuple[FiniteFloat, FiniteFloat]  # an input saturates here, and integer formats cover this range
    column: str = ""  # its name in the training files, where that was another
    number: int | None = None  # its column in files without a header
    delay: Annotated[int, Field(ge=0, le=limits.DELAY)] = 0  # an input's dead time, in samples

    def __post_init__(self) -> None:
        if not self.limits[0] <= self.trained[0] < self.trained[1] <= self.limits[1]:
            raise ValueError(f"the ranges of {self.name} are not in order")

    @classmethod
    def of(cls, name: str, values: Array, place: str) -> "Signal":
        """`place` says in an error where the values are from."""
        values = values[~np.isnan(values)]
        if not len(values):
            raise InputError(f"{place} is empty")
        trained = float(values.min()), float(values.max())
        if max(map(abs, trained)) > 1e30:
            raise InputError(f"{place} reaches {max(trained, key=abs):g}, which no signal does")
        if trained[1] - trained[0] <= 1e-12 * abs(trained[0]):
            raise InputError(f"{place} is {trained[0]:g} in every row, so nothing can be learnt from it")
        return cls(name, "", float(values.mean()), float(values.std()), trained, trained).widened(_SIGNAL_MARGIN)

    def widened(self, margin: float) -> "Signal":
        """With limits that lie this share of the trained range beyond it."""
        low, high = self.trained
        return replace(self, limits=(low - margin * (high - low), high + margin * (high - low)))

    def covering(self, values: Array) -> "Signal":
        """With a trained range that takes in these values too. Limits move only where they have to."""
        low = min(self.trained[0], float(values.min()))
        high = max(self.trained[1], float(values.max()))
        room = _LEAST_MARGIN * (high - low)
        limits = min(self.limits[0], low - room), max(self.limits[1], high + room)
        return replace(self, trained=(low, high), limits=limits)

    @property
    def is_switch(self) -> bool:
        """Whether it was nearly always at an end of its range. Only then is its variance the largest possible."""
        largest = (self.mean - self.trained[0]) * (self.trained[1] - self.mean)
        return 0.9 * largest < self.scale**2 < 1.001 * largest


def tame(values: Array, known: tuple[float, ...] = ()) -> Array:
    """Without missing values, and without a handful of wild ones.

    Those lie beyond a gap that is wider than the range of the others, and of any values that are `known` to be good.
    """
    values = values[~np.isnan(values)]
    handful = min(_HANDFUL, len(values) // 100)
    if not handful:
        return values
    ordered = np.partition(values, [handful, -1 - handful])
    low = min([ordered[handful], *known])
    high = max([ordered[-1 - handful], *known])
    if low == high:  # a pulse, or a switch that is rarely on
        return values
    extremes = np.append(ordered[:handful], ordered[-handful:])
    for value in sorted(extremes, key=lambda value: max(low - value, value - high)):
        if max(low - value, value - high) <= high - low:
            low = min(low, value)
            high = max(high, value)
    return values[(low <= values) & (values <= high)]


def bounds(signals: Sequence[Signal]) -> Array:
    """The lower and the upper limits (2, signals)."""
    return np.transpose([signal.limits for signal in signals])


def trained_box(signals: Sequence[Signal]) -> Array:
    """The lower and the upper ends (2, signals) beyond which an input is flagged."""
    ends = np.transpose([signal.trained for signal in signals])
    return ends + _INPUT_TOLERANCE * np.outer([-1, 1], np.ptp(ends, axis=0))


def standardised(values: Array, signals: Sequence[Signal]) -> Array:
    return (values - [signal.mean for signal in signals]) / [signal.scale for signal in signals]


def physical(values: Array, signals: Sequence[Signal]) -> Array:
    return values * [signal.scale for signal in signals] + [signal.mean for signal in signals]
