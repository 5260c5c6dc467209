"""The command line, run in this process."""

import inspect
import json
import os
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import lmssn
from lmssn.cli import app
from lmssn.verbs import PYTHON_NAMES, SUMMARIES
from plants import heater


def command(line, status=0):
    result = CliRunner().invoke(app, line, catch_exceptions=False)
    assert result.exit_code == status, result.output
    return json.loads(result.stdout) if "--json" in line else result.output


@pytest.fixture
def folder(tmp_path, monkeypatch, fitted):
    monkeypatch.chdir(tmp_path)
    heater(1500, seed=2).to_csv("run.csv", index=False)
    fitted.save("model.json")
    return tmp_path


def test_from_a_file_to_verified_c(folder):
    fit = "fit run.csv[0:1000] --validation run.csv[1000:] --inputs power,flow --outputs temperature --out m.json"
    parameters = command(f"{fit} --order 2 --effort quick --max-splits 2 --delays none --json")["parameters"]
    assert command("info m.json --json")["parameters"] == parameters
    assert "sample time 0.1 s" in command("info m.json")
    assert "kg/min" in command("info run.csv")
    assert command("evaluate m.json run.csv --warmup 50 --json")["nrmse"]["temperature"] < 0.05
    assert "RMSE" in command("evaluate m.json run.csv run.csv")
    assert command("select m.json --parameters 15 --out small.json --json")["model"] == "linear"
    assert "Proved" in command(
        "export m.json run.csv --out c --dtype int16 --lsb power=0.001 --output-range temperature=0:"
    )
    assert command("verify c run.csv --steps 100 --json")["passed"]
    assert "not cycles" in command("verify c --steps 20 --target rv32")
    (folder / "c/m.onnx").write_bytes(b"")
    assert "NOT PASSED" in command("verify c --steps 100", status=1)


def test_simulate_reads_no_output_past_the_warm_up(folder):
    command("simulate model.json run.csv --out all.csv --warmup 50")
    data = pd.read_csv("run.csv", dtype=str)
    data.iloc[50:, -1] = np.nan
    data.to_csv("start.csv", index=False)
    data.iloc[:, :-1].to_csv("inputs.csv", index=False)
    command("simulate model.json start.csv --out start_only.csv --warmup 50")
    assert (folder / "all.csv").read_bytes() == (folder / "start_only.csv").read_bytes()
    command("simulate model.json inputs.csv --out free.csv")
    free = pd.read_csv("free.csv", converters={"temperature": float})
    assert list(free) == ["time", "temperature", "status"]
    assert free["temperature"].tolist() == lmssn.simulate("model.json", "inputs.csv").outputs[:, 0].tolist()


def test_columns_without_a_header_go_by_number(folder):
    pd.read_csv("run.csv").iloc[:, 1:].to_csv("bare.csv", index=False, header=False)
    info = command("fit bare.csv --inputs heat=1,2 --outputs 3 --model linear --out m.json --json")
    assert ([each["name"] for each in info["inputs"] + info["outputs"]], info["dt"]) == (["heat", "u2", "y1"], None)
    assert command("evaluate m.json bare.csv --json")["nrmse"]["y1"] < 0.4
    assert "sample time is unknown" in command("export m.json --out c")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit run.csv --inputs powr --outputs temperature --out m.json", "did you mean 'power'"),
        ("fit run.csv --inputs power --outputs power --out m.json", "chosen twice"),
        ("fit run.csv --inputs power --outputs flow --out run.csv", "also an input"),
        ("fit run.csv --inputs power --outputs flow --out m.json --model cubic", "model"),
        ("fit run.csv --inputs power --outputs flow --out m.json --config run.csv", "not valid TOML"),
        ("fit none.csv --inputs power --outputs flow --out m.json", "no such file"),
        ("simulate model.json run.csv[0:50] --out run.csv", "also an input"),
        ("simulate model.json run.csv --out model.json", "also an input"),
        ("simulate model.json run.csv --out o.csv --map flow", "NAME=VALUE"),
        ("evaluate run.csv run.csv", "no model file"),
        ("evaluate model.json run.csv --warmup 5000", "left to score"),
        ("export model.json --out run.csv", "cannot write"),
        ("verify .", "not an lmssn export"),
    ],
)
def test_bad_input_gives_one_line_and_status_2(folder, line, message):
    before = {path: path.read_bytes() for path in folder.iterdir()}
    printed = command(line, status=2)
    assert message in printed
    assert printed.count("\n") == 1
    assert message in command(f"{line} --json", status=2)["error"]
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_full_disk_leaves_the_earlier_file(folder, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (folder / "out.csv").write_text("earlier")
    monkeypatch.setattr(os, "fsync", full)
    assert "No space left" in command("simulate model.json run.csv --out out.csv", status=2)
    assert sorted(path.name for path in folder.iterdir()) == ["model.json", "out.csv", "run.csv"]
    assert (folder / "out.csv").read_text() == "earlier"


def test_a_name_cannot_become_a_formula(folder, fitted):
    renamed = replace(fitted.outputs[0], name='=HYPERLINK("x",1)')
    replace(fitted, outputs=(renamed,), never_negative=()).save("model.json")
    command("simulate model.json run.csv --out out.csv")
    assert list(pd.read_csv("out.csv"))[1] == '\'=HYPERLINK("x",1)'


JOB = """
warmup = 50

[fit]
data = "run.csv[0:1000]"
inputs = ["power", "flow"]
outputs = "temperature"
model = "linear"
order = 2
out = "job.json"

[evaluate]
data = ["run.csv[1000:]"]

[export]
dtype = "int16"
output-range = { temperature = [0, 500] }
out = "c"

[verify]
steps = 100

[require.temperature]
range = [0, 500]
"""


def test_a_job_replays_from_any_folder(folder, monkeypatch):
    (folder / "job.toml").write_text(JOB)
    (folder / "elsewhere").mkdir()
    monkeypatch.chdir("elsewhere")
    assert command("fit --config ../job.toml --json")["model"] == "linear"
    expected = lmssn.evaluate("../job.json", "../run.csv[1000:]", warmup=50).rmse
    assert command("evaluate --config ../job.toml --json")["rmse"] == expected
    assert command("evaluate --config ../job.toml --warmup 0 --json")["rmse"] != expected
    assert command("export --config ../job.toml --json")["output_range"] == {"temperature": [0, 500]}
    assert command("verify --config ../job.toml --json")["passed"]
    (folder / "job.toml").write_text(JOB + "rmse = 1e-6")
    assert not command("evaluate --config ../job.toml --json", status=1)["passed"]
    assert not list((folder / "elsewhere").iterdir())


def test_a_file_without_tables_holds_the_options_of_one_verb(folder):
    (folder / "flat.toml").write_text('inputs = "power,flow"\noutputs = "temperature"\nmodel = "linear"\norder = 1')
    assert command("fit run.csv --config flat.toml --order 2 --out m.json --json")["order"] == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("order = 2\n" + JOB, "order is no verb"),
        (JOB + "[exprot]", "exprot is no verb"),
        (JOB.replace("order", "ordre"), "ordre: there is no such option"),
        (JOB.replace("job.json", "job.toml"), "also an input"),
        ("[export]", "--out is required"),
    ],
)
def test_a_faulty_job_is_refused(folder, text, message):
    (folder / "job.toml").write_text(text)
    assert message in command("fit --config job.toml", status=2)


@pytest.mark.parametrize("verb", SUMMARIES)
def test_python_and_the_command_line_show_the_same_options(verb):
    function = getattr(lmssn, PYTHON_NAMES.get(verb, verb))
    parameters = inspect.signature(function).parameters
    assert all(f"\n    {name}: " in function.__doc__ for name in parameters)
    flags = {flag.replace("-", "_") for flag in re.findall(r"^  --([\w-]+)", command(f"{verb} --help"), re.MULTILINE)}
    keywords = {name for name, each in parameters.items() if each.kind is each.KEYWORD_ONLY}
    assert flags - parameters.keys() == {"json", "quiet", "help"}
    assert keywords - flags <= {"equations", "beside"}


def test_python_refuses_what_a_signature_would():
    with pytest.raises(TypeError, match="by position"):
        lmssn.select("model.json", 15)
    with pytest.raises(TypeError, match="multiple values for model"):
        lmssn.select("model.json", model="other.json")
    with pytest.raises(lmssn.InputError, match="no parameters was given"):
        lmssn.select("model.json", parameters=None)


@pytest.mark.parametrize(
    ("words", "heavy"), [("--help", "numpy"), ("--version", "numpy"), ("info model.json", "scipy")]
)
def test_short_commands_load_no_heavy_library(folder, words, heavy):
    line = [sys.executable, "-X", "importtime", "-m", "lmssn", *words.split()]
    imported = subprocess.run(line, capture_output=True, text=True, check=True).stderr.split()
    assert "click" in imported
    assert not {heavy, "numba", "pandas", "matplotlib", "onnx"} & set(imported)


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("--help >&- 2>&-", 0, ""),
        ("--help >/dev/full", 2, "error: [Errno 28] No space left on device\n"),
        ("info model.json >/dev/full", 2, "error: [Errno 28] No space left on device\n"),
        ("info none.json 2>/dev/full", 2, ""),
        ("info model.json | true", 0, ""),
    ],
)
def test_closed_and_full_streams(folder, words, status, message):
    line = ["bash", "-o", "pipefail", "-c", f'"$0" -m lmssn {words}', sys.executable]
    result = subprocess.run(line, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (status, message)
