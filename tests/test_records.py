"""Time, units, gaps and faults in measurements."""

import subprocess
import sys
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

import lmssn
import stated_limits
from lmssn import InputError
from lmssn_train.data import units
from lmssn_train.data.datasets import training_records
from lmssn_train.data.source import ReadOptions
from plants import heater

POWER, FLOW, OUTPUT, TIME = "power [kW]", "flow [kg/min]", "temperature [°C]", "time [s]"
QUICK = {"inputs": "power,flow", "outputs": "temperature", "model": "linear", "order": 1, "delays": {}}


def test_time_with_few_digits_is_no_jitter():
    values = np.random.default_rng(0).normal(size=3000)
    assert lmssn.read(pd.DataFrame({"time": (np.arange(3000) / 300).round(3), "x": values}))["x"].tolist() == list(
        values
    )


def test_a_long_gap_starts_a_new_record(caplog):
    data = heater(2000, seed=1)
    data.loc[1200:, TIME] += 600
    model = lmssn.fit(data, **QUICK)
    assert [record["samples"] for record in model.provenance["training"]] == [1200, 800]
    assert "into 2 records" in caplog.text
    assert lmssn.info(data).channels[1].gaps == 1


def test_other_units_and_a_faster_rate_are_converted(fitted, caplog):
    data = heater(1000, seed=2)
    other = pd.DataFrame({"temperature [K]": data[OUTPUT] + 273.15, "flow [kg/h]": 60 * data[FLOW]})
    other = other.assign(**{"power [W]": 1000 * data[POWER], "time [ms]": 1000 * data[TIME]})
    assert fitted.evaluate(other, warmup=50).rmse == pytest.approx(fitted.evaluate(data, warmup=50).rmse)
    assert "converted power from W to kW" in caplog.text
    faster = data.loc[data.index.repeat(4)].assign(**{TIME: np.arange(4000) / 40})
    assert len(fitted.simulate(faster).outputs) in (1000, 1001)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data.rename(columns={POWER: "power [bar]"}), "is in bar, which cannot be converted to kW"),
        (lambda data: data.iloc[::3], "sampled every 0.3 s, too slowly"),
        (lambda data: data.rename(columns={FLOW: "flwo"}), "no column 'flow'; did you mean 'flwo'.*--map"),
    ],
)
def test_data_that_does_not_fit_the_model_is_refused(fitted, change, message):
    with pytest.raises(InputError, match=message):
        fitted.simulate(change(heater(100, seed=2)))


@pytest.mark.parametrize("order", permutations(range(3)))
def test_units_agree_across_files_in_any_order(order):
    data = heater(600, seed=1)
    power = data.pop(POWER)
    files = [data.assign(**{name: power * factor}) for name, factor in (("power", 1), (POWER, 1), ("power [W]", 1e3))]
    records, _, wanted = training_records([files[i] for i in order], None, "power", "temperature", None, ReadOptions())
    assert wanted[0].unit == records[0].columns[0].unit == "kW"
    for record in records:
        np.testing.assert_allclose(record.inputs[:, 0], power)


def test_case_tells_mega_from_milli():
    assert units.convert(np.array(1.0), "MW", "mW") == pytest.approx(1e9)
    assert not units.same("g/MWh", "g/mWh")
    assert units.same("KG/MIN", "kg/min")
    assert units.same("mg/Stk", "mg/stk")


def test_data_without_a_clock_is_not_silently_taken_at_the_models_rate(fitted, caplog):
    data = heater(100, seed=2).drop(columns=TIME)
    fitted.simulate(data, dt=0.1)
    assert not caplog.text
    fitted.simulate(data)
    assert "found no clock, so rows are taken to be 0.1 s apart" in caplog.text


def test_map_finds_a_renamed_column(fitted):
    data = heater(100, seed=2)
    renamed = fitted.simulate(data.rename(columns={FLOW: "m_dot"}), map={"flow": "m_dot"})
    assert np.array_equal(renamed.outputs, fitted.simulate(data).outputs)


def test_a_missing_output_is_not_scored(fitted):
    data = heater(500, seed=2)
    data.loc[100:299, OUTPUT] = np.nan
    errors = fitted.simulate(data).outputs[:, 0] - data[OUTPUT]
    assert fitted.evaluate(data).rmse["temperature"] == pytest.approx(np.sqrt(np.nanmean(errors**2)))


def test_a_missing_input_is_flagged_in_a_simulation(fitted, caplog):
    data = heater(100, seed=2)
    data.loc[40, POWER] = np.nan
    simulation = fitted.simulate(data)
    assert np.flatnonzero(simulation.status & 4).tolist() == [40]
    assert np.array_equal(simulation.outputs, fitted.simulate(data.ffill()).outputs)
    assert "1 rows have a missing or infinite input" in caplog.text


def test_gaps_in_an_input_are_filled_on_request():
    data = heater(2000, seed=1)
    data.loc[[40, 41, *range(1000, 1100)], POWER] = np.nan
    assert [each["samples"] for each in lmssn.fit(data, **QUICK, fill_gaps=True).provenance["training"]] == [1000, 900]


def cell(row, column, value):
    def change(data):
        data = data.astype(object)
        data.loc[row, column] = value
        return data

    return change


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (cell(40, POWER, np.nan), r"run\.csv, column 'power', line 42: the input is missing"),
        (cell(40, OUTPUT, np.inf), r"run\.csv, column 'temperature', line 42: the value is infinite"),
        (cell(700, FLOW, "#DIV/0!"), r"run\.csv, column 'flow', line 702: '#DIV/0!' is not a number"),
        (cell(0, TIME, "#DIV/0!"), r"run\.csv, column 'time', line 2"),
        (cell(700, TIME, "#VALUE!"), r"run\.csv, column 'time', line 702"),
        (lambda data: data.assign(time=45355 + data[TIME] / 86400).drop(columns=TIME), "may count days"),
        (cell(40, TIME, 1.0), r"run\.csv, line 42: the time runs backwards"),
        (lambda data: data.assign(**{TIME: data[TIME] // 1}), r"run\.csv, line 3: the time stands still"),
        (cell(40, TIME, np.nan), r"run\.csv, column 'time', line 42: the time is missing"),
        (lambda data: data.assign(**{FLOW: 2}), r"run\.csv: column 'flow' is 2 in every row"),
        (lambda data: data.assign(**{FLOW: 3 * data[POWER]}), r"run\.csv: the inputs 'power' and 'flow' are the same"),
        (lambda data: data.assign(**{OUTPUT: np.nan}), r"run\.csv: column 'temperature' is empty"),
        (lambda data: data[:6], r"run\.csv has 6 samples, and a model of order 1 needs 10"),
        (lambda data: data[:0], r"run\.csv holds no rows"),
        (lambda data: data.assign(**{"Power [W]": 1.0}).rename(columns={POWER: "POWER"}), "matches the columns 2"),
    ],
)
def test_a_fault_is_named_with_its_place(tmp_path, change, message):
    change(heater(1000, seed=1)).to_csv(tmp_path / "run.csv", index=False)
    with pytest.raises(InputError, match=message):
        lmssn.fit(tmp_path / "run.csv", **QUICK)


def test_a_row_that_was_cut_off_is_refused(tmp_path):
    (tmp_path / "run.csv").write_bytes(heater(1000, seed=1).to_csv(index=False).encode() + b"100.0,4.2")
    with pytest.raises(InputError, match="line 1002: found 2 cells where 4 belong"):
        lmssn.read(tmp_path / "run.csv")


@pytest.mark.skipif(sys.platform != "linux", reason="the cap on memory is Linux's")
def test_what_is_past_a_limit_is_refused_under_a_memory_cap():
    done = subprocess.run([sys.executable, stated_limits.__file__, "past"], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("| refused |") == len(stated_limits.PAST)
