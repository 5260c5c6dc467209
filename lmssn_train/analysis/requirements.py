"""A team's acceptance criteria: their form, and whether a run meets them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, Field, with_config

from lmssn_codegen.arrays import Array
from lmssn_train.analysis.accuracy import Trace, integrals, level_score, scored_pairs
from lmssn_train.analysis.resting import Trend

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False, strict=True)]
Share = Annotated[float, Field(ge=0, le=1, strict=True)]
_NO_OTHER_KEYS = with_config(ConfigDict(extra="forbid"))


@_NO_OTHER_KEYS
@dataclass(frozen=True, kw_only=True)
class Band:
    """At least `share` of the values are within the larger of the two tolerances."""

    relative: Amount = 0.0  # to the measured value
    absolute: Amount = 0.0
    share: Share = 1.0

    def tolerance(self, measured: Array) -> Array:
        return np.maximum(self.relative * np.abs(measured), self.absolute)

    def holds(self, measured: Array, simulated: Array) -> Array:
        return np.abs(simulated - measured) <= self.tolerance(measured)

    def describe(self, unit: str) -> str:
        parts = [f"±{percent(self.relative)}"] if self.relative else []
        if self.absolute or not parts:
            parts.append(f"±{quantity(self.absolute, unit)}")
        return " or ".join(parts)


@_NO_OTHER_KEYS
@dataclass(frozen=True, kw_only=True)
class Integral(Band):
    """A band for the integrals of weight * output over time."""

    weight: str | None = None  # an input, or another column of the data
    window: Annotated[Amount, Field(gt=0)] | None = None  # seconds; None is each whole record


@_NO_OTHER_KEYS
@dataclass(frozen=True, kw_only=True)
class Requirements:
    """Of one output, in its unit."""

    rmse: Amount | None = None
    bias: Amount | None = None
    range: tuple[float, float] | None = None
    flagged: Share | None = None
    band: Band | None = None
    integral: Integral | None = None
    rising_with: tuple[str, ...] = ()
    falling_with: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.range and not self.range[0] <= self.range[1]:
            raise ValueError("the range must be [low, high]")


@dataclass(frozen=True)
class Outcome:
    output: str
    requirement: str  # its key in the specification
    passed: bool
    value: float | None  # the figure that decides; None if there was nothing to check it on
    required: str
    found: str

    def __str__(self) -> str:
        return f"{self.output}: {self.required}; {self.found}"


@dataclass(frozen=True, eq=False)
class Evidence:
    """What the requirements of one output are checked on."""

    output: str
    unit: str
    traces: Sequence[Trace]
    flagged: float  # the share of the enabled samples that are outside the trained region or have an invalid input
    trend: Callable[[str], Trend]  # for the name of an input


def outcomes(required: Requirements, evidence: Evidence) -> Iterator[Outcome]:
    if required.rmse is not None:
        yield _rmse(required.rmse, evidence)
    if required.bias is not None:
        yield _bias(required.bias, evidence)
    if required.range is not None:
        yield _range(*required.range, evidence)
    if required.flagged is not None:
        yield _flagged(required.flagged, evidence)
    if required.band is not None:
        yield _band(required.band, evidence)
    if required.integral is not None:
        yield _integral(required.integral, evidence)
    for name in required.rising_with:
        yield _trend(name, evidence, rising=True)
    for name in required.falling_with:
        yield _trend(name, evidence, rising=False)


def quantity(value: float, unit: str) -> str:
    return f"{float(f'{value:.4g}'):g} {unit}".rstrip()


def percent(share: float) -> str:
    return quantity(100 * share, "%")


def _rmse(limit: float, evidence: Evidence) -> Outcome:
    rmse = level_score(*scored_pairs(evidence.traces)).rmse
    required = f"RMSE at most {quantity(limit, evidence.unit)}"
    return Outcome(evidence.output, "rmse", rmse <= limit, rmse, required, f"it is {quantity(rmse, evidence.unit)}")


def _bias(limit: float, evidence: Evidence) -> Outcome:
    bias = level_score(*scored_pairs(evidence.traces)).bias
    required = f"bias within ±{quantity(limit, evidence.unit)}"
    found = f"it is {quantity(bias, evidence.unit)}"
    return Outcome(evidence.output, "bias", abs(bias) <= limit, bias, required, found)


def _range(low: float, high: float, evidence: Evidence) -> Outcome:
    """Of all that the step returns while it is enabled, measured or not. The value counts the samples outside."""
    values = np.concatenate([trace.delivered for trace in evidence.traces])
    outside = int(np.count_nonzero((values < low) | (values > high)))
    required = f"from {low:g} to {quantity(high, evidence.unit)}"
    found = f"it goes from {quantity(np.nanmin(values), '')} to {quantity(np.nanmax(values), evidence.unit)}"
    if outside:
        found += f", with {outside:,} of the samples outside"
    return Outcome(evidence.output, "range", not outside, outside, required, found)


def _flagged(limit: float, evidence: Evidence) -> Outcome:
    required = f"at most {percent(limit)} of the samples flagged"
    found = f"{percent(evidence.flagged)} are"
    return Outcome(evidence.output, "flagged", evidence.flagged <= limit, evidence.flagged, required, found)


def _band(band: Band, evidence: Evidence) -> Outcome:
    share = float(band.holds(*scored_pairs(evidence.traces)).mean())
    required = f"{percent(band.share)} of the samples within {band.describe(evidence.unit)}"
    return Outcome(evidence.output, "band", share >= band.share, share, required, f"{percent(share)} are")


def _integral(integral: Integral, evidence: Evidence) -> Outcome:
    within = integral.holds(*integrals(evidence.traces, integral.weight, integral.window).T)
    span = "each record" if integral.window is None else f"{integral.window:g} s"
    weighted = f", weighted by {integral.weight}," if integral.weight else ""
    required = f"{percent(integral.share)} of the integrals over {span}{weighted} within {integral.describe('')}"
    if not len(within):
        return Outcome(evidence.output, "integral", False, None, required, "no window has a measurement and a weight")
    share = float(within.mean())
    found = f"{np.count_nonzero(within):,} of {len(within):,} are"
    return Outcome(evidence.output, "integral", share >= integral.share, share, required, found)


def _trend(name: str, evidence: Evidence, *, rising: bool) -> Outcome:
    """The output may stay level in places, but not everywhere. The value is its largest move the wrong way."""
    trend = evidence.trend(name)
    key, right, wrong = ("rising_with", "rises", "falls") if rising else ("falling_with", "falls", "rises")
    along, against = (trend.rise, trend.fall) if rising else (trend.fall, trend.rise)
    required = f"{right} with {name} at rest"
    if not trend.sweeps:
        return Outcome(evidence.output, key, False, None, required, "no sweep stays inside the trained region")
    if against > trend.ripple:
        found = f"it {wrong} by up to {quantity(against, evidence.unit)}"
    elif along <= trend.ripple:
        found = "it stays level"
    else:
        found = "it does"
    passed = against <= trend.ripple < along
    return Outcome(evidence.output, key, passed, against, required, f"{found} in {trend.sweeps} sweeps")
