"""The demo, and then the manual's commands as a user types them."""

import re
import runpy
import subprocess
import sys
from pathlib import Path

import pandas as pd

import lmssn
from lmssn import diesel
from test_cli import command

DOCS = Path(__file__).parents[1] / "docs"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(), re.DOTALL)


def test_the_demo_the_tutorial_and_the_api_page(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    printed = subprocess.run([sys.executable, "-m", "lmssn", "demo"], capture_output=True, text=True, check=True).stdout
    assert "simulated" in printed
    assert printed.count("equal to the bit") == 2
    assert "meets the specification" in printed
    assert lmssn.evaluate("demo/model.json", "demo/simulated_test.csv", warmup=50).nrmse["nox"] < 0.05

    test = pd.read_csv("demo/simulated_test.csv")[300:]
    shipped = lmssn.simulate("demo/export_int16", "demo/simulated_test.csv").to_frame()[300:]
    stopped = test["speed [1/min]"] <= 400
    assert stopped.any()
    assert (shipped.nox[stopped] == 0).all()
    assert (shipped.status[stopped] & 64).all()
    true = test[diesel.TRUE_OUTPUT][~stopped]
    assert (shipped.nox - true).std() < (test[diesel.OUTPUT] - true).std() / 3

    for line in "".join(blocks("tutorial.md", "sh") + blocks("test-signals.md", "sh")).replace("\\\n", "").splitlines():
        command(line.removeprefix("lmssn "))
    assert "reference bits on host, cortex-m0plus" in Path("nox.html").read_text()
    Path("api.py").write_text(blocks("api.md", "python")[0])
    assert runpy.run_path("api.py")["run"].outputs.shape == (5000, 1)
