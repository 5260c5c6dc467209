"""Inputs reach a model as they reach an ECU, and measured outputs keep their own times."""

import numpy as np
import pandas as pd
import pytest
from asammdf import MDF, Signal

import lmssn
from lmssn_train.data.datasets import model_records, training_records
from lmssn_train.data.source import ReadOptions
from plants import heater

POWER, FLOW, OUTPUT, TIME = "power [kW]", "flow [kg/min]", "temperature [°C]", "time [s]"
INVALID = 4


def write_mdf(path, **channels):
    """Each channel, given as (time, values), in a group of its own."""
    with MDF() as file:
        for name, (time, values) in channels.items():
            file.append([Signal(np.asarray(values, float), np.asarray(time, float), name=name)])
        file.save(path, overwrite=True)
    return path


def trained_on(data, inputs="u", outputs="y", task=None, **options):
    return training_records(data, None, inputs, outputs, None, ReadOptions(**options), task)[0]


def test_a_slow_input_is_held(fitted):
    data = heater(400, seed=2)
    data.loc[data.index % 10 != 0, FLOW] = np.nan
    sparse, held = fitted.simulate(data), fitted.simulate(data.ffill())
    assert np.array_equal(sparse.outputs, held.outputs)
    assert np.array_equal(sparse.status, held.status)
    assert np.array_equal(trained_on(data, "flow", "temperature")[0].inputs[:, 0], data[FLOW].ffill())


def test_a_step_in_faster_data_comes_neither_early_nor_too_high():
    time = np.arange(2000) / 100
    values = np.where(time >= 10.035, 100.0, 0.0) + np.sin(time)
    frame = lmssn.read(pd.DataFrame({"time": time, "x": values}), dt=0.1)
    assert frame["x"].tolist() == values[::10].tolist()


def test_rows_that_jitter_stay_one_sample_each():
    random = np.random.default_rng(0)
    time = np.arange(500) / 10 + random.uniform(-0.03, 0.03, 500)
    data = pd.DataFrame({"time": time, "u": random.normal(size=500), "y": random.normal(size=500)})
    (record,) = trained_on(data.drop(index=200))
    np.testing.assert_allclose(np.diff(record.time), 0.1)
    assert (record.time >= time - 1e-9).all()
    data.loc[200, ["u", "y"]] = data.loc[199, "u"], np.nan
    np.testing.assert_array_equal(np.hstack([record.inputs, record.outputs]), data[["u", "y"]])


@pytest.mark.parametrize(("offset", "jitter"), [(0, 0), (0.03, 0), (0.07, 0), (0, 0.02), (-0.002, 0)])
@pytest.mark.parametrize("every", [1, 7])
def test_every_measurement_meets_the_output_of_its_time(tmp_path, offset, jitter, every):
    random = np.random.default_rng(1)
    time, values = np.arange(700) / 10, random.normal(size=700)
    own = time + offset + random.uniform(-jitter, jitter, 700)
    (record,) = trained_on(write_mdf(tmp_path / "run.mf4", u=(time, np.sin(time)), y=(own[::every], values[::every])))
    assert record.dt == 0.1
    np.testing.assert_array_equal(record.outputs[:, 0], np.where(np.arange(700) % every, np.nan, values))


def test_an_output_between_the_rows_of_a_faster_log_is_kept():
    time = np.arange(3000) / 100
    data = pd.DataFrame({"time": time, "u": np.sin(time), "y": np.where(np.arange(3000) % 10 == 3, time, np.nan)})
    assert trained_on(data, dt=0.1)[0].outputs[:, 0].tolist() == time[3::10].tolist()


def test_devices_that_write_their_own_rows_lose_nothing(fitted):
    data = heater(500, seed=2)
    analyser = data[[TIME, OUTPUT]].assign(**{TIME: data[TIME] + 0.03})
    for rows in (analyser, data[[TIME, OUTPUT]]):
        mixed = pd.concat([data.drop(columns=OUTPUT), rows]).sort_values(TIME, kind="stable")
        assert fitted.evaluate(mixed).rmse == fitted.evaluate(data).rmse


@pytest.mark.parametrize("changes", [[0, 7, 7.5, 8.2, 9, 20, 20.6, 21.1], [0, 1, 2, 3, 4, 5, 6], [0]])
def test_a_channel_that_is_logged_on_change_is_held(tmp_path, changes):
    time, modes = np.arange(900) / 10, np.arange(len(changes)) % 2
    path = write_mdf(tmp_path / "run.mf4", u=(time, np.sin(time)), mode=(changes, modes), y=(time, np.cos(time)))
    (record,) = trained_on(path, "u,mode")
    assert record.inputs[:, 1].tolist() == modes[np.searchsorted(changes, time + 1e-9) - 1].tolist()


def test_inputs_that_take_turns_are_read_when_all_have_come(tmp_path):
    time = np.arange(100) / 10
    channels = {"a": (time, np.sin(time)), "b": (time + 0.02, np.cos(time)), "y": (time + 0.04, time)}
    (record,) = trained_on(write_mdf(tmp_path / "run.mf4", **channels), "a,b")
    assert np.hstack([record.inputs, record.outputs]).T.tolist() == [each.tolist() for _, each in channels.values()]


def test_a_channel_that_ends_early_is_invalid_from_there(fitted, tmp_path, caplog):
    data = heater(600, seed=2)
    columns = {"power": data, "flow": data[:200], "temperature": data}
    channels = {name: (rows[TIME], rows.filter(like=name).iloc[:, 0]) for name, rows in columns.items()}
    path = write_mdf(tmp_path / "run.mf4", **channels)
    assert np.flatnonzero(fitted.simulate(path).status & INVALID).tolist() == list(range(200, 600))
    assert [len(record) for record in trained_on(path, "power,flow", "temperature")] == [200]
    assert "left out 400 of 600 rows that lack flow" in caplog.text


def test_a_logger_that_slows_down_at_rest_gives_one_record(caplog):
    time = np.concatenate([np.arange(150), 150 + 30 * np.arange(200), 6150 + np.arange(100)])
    (record,) = trained_on(pd.DataFrame({"time": time, "u": np.sin(time), "y": np.cos(time)}))
    assert (record.dt, np.isfinite(record.outputs).sum()) == (1, len(time))
    assert len(caplog.records) == 1


def test_dropouts_are_not_taken_for_logging_on_change(fitted):
    data = heater(1500, seed=2)
    lost = data.index % 200 >= 100
    assert ((fitted.simulate(data.assign(**{FLOW: data[FLOW].mask(lost)})).status & INVALID > 0) == lost).all()
    ramps = np.cumsum(~lost * 0.001) + data[FLOW][0]
    assert not (fitted.simulate(data.assign(**{FLOW: np.where(lost, np.nan, ramps.round(3))})).status & INVALID).any()


def test_the_rows_of_a_timed_loop_are_its_steps(fitted):
    data = heater(1000, seed=2)
    drifting = data.assign(**{TIME: np.cumsum(np.random.default_rng(0).normal(0.1, 0.005, 1000))})
    assert fitted.evaluate(drifting).rmse == fitted.evaluate(data).rmse


def test_a_gap_is_held_and_never_bridged(fitted):
    data = heater(300, seed=2).assign(**{POWER: lambda data: data[POWER] + np.arange(300) / 1000})
    data.loc[[40, 41, 42, *range(100, 130)], POWER] = np.nan
    simulation = fitted.simulate(data, fill_gaps=True)
    assert np.array_equal(simulation.outputs, fitted.simulate(data.ffill()).outputs)
    assert np.flatnonzero(simulation.status & INVALID).tolist() == list(range(110, 130))


def test_a_task_averages_the_calls_up_to_each_sample():
    time = np.arange(1000) / 100
    u = np.random.default_rng(0).normal(size=1000)
    data = pd.DataFrame({"time": time, "u": u, "y": np.where(np.arange(1000) % 10, np.nan, time)})
    (record,) = trained_on(data, task=0.02)
    assert (record.dt, record.task) == (0.1, 0.02)
    np.testing.assert_allclose(record.inputs[:, 0], [u[0], *(u[k - 8 : k + 1 : 2].mean() for k in range(10, 1000, 10))])
    assert record.outputs[:, 0].tolist() == time[::10].tolist()
    with pytest.raises(lmssn.InputError, match="no whole fraction"):
        trained_on(data, task=0.03, dt=0.1)


def test_a_sensor_reading_counts_once_and_not_before_it_is_made(fitted, tmp_path):
    time = np.arange(300) / 10
    path = write_mdf(
        tmp_path / "run.mf4", power=(time, np.sin(time)), flow=(time, time), temperature=(time[::5] + 0.01, time[::5])
    )
    (record,) = model_records(fitted, path, None, ReadOptions(), outputs=False, keep_invalid=True, sensors=True)
    np.testing.assert_allclose(record.inputs[:, 2], np.where(np.arange(300) % 5 == 1, time - 0.1, np.nan), atol=1e-9)
