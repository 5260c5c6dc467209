"""The C of an export, with its build file and the table of formats."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np
from pydantic import JsonValue

from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_body import Body, write_body
from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.export.build import Build
from lmssn_codegen.export.header import STATUS_MEANINGS, signals_of, state_lsb_macros
from lmssn_codegen.export.manifest import Compiled, Member
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.signal_table import signal_formats
from lmssn_codegen.export.variables import VariableType
from lmssn_codegen.ir.program import Program, Status
from lmssn_codegen.rendering import render, resource
from lmssn_codegen.stimulus import stimulus

_SELFTEST_STEPS = 96


@dataclass(frozen=True)
class Bodies:
    """The statements of the step and of each function that sets the state, and the calibration block they share."""

    by_function: dict[str, Body]
    calibration: tuple[Member, ...]


def write_bodies(compiled: Compiled, options: ExportOptions) -> Bodies:
    syntax = Syntax(options.autosar)
    bodies: dict[str, Body] = {}
    members: dict[str, Member] = {}
    for function, program in compiled.functions.items():
        body = write_body(program, options.name, syntax, calibratable=options.calibratable, beside=bodies.get("step"))
        bodies[function] = body
        for table in body.calibration:
            members.setdefault(table.name, Member(table.name, function, table.node))
    return Bodies(bodies, tuple(members[table.name] for table in bodies["step"].calibration))


def source_files(
    built: Build, bodies: Bodies, options: ExportOptions, model_hash: str, recorded_options: Mapping[str, JsonValue]
) -> dict[str, bytes]:
    name = options.name
    compiled = built.compiled
    program = compiled.program
    syntax = Syntax(options.autosar)
    inputs, outputs = signals_of(name, program)
    runtime = "lmssn_fixed.h" if program.is_integer else "lmssn_float.h"
    typical_inputs = np.mean([port.trained for port in program.inputs], axis=1)
    context = {
        "name": name,
        "macro": name.upper(),
        "version": __version__,
        "model_hash": model_hash,
        "options": recorded_options,
        "program": program,
        "syntax": syntax,
        "c_types": variable_types(syntax),
        "runtime": runtime,
        "calibratable": options.calibratable,
        "inputs": inputs,
        "outputs": outputs,
        "detects": Status.INPUT_RANGE in dict(program.flags),
        "status_bits": STATUS_MEANINGS.items(),
        "state_lsbs": state_lsb_macros(name, program, program.states),
        "body": bodies.by_function["step"],
        "initialiser": compiled.initialiser,
        "starter": compiled.starter,
        "setters": [(function, each, bodies.by_function[function]) for function, each in compiled.setters.items()],
        "runnable": built.runnable,
        "known": _known_answers(program),
        "typical_inputs": typical_inputs,
        "formats": signal_formats(program, bodies.by_function["step"]) if program.is_integer else (),
        "wide": built.lowered.layout.wide,
    }
    templates = {
        f"{name}.h": "model.h",
        f"{name}.c": "model.c",
        f"{name}_selftest.c": "selftest.c",
        f"{name}_example.c": "runnable_example.c" if built.runnable else "example.c",
        "CMakeLists.txt": "CMakeLists.txt",
    }
    if built.runnable:
        templates[f"{name}_runnable.c"] = "runnable.c"
    if program.is_integer:
        templates[f"{name}_formats.md"] = "formats.md"
    files = {file: render(template, **context).encode() for file, template in templates.items()}
    return files | {runtime: (resource("runtime_c") / runtime).read_text().encode()}


def variable_types(syntax: Syntax) -> dict[str, str]:
    """How C spells each type that a variable of the ECU can have."""
    numbers = [type for type in get_args(VariableType) if type != "boolean"]
    unsigned = {type: type if syntax.autosar else f"{type}_t" for type in numbers if type.startswith("uint")}
    return {type: unsigned.get(type) or syntax.type(type) for type in numbers} | {"boolean": syntax.type("bool")}


def _known_answers(program: Program) -> dict[str, Array]:
    inputs = table = stimulus(program, _SELFTEST_STEPS, hold=4)
    if not program.is_integer:
        table = np.nan_to_num(inputs / 2, nan=float(np.finfo(program.dtype).max))
        with np.errstate(over="ignore"):
            inputs = table * 2
    trace = Interpreter(program).run(inputs)
    return {"inputs": table, "outputs": trace.outputs, "status": trace.status}
