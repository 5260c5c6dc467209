"""Time and memory on large simulated data: training, reading and the report. See docs/benchmarks.md."""

import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from asammdf import MDF, Signal

import lmssn
from lmssn_train.data.section import Section
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.simulators import simulator_of
from measuring import peak_megabytes, timed
from random_models import random_lmssn

PLANT = random_lmssn([4, 3, 2], seed=3)


def recording(samples):
    inputs = PLANT.typical_inputs(samples)
    noise = np.random.default_rng(0).normal(0, 0.01 * PLANT.outputs[0].scale, (samples, 1))
    return inputs, PLANT.simulate(inputs).outputs + noise


def one_iteration(samples):
    """The normal equations of a model with 333 parameters."""
    simulator, random = simulator_of(random_lmssn([7, 7, 6]).dynamics), np.random.default_rng(0)
    sections = [Section.of(*np.hsplit(random.normal(size=(samples // 4, 7)), [6])) for _ in range(4)]
    with Workers.started() as workers:
        objective = Objective(sections, workers)
        return min(timed(objective.normal_equations, simulator, np.zeros((4, 2))) for _ in range(3))


def fit(path):
    return timed(lmssn.fit, path, inputs="1,2,3,4,5,6", outputs="7", order=2)


def report(path):
    return timed(lmssn.report, PLANT, np.load(path), out=path.with_name("report.html"))


def read(path, columns):
    return min(timed(lmssn.read, path, columns) for _ in range(3))


def read_with_pandas(path):
    return min(timed(pd.read_csv, path) for _ in range(3))


def _with_peak(job, arguments):
    return job(*arguments), peak_megabytes()


def measure(label, job, *arguments):
    """In a process of its own, so that the peak memory is this job's."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        seconds, megabytes = pool.submit(_with_peak, job, arguments).result()
    print(f"| {label} | {seconds:.3g} | {megabytes} |", flush=True)


def main(folder):
    print("| Job | Seconds | Peak memory [MB] |\n|---|---|---|")
    for samples in (100_000, 1_000_000):
        np.save(folder / "run.npy", np.hstack(recording(samples)))
        measure(f"one iteration on {samples:,} samples", one_iteration, samples)
        measure(f"`fit` on {samples:,} samples, 6 inputs", fit, folder / "run.npy")
    measure("`report` on 1,000,000 samples", report, folder / "run.npy")

    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(1_000_000, 20)).round(6)).add_prefix("c")
    table.assign(c0=np.arange(len(table)) / 100).rename(columns={"c0": "time"}).to_csv(folder / "a.csv", index=False)
    measure("`read` a CSV of 1,000,000 x 20", read, folder / "a.csv", None)
    measure("the same with pandas", read_with_pandas, folder / "a.csv")
    with MDF() as file:
        for group in range(10):
            clock = np.arange(500_000) / 100
            file.append([Signal(random.normal(size=len(clock)), clock, name=f"g{group}c{i}") for i in range(25)])
        file.save(folder / "a.mf4")
    measure("`read` 5 of 250 channels from an MDF file of 1 GB", read, folder / "a.mf4", "g0c0,g0c9,g3c1,g7c2,g9c24")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
