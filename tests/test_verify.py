"""`verify` passes a true export on every target, and catches one that was changed."""

import json
import re
import shutil

import onnx
import pytest
from onnx import numpy_helper

import firmware
import lmssn
from firmware import DTYPES, failures
from lmssn_codegen import toolchain
from lmssn_codegen.verification.emulator import Emulator, link
from lmssn_codegen.verification.verifier import verify_export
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
    weights = next(each for each in graph.graph.initializer if 7 in each.dims and each.data_type == 1)
    weights.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(weights) * 1.000001, weights.name))
    onnx.save(graph, tmp_path / "model.onnx")
    found = failures(lmssn.verify(tmp_path, steps=500))
    assert [each.split(",")[0] for each in found] == ["ONNX step"] * 2
    assert "first difference" in found[0]


@pytest.mark.parametrize(("member", "key"), [("outputs", 0), ("error", "y1"), ("files", "model_example.c")])
def test_a_changed_manifest_is_found(model, tmp_path, member, key):
    lmssn.export(model, out=tmp_path, dtype="int16")
    manifest = json.loads((tmp_path / "manifest.json").read_text())
    del manifest[member][key]
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    assert [each.split(":")[0] for each in failures(lmssn.verify(tmp_path, steps=10))] == ["manifest"]


def test_a_check_that_could_not_run_is_no_pass(model, tmp_path):
    lmssn.export(model, out=tmp_path)
    result = lmssn.verify(tmp_path, cc="no-such-compiler", steps=10)
    assert not result.passed
    assert {check.outcome for check in result.checks if "on host" in check.name} == {"not run"}
    assert {check.outcome for check in result.checks if "ONNX" in check.name} == {"passed"}


@pytest.mark.parametrize(("target", "cc"), [("cortex-m4f", "arm-none-eabi-gcc"), ("ppc", "zig cc")])
def test_the_self_test_fails_when_multiply_and_add_are_fused(model, tmp_path, target, cc):
    lmssn.export(model, out=tmp_path)
    if "gcc" in cc:  # which obeys the header's pragma whatever its options say
        firmware.tool(cc)
        header = tmp_path / "lmssn_float.h"
        header.write_text(header.read_text().replace("fp-contract=off", "fp-contract=fast"))
    found = failures(lmssn.verify(tmp_path, target=target, cc=f"{cc} -ffp-contract=fast -DLMSSN_PORTABLE", steps=20))
    assert any(each.startswith(f"self-test on {target}: wrong answer") for each in found)


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("export")
    lmssn.export(model, out=folder, dtype="int16", calibratable=True)
    return folder


@pytest.fixture
def folder(exported, tmp_path):
    return shutil.copytree(exported, tmp_path / "copy")


def edit(folder, file, pattern, replacement):
    changed, count = re.subn(pattern, replacement, (folder / file).read_text(), count=1)
    assert count == 1
    firmware.forge(folder, file, changed.encode())


def test_the_content_of_header_a2l_and_dcm_is_checked(folder):
    edit(folder, "model.h", "MODEL_IN_U1 0", "MODEL_IN_U1 1")
    edit(folder, "model.h", "MODEL_IN_U2 1", "MODEL_IN_U2 0")
    edit(folder, "model.a2l", "COEFFS_LINEAR ", "COEFFS_LINEAR 1")
    edit(folder, "model.dcm", r"(?s)(local_model_weights.*?WERT )-?\d+", r"\g<1>7")
    found = failures(lmssn.verify(folder, steps=10))
    assert [each.split(":")[0] for each in found] == ["header on host", "A2L", "DCM"]
    assert "MODEL_IN_U1 is 1, not 0" in found[0]


@pytest.mark.parametrize(
    ("pattern", "replacement", "message"),
    [
        (r"(LSB_OUT_Y2 \()", r"\1-", "MODEL_LSB_OUT_Y2 is -"),
        (r"#define MODEL_SAMPLE_TIME_US.*", "", "MODEL_SAMPLE_TIME_US is missing"),
        (r"(#define MODEL_N_INPUTS)", r"#define MODEL_IN_U4 3\n\1", "MODEL_IN_U4 is no macro"),
    ],
)
def test_every_macro_is_checked(folder, pattern, replacement, message):
    edit(folder, "model.h", pattern, replacement)
    (found,) = failures(verify_export(folder, [], steps=10, onnx=False))
    assert message in found


def test_a_missing_file_fails_and_so_does_a_change_that_no_check_covers(folder):
    (folder / "model_example.c").write_text("int main(void) { return 0; }")
    assert failures(lmssn.verify(folder, steps=10)) == [
        "files: changed since the export, in ways that no check covers: model_example.c"
    ]
    (folder / "model.a2l").unlink()
    assert failures(lmssn.verify(folder, steps=10))[-1] == "files: missing: model.a2l"
    (folder / "model_program.json").unlink()
    assert not lmssn.verify(folder).passed


def test_line_ends_comments_and_addresses_may_change(folder):
    for file in [*folder.glob("*.[ch]"), *folder.glob("*.json")]:
        file.write_bytes(file.read_bytes().replace(b"\n", b"\r\n"))
    (folder / "model.h").write_text("/* reviewed */\n" + (folder / "model.h").read_text())
    (folder / "model.a2l").write_text(re.sub(r"0x0\b", "0x8000", (folder / "model.a2l").read_text()))
    result = lmssn.verify(folder, steps=10)
    assert (failures(result), result.edited_files) == ([], ["model.a2l", "model.h"])


def test_a_difference_far_into_a_long_run_is_named(folder):
    step = r"(model_step\(model_state_t \*state,[^)]*\)\s*\{)"
    edit(folder, "model.c", step, r"\1 static long calls; if (calls++ == 20000) { return 255U; }")
    found = failures(verify_export(folder, [], steps=40_000, onnx=False))
    assert found[0].startswith("C on host: first difference at step 20000 of generated inputs")


@pytest.mark.parametrize("spelling", ["{}", "{} -O1", '"{}" -O1'])
def test_a_compiler_whose_path_has_spaces(tmp_path, spelling):
    path = tmp_path / "Program Files/my cc"
    path.parent.mkdir()
    path.touch(0o755)
    compiler = toolchain.find_compiler("host", spelling.format(path))
    assert (compiler.command, compiler.options) == ([str(path)], ["-O1"] if "-O1" in spelling else [])


@pytest.mark.parametrize(
    ("target", "instruction"),
    [
        ("cortex-m0plus", ".short 0xfbb0, 0xf0f1"),  # udiv
        ("cortex-m4f", ".short 0xfe80, 0x0a00"),  # vmaxnm, of the Cortex-M33
        ("rv32", ".word 0x00007053"),  # fadd.s
    ],
)
def test_a_core_refuses_an_instruction_that_it_lacks(tmp_path, target, instruction):
    (tmp_path / "f.c").write_text(f'void f(void) {{ __asm__ volatile("{instruction}"); }}')
    image = link(toolchain.find_compiler(target), [tmp_path / "f.c"], ["f"], tmp_path / "image")
    with pytest.raises(lmssn.CheckError, match="an instruction that the core lacks"):
        Emulator(target, image).call("f")


def test_code_for_a_larger_core_is_refused(exported):
    cc = f"{firmware.tool('arm-none-eabi-gcc')[0]} -mcpu=cortex-m3"
    found = failures(verify_export(exported, [], target="cortex-m0plus", cc=cc, steps=10, onnx=False))
    assert "instructions that a cortex-m0plus lacks" in found[0]
