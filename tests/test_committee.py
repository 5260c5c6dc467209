"""What makes the default fit steady: drift, the choice of inputs and dead times, and the committee."""

from itertools import count

import numpy as np
import pytest

import lmssn
from lmssn_train.data.error_filter import Disturbance
from lmssn_train.data.section import Section
from lmssn_train.identify.disturbances import estimate_disturbance
from lmssn_train.identify.lmssn import committee, student, training
from lmssn_train.identify.lmssn.lessons import consensus
from lmssn_train.model.storage import model_hash
from lmssn_train.optimise.objective import Objective, OutOfTimeError, Workers
from lmssn_train.running.lmssn import Simulator
from plants import lag, nrmse, steps
from random_models import random_lmssn


def bend(samples, seed, inputs=1, noise=0.02):
    random = np.random.default_rng(seed)
    u = np.column_stack([steps(samples, random) for _ in range(inputs)])
    return u, lag(np.tanh(2 * u[:, 0]), 0.8) + random.normal(0, noise, samples)


def test_offsets_of_records_are_not_learnt(monkeypatch):
    records = [(u, y + 0.3 * (-1) ** seed) for seed in range(10) for u, y in [bend(400, seed)]]

    def error():
        return nrmse(lmssn.fit(records, order=1, max_splits=3, effort="quick"), *bend(3000, 99, noise=0))

    with_offsets = error()
    monkeypatch.setattr(training, "estimate_disturbance", lambda *_, **__: None)
    assert with_offsets < min(0.02, error() / 2)


def test_noise_is_no_drift_and_offsets_do_not_fade():
    random, record = np.random.default_rng(0), Section.of(np.zeros((1000, 1)), np.zeros((1000, 1)))
    errors = [lag(random.normal(size=1000), 0.7)[:, None] for _ in range(10)]
    assert estimate_disturbance([record] * 10, errors) is None
    shifted = estimate_disturbance([record] * 10, [each + random.normal() for each in errors])
    assert shifted.drift > 0
    assert shifted.drift_pole**1000 > 0.8


def test_the_gradient_passes_through_lag_and_drift_as_the_errors_do():
    random, simulator = np.random.default_rng(0), Simulator(random_lmssn([2, 2, 1], n_inputs=2).dynamics)
    weights, disturbance = 1.0 * (random.random((3000, 1)) > 0.3), Disturbance(*np.array([[0.5], [0.999], [2.0]]))
    section = Section(
        random.normal(size=(3000, 2)), random.normal(1, 1, (3000, 1)), weights, np.array([0.6]), disturbance
    )
    states, step = np.zeros((1, simulator.order)), 1e-6 * random.normal(size=len(simulator.parameters))
    with Workers.started() as workers:
        objective = Objective([section], workers)
        ahead, behind = (
            objective.loss(simulator.with_parameters(simulator.parameters + s), states) for s in (step, -step)
        )
        assert -4 * objective.normal_equations(simulator, states).gradient @ step == pytest.approx(
            ahead - behind, rel=2e-3
        )


def test_idle_inputs_are_dropped_and_stay_in_the_interface(tmp_path):
    u, y = bend(2000, 0, inputs=3)
    u[:, 2] = 100 + np.linspace(0, 0.07, len(u))
    model = lmssn.fit((u, y), order=1, max_splits=3)
    importance = model.findings.importance
    assert model.unused == ("u2", "u3")
    assert importance["u1"] > 5 > 0.05 > max(importance["u2"], importance["u3"])
    elsewhere, usual = model.simulate(u + np.array([0, 5, -20])), model.simulate(u)
    assert np.array_equal(elsewhere.outputs, usual.outputs)
    assert np.array_equal(elsewhere.status, usual.status)
    assert len(lmssn.export(model, out=tmp_path).inputs) == 3


def test_the_dead_time_of_an_input_without_a_linear_effect_is_found():
    random = np.random.default_rng(0)
    u = np.column_stack([steps(3000, random, 4), steps(3000, random, 4)])
    y = lag(u[:, 0] + np.roll(u[:, 1], 3) ** 2, 0.7) + random.normal(0, 0.01, 3000)
    assert lmssn.fit((u, y), order=1, max_splits=4).inputs[1].delay in (3, 4)  # the lag holds one sample too


def test_a_teacher_that_strays_loses_its_say():
    mean, _ = consensus(np.array([0.9, 1.0, 1.1, 1.0, 50.0]), 0.1)
    assert mean == pytest.approx(1, abs=0.01)


def test_a_size_that_fails_the_settling_scan_is_passed_over(monkeypatch):
    best = lmssn.fit(bend(2000, 0, noise=0.2), order=1, max_splits=2, effort="quick").parameters
    for module in (committee, student):
        monkeypatch.setattr(module, "is_sound", lambda stage, _: stage.dynamics.n_parameters != best)
    assert lmssn.fit(bend(2000, 0, noise=0.2), order=1, max_splits=2, effort="quick").parameters != best


def test_one_core_and_two_give_the_same_model(monkeypatch):
    hashes = set()
    for cores in ([0], [0, 1]):
        monkeypatch.setattr("lmssn_train.optimise.objective.usable_cores", lambda cores=cores: cores)
        hashes.add(model_hash(lmssn.fit(bend(5000, 0), order=1, max_splits=2)))
    assert len(hashes) == 1


@pytest.mark.parametrize("stage", ["corrected_delays", "relevance", "lessons_of", "Student.grow", "Student.finish"])
def test_ctrl_c_at_any_stage_leaves_a_model(monkeypatch, stage):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(f"{training.__name__}.{stage}", interrupt)
    model = lmssn.fit(bend(600, 0, inputs=2), order=1, max_splits=1)
    assert model.provenance["stopped"] == "interrupted"
    assert nrmse(model, *bend(600, 1, inputs=2)) < 0.2


@pytest.mark.parametrize("call", range(4))
def test_later_phases_go_on_from_one_that_ran_out_of_time(monkeypatch, call):
    calls = count()

    def estimate(*arguments, **options):
        if next(calls) == call:
            raise OutOfTimeError
        return estimate_disturbance(*arguments, **options)

    monkeypatch.setattr(training, "estimate_disturbance", estimate)
    model = lmssn.fit(bend(600, 0, inputs=2), order=1, max_splits=1)
    assert model.provenance["stopped"] == "time limit"
    assert nrmse(model, *bend(600, 1, inputs=2)) < 0.2
