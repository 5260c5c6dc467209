"""CSV, TSV and whitespace tables."""

import csv
import re
from codecs import BOM_UTF8
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice, pairwise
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
from lmssn_train.data.formats.cells import MISSING, is_number
from lmssn_train.data.formats.layout import COMMENT, Row
from lmssn_train.data.formats.sheet import Sheet
from lmssn_train.data.formats.table import HEAD_ROWS
from lmssn_train.data.source import ReadOptions

_DELIMITERS = "\t;|, "  # the earlier one wins a tie
_HEAD = 2**18  # bytes that tell the encoding
_SCORED = 20_000  # characters of a line that tell the delimiter
_BLOCK = 2**20  # bytes that Arrow parses at once, unless the lines are long
_NULLS = sorted({spelling for text in MISSING for spelling in (text, text.upper(), text.title())} | {"NaN"})
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)|[^\r\n]+")


class Text(Sheet):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        limits.check(f"bytes in {path}", path.stat().st_size, limits.TEXT_FILE_BYTES)
        with path.open("rb") as file:
            raw = mmap(file.fileno(), 0, access=ACCESS_READ) if path.stat().st_size > _HEAD else file.read()
        self._data = _as_utf8(raw)
        if b"\0" in self._data[:4096]:
            raise InputError(f"{path} is not a text table, and {path.suffix or 'its name'} names no other known format")
        self._longest_line = 0
        self._rows_parsed = -1
        self.label = str(path)
        lines = [line[:_SCORED] for line in islice(self._lines(), HEAD_ROWS)]
        sample = [line for line in lines if line.strip() and not COMMENT.match(line)]
        self._delimiter = max(_DELIMITERS, key=lambda delimiter: _score(sample[len(sample) // 2 :][-20:], delimiter))
        if self._delimiter == " ":
            self._data = _single_spaced_file(self._data)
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
        for match in _LINE.finditer(self._data):
            self._longest_line = max(self._longest_line, match.end() - match.start())
            limits.check(f"characters in a line of {self.label}", self._longest_line, 40 * limits.COLUMNS)
            yield match[0].decode(errors="replace")

    @cached_property
    def _line_count(self) -> int:
        blocks = (self._data[start : start + _BLOCK] for start in range(0, len(self._data), _BLOCK))
        return sum(block.count(b"\n") for block in blocks) + (self._data[-1:] != b"\n")

    def where(self, row: int) -> str:
        if self._rows_parsed == self._line_count - self.first_line + 1:
            return f"line {self.first_line + row}"
        return super().where(row)

    def all_rows(self) -> Iterator[Row]:
        # A quote in a comment opens no quoted cell.
        lines = (line.replace('"', "") if COMMENT.match(line) else line for line in self._lines())
        reader = csv.reader(lines, delimiter=self._delimiter, skipinitialspace=True)
        for cells in reader:
            yield Row(reader.line_num, cells)

    def load(self, indices: Sequence[int]) -> list[Array]:
        """A regular table is parsed by Arrow. Anything else goes cell by cell, which also finds the line to blame."""
        if len(self._data) > limits.VALUES:
            limits.check(f"values in {self.label}", self._line_count * len(indices), limits.VALUES)
        start = next(islice(_LINE.finditer(self._data), self.first_line - 1, None)).start()
        types = {f"f{i}": pa.float64() if self.is_numeric(i) else pa.string() for i in indices}
        # A comment or a marker with all its separators fails as a number in the first column, if that is read.
        if self.is_numeric(0):
            types.setdefault("f0", pa.float64())
        elif any(self._holds(mark, start) for mark in (b"\n#", b"\n%", b"\n//")):
            return super().load(indices)
        self.skipped = 0
        table = self._parsed(start, types, skip_remarks=False) or self._parsed(start, types, skip_remarks=True)
        if table is None:
            return super().load(indices)
        if (empty := _empty_rows(table.columns[: len(types)])) is not None:
            # Without the time, there is no telling whether the other columns are empty too.
            if len(self.clocks) != 1 or self.clocks[0] not in indices:
                return super().load(indices)
            table = table.filter(~empty)
        self._rows_parsed = table.num_rows
        columns = [
            _as_dates(column) if i in self.clocks else column for i, column in zip(indices, table.columns, strict=False)
        ]
        return _as_arrays(columns, table.num_rows)

    def _holds(self, mark: bytes, start: int) -> bool:
        """The search for its last byte alone is much the faster."""
        return self._data.find(mark[-1:], start) >= 0 and self._data.find(mark, start) >= 0

    def _parsed(self, start: int, types: dict[str, pa.DataType], *, skip_remarks: bool) -> pa.Table | None:
        """Skipping calls back into Python, which Arrow's threads must not, so it is the second try."""
        names = [f"f{i}" for i in range(self.width)]
        surplus = names[len(self.columns) :]
        try:
            return arrow_csv.read_csv(
                self._buffer().slice(start),
                arrow_csv.ReadOptions(
                    column_names=names,
                    use_threads=not skip_remarks,
                    block_size=max(_BLOCK, min(100 * self._longest_line, 64 * _BLOCK)),
                ),
                arrow_csv.ParseOptions(
                    delimiter=self._delimiter,
                    newlines_in_values=self._holds(b'"', start),
                    invalid_row_handler=self._skip_remark if skip_remarks else None,
                ),
                arrow_csv.ConvertOptions(
                    column_types=types | dict.fromkeys(surplus, pa.null()),
                    include_columns=[*types, *surplus],
                    decimal_point=self.decimal,
                    null_values=_NULLS,
                    strings_can_be_null=True,
                ),
            )
        except pa.ArrowException:
            return None

    def _skip_remark(self, row: arrow_csv.InvalidRow) -> str:
        if COMMENT.match(row.text):
            return "error" if '"' in row.text else "skip"  # its quote may have swallowed the next lines
        self.skipped += 1
        return "skip" if self.is_remark(row.text.split(self._delimiter)) and '"' not in row.text else "error"


def _empty_rows(columns: list[pa.ChunkedArray]) -> Array | None:
    if not all(column.null_count for column in columns):
        return None
    empty = np.logical_and.reduce([column.is_null().to_numpy() for column in columns])
    return empty if empty.any() else None


def _as_dates(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Those of ISO 8601. Any other spelling stays text, for the slower parser."""
    if column.type == pa.string():
        for zone in (None, "UTC"):
            with suppress(pa.ArrowException):
                return column.cast(pa.timestamp("ns", zone))
    return column


def _as_utf8(data: bytes | mmap) -> bytes | mmap:
    head = data[:_HEAD]
    if len(data) > _HEAD:  # cut at a line's end, and not within a character of UTF-16
        head = head[: (head.rfind(b"\n") + 1) // 2 * 2 or _HEAD]
    guess = from_bytes(head, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
    encoding = guess.encoding if guess else "utf_8"
    if encoding == "utf_8":
        return data[len(BOM_UTF8) :] if head.startswith(BOM_UTF8) else data
    return str(data, encoding, "replace").encode()


def _as_arrays(columns: list[pa.ChunkedArray], rows: int) -> list[Array]:
    """Numbers go into one block, which a record can use as it is. `to_numpy` would also load pandas, which is slow."""
    block = np.empty((len(columns), rows))

    def converted(i: int) -> Array:
        if columns[i].type != pa.float64() or not rows:
            return columns[i].to_numpy()
        chunks = [
            each.to_numpy(zero_copy_only=False) if each.null_count else np.from_dlpack(each)
            for each in columns[i].chunks
        ]
        return np.concatenate(chunks, out=block[i])

    return side_by_side(converted, range(len(columns)))


def _score(lines: list[str], delimiter: str) -> tuple[int, bool]:
    """How many numbers a delimiter sets free, and whether it occurs at all."""
    if delimiter == " ":
        lines = [_single_spaced(line) for line in lines]
    rows = list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True))
    split = all(len(row) > 1 for row in rows)
    return sum(is_number(cell) and (split or " " not in cell.strip()) for row in rows for cell in row), split


def _single_spaced(text: str) -> str:
    """One space between cells and none around them. A unit in brackets stays with its name."""
    text = re.sub(r"[ \t]+", " ", text)
    text = re.sub(r"(?m)^ | (?=\r|$)|(?<=\r) ", "", text)
    text = re.sub(r"(?m)^([#%]+) ", r"\1", text)
    return re.sub(r"(?<=[^\]\)\s]) (?=[\[(])", "\u00a0", text)


def _single_spaced_file(data: bytes | mmap) -> bytes:
    """Below its head, a file has no headings, and its spaces are dropped by whole blocks of lines."""
    ends = [data.find(b"\n", start) + 1 or len(data) for start in range(_HEAD, len(data), _BLOCK)]
    (_, head), *blocks = pairwise(sorted({0, *ends, len(data)}))

    def single_spaced(block: tuple[int, int]) -> bytes:
        codes = np.frombuffer(data[block[0] : block[1]].replace(b"\t", b" "), np.uint8)
        is_space = codes == ord(" ")
        is_space[1:] &= codes[:-1] <= ord(" ")
        codes = codes[~is_space]
        is_last = (codes == ord(" ")) & np.append(codes[1:] < ord(" "), True)
        return (codes[~is_last] if is_last.any() else codes).tobytes()

    first = _single_spaced(data[:head].decode(errors="replace")).encode()
    return b"".join([first, *side_by_side(single_spaced, blocks)])
