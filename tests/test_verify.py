"""`verify` passes a true export on every target, and catches one that was changed."""

import json
import re

import onnx
import pytest
from onnx import numpy_helper

import firmware
import lmssn
from firmware import DTYPES, failures
from random_models import random_lmssn

CORES = ["cortex-m4f", "cortex-m0plus", "rv32", "ppc"]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("target", ["host", *CORES])
def test_every_format_agrees_on_every_target(model, tmp_path, target, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype)
    result = lmssn.verify(tmp_path, target=target, steps=150)
    assert result.passed, failures(result)
    if target != "host":
        cost = result.cost
        assert 100 < cost.mean_instructions <= cost.worst_instructions
        assert min(cost.flash, cost.ram, cost.stack) > 0


@pytest.mark.parametrize("dtype", ["float32", "int16"])
@pytest.mark.parametrize("target", CORES[:2])
def test_a_cross_compiler_of_the_user(model, tmp_path, target, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype)
    assert failures(lmssn.verify(tmp_path, target=target, cc=firmware.tool("arm-none-eabi-gcc")[0], steps=150)) == []


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "options",
    [
        {"partition": "lolimot"},
        {"partition": "orthogonal", "hard": True},
        {"structure": "mimo-affine", "delays": [100]},
        {"structure": "hammerstein-wiener", "partition": "lolimot"},
    ],
    ids=str,
)
def test_every_partition_exports_in_every_format(tmp_path, options, dtype):
    model = random_lmssn([5, 3, 4], n_inputs=2, **options)
    lmssn.export(model, out=tmp_path, dtype=dtype, tolerance=0.05 if "hard" in options else None)
    assert failures(lmssn.verify(tmp_path, steps=2000)) == []


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_changed_constant_in_the_c_is_found(model, tmp_path, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype)
    source = (tmp_path / "model.c").read_text()
    digit = re.search(r"local_model_weights\[\d+\]\[\d+\] = \{\s*\{-?[0.]*\d\d\.?(\d)", source)
    changed = source[: digit.start(1)] + str((int(digit[1]) + 5) % 10) + source[digit.end(1) :]
    (tmp_path / "model.c").write_text(changed)
    result = lmssn.verify(tmp_path, steps=500)
    assert (result.passed, result.edited_files) == (False, ["model.c"])
    assert re.match(
        r"C on host: first difference at step \d+ of generated inputs: state x\[0\] is", failures(result)[0]
    )


def test_a_changed_constant_in_the_onnx_file_is_found(model, tmp_path):
    lmssn.export(model, out=tmp_path)
    graph = onnx.load(tmp_path / "model.onnx")
    weights = next(each for each in graph.graph.initializer if list(each.dims) == [7] and each.data_type == 1)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.000001, weights.name))
    onnx.save(graph, tmp_path / "model.onnx")
    found = failures(lmssn.verify(tmp_path, steps=500))
    assert [each.split(",")[0] for each in found] == ["ONNX step"] * 2
    assert "first difference" in found[0]


def test_a_changed_manifest_is_found(model, tmp_path):
    lmssn.export(model, out=tmp_path, dtype="int16")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    manifest["outputs"][0]["lsb"] *= 2
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert [each.split(":")[0] for each in failures(lmssn.verify(tmp_path, steps=10))] == ["manifest"]


def test_a_check_that_could_not_run_is_no_pass(model, tmp_path):
    lmssn.export(model, out=tmp_path)
    result = lmssn.verify(tmp_path, cc="no-such-compiler", steps=10)
    assert not result.passed
    assert [check.outcome for check in result.checks[:3]] == ["not run", "not run", "passed"]


@pytest.mark.parametrize(("target", "cc"), [("cortex-m4f", "arm-none-eabi-gcc"), ("ppc", "zig cc")])
def test_the_self_test_fails_when_multiply_and_add_are_fused(model, tmp_path, target, cc):
    lmssn.export(model, out=tmp_path)
    if "gcc" in cc:  # which obeys the header's pragma whatever its options say
        firmware.tool(cc)
        header = tmp_path / "lmssn_float.h"
        header.write_text(header.read_text().replace("fp-contract=off", "fp-contract=fast"))
    found = failures(lmssn.verify(tmp_path, target=target, cc=f"{cc} -ffp-contract=fast -DLMSSN_PORTABLE", steps=20))
    assert any(each.startswith(f"self-test on {target}: wrong answer") for each in found)
