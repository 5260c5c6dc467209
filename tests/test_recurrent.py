"""Recurrent networks: their equations, their training and their export."""

import subprocess
import sys

import numpy as np
import pytest

import lmssn
import reference
from firmware import DTYPES, failures, interpreted
from lmssn import InputError
from lmssn_train.data.section import Section
from lmssn_train.identify.refinement import Refinement
from lmssn_train.model.signals import standardised
from lmssn_train.model.storage import model_hash
from lmssn_train.optimise.objective import Objective, Workers
from lmssn_train.optimise.windows import Windows
from lmssn_train.running import traced_jax
from lmssn_train.running.traced import Traced
from plants import heater
from random_models import random_network

COLUMNS = {"inputs": "power,flow", "outputs": "temperature"}
CELLS = {
    "tanh": lambda: random_network("rnn", [5, 3], n_inputs=2),
    "relu": lambda: random_network("rnn", [4], [3], n_inputs=2, activation="relu"),
    "deep": lambda: random_network("rnn", [4], n_inputs=2, cell=[6, 5]),
    "lstm": lambda: random_network("lstm", [14, 3], [4], n_inputs=3, n_outputs=2),
    "gru": lambda: random_network("gru", [33], n_inputs=2),
    "gru-reset-before": lambda: random_network("gru-reset-before", [4, 2], n_inputs=2),
}


@pytest.mark.parametrize("cell", CELLS)
def test_the_program_and_jax_follow_the_equations(cell):
    model = CELLS[cell]()
    inputs = model.typical_inputs(100)
    expected = reference.simulate_network(model, inputs)
    np.testing.assert_allclose(model.simulate(inputs).outputs, expected, rtol=1e-11, atol=1e-11)
    u = standardised(inputs, model.inputs)[:, :, None]
    outputs = traced_jax.simulate(model.dynamics, model.dynamics.parameters, np.zeros((model.order, 1)), u)[1][:, :, 0]
    np.testing.assert_allclose(outputs, standardised(expected, model.outputs), atol=1e-5)


@pytest.mark.parametrize(
    ("cell", "dtype"),
    [(cell, dtype) for i, cell in enumerate(CELLS) for dtype in ("int16", ("float32", "int32", "float64")[i % 3])],
)
def test_each_cell_agrees_to_the_bit_everywhere(tmp_path, cell, dtype):
    model = CELLS[cell]()
    inputs = model.typical_inputs(500)
    lmssn.export(model, inputs, out=tmp_path, dtype=dtype)
    expected = reference.simulate_network(model, inputs)
    assert np.std(interpreted(tmp_path, inputs)[0] - expected) < (5e-3 if dtype == "int16" else 2e-5) * expected.std()
    assert failures(lmssn.verify(tmp_path, steps=1000)) == []
    core = ["cortex-m4f", "cortex-m0plus", "rv32", "ppc"][(DTYPES.index(dtype) + list(CELLS).index(cell) + 1) % 4]
    assert failures(lmssn.verify(tmp_path, target=core, steps=20)) == []


@pytest.mark.parametrize("cell", ["deep", "lstm", "gru-reset-before"])
def test_the_gradient_for_levenberg_marquardt_matches_finite_differences(cell):
    dynamics, random = CELLS[cell]().dynamics, np.random.default_rng(0)
    model, states = Traced(dynamics), np.zeros((1, dynamics.order))
    section = Section.of(random.normal(size=(50, dynamics.n_inputs)), random.normal(size=(50, dynamics.n_outputs)))
    direction = random.normal(0, 1e-6, len(model.parameters))
    with Workers.started() as workers:
        objective = Objective([section], workers)
        up, down = (objective.loss(model.with_parameters(model.parameters + s * direction), states) for s in (1, -1))
        assert objective.normal_equations(model, states).gradient @ direction == pytest.approx(
            (down - up) / 4, rel=1e-3
        )


def test_sequences_score_each_sample_once_and_never_cross_records():
    lengths = [100, 7, 33]
    records = [Section.of(np.full((n, 1), i), np.arange(n)[:, None] + 1000.0 * i) for i, n in enumerate(lengths)]
    windows = Windows.consecutive(records, 16, 5)
    inputs, outputs, weights = (each[:, 0].T for each in windows.samples(np.arange(len(windows.first)), 21))
    assert not np.ptp(inputs, axis=1).any()
    assert outputs[weights > 0].tolist() == [*range(5, 100), *range(1001, 1007), *range(2005, 2033)]
    successors = windows.successors(16)
    follows = successors < len(inputs)
    assert np.count_nonzero(~follows) == len(lengths)
    assert np.array_equal(outputs[successors[follows], 0], outputs[follows, 16])


@pytest.mark.parametrize(
    "options",
    [
        {"model": "gru", "order": 4},
        {"model": "lstm", "units": "3,2", "head": 4, "initial_states": "fixed"},
        {"model": "rnn", "order": 4, "cell": [6], "initial_states": "trained"},
        {"model": "rnn", "order": 10, "activation": "relu"},
    ],
    ids=str,
)
def test_a_network_learns_and_every_verb_works_on_it(tmp_path, options):
    lmssn.fit(heater(6000, seed=1), **COLUMNS, **options, steps=600, out=tmp_path / "net.json")
    model, test = lmssn.load(tmp_path / "net.json"), heater(2000, seed=2, noise=0)
    evaluation = model.evaluate(test, warmup=50)
    assert evaluation.nrmse["temperature"] < (0.08 if "activation" in options else 0.03)
    assert evaluation.flagged < 0.03
    assert model.simulate(np.tile([8.5, 1.0], (5, 1))).status[-1] & 8
    assert lmssn.info(model).model == options["model"]
    lmssn.export(model, out=tmp_path / "c", dtype="int16", fallback="linear", sensor=True)
    assert lmssn.report(model, test, out=tmp_path / "r.html", export=tmp_path / "c", target=[]).verdict.level != "bad"


def test_a_seed_repeats_and_ctrl_c_and_the_time_limit_leave_a_model(monkeypatch):
    def fit(**options):
        return lmssn.fit(heater(3000, seed=1), **COLUMNS, model="gru", order=2, steps=80, **options)

    monkeypatch.setattr(Refinement, "run", lambda *_: None)
    assert model_hash(fit()) == model_hash(fit()) != model_hash(fit(seed=1))
    assert fit(time_limit=1e-3).provenance["stopped"] == "time limit"

    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Refinement, "run", interrupt)
    assert fit().provenance["stopped"] == "interrupted"


def test_options_of_another_family_are_refused():
    with pytest.raises(InputError, match="partition does not apply to the model gru"):
        lmssn.fit(heater(300, seed=1), **COLUMNS, model="gru", partition="lolimot")
    with pytest.raises(InputError, match="units does not apply to the model lmssn"):
        lmssn.fit(heater(300, seed=1), **COLUMNS, units=3)


def test_without_jax_a_network_still_runs_and_training_says_what_to_install(tmp_path):
    CELLS["gru-reset-before"]().save(tmp_path / "net.json")
    script = """
import sys; sys.modules["jax"] = None
import lmssn, numpy as np
lmssn.simulate("net.json", np.zeros((3, 2)))
lmssn.export("net.json", out="c")
assert lmssn.verify("c", steps=10).passed
lmssn.fit(tuple(np.random.default_rng(0).normal(size=(2, 500))), model="gru")
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.stderr.strip().endswith('--model gru needs jax: pip install ".[neural]" in the lmssn folder')
