"""Where the values of a C function are: its variables, their declarations, and copies between them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from lmssn_codegen.backends.c_names import Names
from lmssn_codegen.backends.c_schedule import Schedule
from lmssn_codegen.backends.c_syntax import Expression, Syntax, array_elements, in_register, literal
from lmssn_codegen.backends.c_tables import Tables
from lmssn_codegen.ir.operations import SOURCES
from lmssn_codegen.ir.program import Node, Program, Type

_LONGEST_COPY = 6  # that is written out
Item = TypeVar("Item")


@dataclass(frozen=True)
class Variable:
    """A value as the C declares it."""

    name: str
    type: Type
    node: int


class Storage:
    def __init__(self, program: Program, schedule: Schedule, syntax: Syntax, names: Names, tables: Tables) -> None:
        self.nodes = program.nodes
        self.schedule = schedule
        self.syntax = syntax
        self.names = names
        self.tables = tables
        self.variables: dict[int, Variable] = {}
        self.packed: dict[int, str] = {}  # the arrays that the runtime's sums of products can take
        self.reserved: dict[int, list[Expression]] = {}
        self.held = {0: array_elements("u", program.dtype, len(program.inputs))}
        for state in program.states:
            node = self.nodes[state.node]
            self.held[state.node] = array_elements(f"state->{node.name}", node.type, node.size)
        for position, state in schedule.in_place.items():
            self.held[position] = self.held[state.node]

    def elements(self, position: int) -> list[Expression]:
        node = self.nodes[position]
        if position in self.held:
            return list(self.held[position])
        if node.op == "constant":
            return self.tables.elements(position)
        if node.op == "kept":
            return self.elements(node.args[1])
        joined = [element for arg in node.args for element in self.elements(arg)]
        return [joined[i] for i in node.value]

    def is_contiguous(self, position: int) -> bool:
        elements = self.elements(position)
        return bool(elements[0].array) and all(a.precedes(b) for a, b in pairwise(elements))

    def in_loop(self, position: int, reader: int, span: range | None = None) -> Expression | None:
        """Element i of a vector, if one expression gives it for all of the span."""
        node = self.nodes[position]
        elements = self.elements(position)
        start = span.start if span and len(elements) > 1 else 0
        elements = elements[start : span.stop] if span else elements
        first = elements[0]
        if all(element == first for element in elements):
            return first
        if first.number is not None and all(element.number == first.number for element in elements):
            return literal(first.number, first.type)
        if first.array and all(a.precedes(b) for a, b in pairwise(elements)):
            return first.walking(start)
        if node.op == "constant":
            return Expression(f"{self.tables.array(position, reader)}[i]", node.type)
        return None

    @contextmanager
    def block(self, keeping: Sequence[int] = ()) -> Iterator[None]:
        """What is declared inside is gone afterwards. `keeping` are the vectors that it copies to reserved arrays."""
        outer = dict(self.held)
        packed = dict(self.packed)
        with self.names.block():
            yield
        self.held = outer | {position: self.held[position] for position in keeping}
        self.packed = packed

    def name(self, position: int, type: Type) -> str:
        node = self.nodes[position]
        name = self.names.local(f"earlier_{node.name}" if node.op in SOURCES else node.name or node.label)
        self.variables.setdefault(position, Variable(name, type, position))
        return name

    def declare(self, position: int, *, packed: bool = False) -> list[str]:
        """Give a value a variable of its own."""
        node = self.nodes[position]
        type = in_register(node.type) if node.size == 1 else node.type
        name = self.name(position, type)
        note = f" /* {text} */" if (text := format_of(node)) else ""
        if node.size == 1:
            self.held[position] = [Expression(name, type)]
            return [f"{self.syntax.type(type)} {name};{note}"]
        self.held[position] = array_elements(name, type, node.size)
        if not packed:
            return [f"{self.syntax.type(type)} {name}[{node.size}];{note}"]
        self.packed[position] = name
        padding = [f"{name}[{node.size}] = 0; /* padding */"] if node.size % 2 else []
        return [f"LMSSN_ALIGNED lmssn_operand_t {name}[{node.size + len(padding)}];{note}", *padding]

    def reserve(self, position: int, *, packed: bool) -> list[str]:
        """Declare the array that a view will be copied to."""
        lines = self.declare(position, packed=packed)
        self.reserved[position] = self.held.pop(position)
        return lines

    def copy(self, position: int, *, packed: bool = False) -> list[str]:
        """Move a vector to a place of its own."""
        elements = self.elements(position)
        if position in self.reserved:
            lines = []
            self.held[position] = self.reserved.pop(position)
        else:
            lines = self.declare(position, packed=packed)
        first = self.held[position][0]
        if not first.array:
            return [*lines, f"{first.text} = {self.syntax.cast(elements[0], first.type).text};"]
        return lines + self.assignments(first.array, first.type, elements)

    def assignments(self, array: str, type: Type, elements: list[Expression]) -> list[str]:
        """A loop stores through a volatile pointer, or the compiler might turn it into a call of memset or memcpy."""
        element_type = "lmssn_operand_t" if array in self.packed.values() else self.syntax.type(type)
        lines = []
        for span in pieces(elements, lambda a, b: a.precedes(b) or a == b):
            first = elements[span.start]
            different = len(set(elements[span.start : span.stop]))
            if different == len(span) and first.text == f"{array}[{span.start}]":
                continue
            if len(span) > _LONGEST_COPY and different in (1, len(span)):
                source = self.syntax.cast(first if different == 1 else first.walking(span.start), type)
                store = f"((volatile {element_type} *){array})[i] = {source.text};"
                lines += self.syntax.loop(span, [store], size=None if different == 1 else 2)
            else:
                lines += [f"{array}[{i}] = {self.syntax.cast(elements[i], type).text};" for i in span]
        return lines


def pieces(items: Sequence[Item], joined: Callable[[Item, Item], bool]) -> list[range]:
    cuts = (i for i, (a, b) in enumerate(pairwise(items), 1) if not joined(a, b))
    return [range(*ends) for ends in pairwise([0, *cuts, len(items)])]


def format_of(node: Node) -> str:
    """In a few words, for a comment."""
    if node.scale is None or node.type == "bool":
        return ""
    lsb, offset = node.scale.lsb, node.scale.offset
    if np.ptp(offset) or (np.ptp(lsb) and offset.any()):
        return "an LSB and an offset for each element"
    if np.ptp(lsb):
        return f"LSB {_lsb(lsb.min())} to {_lsb(lsb.max())}, by element"
    return f"LSB {_lsb(lsb[0])}, offset {offset[0]:.6g}" if offset[0] else f"LSB {_lsb(lsb[0])}"


def _lsb(value: float) -> str:
    mantissa, exponent = np.frexp(value)
    return f"2^{exponent - 1}" if mantissa == 0.5 and exponent < 0 else f"{value:.6g}"
