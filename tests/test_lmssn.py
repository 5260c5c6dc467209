"""The kernel against the equations, and its derivatives against finite differences."""

from dataclasses import replace

import numpy as np
import pytest

import reference
from lmssn_train.data.section import Section
from lmssn_train.optimise import objective as objectives
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.running.lmssn import Simulator
from random_models import random_lmssn

VARIANTS = [
    {},
    {"partition": "orthogonal"},
    {"partition": "lolimot"},
    {"hard": True},
    {"structure": "mimo"},
    {"structure": "mimo", "partition": "lolimot"},
    {"structure": "hammerstein-wiener"},
    {"structure": "wiener-hammerstein", "order": 3},
]
variants = pytest.mark.parametrize("options", VARIANTS, ids=str)


@variants
def test_simulation_follows_the_equations(options):
    model = random_lmssn([4, 3, 2, 3], n_inputs=2, n_outputs=2, delays=[0, 3], **options)
    model = replace(
        model, stage=replace(model.stage, dynamics=replace(model.dynamics, limits=model.dynamics.limits / 8))
    )
    inputs = model.typical_inputs(300) * 1.5
    np.testing.assert_allclose(
        model.simulate(inputs).outputs, reference.simulate(model, inputs), rtol=1e-10, atol=1e-10
    )


@variants
def test_normal_equations_match_finite_differences(options, monkeypatch):
    monkeypatch.setattr(objectives, "STRETCH", 37)
    random = np.random.default_rng(0)
    dynamics = random_lmssn([3, 2, 2, 2], n_inputs=2, n_outputs=2, **options).dynamics
    simulator = Simulator(replace(dynamics, limits=dynamics.limits / 5))  # so that the states saturate now and then
    section = Section.of(random.normal(size=(100, 2)), random.normal(size=(100, 2)), random.random((100, 1)))
    point, count = np.append(simulator.parameters, random.normal(0, 0.2, simulator.order)), len(simulator.parameters)

    def errors(x):
        return section.errors(
            simulator.with_parameters(x[:count]).simulate(section.inputs, x[count:].copy())[1]
        ).ravel()

    jacobian = np.column_stack([(errors(point - h) - errors(point + h)) / 2e-7 for h in 1e-7 * np.eye(len(point))])
    with Workers.started() as workers:
        system = Objective([section], workers).normal_equations(simulator, point[None, count:])
    curvature = np.block([[system.curvature, system.coupling[0].T], [system.coupling[0], system.state_curvature[0]]])
    np.testing.assert_allclose(curvature, jacobian.T @ jacobian, atol=1e-3, rtol=1e-4)
    gradient = np.append(system.gradient, system.state_gradient)
    np.testing.assert_allclose(gradient, jacobian.T @ errors(point), atol=1e-3, rtol=1e-4)


def test_a_thinned_curvature_keeps_a_rare_event(monkeypatch):
    random = np.random.default_rng(0)
    inputs = np.column_stack([random.normal(size=60_000), np.zeros(60_000)])
    inputs[[20_000, 41_000], 1] = 100
    simulator = Simulator(random_lmssn([2, 2, 1], n_inputs=2).dynamics)
    with Workers.started() as workers:
        objective = Objective([Section.of(inputs, np.zeros((60_000, 1)))], workers)
        thinned = objective.normal_equations(simulator, np.zeros((1, 2))).curvature
        monkeypatch.setattr(objectives, "_LEAST_SHARE", 1.0)
        whole = objective.normal_equations(simulator, np.zeros((1, 2))).curvature
    assert not np.array_equal(thinned, whole)
    np.testing.assert_allclose(np.diag(thinned), np.diag(whole), rtol=0.2, atol=1e-3)


@variants
def test_rescaling_the_states_keeps_the_behaviour(options):
    random = np.random.default_rng(0)
    dynamics = random_lmssn([4, 3, 2], n_inputs=2, **options).dynamics
    centre, scale, state = (
        random.normal(size=dynamics.order),
        random.uniform(0.2, 5, dynamics.order),
        np.zeros(dynamics.order),
    )
    inputs = random.normal(0, 3, (200, 2))
    rescaled = Simulator(dynamics.rescaled(centre, scale)).simulate(inputs, (state - centre) / scale)[1]
    np.testing.assert_allclose(rescaled, Simulator(dynamics).simulate(inputs, state)[1], atol=1e-9)


def test_gaussian_validities_sum_to_one_far_from_all_of_them():
    dynamics = random_lmssn([6, 1], n_inputs=1, order=1, partition="lolimot").dynamics
    gains = Simulator(dynamics).linearise(np.array([[1e4], [-1e4]]), np.zeros(1)).gains
    np.testing.assert_allclose(gains[:, :6].sum(axis=1), 1, rtol=1e-6)
