"""Export folders that version 0.1.0 made from the models in stored/v1 still verify, run and belong to their models."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import lmssn
from firmware import failures
from lmssn_codegen.export.shipped import open_export
from lmssn_train.model.storage import model_hash

HERE = Path(__file__).parent


@pytest.mark.parametrize("name", ["hard", "linear", "subnet"])
def test_an_earlier_export_still_verifies(tmp_path, name):
    shutil.unpack_archive(HERE / f"stored_exports/0.1.0/{name}.zip", tmp_path)
    assert failures(lmssn.verify(tmp_path, steps=300)) == []

    model, export = lmssn.load(HERE / f"stored/v1/{name}.json"), open_export(tmp_path)
    assert (export.manifest.version, export.manifest.model_hash) == ("0.1.0", model_hash(model))
    inputs = model.typical_inputs(200)
    no_sensors = np.full((200, len(export.manifest.inputs) - len(model.inputs)), np.nan)
    difference = export.run(np.hstack([inputs, no_sensors])).outputs - model.simulate(inputs).outputs
    assert np.median(np.abs(difference)) < 0.01 * model.outputs[0].scale


def test_an_earlier_export_can_be_replaced_but_not_repeated(tmp_path):
    shutil.unpack_archive(HERE / "stored_exports/0.1.0/hard.zip", tmp_path)
    with pytest.raises(lmssn.InputError, match=r"lmssn 0\.1\.0 made"):
        lmssn.export(HERE / "stored/v1/hard.json", out=tmp_path, like=tmp_path)
    manifest = lmssn.export(HERE / "stored/v1/hard.json", out=tmp_path)
    assert {path.name for path in tmp_path.iterdir()} == {*manifest.files, "manifest.json"}
