"""Free runs of an identified model, and the state to start them from."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Status
from lmssn_train.local_models.simulator import Simulator
from lmssn_train.model import Identified, delayed, physical, standardised
from lmssn_train.optimise.objective import Section, Trainable


@dataclass(frozen=True)
class FreeRun:
    outputs: Array  # (samples, outputs), physical
    states: Array  # (samples, order), standardised, before each step
    status: Array  # (samples,), the bits that the exported step returns


def free_run(model: Identified, inputs: Array, warmup: Array | None = None) -> FreeRun:
    """Simulate physical inputs as the exported step does. The first measured outputs, `warmup`, set the state."""
    signals, stage, simulator = model.inputs, model.stage, Simulator(model.dynamics)
    status = np.zeros(len(inputs), np.uint32)
    u = np.empty(inputs.shape)
    for i, signal in enumerate(signals):
        column = np.ascontiguousarray(inputs[:, i])
        if not np.isfinite(column).all():
            valid = np.isfinite(column)
            status[~valid] |= np.uint32(Status.INPUT_INVALID)
            column = np.append(signal.mean, column[valid])[np.cumsum(valid)]
        _flag(status, column, signal.trained, Status.INPUT_RANGE)
        u[:, i] = (column.clip(*signal.limits) - signal.mean) / signal.scale
    u = delayed(u, [signal.delay for signal in signals], np.zeros(len(signals)) if warmup is None else u[0])
    state = stage.initial_state.astype(float)
    if warmup is not None:
        window = Section.of(u[: len(warmup)], standardised(warmup, model.outputs))
        state = fitted_state(simulator, window, state, stage.training_error)
    states, outputs = simulator.simulate(u, state)
    for column, trained in zip(states.T, stage.state_range.T, strict=True):
        _flag(status, column, trained, Status.STATE_RANGE)
    return FreeRun(physical(outputs, model.outputs), states, status)


def _flag(status: Array, values: Array, trained: Array | tuple[float, float], bit: Status) -> None:
    status[(values < trained[0]) | (values > trained[1])] |= np.uint32(bit)


def fitted_state(model: Trainable, window: Section, guess: Array, noise: float) -> Array:
    """The most probable initial state, given outputs with that RMS error and states of unit spread around the guess."""

    def residuals(state: Array) -> Array:
        errors = window.errors(model.simulate(window.inputs, state.copy())[1])
        return np.append(errors, (noise + 1e-9) * (state - guess))

    state, errors = guess, residuals(guess)
    for _ in range(20):
        jacobian = np.column_stack([(residuals(state + nudge) - errors) / 1e-6 for nudge in 1e-6 * np.eye(len(state))])
        step = np.linalg.lstsq(jacobian, -errors)[0]
        trials = ((state + step / 2**halvings, residuals(state + step / 2**halvings)) for halvings in range(8))
        better = next((trial for trial in trials if trial[1] @ trial[1] < 0.999 * errors @ errors), None)
        if better is None:
            break
        state, errors = better
    return state.copy()
