"""Read the records for a fit, or for an existing model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, Protocol

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data.opening import as_list, is_pair
from lmssn_train.data.records import Record, Wanted, read_records
from lmssn_train.data.source import ReadOptions, fold

Columns = str | int | Sequence[str | int] | Mapping[str, str | int]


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
    """What data is read for: a model, or the manifest of an export."""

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
    entries = columns.split(",") if isinstance(columns, str) else [columns] if isinstance(columns, int) else columns
    pairs = (str(entry).rpartition("=") for entry in entries if str(entry).strip())
    return [(name.strip(), column.strip()) for name, _, column in pairs]


def training_records(
    data: Any,
    validation: Any,
    inputs: Columns | None,
    outputs: Columns | None,
    weights: str | None,
    options: ReadOptions,
) -> tuple[list[Record], list[Record], list[Wanted]]:
    """The first record settles names, units and sample time for all."""
    items = as_list(data)
    if not items:
        raise InputError("no data was given")
    wanted = _chosen(items[0], inputs, "u") + _chosen(items[0], outputs, "y")
    extra = [Wanted(weights, (weights,), is_output=True)] if weights else []
    first = read_records(items[0], wanted + extra, options, dt=options.dt)
    wanted = _settled(wanted, first[0])
    later = _read_all(items[1:], wanted + extra, options, first[0].dt, first_number=2)
    held = _read_all(as_list(validation), wanted, options, first[0].dt)
    known = {record.dt for record in first + later + held}
    if len(known) > 1:
        raise InputError(f"{first[0].label} has no time column, but other records do; give its sample time with --dt")
    return [_with_weights(record) if weights else record for record in first + later], held, wanted


def input_records(
    data: Any, columns: list[tuple[str, str]], options: ReadOptions, *, by_position: bool
) -> tuple[list[Record], list[str]]:
    """Records of inputs alone, and their names. `by_position` takes the columns of a file without a header in order."""
    items = as_list(data)
    wanted = [Wanted(name, (column,), hint=" (--inputs names the columns)") for name, column in columns]
    if not items:
        return [], [name or column for name, column in columns]
    wanted = [replace(signal, number=i if by_position else None) for i, signal in enumerate(wanted, 1)]
    first = read_records(items[0], wanted, options, dt=options.dt)
    wanted = _settled(wanted, first[0])
    return first + _read_all(items[1:], wanted, options, first[0].dt, first_number=2), [each.name for each in wanted]


def _chosen(first: Any, columns: Columns | None, side: str) -> list[Wanted]:
    pairs = [] if columns is None else parse_columns(columns)
    if is_pair(first):
        count = first[side == "y"][0].size
        names = [name or column for name, column in pairs] or [f"{side}{i + 1}" for i in range(count)]
        if len(names) != count:
            raise InputError(f"{len(names)} names were given for {count} columns")
        pairs = [(name, f"{side}{i}") for i, name in enumerate(names, 1)]
    if not pairs:
        raise InputError(f"name the columns with {'--outputs' if side == 'y' else '--inputs'}")
    return [Wanted(name, (column,), is_output=side == "y") for name, column in pairs]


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
            spelled = fold(column.name).endswith(fold(typed)) and not typed.isdigit()
            name = signal.name or (typed if spelled else column.name)
            columns = (column.heading or typed, typed) if typed.isdigit() else (typed, name)
        if any(column is earlier for earlier in record.columns[:i]):
            raise InputError(f"{record.label}: column {column.name!r} is chosen twice")
        if any(earlier.name == name for earlier in settled):
            raise InputError(f"{record.label}: the name {name!r} is chosen twice")
        settled.append(replace(signal, name=name, unit=column.unit, columns=columns))
    return settled


def _with_weights(record: Record) -> Record:
    weights = record.outputs[:, -1]
    if not (weights >= 0).all():
        place = f"{record.label}, column {record.columns[-1].name!r}, sample {np.argmin(weights >= 0) + 1}"
        raise InputError(f"{place}: a weight must be 0 or more")
    return replace(record, outputs=record.outputs[:, :-1], weights=weights)


def _read_all(
    items: Sequence[Any], wanted: Sequence[Wanted], options: ReadOptions, dt: float | None, *, first_number: int = 1
) -> list[Record]:
    numbered = enumerate(items, first_number)
    return [record for number, item in numbered for record in read_records(item, wanted, options, dt=dt, number=number)]


def wanted_by(model: Consumer, mapping: Mapping[str, str | int] | None) -> list[Wanted]:
    signals = [*model.inputs, *model.outputs]
    mapping = mapping or {}
    for name in sorted(set(mapping) - {signal.name for signal in signals}):
        raise InputError(f"--map names {name!r}, which is not one of {', '.join(signal.name for signal in signals)}")
    wanted = []
    for i, signal in enumerate(signals):
        if signal.name in mapping:
            columns, number, hint = [str(mapping[signal.name])], None, ""
        else:
            columns, number = [signal.column or signal.name, signal.name], signal.number
            hint = f" (--map {signal.name}=COLUMN says where it is)"
        wanted.append(Wanted(signal.name, tuple(columns), signal.unit, number, i >= len(model.inputs), hint=hint))
    return wanted


def model_records(
    model: Consumer,
    data: Any,
    mapping: Mapping[str, str | int] | None,
    options: ReadOptions,
    *,
    outputs: bool,
    keep_invalid: bool = False,
) -> list[Record]:
    """Records in the model's units and at its sample time. An array of as many columns as inputs is taken in order."""
    wanted, n_inputs = wanted_by(model, mapping), len(model.inputs)
    records = []
    for number, item in enumerate(as_list(data), 1):
        signals = wanted if outputs else wanted[:n_inputs]
        if is_pair(item):
            if [part[0].size for part in item] != [n_inputs, len(model.outputs)]:
                raise InputError(f"the model has {n_inputs} inputs and {len(model.outputs)} outputs")
            item = np.column_stack(item)
            signals = [replace(signal, number=i) for i, signal in enumerate(signals, 1)]
        if isinstance(item, np.ndarray) and not item.dtype.names and not mapping and len(item):
            in_order = item[0].size == n_inputs or (item[0].size == len(wanted) and not model.inputs[0].number)
            signals = [replace(signal, number=i) for i, signal in enumerate(signals, 1)] if in_order else signals
        records += read_records(item, signals, options, dt=model.dt, keep_invalid=keep_invalid, number=number)
    return records
