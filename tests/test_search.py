"""The search, in local processes and on a Dask cluster of this machine."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor

import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import lmssn
from lmssn.budget import workers
from lmssn_codegen import cost
from lmssn_codegen.export.manifest import read_export
from plants import heater
from test_cli import command

pytestmark = pytest.mark.xdist_group("search")
OPTIONS = {"inputs": "power,flow,hum", "outputs": "temperature", "families": "lmssn", "orders": 2, "dtypes": "int16"}
OPTIONS |= {"target": "cortex-m0plus", "max_instructions": 900, "max_flash": 2048, "effort": "quick"}
WORDS = [f"--{name.replace('_', '-')}={value}" for name, value in OPTIONS.items()]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = tmp_path_factory.mktemp("data") / "run.csv"
    heater(1000, seed=1).assign(hum=np.random.default_rng(0).normal(size=1000)).to_csv(path, index=False)
    return path


@pytest.fixture(scope="module")
def local(data, tmp_path_factory):
    return lmssn.search(data, out=tmp_path_factory.mktemp("local"), **OPTIONS)


def trials(folder):
    return {path.name: path.read_bytes() for path in folder.glob("trials/[!.]*.json")}


def finished(folder):
    """Once there are two, the files of the finished trials with their times."""
    for _ in range(3000):
        if len(found := list(folder.glob("trials/????????????.json"))) >= 2:
            return {path: path.stat().st_mtime_ns for path in found}
        time.sleep(0.1)
    raise TimeoutError


def test_the_winner_keeps_the_budget_as_measured(local):
    model, folder = lmssn.load(local.model), local.model.parent
    verification = lmssn.verify(local.export, target="cortex-m0plus", steps=300)
    assert verification.passed and verification.cost.worst_instructions <= 900 and verification.cost.flash <= 2048
    assert "zig" in local.compiler
    assert [each.name for each in model.inputs] == ["power", "flow"]
    assert model.evaluate(heater(2000, seed=2), warmup=50).nrmse["temperature"] < 0.06
    assert read_export(local.export)[0].model_hash == lmssn.info(model).hash
    estimate = cost.estimate(read_export(local.export)[1].program, "cortex-m0plus")
    assert estimate == pytest.approx((local.winner.instructions, local.winner.flash), rel=0.4)

    front = pd.read_csv(folder / "front.csv")
    others = front[~front["winner"]]
    assert others["instructions"].is_monotonic_increasing and others["error"].is_monotonic_decreasing
    assert front[front["winner"]]["measured"].tolist() == [True]
    assert (folder / "front.png").read_bytes().startswith(b"\x89PNG")


def cluster_of(n_workers):
    return LocalCluster(n_workers=n_workers, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)


def test_a_cluster_gives_the_same_trials_even_if_the_only_holder_of_the_data_dies(data, local, tmp_path):
    with cluster_of(1) as cluster, Client(cluster) as client, ThreadPoolExecutor(1) as thread:
        [victim] = client.run(os.getpid).values()
        search = thread.submit(lmssn.search, data, out=tmp_path, scheduler=cluster.scheduler_address, **OPTIONS)
        finished(tmp_path)
        os.kill(victim, signal.SIGKILL)  # its nanny starts an empty one
        assert search.result().winner == local.winner
        assert victim not in client.run(os.getpid).values()
    assert not search.result().warnings
    assert trials(tmp_path) == trials(local.model.parent)


def test_the_time_limit_ends_the_wait_for_a_cluster(data, tmp_path):
    with cluster_of(0) as cluster, pytest.raises(lmssn.InputError, match="no worker within the time limit"):
        lmssn.search(data, out=tmp_path, scheduler=cluster.scheduler_address, time_limit=1, **OPTIONS)


def test_a_search_that_lost_trials_says_so(data, local, tmp_path, monkeypatch, caplog):
    shutil.copytree(local.model.parent / "trials", tmp_path / "trials")
    for entry in tmp_path.glob("trials/????????????.json"):
        if not json.loads(entry.read_text())["result"]["trial"]["screening"]:
            entry.unlink()

    def cancelled(*_):
        future = Future()
        future.set_exception(CancelledError())
        return future

    monkeypatch.setattr(workers.Local, "submit", cancelled)
    found = lmssn.search(data, out=tmp_path, **OPTIONS)
    assert found.lost and set(found.lost) == found.failures.keys()
    assert "trials were lost" in caplog.text
    assert "only a screening model" in caplog.text


def test_a_killed_search_leaves_no_worker_and_resumes(data, local, tmp_path):
    line = ["search", str(data), "--out", str(tmp_path), *WORDS]
    process = subprocess.Popen([sys.executable, "-m", "lmssn", *line])
    before = finished(tmp_path)
    children = psutil.Process(process.pid).children(recursive=True)
    process.kill()
    process.wait()
    left = psutil.wait_procs(children, timeout=5)[1]
    assert children and all(child.status() == psutil.STATUS_ZOMBIE for child in left)
    assert not (tmp_path / "model.json").exists()
    assert "within the budget" in command(line)
    assert before.items() <= finished(tmp_path).items()
    assert trials(tmp_path) == trials(local.model.parent)


def test_a_crash_costs_one_trial():
    with workers.started(7, None, 1) as running:
        assert running.submit(os._exit).exception() is not None
        assert running.submit(pow, 2).result() == 49


def test_failed_trials_and_a_budget_that_nothing_keeps(tmp_path, caplog):
    options = {"inputs": "power", "outputs": "temperature", "families": "lmssn", "orders": "32,1", "dtypes": "float32"}
    with pytest.raises(lmssn.CheckError, match=r"the cheapest needs about \d+ instructions"):
        lmssn.search(heater(600, seed=1), out=tmp_path, max_instructions=5, **options)
    assert "the trial lmssn, order 32 failed" in caplog.text
    assert (tmp_path / "front.csv").exists() and not (tmp_path / "model.json").exists()


@pytest.mark.parametrize(
    "option, message",
    [("--target=host", "target"), ("--families=tree", "families"), ("--name=9", "letter"), ("--cc=nope", "compiler")],
)
def test_bad_requests_are_refused_before_any_trial(data, tmp_path, option, message):
    assert message in command(["search", str(data), "--out", str(tmp_path), *WORDS, option], 2)
    assert not list(tmp_path.iterdir())


def test_validation_records_without_measurements_are_refused(data, tmp_path):
    empty = pd.read_csv(data).assign(**{"temperature [°C]": lambda table: table.iloc[:20, 3]})
    with pytest.raises(lmssn.InputError, match="no measured output is left"):
        lmssn.search(data, validation=empty, out=tmp_path, **OPTIONS)
