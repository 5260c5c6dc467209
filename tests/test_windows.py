"""The Windows build, driven from Linux through Wine. `.ci/windows FOLDER setup` installs it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import lmssn
from lmssn import diesel
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.export.manifest import read_export

ROOT = Path(__file__).parents[1]
INSTALL = os.environ.get("LMSSN_WINDOWS")
pytestmark = pytest.mark.skipif(not INSTALL, reason="LMSSN_WINDOWS does not name an install made by .ci/windows")

WITHOUT_A_COMPILER = ["test_records.py", "test_excite.py", "test_export_folder.py"]
RUN_THE_FMU = """
import fmpy, numpy as np
inputs = np.load("inputs.npy")
description = fmpy.read_model_description("c/m.fmu")
reals = [each for each in description.modelVariables if each.type == "Real"]
places = lambda side: [each.valueReference for each in reals if each.causality == side]
slave = fmpy.instantiate_fmu(fmpy.extract("c/m.fmu"), description, "CoSimulation")
slave.setupExperiment()
slave.enterInitializationMode()
slave.exitInitializationMode()
outputs = []
for k, row in enumerate(inputs):
    slave.setReal(places("input"), row.tolist())
    slave.doStep(k * 0.01, 0.01)
    outputs.append(slave.getReal(places("output")))
np.save("outputs.npy", outputs)
"""


def windows_python(folder, *arguments):
    done = subprocess.run(
        [ROOT / ".ci/windows", INSTALL, *arguments], cwd=folder, capture_output=True, errors="replace"
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def test_from_a_file_to_the_same_c_as_on_linux(tmp_path):
    folder = tmp_path / "Prüfstand 2"
    folder.mkdir()
    pd.DataFrame(diesel.bench_run(3000, seed=1)).to_csv(folder / "run.csv", index=False)
    for line in [
        "fit run.csv --inputs speed,fuel_flow,intake_oxygen --outputs nox --order 2 --effort quick --out nox.json",
        "evaluate nox.json run.csv --warmup 50",
        "export nox.json run.csv --out windows --dtype int16 --lsb speed=0.25 --output-range nox=0:",
        "report nox.json run.csv --out nox.html",
    ]:
        windows_python(folder, "-m", "lmssn", *line.split())
    assert lmssn.evaluate(folder / "nox.json", folder / "run.csv", warmup=50).nrmse["nox"] < 0.3
    assert "nox" in (folder / "nox.html").read_text("utf-8")

    options = {"dtype": "int16", "lsb": {"speed": 0.25}, "output_range": {"nox": (0, None)}}
    lmssn.export(folder / "nox.json", folder / "run.csv", out=folder / "linux", **options)
    assert (folder / "windows/nox.c").read_bytes() == (folder / "linux/nox.c").read_bytes()
    assert lmssn.verify(folder / "windows", steps=1000).passed


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_an_fmu_from_linux_gives_the_reference_bits(model, tmp_path, dtype):
    lmssn.export(model, out=tmp_path / "c", name="m", dtype=dtype, fmu=True)
    inputs = model.typical_inputs(500)
    np.save(tmp_path / "inputs.npy", inputs)
    (tmp_path / "run.py").write_text(RUN_THE_FMU)
    windows_python(tmp_path, "run.py")
    program = read_export(tmp_path / "c")[1].program
    expected = program.decode(Interpreter(program).run(program.encode(inputs)).outputs)
    assert np.array_equal(np.load(tmp_path / "outputs.npy"), expected)


def test_the_quick_tests_that_need_no_compiler():
    tests = [f"tests/{name}" for name in WITHOUT_A_COMPILER]
    assert " passed" in windows_python(ROOT, "-P", "-m", "pytest", "-n0", "-q", "-p", "no:cacheprovider", *tests)
