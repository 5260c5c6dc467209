"""The text files of an export: C, build file, A2L, DCM and the table of formats."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_body import write_body
from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.export.names import distinct
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.precision import Lowered
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_codegen.rendering import render, resource, type_range
from lmssn_codegen.stimulus import stimulus

_SELFTEST_STEPS = 96
_STATUS_MEANINGS = {
    Status.INPUT_RANGE: "an input is outside its trained range",
    Status.STATE_RANGE: "a state is outside its trained range",
    Status.INPUT_INVALID: "an input is invalid",
    Status.FAR_FROM_DATA: "the operating point is far from the training data",
    Status.FALLBACK: "the fallback is active",
    Status.OUTPUT_LIMIT: "an output is at its limit",
}


@dataclass(frozen=True)
class Signal:
    """An input or output as the C names it."""

    port: Port
    identifier: str
    element: str
    macro: str
    lsb_macro: str
    offset_macro: str

    @property
    def label(self) -> str:
        return f"{self.port.name} [{self.port.unit}]" if self.port.unit else self.port.name


@dataclass(frozen=True)
class Measurement:
    """A variable as the A2L file describes it."""

    identifier: str
    symbol: str
    description: str
    unit: str
    type: str
    lsb: float = 1.0
    offset: float = 0.0

    @property
    def low(self) -> float:
        return type_range(self.type)[0] * self.lsb + self.offset

    @property
    def high(self) -> float:
        return type_range(self.type)[1] * self.lsb + self.offset


def text_files(lowered: Lowered, options: ExportOptions, model_hash: str) -> dict[str, bytes]:
    program, name, syntax = lowered.program, options.name, Syntax(options.autosar)
    inputs, outputs = _signals(name, program.inputs, "u", "IN"), _signals(name, program.outputs, "y", "OUT")
    runtime = "lmssn_fixed.h" if program.is_integer else "lmssn_float.h"
    body = write_body(program, name, syntax, calibratable=options.calibratable)
    context = {
        "name": name,
        "macro": name.upper(),
        "model_hash": model_hash,
        "program": program,
        "syntax": syntax,
        "runtime": runtime,
        "calibratable": options.calibratable,
        "inputs": inputs,
        "outputs": outputs,
        "detects": Status.INPUT_RANGE in dict(program.flags),
        "status_bits": _STATUS_MEANINGS.items(),
        "body": body,
        "initialiser": (initialiser := lowered.initialiser),
        "initialiser_body": initialiser
        and write_body(initialiser, name, syntax, calibratable=options.calibratable, beside=body),
        "known": _known_answers(program),
        "example_inputs": program.encode(np.mean([port.trained for port in program.inputs], axis=1)),
        "measurements": list(_measurements(name, program, inputs + outputs)),
        "formats": lowered.formats,
        "wide": lowered.layout.wide,
    }
    templates = {
        f"{name}.h": "model.h",
        f"{name}.c": "model.c",
        f"{name}_selftest.c": "selftest.c",
        f"{name}_example.c": "example.c",
        f"{name}.a2l": "model.a2l",
        "CMakeLists.txt": "CMakeLists.txt",
    }
    templates |= {f"{name}.dcm": "model.dcm"} if options.calibratable else {}
    templates |= {f"{name}_formats.md": "formats.md"} if program.is_integer else {}
    files = {file: render(template, **context).encode() for file, template in templates.items()}
    if not files[f"{name}.a2l"].isascii():  # A2L readers take a file without a byte-order mark for Latin-1
        files[f"{name}.a2l"] = files[f"{name}.a2l"].decode().encode("utf-8-sig")
    return files | {runtime: (resource("runtime_c") / runtime).read_bytes()}


def _signals(name: str, ports: tuple[Port, ...], array: str, side: str) -> list[Signal]:
    signals = []
    for i, (port, identifier) in enumerate(zip(ports, distinct(port.name for port in ports), strict=True)):
        macros = (f"{name}_{kind}{side}_{identifier}".upper() for kind in ("", "LSB_", "OFFSET_"))
        signals.append(Signal(port, f"{name}_{side.lower()}_{identifier}", f"{array}[{i}]", *macros))
    return signals


def _measurements(name: str, program: Program, signals: list[Signal]) -> Iterator[Measurement]:
    for signal in signals:
        port, symbol = signal.port, f"{name}_{signal.element}"
        yield Measurement(signal.identifier, symbol, port.name, port.unit, program.dtype, port.lsb, port.offset)
    for state in program.states:
        node = program.nodes[state.node]
        for i, (lsb, offset) in enumerate(zip(state.lsb, state.offset, strict=True)):
            unit = program.inputs[state.inputs[i]].unit if state.inputs else ""
            names = f"{name}_state_{node.name}_{i}", f"{name}_x.{node.name}[{i}]"
            yield Measurement(*names, state.description, unit, node.type, lsb, offset)
    yield Measurement(f"{name}_status", f"{name}_flags", "status bits", "", "uint32")


def _known_answers(program: Program) -> dict[str, Array]:
    inputs = table = stimulus(program, _SELFTEST_STEPS, hold=4)
    if not program.is_integer:
        table = np.nan_to_num(inputs / 2, nan=float(np.finfo(program.dtype).max))
        with np.errstate(over="ignore"):
            inputs = table * 2
    trace = Interpreter(program).run(inputs)
    return {"inputs": table, "outputs": trace.outputs, "status": trace.status}
