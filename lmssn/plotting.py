"""The verb `plot`."""

from dataclasses import KW_ONLY, dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Annotated, Any

import numpy as np

from lmssn.arguments import AS_GIVEN, Command, Data, PathLike, verb
from lmssn.traces import Chart, Line, Shade, zoomable
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_codegen.rendering import render
from lmssn_train.data.datasets import Columns, parse_columns
from lmssn_train.data.opening import as_list, opened, paths_of
from lmssn_train.data.source import ReadOptions
from lmssn_train.data.summary import Inspected, inspected

_MOST_CHARTS = 100  # of one file; a browser is slow with more


@dataclass(frozen=True)
class PlotArguments(Command, ReadOptions):
    data: Data
    _: KW_ONLY
    out: Annotated[PathLike, Help("The HTML file to write.", "FILE")]
    columns: Annotated[
        Columns | None, AS_GIVEN, Help("The channels, by name or number. By default all that hold numbers.", "A,B")
    ] = None


@dataclass(frozen=True, repr=False)
class Plot(Brief):
    out: Path
    charts: int
    remarks: list[str]  # on suspect values and on channels that cannot be read


@dataclass(frozen=True)
class _File:
    label: str
    charts: list[Chart]
    remarks: list[str]


@verb(PlotArguments)
def plot(asked: PlotArguments) -> Plot:
    """Draw the channels of data files as they are read, with gaps and suspect values, in one offline HTML file."""
    out = Path(asked.out)
    if out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"cannot write {out}: its suffix must be .html")
    check_writable(out, paths_of(asked.data))
    options = asked.part(ReadOptions)
    files = [_read(item, asked.columns, options, number) for number, item in enumerate(as_list(asked.data), 1)]
    if not files:
        raise InputError("no data was given")

    page = zoomable([chart for file in files for chart in file.charts])
    drawn = iter(page.charts)
    sections = [vars(file) | {"charts": list(islice(drawn, len(file.charts)))} for file in files]
    write_atomically({out: render("plot.html", files=sections, scripts=page.scripts, policy=page.policy).encode()})
    return Plot(out, len(page.charts), [f"{file.label}: {remark}" for file in files for remark in file.remarks])


def _read(data: Any, columns: Columns | None, options: ReadOptions, number: int) -> _File:
    charts, remarks = [], []
    with opened(data, options, number) as (source, rows):
        indices = [source.find(column) for _, column in parse_columns(columns or ())] or source.numeric()
        if len(indices) > _MOST_CHARTS:
            remarks.append(f"these are the first {_MOST_CHARTS} of {len(indices):,} channels; --columns chooses others")
        for found in inspected(source, indices[:_MOST_CHARTS], options):
            if found.fault:
                remarks.append(found.fault)
            if found.suspects:
                remarks.append(found.suspects.description)
            if chart := _chart(found, rows, options.dt):
                charts.append(replace(chart, group=number))
    if not charts:
        raise InputError(remarks[0] if remarks else f"{source.label} holds no samples to plot")
    return _File(source.label, charts, remarks)


def _chart(found: Inspected, rows: slice, dt: float | None) -> Chart | None:
    """Suspect values are marked, but left out of the line, which they would flatten."""
    if found.channel is None or not len(found.channel.values[rows]):
        return None
    values, series = found.channel.values, found.series
    suspect = found.suspects.mask if found.suspects else np.zeros(len(values), bool)
    if series is None or len(series.time) < 2:
        x = np.arange(len(values))[rows] * (dt or 1.0)
        values, suspect = values[rows], suspect[rows]
    else:
        assert found.channel.time is not None
        shown = found.channel.time[rows]
        # A point without a value breaks the line: in each row that the channel misses, and in each pause.
        breaks = series.dropouts(series.row_clock.spans)
        if series.is_periodic(series.row_clock.spans):
            breaks = np.union1d(breaks, series.time[series.clock.pauses] + series.period)
        x = np.append(series.time, breaks)
        order = np.argsort(x, kind="stable")
        order = order[(x[order] >= shown.min()) & (x[order] <= shown.max())]
        x = x[order]
        values = np.append(values[series.rows], np.full(len(breaks), np.nan))[order]
        suspect = np.append(suspect[series.rows], np.zeros(len(breaks), bool))[order]
    column = found.column
    return Chart(
        title=f"{column.name} [{column.unit}]" if column.unit else column.name,
        x=x,
        lines=[Line("", np.where(suspect, np.nan, values), is_held=series is not None and not series.clock.steady)],
        shaded=[Shade("missing", ~np.isfinite(values)), Shade("suspect", suspect)],
        x_label="time [s]" if dt or (series and len(series.time) > 1) else "row",
    )
