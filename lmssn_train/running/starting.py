"""Programs that set the state of a step: from past samples through an encoder, or from a known output."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Program, Status
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.running import scaling
from lmssn_train.running.simulators import simulator_of

_SAMPLES = 20_000
_CORRECTIONS = "first", "second"


def initialiser_program(model: Identified, step: Program) -> Program:
    """Sets the states of `step` from past inputs and outputs, as far back as the encoder and the dead times reach."""
    window = model.dynamics.window
    delays = [signal.delay for signal in model.inputs]
    history = window + max(delays)
    signals = model.inputs * history + model.outputs * history
    builder, states = Builder.setting(step, scaling.ports(signals))
    builder.begin("Past inputs and outputs")
    past = _valid(builder, signals, "past")
    positions = np.split(np.arange(len(past)), [history * len(delays)])
    u, y = (rows.reshape(history, -1) for rows in positions)
    builder.update(states["last_input"], past[u[-1]])
    for i in np.flatnonzero(delays):
        builder.update(states[f"delay{i + 1}"], past[u[-delays[i] :, i]])

    builder.begin("Encoder")
    arrived = np.column_stack([u[: history - delay, i][-window:] for i, delay in enumerate(delays)])
    read = np.append(arrived, y[-window:])
    x = model.dynamics.initialise(builder, scaling.standard(past[read], [signals[i] for i in read], "past"))
    builder.update(states["x"], x.clamp(*scaling.ends(builder, model.dynamics.limits, "encoded_limit")))
    return builder.finish(None, (), step.dt)


class _TrialBuilder(Builder):
    """Tries a family's equations without leaving anything in the state. Each trial has tables of its own."""

    trial = ""

    def observe(self, name: str, description: str, value: Value, low: float, high: float) -> Value:
        return value.clamp(low, high).named(name)

    def constant(self, values: ArrayLike, name: str = "", rows: Sequence[str] = (), units: Sequence[str] = ()) -> Value:
        return super().constant(values, f"{self.trial}{name}" if name else "", rows, units)


def starter_program(model: Identified, step: Program) -> Program:
    """Sets the states of `step` from the present inputs and outputs.

    The state is the one that usually goes with them. It is then corrected until the model gives those outputs.
    """
    if not model.ranges_known:
        raise InputError("no trained range is known, so no state is known to start from; import the network with data")
    signals = model.inputs + model.outputs
    n_inputs = len(model.inputs)
    builder, states = _TrialBuilder.setting(step, scaling.ports(signals))
    assert isinstance(builder, _TrialBuilder)
    builder.begin("Known inputs and outputs")
    known = _valid(builder, signals, "known")
    builder.update(states["last_input"], known[:n_inputs])
    for i, signal in enumerate(model.inputs):
        if signal.delay:
            builder.update(states[f"delay{i + 1}"], known[[i] * signal.delay])

    builder.begin("The state that usually goes with them", "x = usual_state (u, y)")
    z = scaling.standard(known, signals, "known")
    usual = _usual_state(model)
    limits = scaling.ends(builder, model.dynamics.limits, "start_limit")
    x = z.affine(usual[:, :-1], usual[:, -1], "usual_state").clamp(*limits).named("usual_x")
    for trial in _CORRECTIONS:
        builder.trial = f"{trial}_"
        y = model.dynamics.step(builder, x, z[:n_inputs])[1]
        builder.begin(f"The {trial} correction", "x += start_gain (known y - y)")
        miss = (z[n_inputs:] - y).named(f"{trial}_miss")
        correction = miss.affine(usual[:, n_inputs:-1], np.zeros(model.order), "start_gain")
        x = (x + correction).clamp(*limits).named(f"{trial}_x")
    builder.update(states["x"], x)
    if "last_output" in states:
        builder.update(states["last_output"], z[n_inputs:])
    return builder.finish(None, (), step.dt)


def _valid(builder: Builder, signals: scaling.Signals, name: str) -> Value:
    """The program's inputs, saturated, and with the training mean for one that is invalid."""
    invalid = builder.input.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named(f"{name}_invalid"))
    means = builder.constant([signal.mean for signal in signals], f"{name}_default")
    return invalid.select(means, builder.input).clamp(*scaling.limits(builder, signals, name)).named(name)


def _usual_state(model: Identified) -> Array:
    """The least-squares map (order, inputs + outputs + 1) from the standardised signals to the state."""
    u = standardised(model.typical_inputs(_SAMPLES), model.inputs)
    x, y = simulator_of(model.dynamics).simulate(u, model.stage.initial_state.astype(float))
    known = np.column_stack([u, y, np.ones(len(u))])
    return np.linalg.lstsq(known, x.clip(*model.dynamics.limits), rcond=1e-4)[0].T
