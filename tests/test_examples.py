"""The examples run, and show what they say."""

import runpy
import sys
from pathlib import Path

import pytest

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
    found = example("van_der_pol.py")
    assert found["error"] <= 0.047
    assert found["model"].parameters <= 40


def test_nox_families(example):
    results = example("nox_families.py", "--quick")["results"]
    assert all(max(errors) < 0.3 for errors, _ in results.values())
    assert 3 * results["LMSSN"][1].worst_instructions < results["GRU"][1].worst_instructions
