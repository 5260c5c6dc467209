"""`fit --resume`: a model follows a changed plant, and keeps what the new data says nothing about."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lmssn
from firmware import failures
from lmssn import InputError
from lmssn_train.model.storage import model_hash
from plants import heater
from random_models import random_lmssn, random_network

STORED = Path(__file__).parent / "stored/v1"


def plant(model, samples, change=lambda y, u: y, seed=0):
    """A plant that differs from a model by a function of its standardised output and first input."""
    random = np.random.default_rng(seed)
    start = 3000 + 4000 * seed  # past the inputs that adaptation generates itself
    u = model.typical_inputs(start + samples)[start:]
    y = model.simulate(u).outputs[:, 0]
    first = model.inputs[0]
    changed = change((y - y.mean()) / y.std(), (u[:, 0] - first.mean) / first.scale)
    return u, y.mean() + y.std() * (changed + random.normal(0, 0.01, samples))


def split(record, samples):
    return [tuple(part[rows] for part in record) for rows in (slice(samples), slice(samples, None))]


def rmse(model, record):
    return np.sqrt(np.mean((model.simulate(record[0]).outputs[50:, 0] - record[1][50:]) ** 2))


def rmse_of_gain_and_offset(model, drive, test):
    line = np.polyfit(model.simulate(drive[0]).outputs[50:, 0], drive[1][50:], 1)
    return np.sqrt(np.mean((np.polyval(line, model.simulate(test[0]).outputs[50:, 0]) - test[1][50:]) ** 2))


def aged(y, u):
    return 1.3 * y + 0.4


def bent(y, u):
    return y + 0.3 * np.tanh(u) + 0.05 * y**2


@pytest.fixture(scope="module")
def parent():
    return lmssn.load(STORED / "oblique.json")


@pytest.mark.parametrize("name", ["oblique", "hard", "gru", "ssnn", "innovation", "pnlss", "narx"])
def test_each_family_beats_a_gain_and_an_offset_on_a_plant_that_changed_otherwise(name):
    parent = lmssn.load(STORED / f"{name}.json")
    drive, test = split(plant(parent, 4000, bent), 1500)
    child = lmssn.fit(drive, resume=parent)
    assert child.parameters == parent.parameters
    assert rmse(child, test) < 0.8 * rmse_of_gain_and_offset(parent, drive, test)
    assert child.evaluate(test).flagged < parent.evaluate(test).flagged + 0.02


def test_a_gain_and_an_offset_are_found_and_the_firmware_takes_them(tmp_path, parent):
    drive, test = split(plant(parent, 3000, aged), 600)
    child = lmssn.fit(drive, resume=parent, max_splits=0)
    assert rmse(child, test) < 1.05 * rmse_of_gain_and_offset(parent, drive, test)
    for earlier, signal in zip(parent.inputs + parent.outputs, child.inputs + child.outputs, strict=True):
        assert signal.trained[0] <= earlier.trained[0] and signal.trained[1] >= earlier.trained[1]

    errors = child.provenance["adaptation"]
    [output] = errors["before"]
    assert errors["before"][output] == pytest.approx(rmse(parent, drive), rel=0.1)
    assert errors["after"][output] == pytest.approx(rmse(child, test), rel=0.2)
    assert child.parent == child.provenance["parent"]["hash"] == model_hash(parent)

    lmssn.export(parent, out=tmp_path / "first", dtype="int16", calibratable=True)
    lmssn.export(child, out=tmp_path / "second", like=tmp_path / "first")
    assert failures(lmssn.verify(tmp_path / "second", steps=100)) == []


def test_new_weights_fit_the_firmware_of_the_parent(tmp_path, parent):
    child = lmssn.fit(plant(parent, 1500, bent), resume=parent, max_splits=0)
    assert child.provenance["adaptation"]["change"] == "weights"
    lmssn.export(parent, out=tmp_path / "first", dtype="int16", calibratable=True)
    lmssn.export(child, out=tmp_path / "second", like=tmp_path / "first")


def test_a_plant_that_has_not_changed_leaves_the_model_as_good(parent):
    drive, test = split(plant(parent, 3000), 300)
    assert rmse(lmssn.fit(drive, resume=parent), test) < 1.05 * rmse(parent, test)


def test_a_drive_at_one_operating_point_is_followed_there_and_helps_elsewhere(parent):
    u = np.tile(parent.typical_inputs(100)[-1], (600, 1))
    shift = 0.3 * parent.outputs[0].scale
    y = parent.simulate(u).outputs[:, 0] + shift + np.random.default_rng(0).normal(0, 0.01 * shift, 600)
    child = lmssn.fit((u[200:], y[200:]), resume=parent)
    assert abs(child.simulate(u).outputs[-1, 0] - y[-100:].mean()) < 0.1 * shift
    inputs, outputs = plant(parent, 2000)
    assert rmse(child, (inputs, outputs + shift)) < shift


@pytest.mark.parametrize("options", [{"weights": "trust"}, {"loss": "huber"}], ids=str)
def test_wrong_samples_can_be_weighed_out(parent, options):
    (u, y), test = split(plant(parent, 3000, aged), 1000)
    wrong = np.arange(1000) % 10 == 5
    table = pd.DataFrame(np.column_stack([u, y + wrong * 2 * y.std(), ~wrong]))
    table.columns = [*(signal.name for signal in parent.inputs + parent.outputs), "trust"]
    assert rmse(lmssn.fit(table, resume=parent, **options), test) < 0.04 * y.std()


def test_validation_records_choose_the_change_for_several_outputs():
    parent = random_lmssn([2, 2, 2, 2], n_inputs=2, n_outputs=2, delays=[0, 2])
    u = parent.typical_inputs(1500)
    drive, validation = split((u, parent.simulate(u).outputs * [1.2, 0.9]), 700)
    child = lmssn.fit(drive, validation=validation, resume=parent)
    assert child.findings.method == "validation records"
    assert max(child.evaluate(validation, warmup=50).nrmse.values()) < 1e-3


def test_a_large_network_is_adapted_in_part(monkeypatch):
    monkeypatch.setattr("lmssn_train.identify.adaptation.changes._MOST_PARAMETERS", 60)
    parent = random_network("gru", [4], [8], n_inputs=2)
    drive, test = split(plant(parent, 2000, bent), 600)
    child = lmssn.fit(drive, resume=parent)
    assert 0 < np.count_nonzero(child.dynamics.parameters != parent.dynamics.parameters) < parent.parameters
    assert rmse(child, test) < 0.8 * rmse_of_gain_and_offset(parent, drive, test)


def test_an_lmssn_grows_only_when_asked():
    parent = lmssn.load(STORED / "linear.json")
    drive, test = split(plant(parent, 4000, lambda y, u: y + 0.5 * np.abs(y)), 2000)
    kept, grown = (lmssn.fit(drive, resume=parent, **options) for options in ({}, {"max_splits": 3}))
    assert kept.parameters == parent.parameters < grown.parameters
    assert rmse(grown, test) < rmse(kept, test) / 2


def test_the_error_bound_widens_with_the_error():
    columns = {"inputs": "power,flow", "outputs": "temperature"}
    parent = lmssn.fit(heater(3000, seed=1), **columns, model="pnlss", order=2, delays={}, effort="quick")
    child = lmssn.fit(heater(1000, seed=2, noise=0.5), resume=parent)
    test = heater(2000, seed=3, noise=0.5)
    before, after = (model.evaluate(test, warmup=50, uncertainty=True).coverage for model in (parent, child))
    assert before["temperature"] < 0.6 and 0.8 < after["temperature"] < 0.97


def test_the_time_limit_leaves_a_gain_and_an_offset(parent):
    child = lmssn.fit(plant(parent, 1000, aged), resume=parent, time_limit=1e-3)
    assert (child.provenance["stopped"], child.provenance["adaptation"]["change"]) == ("time limit", "gain and offset")


@pytest.mark.parametrize("option", [{"order": 7}, {"model": "gru"}, {"partition": "lolimot"}], ids=str)
def test_another_structure_is_refused(parent, option):
    with pytest.raises(InputError, match=f"keeps the model's structure, so another {next(iter(option))}"):
        lmssn.fit(plant(parent, 300), resume=parent, **option)
