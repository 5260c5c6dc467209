"""The names and macros that the header of an export gives its users."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.export.names import distinct
from lmssn_codegen.ir.program import Port, Program, State, Status

STATUS_MEANINGS = {
    Status.INPUT_RANGE: "an input is outside its trained range",
    Status.STATE_RANGE: "a state is outside its trained range",
    Status.INPUT_INVALID: "an input is invalid",
    Status.FAR_FROM_DATA: "the operating point is far from the training data",
    Status.FALLBACK: "the fallback is active",
    Status.OUTPUT_LIMIT: "an output is at its limit",
    Status.NOT_ENABLED: "the model is not enabled, and the outputs are substitutes",
}


@dataclass(frozen=True)
class Signal:
    """An input or output as the C names it."""

    port: Port
    position: int
    tag: str  # in_speed
    element: str  # u[0]
    macro: str
    lsb_macro: str
    offset_macro: str

    @property
    def label(self) -> str:
        return f"{self.port.name} [{self.port.unit}]" if self.port.unit else self.port.name


def signals_of(name: str, program: Program) -> tuple[list[Signal], list[Signal]]:
    """The inputs and the outputs."""
    return _signals(name, program.inputs, "u", "in"), _signals(name, program.outputs, "y", "out")


def _signals(name: str, ports: tuple[Port, ...], array: str, side: str) -> list[Signal]:
    signals = []
    for i, (port, identifier) in enumerate(zip(ports, distinct(port.name for port in ports), strict=True)):
        tag = f"{side}_{identifier}"
        macros = (f"{name}_{kind}{tag}".upper() for kind in ("", "lsb_", "offset_"))
        signals.append(Signal(port, i, tag, f"{array}[{i}]", *macros))
    return signals


def state_lsb_macros(name: str, program: Program, states: Sequence[State]) -> dict[str, float]:
    """For the members of the state that have a format of their own. Elements whose LSBs differ have one each."""
    macros = {}
    for state in states:
        if program.is_integer and state.width != "whole" and not state.inputs:
            macro = f"{name}_LSB_STATE_{program.nodes[state.node].name}".upper()
            if np.ptp(state.lsb) == 0:
                macros[macro] = float(state.lsb[0])
            else:
                macros |= {f"{macro}_{i}": float(lsb) for i, lsb in enumerate(state.lsb)}
    return macros
