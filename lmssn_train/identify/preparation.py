"""From records in physical units to what a trainer takes, and from its result back to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Annotated

import numpy as np
from pydantic import BeforeValidator, PositiveFloat

from lmssn_codegen.arrays import Array
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.records import Record, Wanted
from lmssn_train.data.section import Section, delayed
from lmssn_train.data.training import TrainingData
from lmssn_train.model import region
from lmssn_train.model.describing import input_statistics, measured_signal, values_at
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.installation import Analyser, Condition, Seconds, enabled_rows
from lmssn_train.model.recorded import aligned_outputs, behind_lags
from lmssn_train.model.signals import Signal, bounds, physical, standardised, tame
from lmssn_train.model.storage import model_hash
from lmssn_train.running import scaling
from lmssn_train.running.simulators import simulator_of

_SLOWEST_ANALYSER = 100_000  # samples
_NOISE_BELOW_ZERO = 0.05  # of the highest value
_TOPIC = "The sensor in its place"


@dataclass(frozen=True, kw_only=True)
class InstallationOptions:
    enable: Annotated[
        tuple[str, ...],
        BeforeValidator(lambda given: (given,) if isinstance(given, str) else given),
        Help("Run the model only while this holds, as in 'speed>400'. Repeatable.", "CONDITION", _TOPIC),
    ] = ()
    analyser: Annotated[
        Mapping[str, tuple[Seconds, Seconds]] | None,
        Help(
            "The seconds by which an output's instrument trails. The model gives the signal ahead of it.",
            "OUTPUT=DEAD_TIME:TIME_CONSTANT",
            _TOPIC,
        ),
    ] = None
    task: Annotated[
        PositiveFloat | None,
        Help("Inputs arrive every S seconds, and are averaged over each sample of the model.", "S", _TOPIC),
    ] = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Prepared:
    """The signals of a model that is yet to be trained, and its data."""

    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    dt: float | None
    enable: tuple[Condition, ...]
    idle_inputs: tuple[float, ...]
    analysers: dict[str, Analyser]
    task: float | None
    never_negative: tuple[str, ...]
    flags: tuple[str, ...]  # the inputs that only enable the model, and never change while it runs
    parent: Identified | None
    data: TrainingData = field(default_factory=lambda: TrainingData(()))  # a section for each record, row for row

    def identified(self, stage: Stage, delays: Sequence[int], margin: float, unused: Sequence[str] = ()) -> Identified:
        """The model with these dynamics and dead times. Its outputs may go 2 `margin` of their range beyond it."""
        parent = self.parent
        after_delay = parent.faces_after_delay if parent else True
        used = np.array([signal.name not in (*unused, *self.flags) for signal in self.inputs])
        seen = []
        for section in self.data.records:
            u = delayed(section.inputs, delays, section.inputs[0]) if after_delay else section.inputs
            rows = region.covered_rows(section.weights > 0)
            if rows.any():
                seen.append(u[rows])
        return Identified(
            inputs=tuple(replace(signal, delay=delay) for signal, delay in zip(self.inputs, delays, strict=True)),
            outputs=tuple(signal.widened(2 * margin) for signal in self._true_outputs(stage, delays)),
            dt=self.dt,
            stage=stage,
            input_statistics=parent.input_statistics if parent else input_statistics(_covered_inputs(self.data)),
            faces=region.moved_out(parent.faces, seen) if parent else region.faces(seen, used),
            unused=tuple(signal.name for signal in compress(self.inputs, ~used)),
            faces_after_delay=after_delay,
            enable=self.enable,
            idle_inputs=self.idle_inputs,
            analysers=self.analysers,
            task=self.task,
            never_negative=self.never_negative,
            parent=model_hash(parent) if parent else None,
        )

    def _true_outputs(self, stage: Stage, delays: Sequence[int]) -> tuple[Signal, ...]:
        """A lag flattens peaks, so the range of the signal ahead of it comes from the model."""
        if not self.analysers:
            return self.outputs
        simulator = simulator_of(stage.dynamics)
        runs = []
        for section in self.data.with_delays(delays).records:
            y = simulator.simulate(section.inputs, stage.initial_state.astype(float))[1]
            runs.append(y[region.covered_rows(section.weights > 0)])
        outputs = []
        for signal, values in zip(self.outputs, physical(np.vstack(runs), self.outputs).T, strict=True):
            lowest = 0 if signal.name in self.never_negative else -np.inf
            outputs.append(signal.covering(values.clip(lowest)) if signal.name in self.analysers else signal)
        return tuple(outputs)


def prepare(
    records: Sequence[Record],
    validation: Sequence[Record],
    wanted: Sequence[Wanted],
    options: InstallationOptions,
    parent: Identified | None = None,
) -> Prepared:
    """With a `parent`, its scaling and installation are kept, and its ranges grow to cover the records."""
    n_inputs = records[0].inputs.shape[1]
    limits.check("inputs", n_inputs, limits.INPUTS)
    limits.check("outputs", records[0].outputs.shape[1], limits.OUTPUTS)
    names = [signal.name for signal in wanted]
    input_names = names[:n_inputs]
    output_names = names[n_inputs:]
    dt = records[0].dt
    enable = tuple(Condition.parsed(text, input_names) for text in options.enable)
    analysers = _analysers(options, output_names, dt)
    task = options.task
    if parent:
        if enable not in ((), parent.enable) or task not in (None, parent.task):
            raise InputError("--resume keeps the model's --enable and --task, so others cannot be given with it")
        enable = parent.enable
        task = parent.task
        analysers = parent.analysers | analysers

    def aligned(record: Record) -> Record:
        if not enable and not analysers:
            return record
        enabled = enabled_rows(enable, input_names, record.inputs)
        return replace(record, outputs=aligned_outputs(record.outputs, enabled, output_names, analysers, dt))

    records = [aligned(record) for record in records]
    validation = [aligned(record) for record in validation]
    enabled = np.concatenate([enabled_rows(enable, input_names, record.inputs) for record in records])
    if not enabled.any():
        raise InputError(f"{records[0].label}: in no row is {' and '.join(map(str, enable))}")
    mean_weight = _mean_weight(records)
    covered = enabled & np.concatenate([region.covered_rows(_measured(record)) for record in records])

    if parent:
        inputs = tuple(_grown(signal, records, i, covered) for i, signal in enumerate(parent.inputs))
        outputs = tuple(_grown(signal, records, i, covered) for i, signal in enumerate(parent.outputs, n_inputs))
        flags: list[str] = []
    else:
        outputs = tuple(
            measured_signal(name, records, i, values_at(records, i)[covered])
            for i, name in enumerate(output_names, n_inputs)
        )
        inputs, flags = _new_inputs(input_names, records, covered, enable)
    inputs = tuple(_saturating(signal, values_at(records, i)[enabled], enable) for i, signal in enumerate(inputs))
    prepared = Prepared(
        inputs=inputs,
        outputs=outputs,
        dt=dt,
        enable=enable,
        idle_inputs=parent.idle_inputs if parent else _idle_inputs(records, inputs, enable, enabled, covered),
        analysers=analysers,
        task=task,
        never_negative=_never_negative(outputs, parent),
        flags=tuple(flags),
        parent=parent,
    )
    sections = [_section(_without_wild(record, outputs), prepared, mean_weight) for record in records]
    held = [_section(record, prepared, mean_weight) for record in validation]
    prepared = replace(prepared, data=TrainingData(sections, validation=held))
    if not parent:
        _refuse_duplicates(input_statistics(_covered_inputs(prepared.data)).correlation, input_names, records[0].label)
    return prepared


def _analysers(options: InstallationOptions, outputs: Sequence[str], dt: float | None) -> dict[str, Analyser]:
    analysers = {name: Analyser(*times) for name, times in (options.analyser or {}).items()}
    for name, analyser in analysers.items():
        if name not in outputs:
            raise InputError(f"--analyser: {name!r} is not one of the outputs {', '.join(outputs)}")
        if dt is None:
            raise InputError("--analyser is in seconds, so it needs the sample time; give --dt")
        limits.check("analyser's dead time in samples", analyser.dead_time / dt, limits.DELAY)
        limits.check("analyser's time constant in samples", analyser.time_constant / dt, _SLOWEST_ANALYSER)
    return analysers


def _never_negative(outputs: Sequence[Signal], parent: Identified | None) -> tuple[str, ...]:
    """Noise around 0 in new data does not take a parent's limit away, which would change the code of its export."""
    if parent is None:
        return tuple(signal.name for signal in outputs if signal.trained[0] >= 0)
    limited = [signal for signal in outputs if signal.name in parent.never_negative]
    return tuple(signal.name for signal in limited if signal.trained[0] >= -_NOISE_BELOW_ZERO * signal.trained[1])


def _measured(record: Record) -> Array:
    measured = np.isfinite(record.outputs)
    return measured if record.weights is None else measured & (record.weights[:, None] > 0)


def _mean_weight(records: Sequence[Record]) -> float:
    weights = np.concatenate([[1.0] if record.weights is None else record.weights for record in records])
    if not weights.any():
        raise InputError(f"{records[0].label}: every sample has the weight 0")
    return float(weights[weights > 0].mean())


def _grown(signal: Signal, records: Sequence[Record], position: int, covered: Array) -> Signal:
    values = tame(values_at(records, position)[covered], signal.trained)
    if not len(values):
        raise InputError(f"{records[0].label}: {signal.name} is empty")
    return signal.covering(values)


def _new_inputs(
    names: Sequence[str], records: Sequence[Record], covered: Array, enable: Sequence[Condition]
) -> tuple[tuple[Signal, ...], list[str]]:
    """The signals, and the names of the flags among them. A flag's range reaches from its value to its threshold."""
    thresholds = {condition.input: condition.threshold for condition in enable}
    signals = []
    flags = []
    for i, name in enumerate(names):
        values = values_at(records, i)[covered]
        if name in thresholds and np.ptp(values) == 0:
            level = float(values[0])
            reach = abs(level - thresholds[name]) or 1.0
            signals.append(replace(measured_signal(name, records, i, level + np.array([-reach, reach])), mean=level))
            flags.append(name)
        else:
            signals.append(measured_signal(name, records, i, values))
    return tuple(signals), flags


def _saturating(signal: Signal, passed: Array, enable: Sequence[Condition]) -> Signal:
    """With limits that cut off nothing on the way to a measured row, and that let each condition fail."""
    values = tame(passed, signal.trained)
    reached = [*signal.limits, values.min(), values.max()]
    room = 0.05 * (signal.trained[1] - signal.trained[0])
    for condition in enable:
        if condition.input == signal.name:
            reached += [condition.threshold - room, condition.threshold + room]
    return replace(signal, limits=(float(min(reached)), float(max(reached))))


def _idle_inputs(
    records: Sequence[Record], signals: tuple[Signal, ...], enable: Sequence[Condition], enabled: Array, covered: Array
) -> tuple[float, ...]:
    """The trained sample that is most like a stop: like the recorded ones, or else like the thresholds."""
    if not enable:
        return ()
    inputs = np.vstack([record.inputs for record in records])
    if enabled.all():
        thresholds = {condition.input: condition.threshold for condition in enable}
        stop = np.array([thresholds.get(signal.name, signal.mean) for signal in signals])
    else:
        stop = np.median(inputs[~enabled], axis=0)
    low, high = np.transpose([signal.trained for signal in signals])
    trained = inputs[covered & ((low <= inputs) & (inputs <= high)).all(axis=1)]
    distances = np.sum((standardised(trained, signals) - standardised(stop, signals)) ** 2, axis=1)
    return tuple(trained[distances.argmin()].tolist())


def _without_wild(record: Record, outputs: tuple[Signal, ...]) -> Record:
    low, high = np.transpose([signal.trained for signal in outputs])
    wild = (record.outputs < low) | (record.outputs > high)
    return replace(record, outputs=np.where(wild, np.nan, record.outputs)) if wild.any() else record


def _section(record: Record, prepared: Prepared, mean_weight: float) -> Section:
    """With the inputs as the exported code hands them to the dynamics."""
    inputs = record.inputs.clip(*bounds(prepared.inputs))
    if prepared.enable:
        names = [signal.name for signal in prepared.inputs]
        inputs[~enabled_rows(prepared.enable, names, record.inputs)] = prepared.idle_inputs
    weights = 1.0 if record.weights is None else record.weights[:, None] / mean_weight
    outputs = standardised(record.outputs, prepared.outputs)
    section = Section.of(standardised(inputs, prepared.inputs), outputs, weights)
    return behind_lags(section, scaling.names(prepared.outputs), prepared.analysers, prepared.dt)


def _covered_inputs(data: TrainingData) -> list[Array]:
    return [section.inputs[region.covered_rows(section.weights > 0)] for section in data.records]


def _refuse_duplicates(correlation: Array, names: Sequence[str], label: str) -> None:
    spread = np.sqrt(np.diag(correlation)) + 1e-100
    pairs = np.argwhere(np.triu(np.abs(correlation / np.outer(spread, spread)) > 1 - 1e-10, 1))
    if len(pairs):
        first, second = (names[i] for i in pairs[0])
        raise InputError(f"{label}: the inputs {first!r} and {second!r} are the same signal; leave one out")
