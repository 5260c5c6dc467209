"""Signals over time as charts that can be zoomed, for a page that works offline.

Bokeh draws the lines. Users' names stand in the HTML around them, escaped, and never reach a script.
"""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape
from typing import TYPE_CHECKING

import numpy as np

from lmssn_codegen.arrays import Array

if TYPE_CHECKING:
    from bokeh.plotting import figure

_POINTS_IN_A_PAGE = 150_000
_FEWEST_POINTS, _MOST_POINTS = 1_000, 30_000  # of one line
_SHADE_RESOLUTION = 2_000  # stretches that are closer than this part of the axis are drawn as one
_LINE_COLOURS = ("#1c1c1c", "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#56b4e9")
_SHADE_COLOURS = ("#e69f00", "#b3261e", "#777777")


@dataclass(frozen=True, eq=False)
class Line:
    name: str
    values: Array  # NaN leaves a gap
    is_held: bool = False  # draw steps


@dataclass(frozen=True, eq=False)
class Shade:
    name: str
    mask: Array  # true for the samples to mark


@dataclass(frozen=True, eq=False)
class Chart:
    title: str
    x: Array  # rising
    lines: Sequence[Line]  # the first lies at the bottom, the second on top
    shaded: Sequence[Shade] = ()
    x_label: str = "time [s]"
    group: int = 0  # charts of one group with the same label zoom together


@dataclass(frozen=True)
class Zoomable:
    """The parts of a page. All are HTML already."""

    charts: list[str]
    scripts: str  # stands once, after the charts
    policy: str  # a Content-Security-Policy that allows these scripts, inline styles and images, and nothing else


def zoomable(charts: Sequence[Chart]) -> Zoomable:
    """A long line is thinned to the lowest and highest value of each short stretch, so no peak is lost."""
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    if not charts:
        return Zoomable([], "", policy)
    from bokeh.embed import components
    from bokeh.resources import Resources

    lines = sum(len(chart.lines) for chart in charts)
    points = int(np.clip(_POINTS_IN_A_PAGE // lines, _FEWEST_POINTS, _MOST_POINTS))
    figures = [_figure(chart, points) for chart in charts]
    first_on_axis: dict[tuple[int, str], figure] = {}
    for chart, drawn in zip(charts, figures, strict=True):
        drawn.x_range = first_on_axis.setdefault((chart.group, chart.x_label), drawn).x_range

    script, places = components(figures, wrap_script=False)
    library = Resources("inline", components=["bokeh"]).js_raw[0]
    scripts = [library, f"Bokeh.logger.set_level('error');{script}"]
    hashes = (base64.b64encode(hashlib.sha256(each.encode()).digest()).decode() for each in scripts)
    return Zoomable(
        charts=[_captioned(chart, str(place)) for chart, place in zip(charts, places, strict=True)],
        scripts="\n".join(f"<script>{each}</script>" for each in scripts),
        policy=f"{policy}; script-src " + " ".join(f"'sha256-{each}'" for each in hashes),
    )


def _figure(chart: Chart, points: int) -> "figure":
    from bokeh.models import BasicTickFormatter, DataRange1d
    from bokeh.plotting import figure

    drawn = figure(
        height=190,
        sizing_mode="stretch_width",
        min_border_left=70,
        tools="box_zoom,xpan,xwheel_zoom,reset",
        active_drag="box_zoom",
        x_range=DataRange1d(range_padding=0.01),
    )
    drawn.toolbar.logo = None
    drawn.xaxis.formatter = BasicTickFormatter(use_scientific=False)
    for i, shade in enumerate(chart.shaded):
        if shade.mask.any():
            starts, ends = _stretches(chart.x, shade.mask)
            drawn.vstrip(x0=starts, x1=ends, color=_colour(_SHADE_COLOURS, i), fill_alpha=0.25, line_alpha=0.5)
    for i in [0, *range(len(chart.lines) - 1, 0, -1)]:
        line = chart.lines[i]
        x, y = _thinned(chart.x, line.values, points)
        if line.is_held:
            drawn.step(x, y, mode="after", color=_colour(_LINE_COLOURS, i))
        else:
            drawn.line(x, y, color=_colour(_LINE_COLOURS, i))
        known = np.pad(~np.isnan(y), 1)
        alone = known[1:-1] & ~known[:-2] & ~known[2:]
        if alone.any():
            drawn.scatter(x[alone], y[alone], size=3, color=_colour(_LINE_COLOURS, i))
    return drawn


def _colour(colours: Sequence[str], index: int) -> str:
    return colours[index % len(colours)]


def _thinned(x: Array, values: Array, points: int) -> tuple[Array, Array]:
    values = np.where(np.isfinite(values), values, np.nan)
    if len(values) <= points:
        return x, values
    width = -(-2 * len(values) // points)
    stretches = np.pad(values, (0, -len(values) % width), constant_values=np.nan).reshape(-1, width)
    lowest = np.nan_to_num(stretches, nan=np.inf).argmin(axis=1)
    highest = np.nan_to_num(stretches, nan=-np.inf).argmax(axis=1)
    starts = width * np.arange(len(stretches))
    kept = np.union1d(starts + lowest, starts + highest)
    return x[kept], values[kept]


def _stretches(x: Array, mask: Array) -> tuple[Array, Array]:
    """Where each run of marked samples starts, and where the next sample follows it."""
    edges = np.flatnonzero(np.diff(mask.astype(bool), prepend=False, append=False))
    starts, ends = x[edges[::2]], x[np.minimum(edges[1::2], len(x) - 1)]
    apart = starts[1:] - ends[:-1] > (x[-1] - x[0]) / _SHADE_RESOLUTION
    return starts[np.append(True, apart)], ends[np.append(apart, True)]


def _captioned(chart: Chart, place: str) -> str:
    keys = [(_colour(_LINE_COLOURS, i), "&#9473;", line.name) for i, line in enumerate(chart.lines) if line.name]
    for i, shade in enumerate(chart.shaded):
        if shade.mask.any():
            keys.append((_colour(_SHADE_COLOURS, i), "&#9618;", shade.name))
    legend = "".join(
        f' &ensp;<span style="color: {colour}">{mark}</span> {escape(name)}' for colour, mark, name in keys
    )
    caption = f"<figcaption><b>{escape(chart.title)}</b> over {escape(chart.x_label)}{legend}</figcaption>"
    return f'<figure class="trace" style="margin: .8rem 0">{caption}{place}</figure>'
