"""Time and peak memory of each verb for each family, on a small and a large simulated recording."""

import argparse
import logging
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import lmssn
from lmssn_train.families import FAMILIES
from measuring import LMSSN, called, commanded

SIZES = {"small": (1, 1000, 1, 1), "large": (200, 5000, 10, 3)}  # records, samples in each, inputs, outputs
NETWORK = Path(__file__).parents[1] / "tests/exported/pytorch_GRU_2_sequence.onnx"


def recording(seed, samples, inputs, outputs):
    """Each output is a resonance behind a saturating mix of the inputs, times a gain that a slow lag moves."""
    plant, random = np.random.default_rng(0), np.random.default_rng(seed)
    u = lmssn.excite(kind="aprbs", samples=samples, seed=seed, range={f"u{i}": (-1, 1) for i in range(inputs)})
    mixes = plant.uniform(1, 2, shape := (2, inputs, outputs)) * plant.choice([-1, 1], shape) / np.sqrt(inputs)
    drive, gain = u.inputs @ mixes
    y = lfilter([0, 0.1], [1, -1.7, 0.8], np.tanh(drive), axis=0) * (2 + lfilter([0.05], [1, -0.95], gain, axis=0))
    signals = pd.DataFrame(u.inputs).add_prefix("u"), pd.DataFrame(y + random.normal(0, 0.02, y.shape)).add_prefix("y")
    return pd.concat(signals, axis=1).assign(time=np.arange(samples) / 100)


def written(folder, records, samples, inputs, outputs):
    """The training files, one test file as long as all of them, and the columns."""
    folder.mkdir(parents=True, exist_ok=True)
    files, test = [folder / f"run{number}.parquet" for number in range(records)], folder / "test.parquet"
    for seed, (file, length) in enumerate([(test, records * samples), *((file, samples) for file in files)]):
        recording(seed, length, inputs, outputs).to_parquet(file)
    names = (",".join(f"{side}{i}" for i in range(count)) for side, count in (("u", inputs), ("y", outputs)))
    return files, test, dict(zip(("inputs", "outputs"), names, strict=True))


def cell(interface, verb, *arguments, **options):
    try:
        if interface == "python":
            seconds, megabytes = called(
                getattr(lmssn, {"import": "import_onnx"}.get(verb, verb)), *arguments, **options
            )
        else:
            words = [word for each in arguments for word in (each if isinstance(each, list) else [each])]
            words += [f"--{name.replace('_', '-')}={value}" for name, value in options.items() if value is not None]
            seconds, megabytes = commanded(*LMSSN, verb, "--quiet", *words)
    except (lmssn.InputError, lmssn.CheckError, subprocess.CalledProcessError):
        return "refused"
    return f"{seconds:.2g} s, {megabytes}" if seconds < 10 else f"{seconds:.0f} s, {megabytes}"


def of_a_family(interface, family, folder, files, test, columns, time_limit):
    model, out = folder / f"{family}.json", folder / family
    yield cell(interface, "fit", files, **columns, model=family, time_limit=time_limit, out=model)
    yield cell(interface, "info", model)
    yield cell(interface, "simulate", model, test, out=folder / "simulated.csv")
    yield cell(interface, "evaluate", model, files, warmup=50)
    yield cell(interface, "export", model, files, out=out / "float32")
    yield cell(interface, "export", model, files, out=out / "int16", dtype="int16")
    yield cell(interface, "verify", out / "float32", files)
    yield cell(interface, "report", model, files, out=folder / "report.html")
    yield f"{max(lmssn.evaluate(model, test, warmup=50).nrmse.values()):.3f}"


def of_no_family(interface, folder, files, test, columns, time_limit, samples):
    model, inputs = folder / "lmssn.json", columns["inputs"].split(",")
    yield cell(interface, "info", test)
    yield cell(interface, "select", model, parameters=10**6, out=folder / "selected.json")
    yield cell(interface, "excite", model, samples=samples, kind="aprbs", out=folder / "signal.csv")
    yield cell(interface, "excite", model, samples=samples, out=folder / "signal.csv")
    yield cell(interface, "import", NETWORK, *[files] * (len(inputs) > 2), inputs="u0,u1,u2", out=folder / "net.json")
    for stale in folder.glob("search/trials/*"):
        stale.unlink()
    yield cell(interface, "search", files, **columns, time_limit=time_limit and 2 * time_limit, out=folder / "search")


def row(*cells):
    print("| " + " | ".join(cells) + " |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", action="append", choices=SIZES)
    parser.add_argument("--family", action="append", choices=[*FAMILIES, "none"])
    parser.add_argument("--interface", action="append", choices=["command", "python"])
    parser.add_argument("--time-limit", type=float, default=20, help="of a fit to the large recording")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"))
    asked = parser.parse_args()
    logging.getLogger("lmssn").setLevel("ERROR")
    families, interfaces = asked.family or [*FAMILIES, "none"], asked.interface or ["command", "python"]
    for size in asked.size or SIZES:
        folder, time_limit = asked.work / size, asked.time_limit if size == "large" else None
        data = (folder, *written(folder, *SIZES[size]), time_limit)
        print(f"\n{size}: seconds, and peak memory in MB\n")
        row(
            "Family", "From", "fit", "info", "simulate", "evaluate", "export", "int16", "verify", "report", "Test NRMSE"
        )
        row(*["---"] * 11)
        for family, interface in ((f, i) for f in families if f != "none" for i in interfaces):
            row(family, interface, *of_a_family(interface, family, *data))
        if "none" in families:
            print()
            row("From", "info on data", "select", "excite", "excite with a model", "import", "search")
            row(*["---"] * 7)
            for interface in interfaces:
                row(interface, *of_no_family(interface, *data, SIZES[size][0] * SIZES[size][1]))


if __name__ == "__main__":
    main()
