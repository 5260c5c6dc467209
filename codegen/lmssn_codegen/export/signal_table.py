"""The format and range of every named signal of an integer program, as its C declares them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.backends.c_body import Body
from lmssn_codegen.ir.naming import row_labels
from lmssn_codegen.ir.program import Program
from lmssn_codegen.lowering.intervals import Interval, prove


@dataclass(frozen=True)
class Format:
    name: str
    meaning: str
    section: str
    type: str
    lsb: float
    offset: float
    raw: tuple[int, int]  # the least and the most
    saturated: bool  # the code clamps it to those; otherwise they follow from the proof

    @property
    def physical(self) -> list[float]:
        return sorted(end * self.lsb + self.offset for end in self.raw)


def signal_formats(program: Program, body: Body) -> Iterator[Format]:
    nodes = program.nodes
    intervals = prove(program)
    labels = row_labels(program)

    def reach(position: int, element: int) -> tuple[tuple[int, int], bool]:
        node = nodes[position]
        if node.op == "gather":
            sources = [(arg, i) for arg in node.args for i in range(nodes[arg].size)]
            return reach(*sources[node.value[element]])
        saturated = node.op == "clamp"
        ends = Interval(intervals[node.args[1]].low, intervals[node.args[2]].high) if saturated else intervals[position]
        low, high = (int(np.broadcast_to(end, node.size)[element]) for end in ends)
        return (low, high), saturated

    for i, port in enumerate(program.inputs):
        yield Format(f"u[{i}]", port.name, "Inputs", program.dtype, port.lsb, port.offset, *reach(0, i))
    for i, port in enumerate(program.outputs):
        limits = reach(program.output_nodes[0], i)
        yield Format(f"y[{i}]", port.name, "Outputs", program.dtype, port.lsb, port.offset, *limits)
    for state in program.states:
        node = nodes[state.node]
        meanings = labels[state.node] or labels[state.next] or [""] * node.size
        for i, (lsb, offset) in enumerate(zip(state.lsb, state.offset, strict=True)):
            yield Format(f"state.{node.name}[{i}]", meanings[i], "State", node.type, lsb, offset, *reach(state.next, i))
    for variable in body.variables:
        node = nodes[variable.node]
        if node.scale is None or node.type == "bool":
            continue
        meanings = labels[variable.node] or [""] * node.size
        for i, (lsb, offset) in enumerate(zip(node.scale.lsb, node.scale.offset, strict=True)):
            name = f"{variable.name}[{i}]" if node.size > 1 else variable.name
            yield Format(name, meanings[i], node.section, variable.type, lsb, offset, *reach(variable.node, i))
