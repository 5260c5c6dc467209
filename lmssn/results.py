"""What simulating, comparing and evaluating return."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from lmssn.arguments import PathLike
from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief
from lmssn_codegen.ir.program import Port, Status
from lmssn_train.analysis.accuracy import LevelScore, Trace
from lmssn_train.analysis.requirements import Outcome
from lmssn_train.model.signals import Signal

if TYPE_CHECKING:
    import pandas as pd
    from numpy.typing import DTypeLike

    from lmssn_train.data.records import Record

Signals = Sequence[Signal | Port]  # of a model, or of an export


def label(signal: Signal | Port) -> str:
    return f"{signal.name} [{signal.unit}]" if signal.unit else signal.name


def is_enabled(status: Array) -> Array:
    return status & np.uint32(Status.NOT_ENABLED) == 0


def is_flagged(status: Array) -> Array:
    """Outside the trained region, or with an invalid input. An output at its limit is no such thing, nor is a stop."""
    return is_enabled(status) & (status | np.uint32(Status.OUTPUT_LIMIT) != Status.OUTPUT_LIMIT)


@dataclass(frozen=True, eq=False, repr=False)
class Simulation(Brief):
    SHOWN = ("names", "outputs", "bounds", "flagged")

    names: tuple[str, ...]  # of the outputs
    units: tuple[str, ...]
    outputs: Array  # (samples, outputs), in physical units
    bounds: Array | None  # (samples, outputs): half the width of a 90 % interval, with `uncertainty`
    status: Array  # (samples,), the bits that the exported step returns
    distance: Array  # (samples,), from the middle of the trained region; 1 is its edge
    states: Array  # (samples, order), standardised
    time: Array | None  # seconds

    @property
    def flagged(self) -> float:
        """The share of the samples that are outside the trained region or have an invalid input."""
        return float(is_flagged(self.status).mean())

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.outputs, dtype, copy=copy)

    def to_frame(self) -> pd.DataFrame:
        import pandas as pd

        return pd.DataFrame(self._columns())

    def save(self, path: PathLike) -> None:
        """In the format that the suffix names."""
        from lmssn_train.data.writing import write_table

        units = dict(zip(self.names, self.units, strict=True))
        write_table(Path(path), self._columns(), {f"{name}_bound": unit for name, unit in units.items()} | units)

    def _columns(self) -> dict[str, Array]:
        """An output keeps its name; any other column gives way to it."""
        columns = dict(zip(self.names, self.outputs.T, strict=True))
        if self.time is not None and "time" not in columns:
            columns = {"time": self.time} | columns
        others = {}
        if self.bounds is not None:
            others = {f"{name}_bound": bound for name, bound in zip(self.names, self.bounds.T, strict=True)}
        for name, values in (others | {"status": self.status}).items():
            columns[f"lmssn_{name}" if name in self.names else name] = values
        return columns


@dataclass(frozen=True, eq=False)
class Compared:
    """One record beside a run over it, without the warm-up. Arrays are (samples, outputs) unless they say otherwise."""

    label: str
    columns: dict[str, Array]  # (samples,) each: the inputs, and further columns that were asked for
    inputs: Array  # (samples, inputs)
    measured: Array  # NaN where a sample is not scored
    simulated: Array  # as the analysers would have recorded the outputs
    delivered: Array  # the outputs themselves
    bounds: Array | None
    status: Array  # (samples,)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Brief):
    """Runs beside their measurements. Its lists hold one array per record, without the warm-up."""

    SHOWN = ("name", "mode", "measured")

    name: str  # of what was run
    mode: str
    signals: Signals  # the outputs
    input_signals: Signals
    dt: float | None
    records: Sequence[Record]  # as they were read
    parts: Sequence[Compared]
    notes: Sequence[str]

    @property
    def inputs(self) -> list[Array]:
        return [part.inputs for part in self.parts]

    @property
    def measured(self) -> list[Array]:
        return [part.measured for part in self.parts]

    @property
    def simulated(self) -> list[Array]:
        return [part.simulated for part in self.parts]

    @property
    def errors(self) -> list[Array]:
        return [part.measured - part.simulated for part in self.parts]

    @property
    def flagged(self) -> list[Array]:
        return [is_flagged(part.status) for part in self.parts]

    @cached_property
    def traces(self) -> dict[str, list[Trace]]:
        """The same by output."""
        return {signal.name: [self._trace(part, i) for part in self.parts] for i, signal in enumerate(self.signals)}

    def integral_unit(self, output: str, weight: str | None) -> str:
        """Of the integral of weight * output over time. A name stands in for a unit that is not known."""
        units = {signal.name: signal.unit for signal in (*self.input_signals, *self.signals)}
        factors = [units.get(name) or name for name in (output, weight) if name]
        if self.dt and factors[-1].endswith("/s"):
            return "·".join(factors).removesuffix("/s")
        return "·".join([*factors, "s" if self.dt else "sample"])

    def _trace(self, part: Compared, i: int) -> Trace:
        delivered = np.where(is_enabled(part.status), part.delivered[:, i], np.nan)
        return Trace(part.measured[:, i], part.simulated[:, i], delivered, part.columns, self.dt or 1.0)


def end_to_end(comparison: Comparison) -> Array:
    """The time of each sample, with the records one after the other. Without a sample time, it counts samples."""
    return np.arange(sum(map(len, comparison.measured))) * (comparison.dt or 1)


@dataclass(frozen=True, repr=False)
class RecordScore(Brief):
    record: str
    samples: int  # that were scored
    rmse: dict[str, float | None]


@dataclass(frozen=True, kw_only=True, repr=False)
class Evaluation(Brief):
    """Dicts are by output, in its unit, over all records."""

    SHOWN = ("rmse", "nrmse", "bias", "coverage", "samples", "flagged", "passed")

    name: str  # of what was run
    mode: str  # "free run"; "prediction" if measured outputs corrected the state; "recording" for a column of the data
    units: dict[str, str]
    rmse: dict[str, float]
    nrmse: dict[str, float | None]  # over the standard deviation of the measurement; None if that is 0
    bias: dict[str, float]  # the mean of simulated minus measured
    levels: dict[str, list[LevelScore]]  # for each fifth of the measurements, from the lowest
    peaks: dict[str, LevelScore]  # for the highest 5 %
    coverage: dict[str, float] | None  # the share of the errors within the bound, with `uncertainty`
    samples: int  # that were scored: enabled, and with a measured output
    rows: int  # that were run after the warm-up
    not_enabled: int  # of those
    flagged: float  # the share of the enabled rows that are outside the trained region or have an invalid input
    limited: float  # the share of them with an output at its limit
    records: list[RecordScore]
    notes: list[str]  # on what was left out, and how the run started
    requirements: list[Outcome]
    passed: bool  # no requirement is missed
    against: list[Evaluation]
