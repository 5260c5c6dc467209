"""Read the records for a fit, or for an existing model."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data import units
from lmssn_train.data.opening import as_list, is_pair
from lmssn_train.data.reader import log_notes, read_records
from lmssn_train.data.records import Delivery, Record, Role, Wanted
from lmssn_train.data.source import ReadOptions, fold

log = logging.getLogger("lmssn")

Columns = str | int | Sequence[str | int] | Mapping[str, str | int]
ColumnMap = Mapping[str, str | int]


class NamedSignal(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def unit(self) -> str: ...
    @property
    def column(self) -> str: ...
    @property
    def number(self) -> int | None: ...


class Consumer(Protocol):
    """What data is read for: a model, or the manifest of an export.

    A model may also have a `task`, whose calls it averages. An export for a task has the model's `sample_time`.
    """

    @property
    def inputs(self) -> Sequence[NamedSignal]: ...
    @property
    def outputs(self) -> Sequence[NamedSignal]: ...
    @property
    def dt(self) -> float | None: ...


def parse_columns(columns: Columns) -> list[tuple[str, str]]:
    """(signal name, column) from `a,b`, `speed=1,load=2`, a list or a dict. The name is empty if none was given."""
    if isinstance(columns, Mapping):
        return [(str(name), str(column)) for name, column in columns.items()]
    if isinstance(columns, str | int):
        columns = str(columns).split(",")
    pairs = (str(entry).rpartition("=") for entry in columns if str(entry).strip())
    return [(name.strip(), column.strip()) for name, _, column in pairs]


def training_records(
    data: Any,
    validation: Any,
    inputs: Columns | None,
    outputs: Columns | None,
    weights: str | None,
    options: ReadOptions,
    task: float | None = None,
) -> tuple[list[Record], list[Record], list[Wanted]]:
    """The records to train on, those to validate on, and the signals. The first settles names and sample time."""
    items = as_list(data)
    if not items:
        raise InputError("no data was given")
    wanted = _chosen(items[0], inputs, Role.INPUT) + _chosen(items[0], outputs, Role.OUTPUT)
    weighing = [Wanted(weights, (weights,), Role.EXTRA)] if weights else []
    jobs = [(item, weighing) for item in items] + [(item, []) for item in as_list(validation)]
    files, wanted = _read_alike(jobs, wanted, options, task)
    records = [_with_weights(record, weights) for file in files[: len(items)] for record in file]
    return records, [record for file in files[len(items) :] for record in file], wanted


def input_records(
    data: Any, columns: list[tuple[str, str]], options: ReadOptions, *, by_position: bool
) -> tuple[list[Record], list[str]]:
    """Records of inputs alone, and their names. `by_position` takes the columns of a file without a header in order."""
    items = as_list(data)
    if not items:
        return [], [name or column for name, column in columns]
    wanted = [Wanted(name, (column,), hint=" (--inputs names the columns)") for name, column in columns]
    files, wanted = _read_alike([(item, []) for item in items], _numbered(wanted) if by_position else wanted, options)
    return [record for file in files for record in file], [signal.name for signal in wanted]


def _numbered(wanted: Sequence[Wanted]) -> list[Wanted]:
    return [replace(signal, number=i) for i, signal in enumerate(wanted, 1)]


def _chosen(first: Any, columns: Columns | None, role: Role) -> list[Wanted]:
    side, option, prefix = (0, "--inputs", "u") if role is Role.INPUT else (1, "--outputs", "y")
    pairs = [] if columns is None else parse_columns(columns)
    if is_pair(first):
        count = first[side][0].size
        names = [name or column for name, column in pairs] or [f"{prefix}{i + 1}" for i in range(count)]
        if len(names) != count:
            raise InputError(f"{len(names)} names were given for {count} columns")
        pairs = [(name, f"{prefix}{i}") for i, name in enumerate(names, 1)]
    if not pairs:
        raise InputError(f"name the columns with {option}")
    return [Wanted(name, (column,), role) for name, column in pairs]


def _read_alike(
    jobs: Sequence[tuple[Any, list[Wanted]]], wanted: list[Wanted], options: ReadOptions, task: float | None = None
) -> tuple[list[list[Record]], list[Wanted]]:
    """Read each item, with its further signals, under the same names, units and sample time."""
    delivery = Delivery(dt=options.dt, task=task)
    files: list[list[Record]] = []
    for number, (item, further) in enumerate(jobs, 1):
        files.append(read_records(item, wanted + further, options, delivery, number))
        found = files[-1][0]
        if number == 1:
            wanted = _settled(wanted, found)
            delivery = replace(delivery, dt=found.dt)
        if found.dt != delivery.dt:
            label = files[0][0].label
            raise InputError(f"{label} has no time column, but other records do; give its sample time with --dt")
        pairs = zip(wanted, found.columns, strict=False)
        wanted = [replace(signal, unit=signal.unit or column.unit) for signal, column in pairs]

    agreed = [replace(signal, unit=_agreed_unit(signal, i, files)) for i, signal in enumerate(wanted)]
    if agreed != wanted:
        files = [read_records(item, agreed + more, options, delivery, n) for n, (item, more) in enumerate(jobs, 1)]
    for file in files:
        log_notes(file)
    return [[_labelled(record, agreed) for record in file] for file in files], agreed


def _agreed_unit(signal: Wanted, position: int, files: list[list[Record]]) -> str:
    """The first unit that is stated. If others are too, and a file states none: the one that its values suggest."""
    stated = [file[0].columns[position].unit for file in files]
    if all(stated) or not any(stated):
        return signal.unit

    def usual_size(with_unit: bool, unit: str = "") -> float:
        records = [record for file, own in zip(files, stated, strict=True) if bool(own) == with_unit for record in file]
        values = np.concatenate([np.hstack([record.inputs, record.outputs])[:, position] for record in records])
        converted = units.convert(values, signal.unit, unit) if with_unit else None
        return float(np.sqrt(np.nansum((values if converted is None else converted) ** 2) / len(values))) + 1e-300

    ratios = {unit: usual_size(False) / usual_size(True, unit) for unit in stated if unit}
    unit = min(ratios, key=lambda unit: abs(np.log(ratios[unit])))
    if len(ratios) > 1 or not 1 / 30 < ratios[unit] < 30:
        log.warning(
            "%s: %s has no unit and is taken to be in %s, where its values are %.2g times the other files'",
            files[stated.index("")][0].file,
            signal.name,
            unit,
            ratios[unit],
        )
    return unit


def _labelled(record: Record, wanted: Sequence[Wanted]) -> Record:
    """With the units that its values are in now."""
    columns = [replace(column, unit=signal.unit) for column, signal in zip(record.columns, wanted, strict=False)]
    return replace(record, columns=columns)


def _settled(wanted: list[Wanted], record: Record) -> list[Wanted]:
    """A signal without a name of its own takes its column's, as the user spelled it, or else u1, u2, ..., y1, ..."""
    settled: list[Wanted] = []
    n_inputs = record.inputs.shape[1]
    for i, (signal, column, number) in enumerate(zip(wanted, record.columns, record.numbers, strict=False)):
        typed = signal.columns[0]
        if number:
            name = signal.name or (f"u{i + 1}" if i < n_inputs else f"y{i - n_inputs + 1}")
            columns = typed, name
        else:
            plain = column.plain_name or column.name
            spelled = fold(plain).endswith(fold(typed)) and not typed.isdigit()
            name = signal.name or (typed if spelled else plain)
            columns = (column.name, typed) if typed.isdigit() else (typed, name)
        if column in record.columns[:i]:
            raise InputError(f"{record.label}: column {column.name!r} is chosen twice")
        if any(earlier.name == name for earlier in settled):
            raise InputError(f"{record.label}: the name {name!r} is chosen twice")
        settled.append(replace(signal, name=name, columns=columns))
    return settled


def _with_weights(record: Record, column: str | None) -> Record:
    if not column:
        return record
    weights = record.extra[column]
    if not (weights >= 0).all():
        place = f"{record.label}, column {column!r}, sample {np.argmin(weights >= 0) + 1}"
        raise InputError(f"{place}: a weight must be 0 or more")
    return replace(record, weights=weights)


def wanted_by(model: Consumer, mapping: ColumnMap | None) -> list[Wanted]:
    """The inputs, then the outputs. An export's input `nox_sensor` is the real sensor of its output `nox`."""
    signals = [*model.inputs, *model.outputs]
    names = [signal.name for signal in signals]
    mapping = mapping or {}
    if unknown := sorted(set(mapping) - set(names)):
        raise InputError(f"--map names {unknown[0]!r}, which is not one of {', '.join(names)}")
    sensed = {f"{output.name}_sensor": output for output in model.outputs}

    def wanted(signal: NamedSignal, role: Role) -> Wanted:
        output = sensed.get(signal.name)
        if role is Role.INPUT and output and signal.column == (output.column or output.name):
            column = mapping.get(signal.name, mapping.get(output.name))
            role = Role.SENSOR
        else:
            column = mapping.get(signal.name)
        if column is not None:
            return Wanted(signal.name, (str(column),), role, signal.unit)
        hint = f" (--map {signal.name}=COLUMN says where it is)"
        return Wanted(signal.name, (signal.column or signal.name, signal.name), role, signal.unit, signal.number, hint)

    return [wanted(each, Role.INPUT) for each in model.inputs] + [wanted(each, Role.OUTPUT) for each in model.outputs]


def model_records(
    model: Consumer,
    data: Any,
    mapping: ColumnMap | None,
    options: ReadOptions,
    *,
    outputs: bool,
    keep_invalid: bool = False,
    sensors: bool = False,
    extra: Sequence[str] = (),
    weights: str | None = None,
    hold_slower: bool = False,
) -> list[Record]:
    """Records in the model's units and at its sample time.

    With `sensors`, each output is also a further input. `extra` and `weights` name columns that are no signal of the
    model. `keep_invalid` and `hold_slower` are those of `Delivery`.
    """
    task = getattr(model, "task", None)
    model_dt = getattr(model, "sample_time", None) or model.dt
    hold_slower = hold_slower or bool(task) or model_dt != model.dt
    delivery = Delivery(dt=model.dt, task=task, model_dt=model_dt, keep_invalid=keep_invalid, hold_slower=hold_slower)
    n_inputs = len(model.inputs)
    wanted = wanted_by(model, mapping)
    if task and task != model.dt:
        guarded: Sequence[Any] = model.inputs
        pairs = zip(wanted, guarded, strict=False)
        wanted[:n_inputs] = [replace(each, limits=signal.limits, default=signal.mean) for each, signal in pairs]
    further = [Wanted(name, (name,), Role.EXTRA) for name in (*extra, weights) if name]
    records = []
    for number, item in enumerate(as_list(data), 1):
        item, signals = _by_position(item, wanted, model, is_mapped=bool(mapping))
        fed, measured = signals[:n_inputs], signals[n_inputs:]
        if sensors:
            fed += [replace(signal, role=Role.SENSOR) for signal in measured]
        if not outputs:
            measured = [replace(signal, role=Role.CLOCK) for signal in measured]
        file = read_records(item, fed + measured + further, options, delivery, number)
        log_notes(file)
        records += file
    return [_with_weights(record, weights) for record in records]


def _by_position(item: Any, wanted: list[Wanted], model: Consumer, *, is_mapped: bool) -> tuple[Any, list[Wanted]]:
    """A pair of arrays is taken in order, and so is an array of as many columns as the model has inputs or signals."""
    if is_pair(item):
        if [part[0].size for part in item] != [len(model.inputs), len(model.outputs)]:
            raise InputError(f"the model has {len(model.inputs)} inputs and {len(model.outputs)} outputs")
        return np.column_stack(item), _numbered(wanted)
    if isinstance(item, np.ndarray) and not item.dtype.names and not is_mapped and len(item):
        width = item[0].size
        if width == len(model.inputs) or (width == len(wanted) and not model.inputs[0].number):
            return item, _numbered(wanted)
    return item, wanted
