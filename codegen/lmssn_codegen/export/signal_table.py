"""The format and range of every named signal of an integer program."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.lowering.fixed import FixedLowering


@dataclass(frozen=True)
class Format:
    name: str
    section: str
    type: str
    lsb: float
    offset: float
    low: float
    high: float
    basis: str  # "measured" or "proved"


def signal_formats(lowering: FixedLowering) -> list[Format]:
    step = lowering.step
    table = [
        Format(port.name, side, lowering.dtype, port.lsb, port.offset, *port.limits, "measured")
        for side, ports in (("Inputs", step.inputs), ("Outputs", step.outputs))
        for port in ports
    ]
    state_limits = {state.node: state.limits for state in step.states}
    for position, (node, x) in enumerate(zip(step.nodes, lowering.lowered, strict=True)):
        if node.name and node.op != "input" and node.type != "bool" and x.node is not None:
            proved = np.sort(np.array(lowering.intervals[x.node], float) * x.lsb + x.offset, axis=0)
            low, high = state_limits.get(position, proved)
            for i in range(node.size):
                name = f"{node.name}[{i}]" if node.size > 1 else node.name
                numbers = map(float, (x.lsb[i], x.offset[i], low[i], high[i]))
                basis = "measured" if position in state_limits else "proved"
                table.append(Format(name, node.section, lowering.nodes[x.node].type, *numbers, basis))  # type: ignore[call-arg,arg-type]
    return table
