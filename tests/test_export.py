"""Formats, calibration and the export folder."""

import json
import logging
import re
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest

import firmware
import lmssn
import reference
from firmware import DTYPES, failures, interpreted
from lmssn import CheckError, InputError
from random_models import as_model, random_lmssn, random_network


def relative_error(outputs, expected):
    return np.max(np.sqrt(np.mean((outputs - expected) ** 2, axis=0)) / expected.std(axis=0))


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(("dtype", "limit"), [("float32", 2e-5), ("float64", 1e-12), ("int16", 2e-3), ("int32", 2e-5)])
@pytest.mark.parametrize("partition", ["oblique", "lolimot"])
def test_the_export_follows_the_equations(tmp_path, partition, dtype, limit):
    model = random_lmssn([4, 3, 2], n_inputs=3, delays=[3], partition=partition)
    inputs = model.typical_inputs(600)
    manifest = lmssn.export(model, inputs, out=tmp_path, dtype=dtype)
    error = relative_error(interpreted(tmp_path, inputs)[0], reference.simulate(model, inputs))
    assert error < limit
    assert manifest.error["y1"] == pytest.approx(error, rel=0.05, abs=1e-12)


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_integer_code_has_no_float(model, tmp_path, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype)
    code = re.sub(r"/\*.*?\*/", "", (tmp_path / "model.c").read_text(), flags=re.DOTALL)
    assert not re.search(r"float|double|\d\.\d", code)
    table = (tmp_path / "model_formats.md").read_text()
    assert re.search(r"last_input\\\[0\] \| u1 \|.*\| measured \|", table)
    assert re.search(r"\| state\.validity\\\[0\] \|.*\| proved \|", table)


@pytest.mark.parametrize("pole", [0.999, 0.9999, 0.99999])
def test_slow_states_neither_stall_nor_drift(tmp_path, pole):
    shape = random_lmssn([1, 1], n_inputs=1, order=1)
    slow = as_model(shape.dynamics.with_matrix(np.array([[pole, 1 - pole, 0], [1, 0, 0]])), shape.inputs, shape.outputs)
    signal = slow.inputs[0]
    inputs = signal.mean + signal.scale * np.repeat([1.5, 1.49, -0.7], round(6 / (1 - pole)))[:, None]
    lmssn.export(slow, inputs, out=tmp_path, dtype="int16")
    difference = interpreted(tmp_path, inputs)[0] - slow.simulate(inputs).outputs
    assert np.abs(difference).max() < 3e-3 * slow.outputs[0].scale


def test_care_that_costs_no_time_comes_before_widening(tmp_path):
    model = random_network("lstm", [15, 15], [15])
    inputs = model.typical_inputs(1000)
    plain = lmssn.export(model, inputs, out=tmp_path, dtype="int16")
    fresh = model.typical_inputs(3000)[1000:]
    expected = model.simulate(fresh).outputs
    before = relative_error(interpreted(tmp_path, fresh)[0], expected)
    careful = lmssn.export(model, inputs, out=tmp_path, dtype="int16", tolerance=0.75 * plain.error["y1"])
    assert set(careful.widened) <= {"unlimited_output"}
    assert relative_error(interpreted(tmp_path, fresh)[0], expected) < 0.9 * before


def test_a_tight_tolerance_widens_and_an_impossible_one_fails(tmp_path, caplog):
    caplog.set_level(logging.INFO, "lmssn")
    model = random_lmssn([12, 12, 10], partition="lolimot")
    inputs = model.typical_inputs(1000)
    plain = lmssn.export(model, inputs, out=tmp_path, dtype="int16")
    limit = 0.75 * plain.error["y1"]
    tight = lmssn.export(model, inputs, out=tmp_path, dtype="int16", tolerance=limit)
    assert not plain.widened
    assert 0 < len(tight.widened) < 10
    assert "more instructions" in caplog.text
    assert tight.error["y1"] <= limit
    assert failures(lmssn.verify(tmp_path, steps=500)) == []
    before = contents(tmp_path)
    with pytest.raises(CheckError, match=r"even with 32-bit factors.*above the tolerance"):
        lmssn.export(model, inputs, out=tmp_path, dtype="int16", tolerance=1e-9)
    assert contents(tmp_path) == before


@pytest.mark.parametrize("dtype", ["int16", "int32"])
def test_the_signal_list_sets_lsb_and_offset(fitted, tmp_path, dtype):
    formats = {"lsb": {"power": 0.001, "temperature": 0.1}, "offset": {"temperature": -273.15}}
    manifest = lmssn.export(fitted, out=tmp_path, dtype=dtype, **formats)
    assert (manifest.inputs[0].lsb, manifest.inputs[0].offset) == (0.001, 0)
    assert (manifest.outputs[0].lsb, manifest.outputs[0].offset) == (0.1, -273.15)
    inputs = fitted.typical_inputs(2000).round(3)
    assert np.abs(interpreted(tmp_path, inputs)[0] - fitted.simulate(inputs).outputs).max() < 0.07
    assert failures(lmssn.verify(tmp_path, steps=2000)) == []


@pytest.mark.parametrize("dtype", DTYPES)
def test_output_limits_hold_and_are_flagged(fitted, tmp_path, dtype):
    lmssn.export(fitted, out=tmp_path, dtype=dtype, output_range={"temperature": (50.1, None)}, tolerance=2)
    inputs = fitted.typical_inputs(2000)
    (outputs, status), free = interpreted(tmp_path, inputs), fitted.simulate(inputs).outputs[:, 0]
    assert 50.1 - 2e-6 <= outputs.min() < 50.11
    clear = np.abs(free - 50.1) > 0.05
    assert np.array_equal((status & 32 > 0)[clear], (free < 50.1)[clear])


def test_a_coarse_lsb_counts_in_the_error_and_is_named(model, tmp_path, caplog):
    inputs = model.typical_inputs(1000)
    scale = model.inputs[0].scale
    options = {"out": tmp_path, "dtype": "int16"}
    with pytest.raises(CheckError, match=r"owing to --lsb u1=.*--tolerance"):
        lmssn.export(model, inputs, lsb={"u1": 2 * scale}, **options)
    for lsb, tolerance in [(2 * scale, 1.0), (scale / 10, None)]:
        manifest = lmssn.export(model, inputs, lsb={"u1": lsb}, tolerance=tolerance, **options)
        error = relative_error(interpreted(tmp_path, inputs)[0], model.simulate(inputs).outputs)
        assert max(manifest.error.values()) == pytest.approx(error, rel=0.02)
        assert error > 3e-3
    assert "owing to --lsb u1=" in caplog.text


def test_a_limit_that_cuts_off_much_of_the_trained_range_fails(model, tmp_path):
    inputs = model.typical_inputs(500)
    low, high = model.outputs[0].trained
    with pytest.raises(CheckError, match=r"--output-range y1=:.* cuts off 70% of the trained range"):
        lmssn.export(model, inputs, out=tmp_path, output_range={"y1": (None, low + 0.3 * (high - low))})
    error = relative_error(interpreted(tmp_path, inputs)[0], model.simulate(inputs).outputs)
    assert json.loads((tmp_path / "manifest.json").read_text())["error"]["y1"] == pytest.approx(error, rel=0.02)
    lmssn.export(model, inputs, out=tmp_path, output_range={"y1": (low + 0.03 * (high - low), None)})


def test_float32_fails_on_a_large_offset_and_names_float64(model, tmp_path):
    first = model.inputs[0]
    moved = {name: tuple(np.add(getattr(first, name), 1e9 * first.scale)) for name in ("trained", "limits")}
    model = replace(model, inputs=(replace(first, mean=first.mean + 1e9 * first.scale, **moved), *model.inputs[1:]))
    with pytest.raises(CheckError, match="--dtype float64"):
        lmssn.export(model, model.typical_inputs(300), out=tmp_path)
    assert max(lmssn.export(model, model.typical_inputs(300), out=tmp_path, dtype="float64").error.values()) == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "dtype"),
        ({"name": "2fast"}, "must start with a letter"),
        ({"name": "n" * 26}, "within 31"),
        ({"name": "stdint"}, "hide the header"),
        ({"lsb": {"u1": 0.1}}, "apply to int16 and int32"),
        ({"dtype": "int16", "lsb": {"u9": 0.1}}, "not one of u1"),
        ({"dtype": "int16", "lsb": {"u1": 1e-9}}, "does not cover its trained range"),
        ({"output_range": {"y1": (2, 1)}}, "is empty"),
        ({"fallback": "linear"}, "no linear model"),
        ({"colour": "red"}, "no such option"),
    ],
)
def test_bad_options_are_refused(model, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        lmssn.export(model, out=tmp_path, **options)


@pytest.mark.parametrize("dtype", ["float32", "int16", "int32"])
def test_a_retrained_model_differs_in_its_calibration_alone(fitted, tmp_path, dtype):
    from plants import heater

    data = heater(6000, seed=5)
    data["temperature [°C]"] *= 1.03
    retrained = lmssn.fit(data, resume=fitted, max_splits=0)
    lmssn.export(fitted, out=tmp_path / "old", dtype=dtype, calibratable=True)
    lmssn.export(retrained, out=tmp_path / "new", like=tmp_path / "old")

    def code(folder):
        source = re.sub(
            r"/\*.*?\*/", "", (folder / "model.c").read_text() + (folder / "model.h").read_text(), flags=re.S
        )
        return re.sub(r"model_calibration = \{.*?\n\};", "", source, flags=re.S)

    assert code(tmp_path / "old") == code(tmp_path / "new")
    assert (tmp_path / "old/model.dcm").read_text() != (tmp_path / "new/model.dcm").read_text()
    assert failures(lmssn.verify(tmp_path / "new", steps=1000)) == []
    inputs = retrained.typical_inputs(1000)
    assert relative_error(interpreted(tmp_path / "new", inputs)[0], retrained.simulate(inputs).outputs) < 2e-3
    with pytest.raises(InputError, match="structure"):
        lmssn.export(fitted.at_size(fitted.parameters - 1), out=tmp_path / "other", like=tmp_path / "old")


@pytest.mark.parametrize("partition", ["oblique", "lolimot"])
def test_the_compact_onnx_model_is_small_and_close(tmp_path, partition):
    model = random_lmssn([6, 6, 6], partition=partition)
    manifest = lmssn.export(model, out=tmp_path, dtype="int16", compact_onnx=True)
    assert 0 < manifest.compact_onnx_error["y1"] < 1e-4
    assert (tmp_path / "model_compact.onnx").stat().st_size < (tmp_path / "model.onnx").stat().st_size * 0.7


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_the_manifest_is_enough_to_run_the_onnx_step(fitted, tmp_path, dtype):
    lmssn.export(fitted, out=tmp_path, dtype=dtype)
    manifest, inputs = json.loads((tmp_path / "manifest.json").read_text()), fitted.typical_inputs(20)
    session, (output,) = onnxruntime.InferenceSession(tmp_path / "model.onnx"), manifest["outputs"]
    state = np.array([manifest["initial_state"]], manifest["state_dtype"])
    for u in inputs:
        raw = np.array(
            [[(value - port["offset"]) / port["lsb"] for value, port in zip(u, manifest["inputs"], strict=True)]]
        )
        raw = raw.round() if dtype == "int16" else raw
        y, state, _ = session.run(["y", "next_state", "status"], {"u": raw.astype(dtype), "state": state})
    assert y[0, 0] * output["lsb"] + output["offset"] == pytest.approx(fitted.simulate(inputs).outputs[-1, 0], abs=0.02)


def test_the_same_model_gives_the_same_bytes(model, tmp_path):
    for folder, provenance in (("a", {}), ("b", {"note": "other"})):
        lmssn.export(replace(model, provenance=provenance), out=tmp_path / folder, dtype="int16")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_export_replaces_only_what_it_wrote(model, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    lmssn.export(model, out=tmp_path, dtype="int16")
    (tmp_path / "model_example.c").write_text("edited")
    lmssn.export(model, out=tmp_path)
    assert (tmp_path / "notes.txt").read_text() == "mine"
    assert (tmp_path / "model_example.c.edited").read_text() == "edited"
    assert not (tmp_path / "lmssn_fixed.h").exists()
    (tmp_path / "other.c").write_text("mine")
    with pytest.raises(InputError, match=r"other\.c exists and is not from an earlier export"):
        lmssn.export(model, out=tmp_path, name="other")
    assert firmware.program_of(tmp_path).dtype == "float32"
