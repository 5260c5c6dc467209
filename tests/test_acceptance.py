"""Scores and requirements, against sums that the tests do themselves."""

import math
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lmssn
from lmssn import InputError
from lmssn_train.analysis.resting import Bench
from plants import heater, lag, steps
from test_cli import command

MEASURED = "temperature [°C]"


@pytest.fixture(scope="module")
def run(fitted):
    """A test that reads 2 % high, has holes and leaves the trained region, beside what the model gives."""
    frame = heater(1250, seed=2, noise=0.5)
    frame[MEASURED] *= 1.02
    frame.loc[300:339, MEASURED] = np.nan
    frame.loc[700:709, "power [kW]"] = 10.5
    frame["pump [l/s]"] = 1 + np.arange(len(frame)) % 7
    simulation = fitted.simulate(frame)
    return frame.assign(y=simulation.outputs[:, 0], flagged=simulation.status & 31 != 0)


def rows(run):
    return [row for row in run.to_dict("records") if not math.isnan(row[MEASURED])]


def verdicts(model, data, *requirements):
    return [lmssn.evaluate(model, data, require={"temperature": each}).passed for each in requirements]


def test_rmse_and_bias(fitted, run):
    excess = [row["y"] - row[MEASURED] for row in rows(run)]
    rmse = math.sqrt(sum(each**2 for each in excess) / len(excess))
    bias = sum(excess) / len(excess)
    assert verdicts(fitted, run, {"rmse": 1.001 * rmse}, {"rmse": 0.999 * rmse}) == [True, False]
    assert verdicts(fitted, run, {"bias": -1.001 * bias}, {"bias": -0.999 * bias}) == [True, False]
    evaluation = fitted.evaluate(run)
    assert evaluation.bias["temperature"] == pytest.approx(bias)
    assert (evaluation.samples, evaluation.rows) == (1210, 1250)


def test_error_by_level_and_at_peaks(fitted, run):
    excess = [row["y"] - row[MEASURED] for row in sorted(rows(run), key=lambda row: row[MEASURED])]
    evaluation = fitted.evaluate(run)
    fifths = np.reshape(excess, (5, -1))
    assert [level.bias for level in evaluation.levels["temperature"]] == pytest.approx(fifths.mean(axis=1))
    assert evaluation.peaks["temperature"].rmse == pytest.approx(np.sqrt(np.mean(np.square(excess[-61:]))))


def test_range(fitted, run):
    low, high = run.y.min(), run.y.max()
    ranges = [low, high], [low + 0.01, math.inf], [-math.inf, high - 0.01]
    assert verdicts(fitted, run, *({"range": each} for each in ranges)) == [True, False, False]


def test_flagged(fitted, run):
    count = run.flagged.sum()
    assert count >= 10
    assert verdicts(fitted, run, {"flagged": count / 1250}, {"flagged": (count - 1) / 1250}) == [True, False]


def test_band(fitted, run):
    errors = [(abs(row["y"] - row[MEASURED]), row[MEASURED]) for row in rows(run)]
    within = sum(error <= 1.1 or error <= 0.02 * measured for error, measured in errors)
    bands = ({"relative": 0.02, "absolute": 1.1, "share": count / len(errors)} for count in (within, within + 1))
    assert verdicts(fitted, run, *({"band": band} for band in bands)) == [True, False]


@pytest.mark.parametrize("weight", ["pump [l/s]", "flow [kg/min]"])
def test_integral(fitted, run, weight):
    name = weight.split()[0]
    windows = [rows(run[start : start + 200]) for start in range(0, 1200, 200)]
    errors = [abs(sum(0.1 * row[weight] * (row["y"] - row[MEASURED]) for row in each)) for each in windows]
    third = sorted(errors)[2]
    limits = ({"weight": name, "window": 20, "absolute": factor * third, "share": 0.5} for factor in (1.001, 0.999))
    assert verdicts(fitted, run, *({"integral": each} for each in limits)) == [True, False]

    whole = abs(
        sum(row[weight] * row["y"] for row in rows(run)) / sum(row[weight] * row[MEASURED] for row in rows(run)) - 1
    )
    limits = ({"weight": name, "relative": factor * whole} for factor in (1.001, 0.999))
    assert verdicts(fitted, run, *({"integral": each} for each in limits)) == [True, False]


def test_an_output_that_is_measured_less_often_has_the_same_integral(fitted, run):
    sparse = run.copy()
    sparse[MEASURED] = np.where(np.arange(len(run)) % 5, np.nan, run.y + 1)
    limits = ({"integral": {"absolute": factor * 125}} for factor in (1.001, 0.999))
    assert verdicts(fitted, sparse, *limits) == [True, False]


def test_trends_of_a_model_and_of_its_export(fitted, run, tmp_path):
    """The heater's temperature at rest is 20 + 15 power / flow."""
    lmssn.export(fitted, out=tmp_path, dtype="int16")
    trends = [{key: [name]} for name in ("power", "flow") for key in ("rising_with", "falling_with")]
    for subject in (fitted, tmp_path):
        assert verdicts(subject, run, *trends) == [True, False, False, True]


def test_a_trend_finds_a_dip_in_a_corner_and_none_outside_the_region():
    def trend(dip_beyond):
        def plant(u):
            dip = (u[:, 1] > dip_beyond) & (u[:, 0] > 0.7)
            return lag(u[:, 0] - 0.2 * dip, 0.5)[:, None], np.where(u[:, 1] > 0.9, 8, 0).astype(np.uint32)

        box = np.array([[0.0, 0.0], [1.0, 1.0]])
        return Bench(plant, 256, box, np.full((1, 2), 0.3), np.ones(1), np.zeros(1)).trend(0, 0)

    assert trend(0.7).fall == pytest.approx(0.17, abs=0.035)
    assert trend(0.9).fall < trend(0.9).ripple


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[temperature]\nrms = 1", "rms"),
        ("[temperature]\nband = { relativ = 1 }", "relativ"),
        ("[temperature]\nband = { share = 90 }", "share"),
        ("[temperature]\nrange = [3, 1]", "low, high"),
        ("[temperature]\nrising_with = ['load']", "'load' is not one of the inputs"),
        ("[temperature]\nintegral = { weight = 'exhaust' }", "exhaust"),
        ("[nox]\nrmse = 1", "'nox' is not one of the outputs"),
        ("rmse = 1", "rmse"),
        ("[temperature", "not valid TOML"),
    ],
)
def test_a_faulty_specification_is_refused(fitted, run, tmp_path, text, message):
    (tmp_path / "spec.toml").write_text(text)
    with pytest.raises(InputError, match=message):
        fitted.evaluate(run, require=tmp_path / "spec.toml")


def test_side_by_side_and_the_exit_status(fitted, run, tmp_path):
    with chdir(tmp_path):
        fitted.save("model.json")
        fitted.at_size(fitted.sizes[0].dynamics.n_parameters).save("small.json")
        lmssn.export(fitted, out="c", dtype="float64")
        run.assign(ecu=run[MEASURED] + 3).to_csv("run.csv", index=False)
        (tmp_path / "spec.toml").write_text("[temperature]\nbias = 2")
        line = "evaluate model.json run.csv --against c --against small.json --against ecu --require spec.toml"
        result = command(f"{line} --json")
        export, small, ecu = result["against"]
        assert export["rmse"] == pytest.approx(result["rmse"], rel=1e-4)
        assert small["rmse"] == lmssn.evaluate("small.json", "run.csv").rmse
        assert (ecu["bias"]["temperature"], ecu["passed"]) == (pytest.approx(3), False)
        (tmp_path / "spec.toml").write_text("[temperature]\nbias = 0.1")
        assert "MISSED" in command(line, status=1)


def test_an_export_runs_its_own_program(fitted, run, tmp_path):
    manifest = lmssn.export(fitted, out=tmp_path, dtype="int16", lsb={"temperature": 0.25}, fallback="hold")
    simulation = lmssn.simulate(tmp_path, run)
    raw = (simulation.outputs - manifest.outputs[0].offset) / 0.25
    assert (raw == raw.round()).all()
    held = fitted.simulate(run, fallback="hold")
    assert np.quantile(np.abs(simulation.outputs - held.outputs), 0.98) < 0.25
    assert np.median(np.abs(simulation.states - held.states)) < 0.01
    assert np.median(np.abs(simulation.distance - held.distance)) < 0.01
    for options in ({"fallback": "linear"}, {"uncertainty": True}, {"sensor": True}):
        with pytest.raises(InputError, match="was not exported with"):
            lmssn.simulate(tmp_path, run, **options)
    with pytest.raises(InputError, match="also an input"):
        lmssn.simulate(tmp_path, run, out=tmp_path / "manifest.json")


def test_calibration_values(fitted, run, tmp_path):
    for name, offset in (("first", 0), ("second", 2)):
        output = replace(fitted.outputs[0], mean=fitted.outputs[0].mean + offset)
        lmssn.export(replace(fitted, outputs=(output,)), out=tmp_path / name, calibratable=True)
    calibrated = lmssn.evaluate(tmp_path / "first", run, dcm=tmp_path / "second/model.dcm")
    assert calibrated.bias["temperature"] == pytest.approx(fitted.evaluate(run).bias["temperature"] + 2, abs=1e-3)


def test_an_export_with_a_sensor(fitted, run, tmp_path):
    lmssn.export(fitted, out=tmp_path, dtype="float64", sensor=True)
    corrected = lmssn.evaluate(tmp_path, run)
    assert corrected.mode == "prediction"
    assert corrected.rmse == pytest.approx(fitted.evaluate(run, sensor=True).rmse)
    arrays = run[["power [kW]", "flow [kg/min]"]].to_numpy(), run[[MEASURED]].to_numpy()
    assert lmssn.evaluate(tmp_path, arrays).rmse == corrected.rmse
    assert lmssn.evaluate(tmp_path, run, sensor=False).rmse == pytest.approx(fitted.evaluate(run).rmse, rel=1e-4)
    assert lmssn.simulate(tmp_path, run.drop(columns=MEASURED)).outputs[:, 0] == pytest.approx(run.y, rel=1e-4)


def test_the_bound_and_its_coverage(fitted, run, tmp_path):
    lmssn.export(fitted, out=tmp_path / "c", dtype="float64", uncertainty=True)
    for subject in (fitted, tmp_path / "c"):
        lmssn.simulate(subject, run, uncertainty=True, out=tmp_path / "out.csv")
        written = pd.read_csv(tmp_path / "out.csv")
        assert list(written) == ["time", "temperature", "temperature_bound", "status"]
        covered = ((written.temperature - run[MEASURED]).abs() <= written.temperature_bound).sum()
        assert lmssn.evaluate(subject, run, uncertainty=True).coverage == {"temperature": covered / 1210}


@pytest.fixture(scope="module")
def behind_an_analyser():
    """A model of a plant that stops, and a test run with its true output."""

    def bench(seed):
        u = 2 + steps(3000, np.random.default_rng(seed))
        u[1500:1600] = 0
        true = 10 * lag(u, 0.7)
        pole = math.exp(-0.1 / 0.5)
        y = lfilter([0] * 8 + [1 - pole], [1, -pole], true)
        return pd.DataFrame({"time": np.arange(3000) / 10, "u": u, "y": y, "true": true})[100:]

    options = {"model": "linear", "order": 1, "effort": "quick", "enable": "u>0.5", "analyser": {"y": (0.8, 0.5)}}
    return lmssn.fit(bench(1), inputs="u", outputs="y", **options), bench(2)


@pytest.mark.parametrize("task", [None, 0.02])
def test_scores_go_through_the_analyser_and_leave_out_stops(behind_an_analyser, tmp_path, task):
    model, test = behind_an_analyser
    lmssn.export(model, out=tmp_path, dtype="float64", substitute={"y": -5}, task=task)
    trained = model.evaluate(test, warmup=50)
    exported = lmssn.evaluate(tmp_path, test, warmup=50, require={"y": {"range": [0, 40]}})
    assert (trained.samples, trained.not_enabled) == (2850 - 100 - 8, 100)
    assert trained.nrmse["y"] < 0.1
    assert exported.samples == trained.samples
    assert exported.rmse == pytest.approx(trained.rmse, rel=0.02)
    assert exported.passed
    assert np.median(np.abs(model.simulate(test).outputs[:, 0] - test.true)) < 0.2


@pytest.mark.parametrize("sample_time", [0.05, 0.2])
def test_an_export_at_another_sample_time(tmp_path, sample_time):
    model = lmssn.load(Path(__file__).parent / "stored/v1/continuous.json")
    test = heater(1000, seed=2)
    test[MEASURED] = model.simulate(test).outputs[:, 0]
    lmssn.export(model, out=tmp_path, sample_time=sample_time)
    evaluation = lmssn.evaluate(tmp_path, test)
    assert evaluation.samples == (1000 if sample_time < 0.1 else 500)
    assert evaluation.nrmse["temperature"] < 0.2


def test_an_export_warms_up_as_firmware_can(tmp_path):
    def bench(seed):
        u = steps(2000, np.random.default_rng(seed), hold=200)
        return u[:, None], (lag(u, 0.995) + 0.8 * 0.995 ** np.arange(2000))[:, None]

    model = lmssn.fit(bench(1), model="linear", order=1, effort="quick")
    test = tuple(part[400:] for part in bench(2))
    errors = []
    for start_function in (False, True):
        lmssn.export(model, out=tmp_path, start_function=start_function)
        errors.append(lmssn.evaluate(tmp_path, test, warmup=5).nrmse["y1"])
    assert errors[0] > 0.1 > 0.01 > errors[1]
