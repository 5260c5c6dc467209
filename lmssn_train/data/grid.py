"""Rows of cells, from text or a spreadsheet: where the header is, where the data starts, and what it holds."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data import units
from lmssn_train.data.cells import decimal_mark, is_number
from lmssn_train.data.source import Column, ReadOptions
from lmssn_train.data.table import Table

Row = tuple[int, Sequence[object]]  # the line number, from 1, and the cells
SAMPLE_ROWS = 600
# A cell such as #DIV/0! is a spreadsheet's error and starts no comment.
COMMENT = re.compile(r"\s*(?:#(?!N/A|NV|[A-Z/0]+[!?]|#+$)|%|//)+\s*")


def _filled(cell: object) -> bool:
    return bool(str(cell).strip())


def _is_comment(cells: Sequence[object]) -> bool:
    return bool(COMMENT.match(str(cells[0])))


class Grid(Table):
    line_word = "line"

    @abstractmethod
    def all_rows(self) -> Iterator[Row]: ...

    def rows(self) -> Iterator[Row]:
        return (row for row in self.all_rows() if any(map(_filled, row[1])))

    def data_rows(self) -> Iterator[Row]:
        return (row for row in self.rows() if row[0] >= self.first_line and not _is_comment(row[1]))

    def survey(self, label: str, options: ReadOptions) -> None:
        """Work out the layout from the first rows."""
        self.label, self.options = label, options
        sample = list(islice(self.rows(), SAMPLE_ROWS))
        numbered = [cells for line, cells in sample if line > (options.header_line or 0) and not _is_comment(cells)]
        numbered = [cells for cells in numbered if any(map(is_number, cells))]
        if not numbered:
            raise InputError(f"{label} holds no rows of numbers")
        typical = numbered[len(numbered) // 2 :]
        self.width = Counter(map(len, typical)).most_common(1)[0][0]
        limits.check(f"columns in {label}", self.width, limits.COLUMNS)
        columns = zip_longest(*typical, fillvalue="")
        self._numeric = {
            i for i, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > sum(map(_filled, cells))
        }
        names, unit_row, self.first_line = self._find_header(sample)
        data = [cells for line, cells in sample if line >= self.first_line and not _is_comment(cells)]
        self._numeric |= {i for i, cell in enumerate(data[0]) if is_number(cell) and i < len(names)}
        self.decimal = options.decimal or decimal_mark((cell for cells in data for cell in cells), label)
        self.has_header = bool(names)
        used = max(
            i + 1 for cells in [names, *([] if names else data)] for i, cell in enumerate(cells) if _filled(cell)
        )
        headings = list(zip_longest(range(used), names[:used], unit_row[:used], fillvalue=""))
        self.columns = [Column.parse(str(name).strip() or str(int(i) + 1), str(unit)) for i, name, unit in headings]

    def _find_header(self, sample: list[Row]) -> tuple[Sequence[object], Sequence[object], int]:
        """Return the names, the units and the first line of data."""

        def numbers(cells: Sequence[object]) -> int:
            return sum(is_number(cell) for i, cell in enumerate(cells) if i in self._numeric)

        def is_data(cells: Sequence[object]) -> bool:
            texts = sum(_filled(cell) and not is_number(cell) for i, cell in enumerate(cells) if i in self._numeric)
            return (
                not _is_comment(cells)
                and numbers(cells) > texts
                and len(cells) > max(self._numeric)
                and not is_units(cells)
            )

        def is_units(cells: Sequence[object]) -> bool:
            texts = [str(cell) for cell in cells if _filled(cell) and str(cell).strip() not in ("1", "1.0")]
            known = sum(map(units.looks_like_unit, texts))
            return not any(map(is_number, texts)) and 2 * known >= len(texts) > 0

        def is_names(cells: Sequence[object]) -> bool:
            named = {i for i, cell in enumerate(cells) if _filled(cell) and not is_number(cell)}
            return (
                3 * len(self._numeric - named - {0}) < len(self._numeric)
                and len(named) > numbers(cells)
                and len(named) >= min(2, self.width)
            )

        if self.options.header_line:
            above = [row for row in sample if row[0] >= self.options.header_line][:2]
            if above[0][0] != self.options.header_line:
                raise InputError(
                    f"{self.label}: {self.line_word} {self.options.header_line} is empty, so it is no header"
                )
            position = 0
        else:
            start = next((i for i, (_, cells) in enumerate(sample) if is_data(cells)), len(sample) - 1)
            above = [(line, _uncommented(cells)) for line, cells in sample[:start]]
            comments = {line for line, cells in sample[:start] if _is_comment(cells)}
            fitting = [
                i
                for i, (line, cells) in enumerate(above)
                if is_names(cells) and (line not in comments or len(cells) == self.width)
            ]
            fitting = [i for i in fitting if above[i][0] not in comments] or fitting
            if not fitting:
                damaged = [
                    line
                    for line, cells in above
                    if line not in comments and numbers(cells) and len(cells) == self.width > 2
                ]
                return [], [], min([*damaged, sample[start][0]])
            position = fitting[-1]
            if position - 1 in fitting and is_units(above[position][1]):
                position -= 1
        (line, names), below = above[position], above[position + 1 : position + 2]
        if below and is_units(below[0][1]):
            return _uncommented(names), below[0][1], below[0][0] + 1
        return _uncommented(names), [], line + 1

    def is_numeric(self, index: int) -> bool:
        return index in self._numeric

    def where(self, row: int) -> str:
        return f"{self.line_word} {next(islice(self.data_rows(), row, None))[0]}"

    def load(self, indices: Sequence[int]) -> list[Array]:
        columns: list[list[object]] = [[] for _ in indices]
        width = len(self.columns)
        for line, cells in self.data_rows():
            if (
                len(cells) < min(width, self.width)
                or (self.has_header and any(map(_filled, cells[width:])))
                or any(map(_filled, cells[max(width, self.width) :]))
            ):
                raise InputError(
                    f"{self.label}, {self.line_word} {line}: found {len(cells)} cells where {width} belong"
                )
            for column, i in zip(columns, indices, strict=True):
                column.append(cells[i] if i < len(cells) else "")
        return [np.array(column, object) for column in columns]


def _uncommented(cells: Sequence[object]) -> Sequence[object]:
    """The cells of a header that is written as a comment, as in `# speed load`."""
    if not _is_comment(cells):
        return cells
    first = COMMENT.sub("", str(cells[0]), count=1)
    return [first, *cells[1:]]
