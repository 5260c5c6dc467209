from dataclasses import replace

import numpy as np
import pytest
from scipy.signal import lfilter

import lmssn
from lmssn import InputError, analysis
from lmssn_train.analysis.settling import is_sound
from plants import lag, steps
from random_models import as_model, random_lmssn


def switching(first, second, split, gain=1.0):
    """Two local models [A, b] for all states, with y = gain * x1."""
    order = len(first)
    shape = random_lmssn([2], n_inputs=1, order=order, structure="mimo-affine")
    rows = [split, *np.pad([*first, *second], ((0, 0), (0, order + 2 - len(first[0])))), gain * np.eye(order + 2)[0]]
    return as_model(shape.dynamics.with_rows(np.array(rows, float)), shape.inputs, shape.outputs)


BISTABLE = switching([[0.5, 0.1, -1]], [[0.5, 0.1, 1]], [5, 0, 0])
RELAY = switching([[0.5, 0.1, 1]], [[0.5, 0.1, -1]], [20, 0, 0])
RUNAWAY = switching([[1.1, 0.1]], [[1.1, 0.1]], [1, 0, 0], gain=5)


def test_equilibria_static_curves_and_gains_are_the_plants(fitted):
    point = analysis.equilibrium(fitted, {"power": 6, "flow": 2.2})
    assert (point.outcome, point.inside) == ("settles", True)
    assert point.outputs[0] == pytest.approx(20 + 15 * 6 / 2.2, abs=0.1)
    local = analysis.linearise(fitted, [6, 2.2])
    np.testing.assert_allclose(local.gains, [[15 / 2.2, -15 * 6 / 2.2**2]], rtol=0.05)
    np.testing.assert_allclose(np.sort(local.poles), [0.6, 0.8], atol=0.03)
    curve = analysis.static_curve(fitted, "power", at={"flow": 2})
    assert curve.inside[20]
    assert not curve.inside[[0, -1]].any()
    np.testing.assert_allclose(curve.outputs[curve.inside, 0], 20 + 7.5 * curve.values[curve.inside], atol=0.15)
    assert all(np.abs(each.poles).max() < 1 for each in analysis.local_dynamics(fitted, 10))
    with pytest.raises(InputError, match="not one of the inputs power, flow"):
        analysis.equilibrium(fitted, {"speed": 1})


def test_the_scan_tells_settling_from_its_opposites(fitted):
    assert (scan := analysis.settling(fitted)).settles == scan.runs
    assert not scan.several_equilibria
    assert analysis.settling(BISTABLE).several_equilibria > 20
    assert (scan := analysis.settling(RELAY)).oscillates == scan.runs
    assert (scan := analysis.settling(RUNAWAY)).diverges == scan.runs
    inputs = np.random.default_rng(0).normal(size=(1000, 2)) * [1, 0]
    assert is_sound(fitted.stage, inputs[:, [0, 0]])
    assert not any(is_sound(model.stage, inputs[:, :1]) for model in (BISTABLE, RELAY, RUNAWAY))


def test_a_plant_that_oscillates_keeps_its_model_with_a_warning():
    u = steps(3000, np.random.default_rng(0), hold=2)
    model = lmssn.fit((u, lfilter([0, 0.1], [1, -1.6, 1], u)), order=2, max_splits=1, delays={})
    assert model.stage.training_error < 0.05
    assert "oscillates" in model.provenance["warnings"][0]


def test_the_lyapunov_test_proves_no_more_than_it_says():
    sheared = [[0.9, 0.8, 1], [0, 0.9, 1]], [[0.85, 0.5, 1], [-0.002, 0.9, 1]]
    result = analysis.lyapunov(switching(*sheared, [0, 0, 1, 0]))
    assert (result.found, result.combinations) == (True, 2)
    for a in np.array(sheared)[:, :, :2]:
        assert (
            np.linalg.eigvalsh(a.T @ result.matrix @ a - result.matrix).max() < 0 < np.linalg.eigvalsh(result.matrix)[0]
        )
    on_inputs = random_lmssn([3], n_inputs=1, structure="hammerstein")
    assert "also converge" in analysis.lyapunov(on_inputs).statement
    assert "rules out neither several equilibria" in analysis.lyapunov(BISTABLE).statement
    # Each is stable alone, but their product is not.
    assert not analysis.lyapunov(switching([[0, 2, 1], [0, 0, 1]], [[0, 0, 1], [2, 0, 1]], [1, 0, 0, 0])).found
    assert "pole of size 1.1" in analysis.lyapunov(RUNAWAY).statement


def test_residual_correlations_show_a_missed_effect():
    model = replace(random_lmssn([2, 2, 1], n_inputs=2), dt=None)
    random = np.random.default_rng(0)
    u = [signal.mean + signal.scale * random.normal(size=5000) for signal in model.inputs]
    missed = lag(random.normal(size=5000), 0.8) + 0.3 * np.roll(u[1] - u[1].mean(), 7) / u[1].std()
    data = np.transpose(u), model.simulate(np.transpose(u)).outputs[:, 0] + missed
    found = analysis.residual_correlations(model, data, lags=20)
    assert np.argwhere(np.abs(found.cross) > 2 * found.bound).tolist() == [[7, 0, 1]]
    assert found.auto[:2, 0] == pytest.approx([1, 0.8 * 0.111 / 0.201], abs=0.05)
