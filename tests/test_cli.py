"""The command line, run in this process."""

import json
import os
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

import lmssn
from lmssn.cli import app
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
    parameters = command(f"{fit} --order 2 --max-splits 2 --delays none --json")["parameters"]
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
    data = pd.read_csv("run.csv")
    data.iloc[50:, -1] = np.nan
    data.to_csv("start.csv", index=False)
    data.iloc[:, :-1].to_csv("inputs.csv", index=False)
    command("simulate model.json start.csv --out start_only.csv --warmup 50")
    assert (folder / "all.csv").read_bytes() == (folder / "start_only.csv").read_bytes()
    command("simulate model.json inputs.csv --out free.csv")
    free = pd.read_csv("free.csv", float_precision="round_trip")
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
    replace(fitted, outputs=(replace(fitted.outputs[0], name='=HYPERLINK("x",1)'),)).save("model.json")
    command("simulate model.json run.csv --out out.csv")
    assert list(pd.read_csv("out.csv"))[1] == '\'=HYPERLINK("x",1)'
