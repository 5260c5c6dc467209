import json
import tomllib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import lmssn
from lmssn import InputError
from lmssn_train import limits
from lmssn_train.model.identified import ErrorBound
from lmssn_train.model.installation import Analyser, Condition
from lmssn_train.model.storage import model_hash
from random_models import random_lmssn

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("seed", range(20))
def test_a_model_loads_back_to_the_bit(tmp_path, seed):
    random = np.random.default_rng(seed)
    model = random_lmssn(
        random.integers(1, 6, 8),
        n_inputs=int(random.integers(1, 5)),
        n_outputs=int(random.integers(1, 4)),
        order=int(random.integers(2, 5)),
        delays=[int(random.integers(5))],
        partition=str(random.choice(["oblique", "orthogonal", "lolimot"])),
        structure=str(random.choice(["miso", "mimo-affine", "wiener", "hammerstein", "wiener-hammerstein"])),
        seed=seed,
    )
    model.save(tmp_path / "a.json")
    loaded = lmssn.load(tmp_path / "a.json")
    loaded.save(tmp_path / "b.json")
    assert (tmp_path / "a.json").read_bytes() == (tmp_path / "b.json").read_bytes()
    inputs = model.typical_inputs(100)
    assert loaded.simulate(inputs).outputs.tobytes() == model.simulate(inputs).outputs.tobytes()


@pytest.mark.parametrize("path", sorted(STORED.glob("*/*.json")), ids=lambda path: f"{path.parent.name}-{path.stem}")
def test_files_of_every_released_format_keep_opening(tmp_path, path):
    """Never rewrite these files. They were fitted to the simulated heater, and the CSV has what each gave then."""
    model, expected = lmssn.load(path), lmssn.read(path.with_name("expected.csv"))
    np.testing.assert_allclose(model.simulate(expected).outputs[:, 0], expected[path.stem], rtol=1e-9)
    assert len(model.sizes) == len(json.loads(path.read_text())["sizes"])
    model.save(tmp_path / "again.json")
    hashes = {model_hash(model), model_hash(lmssn.load(tmp_path / "again.json"))}
    assert hashes == {tomllib.loads(path.with_name("hashes.toml").read_text())[path.stem]}
    assert lmssn.export(model, out=tmp_path / "export", dtype="int16").error["temperature"] < 5e-3


@pytest.mark.parametrize(
    "members",
    [
        {"enable": (Condition("u1", ">=", 0.1),), "idle_inputs": (1.0, 2.0, 3.0)},
        {"analysers": {"y2": Analyser(0.3, 1.5)}},
        {"task": 0.001},
        {"never_negative": ("y1",)},
        {"unused": ("u3",)},
        {"faces_after_delay": True},
        {"bound": ErrorBound(np.ones((2, 16)), np.ones(2), np.ones(2), np.ones(2))},
    ],
    ids=lambda members: next(iter(members)),
)
def test_all_that_acts_on_a_step_is_kept_and_hashed(model, tmp_path, members):
    changed = replace(model, **members)
    changed.save(tmp_path / "model.json")
    assert model_hash(lmssn.load(tmp_path / "model.json")) == model_hash(changed) != model_hash(model)
    assert model_hash(replace(changed, parent="0123", provenance={"a": 1})) == model_hash(changed)


def changed(*keys, to):
    def change(text):
        members = inner = json.loads(text)
        for key in keys[:-1]:
            inner = inner[key]
        inner[keys[-1]] = to
        return json.dumps(members)

    return change


NETWORK = "stage", "dynamics", "networks", 0


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[: len(text) // 2], "truncated"),
        (lambda _: "", "truncated"),
        (lambda _: "[" * 100_000, "truncated, damaged"),
        (lambda _: '{"a": 1}', "not an lmssn model"),
        (changed("version", to=3), "needs a newer lmssn"),
        (changed("version", to=0), "does not exist"),
        (changed("never_negative", to=["u1"]), "of no output"),
        (changed("enable", to=[{"input": "u1", "relation": ">", "threshold": 0}]), "idle inputs do not match"),
        (changed("dt", to=-1), "damaged: dt"),
        (changed("inputs", to=[]), "damaged"),
        (changed("inputs", 0, "scale", to=float("inf")), "damaged: inputs.0.scale"),
        (changed("inputs", 0, "delay", to=10**9), "damaged: inputs.0.delay"),
        (changed("faces", to=[[1.0]]), "damaged"),
        (changed("stage", "initial_state", to=[0.0]), "do not match the order"),
        (changed(*NETWORK, "parents", 0, to=7), "does not exist yet"),
        (changed(*NETWORK, "local_models", 0, 0, 0, to=float("nan")), "finite"),
        (changed(*NETWORK, "local_models", 0, 0, to=[1.0]), "damaged"),
        (changed(*NETWORK, "local", to=[0]), "weights that its structure does not have"),
    ],
)
def test_a_damaged_file_is_refused_with_the_reason(model, tmp_path, damage, message):
    model.save(path := tmp_path / "model.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(InputError, match=message):
        lmssn.load(path)


def test_a_huge_file_is_refused_unread(tmp_path):
    with (tmp_path / "model.json").open("wb") as file:
        file.truncate(limits.MODEL_FILE_BYTES + 1)
    with pytest.raises(InputError, match="above the limit"):
        lmssn.load(tmp_path / "model.json")
