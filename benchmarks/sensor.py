"""A virtual NOx sensor as it ships: behind an analyser on the simulated engine, and on a road trip with stops."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import lmssn
from lmssn import diesel
from lmssn_codegen.ir.program import Status

WARMUP = 300
ROAD_SPLIT, RUNNING_ROWS = 3000, 20  # test rows have the engine running for the last 10 s
MASS_PER_MINUTE = {"nox": {"integral": {"weight": "exhaust", "window": 60, "relative": 0.2, "share": 0.9}}}


def rms(errors):
    return float(np.sqrt(np.nanmean(np.square(errors))))


def behind_an_analyser(seed, effort, folder):
    """The RMS error against the true signal, in mg/s."""
    training, test = diesel.start_stop_run(15_000, seed=2 * seed + 1), diesel.start_stop_run(5_000, seed=2 * seed + 2)
    times = diesel.ANALYSER.dead_time, diesel.ANALYSER.time_constant
    errors = {}
    for name, analyser in {"with --analyser": {"nox": times}, "without": None}.items():
        options = {"enable": "speed>400", "analyser": analyser, "effort": effort, "seed": seed}
        model = lmssn.fit(training, inputs=diesel.INPUTS, outputs="nox", **options)
        lmssn.export(model, training, out=folder, dtype="int16")
        run = lmssn.simulate(folder, test)
        enabled = run.status & Status.NOT_ENABLED == 0
        errors[name] = rms(np.where(enabled, run.outputs[:, 0] - test[diesel.TRUE_OUTPUT], np.nan)[WARMUP:])
    return errors | {"ratio": errors["with --analyser"] / errors["without"]}


def on_the_road(data, seed, effort, folder):
    """RMS errors in ppm. The car's own estimate gets the delay that suits it best."""
    file = data / "tdi_road/tdi_2025.csv"
    training = f"{file}[0:{ROAD_SPLIT}]"
    inputs = "speed,torque,fuel,exhaust"
    model = lmssn.fit(training, inputs=inputs, outputs="nox", enable="speed>400", effort=effort, seed=seed)
    lmssn.export(model, training, out=folder, dtype="int32", substitute={"nox": -1})
    trip = pd.read_csv(file)
    run = lmssn.simulate(folder, file)
    stopped = trip["speed [rpm]"] <= 400
    tested = (stopped.rolling(RUNNING_ROWS).sum() == 0) & (trip.index >= ROAD_SPLIT)
    measured = trip["nox [ppm]"].where(tested)
    own = min(rms(trip["ecu_model_nox [ppm]"].shift(delay) - measured) for delay in range(RUNNING_ROWS))
    error = rms(run.outputs[:, 0] - measured)
    masses = lmssn.evaluate(folder, f"{file}[{ROAD_SPLIT}:]", require=MASS_PER_MINUTE, against="ecu_model_nox")
    return {
        "export": error,
        "the car's own": own,
        "ratio": error / own,
        "share of stopped rows with the substitute": np.mean(run.outputs[stopped, 0] == -1),
        "share of minutes within 20 %": masses.requirements[0].value,
        "the same for the car's own": masses.against[0].requirements[0].value,
    }


def show(title, results):
    print(title, pd.DataFrame(results).agg(["median", "min", "max"]).T.round(3), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder with the public measurements")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--effort", default="normal")
    arguments = parser.parse_args()
    seeds = range(arguments.seeds)
    with tempfile.TemporaryDirectory() as scratch:
        show("Simulated engine", [behind_an_analyser(seed, arguments.effort, scratch) for seed in seeds])
        if arguments.data:
            show("Road trip 2025", [on_the_road(arguments.data, seed, arguments.effort, scratch) for seed in seeds])
