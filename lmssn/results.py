"""What simulating and evaluating return."""

from __future__ import annotations

import csv
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from lmssn.arguments import PathLike
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable, write_atomically

if TYPE_CHECKING:
    from lmssn_train.reading.records import Record
    from lmssn_train.simulation import FreeRun


@dataclass(frozen=True, eq=False)
class Simulation:
    names: tuple[str, ...]  # of the outputs
    outputs: Array  # (samples, outputs), in physical units
    status: Array  # (samples,), the bits that the exported step returns
    distance: Array  # (samples,), from the middle of the trained region; 1 is its edge
    states: Array  # (samples, order), standardised
    time: Array | None  # seconds

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.outputs, dtype, copy=copy)

    def _columns(self) -> dict[str, Array]:
        """An output keeps its name; a time or status column gives way to it."""
        columns = dict(zip(self.names, self.outputs.T, strict=True))
        time = {} if self.time is None or "time" in columns else {"time": self.time}
        return time | columns | {"status" if "status" not in columns else "lmssn_status": self.status}

    def to_frame(self) -> Any:
        import pandas as pd

        return pd.DataFrame(self._columns())

    def save(self, path: PathLike) -> None:
        write_csv(Path(path), self._columns())


def write_csv(path: Path, columns: dict[str, Array]) -> None:
    """Numbers read back to the bit. A name that a spreadsheet would run as a formula gets a leading quote."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    check_writable(path)
    header, body = io.StringIO(), io.BytesIO()
    csv.writer(header, lineterminator="\n").writerow("'" * (name.lstrip()[:1] in "=+-@") + name for name in columns)
    arrow_csv.write_csv(pa.table(columns), body, arrow_csv.WriteOptions(include_header=False))
    write_atomically({path: header.getvalue().encode() + body.getvalue()})


@dataclass(frozen=True)
class RecordScore:
    record: str
    samples: int
    rmse: dict[str, float | None]


@dataclass(frozen=True)
class Evaluation:
    rmse: dict[str, float]  # by output, in its unit, over all records
    nrmse: dict[str, float | None]  # the same over the standard deviation of the measurement; None if that is 0
    samples: int
    flagged: float  # the share of the samples whose status is not 0
    records: list[RecordScore]

    @classmethod
    def of(cls, names: list[str], records: Sequence[Record], runs: Sequence[FreeRun], warmup: int) -> Evaluation:
        """A sample whose output was not measured does not count."""
        errors = [(record.outputs - run.outputs)[warmup:] for record, run in zip(records, runs, strict=True)]
        measured = np.concatenate([record.outputs[warmup:] for record in records])
        for name, empty in zip(names, np.isnan(measured).all(axis=0), strict=True):
            if empty:
                raise InputError(f"{records[0].label}: no measured value of {name!r} is left to score")

        def rms(values: Array) -> dict[str, Any]:
            known = (column[~np.isnan(column)] for column in values.T)
            return {
                name: float(np.sqrt(np.mean(each**2))) if len(each) else None
                for name, each in zip(names, known, strict=True)
            }

        rmse, spread = rms(np.concatenate(errors)), rms(measured - np.nanmean(measured, axis=0))
        return cls(
            rmse=rmse,
            nrmse={name: rmse[name] / spread[name] if spread[name] else None for name in names},
            samples=len(measured),
            flagged=float(np.mean(np.concatenate([run.status[warmup:] for run in runs]) != 0)),
            records=[
                RecordScore(record.label, len(each), rms(each)) for record, each in zip(records, errors, strict=True)
            ],
        )
