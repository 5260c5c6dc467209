"""Test signals keep their limits and have the properties that they are named for."""

import numpy as np
import pandas as pd
import pytest
from scipy.spatial import KDTree

import lmssn
from test_cli import command

RANGE = {"speed": (800, 4000), "load": (0, 100)}
KINDS = ["aprbs", "space-filling", "sobol", "multisine", "odd-multisine", "sweep"]


def shares(**options):
    return (lmssn.excite(range=RANGE, **{"samples": 4000, **options}).inputs - [800, 0]) / [3200, 100]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rate", [{}, {"speed": 900}, {"speed": 0.01, "load": 400}])
def test_amplitude_and_rate_are_kept(kind, rate):
    options = {"kind": kind, "range": RANGE, "rate": rate, "dt": 0.1, "samples": 3001}
    u = lmssn.excite(**options).inputs
    assert u.shape == (3001, 2)
    assert (u >= [800, 0]).all() and (u <= [4000, 100]).all()
    assert (np.abs(np.diff(u, axis=0)) <= [0.1 * rate.get(name, np.inf) for name in RANGE]).all()
    assert np.ptp(u[:, 1]) > (0 if len(rate) == 2 else 80)
    assert np.array_equal(u, lmssn.excite(**options).inputs)
    assert kind == "sweep" or not np.array_equal(u, lmssn.excite(**options, seed=1).inputs)


@pytest.mark.parametrize("kind, expected", [("aprbs", (4, 9)), ("space-filling", (4, 9)), ("sobol", (9, 9))])
def test_levels_are_held_as_asked(kind, expected):
    stays = np.diff(np.flatnonzero(np.diff(shares(kind=kind, dt=0.5, hold=(2, 4.5))[:, 0])))
    assert (stays.min(), stays.max()) == expected


def test_space_filling_levels_leave_smaller_holes_than_random_ones():
    probes = np.random.default_rng(0).random((5000, 2))

    def hole(kind):
        return np.mean([KDTree(shares(kind=kind, hold=(30, 30), seed=n)).query(probes)[0].max() for n in range(8)])

    assert max(hole("space-filling"), hole("sobol")) < 0.85 * hole("aprbs")


@pytest.mark.parametrize("kind, lines", [("multisine", range(10, 51)), ("odd-multisine", range(11, 51, 2))])
def test_a_multisine_is_periodic_and_flat_in_its_band(kind, lines):
    u = shares(kind=kind, periods=4, dt=0.01, band=(1, 5), rate={"load": 300})
    spectrum = np.abs(np.fft.rfft(u[:1000] - 0.5, axis=0))
    assert np.array_equal(u[:1000], u[3000:])
    assert np.flatnonzero(spectrum[:, 1] > 1e-9).tolist() == list(lines)
    assert np.allclose(spectrum[lines], spectrum[lines[0]])


def test_a_sweep_rises_on_each_input_in_turn():
    u = shares(kind="sweep", band=(0.01, 0.05))
    half_periods = np.diff(np.flatnonzero(np.diff(u[:2000, 0] > 0.5)))
    assert 40 < half_periods[1] < 52 and half_periods[-2] in (10, 11)
    assert (u[2000:, 0] == 0.5).all() and (u[:2000, 1] == 0.5).all()


def test_a_model_gives_names_ranges_and_sample_time(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("model.json")
    low, high = model.inputs[0].trained
    line = f"excite model.json --samples 700 --range u1={low}:{(low + high) / 2} --rate u1={high - low} --hold 0.02:0.2"
    assert command(f"{line} --out next.csv --json")["kind"] == "state-filling"
    table = pd.read_csv("next.csv")
    assert list(table) == ["time", "u1", "u2", "u3"] and table["time"][699] == 6.99
    assert table["u1"].max() <= (low + high) / 2 + 1e-9 and table["u1"].diff().abs().max() <= (high - low) / 100
    assert len(model.simulate("next.csv").outputs) == 700
    assert "is also an input" in command(f"{line} --out model.json", 2)


@pytest.mark.parametrize(
    "options, message",
    [
        ("--range a=0:1", "samples"),
        ("--samples 99", "give each input with its range"),
        ("--samples 99 --range a=1:1", "lower end before"),
        ("--samples 99 --range a=0:1 --rate b=1", "not one of a"),
        ("--samples 99 --range a=0:1 --band 0:0.1", "--band does not apply"),
        ("--samples 99 --range a=0:1 --dt 1 --hold 0.1:3", "below one sample"),
        ("--samples 99 --range a=0:1 --kind sweep --band 0:0.6", "half the sample rate"),
        ("--samples 99 --range a=0:1 --kind multisine --periods 2", "whole number"),
        ("--samples 99 --range a=0:1 --kind multisine --band 0:0.001", "no frequency"),
        ("--samples 99 --range a=0:1 --kind state-filling", "needs a model"),
        ("--samples 9999999999 --range a=0:1", "above the limit"),
    ],
)
def test_bad_requests(options, message, tmp_path):
    assert message in command(f"excite {options} --out {tmp_path / 'u.csv'}", 2)
    assert not list(tmp_path.iterdir())
