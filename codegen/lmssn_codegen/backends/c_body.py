"""The statements and tables of the C step function.

Neighbouring operations of one length share a loop, and their intermediate results never reach memory. Short or
irregular vectors are written out instead.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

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
        section = None
        for run in self.runs():
            if self.nodes[run[0]].section != section:
                section = self.nodes[run[0]].section
                self.body.lines += ["", f"/* {section} */"] if section else []
            self.write_run(run)
            for bit, flag in self.program.flags:
                if flag in run:
                    mask = f"{self.prefix.upper()}_STATUS_{Status(bit).name}"
                    self.body.lines += [f"if ({self.stored[flag][0].text}) {{", f"    status |= {mask};", "}"]
        self.write_results()
        self.body.calibration.sort(key=lambda table: -np.dtype(table.type).itemsize)
        return self.body

    def length(self, position: int) -> int:
        node = self.nodes[position]
        return self.nodes[node.args[0]].size if node.op in REDUCTIONS else node.size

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
            if run and (
                waits or (self.length(position), node.section) != (self.length(run[0]), self.nodes[run[0]].section)
            ):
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
                lines.append(f"{self.syntax.type(node.type)} {names[i]}[{node.size}];")
                self.stored[i] = self.array_elements(names[i], node.type, node.size)
            else:
                self.stored[i] = [Expression(names[i], node.type)]
                if loop:
                    start = self.syntax.false if node.type == "bool" else _start(node).text
                    lines.append(f"{self.syntax.type(node.type)} {names[i]} = {start};")
        if not loop:
            for index in range(length):
                operands = {arg: (each := self.elements(arg))[index % len(each)] for arg, _ in outer}
                lines += self.statements(run, names, operands, index)
            return
        operands = {arg: self.in_loop(arg, reader) or self.copied(arg) for arg, reader in outer}
        lines.append(f"for ({self.syntax.type('int32')} i = 0; i < {length}; i++) {{")
        lines += [f"    {line}" for line in self.statements(run, names, operands, None)]
        lines.append("}")

    def copied(self, position: int) -> Expression:
        """Element i of a local copy of an irregular vector."""
        node = self.nodes[position]
        name = self.fresh(node.name or f"t{position}")
        self.body.lines.append(f"{self.syntax.type(node.type)} {name}[{node.size}];")
        self.assign(name, node.type, self.elements(position))
        return Expression(f"{name}[i]", node.type)

    def statements(
        self, run: list[int], names: dict[int, str], known: dict[int, Expression], index: int | None
    ) -> Iterator[str]:
        """One element of a run: number `index`, or i in a loop."""
        syntax, place = self.syntax, "i" if index is None else index
        for position in run:
            node, name = self.nodes[position], names[position]
            operands, type = [known[arg] for arg in self.varying_args(node)], syntax.type(node.type)
            local = name if index is None or node.size == 1 else f"{name}_e{index}"
            if node.op in REDUCTIONS:
                if index == 0:
                    yield f"{type} {name} = {syntax.cast(operands[0], node.type).text};"
                else:
                    total = syntax.apply(_COMBINE[node.op], node.type, [self.stored[position][0], *operands])
                    yield f"{name} = {syntax.cast(total, node.type).text};"
                continue
            if node.op == "affine":
                value = Expression(f"{local}_sum", widest([node.type, *(self.nodes[arg].type for arg in node.args)]))
                value = value._replace(type="int32") if value.type == "int16" else value
                yield f"{syntax.type(value.type)} {value.text} = {syntax.cast(operands[0], value.type).text};"
                for weight, x in zip(self.weights(node.args[0], index), self.elements(node.args[2]), strict=True):
                    yield f"{value.text} += {syntax.apply('multiply', value.type, [weight, x]).text};"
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
            elif position in self.stored or node.name or len(self.readers[position]) > 1 or len(value.text) > 72:
                yield f"const {type} {local} = {syntax.cast(value, node.type).text};"
                value = Expression(local, node.type)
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


def _start(reduction: Node) -> Expression:
    lowest = (np.iinfo if reduction.type.startswith("int") else np.finfo)(reduction.type).min
    return literal(lowest if reduction.op == "max" else 0, reduction.type)
