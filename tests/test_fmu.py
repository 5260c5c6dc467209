"""The FMU, as FMPy sees it."""

import ctypes
import zipfile
from dataclasses import replace
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.validation import validate_fmu

import firmware
import lmssn
from lmssn_codegen.export.shipped import open_export
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import find_compiler


def instance(path, folder):
    slave = fmpy.instantiate_fmu(fmpy.extract(path, folder), fmpy.read_model_description(path), "CoSimulation")
    slave.setupExperiment(startTime=5.0)
    slave.enterInitializationMode()
    slave.exitInitializationMode()
    return slave


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int32"])
def test_it_is_valid_and_gives_the_reference_bits(model, tmp_path, dtype):
    lsb = {"u1": model.inputs[0].scale / 3000, "y1": model.outputs[0].scale / 1000} if dtype == "int16" else {}
    lmssn.export(model, out=tmp_path, dtype=dtype, fmu=True, lsb=lsb, autosar=dtype == "int32", name="nox")
    path, export = str(tmp_path / "nox.fmu"), open_export(tmp_path)
    program = export.program
    assert validate_fmu(path) == []

    u = stimulus(replace(program, nodes=(replace(program.nodes[0], type="float64"),)), 600)
    expected, slave = export.run(u), instance(path, tmp_path / "build")
    for k, row in enumerate(u):
        slave.setReal([0, 1, 2], row.tolist())
        slave.doStep(5 + k * model.dt, model.dt)
        assert slave.getReal([3, 4]) == expected.outputs[k].tolist()
        assert slave.getInteger([5]) == [expected.status[k]]

    u = model.typical_inputs(300)
    table = np.rec.fromarrays([np.arange(300) * model.dt, *u.T], names="time,u1,u2,u3")
    result = fmpy.simulate_fmu(path, stop_time=2.99, input=table, output_interval=model.dt)
    assert np.array_equal(result["y2"][1:], export.run(u).outputs[:299, 1])


def test_any_communication_step_and_going_back(model, tmp_path):
    lmssn.export(model, out=tmp_path, fmu=True)
    slave, outputs = instance(str(tmp_path / "model.fmu"), tmp_path / "unpacked"), []
    start = slave.getFMUstate()
    for size, count in [(0.01, 6), (0.03, 2), (0.004, 15), (0.01, 7)]:
        slave.setFMUstate(start)
        for k in range(count):
            slave.doStep(5 + k * size, size)
        outputs.append(slave.getReal([3, 4]))
    assert outputs[0] == outputs[1] == outputs[2] != outputs[3]
    with pytest.raises(Exception, match="fmi2SetReal failed"):
        slave.setReal([3], [0.0])


def test_names_stay_text_and_the_sources_build_with_the_standard_headers(model, tmp_path):
    names = ['a<b>&"c"', "status", "λ\n*/"]
    inputs = tuple(replace(signal, name=name, unit='°C <"&>') for signal, name in zip(model.inputs, names, strict=True))
    odd = replace(model, inputs=inputs, dt=None)
    files = [lmssn.export(odd, out=tmp_path / folder, fmu=True).files for folder in "ab"]
    assert files[0] == files[1]
    path = str(tmp_path / "a/model.fmu")
    assert validate_fmu(path) == []
    variables = fmpy.read_model_description(path).modelVariables
    assert [each.name for each in variables] == ['a<b>&"c"', "status", "λ */", "y1", "y2", "status_"]
    assert variables[0].unit == '°C <"&>'

    sources, headers = Path(fmpy.extract(path, tmp_path / "unpacked"), "sources"), Path(fmpy.__file__).parent / "c-code"
    options = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC", f"-I{headers}"]
    find_compiler("host").build([*options, "model.c", "lmssn_fmi2.c", "-o", "built.so"], sources)
    version = ctypes.CDLL(str(sources / "built.so")).fmi2GetVersion
    version.restype = ctypes.c_char_p
    assert version() == b"2.0"


def test_its_binaries_need_nothing_of_the_receivers_machine(model, tmp_path):
    lmssn.export(model, out=tmp_path, fmu=True)
    zipfile.ZipFile(tmp_path / "model.fmu").extractall(tmp_path / "unpacked")
    for binary in ("win64/model.dll", "linux64/model.so"):
        listing = firmware.run([*firmware.tool("objdump"), "-p", "-d", tmp_path / "unpacked/binaries" / binary])
        assert b"fmi2DoStep" in listing
        assert not any(word in listing for word in (b"DLL Name", b"NEEDED", b"%ymm", b"%zmm", b"vmulss"))


def test_outputs_depend_on_inputs_as_stated_and_a_null_state_is_ignored(model, tmp_path):
    lmssn.export(model, out=tmp_path, fmu=True)
    description = fmpy.read_model_description(tmp_path / "model.fmu")
    assert all(each.dependencies == [] for each in description.outputs)
    assert all([u.name for u in each.dependencies] == ["u1", "u2", "u3"] for each in description.initialUnknowns)
    slave = instance(str(tmp_path / "model.fmu"), tmp_path / "unpacked")
    before = slave.getReal([3, 4])
    slave.setReal([0, 1, 2], [signal.trained[1] for signal in model.inputs])
    assert slave.getReal([3, 4]) == before
    slave.fmi2FreeFMUstate(slave.component, None)
    slave.freeFMUstate(ctypes.c_void_p())


def test_verify_runs_it(model, tmp_path):
    lmssn.export(model, out=tmp_path / "a", fmu=True)
    assert firmware.failures(lmssn.verify(tmp_path / "a", steps=10)) == []
    lmssn.export(model, out=tmp_path / "b", fmu=True, output_range={"y1": (model.outputs[0].trained[0], None)})
    firmware.forge(tmp_path / "a", "model.fmu", (tmp_path / "b/model.fmu").read_bytes())
    (found,) = firmware.failures(lmssn.verify(tmp_path / "a", steps=10))
    assert found.startswith("FMU: first difference")


def test_without_zig_an_arm_machine_files_no_binary(model, tmp_path, monkeypatch):
    monkeypatch.setattr("lmssn_codegen.export.fmu.has_zig", lambda: False)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    lmssn.export(model, out=tmp_path, fmu=True)
    assert not any(name.startswith("binaries") for name in zipfile.ZipFile(tmp_path / "model.fmu").namelist())
    checks = {check.name: check for check in lmssn.verify(tmp_path, steps=10).checks}
    assert (checks["FMU"].outcome, "its sources" in checks["FMU"].detail) == ("passed", True)
