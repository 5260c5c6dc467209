"""The families beside LMSSN and recurrent networks: each through every verb, and what is particular to each."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import lmssn
from firmware import DTYPES, failures, interpreted
from lmssn import InputError
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.export.manifest import read_export
from lmssn_train.data.section import Section
from lmssn_train.fields import convolutions
from lmssn_train.fields.training import _Arrays
from lmssn_train.identify.refinement import for_training
from lmssn_train.model.storage import model_hash
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running import traced_jax
from lmssn_train.running.simulators import trainable_of
from plants import heater, lag, steps
from reference import simulate_family

ROOT = Path(__file__).parents[1]
COLUMNS = {"inputs": "power,flow", "outputs": "temperature"}
ENCODED = {"order": 2, "hidden": 4, "history": 4, "steps": 100}
FAMILIES = {
    "ssnn": {"model": "ssnn", "order": 2, "hidden": "4,3"},
    "subnet": {"model": "subnet", **ENCODED, "delays": {"flow": 1}},
    "continuous": {"model": "subnet", **ENCODED, "continuous": True},
    "innovation": {"model": "subnet", **ENCODED, "innovation": True, "start": "random"},
    "koopman": {"model": "koopman", **ENCODED, "lifted": 4},
    "pnlss": {"model": "pnlss", "order": 2},
    "narx": {"model": "narx", "order": 2, "max_splits": 3, "partition": "lolimot"},
    "nfir": {"model": "nfir", "order": 24, "max_splits": 4},
}


@cache
def fitted(family):
    return lmssn.fit(heater(3000, seed=1), **COLUMNS, **FAMILIES[family])


@pytest.mark.parametrize("family", FAMILIES)
def test_each_family_goes_through_every_verb(tmp_path, family):
    fitted(family).save(tmp_path / "model.json")
    model, test = lmssn.load(tmp_path / "model.json"), heater(1500, seed=2, noise=0)
    assert model_hash(model) == model_hash(fitted(family))
    assert lmssn.info(model).model == FAMILIES[family]["model"]
    evaluation = model.evaluate(test, warmup=50)
    assert evaluation.nrmse["temperature"] < (0.08 if family in ("narx", "nfir", "koopman") else 0.03)
    assert evaluation.flagged < 0.05

    inputs = test.to_numpy()[:, 1:3]
    expected = simulate_family(model, inputs)
    np.testing.assert_allclose(model.simulate(inputs).outputs, expected, rtol=1e-9)
    given = np.pad(inputs, ((0, 0), (0, int(model.dynamics.predicts))), constant_values=np.nan)
    for i, dtype in enumerate(DTYPES):
        lmssn.export(model, inputs, out=tmp_path / dtype, dtype=dtype, calibratable=dtype == "int32")
        error = np.std(interpreted(tmp_path / dtype, given)[0] - expected)
        assert error < (5e-3 if dtype == "int16" else 2e-5) * expected.std()
        assert failures(result := lmssn.verify(tmp_path / dtype, steps=200)) == []
        assert any("initialiser" in check.name for check in result.checks) == bool(model.dynamics.window)
        if i == list(FAMILIES).index(family) % 4:
            core = ["cortex-m4f", "ppc", "cortex-m0plus", "rv32"][i]
            assert failures(lmssn.verify(tmp_path / dtype, target=core, steps=20)) == []
    assert (
        lmssn.report(model, test, out=tmp_path / "r.html", export=tmp_path / "int16", target=[]).verdict.level != "bad"
    )
    check_derivatives(model.dynamics)
    if model.dynamics.window:
        check_initialiser(model, test, tmp_path)


def check_derivatives(dynamics):
    random = np.random.default_rng(0)
    model = trainable_of(dynamics)
    sections = for_training(dynamics, [Section.of(random.normal(0, 0.3, (50, 2)), random.normal(0, 0.3, (50, 1)))])
    direction, states = random.normal(0, 1e-7, len(model.parameters)), np.zeros((len(sections), dynamics.order))
    with Workers.started() as workers:
        objective = Objective(sections, workers)
        up, down = (objective.loss(model.with_parameters(model.parameters + s * direction), states) for s in (1, -1))
        slope = objective.normal_equations(model, states).gradient @ direction
    assert slope == pytest.approx((down - up) / 4, rel=2e-3)
    if dynamics.family != "narx":
        u = sections[-1].inputs
        outputs = traced_jax.simulate(dynamics, dynamics.parameters, states[:1].T, u[:, :, None])[1][:, :, 0]
        np.testing.assert_allclose(outputs, model.simulate(u, states[0])[1], atol=1e-4)


def check_initialiser(model, test, folder):
    """After it, the export goes on as Python does after a warm-up, and close to the plant from the first step."""
    u, y = np.hsplit(test.to_numpy()[700:800, 1:], [2])
    for dtype in DTYPES:
        manifest, compiled = read_export(folder / dtype)
        past = np.append(u[: manifest.history], y[: manifest.history])[None]
        state = Interpreter(compiled.initialiser).run(compiled.initialiser.encode(past)).states[0]
        later = np.pad(u[manifest.history :], ((0, 0), (0, len(manifest.inputs) - 2)), constant_values=np.nan)
        outputs = compiled.program.decode(
            Interpreter(compiled.program).run(compiled.program.encode(later), state).outputs
        )
        expected = model.simulate((u, y), warmup=manifest.history).outputs[manifest.history :]
        np.testing.assert_allclose(outputs, expected, atol=0.02 * model.outputs[0].scale if dtype == "int16" else 1e-3)
        np.testing.assert_allclose(outputs, y[manifest.history :], atol=0.3 * model.outputs[0].scale)

    source = folder / "float32/model.c"
    source.write_text(re.sub(r"(encoder_offsets\[\d+\] = \{)", r"\g<1>0.5F + ", source.read_text()))
    checks = lmssn.verify(folder / "float32", steps=10).checks
    assert [check.name for check in checks if check.outcome != "passed"] == ["initialiser on host"]
    lmssn.export(model, out=folder / "again", like=folder / "int32")
    assert (folder / "again/model.c").read_text() == (folder / "int32/model.c").read_text()


def disturbed(seed, samples=4000):
    """Process noise drives a slow state."""
    random = np.random.default_rng(seed)
    u = steps(samples, random)
    return u, np.tanh(lag(2 * u + random.normal(0, 2, samples), 0.95)) + random.normal(0, 0.01, samples)


def test_the_innovation_form_predicts_better_than_the_output_error_form():
    plain, noisy = (lmssn.fit(disturbed(1), model="subnet", **ENCODED, innovation=each) for each in (False, True))
    free, own_free = (model.evaluate(disturbed(2), warmup=20) for model in (plain, noisy))
    corrected, predicted = (model.evaluate(disturbed(2), warmup=20, sensor=True) for model in (plain, noisy))
    assert (free.mode, predicted.mode) == ("free run", "prediction")
    assert predicted.rmse["y1"] < min(0.45 * free.rmse["y1"], corrected.rmse["y1"])
    assert own_free.rmse["y1"] < 1.1 * free.rmse["y1"]


@pytest.mark.parametrize("factor", [0.25, 3])
def test_continuous_time_exports_at_another_sample_time(tmp_path, factor):
    model = fitted("continuous")
    coarse = heater(300, seed=2).to_numpy()[:, 1:3]
    fine = coarse.repeat(round(max(factor, 1 / factor)), axis=0)
    own, other = (coarse, fine) if factor < 1 else (fine, coarse)
    manifest = lmssn.export(model, out=tmp_path, sample_time=0.1 * factor)
    assert manifest.dt == pytest.approx(0.1 * factor)
    expected, outputs = model.simulate(own).outputs, interpreted(tmp_path, other)[0]
    expected, outputs = (expected, outputs[::4]) if factor < 1 else (expected[::3], outputs)
    assert np.std(outputs - expected) < 0.01 * expected.std()

    u, y = np.tile([[6.0, 2.3]], (200, 1)), model.simulate(np.tile([[6.0, 2.3]], (200, 1))).outputs[-1:].repeat(200, 0)
    states = [each.simulate((u, y), warmup=100).states[100] for each in (model, model.at_sample_time(0.1 * factor))]
    np.testing.assert_allclose(*states, atol=1e-9)
    with pytest.raises(InputError, match="--continuous"):
        lmssn.export(fitted("pnlss"), out=tmp_path, sample_time=1)


def test_refinement_on_the_output_error_removes_the_bias_of_narx():
    def record(seed, noise):
        u = steps(3000, random := np.random.default_rng(seed))
        return u, lag(lag(u, 0.9), 0.8) + random.normal(0, noise, len(u))

    models = (lmssn.fit(record(1, 0.05), model="narx", order=2, max_splits=0, refine=each) for each in (False, True))
    plain, refined = (model.evaluate(record(2, 0), warmup=50).rmse["y1"] for model in models)
    assert refined < plain / 3


@pytest.mark.parametrize("family", ["ssnn", "subnet", "narx"])
def test_the_time_limit_leaves_a_model(family):
    model = lmssn.fit(heater(3000, seed=1), **COLUMNS, **FAMILIES[family], time_limit=1e-3)
    assert model.provenance["stopped"] == "time limit"
    assert model.evaluate(heater(500, seed=2), warmup=50).nrmse["temperature"] < 0.5


@pytest.mark.parametrize("family", ["ssnn", "pnlss", "narx"])
def test_a_file_whose_weights_do_not_fit_is_refused(tmp_path, family):
    fitted(family).save(path := tmp_path / "model.json")
    members = json.loads(path.read_text())
    dynamics = members["stage"]["dynamics"]
    dynamics.update({"input_lags": 3} if family == "narx" else {"weights": dynamics["weights"] | {"state": [[1.0]]}})
    path.write_text(json.dumps(members))
    with pytest.raises(InputError, match="is damaged"):
        lmssn.load(path)


def follow_the_recipe(folder):
    """A block goes into the file that was named last: Python at its end, and a diff where it fits."""
    recipe = (ROOT / "docs/new-family.md").read_text()
    for named, language, block in re.findall(r"`(lmssn_train/\S+\.py)`|```(\w+)\n(.*?)\n```", recipe, re.S):
        if named:
            path = folder / named
            continue
        source = path.read_text() if path.exists() else ""
        if language == "diff":
            lines = block.splitlines()
            before, after = ("\n".join(line[1:] for line in lines if line[0] != sign) for sign in "+-")
            assert before in source
            path.write_text(source.replace(before, after))
        else:
            path.write_text(f"{source}\n\n{block}\n")


def test_the_family_in_the_manual_fits_saves_loads_exports_and_verifies(tmp_path):
    shutil.copytree(ROOT / "lmssn_train", tmp_path / "lmssn_train")
    follow_the_recipe(tmp_path)
    heater(3000, seed=1).to_csv(tmp_path / "data.csv", index=False)
    script = """
import lmssn
lmssn.fit("data.csv", inputs="power,flow", outputs="temperature", model="bilinear", order=2, out="heater.json")
model = lmssn.load("heater.json")
assert lmssn.info(model).model == "bilinear"
assert model.stage.validation_error < 0.7 * model.base.training_error
lmssn.export("heater.json", out="c", dtype="int16")
assert lmssn.verify("c", steps=100).passed
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr


def test_frames_of_any_size_go_through_jax_and_onnx_alike():
    shape, random = (11, 21, 2), np.random.default_rng(0)
    weights = convolutions.first_weights(shape, 1, random)
    latent = replace(fitted("continuous"), faces=np.empty((0, 2)))
    model = lmssn.fields.FieldModel(latent=latent, shape=shape, mean=np.ones(2), scale=np.r_[2, 3], weights=weights)
    u, frames = latent.typical_inputs(20), random.normal(size=(4, *shape))
    codes = np.array(convolutions.encode(_Arrays(), weights, shape, (frames - 1) / [2, 3]), float)
    codes = latent.simulate((u, np.resize(codes, (20, 1)).clip(*latent.outputs[0].limits)), warmup=4).outputs[4:]
    expected = np.array(convolutions.decode(_Arrays(), weights, shape, codes)) * [2, 3] + 1
    np.testing.assert_allclose(model.simulate(u, frames)[4:], expected, atol=1e-3)


def test_long_data_is_trained_in_part_and_finished_whole(monkeypatch):
    monkeypatch.setattr("lmssn_train.identify.refinement._SAMPLES", 4000)
    records = [heater(600, seed=seed) for seed in range(24)]
    model = lmssn.fit(records, **COLUMNS, model="pnlss", order=2, delays={})
    assert model.evaluate(heater(1500, seed=99), warmup=50).nrmse["temperature"] < 0.03
    assert model.evaluate(records, warmup=50).flagged < 0.01


def test_the_order_counts_a_state_that_only_moves_a_gain():
    random = np.random.default_rng(0)
    u, v = steps(6000, random), steps(6000, random)
    y = lag(u, 0.5) * (1 + 0.8 * lag(v, 0.95)) + random.normal(0, 0.005, 6000)
    model = lmssn.fit((np.column_stack([u, v]), y), model="ssnn", delays={})
    assert model.order > 1 and model.stage.validation_error < 0.05


@pytest.mark.parametrize(
    "options", [{"model": "narx", "order": 1, "max_splits": 3}, {"model": "gru", "order": 30, "steps": 400}], ids=str
)
def test_training_sees_through_an_analyser(options):
    """The network is too large for Levenberg-Marquardt, so Adam alone has to do that."""
    u = steps(4000, random := np.random.default_rng(0))
    y = np.tanh(2 * lag(u, 0.5))
    recorded = lag(y, np.exp(-0.1)) + random.normal(0, 0.003, len(u))
    model = lmssn.fit((u[:3000], recorded[:3000]), dt=0.1, analyser={"y1": (0.1, 1.0)}, effort="quick", **options)
    assert np.std((model.simulate(u[:, None]).outputs[:, 0] - y)[3000:]) < 0.2 * np.std(recorded - y)


@pytest.mark.parametrize(
    ("options", "most"), [({"model": "pnlss"}, 0.02), ({"model": "gru", "order": 4}, 0.06)], ids=str
)
def test_the_initial_states_of_many_short_records_do_not_stand_in_for_the_dynamics(options, most):
    u = steps(8000, random := np.random.default_rng(0), hold=5)
    y = lag(u + 0.3 * u**2, 0.85)
    noisy = y + random.normal(0, 0.005, len(y))
    records = [(u[start : start + 20], noisy[start : start + 20]) for start in range(0, 6000, 75)]
    model = lmssn.fit(records, effort="quick", **options)
    assert model.evaluate((u[6000:], y[6000:]), warmup=50).nrmse["y1"] < most
