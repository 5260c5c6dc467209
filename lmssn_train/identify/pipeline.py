"""From records in physical units to an identified model."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from pydantic import TypeAdapter

from lmssn_codegen import __version__
from lmssn_codegen.errors import InputError
from lmssn_train.analysis.calibration import calibrated
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.records import Record, Wanted
from lmssn_train.data.training import LAST_FOLD, TrainingData
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify import diagnosis, held_out, inspection
from lmssn_train.identify.adaptation.choice import adapt
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.preparation import prepare
from lmssn_train.identify.trainers import TRAINERS
from lmssn_train.model.findings import Findings, Method
from lmssn_train.model.fingerprints import fingerprints
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.optimise.objective import Workers

log = logging.getLogger("lmssn")


def identify(
    records: Sequence[Record],
    validation: Sequence[Record],
    wanted: Sequence[Wanted],
    options: FitOptions,
    parent: Identified | None,
    began: float,
    threads: int | None = None,
) -> Identified:
    """`parent` is a model to go on from. The time limit counts from `began`, a reading of `time.monotonic`."""
    order = options.order if options.order and options.order_counts_states and not parent else 1
    records = _long_enough(records, order)
    validation = _long_enough(validation, order)
    prepared = prepare(records, validation, wanted, options, parent)
    inputs = [signal.name for signal in prepared.inputs]
    outputs = [signal.name for signal in prepared.outputs]
    unknown = sorted(set(options.delays or ()) - set(inputs))
    if unknown:
        raise InputError(f"delays: {unknown[0]!r} is not one of the inputs {', '.join(inputs)}")
    inspection.check_amount(prepared.data, order, records[0].label)

    with Workers.started(threads) as workers:
        job = Job(prepared.data, options, (inputs, outputs), workers, began)
        if parent:
            return _documented(adapt(job, parent, prepared), job, records, validation)
        loops = list(inspection.loops(prepared.data))
        outcome = TRAINERS[options.model](job)

    data = prepared.data.with_delays(outcome.delays)
    method, runs = _held_out_runs(outcome, data)
    scores = dict(held_out.scores(runs, data))
    loops = diagnosis.harmful(loops, scores)
    failures = tuple(diagnosis.failures(scores, loops, inputs, outputs))
    unexplained = [i for i, score in scores.items() if not score.beats_chance]
    if unexplained and isinstance(outcome.stage.dynamics, Lmssn):
        outcome = _with_means(outcome, unexplained, data)
        method, runs = _held_out_runs(outcome, data)
        scores = dict(held_out.scores(runs, data))
    findings = Findings(
        held_out_errors={outputs[i]: score.error for i, score in scores.items()},
        method=method,
        earlier_weights=bool(outcome.unseen) and not data.validation,
        doubtful=tuple(name for i, name in enumerate(outputs) if i not in scores or scores[i].is_doubtful),
        failures=failures,
        sound=is_sound(outcome.stage, data.some_inputs()),
        importance={inputs[i]: share for i, share in outcome.importance.items()},
    )
    sines = list(inspection.single_sines(prepared.data.records))
    warnings = [*findings.failures, *diagnosis.warnings(sines, loops, findings.sound, inputs, outputs)]

    pooled = float(np.sqrt(np.mean([score.error**2 for score in scores.values()]))) if scores else None
    stage = replace(outcome.stage, validation_error=pooled)
    if (
        len(records) > 1 and len({record.file for record in records}) == 1
    ):  # a run of that file starts with its first part
        stage = replace(stage, initial_state=held_out.first_state(stage, data.records[0]).clip(*stage.state_range))
    model = prepared.identified(stage, outcome.delays, outcome.margin, [inputs[i] for i in outcome.unused])
    model = calibrated(model, prepared.data, [run.errors for run in runs])
    provenance = {"selection": method if options.selection == "auto" else options.selection, "warnings": warnings}
    model = replace(model, base=outcome.base, sizes=tuple(outcome.sizes), findings=findings, provenance=provenance)
    return _documented(model, job, records, validation)


def _documented(model: Identified, job: Job, records: Sequence[Record], validation: Sequence[Record]) -> Identified:
    """With what it was fitted on, and how."""
    for warning in model.provenance["warnings"]:
        log.warning(warning)
    provenance = {
        "lmssn": __version__,
        "training": fingerprints(records),
        "validation": fingerprints(validation),
        "options": TypeAdapter(FitOptions).dump_python(job.options, mode="json", exclude_defaults=True),
        "stopped": job.stopped,
    }
    return replace(model, provenance=provenance | model.provenance)


def _with_means(outcome: Outcome, outputs: Sequence[int], data: TrainingData) -> Outcome:
    """What an LMSSN matched by chance would only add error on new data, so it gives the mean of those outputs."""

    def quiet(stage: Stage) -> Stage:
        assert isinstance(stage.dynamics, Lmssn)
        return replace(stage, dynamics=stage.dynamics.with_zero_outputs(outputs))

    stage = quiet(outcome.base if len(outputs) == outcome.stage.dynamics.n_outputs else outcome.stage)
    squares = sum(np.sum(held_out.free_run_errors(stage, record) ** 2) for record in data.records)
    error = float(np.sqrt(squares / sum(np.sum(record.weights**2) for record in data.records)))
    unseen = {fold: quiet(each) for fold, each in outcome.unseen.items()}
    return replace(outcome, stage=replace(stage, training_error=error), unseen=unseen)


def _held_out_runs(outcome: Outcome, data: TrainingData) -> tuple[Method, list[held_out.Run]]:
    if data.validation:
        return "validation records", held_out.on_validation_records(outcome.stage, data)
    unseen = outcome.unseen or {LAST_FOLD: outcome.stage}
    return "cross-validation" if len(unseen) > 1 else "a held-out fifth", held_out.on_folds(unseen, data)


def _long_enough(records: Sequence[Record], order: int) -> list[Record]:
    """Fragments between gaps are left out; a file that is too short is an error."""
    shortest = 2 * order + 8
    kept = [record for record in records if len(record) >= shortest]
    usable_files = {record.file for record in kept}
    fragments, samples = Counter[str](), Counter[str]()
    for record in records:
        if record.file not in usable_files:
            raise InputError(f"{record.label} has {len(record)} samples, and a model of order {order} needs {shortest}")
        if len(record) < shortest:
            fragments[record.file] += 1
            samples[record.file] += len(record)
    for file, count in fragments.items():
        log.warning("%s: %d samples are left out, in %d parts of under %d", file, samples[file], count, shortest)
    return kept
