"""Excel, Parquet, MATLAB and NumPy files, and DataFrames."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.cells import is_number
from lmssn_train.data.grid import Grid, Row
from lmssn_train.data.source import Column, ReadOptions, fold
from lmssn_train.data.table import Arrays, Table


class Workbook(Grid):
    line_word = "row"

    def __init__(self, path: Path, options: ReadOptions) -> None:
        from python_calamine import CalamineWorkbook

        with CalamineWorkbook.from_path(path) as book:
            named = [name for name in book.sheet_names if options.sheet is None or fold(name) == fold(options.sheet)]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in named}
            filled = [name for name, rows in sheets.items() if sum(any(map(is_number, row)) for row in rows[:600]) > 1]
            if len(filled) != 1:
                found = "several sheets hold numbers" if filled else "found no sheet with numbers"
                raise InputError(f"{path}: {found}; choose one of {', '.join(filled or book.sheet_names)} with --sheet")
        self._rows = sheets[filled[0]]
        self.survey(str(path), options)

    def all_rows(self) -> Iterator[Row]:
        return enumerate(self._rows, 1)


class Parquet(Table):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        from pyarrow import parquet

        self.label, self.options, self._file = str(path), options, parquet.ParquetFile(path)
        self._fields = list(self._file.schema_arrow)
        self.columns = [Column.parse(f.name, (f.metadata or {}).get(b"unit", b"").decode()) for f in self._fields]

    def is_numeric(self, index: int) -> bool:
        return str(self._fields[index].type).startswith(("int", "uint", "float", "double", "half", "bool"))

    def load(self, indices: Sequence[int]) -> list[Array]:
        limits.check(f"values in {self.label}", self._file.metadata.num_rows * len(indices), limits.VALUES)
        names = [self._fields[i].name for i in indices]
        table = self._file.read(names, use_pandas_metadata=False)
        return [table[name].to_numpy() for name in names]

    def close(self) -> None:
        self._file.close()


class Frame(Table):
    """A pandas DataFrame. An index of times is its time column, and `attrs["units"]` may give units by name."""

    def __init__(self, frame: Any, label: str, options: ReadOptions) -> None:
        self.label, self.options = label, options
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
            return (series - series.min()).to_numpy()
        return (
            series.to_numpy(float, na_value=np.nan)
            if self.is_numeric(index)
            else series.to_numpy(object, na_value=None)
        )


def numpy_file(path: Path, options: ReadOptions) -> Table:
    loaded = np.load(path, allow_pickle=False, mmap_mode="r")
    if isinstance(loaded, np.ndarray):
        return Arrays(str(path), dict(flattened("", loaded)), options)
    with loaded:
        limits.check(f"values in {path}", sum(entry.file_size for entry in loaded.zip.infolist()) / 8, limits.VALUES)
        return Arrays(str(path), dict(flattened("", loaded)), options)


def matlab_file(path: Path, options: ReadOptions) -> Table:
    from scipy.io import matlab

    if matlab.matfile_version(path)[0] == 2:
        return _Hdf5(path, options)
    return Arrays(str(path), dict(flattened("", matlab.loadmat(path, simplify_cells=True))), options)


class _Hdf5(Arrays):
    """MATLAB 7.3. Data that the file refers to in other files is not read."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        import h5py

        self._file = h5py.File(path, "r")
        arrays = {}

        def collect(name: str, item: Any) -> None:
            own = isinstance(item, h5py.Dataset) and not (item.external or item.is_virtual or name.startswith("#"))
            if own and item.attrs.get("MATLAB_class") != b"char" and "MATLAB_empty" not in item.attrs:
                arrays[name.replace("/", ".")] = item

        self._file.visititems(collect)
        super().__init__(str(path), arrays, options)

    def close(self) -> None:
        self._file.close()


def flattened(name: str, value: Any) -> Iterator[tuple[str, Array]]:
    """The arrays in nested structs, under dotted names."""
    if isinstance(value, Mapping):
        members = [(str(key), value[key]) for key in value if not str(key).startswith("__")]
    elif isinstance(value, np.ndarray) and value.dtype.names:
        members = [(key, value[key]) for key in value.dtype.names]
    elif isinstance(value, list) and value and isinstance(value[0], Mapping):
        members = [(str(i), member) for i, member in enumerate(value, 1)]
    else:
        yield name, np.asarray(value)
        return
    for key, member in members:
        yield from flattened(f"{name}.{key}" if name else key, member)
