"""CSV, TSV and whitespace tables."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from itertools import islice
from mmap import ACCESS_READ, mmap
from pathlib import Path

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from pyarrow import csv as arrow_csv

from lmssn_codegen.arrays import Array
from lmssn_codegen.cores import side_by_side
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.cells import is_number
from lmssn_train.data.grid import COMMENT, SAMPLE_ROWS, Grid, Row
from lmssn_train.data.source import ReadOptions

_DELIMITERS = "\t;|, "  # the earlier one wins a tie
_HEAD = 2**18  # bytes that tell the encoding
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Text(Grid):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        limits.check(f"bytes in {path}", path.stat().st_size, limits.TEXT_FILE_BYTES)
        with path.open("rb") as file:
            raw = mmap(file.fileno(), 0, access=ACCESS_READ) if path.stat().st_size > _HEAD else file.read()
        self._data = _as_utf8(raw)
        if b"\0" in self._data[:4096]:
            raise InputError(f"{path} is not a text table, and {path.suffix or 'its name'} names no other known format")
        sample = [line for line in islice(self._lines(), SAMPLE_ROWS) if line.strip() and not COMMENT.match(line)]
        limits.check(f"characters in a line of {path}", max(map(len, sample), default=0), 40 * limits.COLUMNS)
        self._delimiter = max(_DELIMITERS, key=lambda delimiter: _score(sample[len(sample) // 2 :][-20:], delimiter))
        if self._delimiter == " ":
            self._data = _single_spaced(str(self._data, errors="replace")).encode()
        self._unchanged = self._data is raw
        self.survey(str(path), options)

    def _buffer(self) -> pa.Buffer:
        """Arrow's threads abort the process if they let go of a Python object while it exits, so they get none."""
        if self._unchanged:
            with pa.memory_map(self.label) as file:
                return file.read_buffer()
        copy = pa.allocate_buffer(len(self._data))
        memoryview(copy).cast("B")[:] = self._data
        return copy

    def _lines(self) -> Iterator[str]:
        return (match[0].decode(errors="replace") for match in _LINE.finditer(self._data))

    def all_rows(self) -> Iterator[Row]:
        # A quote in a comment opens no quoted cell.
        lines = (line.replace('"', "") if COMMENT.match(line) else line for line in self._lines())
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        for cells in reader:
            yield reader.line_num, cells

    def load(self, indices: Sequence[int]) -> list[Array]:
        """A regular table is parsed by Arrow. Anything else goes cell by cell, which also finds the line to blame."""
        skipped = next(islice(_LINE.finditer(self._data), self.first_line - 1, None)).start()

        def holds(mark: bytes) -> bool:
            """The search for its last byte alone is much the faster."""
            return self._data.find(mark[-1:], skipped) >= 0 and self._data.find(mark, skipped) >= 0

        names = [f"f{i}" for i in range(self.width)]
        surplus = names[len(self.columns) :]
        types = {f"f{i}": pa.float64() if self.is_numeric(i) else pa.string() for i in indices}
        try:
            table = arrow_csv.read_csv(
                self._buffer().slice(skipped),
                arrow_csv.ReadOptions(column_names=names),
                arrow_csv.ParseOptions(delimiter=self._delimiter, newlines_in_values=holds(b'"')),
                arrow_csv.ConvertOptions(
                    column_types=types | dict.fromkeys(surplus, pa.null()),
                    include_columns=[*types, *surplus],
                    decimal_point=self.decimal,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowException:
            return super().load(indices)
        columns = table.columns[: len(types)]
        blank_rows = all(column.null_count for column in columns)
        # A comment would have failed as a number in the first column.
        comments = types.get("f0") != pa.float64() and any(map(holds, (b"\n#", b"\n%", b"\n//")))
        return super().load(indices) if blank_rows or comments else _as_arrays(columns, table.num_rows)


def _as_utf8(data: bytes | mmap) -> bytes | mmap:
    head = data[: (data.rfind(b"\n", 0, _HEAD) + 1) // 2 * 2 or _HEAD] if len(data) > _HEAD else data[:]
    guess = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    encoding = guess.encoding if guess else "utf_8"
    if encoding == "utf_8":
        return data[len(BOM_UTF8) :] if head.startswith(BOM_UTF8) else data
    return str(data, encoding, "replace").encode()


def _as_arrays(columns: list[pa.ChunkedArray], rows: int) -> list[Array]:
    """Numbers go into one block, which a record can use as it is. `to_numpy` would also load pandas, which is slow."""
    block = np.empty((len(columns), rows))

    def converted(i: int) -> Array:
        if columns[i].null_count or columns[i].type != pa.float64() or not rows:
            return columns[i].to_numpy()
        return np.concatenate(list(map(np.from_dlpack, columns[i].chunks)), out=block[i])

    return side_by_side(converted, range(len(columns)))


def _score(lines: list[str], delimiter: str) -> tuple[int, bool]:
    """How many numbers a delimiter sets free, and whether it occurs at all."""
    rows = list(
        csv.reader(
            map(_single_spaced, lines) if delimiter == " " else lines, delimiter=delimiter, skipinitialspace=True
        )
    )
    split = all(len(row) > 1 for row in rows)
    return sum(is_number(cell) and (split or " " not in cell.strip()) for row in rows for cell in row), split


def _single_spaced(text: str) -> str:
    """One space between cells and none around them. A unit in brackets stays with its name."""
    text = re.sub(r"[ \t]{2,}|\t", " ", text).strip(" ")
    for old, new in (
        ("\n ", "\n"),
        (" \n", "\n"),
        (" \r", "\r"),
        ("# ", "#"),
        ("% ", "%") if text[:1] == "%" else ("", ""),
    ):
        text = text.replace(old, new)
    return re.sub(r"(?<=[^\]\)\s]) (?=[\[(])", "\u00a0", text) if "[" in text or "(" in text else text
