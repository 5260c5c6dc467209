"""The constants of a C function: literals, tables and members of the calibration block."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_names import Names
from lmssn_codegen.backends.c_syntax import Expression, array_elements, comment, initialiser, literal
from lmssn_codegen.ir.naming import row_labels
from lmssn_codegen.ir.operations import MAPS, Op
from lmssn_codegen.ir.program import Program

# What the constant operands of an operation are called, by their place.
_ROLES: dict[Op, tuple[str, ...]] = {
    "add": ("addend", "addend"),
    "subtract": ("minuend", "subtrahend"),
    "multiply": ("factor", "factor"),
    "divide": ("dividend", "divisor"),
    "shift_right": ("", "shift"),
    "low_bits": ("", "bits"),
    "less": ("threshold", "threshold"),
    "select": ("", "if_true", "if_false"),
    "clamp": ("", "min", "max"),
}


@dataclass(frozen=True)
class Table:
    name: str
    type: str
    values: Array
    node: int  # its position in its program
    rows: Sequence[str] = ()  # a comment on each
    note: str = ""  # a comment on all of it
    packed: bool = False  # it is aligned, and its rows are padded to an even length

    @property
    def initialiser(self) -> str:
        return initialiser(self.values, self.type, self.rows)


class Tables:
    def __init__(self, program: Program, names: Names, block: str, calibration: list[Table] | None) -> None:
        """With a list for the `calibration`, the model's constants become members of the struct `block`."""
        self.tables: list[Table] = []
        self.rows = [tuple(map(comment, labels)) for labels in row_labels(program)]
        self._nodes = program.nodes
        self._names = names
        self._block = block
        self._calibration = calibration
        self._members = Names(table.name for table in calibration or ())
        self._arrays: dict[tuple[int, int | None, bool], str] = {}

    def is_calibrated(self, position: int) -> bool:
        return self._calibration is not None and bool(self._nodes[position].name)

    def elements(self, position: int) -> list[Expression]:
        """Of a constant vector, or of the initial value of a state."""
        node = self._nodes[position]
        if self.is_calibrated(position):
            return array_elements(self.array(position, position), node.type, node.size)
        return [
            literal(value, node.type, text) for value, text in zip(node.value, self._meanings(position), strict=True)
        ]

    def array(self, position: int, reader: int, *, packed: bool = False) -> str:
        """The array that holds a constant. One without a name is called after what its reader makes of it."""
        node = self._nodes[position]
        key = position, None if node.name or node.label else reader, packed
        if key not in self._arrays:
            self._arrays[key] = self._added(position, reader, packed)
        return self._arrays[key]

    def add_moves(self, position: int) -> str:
        """The table of an apportioning."""
        node = self._nodes[position]
        rows = self.rows[position]
        texts = [f"from {rows[part]} to {rows[new]}" for part, new in node.value] if rows else []
        name = self._names.throughout(f"{node.name or node.label}_moves")
        self.tables.append(Table(name, _storage("int16", node.value), node.value, position, texts))
        return name

    def _added(self, position: int, reader: int, packed: bool) -> str:
        node, by = self._nodes[position], self._nodes[reader]
        rows = self._row_comments(position, reader)
        columns = self.rows[by.args[2]] if by.op in MAPS and node.value.ndim == 2 else ()
        note = f"Columns: {', '.join(columns)}" if columns else ""
        if self._calibration is not None and node.name:
            name = self._members.local(f"initial_{node.name}" if node.op == "state" else node.name)
            self._calibration.append(Table(name, node.type, node.value, position, rows, note))
            return f"{self._block}.{name}"
        values = np.pad(node.value, [(0, 0), (0, node.value.shape[1] % 2)]) if packed else node.value
        type = node.type if node.name or node.label else _storage(node.type, values)
        type = "uint16" if by.op == "interpolate" else type
        name = self._names.throughout(
            node.name or node.label or f"{by.name or by.label}_{self._role(position, reader)}"
        )
        self.tables.append(Table(name, type, values, position, rows, note, packed))
        return name

    def _role(self, position: int, reader: int) -> str:
        by = self._nodes[reader]
        roles = _ROLES.get(by.op, ())
        return (roles[by.args.index(position)] if roles else "") or "constant"

    def _row_comments(self, position: int, reader: int) -> list[str]:
        node = self._nodes[position]
        if node.label:
            return []
        labels = self.rows[position] or self.rows[reader]
        labels = labels if len(labels) == node.size else ("",) * node.size
        texts = [": ".join(filter(None, parts)) for parts in zip(labels, self._meanings(position), strict=True)]
        return texts if all(texts) else []

    def _meanings(self, position: int) -> list[str]:
        """The real value of each element, where the raw one does not show it."""
        node = self._nodes[position]
        if node.scale is None or node.value.ndim > 1 or np.array_equal(node.real(node.value), node.value):
            return [""] * node.size
        pairs = zip(node.real(node.value.astype(float)), node.units or [""] * node.size, strict=True)
        return [comment(f"{value:.6g} {unit}".strip()) for value, unit in pairs]


def _storage(type: str, values: Array) -> str:
    """Shift counts and positions take a byte each."""
    return "int8" if type == "int16" and np.abs(values).max() < 128 else type
