"""Running a model or an export over data, and scoring the run."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from lmssn.results import Compared, Comparison, Evaluation, RecordScore, Simulation, is_enabled, is_flagged
from lmssn.run_options import Reading, Rival
from lmssn.specification import Specification, weight_columns
from lmssn.subjects import Shipped, Subject, Trained, open_subject
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.program import Status
from lmssn_train.analysis.accuracy import at_peaks, by_level, level_score, scored_pairs
from lmssn_train.analysis.requirements import Evidence, Outcome, outcomes
from lmssn_train.analysis.resting import Bench, Trend
from lmssn_train.data.records import Record
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified

log = logging.getLogger("lmssn")


@dataclass(frozen=True, eq=False)
class Contest:
    """A subject and its rivals on the same data."""

    comparisons: list[Comparison]  # the subject's first
    evaluation: Evaluation


def simulation(subject: Subject, reading: Reading) -> Simulation:
    records = _records_to_simulate(subject, reading)
    runs = [subject.run_over(record, reading.warmup) for record in records]
    status = _joined([run.status for run in runs])
    invalid = np.count_nonzero(status & Status.INPUT_INVALID)
    if invalid:
        log.warning(
            "%s: %d rows have a missing or infinite input; the last valid value was used", records[0].file, invalid
        )
    times = [record.time for record in records if record.time is not None]
    bounds = [run.bounds for run in runs if run.bounds is not None]
    return Simulation(
        names=tuple(signal.name for signal in subject.outputs),
        units=tuple(signal.unit for signal in subject.outputs),
        outputs=_joined([run.outputs for run in runs]),
        bounds=_joined(bounds) if bounds else None,
        status=status,
        distance=_joined([run.distance for run in runs]),
        states=_joined([run.states for run in runs]),
        time=_joined(times) if times else None,
    )


def comparison(subject: Subject, reading: Reading, columns: Sequence[str] = ()) -> Comparison:
    """`columns` of the data are read too, unless they are inputs."""
    inputs = [signal.name for signal in subject.inputs]
    records = subject.records(reading, scored=True, extra=[name for name in columns if name not in inputs])
    parts = [_compared(subject, record, reading.warmup) for record in records]
    notes = [*dict.fromkeys(note for record in records for note in record.notes), *subject.notes(reading.warmup)]
    return Comparison(subject.name, subject.mode, subject.outputs, subject.inputs, subject.dt, records, parts, notes)


def contest(
    subject: Subject, reading: Reading, specification: Specification, rivals: Sequence[Rival], behaviour: Behaviour
) -> Contest:
    """Score a subject, and each rival on the samples that the subject is scored on. Models run with `behaviour`."""
    weights = weight_columns(specification)
    recorded = [_recorded_rival(subject, str(rival)) for rival in rivals if _is_column(rival)]
    own = comparison(subject, reading, [*weights, *(column for _, column in recorded)])
    result = evaluation(own, specification, subject)
    comparisons = [own]
    against = []
    for rival in rivals:
        if _is_column(rival):
            other = None
            comparisons.append(_of_column(own, *_recorded_rival(subject, str(rival))))
        else:
            other = _rival(rival, behaviour)
            comparisons.append(_alongside(own, comparison(other, reading.for_signals(other.names), weights)))
        against.append(evaluation(comparisons[-1], specification, other))
    return Contest(comparisons, replace(result, against=against))


def evaluation(compared: Comparison, specification: Specification, subject: Subject | None) -> Evaluation:
    """Trends are checked as far as there is a `subject` that has the input."""
    pairs = {name: scored_pairs(traces) for name, traces in compared.traces.items()}
    empty = [name for name, (measured, _) in pairs.items() if not len(measured)]
    if empty:
        raise InputError(f"{compared.records[0].label}: no measured value of {empty[0]!r} is left to score")
    overall = {name: level_score(*pair) for name, pair in pairs.items()}
    spreads = {name: float(measured.std()) for name, (measured, _) in pairs.items()}
    status = np.concatenate([part.status for part in compared.parts])
    enabled = is_enabled(status)
    flagged = float(is_flagged(status[enabled]).mean())
    records = [_record_score(compared, part) for part in compared.parts]
    requirements = list(_requirements(compared, specification, subject, flagged))
    return Evaluation(
        name=compared.name,
        mode=compared.mode,
        units={signal.name: signal.unit for signal in compared.signals},
        rmse={name: score.rmse for name, score in overall.items()},
        nrmse={name: score.rmse / spreads[name] if spreads[name] else None for name, score in overall.items()},
        bias={name: score.bias for name, score in overall.items()},
        levels={name: by_level(*pair) for name, pair in pairs.items()},
        peaks={name: at_peaks(*pair) for name, pair in pairs.items()},
        coverage=_coverage(compared),
        samples=sum(record.samples for record in records),
        rows=len(enabled),
        not_enabled=int(np.count_nonzero(~enabled)),
        flagged=flagged,
        limited=float(np.mean(status[enabled] & np.uint32(Status.OUTPUT_LIMIT) != 0)),
        records=records,
        notes=list(compared.notes),
        requirements=requirements,
        passed=all(outcome.passed for outcome in requirements),
        against=[],
    )


def _records_to_simulate(subject: Subject, reading: Reading) -> list[Record]:
    """An export with sensor inputs also runs where there is no real sensor."""
    try:
        return subject.records(reading, scored=False)
    except InputError as error:
        if not (isinstance(subject, Shipped) and subject.sensor):
            raise
        records = Shipped(subject.folder, subject.dcm, use_sensor=False).records(reading, scored=False)
        log.warning("the sensor inputs are left invalid: %s", error)
        return records


def _joined(parts: Sequence[Array]) -> Array:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def _compared(subject: Subject, record: Record, warmup: int) -> Compared:
    def reading(inputs: Array) -> Array:
        trial = subject.run(inputs)
        return np.nan_to_num(subject.recorded(trial.outputs, trial.status))

    record = record.without_wild_effects(reading)
    run = subject.run_over(record, warmup)
    simulated = subject.recorded(run.outputs, run.status)
    bounds = None if run.bounds is None else subject.recorded(run.bounds, run.status, lagging=False)
    rows = slice(warmup * subject.calls, None)
    inputs = record.inputs[rows, : len(subject.inputs)]
    columns = {signal.name: values for signal, values in zip(subject.inputs, inputs.T, strict=True)}
    columns |= {name: values[rows] for name, values in record.extra.items()}
    return Compared(
        label=record.label,
        columns=columns,
        inputs=inputs,
        measured=np.where(np.isnan(simulated), np.nan, record.outputs)[rows],
        simulated=simulated[rows],
        delivered=run.outputs[rows],
        bounds=None if bounds is None else bounds[rows],
        status=run.status[rows],
    )


def _is_column(rival: Rival) -> bool:
    """A name that is no file and does not look like one."""
    if isinstance(rival, Identified | Path):
        return False
    return isinstance(rival, str) and not Path(rival).exists() and not rival.endswith((".json", "/", "\\"))


def _rival(given: Rival, behaviour: Behaviour) -> Subject:
    """A model need not have all that is asked of the subject. Substitutes are never scored."""
    rival = open_subject(given, behaviour)
    if not isinstance(rival, Trained):
        return rival
    has_bound = behaviour.uncertainty and rival.model.bound is not None
    return Trained(rival.model, replace(behaviour, uncertainty=has_bound, substitute=None), rival.name)


def _recorded_rival(subject: Subject, text: str) -> tuple[str, str]:
    """The output and the column of `COLUMN` or `OUTPUT=COLUMN`."""
    outputs = [signal.name for signal in subject.outputs]
    output, _, column = text.partition("=")
    if column and output in outputs:
        return output, column
    if len(outputs) > 1:
        raise InputError(f"--against {text}: there is no such model or export; a column is given as OUTPUT=COLUMN")
    return outputs[0], text


def _of_column(own: Comparison, output: str, column: str) -> Comparison:
    """Another estimate that was recorded with the data, as it stands."""
    index = [signal.name for signal in own.signals].index(output)
    parts = []
    for part in own.parts:
        values = part.columns[column][:, None]
        measured = np.where(np.isfinite(values), part.measured[:, [index]], np.nan)
        status = part.status & np.uint32(Status.NOT_ENABLED)
        parts.append(replace(part, measured=measured, simulated=values, delivered=values, bounds=None, status=status))
    return replace(own, name=column, mode="recording", signals=[own.signals[index]], parts=parts, notes=[])


def _alongside(own: Comparison, other: Comparison) -> Comparison:
    """The outputs that both have. Where the rows are the same, only the samples that `own` scores."""
    units = {signal.name: signal.unit for signal in own.signals}
    shared = [i for i, signal in enumerate(other.signals) if signal.name in units]
    if not shared:
        raise InputError(f"--against: {other.name} has none of the outputs {', '.join(units)}")
    signals = [other.signals[i] for i in shared]
    for signal in signals:
        if signal.unit and units[signal.name] not in ("", signal.unit):
            raise InputError(f"--against: {other.name} gives {signal.name} in {signal.unit}, not {units[signal.name]}")
    in_own = [list(units).index(signal.name) for signal in signals]
    same_rows = list(map(len, own.measured)) == list(map(len, other.measured))
    parts = []
    for number, part in enumerate(other.parts):
        measured = part.measured[:, shared]
        if same_rows:
            measured[np.isnan(own.parts[number].measured[:, in_own])] = np.nan
        parts.append(
            replace(
                part,
                measured=measured,
                simulated=part.simulated[:, shared],
                delivered=part.delivered[:, shared],
                bounds=None if part.bounds is None else part.bounds[:, shared],
            )
        )
    return replace(other, signals=signals, parts=parts)


def _record_score(compared: Comparison, part: Compared) -> RecordScore:
    scored = ~np.isnan(part.measured)
    rmse: dict[str, float | None] = {}
    for i, signal in enumerate(compared.signals):
        rows = scored[:, i]
        rmse[signal.name] = level_score(part.measured[rows, i], part.simulated[rows, i]).rmse if rows.any() else None
    return RecordScore(part.label, int(np.count_nonzero(scored.any(axis=1))), rmse)


def _coverage(compared: Comparison) -> dict[str, float] | None:
    bounds = [part.bounds for part in compared.parts if part.bounds is not None]
    if not bounds:
        return None
    errors = np.abs(np.vstack(compared.errors))
    shares = np.sum(errors <= np.vstack(bounds), axis=0) / np.sum(~np.isnan(errors), axis=0)
    return {signal.name: float(share) for signal, share in zip(compared.signals, shares, strict=True)}


def _requirements(
    compared: Comparison, specification: Specification, subject: Subject | None, flagged: float
) -> Iterator[Outcome]:
    inputs = [signal.name for signal in subject.inputs] if subject else []
    outputs = [signal.name for signal in subject.outputs] if subject else []

    @cache
    def bench() -> Bench:
        assert subject is not None
        return subject.bench(np.vstack([part.inputs[is_enabled(part.status)] for part in compared.parts]))

    def trend(output: str, input: str) -> Trend:
        return bench().trend(inputs.index(input), outputs.index(output))

    for signal in compared.signals:
        required = specification.get(signal.name)
        if required is None:
            continue
        if required.integral and required.integral.window and compared.dt is None:
            raise InputError("the window of an integral is in seconds, but the sample time is unknown; give --dt")
        required = replace(
            required,
            rising_with=tuple(name for name in required.rising_with if name in inputs),
            falling_with=tuple(name for name in required.falling_with if name in inputs),
        )
        traces = compared.traces[signal.name]
        yield from outcomes(required, Evidence(signal.name, signal.unit, traces, flagged, partial(trend, signal.name)))
