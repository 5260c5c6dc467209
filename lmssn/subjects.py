"""What can be run over data: a trained model, or the program that an export ships."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from lmssn.arguments import PathLike
from lmssn.results import Signals, is_enabled
from lmssn.run_options import Reading
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.shipped import open_export
from lmssn_codegen.ir.program import Port, Status
from lmssn_train.analysis.resting import Bench
from lmssn_train.analysis.settling import settling_steps, typical_levels
from lmssn_train.data.opening import as_list, is_pair
from lmssn_train.data.records import Record
from lmssn_train.model import storage
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified
from lmssn_train.model.installation import Analyser
from lmssn_train.model.signals import physical
from lmssn_train.running.free_run import FreeRun, run_model

_USUAL_POINTS = 128


class Subject(ABC):
    name: str
    inputs: Signals  # without those for sensors
    outputs: Signals  # without the bounds
    dt: float | None  # between two rows of a run
    calls: int  # rows of a run for each sample of the model
    analysers: dict[str, Analyser]
    sensor: bool  # whether measured outputs correct the state

    @abstractmethod
    def run(self, inputs: Array, measured: Array | None = None, warmup: int = 0) -> FreeRun:
        """Over physical inputs, followed by any sensors. The first `warmup` samples of `measured` set the state."""

    @abstractmethod
    def bench(self, usual: Array) -> Bench:
        """To find its outputs at rest. `usual` are inputs that occur in use."""

    @abstractmethod
    def _read(self, reading: Reading, *, outputs: bool, extra: Sequence[str]) -> list[Record]: ...

    @property
    def names(self) -> list[str]:
        return [signal.name for signal in (*self.inputs, *self.outputs)]

    @property
    def mode(self) -> str:
        return "prediction" if self.sensor else "free run"

    def notes(self, warmup: int) -> list[str]:
        """What a reader of its scores has to know."""
        return [f"{name} is scored as its analyser would have recorded it." for name in self.analysers]

    def records(self, reading: Reading, *, scored: bool, extra: Sequence[str] = ()) -> list[Record]:
        """Invalid inputs stay in them, as a control unit would get them."""
        records = self._read(reading, outputs=scored or reading.warmup > 0, extra=extra)
        if not records:
            raise InputError("no data was given")
        rows = reading.warmup * self.calls
        if rows and all(np.isnan(record.outputs[:rows]).all() for record in records):
            raise InputError(f"{records[0].label}: the first {rows} rows hold no measured output to set the state from")
        return records

    def run_over(self, record: Record, warmup: int) -> FreeRun:
        return self.run(record.inputs, record.outputs if warmup else None, warmup)

    def recorded(self, values: Array, status: Array, *, lagging: bool = True) -> Array:
        """Outputs as their analysers would have recorded them; NaN where that is of a row that is not enabled."""
        readings = np.where(is_enabled(status)[:, None], values, np.nan)
        for i, signal in enumerate(self.outputs):
            if analyser := self.analysers.get(signal.name):
                analyser = analyser if lagging else replace(analyser, time_constant=0)
                for call in range(min(self.calls, len(readings))):
                    column = readings[call :: self.calls, i]
                    column[:] = _through(analyser, column, (self.dt or 1) * self.calls)
        return readings

    def _bench(self, longest: int, usual: Array, lsb: Array) -> Bench:
        def run(inputs: Array) -> tuple[Array, Array]:
            no_sensors = np.full((len(inputs), len(self.outputs) if self.sensor else 0), np.nan)
            result = self.run(np.hstack([inputs, no_sensors]))
            return result.outputs, result.status

        trained = np.transpose([signal.trained for signal in self.inputs])
        spans = np.ptp([signal.trained for signal in self.outputs], axis=1)
        return Bench(run, longest, trained, usual, spans, lsb)


class Trained(Subject):
    def __init__(self, model: Identified, behaviour: Behaviour | None = None, name: str = "trained model") -> None:
        self.model = model
        self.behaviour = behaviour or Behaviour()
        self.name = name
        self.inputs = model.inputs
        self.outputs = model.outputs
        self.dt = model.dt
        self.calls = 1
        self.analysers = model.analysers
        self.sensor = self.behaviour.sensor

    def run(self, inputs: Array, measured: Array | None = None, warmup: int = 0) -> FreeRun:
        inputs, sensors = np.hsplit(inputs, [len(self.inputs)])
        return run_model(self.model, self.behaviour, inputs, sensors if self.sensor else measured, warmup)

    def run_over(self, record: Record, warmup: int) -> FreeRun:
        """An average over the calls of a task hides their invalid inputs, which the status has to show."""
        run = super().run_over(record, warmup)
        if record.task_inputs is not None and record.task and record.dt:
            calls = np.flatnonzero(~np.isfinite(record.task_inputs[:, : len(self.inputs)]).all(axis=1))
            rows = np.ceil(calls / round(record.dt / record.task)).astype(int)
            run.status[rows[rows < len(record)]] |= np.uint32(Status.INPUT_INVALID)
        return run

    def bench(self, usual: Array) -> Bench:
        return self._bench(settling_steps(self.model), usual, np.zeros(len(self.outputs)))

    def _read(self, reading: Reading, *, outputs: bool, extra: Sequence[str]) -> list[Record]:
        return reading.records(self.model, outputs=outputs, extra=extra, sensors=self.sensor)


class Shipped(Subject):
    """It runs in its own number format, and starts as firmware can start it."""

    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]

    def __init__(self, folder: PathLike, dcm: PathLike | None = None, *, use_sensor: bool = True) -> None:
        self.folder = Path(folder)
        self.dcm = None if dcm is None else Path(dcm)
        self.export = open_export(self.folder, self.dcm)
        manifest = self.manifest = self.export.manifest
        self.name = self.folder.resolve().name
        self.has_bounds = bool(manifest.options.get("uncertainty"))
        self.outputs = manifest.outputs[: len(manifest.outputs) // 2] if self.has_bounds else manifest.outputs
        sensors = [f"{port.name}_sensor" for port in self.outputs]
        named_like_sensors = [port.name for port in manifest.inputs[1:][-len(sensors) :]] == sensors
        self.has_sensor = bool(manifest.options.get("sensor", named_like_sensors))
        self.inputs = manifest.inputs[: -len(sensors)] if self.has_sensor else manifest.inputs
        self.dt = manifest.dt
        self.calls = round(manifest.sample_time / manifest.dt) if manifest.sample_time and manifest.dt else 1
        self.analysers = {name: Analyser(*times) for name, times in manifest.analysers.items()}
        self.sensor = self.has_sensor and use_sensor

    def run(self, inputs: Array, measured: Array | None = None, warmup: int = 0) -> FreeRun:
        unfed = len(self.manifest.inputs) - inputs.shape[1]
        inputs = np.pad(inputs, ((0, 0), (0, unfed)), constant_values=np.nan)
        start = None if measured is None else self._start(inputs, measured[: warmup * self.calls])
        row, state = start or (0, self.export.program.initial_state)
        run = self._run_from(inputs[row:], state)
        return _followed_by(self._run_from(inputs[:row], self.export.program.initial_state), run) if row else run

    def bench(self, usual: Array) -> Bench:
        lsb = np.array([port.lsb if self.export.program.is_integer else 0.0 for port in self.outputs])
        return self._bench(self.export.program.settling_steps, usual, lsb)

    def notes(self, warmup: int) -> list[str]:
        notes = super().notes(warmup)
        if self.dcm:
            notes.append(f"The export runs with the calibration values of {self.dcm.name}.")
        if warmup:
            name = self.manifest.name
            means = [f"{name}_initialise"] if 0 < self.manifest.history <= warmup else []
            means += [f"{name}_start"] if self.export.compiled.starter else []
            how = f"sets its state with {' or '.join(means)}" if means else f"runs from the state of {name}_init"
            notes.append(
                f"In the warm-up of {warmup} samples the export {how}, as in firmware; a model's state is fitted."
            )
        return notes

    def _read(self, reading: Reading, *, outputs: bool, extra: Sequence[str]) -> list[Record]:
        """A table may have a column for a sensor input. In an array, the measured output stands for it."""
        in_arrays = any(is_pair(item) or isinstance(item, np.ndarray) for item in as_list(reading.data))
        inputs = self.manifest.inputs if self.sensor and not in_arrays else self.inputs
        return reading.records(
            replace(self.manifest, inputs=inputs, outputs=self.outputs),
            outputs=outputs,
            extra=extra,
            sensors=self.sensor and in_arrays,
            hold_slower=self.calls > 1 or self.manifest.options.get("sample_time") is not None,
        )

    def _start(self, inputs: Array, measured: Array) -> tuple[int, Array] | None:
        """The row from which the export can go on with a state from the `measured` outputs, and that state."""
        history = self.manifest.history
        past = measured[:: self.calls][-history:]
        if 0 < history == len(past) and np.isfinite(past).all():
            return len(measured), self.export.initialised(inputs[: len(measured) : self.calls], past)
        known = np.flatnonzero(np.isfinite(measured).all(axis=1))
        if len(known) and self.export.compiled.starter:
            row = int(known[0]) // self.calls * self.calls
            return row, self.export.started(inputs[row], measured[known[0]])
        return None

    def _run_from(self, inputs: Array, state: Array) -> FreeRun:
        trace = self.export.run(inputs, state)
        outputs = trace.outputs.astype(float)
        distance = self._real(trace.states, "distance")
        return FreeRun(
            outputs=outputs[:, : len(self.outputs)],
            states=np.vstack([self._real(state[None], "x"), self._real(trace.states, "x")])[:-1],
            status=trace.status,
            distance=distance[:, 0] if distance.shape[1] else np.full(len(inputs), np.nan),
            bounds=outputs[:, len(self.outputs) :] if self.has_bounds else None,
        )

    def _real(self, raw: Array, name: str) -> Array:
        """The values of one state of the program, from all raw states (steps, elements)."""
        program = self.export.program
        start = 0
        for state in program.states:
            if program.nodes[state.node].name == name:
                return raw[:, start : start + len(state.lsb)] * state.lsb + state.offset
            start += len(state.lsb)
        return np.empty((len(raw), 0))


def open_subject(given: Identified | PathLike, behaviour: Behaviour) -> Subject:
    """A model runs with the `behaviour`. An export has its own."""
    if isinstance(given, Identified):
        return Trained(given, behaviour)
    path = Path(given)
    return Shipped(path) if path.is_dir() else Trained(storage.load(path, Identified), behaviour, path.name)


def usual_inputs(model: Identified) -> Array:
    """Physical inputs spread over the trained region."""
    return physical(typical_levels(model, _USUAL_POINTS), model.inputs)


def _through(analyser: Analyser, true: Array, dt: float) -> Array:
    """A substitute must not linger in the lag, so a row that is not enabled (NaN) counts as the next one that is."""
    enabled = np.flatnonzero(~np.isnan(true))
    if not len(enabled):
        return true
    rows = np.arange(len(true))
    following = enabled[np.searchsorted(enabled, rows).clip(max=len(enabled) - 1)]
    unknown = np.isnan(true) | np.isnan(true[np.maximum(rows - analyser.delay(dt), 0)])
    return np.where(unknown, np.nan, analyser.reading(true[following], dt))


def _followed_by(first: FreeRun, second: FreeRun) -> FreeRun:
    pairs = {name: (values, getattr(second, name)) for name, values in vars(first).items() if values is not None}
    return replace(first, **{name: np.concatenate(pair) for name, pair in pairs.items()})
