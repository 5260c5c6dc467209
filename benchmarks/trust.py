"""How well the flags, the error bound and the analyser's compensation work. See docs/benchmarks.md."""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial import KDTree

import cases
import lmssn
from lmssn import diesel
from lmssn_codegen.ir.program import Status
from lmssn_train.data.datasets import model_records
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.signals import standardised
from lmssn_train.running.free_run import run_model

EXTRAPOLATING = Status.INPUT_RANGE | Status.STATE_RANGE | Status.FAR_FROM_DATA
SHIFT = 600  # samples, or 60 s
ROADS = {
    2025: {"inputs": "speed,torque,fuel,exhaust", "enable": "speed>400"},
    2024: {"inputs": "vehicle,fuel,egr_hp,egr_lp,exhaust"},
}


def row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def percent(share):
    return f"{100 * share:.3g} %"


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


def read(model, files):
    return model_records(model, files, None, ReadOptions(), outputs=True)


def flagged(model, inputs, record, warmup):
    return run_model(model, Behaviour(), inputs, record.outputs, warmup).status[warmup:] & EXTRAPOLATING > 0


def bosch_detection(model, case):
    """Shifting one input in time makes combinations that the engine never had, with each input in its range."""
    [tests] = [read(model, files) for files in case.tests.values()]
    warmup = case.warmup
    recorded = np.concatenate([flagged(model, record.inputs, record, warmup) for record in tests])
    row("Bosch NOx as recorded", percent(recorded.mean()))

    training = KDTree(standardised(np.vstack([record.inputs for record in read(model, case.training)]), model.inputs))

    def nearest(inputs):
        return training.query(standardised(inputs, model.inputs), eps=0.05)[0]

    usual = np.quantile(nearest(np.vstack([record.inputs for record in tests])), 0.999)
    low, high = model.input_box
    caught = {}
    for i, signal in enumerate(model.inputs):
        hits = []
        for record in tests:
            shifted = record.inputs.copy()
            shifted[:, i] = np.roll(shifted[:, i], SHIFT)
            strange = ((low <= shifted) & (shifted <= high)).all(axis=1) & (nearest(shifted) > usual)
            hits.append(flagged(model, shifted, record, warmup)[strange[warmup:]])
        caught[signal.name] = np.concatenate(hits)
    shares = ", ".join(f"{name} {percent(hits.mean())}" for name, hits in caught.items() if len(hits))
    label = "One input shifted by 60 s: the samples inside the box but far from all training inputs"
    row(label, f"{percent(np.concatenate(list(caught.values())).mean())} ({shares})")


def silverbox_detection(case, effort):
    model = lmssn.fit(case.training, inputs=case.inputs, outputs=case.outputs, order=case.order, effort=effort)
    [inner] = read(model, case.tests["arrow without extrapolation"])
    row("Silverbox arrow, the part without extrapolation", percent(flagged(model, inner.inputs, inner, 50).mean()))
    [arrow] = read(model, case.tests["arrow"])
    low, high = 1.1 * np.array(model.outputs[0].trained)
    outputs = arrow.outputs[50:, 0]
    beyond = flagged(model, arrow.inputs, arrow, 50)[(outputs < low) | (outputs > high)]
    row("Silverbox arrow, outputs a tenth past the training range", percent(beyond.mean()))


def coverage(label, model, files, warmup):
    errors, bounds = [], []
    for record in read(model, files):
        run = run_model(model, Behaviour(uncertainty=True), record.inputs, record.outputs, warmup)
        scored = np.isfinite(record.outputs[:, 0]) & (run.status & Status.NOT_ENABLED == 0)
        scored[:warmup] = False
        errors.append(np.abs(run.outputs - record.outputs)[scored, 0])
        bounds.append(run.bounds[scored, 0])
    errors, bounds = np.concatenate(errors), np.concatenate(bounds)
    fifths = np.array_split(np.argsort(bounds), 5)
    least = min(np.mean(errors[fifth] <= bounds[fifth]) for fifth in fifths)
    row(
        label,
        percent(np.mean(errors <= bounds)),
        percent(least),
        f"{rms(errors[fifths[-1]]) / rms(errors[fifths[0]]):.1f}",
    )


def analyser_gain(effort):
    training, test = (pd.DataFrame(diesel.start_stop_run(10_000, seed)) for seed in (1, 2))
    options = {"inputs": list(diesel.INPUTS), "outputs": diesel.OUTPUT, "enable": "speed>400", "effort": effort}
    analyser = {"nox": (diesel.ANALYSER.dead_time, diesel.ANALYSER.time_constant)}
    for label, given in (("With `--analyser`", analyser), ("Without", None)):
        run = lmssn.fit(training, analyser=given, **options).simulate(test)
        errors = (run.outputs[:, 0] - test[diesel.TRUE_OUTPUT])[run.status & Status.NOT_ENABLED == 0]
        row(label, f"{rms(errors[50:]):.3g} mg/s")


def main(model, data, effort):
    bosch = cases.bosch(data, None)
    model = lmssn.load(model)
    print("| Check | Flagged |\n|---|---|")
    bosch_detection(model, bosch)
    silverbox_detection(cases.silverbox(data, None), effort)

    print("\n| Test data | Covered | In the worst fifth by width | RMS error, widest over narrowest fifth |")
    print("|---|---|---|---|")
    coverage("Bosch NOx", model, *bosch.tests.values(), bosch.warmup)
    for year, options in ROADS.items():
        trip = f"{data}/tdi_road/tdi_{year}.csv"
        road = lmssn.fit(f"{trip}[0:3000]", outputs="nox", effort=effort, **options)
        coverage(f"Road NOx {year}", road, f"{trip}[3000:]", 50)

    print("\n| Simulated engine behind an analyser | RMS error against the true signal |\n|---|---|")
    analyser_gain(effort)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the Bosch model that accuracy.py wrote")
    parser.add_argument("data", type=Path, help="the folder with the public measurements")
    parser.add_argument("--effort", default="normal", help="of the fits that this script makes itself")
    main(**vars(parser.parse_args()))
