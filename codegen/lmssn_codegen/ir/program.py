"""One step of a dynamic model as a list of vector operations, which `operations.py` defines.

A step program means real arithmetic. A machine program has the same form, but each node has a C type and each
operation exact rounding.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from enum import IntFlag
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array, Numbers
from lmssn_codegen.ir.operations import Op, check_operands

Type = Literal["bool", "real", "float32", "float64", "int16", "int32", "int64"]
Width = Literal["double word", "word", "whole"]  # "whole" is a word that holds whole numbers
_BITS = {"bool": 1, "int16": 16, "int32": 32, "float32": 32, "int64": 64, "float64": 64, "real": 64}


class Status(IntFlag):
    """The bits that a step returns."""

    INPUT_RANGE = 1
    STATE_RANGE = 2
    INPUT_INVALID = 4
    FAR_FROM_DATA = 8
    FALLBACK = 16
    OUTPUT_LIMIT = 32
    NOT_ENABLED = 64


@dataclass(frozen=True, eq=False)
class Scale:
    """Per element: real = raw * lsb + offset."""

    lsb: Numbers
    offset: Numbers


@dataclass(frozen=True, eq=False)
class Tuning:
    """A constant that a calibrator may set. The proof against overflow covers all values within the limits."""

    description: str
    limits: Numbers  # (2, size), raw where the constant's value is


@dataclass(frozen=True, eq=False)
class Node:
    op: Op
    args: tuple[int, ...]  # positions of earlier nodes
    size: int
    type: Type
    value: Numbers = field(default_factory=lambda: np.empty(0))
    name: str = ""  # a C identifier; a constant with a name belongs to the model and can be calibrated
    section: str = ""  # the heading it stands under in the C
    rows: tuple[str, ...] = ()  # what each element stands for, in the user's words
    units: tuple[str, ...] = ()  # of each element of a constant
    scale: Scale | None = None  # in integer code, of a named value and of a constant that has a real value
    tuning: Tuning | None = None
    label: str = ""  # what the C calls it if it has no name
    condition: int | None = None  # a scalar boolean node; while it is false, nothing depends on this node's value

    def __post_init__(self) -> None:
        check_operands(self.op, len(self.args))
        if {len(self.rows), len(self.units)} - {0, self.size}:
            raise ValueError(f"{self.name or self.op} has {self.size} elements, and needs a row and a unit for each")

    @property
    def reads(self) -> tuple[int, ...]:
        """Its operands and its condition."""
        return self.args if self.condition is None else (*self.args, self.condition)

    def real(self, raw: Array) -> Array:
        """What raw values of it stand for."""
        return raw if self.scale is None else raw * self.scale.lsb + self.scale.offset


@dataclass(frozen=True)
class Port:
    """An input or output: physical = raw * lsb + offset."""

    name: str
    unit: str
    trained: tuple[float, float]
    limits: tuple[float, float]  # the physical range that an integer format has to cover
    lsb: float = 1.0
    offset: float = 0.0
    column: str = ""  # its name in data files, where that is another
    number: int | None = None  # its column in data files without a header
    floor: float | None = None  # of an output: the step keeps it above this, and so must rounding and calibration


@dataclass(frozen=True, eq=False)
class State:
    """A vector that persists between steps: real = raw * lsb + offset."""

    node: int
    next: int
    description: str
    limits: Numbers  # (2, size)
    lsb: Numbers
    offset: Numbers
    inputs: tuple[int, ...] = ()  # per element, the input whose past values it holds and whose format it shares
    width: Width = "double word"  # in integer code

    @property
    def is_signed(self) -> bool:
        """Whether its float value could be -0."""
        return self.width == "double word" or bool(self.limits.min() < 0)


@dataclass(frozen=True, eq=False)
class Program:
    nodes: tuple[Node, ...]  # the first is the input
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    states: tuple[State, ...]
    output: int | None  # None in a program that only sets the state
    flags: tuple[tuple[int, int], ...]  # (status bit, scalar boolean node)
    dt: float | None
    settling_steps: int = 0  # that take it from the initial state to the equilibrium of a constant input
    equations: dict[str, str] = field(default_factory=dict)  # by section

    @property
    def dtype(self) -> Type:
        """The type of the inputs and outputs."""
        return self.nodes[0].type

    @property
    def is_integer(self) -> bool:
        return self.dtype.startswith("int")

    @property
    def state_dtype(self) -> Type:
        """A type that holds every state."""
        return widest([self.nodes[state.node].type for state in self.states] or [self.dtype])

    @property
    def initial_state(self) -> Array:
        values = [self.nodes[state.node].value for state in self.states]
        return np.concatenate([*values, np.empty(0, int)]).astype(self.state_dtype.replace("real", "float64"))

    @property
    def history(self) -> int:
        """Of an initialiser: the past samples that its inputs are."""
        return self.inputs.count(self.inputs[0])

    def past_inputs(self, step: "Program") -> int:
        """Of the initialiser of a step: how many of its inputs are past inputs. The others are past outputs."""
        outputs = {port.name for port in step.outputs}
        return sum(port.name not in outputs for port in self.inputs)

    @property
    def output_nodes(self) -> list[int]:
        return [] if self.output is None else [self.output]

    @property
    def results(self) -> list[int]:
        return [*self.output_nodes, *(state.next for state in self.states), *(node for _, node in self.flags)]

    def encode(self, physical: Array) -> Array:
        """Turn physical inputs into raw ones. A value that is not finite stays invalid; others saturate."""
        with np.errstate(over="ignore"):
            if not self.is_integer:
                return physical.astype(self.dtype)
            lsb, offset = formats(self.inputs)
            info = np.iinfo(self.dtype)
            raw = np.rint((physical - offset) / lsb).clip(-info.max, info.max)
        return np.where(np.isfinite(physical), raw, info.min).astype(self.dtype)

    def decode(self, raw: Array) -> Array:
        """Turn raw outputs into physical ones."""
        lsb, offset = formats(self.outputs)
        return raw * lsb + offset

    def readers(self) -> list[list[int]]:
        """For each node, the nodes that have it as an operand."""
        readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for arg in node.args:
                readers[arg].append(position)
        return readers

    def pruned(self) -> "Program":
        """Without the nodes that no result depends on."""
        live = {0, *self.results, *(state.node for state in self.states)}
        for position in reversed(range(len(self.nodes))):
            if position in live:
                live.update(self.nodes[position].reads)
        return self.arranged(sorted(live))

    def arranged(self, order: Sequence[int]) -> "Program":
        """With the nodes at these positions, in this order."""
        moved = {old: new for new, old in enumerate(order)}

        def relinked(node: Node) -> Node:
            condition = None if node.condition is None else moved[node.condition]
            return replace(node, args=tuple(moved[arg] for arg in node.args), condition=condition)

        return replace(
            self,
            nodes=tuple(relinked(self.nodes[position]) for position in order),
            states=tuple(replace(state, node=moved[state.node], next=moved[state.next]) for state in self.states),
            output=None if self.output is None else moved[self.output],
            flags=tuple((bit, moved[node]) for bit, node in self.flags),
        )


def formats(ports: Sequence[Port]) -> tuple[Array, Array]:
    """The LSBs and the offsets."""
    return np.array([port.lsb for port in ports]), np.array([port.offset for port in ports])


def widest(types: Sequence[Type]) -> Type:
    return max(types, key=_BITS.__getitem__)
