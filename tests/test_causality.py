"""On any log, `simulate` gives what the compiled C gives in an ECU, and no output depends on a later input."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import lmssn
from firmware import C_TYPES, MAIN, build_and_run, program_of, run, tool
from random_models import random_lmssn
from test_sampling import write_mdf

DT, SECONDS, TIMEOUT = 0.1, 60, 10
MODEL = replace(random_lmssn([3, 2], n_inputs=3, delays=[0, 2]), dt=DT)


def random_log(random):
    """Each input's period and its samples: jittered, with lost frames, a long silence and some wild values."""
    log = {}
    for signal, period in zip(
        MODEL.inputs, random.permutation([0.01, 0.1, random.choice([0.02, 0.25, 1])]), strict=True
    ):
        time = np.arange(0, SECONDS + period / 2, period)
        time[1:-1] += random.uniform(-0.3, 0.3, len(time) - 2) * period
        start = random.uniform(5, 30) if period != 0.1 else -99
        lost = (random.random(len(time)) < 0.02) | ((time > start) & (time < start + 14 * max(period, DT)))
        lost[[0, -1]] = False
        values = random.uniform(*signal.trained, len(time))
        values[random.integers(len(time))] = 65535
        log[signal.name] = period, time[~lost], values[~lost]
    return log


def saved(log, path):
    if path.suffix == ".mf4":
        return write_mdf(path, **{name: (time, values) for name, (_, time, values) in log.items()})
    rows = pd.concat(pd.DataFrame({"time": time, name: values}) for name, (_, time, values) in log.items())
    rows.sort_values("time", kind="stable").to_csv(path, index=False)
    return path


def as_the_task_reads(log, task):
    """Frames land in a mailbox as they come. A signal that has been silent for too long is passed as invalid."""
    frames = sorted(
        (stamp, name, value) for name, (_, *samples) in log.items() for stamp, value in zip(*samples, strict=True)
    )
    mailbox, calls = {}, []
    for call in range(round(SECONDS / task) + 1):
        now = call * task
        while frames and frames[0][0] <= now + 1e-9:
            stamp, name, value = frames.pop(0)
            mailbox[name] = stamp, value
        late = {name: now - mailbox[name][0] > TIMEOUT * max(period, DT) for name, (period, *_) in log.items()}
        calls.append([np.nan if late[name] else mailbox[name][1] for name in log])
    return np.array(calls)


@pytest.fixture(scope="module", params=[("float32", None), ("int16", None), ("int16", 0.02)], ids=str)
def export(request, tmp_path_factory):
    dtype, task = request.param
    folder = tmp_path_factory.mktemp("export")
    lmssn.export(replace(MODEL, task=task), out=folder, name="m", dtype=dtype, tolerance=0.5)
    build_and_run(folder, MAIN.format(name="m", macro="M", type=C_TYPES[dtype]), tool("cc"))
    return folder, task or DT


@pytest.mark.parametrize("suffix", [".mf4", ".csv"])
def test_simulate_gives_the_bits_of_the_ecu(export, tmp_path, suffix):
    folder, task = export
    program = program_of(folder)
    for seed in range(4):
        log = random_log(np.random.default_rng(seed))
        raw = run([folder / "main"], program.encode(as_the_task_reads(log, task)).tobytes())
        steps = np.frombuffer(raw, [("y", program.dtype, (1,)), ("status", "u4")])
        simulation = lmssn.simulate(folder, saved(log, tmp_path / f"log{suffix}"))
        assert (steps["status"] & 4).any()
        np.testing.assert_array_equal(simulation.outputs, program.decode(steps["y"]))
        np.testing.assert_array_equal(simulation.status, steps["status"])


FUTURES = {
    "other values": lambda values: values[::-1] + 1,
    "far values": lambda values: 1e6 * values,
    "one code": lambda values: np.full_like(values, 65535),
    "two levels": lambda values: np.arange(len(values)) % 2.0,
    "mostly empty": lambda values: np.where(np.arange(len(values)) % 50, np.nan, values),
    "empty": lambda values: np.nan * values,
}


@pytest.mark.parametrize("future", FUTURES)
@pytest.mark.parametrize("options", [{}, {"fill_gaps": True}], ids=str)
def test_the_future_of_an_input_changes_no_earlier_output(tmp_path, future, options):
    for seed, suffix in enumerate([".mf4", ".csv", ".csv"]):
        random = np.random.default_rng([seed, len(future)])
        model, log = replace(MODEL, task=0.02 if seed == 2 else None), random_log(random)
        before = model.simulate(saved(log, tmp_path / f"log{suffix}"), **options)
        for name, (period, time, values) in log.items():
            now = random.uniform(1, SECONDS - 1)
            changed = log | {name: (period, time, np.where(time > now, FUTURES[future](values), values))}
            after = model.simulate(saved(changed, tmp_path / f"log{suffix}"), **options)
            past = before.time <= now
            assert after.time.tolist() == before.time.tolist()
            assert after.outputs[past].tolist() == before.outputs[past].tolist()
            assert after.outputs.tolist() != before.outputs.tolist()
