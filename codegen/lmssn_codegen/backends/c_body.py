"""The body of a C function: each section is one block under its equation, and the results are stored last."""

import textwrap
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from lmssn_codegen.backends.c_loops import Loops
from lmssn_codegen.backends.c_names import Names
from lmssn_codegen.backends.c_schedule import Run, Schedule
from lmssn_codegen.backends.c_storage import Storage, Variable, format_of
from lmssn_codegen.backends.c_syntax import Expression, Syntax, array_elements, block, comment
from lmssn_codegen.backends.c_tables import Table, Tables
from lmssn_codegen.ir.operations import MAPS
from lmssn_codegen.ir.program import Program, State, Status, Type

_COMMENT_WIDTH = 108


@dataclass(frozen=True)
class Body:
    tables: list[Table]
    calibration: list[Table]  # the members of the calibration block, widest first
    initial: list[str]  # the statements that set the initial state
    lines: list[str]
    variables: list[Variable]


def write_body(program: Program, name: str, syntax: Syntax, *, calibratable: bool, beside: Body | None = None) -> Body:
    """A function `beside` another shares its calibration block, and leaves the initial state to it."""
    calibration = beside.calibration if beside else []
    names = Names()
    tables = Tables(program, names, f"{name}_calibration", calibration if calibratable else None)
    storage = Storage(program, Schedule(program), syntax, names, tables)
    initial = []
    for state in () if beside else program.states:
        node = program.nodes[state.node]
        initial += storage.assignments(f"state->{node.name}", node.type, tables.elements(state.node))
    lines = _Writer(program, name, storage).write()
    calibration.sort(key=lambda table: -np.dtype(table.type).itemsize)
    return Body(tables.tables, calibration, initial, lines, list(storage.variables.values()))


class _Store(NamedTuple):
    array: str
    type: Type
    node: int


class _Writer:
    def __init__(self, program: Program, name: str, storage: Storage) -> None:
        self.program = program
        self.nodes = program.nodes
        self.macro = name.upper()
        self.storage = storage
        self.schedule = storage.schedule
        self.loops = Loops(storage)
        self.begun: set[str] = set()  # sections
        self.raised: set[int] = set()  # flags

    def write(self) -> list[str]:
        updates = [[state.next] for state in self.program.states if self.nodes[state.next].op == "kept"]
        lines = []
        for condition, group in groupby(sorted(self.schedule.runs + updates), lambda run: self.nodes[run[0]].condition):
            runs = list(group)
            lines += self.sections(runs) if condition is None else self.conditional(condition, runs)
        flags = self.flags(self.schedule.flags - self.raised)
        stores = [self.store_of(state) for state in self.program.states]
        stores += [_Store("y", self.program.dtype, node) for node in self.program.output_nodes]
        return [*lines, "", "/* Results */", *flags, *self.stores(stores)]

    def conditional(self, condition: int, runs: list[Run]) -> list[str]:
        """Sections that run only on a condition, and the states that they update."""
        updated = [
            state for state in self.program.states if [state.next] in runs and self.nodes[state.next].op == "kept"
        ]
        updates = {state.next for state in updated}
        end = max(position for run in runs for position in run)
        lines = [""]
        own = {state.node: self.storage.elements(state.node) for state in updated}
        for state in updated:
            if self.schedule.is_read_after(state.node, end, updates):
                lines += self.storage.copy(state.node)
        with self.storage.block():
            inside = self.sections([run for run in runs if run[0] not in updates])
            inside += ["", "/* Results of this part */", *self.stores(list(map(self.store_of, updated)))]
        self.storage.held |= {state.next: own[state.node] for state in updated}
        return lines + block(f"if ({self.storage.elements(condition)[0].text}) {{", inside[1:])

    def sections(self, runs: list[Run]) -> list[str]:
        by_title = groupby(runs, lambda run: self.nodes[run[0]].section)
        return [line for title, own in by_title for line in self.section(title, list(own))]

    def section(self, title: str, runs: list[Run]) -> list[str]:
        """What later sections read is declared above the block. The compiler can reuse the stack of the rest."""
        storage, schedule = self.storage, self.schedule
        own = {position for run in runs for position in run}
        lines = ["", *self.heading(title, own)]
        for position in sorted(own):
            if not schedule.final_readers(position) <= own:
                lines += self.loops.declare(position)
        operands = dict.fromkeys(
            self.nodes[position].args[2] for position in sorted(own) if self.nodes[position].op in MAPS
        )
        copies = [x for x in operands if not schedule.final_readers(x) <= own and self.loops.maps.will_copy(x)]
        for x in copies:
            lines += storage.reserve(x, packed=self.loops.maps.wants_packed(x))
        statements = []
        with storage.block(keeping=copies):
            for run in runs:
                statements += self.loops.write(run) + self.flags(schedule.flags.intersection(run))
        return lines + block("{", statements)

    def heading(self, title: str, own: set[int]) -> list[str]:
        """The title, the equation, and the formats of the states that the section computes."""
        if title in self.begun:
            return [f"/* {comment(title)}, continued */"]
        self.begun.add(title)
        texts = self.program.equations.get(title, "").splitlines()
        for state in self.program.states:
            node = self.nodes[state.node]
            if self.schedule.following(state) in own and node.scale:
                texts.append(f"state->{node.name} is {node.type}; {format_of(node)}")
        lines = [
            line for text in texts for line in textwrap.wrap(comment(text), _COMMENT_WIDTH, subsequent_indent="    ")
        ]
        if not lines:
            return [f"/* {comment(title)} */"] if title else []
        return [f"/* {comment(title)}", *(f" *   {line}" for line in lines), " */"]

    def flags(self, positions: set[int]) -> list[str]:
        self.raised |= positions
        lines = []
        for position in sorted(positions):
            bits = [Status(bit).name for bit, node in self.program.flags if node == position]
            mask = " | ".join(f"{self.macro}_STATUS_{bit}" for bit in bits)
            lines += block(f"if ({self.storage.elements(position)[0].text}) {{", [f"status |= {mask};"])
        return lines

    def store_of(self, state: State) -> _Store:
        node = self.nodes[state.node]
        return _Store(f"state->{node.name}", node.type, state.next)

    def stores(self, stores: list[_Store]) -> list[str]:
        """They come last, so that `u` and `y` may overlap. What one overwrites for another is saved first."""
        storage = self.storage
        sources = [storage.elements(store.node) for store in stores]
        unchanged = [
            elements == array_elements(*store[:2], len(elements))
            for store, elements in zip(stores, sources, strict=True)
        ]
        order = {store.array: i for i, store in enumerate(stores) if not unchanged[i]}
        lines = []
        for turn, elements in enumerate(sources):
            for i, x in enumerate(elements):
                if x.array in order and (order[x.array], x.index) < (turn, i):
                    elements[i] = Expression(storage.names.local(f"earlier_{x.array.removeprefix('state->')}"), x.type)
                    lines.append(f"const {storage.syntax.type(x.type)} {elements[i].text} = {x.text};")
        for store, elements in zip(stores, sources, strict=True):
            lines += storage.assignments(store.array, store.type, elements)
        return lines
