"""What a measurement and calibration tool is told: the A2L file, and the DCM file with the exported values."""

from collections.abc import Iterator
from dataclasses import dataclass

from lmssn_codegen.export.calibration import characteristics
from lmssn_codegen.export.header import STATUS_MEANINGS, Signal, signals_of
from lmssn_codegen.export.manifest import Compiled
from lmssn_codegen.export.variables import SignalList, Variable
from lmssn_codegen.ir.program import Program
from lmssn_codegen.rendering import render, type_range


@dataclass(frozen=True)
class Measurement:
    name: str
    symbol: str
    description: str
    type: str
    unit: str = ""
    lsb: float = 1.0
    offset: float = 0.0
    mask: int | None = None  # of one bit

    @property
    def limits(self) -> list[float]:
        ends = (0, 1) if self.mask or self.type == "boolean" else type_range(self.type)
        lowest, highest = type_range("float64")
        return [min(max(end * self.lsb + self.offset, lowest), highest) for end in ends]


def a2l_file(compiled: Compiled, signals: SignalList | None, name: str, byte_order: str, model_hash: str) -> bytes:
    program = compiled.program
    inputs, outputs = signals_of(name, program)
    groups = {
        "inputs": _ports(name, program, inputs, signals.inputs if signals else None),
        "outputs": _ports(name, program, outputs, signals.outputs if signals else None),
        "status": list(_status(name, signals.status if signals else None)),
        "states": list(_states(name, program)),
    }
    context = {"name": name, "model_hash": model_hash, "byte_order": byte_order, "groups": groups}
    return _encoded(render("model.a2l", characteristics=characteristics(compiled, name), **context))


def dcm_file(compiled: Compiled, name: str, model_hash: str) -> bytes:
    context = {"name": name, "model_hash": model_hash}
    return _encoded(render("model.dcm", characteristics=characteristics(compiled, name), **context))


def _encoded(text: str) -> bytes:
    """These tools take a file without a byte-order mark for Latin-1."""
    return text.encode("ascii" if text.isascii() else "utf-8-sig")


def _ports(
    name: str, program: Program, signals: list[Signal], variables: tuple[Variable, ...] | None
) -> list[Measurement]:
    """The ECU's variables, or else those of the example."""
    if variables:
        return [
            Measurement(each.name, each.name, each.signal, each.type, signal.port.unit, each.lsb, each.offset)
            for each, signal in zip(variables, signals, strict=True)
        ]
    measurements = []
    for signal in signals:
        port = signal.port
        names = f"{name}_{signal.tag}", f"{name}_{signal.element}"
        measurements.append(Measurement(*names, port.name, program.dtype, port.unit, port.lsb, port.offset))
    return measurements


def _status(name: str, variable: Variable | None) -> Iterator[Measurement]:
    symbol, type = (variable.name, variable.type) if variable else (f"{name}_flags", "uint32")
    yield Measurement(variable.name if variable else f"{name}_status", symbol, "status bits", type)
    for bit, meaning in STATUS_MEANINGS.items():
        yield Measurement(f"{name}_status_{bit.name}".lower(), symbol, meaning, type, mask=bit.value)


def _states(name: str, program: Program) -> Iterator[Measurement]:
    for state in program.states:
        node = program.nodes[state.node]
        for i, (lsb, offset) in enumerate(zip(state.lsb, state.offset, strict=True)):
            unit = program.inputs[state.inputs[i]].unit if state.inputs else ""
            names = f"{name}_state_{node.name}_{i}", f"{name}_x.{node.name}[{i}]"
            description = f"{node.rows[i]}: {state.description}" if node.rows else state.description
            yield Measurement(*names, description, node.type, unit, lsb, offset)
