"""Open anything that the user gives as data."""

import glob
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data.formats.containers import Frame, Parquet, Workbook, numpy_file
from lmssn_train.data.formats.long_table import unstacked
from lmssn_train.data.formats.matlab import Matlab
from lmssn_train.data.formats.mdf import Mdf
from lmssn_train.data.formats.structs import Arrays, variables
from lmssn_train.data.formats.table import Table
from lmssn_train.data.formats.tdms import Tdms
from lmssn_train.data.formats.text import Text
from lmssn_train.data.source import ReadOptions, Source

_FORMATS: dict[str, Callable[[Path, ReadOptions], Source]] = {
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], Workbook),
    **dict.fromkeys([".parquet", ".pq"], Parquet),
    **dict.fromkeys([".npy", ".npz"], numpy_file),
    **dict.fromkeys([".mdf", ".mf4", ".mf3"], Mdf),
    ".mat": Matlab,
    ".tdms": Tdms,
}


def as_list(data: Any) -> list[Any]:
    """The records of a DATA argument. A pair of arrays is one record: its inputs and its outputs."""
    if data is None:
        return []
    items = data if isinstance(data, list | tuple) and not is_pair(data) else [data]
    return [each for item in items for each in _expanded(item)]


def _expanded(item: Any) -> list[Any]:
    """Some shells leave `*` and `?` to the program. A file that has such a name is taken as it is."""
    if not isinstance(item, str | os.PathLike):
        return [item]
    path = split_range(item)[0]
    if not re.search(r"[*?]", str(path)) or path.exists():
        return [item]
    found = sorted(glob.glob(str(path).replace("[", "[[]"), recursive=True))  # noqa: PTH207  (it takes whole paths)
    if not found:
        raise InputError(f"no file matches {path}")
    text = os.fspath(item)
    rows = text[text.rindex("[") :] if split_range(item)[1] != slice(None) else ""
    return [name + rows for name in found]


def only_item(data: Any) -> Any:
    items = as_list(data)
    if len(items) != 1:
        raise InputError(f"this takes one file or table, not {len(items)}")
    return items[0]


def is_pair(data: Any) -> bool:
    return isinstance(data, tuple) and len(data) == 2 and all(isinstance(part, np.ndarray) for part in data)


def split_range(data: str | os.PathLike[str]) -> tuple[Path, slice]:
    """Take `FILE[START:STOP]` apart."""
    text = os.fspath(data)
    match = re.fullmatch(r"(.+)\[\s*(-?\d+)?\s*:\s*(-?\d+)?\s*\]", text)
    if match is None or Path(text).exists():
        return Path(text), slice(None)
    return Path(match[1]), slice(*(None if end is None else int(end) for end in match.groups()[1:]))


def paths_of(data: Any) -> list[Path]:
    return [split_range(each)[0] for each in as_list(data) if isinstance(each, str | os.PathLike)]


@contextmanager
def opened(data: Any, options: ReadOptions, number: int = 1) -> Iterator[tuple[Source, slice]]:
    """Yield the source and the rows that were asked for. A library's complaint becomes an InputError."""
    is_file = isinstance(data, str | os.PathLike)
    path, rows = split_range(data) if is_file else (None, slice(None))
    label = str(path or f"record {number}")
    try:
        with closing(_open_file(path, options) if path else _wrap(data, label, options)) as source:
            yield unstacked(source) if isinstance(source, Table) else source, rows
    except (InputError, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f'{label} needs {error.name}: pip install ".[formats]" in the lmssn folder') from error
    except Exception as error:  # each format's library has errors of its own for a damaged file
        reason = getattr(error, "strerror", None) or str(error).strip().partition("\n")[0] or type(error).__name__
        raise InputError(f"cannot read {label}: {reason}") from error


def _open_file(path: Path, options: ReadOptions) -> Source:
    if not path.is_file():
        raise InputError(f"cannot read {path}: {'it is not a file' if path.exists() else 'there is no such file'}")
    with path.open("rb") as file:
        is_mdf = file.read(8) in (b"MDF     ", b"UnFinMF ")  # INCA calls them .dat
    return (Mdf if is_mdf else _FORMATS.get(path.suffix.lower(), Text))(path, options)


def _wrap(data: Any, label: str, options: ReadOptions) -> Source:
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return Frame(data, label, options)
    if is_pair(data):
        parts = {"u": data[0].reshape(len(data[0]), -1), "y": data[1].reshape(len(data[1]), -1)}
        data = {f"{side}{i}": column for side, part in parts.items() for i, column in enumerate(part.T, 1)}
    if not isinstance(data, np.ndarray | Mapping):
        raise InputError(f"{label} is a {type(data).__name__}; give a path, a DataFrame, an array or a dict of arrays")
    return Arrays(label, variables(data), options, by_rows=True)
