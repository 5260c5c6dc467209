"""Status codes are named and left out. Honest peaks and switches stay."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import lmssn
from lmssn_train.data.wild import wild_values
from plants import heater

POWER, OUTPUT = "power [kW]", "temperature [°C]"
RANDOM = np.random.default_rng(0)
NOISE = RANDOM.normal(size=3000)
SMOOTH = 300 + 150 * np.sin(np.arange(3000) / 40) + NOISE
PULSES = (np.arange(3000) % 700 == 350) * 1.0
GEAR = np.arange(3000) // 100 % 6.0


def with_values(signal, rows, values):
    signal = signal.copy()
    signal[rows] = values
    return signal


WILD = {
    **{f"code {code}": (SMOOTH, range(100, 104), code) for code in (65535, -9999, 1e10, 3276.7, -999, 3076.75, -32768)},
    "a code just above a wide range": (5 * SMOOTH - 400, [7], 3276.7),
    "a code while a sensor warms up": (SMOOTH, range(1200), 6553.5),
    "both sides": (SMOOTH, [5, 900, 901, 2000], [-9999, 65535, 65535, 1e10]),
    "garbage": (SMOOTH, [5, 900, 2000], [31234.5, 8.1e7, -52345.1]),
    "in noise": (NOISE, [5], -9999),
    "in a gear": (GEAR, [5, 6], 255),
    "in a rare switch": (PULSES, [5], 255),
    "largest float": (SMOOTH, [5], np.finfo("f4").max),
}
HONEST = {
    "a peak": SMOOTH + lfilter([8000], [1, -0.7], PULSES),
    "a peak of one sample": with_values(SMOOTH, [500], 2500.0),
    "heavy tails": np.exp(2 * NOISE),
    "a rare switch": 1000 * PULSES,
    "a switch of 0 and 255": 255 * PULSES,
    "a noisy rare switch": with_values(0.002 * NOISE, range(100, 160), 1 + 0.002 * NOISE[:60]),
    "noisy pulses": PULSES + 0.002 * NOISE,
    "the response to pulses": lfilter([1], [1, -0.1], PULSES),
    "saturation at the end of a range": np.minimum(8 * SMOOTH, 3276.7),
    "an engine stop": with_values(800 + 5 * SMOOTH, range(50), 0.0),
    "a stop from a steady speed": with_values(1500 + SMOOTH / 30, range(50), 0.0),
    "a rare setpoint": with_values(10 + GEAR % 2, range(40), 50.0),
}


@pytest.mark.parametrize("kind", WILD)
def test_wild(kind):
    signal, rows, values = WILD[kind]
    assert np.flatnonzero(wild_values(with_values(signal, rows, values))).tolist() == list(rows)


@pytest.mark.parametrize("kind", HONEST)
def test_honest(kind):
    assert wild_values(HONEST[kind]) is None


def test_a_code_is_named_and_not_trained_on(tmp_path, caplog):
    load = np.repeat(RANDOM.uniform(10, 90, 60), 5)
    nox = lfilter([0, 1], [1, -0.8], load)
    data = {"load": with_values(load, range(100, 104), 1e10), "nox": with_values(nox, [200], 65535)}
    pd.DataFrame(data).to_csv(tmp_path / "run.csv", index=False)
    model = lmssn.fit(tmp_path / "run.csv", inputs="load", outputs="nox", model="linear", order=1, effort="quick")
    assert "1e+10 in lines 102 to 105" in caplog.text
    assert "65535 in line 202" in caplog.text
    assert model.inputs[0].trained[1] < 90
    assert lmssn.info(model).training_error < 1e-3


def test_a_code_reaches_a_simulation_as_it_would_the_ecu_but_is_not_scored(fitted):
    clean = heater(2000, seed=2)
    data = clean.assign(**{POWER: with_values(clean[POWER].to_numpy(), range(900, 904), 65535)})
    saturated = clean.assign(**{POWER: data[POWER].clip(*fitted.inputs[0].limits)})
    assert np.array_equal(fitted.simulate(data).outputs, fitted.simulate(saturated, valid={"power": (0, None)}).outputs)
    scored, expected = fitted.evaluate(data, warmup=50), fitted.evaluate(clean, warmup=50)
    assert scored.rmse == pytest.approx(expected.rmse, rel=0.05)
    assert 1700 < scored.samples <= expected.samples - 4


def test_a_valid_range_replaces_the_guess():
    data = pd.DataFrame({"x [ppm]": with_values(SMOOTH, [5, 6], [65535, 700])})
    assert np.flatnonzero(lmssn.read(data)["x"].isna()).tolist() == [5]
    assert np.flatnonzero(lmssn.read(data, valid={"x": (0, 600)})["x"].isna()).tolist() == [5, 6]
    assert lmssn.read(data, valid={"x": (None, None)})["x"].max() == 65535
    with pytest.raises(lmssn.InputError, match=r"no column 'y'.*--valid"):
        lmssn.read(data, valid={"y": (0, 1)})
