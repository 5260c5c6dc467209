"""Error, size and time on the public benchmarks, beside jax-sysid, PyTorch and deepSI. See docs/benchmarks.md."""

import argparse
import pickle
import resource
import subprocess
import sys
import time
from pathlib import Path

import numpy as np

import environments
import lmssn
from cases import CASES
from lmssn_train.data.section import Section
from lmssn_train.identify.encoders.sections import Joined, usable_starts
from lmssn_train.identify.encoders.truncated import adam, truncated_error
from lmssn_train.optimise.schedule import Schedule

PEERS = {
    "jax-sysid": ("jax-sysid", "jax_sysid_fit.py"),
    "PyTorch GRU": ("pytorch", "pytorch_fit.py", "gru"),
    "PyTorch LSTM": ("pytorch", "pytorch_fit.py", "lstm"),
    "deepSI": ("pytorch", "deepsi_fit.py"),
}
USUAL_PEERS, LEAST_PEER_SECONDS = ("jax-sysid", "PyTorch GRU", "PyTorch LSTM"), 20


def ours(case, out, seed):
    """Times the whole command."""
    options = {"inputs": case.inputs, "outputs": case.outputs, "order": case.order, "out": out, **case.options}
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    words += [f"--seed={seed}"]
    words += [f"--validation={file}" for file in case.validation]
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(
        [sys.executable, "-m", "lmssn", "fit", "--quiet", *case.training, *words], check=True, stdout=subprocess.DEVNULL
    )
    seconds, cpu = time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    model = lmssn.load(out)
    scores = [model.evaluate(files, warmup=case.warmup, map=case.test_columns) for files in case.tests.values()]
    return (
        [case.scale * max(score.rmse.values()) for score in scores],
        model.parameters,
        f"{seconds:.1f} ({cpu:.0f} CPU)",
    )


def adam_speed(case, model):
    """Steps per CPU second, on the case's sections and batches. The first round compiles, and is not timed."""
    samples = lmssn.read(case.training[0], f"{case.inputs},{case.outputs}").to_numpy()[:, -2:]
    records, length = [Section.of(*np.hsplit(samples / samples.std(axis=0), 2))], case.options["sequence"]
    error, starts = truncated_error(model, length), usable_starts(records, model.window, length)
    schedule = Schedule(2000, case.options["learning-rate"], np.inf, rounds=10)
    rounds = adam(error, model.parameters, Joined.of(records), starts, schedule, case.options["batch"], 0)
    times = [time.process_time() for _ in rounds]
    return f"{schedule.steps / np.diff(times).mean():.0f} steps per CPU second"


def peer(name, case, seconds, work):
    """The peer gets standardised records. Without validation records, the last fifth of the training data is one."""
    columns = f"{case.inputs},{case.outputs}"
    test_columns = ",".join(case.test_columns.get(each, each) for each in columns.split(","))

    def read(files, columns):
        return [lmssn.read(file, columns).drop(columns="time", errors="ignore").to_numpy() for file in files]

    training, validation = read(case.training, columns), read(case.validation, columns)
    tests = [read(files, test_columns) for files in case.tests.values()]
    mean, scale = np.vstack(training).mean(axis=0), np.vstack(training).std(axis=0)
    if not validation and name != "jax-sysid":
        training, validation = ([part] for part in np.split(training[0], [len(training[0]) * 4 // 5]))
    parts = {"training": training, "validation": validation, "tests": [record for test in tests for record in test]}
    data = {key: [np.hsplit((each - mean) / scale, [-1]) for each in records] for key, records in parts.items()}
    (work / "data.pickle").write_bytes(pickle.dumps(data | {"warmup": case.warmup, "order": case.order}))

    environment, script, *arguments = PEERS[name]
    command = [environments.programs(work, environment) / "python", Path(__file__).with_name("peers") / script]
    files = work / "data.pickle", work / "result.pickle"
    subprocess.run([*command, *arguments, str(seconds), *files], check=True, capture_output=True)
    simulated, size, taken, *notes = pickle.loads(files[1].read_bytes())
    runs = (np.ravel(run) * scale[-1] + mean[-1] for run in simulated)
    errors = [np.concatenate([(record[:, -1] - next(runs))[case.warmup :] for record in test]) for test in tests]
    return [case.scale * np.sqrt(np.mean(each**2)) for each in errors], size, "; ".join([f"{taken:.0f}", *notes])


def row(case, tool, errors, size, seconds):
    print(f"| {case} | {tool} | {' / '.join(f'{error:.4g}' for error in errors)} | {size} | {seconds} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public measurements")
    parser.add_argument("--case", action="append", choices=CASES, help="by default, all")
    parser.add_argument("--tools", choices=["all", "lmssn", "peers"], default="all")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for models and environments")
    arguments = parser.parse_args()
    (work := arguments.work).mkdir(parents=True, exist_ok=True)
    u = np.random.default_rng(0).normal(size=300)
    lmssn.fit((u, np.tanh(np.roll(u, 1))), order=1, max_splits=1)  # fills the kernel cache

    print("| Case | Tool | Test RMSE | Parameters | Seconds |\n|---|---|---|---|---|")
    for name in arguments.case or CASES:
        case = CASES[name](arguments.data, work)
        row(f"{name} {case.unit}".strip(), "target", case.targets, "", case.seconds or "")
        if arguments.tools != "peers":
            for seed in range(case.seeds):
                row("", "lmssn" + f", seed {seed}" * (case.seeds > 1), *ours(case, work / f"{name}.json", seed))
            if "deepSI" in case.peers:
                row("", "lmssn, Adam alone", [], "", adam_speed(case, lmssn.load(work / f"{name}.json").dynamics))
        usual = {} if case.options else dict.fromkeys(USUAL_PEERS, max(case.seconds, LEAST_PEER_SECONDS))
        for tool, seconds in (usual | case.peers).items():
            if arguments.tools != "lmssn":
                row("", tool, *peer(tool, case, seconds, work))


if __name__ == "__main__":
    main()
