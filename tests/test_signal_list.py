"""`--signals`: a runnable on the ECU's own variables."""

import re
from dataclasses import replace

import numpy as np
import pytest

import firmware
import lmssn
from firmware import WARNINGS, failures
from lmssn_codegen.export.runnable import Conversion
from lmssn_codegen.export.shipped import open_export
from lmssn_codegen.export.variables import Variable
from random_models import random_lmssn

LIST = """signal,name,type,lsb,offset,invalid
speed,EngSpd,uint16,0.125,,0xFFFF
valve,EgrOpen,boolean,,,
temperature,CoolT,sint32,0.00001,-273.15,
flow,AirFlow,float32,,,
nox,NoxEst,uint16,0.05,-200,
status,NoxSts,uint8,,,
other,NotOurs,uint8,,,
"""
MAIN = """
#include <stdbool.h>
#include <stdio.h>
#include "nox.h"
uint16_t EngSpd; bool EgrOpen; int32_t CoolT; float AirFlow; uint16_t NoxEst; uint8_t NoxSts;
int main(void)
{
    double u[4];
    nox_reset();
    while (fread(u, sizeof u, 1, stdin) == 1) {
        EngSpd = u[0] < 0 ? 0xFFFF : (uint16_t)(u[0] / 0.125 + 0.5);
        EgrOpen = u[1] > 0.5;
        CoolT = (int32_t)((u[2] + 273.15) / 0.00001 + 0.5);
        AirFlow = (float)u[3];
        nox_runnable();
        const double y[2] = {NoxEst * 0.05 - 200, NoxSts};
        fwrite(y, sizeof y, 1, stdout);
    }
    return 0;
}
"""


@pytest.fixture(scope="module")
def engine():
    model = random_lmssn([3, 2, 2], n_inputs=4)
    ranges = {"speed": (800, 5000), "valve": (0, 1), "temperature": (20, 100), "flow": (5, 300), "nox": (100, 1500)}
    signals = []
    for signal, (name, (low, high)) in zip(model.inputs + model.outputs, ranges.items(), strict=True):
        mean, scale = (low + high) / 2, (high - low) / 4
        limits = mean - 4 * scale, mean + 4 * scale
        signals.append(replace(signal, name=name, mean=mean, scale=scale, trained=(low, high), limits=limits))
    return replace(model, inputs=tuple(signals[:4]), outputs=tuple(signals[4:]))


@pytest.fixture(scope="module")
def drive(engine):
    inputs = engine.typical_inputs(400)
    inputs[:, 1] = inputs[:, 1] > 0.5
    return inputs


def export(engine, drive, folder, text=LIST, **options):
    (folder / "list.csv").write_text(text)
    return lmssn.export(engine, drive, out=folder, name="nox", signals=folder / "list.csv", **options)


@pytest.mark.parametrize("dtype", ["float32", "int16", "int32"])
def test_the_runnable_gives_the_model_in_the_ecus_variables(engine, drive, tmp_path, dtype):
    manifest = export(engine, drive, tmp_path, dtype=dtype)
    inputs = drive.copy()
    inputs[-1, 0] = np.nan
    compiler = [*firmware.tool("gcc"), *WARNINGS, "-O2"]
    stdin = np.nan_to_num(inputs, nan=-1).tobytes()
    printed = firmware.build_and_run(tmp_path, MAIN, compiler, tmp_path / "nox_runnable.c", stdin=stdin)
    nox, status = np.frombuffer(printed).reshape(-1, 2).T
    assert np.abs(nox - engine.simulate(drive).outputs[:, 0])[:-1].max() < 2
    assert int(status[-1]) & 4
    run = open_export(tmp_path).run(inputs)
    assert (run.outputs[:, 0] == pytest.approx(nox, abs=1e-9), run.status.tolist()) == (True, status.tolist())
    assert manifest.signals.inputs[0] == Variable("speed", "EngSpd", "uint16", 0.125, 0, 0xFFFF)
    assert failures(lmssn.verify(tmp_path, steps=100, target="ppc" if dtype == "int32" else "host")) == []


def test_the_a2l_file_links_to_real_symbols(engine, drive, tmp_path):
    export(engine, drive, tmp_path, LIST.replace(",", ";").replace(".", ","), dtype="int16")
    links = set(re.findall(r'SYMBOL_LINK "(\w+)', (tmp_path / "nox.a2l").read_text()))
    assert links == {"EngSpd", "EgrOpen", "CoolT", "AirFlow", "NoxEst", "NoxSts", "nox_x"}
    firmware.run([*firmware.tool("gcc"), *WARNINGS, *tmp_path.glob("nox*.c"), "-o", tmp_path / "example"])
    assert b"nox [V] = " in firmware.run([tmp_path / "example"])
    again = lmssn.export(engine, drive, out=tmp_path / "again", like=tmp_path)
    assert (tmp_path / "again/nox_runnable.c").read_text() == (tmp_path / "nox_runnable.c").read_text()
    assert again.options["signals"] == "list.csv"


def test_verify_finds_a_changed_conversion(engine, drive, tmp_path):
    export(engine, drive, tmp_path)
    runnable = tmp_path / "nox_runnable.c"
    runnable.write_text(runnable.read_text().replace("0.125f", "0.25f"))
    (found,) = failures(lmssn.verify(tmp_path, steps=10))
    assert found.startswith("runnable on host: first difference")


def test_a_coarse_variable_counts_in_the_error_of_float_code(engine, drive, tmp_path):
    coarse = LIST.replace("uint16,0.125,,0xFFFF", "uint8,500,,")
    with pytest.raises(lmssn.CheckError, match="--signals"):
        export(engine, drive, tmp_path, coarse)
    stated = export(engine, drive, tmp_path, coarse, tolerance=1).error["nox"]
    wanted = engine.simulate(drive).outputs
    assert stated == pytest.approx(
        np.sqrt(np.mean((open_export(tmp_path).run(drive).outputs - wanted) ** 2)) / wanted.std(), rel=0.05
    )


@pytest.mark.parametrize(("lsb", "offset"), [(1, 0), (1, -300), (4, 8), (0.25, 1), (3, 0), (0.3, 0.1)])
def test_a_conversion_rounds_to_nearest_and_saturates(lsb, offset):
    raw = np.arange(-128.0, 128)
    converted = Conversion.between(Variable("", "", "int8"), Variable("", "", "uint8", lsb, offset)).apply(raw)
    assert np.abs(converted - ((raw - offset) / lsb).clip(0, 255)).max() <= 0.5 + 1e-4


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("signal,name", "signal,label", "needs the columns"),
        ("flow,AirFlow", "air,AirFlow", "no row for flow"),
        ("other,", "flow,", "line 8: flow is listed twice"),
        ("boolean", "bit", "line 3: type"),
        ("0.125", "-1", "line 2: lsb"),
        ("0.125", "0.01", "EngSpd reaches from 0 to 655.34, which does not cover"),
        ("0xFFFF", "7", "least or the largest"),
        ("CoolT", "x; int y", "must start with a letter"),
        ("CoolT", "nox_step", "which C or the export uses"),
        ("CoolT", "EngSpd", "two signals"),
        ("NoxEst,uint16", "NoxEst,boolean", "cannot be a boolean"),
        ("NoxSts,uint8", "NoxSts,float32", "unsigned type"),
    ],
)
def test_a_bad_list_is_refused(engine, drive, tmp_path, old, new, message):
    with pytest.raises(lmssn.InputError, match=message):
        export(engine, drive, tmp_path, LIST.replace(old, new))
