"""A run of operations in C.

They share a loop, and their intermediate results never reach memory. Short or irregular vectors are written out.
"""

from collections.abc import Iterator

import numpy as np

from lmssn_codegen.backends.c_maps import Maps
from lmssn_codegen.backends.c_schedule import VIEWS, Run, varying_args
from lmssn_codegen.backends.c_storage import Storage, format_of, pieces
from lmssn_codegen.backends.c_syntax import Expression, block, in_register, literal
from lmssn_codegen.ir.operations import MAPS, REDUCTIONS, Op
from lmssn_codegen.ir.program import Node

_SHORTEST_LOOP = 4
_LONGEST_WRITTEN_OUT = 32
_LONGEST_EXPRESSION = 72
_COMBINE: dict[Op, Op] = {"sum": "add", "any": "either", "max": "max"}

Use = tuple[int, int]  # a value from outside a run, and the node that reads it


class Loops:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.nodes = storage.nodes
        self.schedule = storage.schedule
        self.syntax = storage.syntax
        self.maps = Maps(storage)

    def declare(self, position: int) -> list[str]:
        """Nothing if the value has its place already."""
        if position in self.storage.held:
            return []
        return self.storage.declare(position, packed=self.maps.wants_packed(position))

    def write(self, run: Run) -> list[str]:
        if self.nodes[run[0]].op == "apportion":
            return self._apportion(run[0])
        storage, length = self.storage, self.schedule.length(run[0])
        lines = [line for position in run if self.nodes[position].op in MAPS for line in self.maps.prepare(position)]
        outer = [(arg, by) for by in run for arg in varying_args(self.nodes[by]) if arg not in run]
        if length == 1:
            return lines + list(self._statements(run, {use: storage.elements(use[0])[0] for use in outer}, 0))
        for position in filter(self.schedule.outlives_its_run, run):
            lines += self.declare(position)
        views = {arg: by for arg, by in outer if self.nodes[arg].op in VIEWS}
        irregular = [arg for arg, by in views.items() if not storage.in_loop(arg, by)]
        heavy = any(self.nodes[position].op in (*MAPS, "lookup", "interpolate") for position in run)
        if not heavy and length <= (_LONGEST_WRITTEN_OUT if irregular else _SHORTEST_LOOP - 1):
            return lines + self._written_out(run, outer, length)

        for position in run:
            if self.nodes[position].op in REDUCTIONS:
                lines.append(f"{storage.held[position][0].text} = {self._start(self.nodes[position])};")
        spans = self._spans(irregular, length)
        for arg in irregular:
            if not all(storage.in_loop(arg, views[arg], span) for span in spans):
                lines += storage.copy(arg)
        for span in spans:
            operands = {use: element for use in outer if (element := storage.in_loop(*use, span))}
            with storage.names.block():
                statements = list(self._statements(run, operands, None))
            lines += self.syntax.loop(span, statements, size=sum(map(self._size, run)))
        return lines

    def _written_out(self, run: Run, outer: list[Use], length: int) -> list[str]:
        vectors = {use: self.storage.elements(use[0]) for use in outer}
        known = (self.storage.tables.rows[position] for position in (*run, *(arg for arg, _ in outer)))
        rows = next((each for each in known if len(each) == length), [f"element {i}" for i in range(length)])
        lines = []
        for index in range(length):
            operands = {use: vector[index % len(vector)] for use, vector in vectors.items()}
            with self.storage.names.block():
                statements = list(self._statements(run, operands, index))
            if len(statements) == 1:
                lines += statements if rows[index].startswith("element") else [f"{statements[0]} /* {rows[index]} */"]
            else:
                lines += block(f"{{ /* {rows[index]} */", statements)
        return lines

    def _size(self, position: int) -> int:
        """Roughly, the instructions for one element."""
        node = self.nodes[position]
        size = {"interpolate": 8, "clamp": 4}.get(node.op, 1 if node.type.startswith("float") else 2)
        if node.op in MAPS:
            size += self.nodes[node.args[2]].size * (3 if node.op == "squares" else 1)
        return size * (3 if node.type == "int64" else 1)

    def _spans(self, views: list[int], length: int) -> list[range]:
        """Where views join a few long pieces, each piece gets a loop of its own."""
        rows = list(zip(*map(self.storage.elements, views), strict=True))
        parts = pieces(rows, lambda row, following: all(map(Expression.precedes, row, following)))
        return parts if views and len(parts) * 2 * _SHORTEST_LOOP <= length else [range(length)]

    def _start(self, reduction: Node) -> str:
        if reduction.op == "any":
            return self.syntax.false
        if reduction.op == "sum":
            return literal(0, reduction.type).text
        integer = reduction.type.startswith("int")
        return literal(
            np.iinfo(reduction.type).min if integer else float(np.finfo(reduction.type).min), reduction.type
        ).text

    def _statements(self, run: Run, outer: dict[Use, Expression], index: int | None) -> Iterator[str]:
        """One element of a run: number `index`, or i in a loop."""
        syntax, held = self.syntax, self.storage.held
        known: dict[int, Expression] = {}
        for position in run:
            node = self.nodes[position]
            operands = [known.get(arg) or outer[arg, position] for arg in varying_args(node)]
            if node.op in MAPS:
                lines, value = self.maps.row(position, operands[0] if operands else None, index)
                yield from lines
            elif node.op in REDUCTIONS and index != 0:
                value = syntax.apply(_COMBINE[node.op], in_register(node.type), [held[position][0], *operands])
            else:
                value = operands[0] if node.op in REDUCTIONS else self._value(position, operands)
            if position in held:
                target = held[position][0]
                if node.size > 1:
                    target = target.walking() if index is None else held[position][index]
                stored = syntax.cast(value, target.type).text
                if position in self.storage.packed and value.type != target.type:
                    stored = f"(lmssn_operand_t){value.bracketed}"
                yield f"{target.text} = {stored};"
                value = target
            elif self._needs_a_name(position, value):
                value = syntax.cast(value, in_register(node.type))
                name = self.storage.name(position, value.type)
                note = f" /* {text} */" if (text := format_of(node)) else ""
                yield f"const {syntax.type(value.type)} {name} = {value.text};{note}"
                value = Expression(name, value.type)
                if self.schedule.outlives_its_run(position):
                    held[position] = [value]
            known[position] = value

    def _value(self, position: int, operands: list[Expression]) -> Expression:
        node, syntax = self.nodes[position], self.syntax
        if node.op not in ("lookup", "interpolate"):
            return syntax.apply(node.op, node.type, operands)
        table = self.storage.tables.array(node.args[0], position)
        place = syntax.cast(operands[0], "int32")
        if node.op == "interpolate":
            bits, first = node.value
            return Expression(f"lmssn_interpolate({table}, {place.text}, {bits}, {first})", "int32")
        column, first = node.value
        row = syntax.apply("add", "int32", [place, literal(-first, "int32")])
        return Expression(f"{table}[{row.text}][{column}]", self.nodes[node.args[0]].type)

    def _needs_a_name(self, position: int, value: Expression) -> bool:
        schedule = self.schedule
        if self.nodes[position].name or schedule.outlives_its_run(position):
            return True
        if value.text.isidentifier():
            return False
        if schedule.is_repeated(position) or schedule.is_overtaken(position):
            return True
        reader = self.nodes[schedule.readers[position][0]]
        # MISRA forbids casting a compound expression to a wider type.
        widened = value.type == "int32" and "int64" in (reader.type, *(self.nodes[arg].type for arg in reader.args))
        chosen = reader.op == "select" and value.type != "bool"
        if value.compound and (widened or chosen):
            return True
        is_rounding = value.op == "add" and reader.op == "shift_right"
        return len(value.text) > _LONGEST_EXPRESSION and not is_rounding

    def _apportion(self, position: int) -> list[str]:
        node, storage, syntax = self.nodes[position], self.storage, self.syntax
        shares, whole = node.args
        lines = [] if storage.in_loop(shares, position) else storage.copy(shares)
        lines += self.declare(position)
        share = storage.in_loop(shares, position)
        assert share is not None
        [one] = storage.elements(whole)
        parts = storage.held[position][0].array
        moves = storage.tables.add_moves(position)
        with storage.names.block():
            part, moved = (Expression(storage.names.local(name), one.type) for name in ("part", "moved"))
        source = Expression(f"{parts}[{moves}[i][0]]", node.type)
        product = syntax.apply("multiply", one.type, [part, share])
        if node.type.startswith("int"):
            bits = int(self.nodes[whole].value[0]).bit_length() - 1
            product = syntax.apply("shift_right", one.type, [product, literal(bits, "int32")])
        rest = syntax.apply("subtract", one.type, [part, moved])
        lines += [f"{parts}[{root}] = {one.text};" for root in np.setdiff1d(range(node.size), node.value[:, 1])]
        statements = [
            f"const {syntax.type(one.type)} {part.text} = {syntax.cast(source, one.type).text};",
            f"const {syntax.type(one.type)} {moved.text} = {product.text};",
            f"{parts}[{moves}[i][1]] = {syntax.cast(moved, node.type).text};",
            f"{source.text} = {syntax.cast(rest, node.type).text};",
        ]
        return lines + syntax.loop(range(len(node.value)), statements, size=8)
