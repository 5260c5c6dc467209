"""The statements and tables of the C step function.

Neighbouring operations of one length share a loop, and their intermediate results never reach memory. Short or
irregular vectors are written out instead.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_syntax import Expression, Syntax, literal
from lmssn_codegen.ir.program import REDUCTIONS, SOURCES, Node, Program, Status, Type, widest

_SHORTEST_LOOP = 4
_LONGEST_WRITTEN_OUT = 32
_COMBINE = {"sum": "add", "any": "either", "max": "max"}


@dataclass(frozen=True)
class Table:
    name: str
    type: Type
    values: Array


@dataclass
class Body:
    tables: list[Table] = field(default_factory=list)
    calibration: list[Table] = field(default_factory=list)  # the members of the calibration block, widest first
    initial: dict[str, list[str]] = field(default_factory=dict)  # per state member, its initial values
    lines: list[str] = field(default_factory=list)


def write_body(program: Program, name: str, syntax: Syntax, *, calibratable: bool) -> Body:
    return _Writer(program, name, syntax, calibratable).write()


class _Writer:
    def __init__(self, program: Program, name: str, syntax: Syntax, calibratable: bool) -> None:
        self.program, self.nodes, self.syntax = program, program.nodes, syntax
        self.prefix, self.calibratable = name, calibratable
        self.body = Body()
        self.taken = {"u", "y", "state", "status", "i"}
        self.stored: dict[int, list[Expression]] = {}
        self.arrays: dict[int, str] = {}  # constants that have been given a table
        self.declarations: dict[int, str] = {}  # of the arrays of the section in hand
        self.readers: dict[int, list[int]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            for arg in node.args:
                self.readers[arg].append(position)
        for result in program.results:
            self.readers[result].append(-1)

    def write(self) -> Body:
        self.stored[0] = self.array_elements("u", self.nodes[0].type, self.nodes[0].size)
        for state in self.program.states:
            node = self.nodes[state.node]
            self.stored[state.node] = self.array_elements(f"state->{node.name}", node.type, node.size)
            initial = self.constant_elements(state.node, f"initial_{node.name}")
            self.body.initial[node.name] = [element.text for element in initial]
        for section, runs in groupby(self.runs(), lambda run: self.nodes[run[0]].section):
            self.write_section(section, list(runs))
        self.write_results()
        self.body.calibration.sort(key=lambda table: -np.dtype(table.type).itemsize)
        return self.body

    def write_section(self, heading: str, runs: list[list[int]]) -> None:
        """Arrays that no other section reads stand in a block, so that the compiler can reuse their stack."""
        lines, start = self.body.lines, len(self.body.lines)
        self.declarations = {}
        for run in runs:
            (self.write_apportion if self.nodes[run[0]].op == "apportion" else self.write_run)(run)
            for bit, flag in self.program.flags:
                if flag in run:
                    mask = f"{self.prefix.upper()}_STATUS_{Status(bit).name}"
                    lines += [f"if ({self.stored[flag][0].text}) {{", f"    status |= {mask};", "}"]
        own = {position for run in runs for position in run}
        shared = {position for position in own if not self.final_readers(position) <= own}
        if shared <= set(self.declarations) and set(self.declarations) - shared:
            outer = [self.declarations[position] for position in sorted(shared)]
            lines[start:] = [*outer, "{", *(f"    {line}" for line in lines[start:] if line not in outer), "}"]
        lines[start:start] = ["", f"/* {heading} */"] if heading else []

    def final_readers(self, position: int) -> set[int]:
        """The operations that read a value, directly or through views."""
        readers = self.readers[position]
        views = [reader for reader in readers if reader >= 0 and self.nodes[reader].op == "gather"]
        return set(readers).difference(views).union(*map(self.final_readers, views))

    def declare(self, position: int, name: str) -> list[Expression]:
        node = self.nodes[position]
        self.declarations[position] = f"{self.syntax.type(node.type)} {name}[{node.size}];"
        self.body.lines.append(self.declarations[position])
        return self.array_elements(name, node.type, node.size)

    def length(self, position: int) -> int:
        node = self.nodes[position]
        return self.nodes[node.args[0]].size if node.op in REDUCTIONS else node.size

    def kind(self, position: int) -> tuple[int, str, int]:
        """Operations of one kind can share a loop."""
        node = self.nodes[position]
        return self.length(position), node.section, position if node.op == "apportion" else -1

    def runs(self) -> Iterator[list[int]]:
        """Group the operations that can be computed together, element by element."""
        run: list[int] = []
        whole: set[int] = set()  # values that exist only once the run has finished
        for position, node in enumerate(self.nodes):
            if node.op == "gather" and any(arg in run or arg in whole for arg in node.args):
                whole.add(position)
            if node.op in (*SOURCES, "gather"):
                continue
            waits = any(arg in whole or (node.op == "affine" and arg in run) for arg in node.args)
            if run and (waits or self.kind(position) != self.kind(run[0])):
                yield run
                run, whole = [], set()
            run.append(position)
            if node.op in REDUCTIONS:
                whole.add(position)
        if run:
            yield run

    def fresh(self, name: str) -> str:
        unique = next(each for n in range(1, 10**6) if (each := name + f"_{n}" * (n > 1)) not in self.taken)
        self.taken.add(unique)
        return unique

    def array_elements(self, array: str, type: Type, size: int) -> list[Expression]:
        return [Expression(f"{array}[{i}]", type, array=array, index=i) for i in range(size)]

    def table(self, position: int, name: str) -> str:
        """The array that holds a constant: in the calibration block if it is the model's and that was asked for."""
        if position not in self.arrays:
            node = self.nodes[position]
            if self.calibratable and node.name:
                self.body.calibration.append(Table(self.fresh(name), node.type, node.value))
                self.arrays[position] = f"{self.prefix}_calibration.{self.body.calibration[-1].name}"
            else:
                self.body.tables.append(Table(self.fresh(name), node.type, node.value))
                self.arrays[position] = self.body.tables[-1].name
        return self.arrays[position]

    def constant_elements(self, position: int, name: str) -> list[Expression]:
        node = self.nodes[position]
        if self.calibratable and node.name:
            return self.array_elements(self.table(position, name), node.type, node.size)
        return [literal(value, node.type) for value in node.value]

    def elements(self, position: int) -> list[Expression]:
        node = self.nodes[position]
        if node.op == "constant":
            return self.constant_elements(position, node.name)
        if node.op == "gather":
            joined = [element for arg in node.args for element in self.elements(arg)]
            return [joined[i] for i in node.value]
        return self.stored[position]

    def in_loop(self, position: int, reader: Node) -> Expression | None:
        """Element i of a stored vector, if one expression gives it."""
        node, elements = self.nodes[position], self.elements(position)
        first = elements[0]
        if all(element == first for element in elements):
            return first
        if node.op == "constant":
            return Expression(f"{self.table(position, node.name or f'{reader.op}_by')}[i]", node.type)
        if first.array and all((e.array, e.index) == (first.array, first.index + i) for i, e in enumerate(elements)):
            return Expression(f"{first.array}[i{f' + {first.index}' * (first.index > 0)}]", first.type)
        return None

    def varying_args(self, node: Node) -> tuple[int, ...]:
        """The operands that are read one element at a time."""
        return {"affine": node.args[1:2], "lookup": node.args[1:]}.get(node.op, node.args)

    def write_run(self, run: list[int]) -> None:
        lines, length = self.body.lines, self.length(run[0])
        outer = [(arg, self.nodes[i]) for i in run for arg in self.varying_args(self.nodes[i]) if arg not in run]
        irregular = [arg for arg, reader in outer if self.nodes[arg].op == "gather" and not self.in_loop(arg, reader)]
        heavy = any(self.nodes[i].op in ("affine", "lookup") for i in run)
        loop = length > (1 if heavy else _LONGEST_WRITTEN_OUT if irregular else _SHORTEST_LOOP - 1)
        names = {i: self.fresh(self.nodes[i].name or f"t{i}") for i in run}
        kept = [i for i in run if self.nodes[i].op in REDUCTIONS or any(r not in run for r in self.readers[i])]
        for i in kept:
            node = self.nodes[i]
            if node.size > 1:
                self.stored[i] = self.declare(i, names[i])
            else:
                self.stored[i] = [Expression(names[i], _in_register(node.type))]
                if loop:
                    start = self.syntax.false if node.type == "bool" else _start(node).text
                    lines.append(f"{self.syntax.type(_in_register(node.type))} {names[i]} = {start};")
        if not loop:
            for index in range(length):
                operands = {arg: (each := self.elements(arg))[index % len(each)] for arg, _ in outer}
                lines += self.statements(run, names, operands, index)
            return
        operands = {arg: self.in_loop(arg, reader) or self.copied(arg) for arg, reader in outer}
        self.loop(length, self.statements(run, names, operands, None))

    def write_apportion(self, run: list[int]) -> None:
        node, syntax, lines = self.nodes[run[0]], self.syntax, self.body.lines
        share, (one,) = self.in_loop(node.args[0], node) or self.copied(node.args[0]), self.elements(node.args[1])
        name, moves = self.fresh(node.name or f"t{run[0]}"), self.fresh(f"{node.name}_moves".lstrip("_"))
        self.body.tables.append(Table(moves, "int16", node.value))
        self.stored[run[0]] = self.declare(run[0], name)
        part, moved = Expression(self.fresh("part"), one.type), Expression(self.fresh("moved"), one.type)
        source = Expression(f"{name}[{moves}[i][0]]", node.type)
        product = syntax.apply("multiply", one.type, [part, share])
        if self.program.is_integer:
            whole = int(one.text.rstrip("L"))
            product = syntax.apply("shift_right", one.type, [product, literal(whole.bit_length() - 1, "int32")])
        lines += [f"{name}[{root}] = {one.text};" for root in np.setdiff1d(range(node.size), node.value[:, 1])]
        self.loop(
            len(node.value),
            [
                f"const {syntax.type(one.type)} {part.text} = {syntax.cast(source, one.type).text};",
                f"const {syntax.type(one.type)} {moved.text} = {product.text};",
                f"{name}[{moves}[i][1]] = {syntax.cast(moved, node.type).text};",
                f"{source.text} = {syntax.cast(syntax.apply('subtract', one.type, [part, moved]), node.type).text};",
            ],
        )

    def loop(self, length: int, statements: Iterable[str]) -> None:
        self.body.lines.append(f"for ({self.syntax.type('int32')} i = 0; i < {length}; i++) {{")
        self.body.lines += [*(f"    {statement}" for statement in statements), "}"]

    def copied(self, position: int) -> Expression:
        """Element i of a local copy of an irregular vector."""
        node = self.nodes[position]
        name = self.fresh(node.name or f"t{position}")
        self.declare(position, name)
        self.assign(name, node.type, self.elements(position))
        return Expression(f"{name}[i]", node.type)

    def statements(
        self, run: list[int], names: dict[int, str], known: dict[int, Expression], index: int | None
    ) -> Iterator[str]:
        """One element of a run: number `index`, or i in a loop."""
        syntax, place = self.syntax, "i" if index is None else index
        for position in run:
            node, name = self.nodes[position], names[position]
            operands, type = [known[arg] for arg in self.varying_args(node)], _in_register(node.type)
            local = name if index is None or node.size == 1 else f"{name}_e{index}"
            if node.op in REDUCTIONS:
                if index == 0:
                    yield f"{syntax.type(type)} {name} = {syntax.cast(operands[0], type).text};"
                else:
                    total = syntax.apply(_COMBINE[node.op], type, [self.stored[position][0], *operands])
                    yield f"{name} = {syntax.cast(total, type).text};"
                continue
            if node.op == "affine":
                value = Expression(f"{local}_sum", widest([type, *(self.nodes[arg].type for arg in node.args)]))
                yield f"{syntax.type(value.type)} {value.text} = {syntax.cast(operands[0], value.type).text};"
                weights, x = self.weights(node.args[0], index), self.elements(node.args[2])
                yield from syntax.accumulate(value, list(zip(weights, x, strict=True)))
            elif node.op == "lookup":
                (column, first), row = node.value, syntax.cast(operands[0], "int32")
                row = syntax.apply("add", "int32", [row, literal(-first, "int32")])
                value = Expression(
                    f"{self.table(node.args[0], 'polynomials')}[{row.text}][{column}]", self.nodes[node.args[0]].type
                )
            else:
                value = syntax.apply(node.op, node.type, operands)
            if position in self.stored and node.size > 1:
                yield f"{name}[{place}] = {syntax.cast(value, node.type).text};"
                value = Expression(f"{name}[{place}]", node.type)
            elif node.op == "affine" and position not in self.stored:
                pass
            elif position in self.stored or node.name or len(self.readers[position]) > 1 or len(value.text) > 72:
                value = syntax.cast(value, type)
                yield f"const {syntax.type(value.type)} {local} = {value.text};"
                value = Expression(local, value.type)
            known[position] = value

    def weights(self, position: int, row: int | None) -> list[Expression]:
        node = self.nodes[position]
        if row is not None and not self.calibratable:
            return [literal(value, node.type) for value in node.value[row]]
        array = f"{self.table(position, node.name)}[{'i' if row is None else row}]"
        return self.array_elements(array, node.type, node.value.shape[1])

    def write_results(self) -> None:
        """Results are stored last, so that `u` and `y` may overlap."""
        self.body.lines += ["", "/* Results */"]
        stores = [(f"state->{self.nodes[s.node].name}", self.nodes[s.node].type, s.next) for s in self.program.states]
        stores.append(("y", self.program.dtype, self.program.output))
        order = {array: i for i, (array, _, _) in enumerate(stores)}
        pending = []
        for array, type, position in stores:
            elements = self.elements(position)
            for i, x in enumerate(elements):
                if x.array in order and (order[x.array], x.index) < (order[array], i):  # overwritten by then
                    elements[i] = Expression(self.fresh("earlier"), x.type)
                    self.body.lines.append(f"const {self.syntax.type(x.type)} {elements[i].text} = {x.text};")
            pending.append((array, type, elements))
        for array, type, elements in pending:
            self.assign(array, type, elements)

    def assign(self, array: str, type: Type, elements: list[Expression]) -> None:
        self.body.lines += [f"{array}[{i}] = {self.syntax.cast(x, type).text};" for i, x in enumerate(elements)]


def _in_register(type: Type) -> Type:
    """A scalar gains nothing from being narrower than 32 bits."""
    return "int32" if type == "int16" else type


def _start(reduction: Node) -> Expression:
    lowest: Any = (np.iinfo if reduction.type.startswith("int") else np.finfo)(reduction.type).min
    return literal(lowest if reduction.op == "max" else 0, reduction.type)
