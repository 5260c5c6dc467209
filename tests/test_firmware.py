"""An export as an integrator meets it."""

import re
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest

import firmware
import lmssn
from firmware import DTYPES, WARNINGS, failures, tool
from lmssn_codegen.stimulus import stimulus
from random_models import random_lmssn

SUBNET = Path(__file__).parent / "stored/v1/subnet.json"
AWKWARD = ['a.b */ #error "x"', "a_b", "int", "Δp ??/", "A_B \\", "/end MODULE <b>|"]


@pytest.fixture(scope="module")
def awkward():
    model = random_lmssn([2, 2, 1], n_inputs=5, delays=[1])
    signals = [replace(s, name=n, unit='°C */ "') for s, n in zip(model.inputs + model.outputs, AWKWARD, strict=True)]
    return replace(model, inputs=tuple(signals[:5]), outputs=tuple(signals[5:]))


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_plain_main_gives_the_same_bits_without_a_warning(model, tmp_path, compiler, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype)
    inputs = stimulus(firmware.program_of(tmp_path), 3000)
    for level in (["-O0"], ["-O2"], ["-O3", "-march=native"]):
        firmware.assert_main_gives_reference_bits(tmp_path, inputs, [*tool(compiler), *WARNINGS, *level])
    firmware.run([compiler, *WARNINGS, "model.c", "model_selftest.c", "model_example.c", "-o", "example"], cwd=tmp_path)
    assert b"y1 [V] = " in firmware.run([tmp_path / "example"])
    lmssn.export(SUBNET, out=tmp_path, dtype=dtype, name="model")
    firmware.run([compiler, *WARNINGS, "-O2", "-c", "model.c"], cwd=tmp_path)


def test_fast_math_does_not_compile(model, tmp_path):
    lmssn.export(model, out=tmp_path)
    done = subprocess.run(
        [*firmware.ZIG, "-ffast-math", "-c", "model.c"], cwd=tmp_path, capture_output=True, check=False
    )
    assert b"needs IEEE arithmetic" in done.stderr


def test_two_models_link_and_two_instances_are_independent(model, tmp_path):
    lmssn.export(model, out=tmp_path / "a", name="first")
    lmssn.export(model, out=tmp_path / "b", name="second", dtype="int16")
    source = """
    #include <stdio.h>
    #include "first.h"
    #include "../b/second.h"
    int main(void) {
        first_state_t one, two; second_state_t other;
        float u[2][3] = {{1, 2, 3}, {-1, 0, 5}}, y[2][2]; int16_t raw[3] = {0}, out[2];
        first_init(&one); first_init(&two); second_init(&other);
        for (int k = 0; k < 5; k++) {
            first_step(&one, u[0], y[0]); second_step(&other, raw, out); first_step(&two, u[1], y[1]);
        }
        return fwrite(y, sizeof y, 1, stdout) != 1;
    }"""
    printed = firmware.build_and_run(tmp_path / "a", source, tool("cc"), tmp_path / "b/second.c")
    alone = [firmware.interpreted(tmp_path / "a", np.tile(u, (5, 1)))[0][-1] for u in ([1, 2, 3], [-1, 0, 5])]
    assert np.frombuffer(printed, "f4").tolist() == np.ravel(alone).tolist()


def test_the_header_shows_units_and_sample_time(model, tmp_path):
    lmssn.export(model, out=tmp_path / "known", name="nox")
    header = (tmp_path / "known/nox.h").read_text()
    assert "#define NOX_SAMPLE_TIME_US 10000\n" in header
    assert "#define NOX_IN_U2 1 /* u2 [V]" in header
    lmssn.export(replace(model, dt=None), out=tmp_path / "unknown")
    header = (tmp_path / "unknown/model.h").read_text()
    assert "sample time is unknown" in header
    assert "SAMPLE_TIME_US" not in header


def test_cmake_builds_and_runs_the_self_test(model, tmp_path):
    lmssn.export(model, out=tmp_path, dtype="int16")
    tool("cc"), tool("make")
    firmware.run([*tool("cmake"), "-S", tmp_path, "-B", tmp_path / "build"])
    firmware.run(["cmake", "--build", tmp_path / "build"])
    assert b"100% tests passed" in firmware.run(["ctest"], cwd=tmp_path / "build")


def test_sections_and_external_names(model, tmp_path):
    name = "n" * 25
    lmssn.export(model, out=tmp_path, name=name, calibratable=True)
    places = [
        f'-D{name.upper()}_{each}_SECTION=__attribute__((section(".{each}")))' for each in ("CODE", "CALIBRATION")
    ]
    firmware.run([*tool("gcc"), "-c", *places, f"{name}.c", f"{name}_selftest.c"], cwd=tmp_path)
    table = firmware.run([*tool("objdump"), "-t", *tmp_path.glob("*.o")]).decode()
    symbols = dict(re.findall(r" g +[FO] (\S+)\s+\w+ (\w+)", table)[::-1])
    assert symbols[".CALIBRATION"] == f"{name}_calibration"
    assert ".CODE" in symbols
    external = re.findall(r" g .* (\w+)\n", table)
    assert len({symbol[:31] for symbol in external}) == len(external) == 5


@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_autosar_types(model, tmp_path, dtype):
    lmssn.export(model, out=tmp_path, dtype=dtype, autosar=True)
    code = re.sub(r"lmssn_\w+", "", "".join(path.read_text() for path in tmp_path.glob("model*.[ch]")))
    assert not re.search(r"int\d+_t|stdint|\bbool\b", code)
    assert failures(lmssn.verify(tmp_path, steps=100)) == []


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_awkward_names_stay_text(awkward, tmp_path, dtype):
    lmssn.export(awkward, out=tmp_path, dtype=dtype)
    firmware.run([*tool("cc"), *WARNINGS, "model.c", "model_selftest.c", "model_example.c", "-o", "a"], cwd=tmp_path)
    assert AWKWARD[-1].encode() in firmware.run([tmp_path / "a"])
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert len(set(re.findall(r"#define (MODEL_IN_\w+)", (tmp_path / "model.h").read_text()))) == 5


@pytest.mark.parametrize(
    ("kind", "dtype", "options"),
    [
        ("oblique", "int16", {}),
        ("lolimot", "int32", {"calibratable": True}),
        ("lolimot", "float32", {"fallback": "hold", "sensor": True}),
        ("subnet", "int16", {"sensor": True}),
    ],
)
def test_misra_findings_are_the_documented_ones(tmp_path, kind, dtype, options):
    model = SUBNET if kind == "subnet" else random_lmssn([5, 2, 1], n_inputs=5, delays=[2], partition=kind)
    lmssn.export(model, out=tmp_path, dtype=dtype, name="model", **options)
    command = [*tool("cppcheck"), "--addon=misra", "--enable=style", "--std=c99", "--template={id}", "--quiet"]
    done = subprocess.run([*command, "model.c", "model_selftest.c"], cwd=tmp_path, capture_output=True, check=True)
    manual = (Path(__file__).parents[1] / "docs/firmware.md").read_text()
    documented = {f"misra-c2012-{rule}" for rule in re.findall(r"^\| Rule ([\d.]+)", manual, re.MULTILINE)}
    found = set((done.stdout + done.stderr).decode().split())
    assert "misra-c2012-2.5" in found, "the add-on did not run: each header has macros that the module does not use"
    assert found <= documented
