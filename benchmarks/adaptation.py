"""Adapt a Bosch NOx model to an engine that has aged, beside a fitted gain and offset. See docs/benchmarks.md.

The ageing is simulated: the recorded NOx is changed by a formula. Each record in turn gives the drive, and the others
the score.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import lmssn

WARMUP = 100
RECORDS = {"test": range(53, 59), "validation": (18, 38, 19, 39)}
CHANGES = {  # the minutes of the drive, and the new NOx from the old one and the load; all are standardised
    "scaled and shifted": (4, lambda nox, load: 1.3 * nox + 0.4),
    "curved": (15, lambda nox, load: 1.1 * nox + 0.08 * nox**2 + 0.2),
    "by load": (15, lambda nox, load: (nox + 1) * (1.1 + 0.2 * np.tanh(load)) - 1),
}


def read(data, number):
    values = np.loadtxt(data / f"bosch_engine/gengine1/raw_{number:06}_measurement_000000.csv", delimiter=",")
    return values[:, :5], values[:, 9]


def free_run(model, record):
    return model.simulate(record[0]).outputs[WARMUP:, 0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public measurements")
    parser.add_argument("model", type=Path, help="of the case bosch in accuracy.py")
    parser.add_argument("--records", choices=RECORDS, default="test")
    parser.add_argument("--like", action="store_true", help="also export each result like its parent, in int16")
    arguments = parser.parse_args()
    parent = lmssn.load(arguments.model)
    originals = {number: read(arguments.data, number) for number in RECORDS[arguments.records]}
    work = tempfile.TemporaryDirectory()
    if arguments.like:
        lmssn.export(parent, out=f"{work.name}/parent", dtype="int16", calibratable=True)

    print("| Change | Drive | Parent | Gain and offset | Adapted | Ratio | Flagged | By |\n" + "|---" * 8 + "|")
    for name, (minutes, changed) in CHANGES.items():
        records = {number: (u, changed(nox, u[:, 1])) for number, (u, nox) in originals.items()}
        for number, (u, nox) in records.items():
            drive = u[: 600 * minutes], nox[: 600 * minutes]
            others = [record for other, record in records.items() if other != number]
            adapted = lmssn.fit(drive, resume=parent, max_splits=0)
            if arguments.like:
                lmssn.export(adapted, out=f"{work.name}/adapted", like=f"{work.name}/parent")
            gain, offset = np.polyfit(free_run(parent, drive), drive[1][WARMUP:], 1)
            measured = np.concatenate([nox[WARMUP:] for _, nox in others])
            before, after = (np.concatenate([free_run(model, each) for each in others]) for model in (parent, adapted))
            errors = [np.sqrt(np.mean((each - measured) ** 2)) for each in (before, gain * before + offset, after)]
            cells = [name, number, *(f"{error:.3f}" for error in errors), f"{errors[2] / errors[1]:.2f}"]
            cells += [f"{adapted.evaluate(others).flagged:.1%}", adapted.provenance["adaptation"]["change"]]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)
    work.cleanup()


if __name__ == "__main__":
    main()
