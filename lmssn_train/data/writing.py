"""Write a table in the format that the file's suffix names."""

import csv
import io
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable, write_atomically

Columns = Mapping[str, Array]
Units = Mapping[str, str]


def write_table(path: Path, columns: Columns, units: Units | None = None) -> None:
    """Numbers read back to the bit. A column `time` is in seconds. Parquet and MDF also keep the units."""
    check_table_path(path)
    check_writable(path)
    write_atomically({path: _FORMATS[path.suffix.lower() or ".csv"](columns, units or {})})


def check_table_path(path: Path) -> None:
    """Refuse a format that cannot be written, before the work is done."""
    if path.suffix and path.suffix.lower() not in _FORMATS:
        raise InputError(f"cannot write {path}: its suffix must be one of {', '.join(_FORMATS)}")


def _csv(columns: Columns, _: Units) -> bytes:
    """A name that a spreadsheet would run as a formula gets a leading quote."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    names = [f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name for name in columns]
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    body = io.BytesIO()
    arrow_csv.write_csv(pa.table(dict(columns)), body, arrow_csv.WriteOptions(include_header=False))
    return header.getvalue().encode() + body.getvalue()


def _parquet(columns: Columns, units: Units) -> bytes:
    import pyarrow as pa
    from pyarrow import parquet

    table = pa.table(dict(columns))
    schema = pa.schema(field.with_metadata({"unit": units.get(field.name, "")}) for field in table.schema)
    file = io.BytesIO()
    parquet.write_table(table.cast(schema), file)
    return file.getvalue()


def _matlab(columns: Columns, _: Units) -> bytes:
    """One column vector for each name, spelled as MATLAB allows."""
    from scipy.io import savemat

    variables = {}
    for name, values in columns.items():
        variable = re.sub(r"^(?![A-Za-z])", "x", re.sub(r"[^A-Za-z0-9]", "_", name))[:60]
        while variable in variables:
            variable += "_"
        variables[variable] = values
    file = io.BytesIO()
    savemat(file, variables, oned_as="column")
    return file.getvalue()


def _mdf(version: str) -> Callable[[Columns, Units], bytes]:
    def encoded(columns: Columns, units: Units) -> bytes:
        try:
            from asammdf import MDF, Signal
        except ImportError as error:
            raise InputError('writing MDF needs asammdf: pip install ".[formats]" in the lmssn folder') from error

        if "time" in columns:
            master, kind = columns["time"], ("time", 1)
        elif version.startswith("4"):
            master, kind = np.arange(len(next(iter(columns.values()))), dtype=float), ("sample", 4)
        else:
            raise InputError("MDF 3 needs a time, and the sample time is unknown; write .mf4, or give --dt")
        signals = [
            Signal(values, master, name=name, unit=units.get(name, ""), master_metadata=kind)
            for name, values in columns.items()
            if name != "time"
        ]
        with MDF(version=version) as measurement, TemporaryDirectory() as folder:
            measurement.append(signals, common_timebase=True)
            return measurement.save(Path(folder) / "table").read_bytes()

    return encoded


_FORMATS = {
    ".csv": _csv,
    ".txt": _csv,
    ".dat": _csv,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".mat": _matlab,
    ".mf4": _mdf("4.10"),
    ".mdf": _mdf("3.30"),
}
