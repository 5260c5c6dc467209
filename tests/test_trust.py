"""Extrapolation, fallbacks and the entry points for firmware."""

from dataclasses import replace

import numpy as np
import pytest

import firmware
import lmssn
from firmware import DTYPES, failures, interpreted
from lmssn import analysis
from lmssn_codegen.backends.interpreter import Interpreter
from plants import heater, lag, steps
from random_models import random_lmssn, random_network

OUTSIDE, STATE, INVALID, FAR, FALLBACK = 1, 2, 4, 8, 16
NORMAL, STRANGE = [5.0, 2.0], [8.5, 1.0]  # both inside the box, but high power never came with low flow


def excursion(before=200, during=100, after=200):
    return np.repeat([NORMAL, STRANGE, NORMAL], [before, during, after], axis=0)


def test_a_broken_correlation_is_caught_inside_the_box(fitted):
    low, high = np.transpose([signal.trained for signal in fitted.inputs])
    inputs = np.random.default_rng(0).uniform(low, high, (5000, 2))
    broken = np.abs(inputs[:, 1] - 2 - 0.25 * (inputs[:, 0] - 5)) > 0.25
    status = fitted.simulate(inputs).status
    assert not (status & OUTSIDE).any()
    assert np.mean(status[broken] & FAR > 0) > 0.95
    assert fitted.evaluate(heater(6000, seed=2), warmup=50).flagged < 0.01


def test_the_flag_has_hysteresis_and_lets_go_of_a_switch():
    random = np.random.default_rng(0)
    u = np.column_stack([steps(3000, random), steps(3000, random) > 0])
    model = lmssn.fit((u, lag(u.sum(axis=1), 0.5)), model="linear", order=1, delays={})
    model = replace(model, faces=np.empty((0, 2)))
    centre, half = np.mean(model.inputs[0].trained), np.ptp(model.inputs[0].trained) / 2
    path = np.array([0.5, 1.02, 1.05, 1.02, 0.99, 1.02])
    run = model.simulate(np.column_stack([centre + half * path, np.zeros(6)]))
    assert (run.status & OUTSIDE > 0).tolist() == [False, True, True, True, False, True]
    assert (run.status & FAR > 0).tolist() == [False, False, True, True, False, False]
    np.testing.assert_allclose(run.distance[1:4], path[1:4], rtol=2e-3)


@pytest.mark.parametrize("fallback", ["saturate", "hold", "linear"])
@pytest.mark.parametrize("dtype", DTYPES)
def test_python_c_and_onnx_do_the_same_outside(fitted, tmp_path, dtype, fallback):
    inputs = np.vstack([excursion(), [[np.nan, 2.0], [30.0, 9.0]] * 10])
    lmssn.export(fitted, out=tmp_path, dtype=dtype, fallback=fallback)
    assert failures(lmssn.verify(tmp_path, inputs, steps=3000)) == []
    (outputs, status), python = interpreted(tmp_path, inputs), fitted.simulate(inputs, fallback=fallback)
    np.testing.assert_allclose(outputs[:500], python.outputs[:500], atol=0.1)
    assert np.array_equal(status & 31, python.status)


def test_hold_keeps_the_last_good_output(fitted):
    run = fitted.simulate(excursion(), fallback="hold")
    assert np.ptp(run.outputs[199:300]) == 0
    assert np.array_equal(run.status & FALLBACK > 0, run.status & FAR > 0)
    assert run.outputs[-1] == pytest.approx(fitted.simulate(excursion()).outputs[-1])


def test_the_linear_model_takes_over_and_hands_back_without_a_jump(fitted):
    blended, own = (fitted.simulate(excursion(), fallback=each) for each in ("linear", "saturate"))
    linear = replace(fitted, stage=fitted.base).simulate(excursion()).outputs
    share = ((blended.outputs - own.outputs) / (linear - own.outputs))[:, 0]
    np.testing.assert_allclose(share[[199, 215, 299, -1]], [0, 0.5, 1, 0], atol=1e-6)
    assert np.abs(np.diff(share[100:])).max() < 1 / 32 + 1e-6
    assert np.array_equal(blended.status[100:] & FALLBACK > 0, share[100:] > 1e-3)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_sensor_corrects_the_state_while_it_is_valid(fitted, tmp_path, dtype):
    data = heater(3000, seed=3)
    data["temperature [°C]"] += 2 * lag(np.random.default_rng(0).normal(0, 10, 3000), 0.99)  # an unknown heat source
    assert fitted.evaluate(data, sensor=True).rmse["temperature"] < 0.6 * fitted.evaluate(data).rmse["temperature"]
    data.iloc[1000:2000, -1] = np.nan
    corrected = fitted.simulate(data, sensor=True)
    np.testing.assert_allclose(corrected.outputs[1200:2000], fitted.simulate(data).outputs[1200:2000], atol=1e-6)
    assert not (corrected.status & INVALID).any()
    manifest = lmssn.export(fitted, out=tmp_path, dtype=dtype, sensor=True)
    assert [port.name for port in manifest.inputs] == ["power", "flow", "temperature_sensor"]
    assert failures(lmssn.verify(tmp_path, data, steps=2000)) == []
    np.testing.assert_allclose(interpreted(tmp_path, data.to_numpy()[:, 1:])[0], corrected.outputs, atol=0.05)


def test_firmware_starts_at_rest_and_reads_validities_and_distances(fitted, tmp_path):
    lmssn.export(fitted, out=tmp_path)
    source = """
    #include <stdio.h>
    #include "model.h"
    int main(void) {
        model_state_t state;
        float u[] = {7.0f, 2.4f}, strange[] = {8.5f, 1.0f}, beyond[] = {5.0f, 4.0f}, y[1], sum = 0;
        model_equilibrium(&state, u);
        printf("%u ", (unsigned)model_step(&state, u, y));
        for (unsigned i = 0; i < sizeof state.validity / sizeof(float); i++) sum += state.validity[i];
        printf("%f %f %f ", y[0], sum, state.distance[0]);
        model_step(&state, strange, y);
        printf("%f ", state.distance[0]);
        model_step(&state, beyond, y);
        printf("%f %f", state.input_distance[MODEL_IN_POWER], state.input_distance[MODEL_IN_FLOW]);
        return 0;
    }"""
    status, y, validity, near, far, power, flow = map(float, firmware.build_and_run(tmp_path, source).split())
    assert (status, y) == (0, pytest.approx(analysis.equilibrium(fitted, [7.0, 2.4]).outputs[0], abs=1e-3))
    assert validity == pytest.approx(sum(len(each.local_models) > 1 for each in fitted.dynamics.networks))
    assert max(near, power) < 1 < min(far, flow)
    assert (
        "high power with low flow" in (header := (tmp_path / "model.h").read_text()) or "low flow with high" in header
    )


def abuse(program, steps):
    """Stuck, stepped, full-scale and invalid inputs, in stretches."""
    random = np.random.default_rng(0)
    info = (np.iinfo if program.is_integer else np.finfo)(program.dtype)
    trained = program.encode(np.transpose([port.trained for port in program.inputs]))
    special = [info.min, info.max, info.min + 1, 0] + ([] if program.is_integer else [np.nan, np.inf, -np.inf])
    levels = np.vstack([trained, np.outer(special, np.ones(trained.shape[1], int))]).astype(program.dtype)
    lengths = random.choice([1, 1, 2, 10, 1000], steps // 100)
    chosen = np.take_along_axis(levels, random.integers(len(levels), size=(len(lengths), trained.shape[1])), axis=0)
    return chosen.repeat(lengths, axis=0)[:steps]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("family", ["fitted", "lolimot", "hard", "rnn", "lstm", "gru"])
def test_a_million_abusive_steps_leave_the_output_bounded_and_it_recovers(fitted, tmp_path, family, dtype):
    if family in ("rnn", "lstm", "gru"):
        model = random_network(family, [3], n_inputs=2, activation="relu")
    else:
        options = {"partition": "lolimot"} if family == "lolimot" else {"hard": True}
        model = fitted if family == "fitted" else random_lmssn([3, 2, 2], n_inputs=2, delays=[2], **options)
    lmssn.export(model, out=tmp_path, dtype=dtype, tolerance=0.1)
    program = firmware.program_of(tmp_path)
    normal, bad = program.encode(model.typical_inputs(500)), abuse(program, 1_000_000)
    assert len(bad) == 1_000_000
    disturbed, calm = (program.decode(Interpreter(program).run(u).outputs) for u in (np.vstack([bad, normal]), normal))
    output = model.outputs[0]
    assert np.abs(disturbed - output.mean).max() < 50 * output.scale
    np.testing.assert_allclose(disturbed[-100:], calm[-100:], atol=0.01 * output.scale)
