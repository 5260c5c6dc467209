"""Free runs of an identified model, and the state to start them from."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Status
from lmssn_train.data.section import Section, delayed
from lmssn_train.families.family import Family
from lmssn_train.families.programs import encoder_program
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.signals import physical, standardised, trained_box
from lmssn_train.running.guards import FAR, Behaviour, step_program
from lmssn_train.running.local import Simulates
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.traced import Traced

_STARTS = 8
_USUAL_ERROR = 0.1  # stands in for the training error of a network that was trained elsewhere


@dataclass(frozen=True)
class FreeRun:
    outputs: Array  # (samples, outputs), physical
    states: Array  # (samples, order), standardised, before each step
    status: Array  # (samples,), the bits that the exported step returns
    distance: Array  # (samples,), from the middle of the trained region; 1 is its edge


def free_run(model: Identified, inputs: Array, warmup: Array | None = None) -> FreeRun:
    """Simulate physical inputs as the default export does, but in the family's fast kernel.

    The first measured outputs, `warmup`, set the state.
    """
    signals, stage, simulator = model.inputs, model.stage, simulator_of(model.dynamics)
    status = np.zeros(len(inputs), np.uint32)
    u, distance = np.empty(inputs.shape), np.zeros(len(inputs))

    def check(values: Array, ends: Array, bit: Status) -> None:
        across = np.abs(values - ends.mean()) * (2 / np.ptp(ends))
        status[across > 1] |= np.uint32(bit)
        np.maximum(distance, across, out=distance)

    for i, (signal, trained) in enumerate(zip(signals, trained_box(signals).T, strict=True)):
        column = np.ascontiguousarray(inputs[:, i])
        if not np.isfinite(column).all():
            valid = np.isfinite(column)
            status[~valid] |= np.uint32(Status.INPUT_INVALID)
            column = np.append(signal.mean, column[valid])[np.cumsum(valid)]
        check(column := column.clip(*signal.limits), trained, Status.INPUT_RANGE)
        u[:, i] = (column - signal.mean) / signal.scale
    np.maximum(distance, (model.faces @ u.T).max(axis=0, initial=0), out=distance)
    u = delayed(u, [signal.delay for signal in signals], np.zeros(len(signals)) if warmup is None else u[0])
    state = stage.initial_state.astype(float)
    if warmup is not None:
        window = Section.of(u[: len(warmup)], standardised(warmup, model.outputs))
        state = fitted_state(simulator, window, state, stage.training_error or _USUAL_ERROR, _other_starts(stage))
    states, outputs = simulator.simulate(u, state)
    if warmup is not None and (encoded := _encoded(model.dynamics, window)) is not None:
        states[len(warmup) :], outputs[len(warmup) :] = simulator.simulate(u[len(warmup) :], encoded)
    for column, limits, trained in zip(states.T, model.dynamics.limits.T, stage.state_range.T, strict=True):
        check(column.clip(*limits), trained, Status.STATE_RANGE)
    last_clear = np.maximum.accumulate(np.arange(len(u)) * ((distance > FAR) | (distance <= 1)))
    status[distance[last_clear] > FAR] |= np.uint32(Status.FAR_FROM_DATA)
    if not model.ranges_known:
        status, distance = status & np.uint32(Status.INPUT_INVALID), distance * np.nan
    return FreeRun(physical(outputs, model.outputs), states, status, distance)


def programmed_run(model: Identified, behaviour: Behaviour, inputs: Array, warmup: Array | None = None) -> FreeRun:
    """`free_run` with a fallback or a sensor, which runs the step program itself. Sensors follow the `inputs`."""
    from lmssn_codegen.backends.interpreter import Interpreter
    from lmssn_codegen.lowering.floating import FloatLowering

    program = FloatLowering(step_program(model, behaviour), "float64").run()
    owners = np.array([program.nodes[state.node].name for state in program.states for _ in state.lsb])
    start = program.initial_state
    if warmup is not None:
        start[owners == "x"] = free_run(model, inputs[: len(warmup), : len(model.inputs)], warmup).states[0]
        for i, first in enumerate(inputs[0]):
            start[(owners == f"delay{i + 1}") & np.isfinite(first)] = first
    trace = Interpreter(program).run(inputs, start)
    states = np.vstack([start, trace.states[:-1]])[:, owners == "x"]
    return FreeRun(trace.outputs, states, trace.status, trace.states[:, owners == "distance"][:, 0])


def _encoded(dynamics: Family, window: Section) -> Array | None:
    """The state after a window, if the model has an encoder and the end of the window all that it reads."""
    past = window[len(window) - dynamics.window :]
    if not 0 < dynamics.window <= len(window) or not past.weights.all():
        return None
    values = np.append(past.inputs, past.outputs)[None]
    return Traced(dynamics, encoder_program).simulate(values, np.empty(0))[1][0].clip(*dynamics.limits)


def _other_starts(stage: Stage) -> Array:
    """A nonlinear model's first outputs can have several explanations, and a saturated state shows no slope."""
    order, (low, high) = stage.dynamics.order, stage.state_range
    return np.random.default_rng(0).uniform(low, high, size=(_STARTS * (order <= _STARTS), order))


def fitted_state(model: Simulates, window: Section, guess: Array, noise: float, others: Iterable[Array] = ()) -> Array:
    """The most probable initial state, given outputs with that RMS error and states of unit spread around the guess.

    The search starts from the guess and from any `others`.
    """

    def residuals(state: Array) -> Array:
        errors = window.errors(model.simulate(window.inputs, state.copy())[1])
        return np.append(errors, (noise + 1e-9) * (state - guess))

    def descend(state: Array) -> tuple[float, Array]:
        errors, nudges = residuals(state), 1e-6 * np.eye(len(state))
        for _ in range(20):
            jacobian = np.column_stack([(residuals(state + nudge) - errors) / 1e-6 for nudge in nudges])
            step = np.linalg.lstsq(jacobian, -errors)[0]
            trials = ((state + step / 2**halvings, residuals(state + step / 2**halvings)) for halvings in range(8))
            better = next((trial for trial in trials if trial[1] @ trial[1] < 0.999 * errors @ errors), None)
            if better is None:
                break
            state, errors = better
        return float(errors @ errors), state.copy()

    if not len(guess):
        return guess
    return min(map(descend, [guess, *others]), key=lambda result: result[0])[1]
