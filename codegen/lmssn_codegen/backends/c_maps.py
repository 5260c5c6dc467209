"""One row of an affine map, or of a sum of squares, in C."""

from lmssn_codegen.backends.c_schedule import RESULT
from lmssn_codegen.backends.c_storage import Storage
from lmssn_codegen.backends.c_syntax import Expression, array_elements, literal
from lmssn_codegen.ir.operations import MAPS
from lmssn_codegen.ir.program import Type, widest

_FEWEST_COLUMNS = 4  # for a loop or a function of the runtime
_FEWEST_WEIGHTS = 12  # that pay for a copy of the operands


class Maps:
    def __init__(self, storage: Storage) -> None:
        self.storage = storage
        self.nodes = storage.nodes
        self.syntax = storage.syntax
        self.tables = storage.tables

    def sum_type(self, position: int) -> Type:
        node = self.nodes[position]
        types = [node.type, *(self.nodes[arg].type for arg in node.args)]
        return widest([*types, "int32"]) if node.type.startswith("int") else node.type

    def _has_function(self, position: int) -> bool:
        """The runtime's functions take floats, or 16-bit factors, that are not volatile."""
        weights, _, x = self.nodes[position].args
        table = self.nodes[weights].value
        if self.tables.is_calibrated(weights) or table.shape[1] < _FEWEST_COLUMNS or table.size < _FEWEST_WEIGHTS:
            return False
        types = self.sum_type(position), self.nodes[weights].type, self.nodes[x].type
        return types == ("int32", "int16", "int16") or types[0].startswith("float")

    def _goes_to_function(self, x: int) -> bool:
        readers = [reader for reader in self.storage.schedule.readers[x] if reader != RESULT]
        maps = [reader for reader in readers if self.nodes[reader].op in MAPS and self.nodes[reader].args[2] == x]
        return any(map(self._has_function, maps))

    def wants_packed(self, x: int) -> bool:
        """Whether a function of the runtime takes this vector of integers."""
        return self.nodes[x].type == "int16" and self._goes_to_function(x)

    def will_copy(self, x: int) -> bool:
        """Whether it is a view that has no array yet, and surely needs one."""
        node = self.nodes[x]
        if node.op != "gather" or x in self.storage.held:
            return False
        return self.wants_packed(x) or (len(node.args) > 1 and self._goes_to_function(x))

    def prepare(self, position: int) -> list[str]:
        """Bring the operands together, where the map needs that."""
        storage = self.storage
        x = self.nodes[position].args[2]
        if x in storage.reserved:
            return storage.copy(x)
        if not self._has_function(position):
            return []
        if self.wants_packed(x):
            return [] if x in storage.packed else storage.copy(x, packed=True)
        return [] if storage.is_contiguous(x) else storage.copy(x)

    def row(self, position: int, offset: Expression | None, row: int | None) -> tuple[list[str], Expression]:
        """The statements for row number `row`, or i, and its value. A sum of squares has no `offset`."""
        if self._has_function(position):
            return [], self._call(position, offset, "i" if row is None else str(row))
        node, syntax = self.nodes[position], self.syntax
        type = self.sum_type(position)
        total = Expression(self.storage.names.local(f"{node.name or node.label}_so_far"), type)
        start = literal(0, type) if offset is None else syntax.cast(offset, type)
        lines = [f"{syntax.type(type)} {total.text} = {start.text};"]
        tables = node.args[:2] if node.op == "squares" else node.args[:1]
        vectors = [self.storage.elements(node.args[2]), *(self._cells(table, position, row) for table in tables)]
        if len(vectors[0]) >= _FEWEST_COLUMNS and self.storage.is_contiguous(node.args[2]):
            term = self._term(position, total, *(vector[0].walking(counter="j") for vector in vectors))
            return lines + syntax.loop(range(len(vectors[0])), [term], "j", size=3), total
        return lines + [self._term(position, total, *column) for column in zip(*vectors, strict=True)], total

    def _call(self, position: int, offset: Expression | None, row: str) -> Expression:
        node = self.nodes[position]
        weights, offsets, x = node.args
        type = self.sum_type(position)
        packed = x in self.storage.packed
        count = self.nodes[x].size + (self.nodes[x].size % 2 if packed else 0)
        first = self.storage.elements(x)[0]
        operands = f"&{first.text}" if first.index else first.array
        factors = f"{self.tables.array(weights, position, packed=packed)}[{row}]"
        if offset is not None:
            start = self.syntax.cast(offset, type).text
            return Expression(f"lmssn_add_products({start}, {factors}, {operands}, {count})", type)
        starts = f"{self.tables.array(offsets, position, packed=packed)}[{row}]"
        return Expression(f"lmssn_sum_of_squares({factors}, {starts}, {operands}, {count})", type)

    def _cells(self, table: int, position: int, row: int | None) -> list[Expression]:
        node = self.nodes[table]
        columns = node.value.shape[1]
        if row is not None and columns < _FEWEST_COLUMNS and not self.tables.is_calibrated(table):
            return [literal(value, node.type) for value in node.value[row]]
        return array_elements(
            f"{self.tables.array(table, position)}[{'i' if row is None else row}]", node.type, columns
        )

    def _term(
        self, position: int, total: Expression, x: Expression, weight: Expression, offset: Expression | None = None
    ) -> str:
        syntax, type = self.syntax, total.type
        term = syntax.apply("multiply", type, [weight, x])
        if offset is None:
            return f"{total.text} = {syntax.apply('add', type, [total, term]).text};"
        term = syntax.apply("add", type, [offset, term])
        if type.startswith("float"):
            return f"{total.text} += lmssn_square({term.text});"
        term = syntax.apply("shift_right", type, [term, literal(self.nodes[position].value[0], "int32")])
        return f"{total.text} += lmssn_square_{type}({term.text});"
