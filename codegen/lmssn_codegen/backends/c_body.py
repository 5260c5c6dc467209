"""The statements and tables of the C step function.

Neighbouring operations of one length share a loop, and their intermediate results never reach memory. Short or
irregular vectors are written out instead.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_schedule import Schedule, varying_args
from lmssn_codegen.backends.c_syntax import FLOATS_IN_REGISTERS, Expression, Syntax, literal
from lmssn_codegen.ir.operations import REDUCTIONS
from lmssn_codegen.ir.program import Node, Program, Status, Type, widest

_SHORTEST_LOOP = 4
_LONGEST_WRITTEN_OUT = 32
_LONGEST_COPY = 6
_COMBINE = {"sum": "add", "any": "either", "max": "max"}


@dataclass(frozen=True)
class Table:
    name: str
    type: str
    values: Array


@dataclass
class Body:
    tables: list[Table] = field(default_factory=list)
    calibration: list[Table] = field(default_factory=list)  # the members of the calibration block, widest first
    initial: list[str] = field(default_factory=list)  # the statements that set the initial state
    lines: list[str] = field(default_factory=list)


def write_body(program: Program, name: str, syntax: Syntax, *, calibratable: bool, beside: Body | None = None) -> Body:
    """A function `beside` another shares its calibration block."""
    return _Writer(program, name, syntax, calibratable, beside.calibration if beside else []).write()


class _Writer:
    def __init__(self, program: Program, name: str, syntax: Syntax, calibratable: bool, block: list[Table]) -> None:
        self.program, self.nodes, self.syntax = program, program.nodes, syntax
        self.prefix, self.calibratable = name, calibratable
        self.body = Body(calibration=block)
        self.taken = {"u", "y", "state", "status", "i", "past_u", "past_y", "joined", *(table.name for table in block)}
        self.stored: dict[int, list[Expression]] = {}
        self.arrays: dict[int, str] = {}  # constants that have been given a table
        self.declarations: dict[int, str] = {}  # of the arrays of the section in hand
        self.copies: dict[int, list[Expression]] = {}  # of irregular vectors, in that section
        self.schedule = Schedule(program)
        self.readers = self.schedule.readers
        self.in_place = {state.next: f"state->{self.nodes[state.node].name}" for state in self.schedule.in_place()}

    def write(self) -> Body:
        self.stored[0] = self.array_elements("u", self.nodes[0].type, self.nodes[0].size)
        for state in self.program.states:
            node = self.nodes[state.node]
            self.stored[state.node] = self.array_elements(f"state->{node.name}", node.type, node.size)
            if self.program.outputs:  # an initialiser leaves this to NAME_init
                initial = self.constant_elements(state.node, f"initial_{node.name}")
                self.body.initial += self.assignments(f"state->{node.name}", node.type, initial)
        for section, runs in groupby(self.schedule.runs(), lambda run: self.nodes[run[0]].section):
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
            for flag in run:
                names = [Status(bit).name for bit, node in self.program.flags if node == flag]
                if mask := " | ".join(f"{self.prefix.upper()}_STATUS_{name}" for name in names):
                    lines += [f"if ({self.stored[flag][0].text}) {{", f"    status |= {mask};", "}"]
        own = {position for run in runs for position in run}
        shared = {position for position in own if not self.schedule.final_readers(position) <= own}
        shared -= set(self.in_place)
        if shared <= set(self.declarations) and set(self.declarations) - shared:
            outer = [self.declarations[position] for position in sorted(shared)]
            lines[start:] = [*outer, "{", *(f"    {line}" for line in lines[start:] if line not in outer), "}"]
        self.copies = {}
        lines[start:start] = ["", f"/* {heading} */"] if heading else []

    def declare(self, position: int, name: str) -> list[Expression]:
        node = self.nodes[position]
        if position in self.in_place:
            return self.array_elements(self.in_place[position], node.type, node.size)
        self.declarations[position] = f"{self.syntax.type(node.type)} {name}[{node.size}];"
        self.body.lines.append(self.declarations[position])
        return self.array_elements(name, node.type, node.size)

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
                type = node.type if node.name else _storage(node.type, node.value)
                self.body.tables.append(Table(self.fresh(name), type, node.value))
                self.arrays[position] = self.body.tables[-1].name
        return self.arrays[position]

    def constant_elements(self, position: int, name: str) -> list[Expression]:
        node = self.nodes[position]
        if self.calibratable and node.name:
            return self.array_elements(self.table(position, name), node.type, node.size)
        return [literal(value, node.type) for value in node.value]

    def elements(self, position: int) -> list[Expression]:
        node = self.nodes[position]
        if position in self.copies:
            return list(self.copies[position])
        if node.op == "constant":
            return self.constant_elements(position, node.name)
        if node.op == "column":
            return [self.cell(node, row) for row in range(node.size)]
        if node.op == "gather":
            joined = [element for arg in node.args for element in self.elements(arg)]
            return [joined[i] for i in node.value]
        return self.stored[position]

    def cell(self, column: Node, row: int | str) -> Expression:
        table = self.nodes[column.args[0]]
        return Expression(f"{self.table(column.args[0], table.name)}[{row}][{column.value[0]}]", table.type)

    def in_loop(self, position: int, reader: Node, span: range | None = None) -> Expression | None:
        """Element i of a stored vector, if one expression gives it for all of the span."""
        node, elements = self.nodes[position], self.elements(position)
        start = span.start if span and len(elements) > 1 else 0
        elements = elements[start : span.stop] if span else elements
        first = elements[0]
        if all(element == first for element in elements):
            return first
        if node.op == "column":
            return self.cell(node, "i")
        if node.op == "constant":
            return Expression(f"{self.table(position, node.name or f'{reader.op}_by')}[i]", node.type)
        if first.array and all(a.precedes(b) for a, b in pairwise(elements)):
            return _element_i(first, start)
        return None

    def write_run(self, run: list[int]) -> None:
        lines, length = self.body.lines, self.schedule.length(run[0])
        for operand in (self.nodes[i].args[2] for i in run if self.nodes[i].op == "affine"):
            scattered = not all(a.precedes(b) for a, b in pairwise(self.elements(operand)))
            if scattered and self.nodes[operand].size > FLOATS_IN_REGISTERS and length > 1:
                self.copied(operand)
        outer = [(arg, self.nodes[i]) for i in run for arg in varying_args(self.nodes[i]) if arg not in run]
        irregular = [arg for arg, reader in outer if self.nodes[arg].op == "gather" and not self.in_loop(arg, reader)]
        heavy = any(self.nodes[i].op in ("affine", "lookup", "interpolate") for i in run)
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
        for span in self.spans(irregular, length):
            operands = {arg: self.in_loop(arg, by, span) or self.copied(arg) for arg, by in dict(outer[::-1]).items()}
            lines += self.loop(span, list(self.statements(run, names, operands, None)))

    def spans(self, views: list[int], length: int) -> list[range]:
        """Where views join a few long pieces, each piece gets a loop of its own."""
        rows = list(zip(*map(self.elements, views), strict=True))
        pieces = _pieces(rows, lambda row, following: all(map(Expression.precedes, row, following)))
        return pieces if views and len(pieces) * 2 * _SHORTEST_LOOP <= length else [range(length)]

    def write_apportion(self, run: list[int]) -> None:
        node, syntax, lines = self.nodes[run[0]], self.syntax, self.body.lines
        share, (one,) = self.in_loop(node.args[0], node) or self.copied(node.args[0]), self.elements(node.args[1])
        name, moves = self.fresh(node.name or f"t{run[0]}"), self.fresh(f"{node.name}_moves".lstrip("_"))
        self.body.tables.append(Table(moves, _storage("int16", node.value), node.value))
        self.stored[run[0]] = self.declare(run[0], name)
        name = self.stored[run[0]][0].array
        part, moved = Expression(self.fresh("part"), one.type), Expression(self.fresh("moved"), one.type)
        source = Expression(f"{name}[{moves}[i][0]]", node.type)
        product = syntax.apply("multiply", one.type, [part, share])
        if self.program.is_integer:
            whole = int(one.text.rstrip("L"))
            product = syntax.apply("shift_right", one.type, [product, literal(whole.bit_length() - 1, "int32")])
        lines += [f"{name}[{root}] = {one.text};" for root in np.setdiff1d(range(node.size), node.value[:, 1])]
        lines += self.loop(
            range(len(node.value)),
            [
                f"const {syntax.type(one.type)} {part.text} = {syntax.cast(source, one.type).text};",
                f"const {syntax.type(one.type)} {moved.text} = {product.text};",
                f"{name}[{moves}[i][1]] = {syntax.cast(moved, node.type).text};",
                f"{source.text} = {syntax.cast(syntax.apply('subtract', one.type, [part, moved]), node.type).text};",
            ],
        )

    def loop(self, span: range, statements: Iterable[str]) -> list[str]:
        start = f"for ({self.syntax.type('int32')} i = {span.start}; i < {span.stop}; i++) {{"
        return [start, *(f"    {statement}" for statement in statements), "}"]

    def copied(self, position: int) -> Expression:
        """Element i of a local copy of an irregular vector."""
        node = self.nodes[position]
        name = self.fresh(node.name or f"t{position}")
        elements, self.copies[position] = self.elements(position), self.declare(position, name)
        self.body.lines += self.assignments(self.copies[position][0].array, node.type, elements)
        return _element_i(self.copies[position][0], 0)

    def statements(
        self, run: list[int], names: dict[int, str], known: dict[int, Expression], index: int | None
    ) -> Iterator[str]:
        """One element of a run: number `index`, or i in a loop."""
        syntax, place = self.syntax, "i" if index is None else index
        for position in run:
            node, name = self.nodes[position], names[position]
            operands, type = [known[arg] for arg in varying_args(node)], _in_register(node.type)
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
                yield from syntax.accumulate(value, weights, x, grouped=not self.calibratable)
            elif node.op == "lookup":
                (column, first), row = node.value, syntax.cast(operands[0], "int32")
                row = syntax.apply("add", "int32", [row, literal(-first, "int32")])
                value = Expression(
                    f"{self.table(node.args[0], 'polynomials')}[{row.text}][{column}]", self.nodes[node.args[0]].type
                )
            elif node.op == "interpolate":
                arguments = self.table(node.args[0], "curve"), syntax.cast(operands[0], "int32").text, *node.value
                value = Expression(f"lmssn_interpolate({', '.join(map(str, arguments))})", "int32")
            else:
                value = syntax.apply(node.op, node.type, operands)
            if position in self.stored and node.size > 1:
                element = Expression(f"{self.stored[position][0].array}[{place}]", node.type)
                yield f"{element.text} = {syntax.cast(value, node.type).text};"
                value = element
            elif node.op == "affine" and position not in self.stored:
                pass
            elif position in self.stored or self.needs_a_name(position, value):
                value = syntax.cast(value, type)
                yield f"const {syntax.type(value.type)} {local} = {value.text};"
                value = Expression(local, value.type)
            known[position] = value

    def needs_a_name(self, position: int, value: Expression) -> bool:
        """MISRA forbids casting a compound expression to a wider type."""
        widened = value.type == "int32" and any(self.nodes[each].type == "int64" for each in self.readers[position])
        awkward = len(value.text) > 72 or (value.compound and widened)
        return bool(self.nodes[position].name) or self.schedule.is_repeated(position) or awkward

    def weights(self, position: int, row: int | None) -> list[Expression]:
        node = self.nodes[position]
        if row is not None and not self.calibratable and node.value.shape[1] < _SHORTEST_LOOP:
            return [literal(value, node.type) for value in node.value[row]]
        array = f"{self.table(position, node.name)}[{'i' if row is None else row}]"
        return self.array_elements(array, node.type, node.value.shape[1])

    def write_results(self) -> None:
        """Results are stored last, so that `u` and `y` may overlap."""
        self.body.lines += ["", "/* Results */"]
        stores = [(f"state->{self.nodes[s.node].name}", self.nodes[s.node].type, s.next) for s in self.program.states]
        stores += [("y", self.program.dtype, node) for node in self.program.output_nodes]
        order = {array: i for i, (array, _, _) in enumerate(stores) if array not in self.in_place.values()}
        pending = []
        for array, type, position in stores:
            elements = self.elements(position)
            for i, x in enumerate(elements):
                if x.array in order and (order[x.array], x.index) < (order.get(array, -1), i):  # overwritten by then
                    elements[i] = Expression(self.fresh("earlier"), x.type)
                    self.body.lines.append(f"const {self.syntax.type(x.type)} {elements[i].text} = {x.text};")
            pending.append((array, type, elements))
        for array, type, elements in pending:
            self.body.lines += self.assignments(array, type, elements)

    def assignments(self, array: str, type: Type, elements: list[Expression]) -> list[str]:
        """A loop stores through a volatile pointer, or the compiler might turn it into a call of memset or memcpy."""
        target, lines = f"((volatile {self.syntax.type(type)} *){array})[i]", []
        for span in _pieces(elements, lambda a, b: a.precedes(b) or a == b):
            first, piece = elements[span.start], elements[span.start : span.stop]
            alike, consecutive = len(set(piece)) == 1, len(set(piece)) == len(piece)
            if consecutive and first.text == f"{array}[{span.start}]":
                continue
            if len(span) > _LONGEST_COPY and (alike or consecutive):
                source = first if alike else _element_i(first, span.start)
                lines += self.loop(span, [f"{target} = {self.syntax.cast(source, type).text};"])
            else:
                lines += [f"{array}[{i}] = {self.syntax.cast(elements[i], type).text};" for i in span]
        return lines


def _pieces(elements: Sequence[Any], joined: Callable[[Any, Any], bool]) -> list[range]:
    cuts = (i for i, (a, b) in enumerate(pairwise(elements), 1) if not joined(a, b))
    return [range(*ends) for ends in pairwise([0, *cuts, len(elements)])]


def _element_i(first: Expression, start: int) -> Expression:
    """The element that is `first` when i is `start`."""
    shift = first.index - start
    return Expression(f"{first.array}[i{f' + {shift}' * (shift > 0)}{f' - {-shift}' * (shift < 0)}]", first.type)


def _storage(type: Type, values: Array) -> str:
    """Shift counts and positions take a byte each."""
    return "int8" if type == "int16" and np.abs(values).max() < 128 else type


def _in_register(type: Type) -> Type:
    """A scalar gains nothing from being narrower than 32 bits."""
    return "int32" if type == "int16" else type


def _start(reduction: Node) -> Expression:
    lowest: Any = (np.iinfo if reduction.type.startswith("int") else np.finfo)(reduction.type).min
    return literal(lowest if reduction.op == "max" else 0, reduction.type)
