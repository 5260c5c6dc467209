"""Extrapolation, fallbacks and the entry points for firmware."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import firmware
import lmssn
from firmware import DTYPES, failures, interpreted
from lmssn import analysis
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.lowering.floating import FloatLowering
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.installation import Condition
from lmssn_train.running.free_run import run_model
from lmssn_train.running.guards import step_program
from plants import heater, lag, steps
from random_models import random_lmssn, random_network

OUTSIDE, STATE, INVALID, FAR, FALLBACK = 1, 2, 4, 8, 16
STORED = Path(__file__).parent / "stored" / "v1"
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


def linear(u, y, **options):
    return lmssn.fit((u, y), model="linear", order=1, effort="quick", **options)


def test_the_flag_has_hysteresis_and_a_switch_pins_neither_it_nor_the_distance():
    random = np.random.default_rng(0)
    u = np.column_stack([steps(3000, random), steps(3000, random) > 0])
    model = linear(u, lag(u.sum(axis=1), 0.5), delays={})
    centre, half = np.mean(model.inputs[0].trained), np.ptp(model.inputs[0].trained) / 2
    path = np.repeat([0.5, 1.02, 1.05, 1.02, 0.99, 1.02], 20)
    run = model.simulate(np.column_stack([centre + half * path, np.zeros(120)]))
    assert (run.status[19::20] & OUTSIDE > 0).tolist() == [False, True, True, True, False, True]
    assert (run.status[19::20] & FAR > 0).tolist() == [False, False, True, True, False, False]
    np.testing.assert_allclose(run.distance[20:80], path[20:80], rtol=2e-3)
    resting = model.simulate(np.repeat([[centre, 0], [centre, 1], [centre, 1.2]], 50, axis=0))
    assert resting.distance[[49, 99]].max() < 0.6
    assert resting.status[[49, 99, 149]].tolist() == [0, 0, OUTSIDE | FAR]


def test_flag_and_fallback_cover_the_samples_that_an_excursion_affects():
    random = np.random.default_rng(0)
    u = np.column_stack([steps(3000, random), steps(3000, random)])
    model = linear(u, lag(np.roll(u[:, 0], 4) + u[:, 1], 0.8), delays={"u1": 4})
    calm = np.zeros((200, 2))
    disturbed = calm.copy()
    disturbed[100:104, 0] = 2
    effect = np.abs(model.simulate(disturbed).outputs - model.simulate(calm).outputs)[:, 0]
    held = model.simulate(disturbed, fallback="hold")
    assert np.flatnonzero(held.status & OUTSIDE).tolist() == [100, 101, 102, 103]
    flagged = held.status & FALLBACK > 0
    assert flagged[effect > 0.06 * effect.max()].all()
    assert not flagged[:104].any()
    assert not flagged[130:].any()
    assert np.abs(held.outputs - model.simulate(calm).outputs).max() < 0.06 * effect.max()


def test_the_region_is_where_an_output_was_measured():
    u = steps(4000, np.random.default_rng(0))
    y = lag(u, 0.5)
    model = linear(u, np.where(u > 0.2, y, np.nan), delays={})
    assert model.inputs[0].trained == (u[u > 0.2].min(), u.max())
    assert (model.simulate(u[u < 0.1]).status & FAR).all()
    assert model.evaluate((u, y), warmup=10).nrmse["y1"] < 1e-3  # the way to those rows was not cut off
    sparse = np.where(np.arange(4000) % 100 == 0, y, np.nan)
    assert linear(u, sparse, delays={}).inputs[0].trained == (u[:3901].min(), u[:3901].max())


def test_a_handful_of_wild_samples_widens_no_range():
    u = steps(3000, np.random.default_rng(0))
    y = lag(u, 0.5)
    clean = linear(u, y, delays={})
    u[[500, 501, 2000]] = 6, 7, -9
    y[1000] = 8
    model = linear(u, y, delays={})
    for signal, expected in zip(model.inputs + model.outputs, clean.inputs + clean.outputs, strict=True):
        assert signal.trained == pytest.approx(expected.trained)
        assert signal.limits == pytest.approx(expected.limits, rel=0.1)


@pytest.mark.parametrize("behaviour", [{"fallback": "hold"}, {"sensor": True}])
def test_a_fallback_or_a_silent_sensor_changes_nothing_inside_the_region(behaviour):
    model = lmssn.load(STORED / "subnet.json")
    inputs = lmssn.read(STORED / "expected.csv")
    u = np.column_stack([inputs["power"], inputs["flow"]])
    y = np.where(np.arange(len(u)) < 20, inputs["linear"], np.nan)
    plain = model.simulate((u, y), warmup=20)
    assert not plain.status.any()
    run = model.simulate((u, y), warmup=20, **behaviour)
    np.testing.assert_allclose(run.states[20:], plain.states[20:], atol=1e-9)
    if "fallback" in behaviour:
        assert np.array_equal(run.outputs, plain.outputs)


@pytest.mark.parametrize("fallback", ["saturate", "hold", "linear"])
def test_the_fast_run_is_the_step_program(monkeypatch, fallback):
    """Across blocks, and with every guard at work."""
    monkeypatch.setattr("lmssn_train.running.free_run._BLOCK", 1500)
    model = random_lmssn([3, 2, 2, 1], n_inputs=3, n_outputs=2, delays=[0, 3, 1])
    first = model.inputs[0]
    model = replace(
        model,
        outputs=tuple(replace(each, mean=0.0) for each in model.outputs),
        base=random_lmssn([1], n_inputs=3, n_outputs=2).stage,
        enable=(Condition("u1", ">", first.mean - first.scale),),
        idle_inputs=tuple(signal.mean for signal in model.inputs),
        never_negative=("y2",),
    )
    inputs = model.typical_inputs(5000)
    inputs[1490:1520, 1] = np.nan
    inputs[2990:3003] = [signal.limits[1] + 1 for signal in model.inputs]
    behaviour = Behaviour(fallback=fallback, substitute={"y1": 3})
    fast = run_model(model, behaviour, inputs)
    exact = Interpreter(FloatLowering(step_program(model, behaviour), "float64").run()).run(inputs)
    np.testing.assert_allclose(fast.outputs, exact.outputs, atol=1e-9)
    assert np.array_equal(fast.status, exact.status)
    assert np.bitwise_or.reduce(fast.status) | STATE | FALLBACK == 127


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
    first = 200 + np.argmax(own.status[200:] & FAR > 0)
    np.testing.assert_allclose(share[[first - 1, first + 15, 299, -1]], [0, 0.5, 1, 0], atol=1e-6)
    assert np.abs(np.diff(share[100:])).max() < 1 / 32 + 1e-6
    assert np.array_equal(blended.status[100:] & FALLBACK > 0, share[100:] > 1e-3)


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
        for (int k = 0; k < 10; k++) model_step(&state, strange, y);
        printf("%f ", state.distance[0]);
        model_step(&state, beyond, y);
        printf("%f %f", state.input_distance[MODEL_IN_POWER], state.input_distance[MODEL_IN_FLOW]);
        return 0;
    }"""
    status, y, validity, near, far, power, flow = map(
        float, firmware.build_and_run(tmp_path, source, firmware.tool("cc")).split()
    )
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
