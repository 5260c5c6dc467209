"""Plots of a model and of its free runs. Each returns a Matplotlib figure, and none opens a window.

Those that need data take the result of `Model.compare`.
"""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec, Protocol

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lmssn import analysis
from lmssn.model import Model
from lmssn.results import Comparison, end_to_end, label
from lmssn.subjects import Subject, Trained, usual_inputs
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.analysis.accuracy import by_level, increments, integrals, scored_pairs
from lmssn_train.analysis.residuals import correlations
from lmssn_train.data.section import delayed
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model.signals import physical, standardised
from lmssn_train.running.lmssn import Simulator

Arguments = ParamSpec("Arguments")

_MEASURED, _MODEL, _OUTSIDE = "#444444", "#0072b2", "#f5c58a"
_CONTESTANTS = (_MODEL, "#d55e00", "#009e73", "#cc79a7", "#56b4e9")
_BUCKETS, _DOTS, _PANELS = 1200, 20_000, 12  # the most that a plot shows
_MAP_POINTS = 25  # along each input
_WIDTH = 9  # inches, of a full row of panels
_STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.hashsalt": "lmssn",
    "text.parse_math": False,  # a name with a $ stays text
}


class Plot(Figure):
    """A figure that a notebook shows even before pyplot is loaded."""

    def encoded(self, format: str) -> bytes:
        picture = io.BytesIO()
        metadata = {"Date": None, "Creator": None} if format == "svg" else None
        with rc_context(_STYLE), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph")  # a name in a script that the font lacks; the tables have it
            self.savefig(picture, format=format, dpi=130, metadata=metadata)
        return picture.getvalue()

    def _repr_png_(self) -> bytes:
        return self.encoded("png")


class Costed(Protocol):
    """A candidate of a search."""

    @property
    def error(self) -> float: ...


class Budget(Protocol):
    @property
    def target(self) -> str: ...
    @property
    def max_instructions(self) -> int | None: ...
    @property
    def max_flash(self) -> int | None: ...


def _styled(plot: Callable[Arguments, Plot]) -> Callable[Arguments, Plot]:
    @wraps(plot)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Plot:
        with rc_context(_STYLE):
            return plot(*args, **kwargs)

    return run


def _panels(count: int, columns: int, height: float = 2.8) -> tuple[Plot, list[Axes]]:
    count = min(count, _PANELS)
    rows = math.ceil(count / columns)
    width = _WIDTH * min(1, (count + 0.3) / columns)
    figure = Plot(figsize=(width, height * rows + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, min(columns, count), i + 1) for i in range(count)]


def _colour(contestant: int) -> str:
    return _CONTESTANTS[contestant % len(_CONTESTANTS)]


def _time_label(comparison: Comparison) -> str:
    return "time [s]" if comparison.dt else "sample"


def _over_time(comparison: Comparison, series: list[tuple[list[Array], str, str]], prefix: str) -> Plot:
    """Records follow each other. A long series is drawn by the least and largest value of each stretch."""
    all_times = end_to_end(comparison)
    starts = np.unique(np.linspace(0, len(all_times), _BUCKETS, endpoint=False).astype(int))
    time = all_times[starts]
    flagged = np.maximum.reduceat(np.concatenate(comparison.flagged), starts).astype(float)
    record_starts = np.cumsum([len(each) for each in comparison.measured])[:-1]
    figure, axes = _panels(len(comparison.signals), 1, 2.4)
    for i, (ax, signal) in enumerate(zip(axes, comparison.signals, strict=False)):
        for records, colour, name in series:
            values = np.concatenate([record[:, i] for record in records])
            ends = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
            ax.plot(time.repeat(2), ends.ravel(), color=colour, label=name, linewidth=0.7)
        full_height = ax.get_xaxis_transform()
        ax.fill_between(
            time, 0, flagged, step="post", zorder=0, color=_OUTSIDE, linewidth=0, label="flagged", transform=full_height
        )
        for start in record_starts[:50]:
            ax.axvline(start * (comparison.dt or 1), color="black", linewidth=0.5, linestyle=":")
        ax.set(ylabel=prefix + label(signal), xlim=(0, max(time[-1], 1e-9)))
    axes[-1].set_xlabel(_time_label(comparison))
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


@_styled
def simulation(comparison: Comparison) -> Plot:
    """Measured and simulated outputs, with flagged samples shaded."""
    series = [(comparison.measured, _MEASURED, "measured"), (comparison.simulated, _MODEL, "simulated")]
    return _over_time(comparison, series, "")


@_styled
def error(comparison: Comparison) -> Plot:
    return _over_time(comparison, [(comparison.errors, _MODEL, "measured minus simulated")], "error of ")


@_styled
def cumulative(
    *comparisons: Comparison, output: str | None = None, weight: str | None = None, window: float | None = None
) -> Plot:
    """The integral of weight * output as it grows, and over each `window` of seconds or each record."""
    first = comparisons[0]
    output = output or first.signals[0].name
    unit = first.integral_unit(output, weight)
    figure, (growing, windows) = _panels(2, 2, 3.2)
    for number, comparison in enumerate(comparisons):
        traces = comparison.traces[output]
        every = 1 + len(end_to_end(comparison)) // _BUCKETS
        time = end_to_end(comparison)[::every]
        sums = np.nancumsum(np.vstack([increments(trace, weight) for trace in traces]), axis=0)[::every]
        if not number:
            growing.plot(time, sums[:, 0], color=_MEASURED, linewidth=3, alpha=0.4, label=" measured")
        growing.plot(time, sums[:, 1], color=_colour(number), label=f" {comparison.name}", zorder=9 - number)
        measured, simulated = integrals(traces, weight, window)[:_BUCKETS].T
        windows.scatter(measured, simulated, s=18, color=_colour(number), linewidths=0, zorder=9 - number)
    windows.axline((windows.get_xlim()[0],) * 2, slope=1, color=_MEASURED, linewidth=0.6)
    span = "record" if window is None else f"{window:g} s"
    growing.set(xlabel=_time_label(first), ylabel=f"integral [{unit}]")
    windows.set(xlabel=f"measured per {span} [{unit}]", ylabel=f"estimated per {span} [{unit}]")
    growing.legend()
    return figure


@_styled
def levels(*comparisons: Comparison, output: str | None = None) -> Plot:
    """The RMS error and the bias for each fifth of the measurements."""
    signal = next(each for each in comparisons[0].signals if output in (None, each.name))
    figure, (spread, offset) = _panels(2, 2, 2.6)
    for number, comparison in enumerate(comparisons):
        scores = by_level(*scored_pairs(comparison.traces[signal.name]))
        edges = [*(score.low for score in scores), scores[-1].high]
        style: Any = {"baseline": None, "color": _colour(number), "linewidth": 1.5, "zorder": 9 - number}
        spread.stairs([score.rmse for score in scores], edges, label=f" {comparison.name}", **style)
        offset.stairs([score.bias for score in scores], edges, **style)
    offset.axhline(0, color=_MEASURED, linewidth=0.6)
    unit = label(signal).removeprefix(signal.name)
    spread.set(xlabel=f"measured {label(signal)}", ylabel=f"RMSE{unit}", ylim=(0, 1.1 * spread.get_ylim()[1]))
    offset.set(xlabel=f"measured {label(signal)}", ylabel=f"bias{unit}")
    spread.legend()
    return figure


@_styled
def correlation(comparison: Comparison) -> Plot:
    """Simulated over measured outputs, with their regression line. A perfect model has slope 1 and no scatter."""
    figure, axes = _panels(len(comparison.signals), 2, 3.8)
    for ax, signal in zip(axes, comparison.signals, strict=False):
        x, y = scored_pairs(comparison.traces[signal.name])
        slope = np.mean((x - x.mean()) * y) / x.var() if x.var() else 0
        offset = y.mean() - slope * x.mean()
        every = 1 + len(x) // _DOTS
        ends = np.array([x.min(), x.max()])
        ax.scatter(x[::every], y[::every], s=3, color=_MODEL, alpha=0.3, linewidths=0, rasterized=True)
        ax.plot(ends, slope * ends + offset, color="black")
        title = f"slope {slope:.3f}, offset {offset:.3g}, scatter {np.std(y - slope * x):.3g} {signal.unit}"
        ax.set(xlabel=f"measured {label(signal)}", ylabel=f"simulated {label(signal)}", title=title)
    return figure


@_styled
def residuals(model: Model, comparison: Comparison, lags: int = 100) -> Plot:
    """The error's correlation with itself, and with each input as a multiple of what chance gives."""
    found = correlations(comparison.errors, comparison.inputs, lags)
    figure, axes = _panels(2 * len(model.outputs), 2)
    for i, (own, other, signal) in enumerate(zip(axes[::2], axes[1::2], model.outputs, strict=False)):
        own.plot(found.auto[:, i], color=_MODEL)
        own.set(xlabel="lag [samples]", ylabel="correlation", title=f"error of {signal.name} with itself", ylim=(-1, 1))
        other.axhspan(-1, 1, color="#eeeeee")
        lines = other.plot(found.cross[:, i] / found.bound[i])
        other.set(xlabel="lag [samples]", ylabel="multiple of the 99 % bound", title="with the inputs")
    figure.legend(lines[:_PANELS], [f" {signal.name}" for signal in model.inputs[:_PANELS]], loc="outside right upper")
    return figure


@_styled
def sizes(model: Model) -> Plot:
    """Error against size, along the growth."""
    figure, (ax,) = _panels(1, 2)
    stages = model.sizes or (model.stage,)
    parameters = [stage.dynamics.n_parameters for stage in stages]
    ax.plot(
        parameters, np.array([stage.training_error for stage in stages], float), "o-", color=_MEASURED, label="training"
    )
    held_out = np.array([stage.validation_error for stage in stages], float)
    if not np.isnan(held_out).all():
        ax.plot(parameters, held_out, "o-", color=_MODEL, label="held out")
    ax.axvline(model.parameters, color="black", linestyle=":", label="this model")
    ax.set(xlabel="parameters", ylabel="NRMSE", ylim=(0, None))
    ax.legend()
    return figure


@_styled
def partitions(model: Model, inputs: Array | None = None) -> Plot:
    """The trajectory under physical `inputs`, coloured by the most valid local model of each network.

    It is projected on the two signals that the network's partition depends on most.
    """
    dynamics = model.dynamics
    if not isinstance(dynamics, Lmssn) or dynamics.is_linear:
        raise InputError("only an LMSSN with a split has partitions")
    u = standardised(model.typical_inputs(_DOTS) if inputs is None else inputs[:_DOTS], model.inputs)
    u = delayed(u, [signal.delay for signal in model.inputs], u[0])
    simulator = Simulator(dynamics)
    run = simulator.linearise(u, model.stage.initial_state.astype(float))
    z = np.hstack([run.features[:, : model.order], physical(u, model.inputs)])
    states = [f"x{i + 1}" for i in range(model.order)]
    labels = states + [label(signal) for signal in model.inputs]
    equations = states + [signal.name for signal in model.outputs]
    networks = [network for network in dynamics.networks if len(network.local_models) > 1]
    figure, axes = _panels(len(networks), 3)
    for ax, network in zip(axes, networks, strict=False):
        weight = np.linalg.norm(network.splits[:, :-1], axis=0)
        if len(network.boxes):
            weight[list(network.splitting)] += np.ptp(network.centres, axis=0)
        first, second = np.argsort(-weight, kind="stable")[:2]
        owner = run.gains[:, np.flatnonzero(simulator.wiring.equation == network.equations[0])].argmax(axis=1)
        ax.plot(z[:2000, first], z[:2000, second], color="#cccccc", linewidth=0.4, zorder=0, rasterized=True)
        ax.scatter(z[:, first], z[:, second], c=owner * 2 % 19, cmap="tab20", vmin=0, vmax=19, s=3, rasterized=True)
        title = f"{', '.join(equations[i] for i in network.equations)}: {len(network.local_models)} local models"
        ax.set(xlabel=labels[first], ylabel=labels[second], title=title)
    return figure


@_styled
def static_curves(model: Model, output: int = 0) -> Plot:
    """One output at rest over each input, with the others at their mean. Dotted parts are extrapolation."""
    figure, axes = _panels(len(model.inputs), 3, 2.3)
    for ax, signal in zip(axes, model.inputs, strict=False):
        curve = analysis.static_curve(model, signal.name)
        ax.plot(curve.values, curve.outputs[:, output], ":", color=_MODEL)
        ax.plot(curve.values, np.where(curve.inside, curve.outputs[:, output], np.nan), color=_MODEL, linewidth=2)
        ax.set_xlabel(label(signal))
    for ax in axes[::3]:
        ax.set_ylabel(label(model.outputs[output]))
    return figure


@_styled
def static_map(model: Model, output: int = 0, inputs: Sequence[str] = (), *, of: Subject | None = None) -> Plot:
    """One output at rest over two `inputs`, with the others at their mean. Pale parts are extrapolation.

    By default they are the two that matter most. The report draws the map `of` an export.
    """
    names = [signal.name for signal in model.inputs]
    chosen = list(inputs) or _by_effect(model, output)[:2]
    if len(chosen) != 2 or len(set(chosen) & set(names)) != 2:
        raise InputError(f"a static map is over two of the inputs {', '.join(names)}")
    across, up = (names.index(name) for name in chosen)
    x, y = np.meshgrid(*(np.linspace(*model.inputs[i].trained, _MAP_POINTS) for i in (across, up)))
    points = np.tile([signal.mean for signal in model.inputs], (x.size, 1))
    points[:, across] = x.ravel()
    points[:, up] = y.ravel()
    outputs, inside = (of or Trained(model)).bench(usual_inputs(model)).at_rest(points)
    values = outputs[:, output].reshape(x.shape)

    figure, (ax,) = _panels(1, 2, 3.8)
    figure.set_figwidth(6.4)
    filled = ax.contourf(x, y, values, levels=12, cmap="viridis")
    ax.contourf(x, y, inside.reshape(x.shape).astype(float), levels=[-1, 0.5], colors="white", alpha=0.7)
    figure.colorbar(filled, label=label(model.outputs[output]))
    ax.set(xlabel=label(model.inputs[across]), ylabel=label(model.inputs[up]))
    return figure


def _by_effect(model: Model, output: int) -> list[str]:
    """The inputs, by how far one standard deviation of each moves an output at rest."""
    gains = np.median([np.abs(each.gains[output]) for each in analysis.local_dynamics(model, 12)], axis=0)
    effects = gains * [signal.scale for signal in model.inputs]
    return [model.inputs[i].name for i in np.argsort(-effects, kind="stable")]


@_styled
def poles(model: Model) -> Plot:
    """The poles of linearisations across the trained region. Those outside the circle are locally unstable."""
    figure, (ax,) = _panels(1, 2, 3.8)
    found = np.concatenate([each.poles for each in analysis.local_dynamics(model)])
    circle = np.exp(2j * np.pi * np.linspace(0, 1, 400))
    ax.plot(circle.real, circle.imag, color=_MEASURED, linewidth=0.8)
    ax.scatter(found.real, found.imag, marker="x", s=14, color=_MODEL, linewidths=0.8)
    reach = max(0.05, 1.15 * np.abs(found - 1).max())
    ax.set(xlabel="real part", ylabel="imaginary part", aspect="equal")
    ax.set(xlim=(max(1 - reach, -1.1), 1 + reach / 4), ylim=(-min(0.65 * reach, 1.1), min(0.65 * reach, 1.1)))
    return figure


@_styled
def front(candidates: Sequence[Costed], best: Sequence[Costed], winner: Costed | None, budget: Budget) -> Plot:
    """Validation error against instructions and against flash, for the candidates of a search."""
    figure, axes = _panels(2, 2, 3.6)
    costs = (
        ("instructions", "instructions per step (not cycles)", budget.max_instructions),
        ("flash", "bytes of flash", budget.max_flash),
    )
    groups = [(candidates, ".", "#bbbbbb", 3, "tried"), (best, "o", _MODEL, 4, "front")]
    if winner:
        groups.append(([winner], "*", "#c5321f", 13, "winner"))
    for ax, (cost, heading, limit) in zip(axes, costs, strict=True):
        for points, marker, colour, size, name in groups:
            errors = [each.error for each in points]
            ax.loglog([getattr(each, cost) for each in points], errors, marker, color=colour, ms=size, label=name)
        if limit:
            ax.axvline(limit, color=_MEASURED, linestyle="--", label="budget")
        ax.set(xlabel=f"{heading} on {budget.target}", ylabel="validation NRMSE")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    axes[0].legend()
    return figure
