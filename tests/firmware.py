"""Use an export as firmware would: through its header, from a plain C program."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest

from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.export.manifest import digest, read_export

DTYPES = ["float32", "float64", "int16", "int32"]
C_TYPES = {"float32": "float", "float64": "double", "int16": "int16_t", "int32": "int32_t"}
WARNINGS = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Wshadow", "-Werror"]
ZIG = [sys.executable, "-m", "ziglang", "cc"]

MAIN = """
#include <stdio.h>
#include "{name}.h"
int main(void)
{{
    {name}_state_t state;
    {type} u[{macro}_N_INPUTS], y[{macro}_N_OUTPUTS];
    {name}_init(&state);
    while (fread(u, sizeof u, 1, stdin) == 1) {{
        const uint32_t status = {name}_step(&state, u, y);
        fwrite(y, sizeof y, 1, stdout);
        fwrite(&status, sizeof status, 1, stdout);
    }}
    return 0;
}}
"""


def tool(name):
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    return [name]


def run(command, stdin=b"", **options):
    done = subprocess.run(list(map(str, command)), input=stdin, capture_output=True, check=False, **options)
    assert (done.returncode, done.stderr.decode()) == (0, ""), done.stderr.decode()
    return done.stdout


def build_and_run(folder, source, compiler, *others, stdin=b""):
    (folder / "main.c").write_text(source)
    name = read_export(folder)[0].name
    run([*compiler, folder / "main.c", folder / f"{name}.c", *others, "-o", folder / "main"])
    return run([folder / "main"], stdin)


def program_of(folder):
    return read_export(folder)[1].program


def interpreted(folder, physical):
    """The physical outputs and the status of an export."""
    program = program_of(folder)
    trace = Interpreter(program).run(program.encode(physical))
    return program.decode(trace.outputs), trace.status


def assert_main_gives_reference_bits(folder, inputs, compiler):
    manifest, program = read_export(folder)[0], program_of(folder)
    source = MAIN.format(name=manifest.name, macro=manifest.name.upper(), type=C_TYPES[manifest.dtype])
    trace = Interpreter(program).run(inputs)
    expected = np.hstack([trace.outputs.view("u1"), trace.status[:, None].view("u1")])
    assert build_and_run(folder, source, compiler, stdin=inputs.tobytes()) == expected.tobytes()


def failures(verification):
    return [f"{check.name}: {check.detail}" for check in verification.checks if check.outcome != "passed"]


def forge(folder, file, content):
    """Change a file and its hash too, so that only a check of its content can notice."""
    (folder / file).write_bytes(content)
    manifest = json.loads((folder / "manifest.json").read_text())
    manifest["files"][file] = digest(content)
    (folder / "manifest.json").write_text(json.dumps(manifest))
