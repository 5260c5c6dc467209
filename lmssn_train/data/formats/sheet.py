"""Rows of cells, from text or a spreadsheet."""

import re
from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.formats.cells import decimal_mark, is_missing, is_number
from lmssn_train.data.formats.clock_names import stated_step
from lmssn_train.data.formats.layout import Cells, Header, Layout, Row, is_comment, is_filled
from lmssn_train.data.formats.table import HEAD_ROWS, Table
from lmssn_train.data.source import Column, ReadOptions

_SAMPLE_CELLS = 100_000  # a wide table shows its layout in fewer rows,
_FEWEST_ROWS = 8  # but not in fewer than these


class Sheet(Table):
    line_word = "line"

    @abstractmethod
    def all_rows(self) -> Iterator[Row]: ...

    def rows(self) -> Iterator[Row]:
        return (row for row in self.all_rows() if any(map(is_filled, row.cells)))

    def survey(self, label: str, options: ReadOptions) -> None:
        """Work out the layout from the first rows."""
        self.label = label
        self.options = options
        sample = self._sample()
        after_header = [cells for line, cells in sample if line > (options.header_line or 0)]
        numbered = [cells for cells in after_header if not is_comment(cells) and any(map(is_number, cells))]
        if not numbered:
            raise InputError(f"{label} holds no rows of numbers")
        layout = Layout(numbered)
        self._header = header = self._find_header(layout, sample)
        self.width = layout.width
        self.first_line = header.first_line
        self.has_header = bool(header.names)
        self._numeric = layout.numeric
        self._head = [cells for line, cells in sample if line >= self.first_line and not self.is_remark(cells)]
        if not self._head:
            raise InputError(f"{label} holds no rows of numbers")
        self.first_line = next(line for line, cells in sample if cells is self._head[0])
        self.decimal = options.decimal or decimal_mark((cell for cells in self._head for cell in cells), label)
        self.step = stated_step("\t".join(map(str, cells)) for line, cells in sample if line < self.first_line)
        filled = [header.names] if self.has_header else self._head
        used = max(i + 1 for cells in filled for i, cell in enumerate(cells) if is_filled(cell))
        self.columns = [self._column(i) for i in range(used)]
        self._numeric |= {i for i, cell in enumerate(self._head[0][:used]) if is_number(cell)}
        self._blank = sorted(i for i in layout.blank - self._numeric if i < used)

    def _sample(self) -> list[Row]:
        sample: list[Row] = []
        cells = 0
        for row in islice(self.rows(), HEAD_ROWS):
            limits.check(f"columns in {self.label}", len(row.cells), limits.COLUMNS)
            sample.append(row)
            cells += len(row.cells)
            if cells > max(_SAMPLE_CELLS, _FEWEST_ROWS * len(row.cells)):
                break
        return sample

    def _find_header(self, layout: Layout, sample: list[Row]) -> Header:
        chosen = self.options.header_line
        if chosen is None:
            return layout.header(sample)
        rows = [row for row in sample if row.line >= chosen]
        if rows[0].line != chosen:
            raise InputError(f"{self.label}: {self.line_word} {chosen} is empty, so it is no header")
        return layout.header_at(rows)

    def _column(self, index: int) -> Column:
        name, unit, *others = (
            _cell(row, index) for row in (self._header.names, self._header.units, *self._header.others)
        )
        aliases = tuple(str(text).strip() for text in others if is_filled(text))
        return Column.parse(str(name).strip() or str(index + 1), str(unit), aliases)

    def is_remark(self, cells: Cells) -> bool:
        """A line between the rows: a comment, a marker such as `MARK 001`, a ruler, or the header again."""
        if is_comment(cells):
            return True
        is_stamped_marker = len(cells) == 2 < self.width and re.search(r"[^\W\d]{3}", str(cells[1]))
        if self.width < 2 or any(map(is_number, cells[1:] if is_stamped_marker else cells)):
            return False
        texts = [cell for cell in cells if not is_missing(cell)]
        if not texts:
            return False
        is_alone = len(texts) == 1 and texts[0] is cells[0] and 0 in self._numeric
        is_ruler = not any(str(text).strip("-=_* ") for text in texts)
        return is_alone or is_ruler or len(cells) < self.width or cells in (self._header.names, self._header.units)

    def is_numeric(self, index: int) -> bool:
        return index in self._numeric

    def numeric(self) -> list[int]:
        """A column that is blank in the first rows may hold numbers further down."""
        if self._blank:
            for index, cells in zip(self._blank, self.load(self._blank), strict=True):
                if is_number(next((cell for cell in cells if not is_missing(cell)), "")):
                    self._numeric.add(index)
            self._blank = []
        return super().numeric()

    def head(self, index: int) -> Array:
        return np.array([_cell(cells, index) for cells in self._head], object)

    def where(self, row: int) -> str:
        lines = (line for line, cells in self.rows() if line >= self.first_line and not self.is_remark(cells))
        return f"{self.line_word} {next(islice(lines, row, None))}"

    def load(self, indices: Sequence[int]) -> list[Array]:
        columns: list[list[object]] = [[] for _ in indices]
        width = len(self.columns)
        fewest = 2 if len(self.clocks) > 1 else min(width, self.width)  # channels with own clocks may end early
        most = width if self.has_header else max(width, self.width)
        self.skipped = 0
        for line, cells in self.rows():
            if line < self.first_line:
                continue
            if self.is_remark(cells):
                self.skipped += not is_comment(cells)
                continue
            if len(cells) < fewest or any(map(is_filled, cells[most:])):
                raise InputError(
                    f"{self.label}, {self.line_word} {line}: found {len(cells)} cells where {width} belong"
                )
            for column, i in zip(columns, indices, strict=True):
                column.append(_cell(cells, i))
        return [np.array(column, object) for column in columns]


def _cell(cells: Cells, index: int) -> object:
    return cells[index] if index < len(cells) else ""
