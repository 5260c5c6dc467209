"""The signals of one file, side by side on one grid."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data import sampling
from lmssn_train.data.notes import Notes, counted, runs
from lmssn_train.data.records import Delivery, Role, Wanted
from lmssn_train.data.series import NONE, Grid, Series
from lmssn_train.data.timing import LONG_GAP, Clock, recorded_spans

DRIVING = (Role.INPUT, Role.COLUMN)  # these set the instants


@dataclass(frozen=True, eq=False)
class Signal:
    wanted: Wanted
    series: Series
    suspect: Array | None  # per row: true where it is wild, or outside the valid range


def in_role(signals: Sequence[Signal], *roles: Role) -> list[Series]:
    return [signal.series for signal in signals if signal.wanted.role in roles]


class Resampled:
    """`inputs`, `outputs`, `extra` and `wild` are those of a `Record`, for all instants of `grid`."""

    def __init__(self, signals: Sequence[Signal], dt: float, fill_gaps: bool, delivery: Delivery, notes: Notes) -> None:
        self._dt = dt
        self._model_dt = delivery.model_dt or dt
        self._fill_gaps = fill_gaps
        self._delivery = delivery
        self._notes = notes
        self._held_by_clock: dict[tuple[Clock, Grid, bool], Array] = {}
        self._count = sampling.calls_per_sample(dt, delivery.task) if delivery.task else 1
        timed = [signal for signal in signals if signal.wanted.role is not Role.EXTRA]
        self._spans = recorded_spans([signal.series.row_clock for signal in timed], self._model_dt)
        driving = in_role(signals, *DRIVING) or in_role(signals, Role.OUTPUT)
        self._calls = sampling.grid_for(driving, self._spans, dt / self._count, notes.file, len(signals))
        self.grid, self._stepping = self._calls.every(self._count)

        self._fed = [signal for signal in signals if signal.wanted.role in (*DRIVING, Role.SENSOR)]
        seen = [self._seen(signal, self._calls) for signal in self._fed]
        self._called = _side_by_side([values for values, _ in seen], len(self._calls.time))
        self.inputs = self._called if self._count == 1 else self._averaged()
        self.wild = None
        if any(suspect is not None for _, suspect in seen):
            nowhere = np.zeros(len(self._calls.time), bool)
            self.wild = self._in_any_call(np.column_stack([nowhere if each is None else each for _, each in seen]))
        measured = [self._measured(series) for series in in_role(signals, Role.OUTPUT)]
        self.outputs = _side_by_side(measured, len(self.grid.time))
        extra = [signal for signal in signals if signal.wanted.role is Role.EXTRA]
        self.extra = {signal.wanted.name: self._seen(signal, self.grid)[0] for signal in extra}
        self._note_rates([signal for signal in timed if signal.wanted.role is not Role.CLOCK])

    def _seen(self, signal: Signal, grid: Grid) -> tuple[Array, Array | None]:
        """What each instant sees of a signal, and where that is suspect."""
        series, role = signal.series, signal.wanted.role
        if role is Role.INPUT and not (self._delivery.keep_invalid or self._fill_gaps):
            self._refuse_dropouts(series)
        is_on_grid = series.channel.time is grid.time
        if is_on_grid and (series.fills_its_rows or role in (Role.COLUMN, Role.SENSOR)):
            return series.channel.values, signal.suspect
        if not len(series.time):
            return np.full(len(grid.time), np.nan), None
        if role is Role.SENSOR:
            samples = series.fresh(grid)
        else:
            samples = self._held(series, grid)
            if samples[-1] == NONE and self._delivery.keep_invalid:
                self._notes.remarks.append(f"{series.channel.column.name} ends at {series.time[-1]:.10g} s")
        suspect = None if signal.suspect is None else series.taken(signal.suspect, samples, False)
        return series.taken(series.channel.values, samples), suspect

    def _held(self, series: Series, grid: Grid) -> Array:
        """Channels that are sampled together share the work."""
        key = series.clock, grid, series.is_periodic(self._spans)
        if key not in self._held_by_clock:
            timeout = LONG_GAP * max(series.period, self._model_dt)
            # Training has no use for the samples that an ECU holds until it notices a pause.
            early = not self._delivery.keep_invalid
            samples = series.held(grid, self._spans, timeout, early=early, through_dropouts=self._fill_gaps)
            self._held_by_clock[key] = samples
        return self._held_by_clock[key]

    def _refuse_dropouts(self, series: Series) -> None:
        """An input may start late or end early. A cell that is empty in between is a fault, unless the user says."""
        name = series.channel.column.name
        if not len(series.time):
            raise InputError(f"{self._notes.file}: column {name!r} is empty")
        dropouts = series.dropouts(self._spans)
        inner = dropouts[(dropouts > series.time[0]) & (dropouts < series.time[-1])]
        if len(inner):
            place = series.channel.where(int(np.argmax(series.channel.time == inner[0])))
            raise InputError(
                f"{self._notes.file}, column {name!r}, {place}: the input is missing; "
                "--fill-gaps holds it through short gaps and starts a new record after long ones"
            )

    def _averaged(self) -> Array:
        low, high = np.transpose([signal.wanted.limits for signal in self._fed])
        limited = np.where(np.isfinite(self._called), self._called.clip(low, high), np.nan)
        defaults = np.array([signal.wanted.default for signal in self._fed])
        means = np.vstack([sampling.averaged(limited[rows], self._count, defaults) for rows in self._calls.records])
        for i, signal in enumerate(self._fed):
            if signal.wanted.role is Role.SENSOR:
                means[:, i] = self._seen(signal, self.grid)[0]
        return means

    def _in_any_call(self, mask: Array) -> Array:
        if self._count == 1:
            return mask
        return np.vstack([sampling.windows(mask[rows], self._count).any(axis=1) for rows in self._calls.records])

    def _measured(self, series: Series) -> Array:
        values = series.channel.values
        if series.channel.time is self.grid.time:
            return np.where(np.isinf(values), np.nan, values) if np.isinf(values).any() else values
        on_grid, unplaced = series.measured(self.grid)
        if unplaced:
            reason = "between the model's samples" if series.period < self._dt else "from before the first inputs"
            self._notes.left_out.append(f"{counted(unplaced, 'value')} of {series.channel.column.name} {reason}")
        return on_grid

    def _note_rates(self, signals: Sequence[Signal]) -> None:
        def is_as_it_was(signal: Signal) -> bool:
            series = signal.series
            has_empty_cells = signal.wanted.role is Role.INPUT and not series.fills_its_rows
            if series.channel.time is self.grid.time:
                return not has_empty_cells or len(series.dropouts(self._spans)) > 0 or not len(series.time)
            if len(series.time) != len(self.grid.time):
                return False
            some = slice(None, None, len(series.time) // 1000 + 1)
            return np.allclose(series.time[some], self.grid.time[some], rtol=0, atol=self.grid.rounding)

        def rate(series: Series) -> str:
            return f"every {series.period:.4g} s" if series.is_periodic(self._spans) else "at irregular times"

        names_by_rate: dict[str, list[str]] = {}
        for signal in signals:
            if not is_as_it_was(signal):
                names_by_rate.setdefault(rate(signal.series), []).append(signal.series.channel.column.name)
        if names_by_rate:
            rates = "; ".join(f"{_some(names)} {rate}" for rate, names in list(names_by_rate.items())[:6])
            self._notes.remarks.append(f"has {rates}; inputs take their latest value every {self._calls.step:g} s")

    def rows_with_all_inputs(self) -> list[slice]:
        """The stretches that can be trained on."""
        missing = self._in_any_call(np.isnan(self._called))
        complete = missing.sum(axis=1) == 0
        if complete.all():
            return self.grid.records
        columns = [signal.series.channel.column for signal in self._fed]
        names = _some([column.name for column, lacks in zip(columns, missing.sum(axis=0), strict=True) if lacks])
        if not complete.any():
            raise InputError(f"{self._notes.file}: no row has a valid value of {names} and of all other inputs")
        self._notes.left_out.append(f"{np.count_nonzero(~complete):,} of {len(complete):,} rows that lack {names}")
        return [slice(*(rows.start + ends)) for rows in self.grid.records for ends in runs(complete[rows])]

    def calls_of(self, rows: slice) -> Array | None:
        """The inputs as the task gets them, from the call of the first of these samples to that of the last."""
        if not self._delivery.task:
            return None
        return self._called[self._stepping[rows.start] : self._stepping[rows.stop - 1] + 1]


def _some(names: Sequence[str]) -> str:
    return ", ".join(names) if len(names) <= 4 else f"{', '.join(names[:3])} and {len(names) - 3} more"


def _side_by_side(columns: list[Array], rows: int) -> Array:
    """The values (rows, columns), without a copy if they are the first rows of one block already."""
    if not columns:
        return np.empty((rows, 0))
    block = columns[0].base
    if isinstance(block, np.ndarray) and block.flags.owndata and block.ndim == 2 and len(block) >= len(columns):
        pairs = zip(columns, block, strict=False)
        if all(column.__array_interface__ == row.__array_interface__ for column, row in pairs):
            return block[: len(columns)].T
    return np.array(columns).T
