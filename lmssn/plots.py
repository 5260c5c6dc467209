"""Plots of a model and of its free runs. Each returns a Matplotlib figure, and none opens a window.

Those that need data take the result of `Model.compare`.
"""

from collections.abc import Callable, Sequence
from functools import wraps
from typing import Any, ParamSpec

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from lmssn import analysis
from lmssn.model import Model
from lmssn.results import Comparison
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.analysis.residuals import correlations
from lmssn_train.data.section import delayed
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model.signals import standardised
from lmssn_train.running.lmssn import Simulator

Arguments = ParamSpec("Arguments")

_MEASURED, _MODEL, _OUTSIDE = "#444444", "#1f6fc5", "#f5c58a"
_BUCKETS, _DOTS, _PANELS = 1200, 20_000, 12  # the most that a plot shows
STYLE: Any = {
    "axes.spines.top": False,
    "axes.spines.right": False,
    "font.size": 9,
    "legend.frameon": False,
    "lines.linewidth": 1.2,
    "svg.hashsalt": "lmssn",
    "text.parse_math": False,  # a name with a $ stays text
}


def _styled(plot: Callable[Arguments, Figure]) -> Callable[Arguments, Figure]:
    @wraps(plot)
    def run(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Figure:
        with rc_context(STYLE):
            return plot(*args, **kwargs)

    return run


def _panels(count: int, columns: int, height: float = 2.8) -> tuple[Figure, list[Any]]:
    count = min(count, _PANELS)
    rows, columns, width = -(-count // columns), min(columns, count), 9 * min(1, (count + 0.3) / columns)
    figure = Figure(figsize=(width, height * rows + 0.3), layout="constrained")
    return figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)]


def _over_time(comparison: Comparison, series: list[tuple[list[Array], str, str]], prefix: str) -> Figure:
    """Records follow each other. A long series is drawn by the least and largest value of each stretch."""
    flagged, dt = np.concatenate(comparison.flagged), comparison.records[0].dt
    starts = np.unique(np.linspace(0, len(flagged), _BUCKETS, endpoint=False).astype(int))
    time = starts * (dt or 1)
    figure, axes = _panels(len(comparison.signals), 1, 2.4)
    for i, (ax, signal) in enumerate(zip(axes, comparison.signals, strict=False)):
        for records, colour, label in series:
            values = np.concatenate([record[:, i] for record in records])
            ends = np.column_stack([np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)])
            ax.plot(time.repeat(2), ends.ravel(), color=colour, label=label, linewidth=0.7)
        outside = np.maximum.reduceat(flagged, starts)
        shading = {"color": _OUTSIDE, "linewidth": 0, "label": "extrapolation", "transform": ax.get_xaxis_transform()}
        ax.fill_between(time, 0, outside.astype(float), step="post", zorder=0, **shading)
        for start in np.cumsum([len(each) for each in comparison.flagged])[:-1][:50]:
            ax.axvline(start * (dt or 1), color="black", linewidth=0.5, linestyle=":")
        ax.set(ylabel=prefix + signal.label, xlim=(0, max(time[-1], 1e-9)))
    axes[-1].set_xlabel("time [s]" if dt else "sample")
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper right", ncols=3)
    return figure


@_styled
def simulation(comparison: Comparison) -> Figure:
    """Measured and simulated outputs, with extrapolation shaded."""
    series = [(comparison.measured, _MEASURED, "measured"), (comparison.simulated, _MODEL, "simulated")]
    return _over_time(comparison, series, "")


@_styled
def error(comparison: Comparison) -> Figure:
    return _over_time(comparison, [(comparison.errors, _MODEL, "measured minus simulated")], "error of ")


@_styled
def correlation(comparison: Comparison) -> Figure:
    """Simulated over measured outputs, with their regression line. A perfect model has slope 1 and no scatter."""
    figure, axes = _panels(len(comparison.signals), 2, 3.8)
    columns = np.vstack(comparison.measured).T, np.vstack(comparison.simulated).T
    for ax, signal, measured, simulated in zip(axes, comparison.signals, *columns, strict=False):
        x, y = measured[~np.isnan(measured)], simulated[~np.isnan(measured)]
        slope = np.mean((x - x.mean()) * y) / x.var() if x.var() else 0
        offset, every, ends = y.mean() - slope * x.mean(), 1 + len(x) // _DOTS, np.array([x.min(), x.max()])
        ax.scatter(x[::every], y[::every], s=3, color=_MODEL, alpha=0.3, linewidths=0, rasterized=True)
        ax.plot(ends, slope * ends + offset, color="black")
        title = f"slope {slope:.3f}, offset {offset:.3g}, scatter {np.std(y - slope * x):.3g}"
        ax.set(xlabel=f"measured {signal.label}", ylabel=f"simulated {signal.label}", title=title)
    return figure


@_styled
def residuals(model: Model, comparison: Comparison, lags: int = 100) -> Figure:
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
def sizes(model: Model) -> Figure:
    """Error against size, along the growth."""
    figure, (ax,) = _panels(1, 2)
    stages = model.sizes or (model.stage,)
    parameters = [stage.dynamics.n_parameters for stage in stages]
    ax.plot(parameters, [stage.training_error for stage in stages], "o-", color=_MEASURED, label="training")
    if stages[0].validation_error is not None:
        ax.plot(parameters, [stage.validation_error for stage in stages], "o-", color=_MODEL, label="held out")
    ax.axvline(model.parameters, color="black", linestyle=":", label="this model")
    ax.set(xlabel="parameters", ylabel="NRMSE", ylim=(0, None))
    ax.legend()
    return figure


@_styled
def partitions(model: Model, inputs: Array | None = None) -> Figure:
    """The trajectory under physical `inputs`, coloured by the most valid local model of each network.

    It is projected on the two signals that the network's partition depends on most.
    """
    dynamics = model.dynamics
    if not isinstance(dynamics, Lmssn) or dynamics.is_linear:
        raise InputError("only an LMSSN with a split has partitions")
    u = standardised(model.typical_inputs(_DOTS) if inputs is None else inputs[:_DOTS], model.inputs)
    simulator = Simulator(dynamics)
    run = simulator.linearise(
        delayed(u, [s.delay for s in model.inputs], u[0]), model.stage.initial_state.astype(float)
    )
    states = [f"x{i + 1}" for i in range(model.order)]
    labels, equations = states + [s.label for s in model.inputs], states + [s.name for s in model.outputs]
    z = run.features[:, :-1] * np.r_[[1] * model.order, [s.scale for s in model.inputs]]
    z += np.r_[[0] * model.order, [s.mean for s in model.inputs]]
    networks = [network for network in dynamics.networks if len(network.local_models) > 1]
    figure, axes = _panels(len(networks), 3)
    for ax, network in zip(axes, networks, strict=False):
        weight = np.linalg.norm(network.splits[:, :-1], axis=0)
        weight[list(network.splitting)] += np.ptp(network.centres, axis=0) if len(network.boxes) else 0
        first, second = np.argsort(-weight, kind="stable")[:2]
        owner = run.gains[:, np.flatnonzero(simulator.wiring.equation == network.equations[0])].argmax(axis=1)
        ax.plot(z[:2000, first], z[:2000, second], color="#cccccc", linewidth=0.4, zorder=0, rasterized=True)
        ax.scatter(z[:, first], z[:, second], c=owner * 2 % 19, cmap="tab20", vmin=0, vmax=19, s=3, rasterized=True)
        title = f"{', '.join(equations[i] for i in network.equations)}: {len(network.local_models)} local models"
        ax.set(xlabel=labels[first], ylabel=labels[second], title=title)
    return figure


@_styled
def static_curves(model: Model, output: int = 0) -> Figure:
    """One output at rest over each input, with the others at their mean. Dotted parts are extrapolation."""
    figure, axes = _panels(len(model.inputs), 3, 2.3)
    for ax, signal in zip(axes, model.inputs, strict=False):
        curve = analysis.static_curve(model, signal.name)
        ax.plot(curve.values, curve.outputs[:, output], ":", color=_MODEL)
        ax.plot(curve.values, np.where(curve.inside, curve.outputs[:, output], np.nan), color=_MODEL, linewidth=2)
        ax.set_xlabel(signal.label)
    for ax in axes[::3]:
        ax.set_ylabel(model.outputs[output].label)
    return figure


@_styled
def poles(model: Model) -> Figure:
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
def front(candidates: Sequence[Any], best: Sequence[Any], winner: Any, budget: Any) -> Figure:
    """Validation error against instructions and against flash, for the candidates of a search."""
    figure, axes = _panels(2, 2, 3.6)
    costs = (
        ("instructions", "instructions per step (not cycles)", budget.max_instructions),
        ("flash", "bytes of flash", budget.max_flash),
    )
    for ax, (cost, label, limit) in zip(axes, costs, strict=True):
        styles = [(candidates, ".", "#bbbbbb", 3, "tried"), (best, "o", _MODEL, 4, "front")]
        for points, marker, colour, size, name in styles + [([winner], "*", "#c5321f", 13, "winner")] * bool(winner):
            x, y = ([getattr(each, part) for each in points] for part in (cost, "error"))
            ax.loglog(x, y, marker, color=colour, markersize=size, label=name)
        if limit:
            ax.axvline(limit, color=_MEASURED, linestyle="--", label="budget")
        ax.set(xlabel=f"{label} on {budget.target}", ylabel="validation NRMSE")
        for axis in (ax.xaxis, ax.yaxis):
            axis.set(major_locator=LogLocator(subs=(1, 2, 5)), major_formatter="{x:g}", minor_formatter="")
    axes[0].legend()
    return figure
