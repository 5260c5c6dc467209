"""The examples run, and show what they say."""

import runpy
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import lmssn

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def example(monkeypatch):
    def run(name, *arguments):
        monkeypatch.syspath_prepend(EXAMPLES)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        return runpy.run_path(str(EXAMPLES / name))

    return run


def test_extrapolation(example):
    for error, largest, flagged in example("extrapolation.py")["results"].values():
        assert error < 0.03
        assert largest < 1
        assert flagged > 0.5


def test_partitioning(example):
    results = example("partitioning.py")["results"]
    assert results.pop(("oblique", 1)) < min(0.01, *results.values())


def test_van_der_pol(example):
    results = example("van_der_pol.py")["results"]
    for family, published in {"narx": 0.095, "nfir": 1.0, "pnlss": 0.0015, "lmssn": 0.047}.items():
        assert results[family][0] < published
    assert results["lmssn"][1] <= 40


def test_plume(example, tmp_path):
    found = example("plume.py", "--quick")
    assert found["results"]["field model"] <= found["results"]["linear model"] / 2

    found["model"].save(tmp_path / "plume.json")
    model, u, frames = lmssn.fields.load(tmp_path / "plume.json"), found["u"][:50], found["frames"][:4]
    assert np.array_equal(model.simulate(u, frames), found["model"].simulate(u, frames))
    with pytest.raises(lmssn.InputError, match="holds a field model"):
        lmssn.load(tmp_path / "plume.json")
    with pytest.raises(lmssn.InputError, match="at least 4 first frames"):
        model.simulate(u, frames[:3])
    assert "fields.onnx" in model.export(tmp_path / "c", dtype="int16").files
    onnx.checker.check_model(tmp_path / "c/fields.onnx", full_check=True)
    assert lmssn.verify(tmp_path / "c", steps=200).passed


def test_nox_families(example):
    results = example("nox_families.py", "--quick")["results"]
    assert all(max(errors) < 0.3 for errors, _ in results.values())
    assert 3 * results["LMSSN"][1].worst_instructions < results["GRU"][1].worst_instructions


def test_excitation(example):
    results = example("excitation.py")["results"]
    assert np.mean(results["state-filling"]) < np.mean(results["APRBS"])
