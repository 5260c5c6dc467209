"""The calibration block of an export, and the characteristics that a calibration tool sees in it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.export.correction import Axis
from lmssn_codegen.export.manifest import Compiled, Member
from lmssn_codegen.export.names import distinct
from lmssn_codegen.ir.program import Node, Program
from lmssn_codegen.rendering import type_range


@dataclass(frozen=True, eq=False)
class Characteristic:
    """A tunable value or curve in physical units, or a table of weights as it is stored."""

    name: str
    description: str
    member: Member
    element: int | None  # None if it is the whole member
    type: str
    raw: Array
    raw_limits: tuple[float, float]
    tunable: bool = False
    unit: str = ""
    lsb: float = 1.0
    offset: float = 0.0
    axis: Axis | None = None

    @property
    def values(self) -> Array:
        return self.physical(self.raw)

    @property
    def limits(self) -> Array:
        return self.physical(np.array(self.raw_limits))

    def physical(self, raw: Array) -> Array:
        if self.type == "float32":  # with no more digits than it has
            return np.asarray(raw.astype(np.float32).astype(str).astype(float).clip(*type_range("float32")))
        return np.asarray(raw * self.lsb + self.offset) if self.tunable else raw


def characteristics(compiled: Compiled, prefix: str) -> list[Characteristic]:
    """The tunable ones come first."""
    found = []
    for member in compiled.calibration:
        node = _node(compiled, member)
        if node.tuning is None:
            name = f"{prefix}_calibration.{member.name}"
            description = member.name.replace("_", " ")
            found.append(Characteristic(name, description, member, None, node.type, node.value, type_range(node.type)))
        elif node.name in compiled.axes:
            curve = _element(f"{prefix}_{member.name}", node.tuning.description, member, node, 0)
            found.append(replace(curve, element=None, raw=node.value, axis=compiled.axes[node.name]))
        else:
            found += _elements(f"{prefix}_{member.name}", node.tuning.description, member, node)
    return sorted(found, key=lambda each: not each.tunable)


def _elements(name: str, description: str, member: Member, node: Node) -> Iterator[Characteristic]:
    if node.size == 1 and not node.rows:
        yield _element(name, description, member, node, 0)
        return
    rows = node.rows or [str(i) for i in range(node.size)]
    for i, (row, suffix) in enumerate(zip(rows, distinct(rows), strict=True)):
        yield _element(f"{name}_{suffix}", f"{description}: {row}", member, node, i)


def _element(name: str, description: str, member: Member, node: Node, i: int) -> Characteristic:
    assert node.tuning is not None
    low, high = node.tuning.limits[:, i].tolist()
    unit = node.units[i] if node.units else ""
    lsb, offset = (float(node.scale.lsb[i]), float(node.scale.offset[i])) if node.scale else (1.0, 0.0)
    raw = np.array(node.value[i])
    return Characteristic(name, description, member, i, node.type, raw, (low, high), True, unit, lsb, offset)


def _node(compiled: Compiled, member: Member) -> Node:
    return compiled.functions[member.function].nodes[member.node]


def block_bytes(compiled: Compiled, byte_order: str) -> bytes:
    """The block in memory. Its widest members come first, so there are no gaps."""
    nodes = [_node(compiled, member) for member in compiled.calibration]
    return b"".join(node.value.astype(byte_order + np.dtype(node.type).str[1:]).tobytes() for node in nodes)


def with_values(compiled: Compiled, raw_values: Mapping[Characteristic, Array]) -> Compiled:
    nodes = {function: list(program.nodes) for function, program in compiled.functions.items()}
    for characteristic, raw in raw_values.items():
        member = characteristic.member
        node = nodes[member.function][member.node]
        value = node.value.copy()
        value[... if characteristic.element is None else characteristic.element] = raw
        nodes[member.function][member.node] = replace(node, value=value)
    step = replace(compiled.program, nodes=tuple(nodes["step"]))
    setters = {name: _starting_like(step, setter, nodes[name]) for name, setter in compiled.setters.items()}
    return replace(compiled, program=step, initialiser=setters.get("initialise"), starter=setters.get("start"))


def _starting_like(step: Program, setter: Program, nodes: list[Node]) -> Program:
    """A setter begins with the initial state of the step."""
    initial = {node.name: node.value for node in step.nodes if node.op == "state"}
    return replace(setter, nodes=tuple(replace(n, value=initial[n.name]) if n.op == "state" else n for n in nodes))


def without_tuning(program: Program) -> Program:
    return replace(program, nodes=tuple(replace(node, tuning=None) for node in program.nodes))
