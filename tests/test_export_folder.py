"""An export folder is replaced as one step, and records how it was made."""

import itertools
import json
import os
import shutil
import sys
from pathlib import Path

import numpy as np
import onnxruntime
import pytest

import lmssn
from lmssn_codegen import folders
from lmssn_codegen.export.manifest import write_folder
from lmssn_train.model.storage import model_hash

STORED = Path(__file__).parent / "stored/v1"


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def killed_at(moment, job):
    """Run the job in a process that dies before its n-th act on files. False if it ended before that."""
    if (child := os.fork()) == 0:
        acts = itertools.count()

        def die_in_time(event, _):
            if event.startswith(("open", "os.", "ctypes.")) and next(acts) == moment:
                os._exit(9)

        sys.addaudithook(die_in_time)
        try:
            job()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return status == 9


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("can_exchange", [True, False])
def test_a_kill_at_any_point_needs_no_cleaning(model, tmp_path, monkeypatch, can_exchange):
    versions = []
    for name, dtype in (("old", "int16"), ("new", "float32")):
        lmssn.export(model, out=tmp_path / name, dtype=dtype)
        files = contents(tmp_path / name)
        manifest = json.loads(files["manifest.json"])
        manifest["files"] = {file: hash for file, hash in manifest["files"].items() if file.endswith(".h")}
        versions.append(
            {file: files[file] for file in manifest["files"]} | {"manifest.json": json.dumps(manifest).encode()}
        )
    old, new = versions
    mine = {"notes.txt": b"mine", "build/model.o": b"built"}
    if not can_exchange:
        monkeypatch.setattr(folders, "_link_tree", lambda *_: False)
    folder = tmp_path / "project/firmware"
    for moment in itertools.count(0, 11 if can_exchange else 2):
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "build").mkdir(parents=True)
        for file, content in (old | mine).items():
            (folder / file).write_bytes(content)
        if not killed_at(moment, lambda: write_folder(folder, new)):
            break
        if can_exchange:
            assert contents(folder) in (old | mine, new | mine)
        write_folder(folder, new)
        assert contents(folder) == new | mine
        assert list(folder.parent.iterdir()) == [folder]
    assert moment > 15


def test_the_folder_itself_stays_for_a_shell_that_stands_in_it(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for dtype in ("int16", "float32"):
        lmssn.export(model, out=".", dtype=dtype)
    assert Path.cwd() == tmp_path
    assert Path("lmssn_float.h").exists()
    assert not Path("lmssn_fixed.h").exists()


@pytest.mark.parametrize("option", ["fallback", "sensor", "lsb"])
def test_like_repeats_every_option(model, tmp_path, option):
    value = {"fallback": "hold", "sensor": True, "lsb": {"y1": 0.01}}[option]
    common = {"dtype": "int16", "calibratable": True, "tolerance": 0.01}
    first = lmssn.export(model, out=tmp_path / "first", **common, **{option: value})
    lmssn.export(model, out=tmp_path / "second", like=tmp_path / "first")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")
    assert (first.version, first.options[option]) == (lmssn.__version__, value)
    header = (tmp_path / "first/model.h").read_text()
    assert f"lmssn {lmssn.__version__}" in header
    assert f"{option} = {json.dumps(value)}" in header


def test_an_export_at_another_sample_time_belongs_to_its_model_file(tmp_path):
    model = lmssn.load(STORED / "continuous.json")
    lmssn.export(model, out=tmp_path / "first", sample_time=model.dt / 2)
    second = lmssn.export(model, out=tmp_path / "second", like=tmp_path / "first")
    assert (second.dt, second.options["sample_time"]) == (model.dt / 2, model.dt / 2)
    assert second.model_hash == model_hash(model)


def test_the_compact_onnx_model_needs_no_other_file(model, tmp_path):
    lmssn.export(model, out=tmp_path, dtype="int16", compact_onnx=True)
    session = onnxruntime.InferenceSession(tmp_path / "model_compact_sequence.onnx")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (float(metadata["sample_time"]), metadata["u[1]"], metadata["y[0]"]) == (model.dt, "u2 [V]", "y1 [V]")
    inputs = model.typical_inputs(50)
    state = np.array([json.loads(metadata["initial_state"])], np.float32)
    (outputs,) = session.run(["y"], {"u": inputs[:, None].astype(np.float32), "state": state})
    assert outputs[:, 0] == pytest.approx(model.simulate(inputs).outputs, abs=1e-3)
