"""From records in physical units to an identified model."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import numpy as np
from pydantic import TypeAdapter

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.records import Record, Wanted
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.identify.job import Job
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.trainers import TRAINERS
from lmssn_train.model import region
from lmssn_train.model.describing import fingerprint, input_statistics, measured_signal
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import Signal, standardised
from lmssn_train.optimise.objective import Workers

log = logging.getLogger("lmssn")

UNSETTLED = (
    "with constant inputs the model oscillates or diverges, or it never forgets its initial state; "
    "check whether the plant does the same"
)


def identify(
    records: Sequence[Record],
    validation: Sequence[Record],
    wanted: Sequence[Wanted],
    options: FitOptions,
    start: Identified | None,
    began: float,
    threads: int | None = None,
) -> Identified:
    """`start` is a model to go on from. The time limit counts from `began`, a reading of `time.monotonic`."""
    order = start.order if start else (options.order_counts_states and options.order) or 1
    records, validation = _long_enough(records, order), _long_enough(validation, order) if validation else []
    inputs, outputs = _signals(records, wanted, start)
    names = [signal.name for signal in inputs], [signal.name for signal in outputs]
    for name in sorted(set(options.delays or ()) - set(names[0])):
        raise InputError(f"delays: {name!r} is not one of the inputs {', '.join(names[0])}")

    def section(record: Record) -> Section:
        weights = 1.0 if record.weights is None else record.weights[:, None] / mean_weight
        u = standardised(record.inputs.clip(*np.transpose([signal.limits for signal in inputs])), inputs)
        return Section.of(u, standardised(record.outputs, outputs), weights)

    mean_weight = _mean_weight(records)
    data = TrainingData(list(map(section, records)), validation=list(map(section, validation)))
    statistics = input_statistics([record.inputs for record in data.records])
    _refuse_duplicates(statistics.correlation, inputs, records[0].label)
    _check_amount(data, order, records[0].label)
    warnings = _excitation_warnings(data.records, inputs)
    with Workers.started(threads) as workers:
        resumed = (start.stage, tuple(signal.delay for signal in start.inputs)) if start else None
        job = Job(data, options, names, workers, began, resumed)
        outcome = TRAINERS[options.model](job)
    if (outcome.stage.validation_error or 0) > 0.9:
        warnings.append("the model explains almost nothing of the held-out data; check the choice of inputs")
    if not outcome.sound:
        warnings.append(UNSETTLED)
    for warning in warnings:
        log.warning(warning)

    provenance: dict[str, Any] = {
        "lmssn": version("lmssn"),
        "training": list(map(fingerprint, records)),
        "validation": list(map(fingerprint, validation)),
        "options": TypeAdapter(FitOptions).dump_python(options, mode="json", exclude_defaults=True),
        "selection": outcome.selection,
        "stopped": job.stopped,
        "warnings": warnings,
    }
    return Identified(
        inputs=tuple(replace(signal, delay=delay) for signal, delay in zip(inputs, outcome.delays, strict=True)),
        outputs=tuple(signal.widened(2 * outcome.margin) for signal in outputs),
        dt=records[0].dt,
        stage=outcome.stage,
        faces=region.faces([record.inputs for record in data.records]),
        base=start.base if start else outcome.base,
        sizes=tuple(outcome.sizes),
        input_statistics=statistics,
        provenance=provenance,
    )


def _long_enough(records: Sequence[Record], order: int) -> list[Record]:
    """A fragment between two gaps is left out; a file that is too short is an error."""
    shortest = 2 * order + 8
    kept = [record for record in records if len(record) >= shortest]
    for record in records:
        if len(record) < shortest:
            problem = f"{record.label} has {len(record)} samples, and a model of order {order} needs {shortest}"
            if not any(other.file == record.file for other in kept):
                raise InputError(problem)
            log.warning("%s; it is left out", problem)
    return kept


def _signals(
    records: Sequence[Record], wanted: Sequence[Wanted], start: Identified | None
) -> tuple[tuple[Signal, ...], tuple[Signal, ...]]:
    n_inputs = records[0].inputs.shape[1]
    limits.check("inputs", n_inputs, limits.INPUTS)
    limits.check("outputs", records[0].outputs.shape[1], limits.OUTPUTS)
    signals = [measured_signal(signal.name, records, i) for i, signal in enumerate(wanted)]
    if start:
        pairs = zip(start.inputs + start.outputs, signals, strict=True)
        signals = [replace(earlier, trained=now.trained, limits=now.limits) for earlier, now in pairs]
    return tuple(signals[:n_inputs]), tuple(signals[n_inputs:])


def _mean_weight(records: Sequence[Record]) -> float:
    weights = np.concatenate([[1.0] if record.weights is None else record.weights for record in records])
    if not weights.any():
        raise InputError(f"{records[0].label}: every sample has the weight 0")
    return float(weights[weights > 0].mean())


def _refuse_duplicates(correlation: Array, inputs: Sequence[Signal], label: str) -> None:
    spread = np.sqrt(np.diag(correlation)) + 1e-300
    for i, j in np.argwhere(np.triu(np.abs(correlation / np.outer(spread, spread)) > 1 - 1e-10, 1)):
        raise InputError(
            f"{label}: the inputs {inputs[i].name!r} and {inputs[j].name!r} are the same signal; leave one out"
        )


def _check_amount(data: TrainingData, order: int, label: str) -> None:
    n_inputs, n_outputs = data.records[0].inputs.shape[1], data.records[0].outputs.shape[1]
    needed = 2 * (order + n_outputs) * (order + n_inputs + 1) + 10
    if (measured := sum(np.count_nonzero(record.weights) for record in data.records)) < needed:
        raise InputError(
            f"{label}: {measured} measured outputs are too few for a model of order {order}, which needs {needed}"
        )


def _excitation_warnings(records: Sequence[Section], inputs: Sequence[Signal]) -> list[str]:
    """A single sine shows the system at one frequency, which any number of models match."""
    warnings = []
    for i, signal in enumerate(inputs):
        frequencies = [_single_frequency(record.inputs[:65536, i]) for record in records[:20]]
        if all(frequencies) and np.ptp(frequencies) < 0.02 * max(frequencies):
            warnings.append(
                f"the input {signal.name} is a single sine, from which no model can be identified: it will hold at "
                "that frequency and amplitude only; record steps, a multisine or a sweep"
            )
    return warnings


def _single_frequency(values: Array) -> float:
    """In cycles per sample, or 0 if the power is spread wider."""
    power = np.abs(np.fft.rfft((values - values.mean()) * np.hanning(len(values)))) ** 2
    peak = int(power.argmax())
    return peak / len(values) if peak >= 2 and power[peak - 2 : peak + 3].sum() > 0.99 * power.sum() else 0.0
