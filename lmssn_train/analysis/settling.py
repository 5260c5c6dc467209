"""What a model does while its inputs stand still: settle, oscillate or run into its state limits."""

from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.signals import standardised
from lmssn_train.running.local import Simulates
from lmssn_train.running.simulators import simulator_of

_STRETCH = 256  # steps
_LONGEST = 16_384
_STILL = 1e-4  # of a standard deviation: what an output that has settled still moves by in one stretch
_RUNAWAY = 8  # standard deviations from the mean
_VISIBLE = 0.05  # of a standard deviation: an oscillation, or a difference between two equilibria

Outcome = Literal["settles", "drifts", "oscillates", "saturates", "diverges"]


@dataclass(frozen=True)
class Rest:
    """The end of a run with constant inputs, in standardised units."""

    state: Array
    outputs: Array
    steps: int
    outcome: Outcome


@dataclass(frozen=True)
class Settling:
    """Counts of runs with constant inputs. It is a scan, and no proof."""

    runs: int
    settles: int
    drifts: int  # still moves one way after 16,384 steps, as an integrator does
    oscillates: int
    saturates: int  # ends at the limit of a state
    diverges: int  # does so with an output over 8 standard deviations from its mean
    several_equilibria: int  # input levels at which runs from different states settle at different outputs
    steps: int  # that the slowest of the runs that settle takes


def rest(simulator: Simulates, stage: Stage, u: Array, state: Array, longest: int = _LONGEST) -> Rest:
    state = state.astype(float)
    inputs = np.tile(u, (_STRETCH, 1))
    steps = 0
    swing = np.inf
    while steps < longest and swing >= _STILL:
        earlier_swing = swing
        outputs = simulator.simulate(inputs, state)[1]
        swing = float(np.ptp(outputs, axis=0).max())
        steps += _STRETCH

    low, high = stage.dynamics.limits
    travelled = np.abs(np.diff(outputs, axis=0)).sum(axis=0)
    reverses = (travelled > 2 * np.ptp(outputs, axis=0) + _VISIBLE).any()
    outcome: Outcome
    if ((state < low) | (state > high)).any():
        outcome = "diverges" if np.abs(outputs[-1]).max() > _RUNAWAY else "saturates"
    elif swing < _STILL:
        outcome = "settles"
    else:
        outcome = "oscillates" if reverses and swing > 0.9 * earlier_swing else "drifts"
    return Rest(state, outputs[-1], steps, outcome)


def scan(stage: Stage, levels: Array, starts: int = 4, longest: int = _LONGEST) -> Settling:
    """Hold each row of standardised `levels`, from the initial state and from random corners of the trained states."""
    simulator = simulator_of(stage.dynamics)
    random = np.random.default_rng(0)
    runs = []
    several_equilibria = 0
    for u in levels:
        corners = np.where(random.random((starts - 1, stage.dynamics.order)) < 0.5, *stage.state_range)
        at_level = [rest(simulator, stage, u, state, longest) for state in (stage.initial_state, *corners)]
        runs += at_level
        ends = [run.outputs for run in at_level if run.outcome == "settles"]
        if ends and np.ptp(ends, axis=0).max() > _VISIBLE:
            several_equilibria += 1
    counts = Counter(run.outcome for run in runs)
    return Settling(
        runs=len(runs),
        settles=counts["settles"],
        drifts=counts["drifts"],
        oscillates=counts["oscillates"],
        saturates=counts["saturates"],
        diverges=counts["diverges"],
        several_equilibria=several_equilibria,
        steps=max((run.steps for run in runs if run.outcome == "settles"), default=longest),
    )


def is_sound(stage: Stage, inputs: Array) -> bool:
    """Whether it neither oscillates nor diverges at levels of these standardised inputs, and forgets a disturbance."""
    held = scan(stage, inputs[np.linspace(0, len(inputs) - 1, 24).astype(int)], starts=2, longest=_LONGEST // 4)
    if held.oscillates or held.diverges or held.saturates > held.runs / 2:
        return False
    simulator = simulator_of(stage.dynamics)
    run = np.resize(inputs, (_LONGEST // 2, inputs.shape[1]))
    corners = np.where(np.random.default_rng(0).random((8, stage.dynamics.order)) < 0.5, *stage.dynamics.limits)
    usual, *others = (simulator.simulate(run, state.astype(float))[1] for state in (stage.initial_state, *corners))
    gaps = np.abs(np.array(others) - usual)
    at_the_end = gaps[:, -_STRETCH:].mean(axis=1).max()
    at_first = gaps[:, : len(run) // 2].mean()
    return bool(at_the_end < max(_VISIBLE, 0.5 * at_first))


def typical_levels(model: Identified, count: int) -> Array:
    """Standardised inputs spread over the trained region."""
    inputs = standardised(model.typical_inputs(20_000), model.inputs)
    inside = inputs[(inputs @ model.faces.T <= 1).all(axis=1)]
    return inside[np.linspace(0, len(inside) - 1, count).astype(int)] if len(inside) else inputs[:count]


def settling_steps(model: Identified) -> int:
    """How long the slowest output takes from the initial state to an equilibrium, with dead times."""
    return scan(model.stage, typical_levels(model, 8), starts=1).steps + max(signal.delay for signal in model.inputs)
