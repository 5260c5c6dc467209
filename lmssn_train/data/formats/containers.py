"""Excel, Parquet and NumPy files, and DataFrames."""

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.formats.cells import is_number
from lmssn_train.data.formats.layout import Row
from lmssn_train.data.formats.sheet import Sheet
from lmssn_train.data.formats.structs import Arrays, variables
from lmssn_train.data.formats.table import HEAD_ROWS, Table
from lmssn_train.data.source import Column, ReadOptions, fold


class Workbook(Sheet):
    line_word = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(path) as book:
            named = [name for name in book.sheet_names if options.sheet is None or fold(name) == fold(options.sheet)]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in named}
            filled = [name for name, rows in sheets.items() if _holds_numbers(rows)]
            if len(filled) != 1:
                found = "several sheets hold numbers" if filled else "found no sheet with numbers"
                raise InputError(f"{path}: {found}; choose one of {', '.join(filled or book.sheet_names)} with --sheet")
        self._rows = sheets[filled[0]]
        self.survey(str(path), options)

    def all_rows(self) -> Iterator[Row]:
        return (Row(number, cells) for number, cells in enumerate(self._rows, 1))


def _holds_numbers(rows: Sequence[Sequence[object]]) -> bool:
    return sum(any(map(is_number, row)) for row in rows[:HEAD_ROWS]) > 1


class Parquet(Table):
    """A unit is in a field's metadata, or in the `attrs["units"]` that pandas stores."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from pyarrow import parquet

        self.label = str(path)
        self.options = options
        self._file = parquet.ParquetFile(path)
        schema = self._file.schema_arrow
        limits.check(f"columns in {path}", len(schema), limits.COLUMNS)
        self._fields = list(schema)
        units = json.loads((schema.metadata or {}).get(b"PANDAS_ATTRS", "{}")).get("units", {})
        self.columns = [
            Column.parse(field.name, (field.metadata or {}).get(b"unit", b"").decode() or units.get(field.name, ""))
            for field in self._fields
        ]

    def is_numeric(self, index: int) -> bool:
        return str(self._fields[index].type).startswith(("int", "uint", "float", "double", "half", "bool", "decimal"))

    def head(self, index: int) -> Array:
        batches = self._file.iter_batches(HEAD_ROWS, columns=[self._fields[index].name], use_pandas_metadata=False)
        return next((_as_array(batch[0]) for batch in batches), np.array([]))

    def load(self, indices: Sequence[int]) -> list[Array]:
        limits.check(f"values in {self.label}", self._file.metadata.num_rows * len(indices), limits.VALUES)
        names = [self._fields[i].name for i in indices]
        table = self._file.read(names, use_pandas_metadata=False)
        return [_as_array(table[name]) for name in names]

    def close(self) -> None:
        self._file.close()


def _as_array(column: Any) -> Array:
    if pa.types.is_decimal(column.type):
        column = column.cast(pa.string()).cast(pa.float64())  # the direct cast is not correctly rounded
    return column.to_numpy(zero_copy_only=False)


class Frame(Table):
    """A pandas DataFrame. An index of times is its time column, and `attrs["units"]` may give units by name."""

    def __init__(self, frame: Any, label: str, options: ReadOptions) -> None:
        self.label = label
        self.options = options
        self.has_header = not all(isinstance(name, int) for name in frame.columns)
        names = [str(name) if self.has_header else str(i + 1) for i, name in enumerate(frame.columns)]
        self._series = [frame.iloc[:, i] for i in range(len(names))]
        if frame.index.dtype.kind in "mM" or frame.index.name:
            names.append("time" if frame.index.dtype.kind in "mM" else str(frame.index.name))
            self._series.append(frame.index.to_series())
        self.columns = [Column.parse(name, frame.attrs.get("units", {}).get(name, "")) for name in names]

    def is_numeric(self, index: int) -> bool:
        return self._series[index].dtype.kind in "biuf"

    def load(self, indices: Sequence[int]) -> list[Array]:
        return [self._values(i) for i in indices]

    def _values(self, index: int) -> Array:
        series = self._series[index]
        if series.dtype.kind in "mM":
            return series.to_numpy(f"{series.dtype.kind}8[ns]")
        if not self.is_numeric(index):
            return series.to_numpy(object, na_value=None)
        return series.to_numpy() if isinstance(series.dtype, np.dtype) else series.to_numpy(float, na_value=np.nan)


def numpy_file(path: Path, options: ReadOptions) -> Table:
    loaded = np.load(path, allow_pickle=False, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return Arrays(str(path), variables(loaded), options)
    with loaded:
        limits.check(f"values in {path}", sum(entry.file_size for entry in loaded.zip.infolist()) / 8, limits.VALUES)
        return Arrays(str(path), variables(loaded), options)
