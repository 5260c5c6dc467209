"""The FMU, as FMPy sees it."""

import ctypes
from dataclasses import replace
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.validation import validate_fmu

import lmssn
from lmssn_codegen.export.manifest import read_export
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import find_compiler
from lmssn_codegen.verification.host import Host
from lmssn_codegen.verification.machine import Sources


def instance(path, folder):
    slave = fmpy.instantiate_fmu(fmpy.extract(path, folder), fmpy.read_model_description(path), "CoSimulation")
    slave.setupExperiment(startTime=5.0)
    slave.enterInitializationMode()
    slave.exitInitializationMode()
    return slave


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16", "int32"])
def test_it_is_valid_and_gives_the_bits_of_the_c(model, tmp_path, dtype):
    lsb = {"u1": model.inputs[0].scale / 3000, "y1": model.outputs[0].scale / 1000} if dtype == "int16" else {}
    lmssn.export(model, out=tmp_path, dtype=dtype, fmu=True, lsb=lsb, autosar=dtype == "int32", name="nox")
    path, program = str(tmp_path / "nox.fmu"), read_export(tmp_path)[1].program
    assert validate_fmu(path) == []
    fmpy.extract(path, tmp_path / "unpacked")
    (tmp_path / "build").mkdir()
    includes = tmp_path / "unpacked/sources"
    c = Host(Sources("nox", program, tmp_path, includes, dtype == "int32", None), find_compiler("host"))

    u = stimulus(replace(program, nodes=(replace(program.nodes[0], type="float64"),)), 600)
    expected, slave = c.run(program.encode(u)).trace, instance(path, tmp_path / "build")
    for k, row in enumerate(u):
        slave.setReal([0, 1, 2], row.tolist())
        slave.doStep(5 + k * model.dt, model.dt)
        assert slave.getReal([3, 4]) == program.decode(expected.outputs[k]).tolist()
        assert slave.getInteger([5]) == [expected.status[k]]

    u = model.typical_inputs(300)
    table = np.rec.fromarrays([np.arange(300) * model.dt, *u.T], names="time,u1,u2,u3")
    result = fmpy.simulate_fmu(path, stop_time=2.99, input=table, output_interval=model.dt)
    assert np.array_equal(result["y2"][1:], program.decode(c.run(program.encode(u)).trace.outputs)[:299, 1])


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
