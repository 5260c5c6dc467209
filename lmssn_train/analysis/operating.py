"""Equilibria, static curves and linearisations, in physical units."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.analysis.settling import Outcome, rest, typical_levels
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import bounds, physical, standardised
from lmssn_train.running.local import jacobian, one_step
from lmssn_train.running.simulators import simulator_of

Point = Mapping[str, float] | Sequence[float] | Array | None  # inputs that are not given are at their training mean


@dataclass(frozen=True, eq=False)
class Equilibrium:
    inputs: Array
    state: Array  # standardised
    outputs: Array
    outcome: Outcome  # "settles"; else the run "drifts", "oscillates", "saturates" or "diverges", and ends here
    inside: bool  # the trained region


@dataclass(frozen=True, eq=False)
class StaticCurve:
    input: str
    values: Array  # (points,)
    outputs: Array  # (points, outputs); NaN where the model does not settle
    inside: Array  # (points,)


@dataclass(frozen=True, eq=False)
class Linearised:
    """dx(k+1) = a dx(k) + b du(k), dy(k) = c dx(k) + d du(k). States are standardised, and dead times left out."""

    inputs: Array
    state: Array
    a: Array
    b: Array
    c: Array
    d: Array

    @property
    def poles(self) -> Array:
        return np.linalg.eigvals(self.a)

    @property
    def gains(self) -> Array:
        """(outputs, inputs): the lasting change of each output per unit of each input."""
        return self.c @ np.linalg.lstsq(np.eye(len(self.a)) - self.a, self.b)[0] + self.d


def equilibrium(model: Identified, inputs: Point = None) -> Equilibrium:
    """Where the model comes to rest from its initial state, x = f(x, u). There may be others; see `settling`."""
    values = _point(model, inputs)
    simulator = simulator_of(model.dynamics)
    order = model.order
    u = _standard(model, values)
    end = rest(simulator, model.stage, u, model.stage.initial_state)
    state = end.state
    outputs = end.outputs
    if end.outcome == "settles":  # one Newton step does the rest of a slow approach
        slope = np.eye(order) - jacobian(simulator, state, u)[:order, :order]
        step = np.linalg.lstsq(slope, one_step(simulator, state, u)[:order] - state)[0]
        if np.abs(step).max() < 0.1:
            state = state + step
        outputs = one_step(simulator, state, u)[order:]
    ranges = (values, model.input_box), (state, model.stage.state_range)
    inside = all(((low <= x) & (x <= high)).all() for x, (low, high) in ranges) and (model.faces @ u <= 1).all()
    floors = [0 if signal.name in model.never_negative else -np.inf for signal in model.outputs]
    return Equilibrium(values, state, physical(outputs, model.outputs).clip(floors), end.outcome, bool(inside))


def static_curve(model: Identified, input: str, at: Point = None, points: int = 41) -> StaticCurve:
    """The equilibria across one input's trained range, with the others held `at` a point."""
    position = _position(model, input)
    grid = np.tile(_point(model, at), (points, 1))
    grid[:, position] = np.linspace(*model.inputs[position].trained, points)
    found = [equilibrium(model, row) for row in grid]
    outputs = np.array([each.outputs if each.outcome == "settles" else each.outputs * np.nan for each in found])
    return StaticCurve(input, grid[:, position], outputs, np.array([each.inside for each in found]))


def linearise(model: Identified, inputs: Point = None, state: Array | None = None) -> Linearised:
    """The model around a point: by default the equilibrium of those inputs."""
    values = _point(model, inputs)
    order = model.order
    x = equilibrium(model, values).state if state is None else np.asarray(state, float)
    if x.shape != (order,):
        raise InputError(f"the state must hold {order} numbers")
    slopes = jacobian(simulator_of(model.dynamics), x, _standard(model, values))
    slopes[:, order:] /= [signal.scale for signal in model.inputs]
    slopes[order:] *= np.array([signal.scale for signal in model.outputs])[:, None]
    (a, b), (c, d) = (np.hsplit(rows, [order]) for rows in np.vsplit(slopes, [order]))
    return Linearised(values, x, a, b, c, d)


def local_dynamics(model: Identified, points: int = 50) -> list[Linearised]:
    """Linearisations, with their poles and gains, at equilibria spread over the trained region."""
    return [linearise(model, inputs) for inputs in physical(typical_levels(model, points), model.inputs)]


def _standard(model: Identified, inputs: Array) -> Array:
    return standardised(inputs.clip(*bounds(model.inputs)), model.inputs)


def _position(model: Identified, name: str) -> int:
    names = [signal.name for signal in model.inputs]
    if name not in names:
        raise InputError(f"{name!r} is not one of the inputs {', '.join(names)}")
    return names.index(name)


def _point(model: Identified, inputs: Point) -> Array:
    values = np.array([signal.mean for signal in model.inputs])
    if isinstance(inputs, Mapping):
        values[[_position(model, name) for name in inputs]] = list(inputs.values())
    elif inputs is not None:
        values = np.array(inputs, float, ndmin=1)
    if values.shape != (len(model.inputs),) or not np.isfinite(values).all():
        raise InputError(f"an operating point must hold a finite value for each of the {len(model.inputs)} inputs")
    return values
