"""A virtual sensor in its place: limits, enabling, analysers, tasks, a real sensor, bounds and a known start."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import firmware
import lmssn
from firmware import failures, interpreted
from lmssn import InputError
from lmssn_codegen.ir.program import Status
from lmssn_train.model.installation import Analyser, Condition
from plants import heater, lag, steps

STORED = Path(__file__).parent / "stored" / "v1"
FORMATS = ["float32", "int16"]
QUICK = {"inputs": "speed,load", "outputs": "nox", "model": "linear", "order": 1, "effort": "quick", "delays": {}}


def rms(values):
    return np.sqrt(np.nanmean(np.square(values)))


def engine(samples, seed, stops=()):
    """Linear, and noisier at a high load. While it stands, the recorded NOx is nonsense."""
    random = np.random.default_rng(seed)
    speed = 2000 + 1000 * steps(samples, random)
    load = 50 + 40 * steps(samples, random)
    true = 100 + lag(0.1 * speed + 5 * load - 450, 0.7) + 300
    nox = true + random.normal(0, 1, samples) * np.exp(load / 30)
    for start in stops:
        speed[start : start + 100] = 0
        nox[start : start + 100] = 900
    return pd.DataFrame({"time": np.arange(samples) / 10, "speed": speed, "load": load, "nox": nox, "true": true})


def inputs_of(data):
    return data[["speed", "load"]].to_numpy()


@pytest.fixture(scope="module")
def sensor():
    return lmssn.fit(engine(6000, 0, stops=[1000, 3000]), enable="speed>400", **QUICK)


@pytest.mark.parametrize("dtype", FORMATS)
def test_an_output_that_was_never_negative_stays_so(tmp_path, dtype):
    data = engine(2000, 0)
    data["nox"] = (data["true"] - 250).clip(lower=0)
    model = lmssn.fit(data, **QUICK)
    low = np.tile([1000.0, 10.0], (50, 1))
    run = model.simulate(low)
    assert (run.outputs[-1, 0], run.status[-1] & Status.OUTPUT_LIMIT) == (0, Status.OUTPUT_LIMIT)
    lmssn.export(model, out=tmp_path, dtype=dtype)
    outputs, status = interpreted(tmp_path, low)
    assert (outputs[-1, 0], status[-1]) == (0, run.status[-1])
    lmssn.export(model, out=tmp_path, dtype=dtype, output_range={"nox": (-5, None)})
    assert interpreted(tmp_path, low)[0][-1, 0] == pytest.approx(-5, abs=0.05)
    lmssn.export(model, out=tmp_path, dtype=dtype, output_range={"nox": (None, 900)})
    assert interpreted(tmp_path, low)[0][-1, 0] == 0
    data["nox"] -= 1
    assert lmssn.fit(data, **QUICK).simulate(low).outputs[-1, 0] < -5


@pytest.mark.parametrize("options", [{}, {"lsb": {"temperature": 0.003}, "offset": {"temperature": 31.7}}])
@pytest.mark.parametrize("mean", [0.7, 1.9, 5.3])
def test_no_rounding_passes_the_limit_at_zero(tmp_path, mean, options):
    model = lmssn.load(STORED / "gru.json")
    model = replace(model, outputs=(replace(model.outputs[0], mean=mean),), never_negative=("temperature",))
    lmssn.export(model, out=tmp_path, dtype="int16", tolerance=0.1, **options)
    assert 0 <= interpreted(tmp_path, model.typical_inputs(2000))[0].min() < 0.02


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_stop_gives_the_substitute_and_leaves_no_trace(sensor, tmp_path, dtype):
    assert sensor.inputs[0].trained[0] > 1000
    assert sensor.outputs[0].trained[1] < 800
    data = engine(1000, 1, stops=[400])
    stopped = data["speed"].to_numpy() == 0
    lmssn.export(sensor, out=tmp_path, dtype=dtype, substitute={"nox": -1})
    assert failures(lmssn.verify(tmp_path, data, steps=2000)) == []
    outputs, status = interpreted(tmp_path, inputs_of(data))
    assert np.array_equal(status & Status.NOT_ENABLED > 0, stopped)
    assert (outputs[stopped] == -1).all()
    assert rms((outputs[:, 0] - data["true"])[510:]) < 5
    np.testing.assert_allclose(sensor.simulate(data, substitute={"nox": -1}).outputs, outputs, atol=0.2)

    data.loc[:499, "load"] = 1e6  # neither the time before the stop nor the stop itself shows afterwards
    restarted, status = interpreted(tmp_path, inputs_of(data))
    np.testing.assert_allclose(restarted[500:], outputs[500:], atol=0.05)
    assert not status[500:510].any()


@pytest.mark.parametrize("kind", ["linear", "lmssn", "narx"])
def test_a_flag_can_enable_the_model(tmp_path, kind):
    data = engine(3000, 0, stops=[1000])
    data["running"] = 1.0 * (data["speed"] > 0)
    options = QUICK | {"inputs": "speed,load,running", "model": kind}
    model = lmssn.fit(data, enable="running>=1", **options, **({} if kind == "linear" else {"max_splits": 1}))
    lmssn.export(model, out=tmp_path, dtype="int16")
    outputs, status = interpreted(tmp_path, data[["speed", "load", "running"]].to_numpy())
    assert np.array_equal(status & Status.NOT_ENABLED > 0, data["running"] == 0)
    assert rms((outputs[:, 0] - data["true"])[1200:]) < 5


@pytest.mark.parametrize(
    ("relation", "enabled"), [(">", [0, 0, 1]), (">=", [0, 1, 1]), ("<", [1, 0, 0]), ("<=", [1, 1, 0])]
)
def test_each_comparison_holds_to_its_edge_and_all_must_hold(sensor, relation, enabled):
    model = replace(sensor, enable=(*sensor.enable, Condition.parsed(f"load {relation} 5e1", ["load"])))
    status = model.simulate(np.array([[2000, 49], [2000, 50], [2000, 51], [0, 49], [0, 51]])).status
    assert (status & Status.NOT_ENABLED == 0).tolist() == [*enabled, 0, 0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"enable": "speed=400"}, "compares an input with a number"),
        ({"enable": "rpm>400"}, "'rpm' is not one of the inputs"),
        ({"enable": "speed>9000"}, "in no row is speed>9000"),
        ({"analyser": {"co": (1, 1)}}, "'co' is not one of the outputs"),
        ({"analyser": {"nox": (1e9, 1)}}, "above the limit"),
        ({"analyser": {"nox": (90, 1)}}, "is empty"),
    ],
)
def test_an_impossible_installation_is_refused(options, message):
    with pytest.raises(InputError, match=message):
        lmssn.fit(engine(500, 0), **QUICK, **options)


@pytest.mark.parametrize(
    ("changes", "options", "message"),
    [
        ({}, {"substitute": {"co": 0}}, "'co' is not one of the outputs"),
        ({"enable": (), "idle_inputs": ()}, {"substitute": {"nox": 0}}, "fitted with --enable"),
        ({}, {"task": 0.03}, "no whole fraction"),
        ({"dt": None}, {"task": 0.01}, "sample time, which is unknown"),
        ({"bound": None}, {"uncertainty": True}, "has no error bound"),
    ],
)
def test_an_impossible_behaviour_is_refused(sensor, tmp_path, changes, options, message):
    with pytest.raises(InputError, match=message):
        lmssn.export(replace(sensor, **changes), out=tmp_path, **options)


def behind_an_analyser(samples, seed):
    data = engine(samples, seed)
    pole = np.exp(-0.1 / 1.5)
    late = np.append(np.full(8, data["true"][0]), data["true"][:-8])
    reading = lfilter([1 - pole], [1, -pole], late - late[0]) + late[0]
    np.testing.assert_allclose(Analyser(0.8, 1.5).reading(data["true"].to_numpy(), 0.1), reading)
    data["nox"] = reading + np.random.default_rng(seed).normal(0, 3, samples)
    data.loc[500:520, "nox"] = np.nan
    return data


def test_the_model_gives_the_signal_ahead_of_the_analyser():
    training, test = behind_an_analyser(4000, 0), behind_an_analyser(2000, 1)
    model = lmssn.fit(training, analyser={"nox": (0.8, 1.5)}, **QUICK)
    assert rms((model.simulate(test, warmup=50).outputs[:, 0] - test["true"])[50:]) < 2
    assert model.outputs[0].scale == pytest.approx(training["nox"].std(), rel=0.01)
    assert model.outputs[0].trained == pytest.approx((training["true"].min(), training["true"].max()), rel=0.05)

    test["nox"] += 30  # a real sensor with the same lag teaches the offset, and not its lag
    assert rms((model.simulate(test, sensor=True).outputs[:, 0] - test["true"] - 30)[1500:]) < 4


@pytest.mark.parametrize("dtype", FORMATS)
@pytest.mark.parametrize("averaging", [False, True])
def test_in_a_faster_task_the_model_steps_once_in_each_sample(sensor, tmp_path, dtype, averaging):
    model = replace(sensor, task=0.025 if averaging else None)
    calls = inputs_of(engine(2001, 2, stops=[802])) + np.random.default_rng(0).normal(0, [30, 5], (2001, 2))
    manifest = lmssn.export(model, out=tmp_path, dtype=dtype, **({} if averaging else {"task": 0.025}))
    assert manifest.dt == 0.025
    assert failures(lmssn.verify(tmp_path, steps=2000)) == []
    saturated = calls.clip(*np.transpose([signal.limits for signal in model.inputs]))
    means = np.vstack([saturated[:1], saturated[1:].reshape(-1, 4, 2).mean(axis=1)])
    expected = sensor.simulate(means if averaging else calls[::4])
    outputs, status = interpreted(tmp_path, calls)
    np.testing.assert_allclose(outputs, expected.outputs.repeat(4, axis=0)[:2001], atol=0.2)
    assert np.mean(status != expected.status.repeat(4)[:2001]) < 0.01


@pytest.mark.parametrize("dtype", FORMATS)
def test_a_real_sensor_teaches_a_gain_and_an_offset_that_last(fitted, tmp_path, dtype):
    data = heater(4000, seed=3)
    aged = 1.2 * data["temperature [°C]"].to_numpy() - 9
    data["temperature [°C]"] = np.where(np.arange(4000) < 2000, aged, np.nan)
    taught = fitted.simulate(data, sensor=True)
    assert rms((taught.outputs[:, 0] - aged)[3000:]) < 0.1 * rms(fitted.simulate(data).outputs[:, 0] - aged)
    assert not (taught.status & Status.INPUT_INVALID).any()
    manifest = lmssn.export(fitted, out=tmp_path, dtype=dtype, sensor=True)
    assert [port.name for port in manifest.inputs] == ["power", "flow", "temperature_sensor"]
    assert failures(lmssn.verify(tmp_path, data, steps=2000)) == []
    np.testing.assert_allclose(interpreted(tmp_path, data.to_numpy()[:, 1:])[0], taught.outputs, atol=0.05)


def test_a_real_sensor_corrects_the_state_and_a_broken_one_teaches_only_so_much(fitted):
    data = heater(3000, seed=3)
    data["temperature [°C]"] += 2 * lag(np.random.default_rng(0).normal(0, 10, 3000), 0.99)  # an unknown heat source
    assert fitted.evaluate(data, sensor=True).rmse["temperature"] < 0.6 * fitted.evaluate(data).rmse["temperature"]
    data["temperature [°C]"] = np.where(np.arange(3000) < 2500, 1000.0, np.nan)
    output = fitted.outputs[0]
    fitted = replace(fitted, analysers={"temperature": Analyser(0, 0)})  # so that no state is driven out of its range
    free = fitted.simulate(data).outputs[2700:] - output.mean
    taught = fitted.simulate(data, sensor=True).outputs[2700:] - output.mean
    gain, offset = np.polyfit(free[:, 0], taught[:, 0], 1)
    assert 0.5 - 1e-6 < gain < 2 + 1e-6
    assert offset == pytest.approx(2 * output.scale)


@pytest.mark.parametrize("dtype", FORMATS)
def test_the_bound_covers_nine_in_ten_errors_and_widens_outside(sensor, tmp_path, dtype):
    data = engine(6000, 4)
    lmssn.export(sensor, out=tmp_path, dtype=dtype, uncertainty=True)
    assert failures(lmssn.verify(tmp_path, steps=2000)) == []
    nox, bound = interpreted(tmp_path, inputs_of(data))[0].T
    errors = np.abs(data["nox"] - nox).to_numpy()
    assert 0.86 < np.mean(errors < bound) < 0.94
    fifths = np.array_split(errors[np.argsort(bound)], 5)
    assert rms(fifths[-1]) > 3 * rms(fifths[0])
    inside, outside = (interpreted(tmp_path, np.tile([speed, 50.0], (200, 1)))[0][-1, 1] for speed in (2900, 3500))
    assert outside > 2 * inside


@pytest.mark.parametrize(("family", "dtype"), [("oblique", "int16"), ("gru", "float32"), ("subnet", "float32")])
def test_firmware_starts_the_state_from_a_known_output(tmp_path, family, dtype):
    model = lmssn.load(STORED / f"{family}.json")
    lmssn.export(model, out=tmp_path, dtype=dtype, start_function=True)
    assert failures(lmssn.verify(tmp_path, steps=500)) == []
    program = firmware.program_of(tmp_path)
    output = program.outputs[0]
    power, flow = program.encode(np.array([5.0, 2.0]))
    known = model.outputs[0].mean - model.outputs[0].scale
    source = f"""
    #include <stdio.h>
    #include "model.h"
    int main(void) {{
        model_state_t state;
        {firmware.C_TYPES[dtype]} u[] = {{{power}, {flow}}}, y[] = {{{(known - output.offset) / output.lsb}}};
        model_start(&state, u, y);
        model_step(&state, u, y);
        printf("%f", (double)y[0]);
        return 0;
    }}"""
    first = float(firmware.build_and_run(tmp_path, source, [*firmware.tool("cc"), "-w"])) * output.lsb + output.offset
    assert first == pytest.approx(known, abs=0.02 * model.outputs[0].scale)


@pytest.mark.parametrize(("family", "dtype"), [("lstm", "int16"), ("innovation", "int32"), ("narx", "float64")])
def test_all_of_it_together_verifies_for_other_families(sensor, tmp_path, family, dtype):
    model = replace(
        lmssn.load(STORED / f"{family}.json"),
        enable=(Condition("power", ">=", 2),),
        idle_inputs=(3.0, 1.5),
        never_negative=("temperature",),
        analysers={"temperature": Analyser(0.2, 0.5)} if family == "lstm" else {},
        task=0.05,
        bound=sensor.bound,
    )
    options = {"sensor": True, "uncertainty": True, "fallback": "hold", "calibratable": True, "tolerance": 0.02}
    lmssn.export(model, out=tmp_path, dtype=dtype, **options)
    assert failures(lmssn.verify(tmp_path, steps=1000)) == []
