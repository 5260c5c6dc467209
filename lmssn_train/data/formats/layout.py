"""Find the header and the first line of data in the first rows of a text table or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import NamedTuple

from lmssn_train.data import units
from lmssn_train.data.formats import clock_names
from lmssn_train.data.formats.cells import is_missing, is_number
from lmssn_train.data.source import Column

Cells = Sequence[object]
# A cell such as #DIV/0! is a spreadsheet's error and starts no comment.
COMMENT = re.compile(r"\s*(?:#(?!N/A|NV|[A-Z/0]+[!?]|#+$)|%|//)+\s*")
_UNIT_KEY = re.compile(r"(?i).*(?:unit|einheit).*")


class Row(NamedTuple):
    line: int  # from 1
    cells: Cells


def is_filled(cell: object) -> bool:
    return bool(str(cell).strip())


def is_comment(cells: Cells) -> bool:
    """A first cell that is a percent sign and nothing else is a unit."""
    return bool(COMMENT.match(str(cells[0]))) and not (cells[0] == "%" and len(cells) > 1)


@dataclass(frozen=True)
class Header:
    first_line: int  # of the data
    names: Cells = ()
    units: Cells = ()
    others: Sequence[Cells] = ()  # further rows with a text for each column, such as its source


class Layout:
    """What the rows of numbers in a sample have in common, and which rows differ from them."""

    def __init__(self, numbered: Sequence[Cells]) -> None:
        typical = numbered[len(numbered) // 2 :]
        self.width = Counter(map(len, typical)).most_common(1)[0][0]
        self.numeric: set[int] = set()
        self.blank: set[int] = set()
        for i, cells in enumerate(zip_longest(*typical, fillvalue="")):
            known = [cell for cell in cells if not is_missing(cell)]
            if not known:
                self.blank.add(i)
            elif 2 * sum(map(is_number, known)) > len(known):
                self.numeric.add(i)

    def header(self, sample: Sequence[Row]) -> Header:
        start = self._start_of_data(sample)
        block = self._header_rows(sample[:start])
        if not block:
            damaged = [row.line for row in sample[:start] if self._is_damaged(row.cells)]
            return Header(min([*damaged, sample[start].line]))
        unit_row = self._unit_row(block, [_uncommented(row) for row in sample[:start]])
        candidates = [row for row in block if row != unit_row]
        # Of equally good rows, a logger that writes units puts the names first; otherwise the first is a title.
        names = max(candidates if unit_row else reversed(candidates), key=lambda row: self._merit_as_names(row.cells))
        others = [row.cells for row in candidates if row != names]
        if unit_row is None:
            return Header(block[-1].line + 1, names.cells, (), others)
        return Header(max(block[-1].line, unit_row.line) + 1, names.cells, unit_row.cells, others)

    def header_at(self, rows: Sequence[Row]) -> Header:
        """The first of these rows has the names. Further rows of text before the data belong to the header."""
        before_data = rows[1 : self._start_of_data(rows)]
        below = [row for row in before_data if self._is_names(row.cells) or self._unit_share(row.cells)]
        stated = [row.cells for row in below if self._unit_share(row.cells)]
        last = below[-1] if below else rows[0]
        return Header(last.line + 1, _uncommented(rows[0]).cells, max(stated, key=self._unit_share, default=()))

    def _header_rows(self, above: Sequence[Row]) -> list[Row]:
        """The last rows with a text for each column that no blank line parts, nor more than one other row.

        Comments count only where nothing else has names.
        """
        fitting = [row for row in above if not is_comment(row.cells) and self._is_names(row.cells)]
        if all(self._unit_share(row.cells) for row in fitting):
            comments = [_uncommented(row) for row in above if is_comment(row.cells) and len(row.cells) == self.width]
            fitting += [row for row in comments if self._is_names(row.cells)]
        lines = {row.line for row in above}
        block: list[Row] = []
        for row in sorted(fitting, key=lambda row: row.line, reverse=True):
            if not all(self._is_only_units(each.cells) for each in block):
                between = range(row.line + 1, block[0].line)
                if len(between) > 1 or not lines.issuperset(between):
                    break
            block.insert(0, row)
        return block

    def _count(self, cells: Cells) -> tuple[int, int]:
        """The numbers and the texts in the columns that hold no text in the data."""
        own = [cell for i, cell in enumerate(cells) if (i in self.numeric or i in self.blank) and not is_missing(cell)]
        numbers = sum(map(is_number, own))
        return numbers, len(own) - numbers

    def _start_of_data(self, sample: Sequence[Row]) -> int:
        """The first row of nothing but numbers, or the rows right before it that have mostly numbers, or dashes."""

        def is_data(cells: Cells, *, clean: bool) -> bool:
            numbers, texts = self._count(cells)
            if is_comment(cells) or len(cells) <= max(self.numeric, default=0) or (clean and texts):
                return False
            return numbers > texts and not self._unit_share(cells)

        rows = [row.cells for row in sample]
        start = next((i for i, cells in enumerate(rows) if is_data(cells, clean=True)), len(rows) - 1)
        while start and is_data(rows[start - 1], clean=False):
            start -= 1
        first_dashes = start
        while first_dashes and all(map(is_missing, rows[first_dashes - 1])):
            first_dashes -= 1
        return first_dashes if start - first_dashes > 1 else start  # a single row of dashes stands for units

    def _is_damaged(self, cells: Cells) -> bool:
        return not is_comment(cells) and self._count(cells)[0] > 0 and len(cells) == self.width > 2

    def _is_names(self, cells: Cells) -> bool:
        named = {i for i, cell in enumerate(cells) if re.search(r"[^\s=*_-]", str(cell)) and not is_number(cell)}
        unnamed = self.numeric - named - {0}
        return (
            3 * len(unnamed) < len(self.numeric)
            and len(named) > self._count(cells)[0]
            and len(named) >= min(2, self.width)
        )

    def _merit_as_names(self, cells: Cells) -> tuple[bool, int, bool]:
        """A row of sources or types repeats itself, and does not call a column the time."""
        texts = [str(cell).strip() for cell in cells[: self.width] if is_filled(cell)]
        columns = [Column.parse(text) for text in texts]
        clocks = [clock_names.names_the_time(column) or clock_names.suggests_time(column, "") for column in columns]
        return not texts[0].endswith(":"), len(set(texts)) + max(0, sum(clocks) - 1), any(clocks)

    def _unit_share(self, cells: Cells) -> float:
        """0 for a row that is not one of units."""
        texts = [str(cell) for cell in cells if is_filled(cell) and str(cell).strip() not in ("1", "1.0")]
        if not texts or any(map(is_number, texts)) or clock_names.names_the_time(Column.parse(texts[0])):
            return 0
        share = sum(map(units.looks_like_unit, texts)) / len(texts)
        return share if share >= 0.5 else 0

    def _is_only_units(self, cells: Cells) -> bool:
        return self._unit_share(cells) == 1 and not any(Column.parse(str(cell)).unit for cell in cells)

    def _unit_row(self, block: Sequence[Row], above: Sequence[Row]) -> Row | None:
        """Next to the names; or known by the unit of the time alone; or further up, after a word that says so."""
        first = block[0].line
        others = [row for row in above if [row] != block and len(row.cells) >= self.width - 1]
        near = [row for row in others if row.line >= first and self._unit_share(row.cells)]
        near += [row for row in others if row.line == first - 1 and self._unit_share(row.cells) > 0.5]
        if near:
            return max(near, key=lambda row: (self._unit_share(row.cells), row.line))
        first_cells = [str(row.cells[0]) for row in block]
        if any(clock_names.names_the_time(Column.parse(cell)) for cell in first_cells):
            for row, cell in zip(block, first_cells, strict=True):
                if units.seconds_per(units.unbracketed(cell)):
                    return row
        for row in others:
            if row not in block and _UNIT_KEY.fullmatch(str(row.cells[0])) and len(row.cells) >= self.width:
                return Row(row.line, ["", *row.cells[1:]])
        return None


def _uncommented(row: Row) -> Row:
    """A header may be written as a comment, as in `# speed load`."""
    if not is_comment(row.cells):
        return row
    return Row(row.line, [COMMENT.sub("", str(row.cells[0]), count=1), *row.cells[1:]])
