"""What a calibrator can do to each output: a gain, an offset and a correction curve."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.export.names import distinct
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status

_POINTS = 7
_GAINS = 0.0, 2.0
_EQUATION = """y = gain * y + offset + curve(y)
The curve is linear between its points, and level beyond the first and the last."""


@dataclass(frozen=True)
class Axis:
    """The values of an output at which its curve has its points."""

    first: float
    spacing: float

    @property
    def points(self) -> Array:
        return self.first + self.spacing * np.arange(_POINTS)

    @property
    def span(self) -> float:
        return self.spacing * (_POINTS - 1)


def curve_axes(outputs: Sequence[Port]) -> dict[str, Axis]:
    """By the name of each curve's constant. A bound of another output is not corrected."""
    bounds = {f"{port.name}_bound" for port in outputs}
    corrected = [port for port in outputs if port.name not in bounds]
    names = distinct(port.name for port in corrected)
    return {f"correction_{name}": _round_axis(*port.trained) for name, port in zip(names, corrected, strict=True)}


def _round_axis(low: float, high: float) -> Axis:
    least = (high - low) / (_POINTS - 1)
    spacings = 10.0 ** np.floor(np.log10(least)) * np.array([1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10, 15])
    axes = (Axis(float(np.round(low / spacing) * spacing) + 0.0, float(spacing)) for spacing in spacings)
    return next(axis for axis in axes if axis.points[-1] >= high - axis.spacing / 2)


def with_correction(step: Program, axes: Mapping[str, Axis]) -> Program:
    """The exported values change nothing, and no value changes a substitute."""
    builder, outputs = Builder.continuing(step)
    builder.begin("Calibrator's correction of the outputs", _EQUATION)
    ports = step.outputs[: len(axes)]
    names = [port.name for port in ports]
    units = [port.unit for port in ports]
    # An offset can undo what a gain does to the level. All limits follow from the axes, which `--like` keeps.
    reach = np.array([max(axis.span, np.abs(axis.points).max()) for axis in axes.values()])

    y = outputs if len(ports) == len(outputs) else outputs[: len(ports)]
    gain = builder.tunable(np.ones(len(y)), "output_gain", "Factor on the output", _GAINS, names)
    offset = builder.tunable(np.zeros(len(y)), "output_offset", "Added to the output", (-reach, reach), names, units)
    curves = [_curve(builder, y[i], ports[i], name, axis) for i, (name, axis) in enumerate(axes.items())]
    # The change is computed apart, so that rounding a factor costs the output nothing while the gain is 1.
    change = ((gain - 1.0) * y + offset + builder.concatenate(curves)).named("output_change", names)
    if (not_enabled := dict(step.flags).get(Status.NOT_ENABLED)) is not None:
        change = Value(builder, not_enabled).select(0.0, change)
    corrected = (y + change).named("corrected_output", names)
    if len(ports) < len(outputs):
        corrected = builder.concatenate([corrected, outputs[len(ports) :]])
    return builder.finish(corrected, step.outputs, step.dt)


def _curve(builder: Builder, y: Value, port: Port, name: str, axis: Axis) -> Value:
    """Each point has a weight that is 1 there, and falls to 0 at its neighbours."""
    reach = axis.span / 2
    rows = [f"at {point:g}" for point in axis.points]
    description = f"Added to {port.name}, over the model's own {port.name}"
    values = builder.tunable(np.zeros(_POINTS), name, description, (-reach, reach), rows, [port.unit] * _POINTS)
    # The ends have names because their raw values follow the model's scaling, which retraining may change.
    first = builder.constant(0.0, f"{name}_first_point")
    last = builder.constant(_POINTS - 1.0, f"{name}_last_point")
    position = ((y - axis.first) * (1 / axis.spacing)).clamp(first, last).named(f"{name}_position")
    distances = abs(position - builder.constant(np.arange(_POINTS)))
    weights = (1.0 - distances.clamp(0.0, 1.0)).named(f"{name}_weight", rows)
    return (weights * values).sum().named(f"{name}_here")
