"""Run the FMU as a simulation tool does, through its model description and its binary."""

import zipfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
from cffi import FFI

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.fmu import binary_path, build_library, own_platform, variable_names
from lmssn_codegen.ir.program import Program, formats
from lmssn_codegen.rendering import one_line
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import LIBRARY_SUFFIX, SHARED, UnavailableError, find_compiler
from lmssn_codegen.verification.checks import compare
from lmssn_codegen.verification.machine import Sources

_STEPS = 2000
_CO_SIMULATION = 1
_DECLARATIONS = """
    typedef struct { void *logger, *allocate, *release, *step_finished, *environment; } Callbacks;
    void *fmi2Instantiate(char *, int, char *, char *, Callbacks *, int, int);
    int fmi2SetupExperiment(void *, int, double, double, int, double);
    int fmi2EnterInitializationMode(void *);
    int fmi2ExitInitializationMode(void *);
    int fmi2SetReal(void *, unsigned *, size_t, double *);
    int fmi2DoStep(void *, double, double, int);
    int fmi2GetReal(void *, unsigned *, size_t, double *);
    int fmi2GetInteger(void *, unsigned *, size_t, int *);
    void fmi2FreeInstance(void *);
"""


def check_fmu(sources: Sources) -> str:
    program = sources.program
    unpacked = sources.scratch / "fmu"
    try:
        with zipfile.ZipFile(sources.file(".fmu")) as archive:
            archive.extractall(unpacked)
        description = ElementTree.parse(unpacked / "modelDescription.xml").getroot()
    except (OSError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        raise CheckError(f"cannot unpack it: {error}") from error
    _check_variables(description, program)
    library, origin = _library(sources, unpacked)

    lsb, offset = formats(program.inputs)
    inputs = stimulus(program, _STEPS, hold=4).astype(float) * lsb + offset
    inputs[-1, 0] = np.nan
    expected = Interpreter(program).run(program.encode(inputs))
    outputs, status = _simulate(library, description.get("guid", ""), program, inputs)
    physical = Trace(program.decode(expected.outputs), expected.states, expected.status)
    compare(program, "generated inputs", Trace(outputs, expected.states, status), physical)
    return f"{_STEPS:,} steps equal, in {origin}"


def _check_variables(description: ElementTree.Element, program: Program) -> None:
    units = [*(one_line(port.unit) for port in program.inputs + program.outputs), ""]
    expected = [
        (name, str(i), "input" if i < len(program.inputs) else "output", unit)
        for i, (name, unit) in enumerate(zip(variable_names(program), units, strict=True))
    ]
    found = [
        (each.get("name"), each.get("valueReference"), each.get("causality"), "".join(t.get("unit", "") for t in each))
        for each in description.iter("ScalarVariable")
    ]
    if found != expected:
        raise CheckError("its variables are not the inputs and outputs of the program")


def _library(sources: Sources, unpacked: Path) -> tuple[Path, str]:
    system = own_platform()
    if system and (binary := unpacked / binary_path(sources.name, system)).is_file():
        return binary, f"its {system} binary"
    built = unpacked / f"built{LIBRARY_SUFFIX}"
    build_library(find_compiler("host"), list(SHARED), unpacked / "sources", built)
    return built, "a build of its sources, as it has no binary for this machine"


def _simulate(file: Path, guid: str, program: Program, inputs: Array) -> tuple[Array, Array]:
    ffi = FFI()
    ffi.cdef(_DECLARATIONS)
    try:
        fmu = ffi.dlopen(str(file))
    except OSError as error:
        raise UnavailableError(f"cannot load its binary: {error}") from error
    memory: list[object] = []

    @ffi.callback("void *(size_t, size_t)")
    def allocate(count: int, size: int) -> object:
        memory.append(ffi.new("double[]", count * size // 8 + 1))
        return memory[-1]

    release = ffi.callback("void(void *)", lambda _: None)
    callbacks = ffi.new("Callbacks *", {"allocate": allocate, "release": release})
    n_inputs, n_outputs = len(program.inputs), len(program.outputs)
    references = ffi.new("unsigned[]", list(range(n_inputs + n_outputs + 1)))
    outputs = np.zeros((len(inputs), n_outputs))
    status = np.zeros(len(inputs), np.uint32)
    u = ffi.from_buffer("double[]", inputs)
    y = ffi.from_buffer("double[]", outputs)
    flags = ffi.from_buffer("int[]", status)
    dt = program.dt or 1.0
    try:
        instance = fmu.fmi2Instantiate(b"verified", _CO_SIMULATION, guid.encode(), ffi.NULL, callbacks, 0, 0)
        if not instance:
            raise CheckError("its binary does not belong to its model description")
        refusals = fmu.fmi2SetupExperiment(instance, 0, 0, 0, 0, 0)
        refusals += fmu.fmi2EnterInitializationMode(instance)
        refusals += fmu.fmi2ExitInitializationMode(instance)
        for k in range(len(inputs)):
            refusals += fmu.fmi2SetReal(instance, references, n_inputs, u + k * n_inputs)
            refusals += fmu.fmi2DoStep(instance, k * dt, dt, 1)
            refusals += fmu.fmi2GetReal(instance, references + n_inputs, n_outputs, y + k * n_outputs)
            refusals += fmu.fmi2GetInteger(instance, references + n_inputs + n_outputs, 1, flags + k)
        fmu.fmi2FreeInstance(instance)
    except AttributeError as error:
        raise CheckError(f"its binary lacks a function: {error}") from error
    finally:
        ffi.dlclose(fmu)
    if refusals:
        raise CheckError("it refuses a call that the standard allows")
    return outputs, status
