"""Identification of simulated plants."""

import logging
import subprocess
import sys
from dataclasses import replace
from itertools import accumulate

import numpy as np
import pytest
from scipy.signal import butter, dfreqresp, lfilter

import lmssn
from lmssn import InputError
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.model.storage import model_hash
from plants import heater, lag, nrmse, steps

COLUMNS = {"inputs": "power,flow", "outputs": "temperature"}
RESONANCE, LOW_PASS = ([0, 0.1, 0.08], [1, -1.5, 0.7]), butter(1, 0.2)


def bent(x):
    return np.tanh(1.5 * x) + 0.3 * x**2


BLOCKS = {
    "wiener": (2, lambda u: bent(lfilter(*RESONANCE, u))),
    "hammerstein": (2, lambda u: lfilter(*RESONANCE, bent(u))),
    "hammerstein-wiener": (2, lambda u: np.tanh(lfilter(*RESONANCE, u + 0.4 * u**2))),
    "wiener-hammerstein": (3, lambda u: lfilter(*RESONANCE, bent(lag(u, 0.6)))),
}


def record(plant, samples=5000, seed=0, noise=0.005, hold=6):
    random = np.random.default_rng(seed)
    u = steps(samples, random, hold)
    return u, plant(u) + random.normal(0, noise, samples)


def hammerstein(samples=5000, seed=0, noise=0.005):
    return record(BLOCKS["hammerstein"][1], samples, seed, noise)


def test_defaults_reach_the_noise_and_beat_the_linear_model():
    model = lmssn.fit(heater(4000, seed=1), **COLUMNS)
    assert model.evaluate(heater(3000, seed=2, noise=0), warmup=50).rmse["temperature"] < 0.06
    assert model.stage.validation_error < model.sizes[0].validation_error / 2
    assert (model.dt, model.outputs[0].unit) == (0.1, "°C")


def test_the_same_data_gives_the_same_model(fitted):
    again = lmssn.fit(heater(6000, seed=1), **COLUMNS, order=2, max_splits=4)
    assert model_hash(again) == model_hash(fitted)


def test_several_outputs_and_records_of_unequal_length():
    def run(samples, seed):
        random = np.random.default_rng(seed)
        u = np.column_stack([steps(samples + 99, random), steps(samples + 99, random)])
        y = np.column_stack([lag(u[:, 0] * (1 + u[:, 1] / 2), 0.8), 1000 * lag(u[:, 1] ** 2, 0.5)])
        return u[99:], y[99:]

    model = lmssn.fit([run(3000, 0), run(700, 1), run(1500, 2)], order=2, max_splits=8)
    assert nrmse(model, *run(1000, 3)) < 0.03


@pytest.mark.parametrize("structure", BLOCKS)
def test_each_block_preset_recovers_a_plant_of_its_kind(structure):
    order, plant = BLOCKS[structure]
    model = lmssn.fit(record(plant), order=order, structure=structure, max_splits=8, effort="quick")
    assert nrmse(model, *record(plant, 2000, seed=1, noise=0)) < 0.02


@pytest.mark.parametrize(
    ("options", "limit"),
    [
        ({"partition": "lolimot"}, 0.03),
        ({"partition": "orthogonal"}, 0.02),
        ({"hard": True}, 0.08),
        ({"structure": "mimo"}, 0.02),
        ({"structure": "mimo-affine"}, 0.02),
        ({"structure": "miso-affine"}, 0.02),
        ({"optimiser": "quasi-newton"}, 0.05),
        ({"optimiser": "adam"}, 0.1),
        ({"local_loss": 0.01}, 0.1),
        ({"shooting": 200}, 0.02),
        ({"selection": "aicc"}, 0.02),
        ({"selection": "bic"}, 0.02),
        ({"selection": "cross-validation"}, 0.02),
        ({"ridge": 0}, 0.02),
    ],
    ids=str,
)
def test_each_option_learns_the_nonlinearity(options, limit):
    model, test = (
        lmssn.fit(hammerstein(), order=2, max_splits=5, effort="quick", **options),
        hammerstein(2000, seed=1, noise=0),
    )
    assert nrmse(model, *test) < limit < nrmse(model.at_size(12), *test)


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_robust_loss_ignores_outliers(loss):
    u, y = hammerstein()
    y[::50] += 5
    robust, squared = (
        lmssn.fit((u, y), order=2, max_splits=4, loss=each, effort="quick") for each in (loss, "squared")
    )
    test = hammerstein(2000, seed=1, noise=0)
    assert nrmse(robust, *test) < nrmse(squared, *test) / 3


def test_samples_without_weight_or_output_do_not_count():
    data = heater(6000, seed=1)
    data["trust"] = 1.0
    data.loc[1000:2000, ["temperature [°C]", "trust"]] = 60.0, 0.0
    data.loc[3000:4000:2, "temperature [°C]"] = np.nan
    model = lmssn.fit(data, **COLUMNS, weights="trust", order=2, max_splits=4)
    assert model.evaluate(heater(2000, seed=2, noise=0), warmup=50).rmse["temperature"] < 0.15


def test_l1_sets_weights_to_zero():
    u, y = hammerstein()
    inputs = np.column_stack([u, np.random.default_rng(1).normal(size=len(u))])
    model = lmssn.fit((inputs, y), order=2, max_splits=2, l1=1e-3)
    assert np.mean(model.dynamics.rows[:, 3] == 0) > 0.7


def test_prior_knowledge_from_a_toml_file_costs_nothing_in_the_c(tmp_path):
    (tmp_path / "fit.toml").write_text("""
        inputs = ["power", "flow"]
        outputs = "temperature"
        max-splits = 4
        [[equations]]
        computes = ["x1"]
        nonlinear = ["inputs"]
        linear = ["x1"]
        [[equations]]
        computes = ["x2", "outputs"]
        nonlinear = []
        linear = ["states"]
    """)
    model = lmssn.fit(heater(6000, seed=1), config=tmp_path / "fit.toml", order=2)
    first, rest = model.dynamics.networks
    assert not first.local_models[:, 0, 1].any()
    assert not first.splits[:, :2].any()
    assert np.ptp(first.local_models[:, 0, 0]) == 0
    assert not rest.local_models[0, :, 2:4].any()
    assert model.evaluate(heater(2000, seed=2, noise=0), warmup=50).rmse["temperature"] < 0.15
    lmssn.export(model, out=tmp_path / "c")
    assert f"local_model_weights[{len(first.local_models)}][2]" in (tmp_path / "c/model.c").read_text()


def test_order_and_dead_times_come_from_the_data():
    random = np.random.default_rng(0)
    u = np.column_stack([steps(6000, random, 4), steps(6000, random, 4)])
    y = lfilter(*RESONANCE, bent(np.roll(u[:, 0], 12)) + u[:, 1]) + random.normal(0, 0.01, 6000)
    model = lmssn.fit((u, y), max_splits=5)
    assert [signal.delay for signal in model.inputs] == [12, 0]
    assert 2 <= model.order <= 4  # with so few splits, further states help to form the bend
    assert model.stage.validation_error < 0.03


def test_a_linear_model_converts_to_scipy_and_control():
    import control

    u, y = record(lambda u: 50 * lfilter(*RESONANCE, np.roll(u, 3)) + 7, noise=0.01)
    model = lmssn.fit((4 * u, y), model="linear", order=2, delays={"u1": 3}, dt=0.5)
    angles = np.array([0.01, 0.4, 1.0])
    z = np.exp(1j * angles)
    expected = 12.5 * np.polyval(RESONANCE[0], z) / np.polyval(RESONANCE[1], z) / z**3
    np.testing.assert_allclose(
        control.frequency_response(model.to_control(), angles / 0.5).complex, expected, rtol=3e-3
    )
    with np.testing.suppress_warnings() as quiet:
        quiet.filter(Warning, "Badly conditioned")
        np.testing.assert_allclose(dfreqresp(model.to_scipy(), angles)[1], expected, rtol=3e-3)


@pytest.mark.parametrize("period", [None, 256])
def test_the_frequency_response_has_the_variance_that_it_states(period):
    random = np.random.default_rng(0)
    u = np.resize(random.normal(size=period or 65536), 65536)
    measured = lmssn.frequency_response((u, lfilter(*RESONANCE, u) + random.normal(0, 0.1, len(u))), dt=0.1)
    z = np.exp(2j * np.pi * measured.frequencies * 0.1)
    error = measured.response[:, 0, 0] - np.polyval(RESONANCE[0], z) / np.polyval(RESONANCE[1], z)
    assert measured.period == period
    assert np.mean(np.abs(error) ** 2 / measured.variance[:, 0, 0]) == pytest.approx(1, abs=0.3)


def test_a_thousand_short_records():
    u, y = hammerstein(25_000)
    model = lmssn.fit(
        list(zip(np.split(u, 1000), np.split(y, 1000), strict=True)), order=2, max_splits=3, effort="quick"
    )
    assert nrmse(model, *hammerstein(2000, seed=1, noise=0)) < 0.005
    assert model.sizes[-1].training_error < 0.02


def test_a_record_that_starts_far_from_zero():
    u, y = record(lambda u: lag(bent(u), 0.95) + 6 * 0.95 ** np.arange(len(u)) + 1e6, hold=20)
    model = lmssn.fit((u + 5e4, y), order=1, max_splits=4)
    u, y = record(lambda u: lag(bent(u), 0.95) + 1e6, seed=1, noise=0, hold=20)
    assert nrmse(model, u + 5e4, y) < 0.03


def test_an_integrating_plant():
    def plant(u):
        return np.cumsum(np.tanh(2 * lag(u, 0.7))) / 100

    model = lmssn.fit(record(plant, 6000, noise=0.002), order=2, max_splits=4)
    u, y = record(plant, 3000, seed=1, noise=0)
    assert nrmse(model, u, y + 0.5) < 0.1


def test_a_single_sine_gives_a_warning(caplog):
    u = np.sin(0.1 * np.arange(3000))
    model = lmssn.fit((u, lag(u, 0.8)), order=1, max_splits=0)
    assert "single sine" in caplog.text
    assert "single sine" in model.provenance["warnings"][0]


def test_noise_is_named_and_gives_no_large_model(caplog):
    u, y = np.random.default_rng(0).normal(size=(2, 5000))
    assert lmssn.fit((u, y)).dynamics.is_linear
    assert "no better than by its mean" in caplog.text


def test_limits_on_size_and_every_size_along_the_way():
    model = lmssn.fit(hammerstein(), order=2, max_parameters=40)
    assert [size.dynamics.n_parameters for size in model.sizes] == [12, 20, 28, 36]
    assert lmssn.select(model, parameters=27).parameters == 20
    with pytest.raises(InputError, match="already has 12 parameters"):
        lmssn.fit(hammerstein(), order=2, max_parameters=5)


def test_the_time_limit_leaves_a_model():
    model = lmssn.fit(hammerstein(), order=2, time_limit=1e-3)
    assert model.provenance["stopped"] == "time limit"
    assert nrmse(model, *hammerstein(seed=1)) < 0.5


def test_ctrl_c_leaves_the_best_model_so_far(monkeypatch):
    split = Growth.split

    def interrupted(self):
        if self.splits == 2:
            raise KeyboardInterrupt
        return split(self)

    monkeypatch.setattr(Growth, "split", interrupted)
    model = lmssn.fit(hammerstein(), order=2)
    assert (model.provenance["stopped"], model.parameters) == ("interrupted", 28)


def test_growth_resumes_on_new_data():
    first = lmssn.fit(hammerstein(), order=2, max_splits=0)
    second = lmssn.fit(hammerstein(seed=2), resume=first, max_splits=4)
    test = hammerstein(2000, seed=1, noise=0)
    assert second.parameters > first.parameters
    assert nrmse(second, *test) < nrmse(first, *test) / 2


def test_progress_is_logged(caplog):
    caplog.set_level(logging.INFO, "lmssn")
    lmssn.fit(hammerstein(), order=2, max_splits=3, effort="quick")
    assert "36 parameters: training error" in caplog.text


def test_a_bad_output_path_is_found_before_training(tmp_path, monkeypatch):
    monkeypatch.setattr("lmssn.fitting.identify", lambda *_: pytest.fail("it trained"))
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="cannot write"):
        lmssn.fit(hammerstein(), out=tmp_path / "file/model.json")


def test_the_stored_error_is_that_of_the_stored_model_when_a_state_saturates():
    def tank(u):
        levels = accumulate(u[:-1], lambda level, inflow: min(0.95 * level + 0.1 * inflow, 0.5), initial=0)
        return np.array(list(levels))

    u, y = record(tank, 1500, hold=15)
    model = lmssn.fit((u, y), order=1, structure="miso-affine", max_splits=6, delays={})
    for stage in (model.stage, *model.sizes):
        assert nrmse(replace(model, stage=stage), u, y) < 1.1 * stage.training_error


def test_no_blas_that_training_loads_runs_on_several_threads():
    """In a fresh process. Such threads would round differently from machine to machine, and compete with ours."""
    script = """
import threadpoolctl
from lmssn_train.optimise.objective import Workers
with Workers.started():
    import lmssn_train.identify.lmssn.training
    assert {pool["num_threads"] for pool in threadpoolctl.threadpool_info()} == {1}
"""
    subprocess.run([sys.executable, "-c", script], check=True)
