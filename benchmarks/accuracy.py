"""Error, size and time over seeds, on public and simulated cases, beside jax-sysid, PyTorch and deepSI."""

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
from cases import CASES, GROUPS
from lmssn_train.data.section import Section
from lmssn_train.optimise.adam import Schedule
from lmssn_train.optimise.minibatch import adam_rounds, encoded_error
from lmssn_train.optimise.windows import Windows

PEERS = {
    "jax-sysid": ("jax-sysid", "jax_sysid_fit.py"),
    "PyTorch GRU": ("pytorch", "pytorch_fit.py", "gru"),
    "PyTorch LSTM": ("pytorch", "pytorch_fit.py", "lstm"),
    "deepSI": ("pytorch", "deepsi_fit.py"),
}
USUAL_PEERS, LEAST_PEER_SECONDS = ("jax-sysid", "PyTorch GRU", "PyTorch LSTM"), 20


def ours(case, out, seed):
    """The error of each test, the parameters, and the seconds and CPU seconds of the whole command."""
    options = {"inputs": case.inputs, "outputs": case.outputs, "order": case.order, "out": out, **case.options}
    words = [f"--{name}" if value is True else f"--{name}={value}" for name, value in options.items() if value]
    words += [f"--seed={seed}"]
    words += [f"--validation={file}" for file in case.validation]
    began, used = time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    done = subprocess.run(
        [sys.executable, "-m", "lmssn", "fit", "--quiet", *case.training, *words], capture_output=True
    )
    seconds, cpu = time.monotonic() - began, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - used
    if done.returncode:
        raise SystemExit(done.stderr.decode())
    model = lmssn.load(out)
    scores = [model.evaluate(files, warmup=case.warmup, map=case.test_columns) for files in case.tests.values()]
    return [*(case.scale * max(score.rmse.values()) for score in scores), model.parameters, seconds, cpu]


def adam_speed(case, model):
    """Steps per CPU second, on the case's sections and batches. The first round compiles, and is not timed."""
    samples = lmssn.read(case.training[0], f"{case.inputs},{case.outputs}").to_numpy()[:, -2:]
    length = case.options["sequence"]
    windows = Windows.overlapping([Section.of(*np.hsplit(samples / samples.std(axis=0), 2))], model.window, length)

    def loss(parameters, windows, batch, _):
        return encoded_error(model, parameters, windows, batch, length), None

    schedule = Schedule(2000, case.options["learning-rate"], np.inf, rounds=10)
    sizes = {"count": len(windows.first), "batch": case.options["batch"]}
    times = [time.process_time() for _ in adam_rounds(loss, model.parameters, windows, schedule, **sizes, seed=0)]
    return f"{schedule.steps_per_round / np.diff(times).mean():.0f} steps per CPU second"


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


def figures(values):
    return " / ".join(f"{value:.4g}" for value in values)


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public measurements")
    parser.add_argument("--case", action="append", choices=[*GROUPS, *CASES], help="by default, all")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--tools", choices=["all", "lmssn", "peers"], default="all")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for models and environments")
    arguments = parser.parse_args()
    (work := arguments.work).mkdir(parents=True, exist_ok=True)
    u = np.random.default_rng(0).normal(size=300)
    lmssn.fit((u, np.tanh(np.roll(u, 1))), order=1, max_splits=1)  # fills the kernel cache

    row("Case", "Tool", "Target", "Median test RMSE", "Best", "Worst", "Parameters", "Seconds")
    row(*["---"] * 8)
    for name in (name for chosen in arguments.case or CASES for name in GROUPS.get(chosen, [chosen])):
        case = CASES[name](arguments.data, work, 0)
        if arguments.tools != "peers":
            runs = [
                ours(CASES[name](arguments.data, work, seed), work / f"{name}-{seed}.json", seed)
                for seed in range(arguments.seeds)
            ]
            *errors, parameters, seconds, cpu = np.transpose(runs)
            spread = (figures(map(statistic, errors)) for statistic in (np.median, min, max))
            cost = (
                f"{min(parameters):.0f} to {max(parameters):.0f}",
                f"{np.median(seconds):.1f} ({np.median(cpu):.0f} CPU)",
            )
            row(f"{name} {case.unit}".strip(), "lmssn", figures(case.targets), *spread, *cost)
            if "deepSI" in case.peers:
                row(
                    name, "lmssn, Adam alone", *[""] * 5, adam_speed(case, lmssn.load(work / f"{name}-0.json").dynamics)
                )
        usual = dict.fromkeys(USUAL_PEERS, max(case.seconds, LEAST_PEER_SECONDS)) if case.seconds and case.order else {}
        for tool, seconds in (case.peers if case.options else usual).items() if arguments.tools != "lmssn" else ():
            errors, size, taken = peer(tool, CASES[name](arguments.data, work, 0), seconds, work)
            row(name, tool, "", figures(errors), "", "", size, taken)


if __name__ == "__main__":
    main()
