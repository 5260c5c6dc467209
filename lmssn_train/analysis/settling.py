"""What a model does while its inputs stand still: settle, oscillate or run into its state limits."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.signals import standardised
from lmssn_train.running.local import Simulates
from lmssn_train.running.simulators import simulator_of

_STRETCH, _LONGEST = 256, 16_384  # steps
_STILL = 1e-4  # of a standard deviation: what an output that has settled still moves by in one stretch
_RUNAWAY = 8  # standard deviations from the mean
_VISIBLE = 0.05  # of a standard deviation: an oscillation, or a difference between two equilibria


@dataclass(frozen=True)
class Rest:
    """The end of a run with constant inputs, in standardised units."""

    state: Array
    outputs: Array
    steps: int
    outcome: str  # "settles", "drifts" (slowly, to the end of the run), "oscillates", "saturates" or "diverges"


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
    state, inputs, steps = state.astype(float), np.tile(u, (_STRETCH, 1)), 0
    swing, reversing = np.inf, False
    while steps < longest:
        outputs, earlier = simulator.simulate(inputs, state)[1], swing
        steps, swing = steps + _STRETCH, float(np.ptp(outputs, axis=0).max())
        reversing = bool((np.abs(np.diff(outputs, axis=0)).sum(axis=0) > 2 * np.ptp(outputs, axis=0) + _VISIBLE).any())
        if swing < _STILL:
            break
    low, high = stage.dynamics.limits
    outcome = "settles" if swing < _STILL else "oscillates" if reversing and swing > 0.9 * earlier else "drifts"
    if ((state < low) | (state > high)).any():
        outcome = "diverges" if np.abs(outputs[-1]).max() > _RUNAWAY else "saturates"
    return Rest(state, outputs[-1], steps, outcome)


def scan(stage: Stage, levels: Array, starts: int = 4, longest: int = _LONGEST) -> Settling:
    """Hold each row of standardised `levels`, from the initial state and from random corners of the trained states."""
    simulator, random = simulator_of(stage.dynamics), np.random.default_rng(0)
    runs, several = [], 0
    for u in levels:
        corners = np.where(random.random((starts - 1, stage.dynamics.order)) < 0.5, *stage.state_range)
        runs += (own := [rest(simulator, stage, u, state, longest) for state in (stage.initial_state, *corners)])
        ends = [run.outputs for run in own if run.outcome == "settles"]
        several += bool(ends and np.ptp(ends, axis=0).max() > _VISIBLE)
    counts = [
        sum(run.outcome == outcome for run in runs)
        for outcome in ("settles", "drifts", "oscillates", "saturates", "diverges")
    ]
    steps = max((run.steps for run in runs if run.outcome == "settles"), default=longest)
    return Settling(len(runs), *counts, several, steps)  # type: ignore[call-arg]


def is_sound(stage: Stage, inputs: Array) -> bool:
    """Whether it neither oscillates nor diverges at levels of these standardised inputs, and forgets a disturbance."""
    held = scan(stage, inputs[np.linspace(0, len(inputs) - 1, 24).astype(int)], starts=2, longest=_LONGEST // 4)
    if held.oscillates or held.diverges or held.saturates > held.runs / 2:
        return False
    simulator, run = simulator_of(stage.dynamics), np.resize(inputs, (_LONGEST // 2, inputs.shape[1]))
    corners = np.where(np.random.default_rng(0).random((8, stage.dynamics.order)) < 0.5, *stage.dynamics.limits)
    usual, *others = (simulator.simulate(run, state.astype(float))[1] for state in (stage.initial_state, *corners))
    gaps = np.abs(np.array(others) - usual)
    return bool(gaps[:, -_STRETCH:].mean(axis=1).max() < max(_VISIBLE, 0.5 * gaps[:, : len(run) // 2].mean()))


def typical_levels(model: Identified, count: int) -> Array:
    """Standardised inputs spread over the trained region."""
    inputs = standardised(model.typical_inputs(20_000), model.inputs)
    inside = inputs[(inputs @ model.faces.T <= 1).all(axis=1)]
    return inside[np.linspace(0, len(inside) - 1, count).astype(int)] if len(inside) else inputs[:count]


def settling_steps(model: Identified) -> int:
    """How long the slowest output takes from the initial state to an equilibrium, with dead times."""
    return scan(model.stage, typical_levels(model, 8), starts=1).steps + max(signal.delay for signal in model.inputs)
