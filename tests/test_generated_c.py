"""The generated C as a reviewer reads it. With LMSSN_REFRESH_GOLDEN=1, the tests rewrite the golden files."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import firmware
import lmssn
from firmware import DTYPES
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.pipeline import export_program
from lmssn_codegen.ir.builder import Builder
from lmssn_codegen.ir.program import Port, Status
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.local_models import Network
from random_models import random_lmssn, random_network

GOLDEN = Path(__file__).parent / "golden"
STORED = sorted((Path(__file__).parent / "stored/v1").glob("*.json"))
WINDOWS_MACROS = ["far", "near", "min", "max", "small", "interface", "pascal", "cdecl", "hyper", "IN", "OUT"]


def golden_program():
    """A small LMSSN with fixed weights, behind guards of its own, so that only the compiler changes its C."""
    inputs = [
        Port("speed", "rpm", (800, 4000), (0, 5600)),
        Port("torque", "Nm", (0, 300), (-150, 450)),
        Port("air", "kg/h", (20, 420), (-180, 620)),
    ]
    names, units = [port.name for port in inputs], [port.unit for port in inputs]
    weights = (np.arange(60).reshape(10, 6) * 37 % 23 - 11) / 32
    signals = tuple(range(5))
    networks = (
        Network((0,), weights[:3, None], signals, signals, parents=(0, 1), splits=4 * weights[3:5]),
        Network((1,), weights[5:6, None], signals, signals),
        Network((2,), weights[6:8, None], signals, signals, parents=(0,), splits=4 * weights[8:9]),
    )
    model = Lmssn(networks, np.array([[-3.0, -3.0], [3.0, 3.0]]))

    builder = Builder(inputs)
    builder.begin("Inputs", "An invalid input is replaced by its last valid value.")
    last = builder.past_inputs("last_input", "the last valid inputs", [2400, 150, 220], range(3))
    invalid = builder.input.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named("input_invalid"))
    low = builder.constant([port.limits[0] for port in inputs], "input_min", names, units)
    high = builder.constant([port.limits[1] for port in inputs], "input_max", names, units)
    valid = builder.update(last, invalid.select(last, builder.input).clamp(low, high), "valid_input")
    u = (valid - builder.constant([2400, 150, 220], "mean")) * builder.constant([1 / 800, 1 / 75, 1 / 100], "gain")
    builder.begin("Saturation of the states")
    state = builder.state("x", "the model's state", [0, 0], model.limits)
    following, y = model.step(builder, state.clamp(-3.0, 3.0).named("x"), u.named("standard_input"))
    builder.update(state, following)
    builder.begin("Output", "nox = 600 + 250 y")
    return builder.finish((y * 250.0 + 600.0).named("nox"), [Port("nox", "ppm", (0, 1200), (-600, 1800))], 0.01)


def golden_c(folder, dtype):
    inputs = np.linspace([800, 300, 20], [4000, 0, 420], 200)
    options = ExportOptions(name="nox", dtype=dtype)
    export_program(golden_program(), folder, options, model_hash="0", records=[inputs], generated=False)
    return (folder / "nox.c").read_text()


def code_of(source):
    return re.sub(r"/\*.*?\*/", "", source, flags=re.DOTALL)


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_c_is_the_golden_one(tmp_path, dtype):
    source = golden_c(tmp_path, dtype)
    if os.environ.get("LMSSN_REFRESH_GOLDEN"):
        (GOLDEN / f"{dtype}.c").write_text(source)
    assert source == (GOLDEN / f"{dtype}.c").read_text(), "if that is meant, run with LMSSN_REFRESH_GOLDEN=1"


@pytest.mark.parametrize("path", STORED, ids=lambda path: path.stem)
def test_every_name_says_something_and_each_part_comes_once(tmp_path, path):
    model = lmssn.load(path)
    for dtype in ("int16", "int32" if STORED.index(path) % 2 else "float32"):
        lmssn.export(model, model.typical_inputs(50), out=tmp_path, dtype=dtype, tolerance=1)
        source = (tmp_path / "model.c").read_text()
        names = set(re.findall(r"\b[A-Za-z_]\w*", code_of(source)))
        assert [name for name in names if re.fullmatch(r"[a-z]\d+|\w+_[a-z]?\d+(?<!_[xy]\d)|\w+_by", name)] == []
        assert names.isdisjoint(WINDOWS_MACROS)
        assert ", continued */" not in source
        assert not re.search(r"clamp_int32\(.*2147483647\)|\(int32_t\)\d+ \* \d+", code_of(source))


@pytest.mark.parametrize("dtype", ["int16", "int32"])
@pytest.mark.parametrize("kind", ["oblique", "lolimot", "lstm"])
def test_the_table_of_formats_has_the_types_and_limits_of_the_c(tmp_path, kind, dtype):
    model = random_network(kind, [5]) if kind == "lstm" else random_lmssn([4, 3, 2], n_inputs=3, partition=kind)
    inputs = model.typical_inputs(200)
    high = float(model.simulate(inputs).outputs.max())
    lmssn.export(model, inputs, out=tmp_path, dtype=dtype, output_range={"y1": (None, high)}, tolerance=1)
    source = (tmp_path / "model.c").read_text()
    lines = (tmp_path / "model_formats.md").read_text().replace("\\", "").splitlines()
    rows = {cells[0]: cells for cells in (line[2:].split(" | ") for line in lines if line.startswith("| "))}

    declared = re.findall(r"(int\d+|operand)_t (\w+)(\[\d+\])?(?: = .*)?; /\* (?:an )?LSB", source)
    assert len(declared) > 5
    for type, name, _ in declared:
        assert rows.get(f"{name}[0]", rows.get(name))[3] == type.replace("operand", "int16"), name
    limits = re.search(r"\blimited_output = .*clamp_int\d+\(\w+, (-?\d+)(?:LL)? , (-?\d+)", code_of(source))
    assert rows["y[0]"][8:10] == list(limits.groups())
    assert float(rows["y[0]"][7]) == pytest.approx(high, abs=2 * float(rows["y[0]"][4]) + 1e-5 * abs(high))


def test_the_c_compiles_beside_the_macros_of_windows(model, tmp_path):
    lmssn.export(model, model.typical_inputs(50), out=tmp_path, dtype="int16", fallback="hold")
    macros = [f"-D{name}=" for name in WINDOWS_MACROS]
    firmware.run([*firmware.tool("gcc"), *firmware.WARNINGS, *macros, "-c", "model.c"], cwd=tmp_path)
