"""Find the header and the first line of data in the first rows of a text table or a sheet."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from lmssn_train.data import units
from lmssn_train.data.formats import clock_names
from lmssn_train.data.formats.cells import is_missing, is_number
from lmssn_train.data.source import Column

Cells = Sequence[object]
Row = tuple[int, Cells]  # the line number, from 1, and the cells
# A cell such as #DIV/0! is a spreadsheet's error and starts no comment.
COMMENT = re.compile(r"\s*(?:#(?!N/A|NV|[A-Z/0]+[!?]|#+$)|%|//)+\s*")
_UNIT_KEY = re.compile(r"(?i).*(?:unit|einheit).*")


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
        above = [(line, _uncommented(cells)) for line, cells in sample[:start]]
        comments = {line for line, cells in sample[:start] if is_comment(cells)}
        fitting = [(line, cells) for line, cells in above if line not in comments and self._is_names(cells)]
        if not fitting or all(self._unit_share(cells) for _, cells in fitting):
            commented = [row for row in above if row[0] in comments and len(row[1]) == self.width]
            fitting = sorted([*fitting, *(row for row in commented if self._is_names(row[1]))], key=lambda row: row[0])
        if not fitting:
            damaged = [line for line, cells in above if line not in comments and self._is_damaged(cells)]
            return Header(min([*damaged, sample[start][0]]))
        block = self._last_block(fitting, above)
        unit_row = self._unit_row(block, above)
        named = [row for row in block if unit_row is None or row[0] != unit_row[0]] or block
        # Of equally good rows, a logger that writes units puts the names first; otherwise the first is a title.
        names = max(named if unit_row else reversed(named), key=lambda row: self._merit_as_names(row[1]))
        last = max(block[-1][0], unit_row[0] if unit_row else 0)
        others = [cells for line, cells in named if line != names[0]]
        return Header(last + 1, names[1], unit_row[1] if unit_row and unit_row[0] != names[0] else (), others)

    def header_at(self, rows: Sequence[Row]) -> Header:
        """The first of these rows has the names. Further rows of text before the data belong to the header."""
        below = [
            row for row in rows[1 : self._start_of_data(rows)] if self._is_names(row[1]) or self._unit_share(row[1])
        ]
        unit_row = max(below, key=lambda row: self._unit_share(row[1]), default=None)
        stated = unit_row[1] if unit_row and self._unit_share(unit_row[1]) else ()
        return Header(max(line for line, _ in [rows[0], *below]) + 1, _uncommented(rows[0][1]), stated)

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

        rows = [cells for _, cells in sample]
        start = next((i for i, cells in enumerate(rows) if is_data(cells, clean=True)), len(rows) - 1)
        while start and is_data(rows[start - 1], clean=False):
            start -= 1
        first_dashes = start
        while first_dashes and all(map(is_missing, rows[first_dashes - 1])):
            first_dashes -= 1
        return first_dashes if start - first_dashes > 1 else start  # a single row of dashes stands for units

    def _is_damaged(self, cells: Cells) -> bool:
        return self._count(cells)[0] > 0 and len(cells) == self.width > 2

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

    def _unit_row(self, block: Sequence[Row], above: Sequence[Row]) -> Row | None:
        """Next to the names, or further up after a word that says so."""
        near = [row for row in above if row[0] >= block[0][0] - 1 and len(row[1]) >= self.width - 1]
        near = [row for row in near if self._unit_share(row[1]) and (len(block) > 1 or row[0] != block[0][0])]
        near = [row for row in near if row[0] >= block[0][0] or self._unit_share(row[1]) > 0.5]
        if near:
            return max(reversed(near), key=lambda row: self._unit_share(row[1]))
        for row in block:  # unknown units, but for that of the time
            is_under_time = any(clock_names.names_the_time(Column.parse(str(cells[0]))) for _, cells in block)
            if is_under_time and units.seconds_per(units.unbracketed(str(row[1][0]))):
                return row
        keyed = [(line, ["", *cells[1:]]) for line, cells in above if _UNIT_KEY.fullmatch(str(cells[0]))]
        return next((row for row in keyed if len(row[1]) >= self.width and row[0] != block[-1][0]), None)

    def _last_block(self, fitting: Sequence[Row], above: Sequence[Row]) -> list[Row]:
        """The last fitting rows that no blank line parts, nor more than one other row. Units alone are no header."""
        lines = {line for line, _ in above}
        block = [fitting[-1]]
        for row in reversed(fitting[:-1]):
            between = range(row[0] + 1, block[0][0])
            has_names = any(
                self._unit_share(cells) < 1 or any(Column.parse(str(cell)).unit for cell in cells) for _, cells in block
            )
            if has_names and (len(between) > 1 or not lines.issuperset(between)):
                break
            block.insert(0, row)
        return block


def _uncommented(cells: Cells) -> Cells:
    """The cells of a header that is written as a comment, as in `# speed load`."""
    if not is_comment(cells):
        return cells
    return [COMMENT.sub("", str(cells[0]), count=1), *cells[1:]]
