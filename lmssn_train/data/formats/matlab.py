"""MATLAB files of version 5 to 7.3, as nested dictionaries and lists."""

from pathlib import Path
from typing import Any

import numpy as np

from lmssn_train import limits
from lmssn_train.data.formats.structs import Arrays, variables
from lmssn_train.data.source import ReadOptions

_PLAIN_CLASSES = ("", "double", "single", "logical", "char", "cell", "struct", "canonical empty")


class Matlab(Arrays):
    def __init__(self, path: Path, options: ReadOptions) -> None:
        from scipy.io import matlab

        self._objects: list[str] = []
        self._file: Any = None
        if matlab.matfile_version(path)[0] == 2:
            import h5py

            self._file = h5py.File(path, "r")
            content = self._from_hdf5(self._file, "")
        else:
            content = self._from_version_5(matlab.loadmat(path, simplify_cells=True), "")
        if self._objects:
            self.advice = (
                f"; only MATLAB can read its objects ({', '.join(self._objects[:6])}). Save their contents as vectors "
                "or a struct: for a timeseries ts, time = ts.Time; x = ts.Data; save('run.mat', 'time', 'x'); "
                "for a table, writetable(t, 'run.csv')"
            )
        super().__init__(str(path), variables(content), options)

    def _from_version_5(self, value: Any, name: str) -> Any:
        from scipy.io import matlab

        if isinstance(value, matlab.MatlabOpaque | matlab.MatlabObject | matlab.MatlabFunction):
            self._objects.append("a timeseries, table or the like" if name == "None" else name)
            return {}
        if isinstance(value, dict):
            return {key: self._from_version_5(member, key) for key, member in value.items()}
        if isinstance(value, list):
            return [self._from_version_5(member, name) for member in value]
        return value

    def _from_hdf5(self, item: Any, name: str) -> Any:
        """Arrays of numbers stay on disk. Data that the file refers to in other files is not read."""
        import h5py

        kind = _class_of(item)
        if "MATLAB_object_decode" in item.attrs or not (kind in _PLAIN_CLASSES or "int" in kind[:4]):
            self._objects.append(f"the {kind} {name}")
            return {}
        if isinstance(item, h5py.Group):
            keys = [key for key in item if key[0] != "#" and isinstance(item.get(key, getlink=True), h5py.HardLink)]
            members = {key: self._from_hdf5(item[key], key) for key in keys}
            # An array of structs is stored as one list of references for each field.
            if keys and all(isinstance(members[key], list) and not _class_of(item[key]) for key in keys):
                return [dict(zip(keys, fields, strict=True)) for fields in zip(*members.values(), strict=True)]
            return members
        if item.external or item.is_virtual or "MATLAB_empty" in item.attrs:
            return {}
        if h5py.check_ref_dtype(item.dtype):
            limits.check(f"members of {name}", item.size, limits.COLUMNS)
            return [self._from_hdf5(self._file[reference], name) for reference in item[()].ravel()]
        if kind == "char":
            return item[()].astype("<u2").tobytes().decode("utf-16-le", "replace") if item.size < 10_000 else ""
        return item

    def close(self) -> None:
        if self._file is not None:
            self._file.close()


def _class_of(item: Any) -> str:
    return str(np.asarray(item.attrs.get("MATLAB_class", "")).astype(str))
