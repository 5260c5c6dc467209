"""From a translated network, and records of its inputs if there are any, to a model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.records import Record
from lmssn_train.families.imported import Imported
from lmssn_train.importing.graph import numbers
from lmssn_train.importing.listing import integer_bounds, listed, magnitudes
from lmssn_train.importing.steps import Scaling, Step
from lmssn_train.importing.translation import STRETCH, Form
from lmssn_train.model import ranges, region
from lmssn_train.model.describing import input_statistics, measured_signal
from lmssn_train.model.identified import Identified, InputStatistics, Stage
from lmssn_train.model.signals import Signal, physical, standardised
from lmssn_train.running.simulators import simulator_of

_EXTREMES = 256
_MOST_VALUES = 50_000_000  # that are computed to see how large each value of a step gets


@dataclass(frozen=True)
class Side:
    """The inputs or the outputs of a network."""

    names: Sequence[str]
    scaling: Scaling  # from the values in the graph to physical ones


def without_ranges(form: Form, inputs: Side, outputs: Side, dt: float | None) -> Identified:
    def signals(side: Side) -> tuple[Signal, ...]:
        """Their trained ranges and limits are placeholders."""
        found = []
        for name, scale, mean in zip(side.names, side.scaling.gain.tolist(), side.scaling.offset.tolist(), strict=True):
            reach = ranges.NO_BOUND * scale
            found.append(
                Signal(name, "", mean, scale, (mean - 3 * scale, mean + 3 * scale), (mean - reach, mean + reach))
            )
        return tuple(found)

    count = len(inputs.names)
    return Identified(
        inputs=signals(inputs),
        outputs=signals(outputs),
        dt=dt,
        stage=Stage(form.dynamics, form.initial_state, form.dynamics.limits.clip(-3, 3), None, None),
        input_statistics=InputStatistics(np.eye(count), np.full(count, 0.9)),
        faces=np.empty((0, count)),
        ranges_known=False,
    )


def with_ranges(form: Form, inputs: Side, outputs: Side, records: Sequence[Record]) -> Identified:
    simulated = np.vstack([form.simulate(inputs.scaling.inverse(record.inputs)) for record in records])
    place = f"the network's result on {records[0].label}"
    input_signals = tuple(measured_signal(name, records, i) for i, name in enumerate(inputs.names))
    output_signals = tuple(
        Signal.of(name, y, place) for name, y in zip(outputs.names, outputs.scaling(simulated).T, strict=True)
    )
    before = _physical(input_signals).then(inputs.scaling.inverse)
    after = outputs.scaling.then(_physical(output_signals).inverse)
    ends = np.transpose([signal.limits for signal in input_signals])
    standard = [standardised(record.inputs.clip(*ends), input_signals) for record in records]
    return Identified(
        inputs=input_signals,
        outputs=output_signals,
        dt=records[0].dt,
        stage=_staged(form.assembled(before, after), form.span, standard),
        input_statistics=input_statistics(standard),
        faces=region.faces(standard),
    )


def unguarded_run(model: Identified, inputs: Array) -> Array:
    """From physical inputs to physical outputs, with no limit on either and none on the states."""
    assert isinstance(model.dynamics, Imported)
    simulator = simulator_of(_unlimited(model.dynamics))
    u = standardised(inputs, model.inputs)
    return physical(simulator.simulate(u, model.stage.initial_state.copy())[1], model.outputs)


@lru_cache(maxsize=1)
def _unlimited(dynamics: Imported) -> Imported:
    return replace(dynamics, limits=np.outer([-ranges.NO_BOUND, ranges.NO_BOUND], np.ones(dynamics.order)))


def _physical(signals: Sequence[Signal]) -> Scaling:
    return Scaling(np.array([each.scale for each in signals]), np.array([each.mean for each in signals]))


def _staged(step: Step, span: int, records: Sequence[Array]) -> Stage:
    """With the ranges that the states and the other values take on standardised records."""
    simulator = simulator_of(listed(step, span))
    stride = 1 + sum(map(len, records)) * step.graph.size // _MOST_VALUES
    reached = np.array([step.initial, step.initial])
    seen = np.zeros(step.graph.size)
    for record in records:
        state = step.initial.copy()
        for first in range(0, len(record), STRETCH):
            u = record[first : first + STRETCH]
            states = simulator.simulate(u, state)[0]
            visited = np.vstack([reached, states, state])
            reached = np.array([visited.min(axis=0), visited.max(axis=0)])
            seen = np.maximum(seen, magnitudes(step, u[::stride], states[::stride]))
    dynamics = listed(step, span, integer_bounds(step, seen))
    limits = np.where(_stay_within_one(step, reached), [[-1], [1]], dynamics.limits)
    return ranges.staged(replace(dynamics, limits=limits), step.initial, reached, (None, None))


def _stay_within_one(step: Step, reached: Array) -> Array:
    """The states that even extreme inputs and states cannot drive beyond -1 to 1, as the output of a gated cell."""
    random = np.random.default_rng(0)
    computed = ~np.isin(step.following, np.append(step.u, step.x)) & (step.following.imag != 0)
    chosen = computed & (np.abs(reached).max(axis=0) <= 1)
    while chosen.any():
        sizes = 10 ** random.uniform(0, 4, (_EXTREMES, 1))
        u = sizes * random.standard_normal((_EXTREMES, len(step.u)))
        x = np.where(chosen, 1, sizes) * random.choice([-1, 1], (_EXTREMES, len(step.x)))
        leaving = chosen & ~(magnitudes(step, u, x)[numbers(step.following)] <= 1 + 1e-9)
        if not leaving.any():
            break
        chosen &= ~leaving
    return chosen
