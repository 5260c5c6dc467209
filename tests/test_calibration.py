"""Calibration as a calibrator meets it: through the A2L and DCM files alone."""

import re
import shutil
from dataclasses import replace

import numpy as np
import pytest

import firmware
import lmssn
from firmware import failures, tool
from lmssn_codegen.export.shipped import open_export
from lmssn_codegen.ir.program import Status
from lmssn_codegen.stimulus import stimulus
from lmssn_train.model.installation import Condition

CHARACTERISTIC = re.compile(
    r'/begin CHARACTERISTIC (\S+) ".*"\n\s+(VALUE|CURVE) 0x0 \S+ 0 (\S+) (\S+) (\S+)\n(?s:.*?)SYMBOL_LINK "(\S+)"'
)
MAIN = """
#include <stdio.h>
#include "model.h"
int main(void)
{{
    model_state_t state;
    {type} u[MODEL_N_INPUTS], y[MODEL_N_OUTPUTS];
    for (int round = 0; round < {rounds}; round++) {{
        {tuning}
        model_init(&state);
        for (int k = 0; k < {steps} && fread(u, sizeof u, 1, stdin) == 1; k++) {{
            model_step(&state, u, y);
            fwrite(y, sizeof y, 1, stdout);
        }}
    }}
    return 0;
}}
"""


@pytest.fixture(scope="module", params=["float32", "int16", "int32"])
def folder(request, model, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    lmssn.export(model, out=folder, dtype=request.param, calibratable=True)
    return folder


@pytest.fixture(scope="module")
def narrow(model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("narrow")
    lmssn.export(model, out=folder, dtype="int16", calibratable=True)
    return folder


def tunables(folder):
    """By name: the C expression of each element, the limits, and a function from physical to raw."""
    a2l, found = (folder / "model.a2l").read_text(), {}
    for name, kind, method, low, high, symbol in CHARACTERISTIC.findall(a2l):
        lsb, offset = map(float, re.search(rf"COMPU_METHOD {method} .*\n\s+COEFFS_LINEAR (\S+) (\S+)", a2l).groups())
        elements = [symbol] if kind == "VALUE" else [f"{symbol}[{i}]" for i in range(7)]
        found[name] = elements, (float(low), float(high)), lambda x, lsb=lsb, offset=offset: (x - offset) / lsb
    return found


def run_tuned(folder, rounds, inputs, compiler):
    """Run the C over the raw inputs once for each round of physical values, written into its block in RAM."""
    program, known, tuning = firmware.program_of(folder), tunables(folder), []
    for number, values in enumerate(rounds):
        for name, physical in values.items():
            elements, _, to_raw = known[name]
            for element, raw in zip(elements, to_raw(np.atleast_1d(physical)).tolist(), strict=True):
                tuning.append(f"if (round == {number}) {element} = {round(raw) if program.is_integer else raw};")
    type = firmware.C_TYPES[program.dtype]
    source = MAIN.format(type=type, rounds=len(rounds), steps=len(inputs), tuning="\n".join(tuning))
    printed = firmware.build_and_run(folder, source, [*compiler, "-Dconst="], stdin=inputs.tobytes() * len(rounds))
    return program.decode(np.frombuffer(printed, program.dtype).reshape(-1, len(program.outputs)))


def write_dcm(path, text):
    path.write_text(f"* tuned on the bench\nKONSERVIERUNG_FORMAT 2.0\n\nFESTWERT Other_Label\n  WERT 3\nEND\n{text}")
    return path


def test_a_gain_a_limit_and_a_curve_are_tuned_in_physical_units(model, folder, tmp_path):
    inputs = model.typical_inputs(500)
    plain = model.simulate(inputs).outputs
    ceiling = round(float(np.quantile(1.25 * plain[:, 0], 0.8)), 2)
    exported = re.search(r"(?s)model_correction_y2 7\n(.*?)END", (folder / "model.dcm").read_text())[1]
    axis = [float(point) for line in re.findall("ST/X (.*)", exported) for point in line.split()]
    curve = [0, 1, -2, 0.5, 3, -1, 0]
    values = {"model_output_gain_y1": 1.25, "model_output_max_y1": ceiling, "model_output_offset_y2": -1.5}
    text = "".join(f'FESTWERT {name}\n  LANGNAME ""\n  WERT {value}\nEND\n' for name, value in values.items())
    text += f"FESTKENNLINIE model_correction_y2 7\n  WERT {' '.join(map(str, curve))}\nEND\n"
    dcm = write_dcm(tmp_path / "tuned.dcm", text)
    first = np.minimum(1.25 * plain[:, 0], ceiling)
    second = plain[:, 1] - 1.5 + np.interp(plain[:, 1], axis, curve)

    raw_inputs = firmware.program_of(folder).encode(inputs)
    in_c = run_tuned(folder, [values | {"model_correction_y2": curve}], raw_inputs, tool("gcc"))
    assert np.abs(in_c - np.column_stack([first, second])).max() < 0.08
    assert np.array_equal(open_export(folder, dcm).run(inputs).outputs, in_c)
    target = {"float32": "host", "int16": "ppc", "int32": "host"}[firmware.program_of(folder).dtype]
    result = lmssn.verify(folder, dcm=dcm, steps=200, target=target)
    assert (failures(result), result.checks[-1].name) == ([], f"C on {target} with tuned.dcm")


def test_no_value_within_the_limits_of_the_a2l_file_trips_a_sanitizer(folder):
    random, known = np.random.default_rng(0), tunables(folder)
    a2l = (folder / "model.a2l").read_text()
    assert len(known) + a2l.count("READ_ONLY") == a2l.count("/begin CHARACTERISTIC")
    assert {"model_output_min_y1", "model_input_limit_max_u1", "model_far_threshold"} <= known.keys()

    def drawn(elements, limits):
        share = random.uniform(-0.7, 1.7, len(elements)).clip(0, 1)  # mostly at the ends
        return limits[0] * (1 - share) + limits[1] * share

    rounds = [{name: drawn(elements, limits) for name, (elements, limits, _) in known.items()} for _ in range(20)]
    sanitized = [*tool("clang"), "-fsanitize=undefined,implicit-conversion", "-fsanitize-trap=all"]
    outputs = run_tuned(folder, rounds, stimulus(firmware.program_of(folder), 1000, hold=4), sanitized)
    assert np.isfinite(outputs).all()


def test_the_correction_spares_a_substitute_in_a_faster_task(model, tmp_path):
    means = tuple(signal.mean for signal in model.inputs)
    switched = replace(model, enable=(Condition("u1", ">", means[0]),), idle_inputs=means)
    options = {"task": model.dt / 2, "substitute": {"y1": 7.0}, "sensor": True, "start_function": True, "fmu": True}
    lmssn.export(switched, model.typical_inputs(300), out=tmp_path, calibratable=True, **options)
    dcm = write_dcm(tmp_path / "tuned.dcm", "FESTWERT model_output_offset_y1\nWERT 2\nEND\n")
    inputs = np.pad(model.typical_inputs(300), [(0, 0), (0, 2)], constant_values=np.nan)
    plain, tuned = (open_export(tmp_path, values).run(inputs) for values in (None, dcm))
    off = tuned.status & Status.NOT_ENABLED > 0
    assert 0 < off.mean() < 1
    assert tuned.outputs[:, 0] == pytest.approx(np.where(off, 7, plain.outputs[:, 0] + 2), abs=1e-4)
    assert failures(lmssn.verify(tmp_path, dcm=dcm, steps=300)) == []


def test_weights_that_could_overflow_fail_the_proof(narrow, tmp_path):
    block = re.search(r"(?s)FESTWERTEBLOCK \S+local_model_weights .*?END\n", (narrow / "model.dcm").read_text())[0]
    largest = re.sub(r"WERT .*", lambda line: re.sub(r"-?\d+", "32767", line[0]), block)
    dcm = write_dcm(tmp_path / "large.dcm", largest)
    with pytest.raises(lmssn.CheckError, match=r"large\.dcm: cannot prove"):
        open_export(narrow, dcm)
    (found,) = failures(lmssn.verify(narrow, dcm=dcm, steps=10))
    assert found.startswith("values of large.dcm: cannot prove")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no value of model"),
        ("FESTWERT model_output_gian_y1\nWERT 1\nEND", "line 7: the export has no model_output_gian_y1"),
        ("FESTWERT model_output_gain_y1\nWERT 2.5\nEND", "is 2.5, outside 0 to 2"),
        ("FESTWERT model_output_gain_y1\nWERT nan\nEND", "outside 0 to 2"),
        ("FESTWERT model_output_gain_y1\nWERT one\nEND", "not a number"),
        ("FESTWERT model_output_gain_y1\nWERT 1\n", "has no END"),
        ('FESTWERT model_output_offset_y1\nEINHEIT_W "mV"\nWERT 1\nEND', "is in V, not in mV"),
        ("FESTKENNLINIE model_correction_y1 2\nWERT 1 1\nEND", "takes 7 values"),
        ("KENNLINIE model_correction_y1 7\nST/X 1 2 3 4 5 6 7\nWERT 0 0 0 0 0 0 0\nEND", "are fixed at"),
    ],
)
def test_a_bad_dcm_file_is_refused(narrow, tmp_path, text, message):
    with pytest.raises(lmssn.InputError, match=message):
        open_export(narrow, write_dcm(tmp_path / "bad.dcm", text))


def test_the_dcm_file_of_a_retrained_model_turns_the_old_code_into_the_new(model, narrow, tmp_path):
    stage = replace(model.stage, dynamics=model.dynamics.with_rows(model.dynamics.rows * 0.97))
    outputs = tuple(replace(each, mean=each.mean + 0.1, scale=each.scale * 1.02) for each in model.outputs)
    lmssn.export(replace(model, stage=stage, outputs=outputs), out=tmp_path, like=narrow)
    inputs = model.typical_inputs(100)
    flashed = open_export(narrow, tmp_path / "model.dcm").run(inputs).outputs
    assert np.array_equal(flashed, open_export(tmp_path).run(inputs).outputs)
    assert not np.array_equal(flashed, open_export(narrow).run(inputs).outputs)


@pytest.mark.parametrize("compiler", ["gcc", "arm-none-eabi-gcc"])
def test_the_block_is_in_flash(narrow, tmp_path, compiler):
    firmware.run([*tool(compiler), "-c", narrow / "model.c", "-o", tmp_path / "model.o"])
    assert b" R model_calibration\n" in firmware.run([*tool("nm"), tmp_path / "model.o"])


def test_a2ltool_fills_in_the_addresses_and_changes_no_shape(narrow, tmp_path):
    firmware.run([*tool("gcc"), "-g", "-no-pie", *narrow.glob("model*.c"), "-o", tmp_path / "ecu.elf"])
    update = ["--elffile", tmp_path / "ecu.elf", "--update", "--strict", "--check"]
    firmware.run([*tool("a2ltool"), narrow / "model.a2l", *update, "--output", tmp_path / "ecu.a2l"])
    before, after = (path.read_text(encoding="utf-8-sig") for path in (narrow / "model.a2l", tmp_path / "ecu.a2l"))
    assert not re.search(r"(ECU_ADDRESS|VALUE|CURVE|VAL_BLK) 0x0\b", after)
    for pattern in (r"MATRIX_DIM.*", r"/begin (?:CHARACTERISTIC|MEASUREMENT) \S+", "COLUMN_DIR", r"BIT_MASK"):
        assert re.findall(pattern, after) == re.findall(pattern, before)
    filled = shutil.copytree(narrow, tmp_path / "filled")
    shutil.copy(tmp_path / "ecu.a2l", filled / "model.a2l")
    assert failures(lmssn.verify(filled, steps=10)) == []


def test_a_second_parser_reads_the_a2l_file(model, tmp_path, monkeypatch):
    from pya2l import import_a2l
    from pya2l import model as a2l

    names = ['a.b */ #error "x"', "/end MODULE <b>|"]
    outputs = [replace(signal, name=name, unit='°C */ "') for signal, name in zip(model.outputs, names, strict=True)]
    awkward = replace(model, outputs=tuple(outputs))
    manifest = lmssn.export(awkward, out=tmp_path, dtype="int16", calibratable=True, byte_order="big")
    monkeypatch.chdir(tmp_path)
    database = import_a2l("model.a2l", in_memory=True, encoding="utf-8-sig", progress_bar=False)
    measurements = {each.name: each for each in database.query(a2l.Measurement)}
    measured = measurements["model_out_end_MODULE_b"]
    method = database.query(a2l.CompuMethod).filter_by(name=measured.conversion).one()
    assert (measured.longIdentifier, method.unit[:2]) == (names[1], "°C")
    assert (method.coeffs_linear.a, method.coeffs_linear.b) == (manifest.outputs[1].lsb, manifest.outputs[1].offset)
    assert measurements["model_status_far_from_data"].bit_mask.mask == 8
    assert database.query(a2l.ModCommon).one().byte_order.byteOrder == "MSB_FIRST"
    labels = re.findall(r"(?m)^FEST\w+ (\S+)", (tmp_path / "model.dcm").read_text(encoding="utf-8-sig"))
    assert sorted(each.name for each in database.query(a2l.Characteristic)) == sorted(labels)
    assert len(database.query(a2l.Group).all()) == 7
    assert open_export(tmp_path, tmp_path / "model.dcm").program.dtype == "int16"
