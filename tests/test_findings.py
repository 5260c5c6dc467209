"""What a fit says about its own result, on simulated plants."""

import numpy as np
import pandas as pd
import pytest

import lmssn
from lmssn_train.data.training import FOLDS, folds_of
from plants import lag, nrmse, steps
from test_cli import command

QUICK = {"effort": "quick", "max_splits": 2}


def first_order(samples, seed, noise=0.01):
    random = np.random.default_rng(seed)
    u = np.column_stack([steps(samples + 100, random, 6), steps(samples + 100, random, 6)])
    y = lag(np.tanh(u[:, 0]) + 0.5 * u[:, 1], 0.8)
    return u[100:], y[100:] + random.normal(0, noise, samples)


def controlled(pole, gain, samples=2000, late=False):
    """Under proportional control, with noise in the loop. A `late` controller acts on the sample before."""
    random, rows, y = np.random.default_rng(0), [], 0.0
    for setpoint, noise in zip(steps(samples, random), random.normal(0, 0.1, samples), strict=True):
        seen = rows[-1][1] if late and rows else y
        rows.append((gain * (setpoint - seen), y))
        y = pole * y + 0.1 * rows[-1][0] + noise
    return tuple(np.transpose(rows))


@pytest.mark.parametrize("seed", range(3))
def test_a_random_walk_fails_and_its_error_is_about_one(seed):
    u, _ = first_order(1500, seed)
    model = lmssn.fit((u, np.cumsum(np.random.default_rng(seed).normal(size=1500))), order=1, max_splits=1)
    assert "y1 is predicted no better than" in model.findings.failures[0]
    assert "drifts" in model.findings.failures[0]
    assert model.findings.held_out_errors["y1"] == pytest.approx(1, abs=0.15)


def test_a_useless_output_is_named_and_the_model_is_still_written(tmp_path):
    u, y = first_order(3000, 0)
    noise = np.random.default_rng(1).normal(size=len(y))
    pd.DataFrame({"a": u[:, 0], "b": u[:, 1], "y": y, "y2": noise}).to_csv(tmp_path / "run.csv", index=False)
    options = f"--inputs a,b --outputs y,y2 --effort quick --out {(tmp_path / 'model.json').as_posix()}"
    assert "y2 is predicted no better" in command(f"fit {(tmp_path / 'run.csv').as_posix()} {options}", status=1)
    findings = lmssn.load(tmp_path / "model.json").findings
    assert findings.held_out_errors == pytest.approx({"y": 0.01 / y.std(), "y2": 1}, rel=0.15)
    assert len(findings.failures) == 1


def test_an_unstable_plant_under_feedback_fails():
    [failure] = lmssn.fit(controlled(1.05, 3), **QUICK).findings.failures
    assert float(failure.split("pole near ")[1].split(",")[0]) == pytest.approx(1.05, abs=0.02)
    assert "feedback to u1" in failure


def test_feedback_round_a_stable_plant_is_named_and_none_is_seen_without_it():
    def warned(data):
        return any("feedback" in each for each in lmssn.fit(data, **QUICK).provenance["warnings"])

    assert warned(controlled(0.98, 2, late=True))
    assert not warned(first_order(2000, 0, noise=0.1))


def test_many_short_records_do_not_hide_the_dynamics_in_their_states():
    model = lmssn.fit([first_order(20, seed) for seed in range(100)], **QUICK)
    assert model.order == 1
    assert nrmse(model, *first_order(2000, 1000, noise=0)) < 0.03


def test_an_output_that_was_measured_in_one_stretch_has_a_held_out_error():
    u, y = first_order(6000, 0)
    y[:2500] = y[3100:] = np.nan
    assert 0.01 < lmssn.fit((u, y), **QUICK).findings.held_out_errors["y1"] < 0.1


@pytest.mark.parametrize("selection", ["auto", "validation", "cross-validation", "aicc", "bic"])
def test_a_validation_record_is_never_trained_on(selection):
    (u, y), (other, tripled) = first_order(1000, 0), first_order(1000, 1)
    model = lmssn.fit((u, y), validation=[(other, 3 * tripled)], selection=selection, order=1, **QUICK)
    assert np.polyfit(y, model.simulate(u).outputs[:, 0], 1)[0] == pytest.approx(1, abs=0.05)
    assert (model.findings.method, model.findings.earlier_weights) == ("validation records", False)


def test_the_held_out_error_is_that_of_a_fresh_record_and_says_whose_it_is():
    model = lmssn.fit(first_order(2000, 0, noise=0.1), order=1, max_splits=2)
    fresh = model.evaluate(first_order(5000, 1, noise=0.1), warmup=50).rmse["y1"] / model.outputs[0].scale
    assert model.findings.held_out_errors["y1"] == pytest.approx(fresh, rel=0.1)
    assert (model.findings.method, model.findings.earlier_weights) == ("cross-validation", True)
    assert not model.findings.doubtful


def test_folds_are_whole_records_where_there_are_enough():
    many = folds_of([np.ones((300, 1), bool)] * 10)
    assert [set(each[50:, 0]) for each in many] == [{number % FOLDS} for number in range(10)]
    [single] = folds_of([np.ones((1050, 1), bool)])
    assert single[:, 0].tolist() == [-1] * 50 + np.repeat([*range(FOLDS)] * 2, 100).tolist()


def test_a_file_in_parts_starts_as_its_first_part(tmp_path):
    u, y = first_order(1000, 0, noise=0.001)
    time = np.arange(1000) + 100 * (np.arange(1000) >= 500)
    pd.DataFrame({"time": time, "a": u[:, 0], "b": u[:, 1], "y": y}).to_csv(tmp_path / "run.csv", index=False)
    model = lmssn.fit(tmp_path / "run.csv", inputs="a,b", outputs="y", order=1, **QUICK)
    assert model.simulate(u).outputs[0, 0] == pytest.approx(y[0], abs=0.02)
