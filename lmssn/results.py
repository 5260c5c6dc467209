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
    from lmssn_train.data.records import Record
    from lmssn_train.model.signals import Signal
    from lmssn_train.running.free_run import FreeRun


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
    mode: str  # "free run", or "prediction" if each measured output corrected the state for the next step


@dataclass(frozen=True, eq=False)
class Comparison:
    """Free runs beside their measurements. Its lists hold one array per record, without the warm-up."""

    signals: tuple[Signal, ...]  # the outputs
    records: Sequence[Record]
    runs: Sequence[FreeRun]
    warmup: int
    mode: str

    def __post_init__(self) -> None:
        for signal, empty in zip(self.signals, np.isnan(np.vstack(self.measured)).all(axis=0), strict=True):
            if empty:
                raise InputError(f"{self.records[0].label}: no measured value of {signal.name!r} is left to score")

    @property
    def inputs(self) -> list[Array]:
        return [record.inputs[self.warmup :] for record in self.records]

    @property
    def measured(self) -> list[Array]:
        return [record.outputs[self.warmup :] for record in self.records]

    @property
    def simulated(self) -> list[Array]:
        return [run.outputs[self.warmup :] for run in self.runs]

    @property
    def errors(self) -> list[Array]:
        return [measured - simulated for measured, simulated in zip(self.measured, self.simulated, strict=True)]

    @property
    def flagged(self) -> list[Array]:
        return [run.status[self.warmup :] != 0 for run in self.runs]

    def evaluation(self) -> Evaluation:
        """A sample whose output was not measured does not count."""

        def rms(values: Array) -> dict[str, Any]:
            known = zip(self.signals, (column[~np.isnan(column)] for column in values.T), strict=True)
            return {signal.name: float(np.sqrt(np.mean(each**2))) if len(each) else None for signal, each in known}

        errors, measured = self.errors, np.vstack(self.measured)
        rmse, spread = rms(np.vstack(errors)), rms(measured - np.nanmean(measured, axis=0))
        scores = zip(self.records, errors, strict=True)
        return Evaluation(
            rmse=rmse,
            nrmse={name: rmse[name] / spread[name] if spread[name] else None for name in rmse},
            samples=len(measured),
            flagged=float(np.concatenate(self.flagged).mean()),
            records=[RecordScore(record.label, len(each), rms(each)) for record, each in scores],
            mode=self.mode,
        )
