"""Free runs of an identified model, and the state to start them from."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.lowering.floating import FloatLowering
from lmssn_train.data.section import Section, delayed
from lmssn_train.families.family import Family
from lmssn_train.families.programs import encoder_program
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.recorded import aligned_outputs, behind_lags
from lmssn_train.model.signals import physical, standardised
from lmssn_train.running.columns import Columns
from lmssn_train.running.guards import guards_alone, step_program
from lmssn_train.running.local import Simulates
from lmssn_train.running.scaling import names
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.traced import ProgramSimulator

_BLOCK = 16_384  # samples, so that the guards work within the processor's cache
_STARTS = 8


@dataclass(frozen=True)
class FreeRun:
    outputs: Array  # (samples, outputs), physical
    states: Array  # (samples, order), standardised, before each step
    status: Array  # (samples,), the bits that the exported step returns
    distance: Array  # (samples,), from the middle of the trained region; 1 is its edge
    bounds: Array | None = None  # (samples, outputs): half the width of a 90 % interval, where that was asked for


@dataclass(frozen=True)
class _WarmStart:
    """What the first measured outputs of a record say about its states."""

    first: dict[str, Array]  # by name, before the first sample
    encoded: dict[int, Array]  # x before the sample that follows them, in a model with an encoder

    def blocks(self, samples: int) -> list[slice]:
        starts = sorted({*range(0, samples, _BLOCK), *(row for row in self.encoded if row < samples)})
        return [slice(start, stop) for start, stop in pairwise([*starts, samples])]


def run_model(
    model: Identified, behaviour: Behaviour, inputs: Array, measured: Array | None = None, warmup: int = 0
) -> FreeRun:
    """Simulate physical inputs (samples, inputs) as an export does, with one row for each sample of the model.

    The first `warmup` of the `measured` outputs set the state. With `behaviour.sensor`, all of them are its readings.
    """
    start = _WarmStart({}, {})
    if measured is not None and warmup:
        start = _warm_start(model, inputs[:warmup], measured[:warmup])
    if behaviour.sensor:
        assert measured is not None
        results, states, status, distance = _interpreted(model, behaviour, np.hstack([inputs, measured]), start)
    else:
        results, states, status, distance = _in_kernel(model, behaviour, inputs, start)
    outputs, bounds = np.hsplit(results, [len(model.outputs)])
    return FreeRun(outputs, states, status, distance, bounds if behaviour.uncertainty else None)


def free_run(model: Identified, inputs: Array, warmup: Array | None = None) -> FreeRun:
    """`run_model` with the default behaviour, and with the first measured outputs in `warmup`."""
    return run_model(model, Behaviour(), inputs, warmup, 0 if warmup is None else len(warmup))


def guard_values(model: Identified, behaviour: Behaviour, inputs: Array, name: str) -> Array:
    """What the value of this name in the guards is at each sample of a run."""
    guards = Columns(guards_alone(model, behaviour))
    return np.vstack([guards.named(name) for _ in _run_blocks(guards, model, inputs, _WarmStart({}, {}))])


def _run_blocks(guards: Columns, model: Identified, inputs: Array, start: _WarmStart) -> Iterator[tuple[slice, Array]]:
    """Take the guards from block to block, with the family's kernel between them. Yields the rows and their states."""
    simulator = simulator_of(model.dynamics)
    guards.state |= start.first
    x = guards.state["x"].astype(float)
    for rows in start.blocks(len(inputs)):
        x = start.encoded.get(rows.start, x)
        guards.begin(inputs[rows])
        states, y = simulator.simulate(guards.stored("u"), x)
        guards.give("x", states)
        guards.give("y", y)
        yield rows, states


def _in_kernel(model: Identified, behaviour: Behaviour, inputs: Array, start: _WarmStart) -> tuple[Array, ...]:
    guards = Columns(guards_alone(model, behaviour))
    results = np.empty((len(inputs), len(guards.program.outputs)))
    states = np.empty((len(inputs), model.order))
    status = np.empty(len(inputs), np.uint32)
    distance = np.full(len(inputs), np.nan)
    for rows, states_of_block in _run_blocks(guards, model, inputs, start):
        states[rows] = states_of_block
        results[rows] = guards.outputs()
        status[rows] = guards.status()
        if model.ranges_known:
            distance[rows] = guards.stored("distance")[:, 0]
    return results, states, status, distance


def _interpreted(model: Identified, behaviour: Behaviour, inputs: Array, start: _WarmStart) -> tuple[Array, ...]:
    """A sensor acts on the state, so the whole step runs sample by sample."""
    interpreter = _interpreter(model, behaviour)
    program = interpreter.program
    owners = np.array([program.nodes[state.node].name for state in program.states for _ in state.lsb])
    is_x = owners == "x"
    state = program.initial_state
    for name, values in start.first.items():
        state[owners == name] = values
    blocks = []
    for rows in start.blocks(len(inputs)):
        state[is_x] = start.encoded.get(rows.start, state[is_x])
        trace = interpreter.run(inputs[rows], state)
        before = np.vstack([state[is_x], trace.states[:-1, is_x]])
        blocks.append((trace.outputs, before, trace.status, trace.states[:, owners == "distance"][:, 0]))
        state = trace.states[-1].copy()
    return tuple(map(np.concatenate, zip(*blocks, strict=True)))


@lru_cache(maxsize=4)
def _interpreter(model: Identified, behaviour: Behaviour) -> Interpreter:
    return Interpreter(FloatLowering(step_program(model, behaviour), "float64").run())


@lru_cache(maxsize=4)
def _without_dead_times(model: Identified) -> Identified:
    return replace(model, inputs=tuple(replace(signal, delay=0) for signal in model.inputs), ranges_known=False)


def _warm_start(model: Identified, inputs: Array, measured: Array) -> _WarmStart:
    """The inputs are taken to have stood at their first values for as long as their dead times."""
    guards = Columns(guards_alone(_without_dead_times(model), Behaviour()))
    guards.begin(inputs)
    u = guards.stored("u")
    enabled = guards.named("not_enabled")[:, 0] == 0 if model.enable else np.ones(len(u), bool)
    delays = [signal.delay for signal in model.inputs]
    outputs = names(model.outputs)
    y = standardised(aligned_outputs(measured, enabled, outputs, model.analysers, model.dt), model.outputs)
    window = behind_lags(Section.of(delayed(u, delays, u[0]), y), outputs, model.analysers, model.dt)

    stage = model.stage
    noise = stage.usual_error
    x = fitted_state(
        simulator_of(model.dynamics), window, stage.initial_state.astype(float), noise, _other_starts(stage)
    )
    standing = physical(u[0], model.inputs)
    lines = {f"delay{i + 1}": np.full(delay, standing[i]) for i, delay in enumerate(delays) if delay}
    encoded = _encoded(model.dynamics, window)
    return _WarmStart({"x": x, **lines}, {} if encoded is None else {len(window): encoded})


def _encoded(dynamics: Family, window: Section) -> Array | None:
    """The state after a window, if the model has an encoder and the end of the window all that it reads."""
    past = window[len(window) - dynamics.window :]
    if not 0 < dynamics.window <= len(window) or not past.weights.all():
        return None
    values = np.append(past.inputs, past.outputs)[None]
    return ProgramSimulator(encoder_program(dynamics)).simulate(values, np.empty(0))[1][0].clip(*dynamics.limits)


def _other_starts(stage: Stage) -> Array:
    """A nonlinear model's first outputs can have several explanations, and a saturated state shows no slope."""
    order = stage.dynamics.order
    count = _STARTS if order <= _STARTS else 0
    low, high = stage.state_range
    return np.random.default_rng(0).uniform(low, high, size=(count, order))


def fitted_state(model: Simulates, window: Section, guess: Array, noise: float, others: Iterable[Array] = ()) -> Array:
    """The most probable initial state, given outputs with that RMS error and states of unit spread around the guess.

    The search starts from the guess and from any `others`.
    """

    def residuals(state: Array) -> Array:
        errors = window.errors(model.simulate(window.inputs, state.copy())[1])
        return np.append(errors, (noise + 1e-9) * (state - guess))

    def descend(state: Array) -> tuple[float, Array]:
        errors = residuals(state)
        nudges = 1e-6 * np.eye(len(state))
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
