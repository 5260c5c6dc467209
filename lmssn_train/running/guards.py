"""The step program of a model: its family's equations between the guards that every model gets."""

from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_train.model import region
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import Signal, standardised, trained_box
from lmssn_train.running.observer import sensor_gain

# A point is far from the data past this distance, until it is back at 1. Data may rest at 1, as a switch does.
FAR = 1 + 1 / 32
_FARTHEST = 15  # a bound on distances, for their integer format
_BLEND_STEPS = 32


def step_program(model: Identified, behaviour: Behaviour, settling_steps: int = 0) -> Program:
    sensors = [replace(s, name=f"{s.name}_sensor", column=s.column or s.name) for s in model.outputs * behaviour.sensor]
    builder, n_inputs = Builder(_ports((*model.inputs, *sensors))), len(model.inputs)
    builder.settling_steps = settling_steps
    if not model.ranges_known and behaviour != Behaviour():
        raise InputError(
            "no trained range is known, so there is no fallback or correction; import the network with data"
        )
    builder.section = "Extrapolation check of the inputs"
    ends = _limits(builder, model.inputs, "input")
    limited = _valid_inputs(builder, builder.input[:n_inputs] if sensors else builder.input, ends, model.inputs)
    distances = [_input_check(builder, limited, model.inputs)] if model.ranges_known else []
    u = present = _standardised(builder, limited, model.inputs, "input")
    if any(signal.delay for signal in model.inputs):
        u = _standardised(
            builder, _delayed(builder, limited, model.inputs).within(*ends), model.inputs, "delayed_input"
        )

    builder.section = "Extrapolation check and saturation of the states"
    stage, far = model.stage, None
    stored = builder.state("x", "the model's state", stage.initial_state, model.dynamics.limits)
    x = stored.clamp(*_ends(builder, model.dynamics.limits, "state_limit")).named("x")
    if model.ranges_known:
        state_distance = _across(builder, x, stage.state_range, "state").max().named("state_distance")
        builder.flag(Status.STATE_RANGE, (state_distance > 1.0).named("state_outside"))
        far = _far_from_data(builder, present, [*distances, state_distance], model)

    if sensors and model.dynamics.predicts:
        following, y = model.dynamics.predict(builder, x, u, lambda y: _innovation(builder, y, model))
    else:
        following, y = model.dynamics.step(builder, x, u)
        if sensors:
            following += _innovation(builder, y, model).affine(sensor_gain(model), np.zeros(model.order), "correction")
    builder.update(stored, following)
    if behaviour.fallback != "saturate" and far is not None:
        builder.section = "Fallback"
        y = _held(builder, y, far, model) if behaviour.fallback == "hold" else _blended(builder, y, u, far, model)

    builder.section = "Output equation"
    scale = builder.constant([signal.scale for signal in model.outputs], "output_scale")
    mean = builder.constant([signal.mean for signal in model.outputs], "output_mean")
    return builder.finish((y * scale + mean).named("output"), _ports(model.outputs), model.dt)


def initialiser_program(model: Identified, step: Program) -> Program:
    """Sets the states of `step` from past inputs and outputs, as far back as the encoder and the dead times reach."""
    window, delays = model.dynamics.window, [signal.delay for signal in model.inputs]
    history = window + max(delays)
    signals = model.inputs * history + model.outputs * history
    builder, states = Builder.setting(step, _ports(signals))
    builder.section = "Past inputs and outputs"
    invalid = builder.input.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named("past_invalid"))
    means = builder.constant([signal.mean for signal in signals], "past_default")
    past = invalid.select(means, builder.input).clamp(*_limits(builder, signals, "past")).named("past")
    u, y = (rows.reshape(history, -1) for rows in np.split(np.arange(len(past)), [history * len(delays)]))
    builder.update(states["last_input"], past[u[-1]])
    for i in np.flatnonzero(delays):
        builder.update(states[f"delay{i + 1}"], past[u[-delays[i] :, i]])

    builder.section = "Encoder"
    read = np.append(
        np.column_stack([u[: history - delay, i][-window:] for i, delay in enumerate(delays)]), y[-window:]
    )
    x = model.dynamics.initialise(builder, _standardised(builder, past[read], tuple(signals[i] for i in read), "past"))
    builder.update(states["x"], x.clamp(*_ends(builder, model.dynamics.limits, "encoded_limit")))
    return builder.finish(None, (), model.dt)


def _ports(signals: tuple[Signal, ...]) -> list[Port]:
    return [Port(s.name, s.unit, s.trained, s.limits, column=s.column, number=s.number) for s in signals]


def _ends(builder: Builder, ends: Array, name: str) -> tuple[Value, Value]:
    return builder.constant(ends[0], f"{name}_min"), builder.constant(ends[1], f"{name}_max")


def _limits(builder: Builder, signals: tuple[Signal, ...], name: str) -> tuple[Value, Value]:
    return _ends(builder, np.transpose([signal.limits for signal in signals]), f"{name}_limit")


def _valid_inputs(builder: Builder, raw: Value, ends: tuple[Value, Value], signals: tuple[Signal, ...]) -> Value:
    description = "the last valid inputs, saturated"
    last = builder.past_inputs("last_input", description, [signal.mean for signal in signals], range(len(signals)))
    invalid = raw.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named("input_invalid"))
    return builder.update(last, invalid.select(last, raw).clamp(*ends), "valid_input")


def _input_check(builder: Builder, valid: Value, signals: tuple[Signal, ...]) -> Value:
    description = "of each input from the middle of its trained range in the last step; above 1 it is outside"
    distances = _across(builder, valid, trained_box(signals), "input")
    distance = builder.observe("input_distance", description, distances, 0, _FARTHEST).max().named("box_distance")
    builder.flag(Status.INPUT_RANGE, (distance > 1.0).named("input_outside"))
    return distance


def _delayed(builder: Builder, valid: Value, signals: tuple[Signal, ...]) -> Value:
    builder.section = "Dead times"
    present = [valid[i] for i in range(len(signals))]
    for i, signal in enumerate(signals):
        if signal.delay:
            description = f"dead time of {signal.name}, oldest first"
            line = builder.past_inputs(f"delay{i + 1}", description, [signal.mean] * signal.delay, [i] * signal.delay)
            builder.update(line, builder.concatenate([line, valid[i]])[1:])
            present[i] = line[0]
    return builder.concatenate(present)


def _across(builder: Builder, values: Value, ends: Array, name: str) -> Value:
    """0 in the middle between the ends, and 1 at either."""
    centre = builder.constant(ends.mean(axis=0), f"{name}_centre")
    return abs((values - centre) * builder.constant(2 / np.ptp(ends, axis=0), f"{name}_range_gain"))


def _standardised(builder: Builder, limited: Value, signals: tuple[Signal, ...], name: str) -> Value:
    means = builder.constant([signal.mean for signal in signals], f"{name}_mean")
    gains = builder.constant([1 / signal.scale for signal in signals], f"{name}_gain")
    return ((limited - means) * gains).named(f"standard_{name}")


def _far_from_data(builder: Builder, u: Value, distances: list[Value], model: Identified) -> Value:
    builder.section = "Extrapolation check: distance from the training data"
    if len(model.faces):
        names = [signal.name for signal in model.inputs]
        relations = "; ".join(f"{i}: {region.relation(face, names)}" for i, face in enumerate(model.faces))
        description = f"above 1, these inputs did not occur together in training. {relations}"
        beyond = u.affine(model.faces, np.zeros(len(model.faces)), "face")
        distances = [*distances, builder.observe("face_distance", description, beyond, -_FARTHEST, _FARTHEST).max()]
    description = "from the middle of the trained region in the last step; 1 is its edge"
    distance = builder.observe("distance", description, builder.concatenate(distances).max(), 0, _FARTHEST)
    was_far = builder.state("far", "1 if the last step was far from the training data", [0.0], [[0.0], [1.0]], "whole")
    far = (distance > (was_far > 0.5).select(1.0, FAR)).named("far_from_data")
    builder.update(was_far, far.select(1.0, 0.0))
    builder.flag(Status.FAR_FROM_DATA, far)
    return far


def _innovation(builder: Builder, y: Value, model: Identified) -> Value:
    builder.section = "Correction of the state from the sensors"
    raw = builder.input[len(model.inputs) :]
    measured = _standardised(builder, raw.clamp(*_limits(builder, model.outputs, "sensor")), model.outputs, "sensor")
    return raw.invalid().select(0.0, measured - y).named("innovation")


def _held(builder: Builder, y: Value, far: Value, model: Identified) -> Value:
    limits = standardised(np.transpose([signal.limits for signal in model.outputs]), model.outputs)
    last = builder.state("last_output", "the last outputs near the data, standardised", np.zeros(len(y)), limits)
    builder.flag(Status.FALLBACK, far)
    y = far.select(last, y).clamp(*_ends(builder, limits, "held_limit")).named("held_output")
    builder.update(last, y)
    return y


def _blended(builder: Builder, y: Value, u: Value, far: Value, model: Identified) -> Value:
    """The linear model always runs alongside, so that its state is right when it takes over."""
    if (base := model.base) is None or base.dynamics.family != "lmssn":
        raise InputError("this model has no linear model to fall back on; choose --fallback hold")
    dynamics, order = base.dynamics, base.dynamics.order
    stored = builder.state("x_linear", "the linear model's state, standardised", base.initial_state, dynamics.limits)
    x = stored.clamp(*_ends(builder, dynamics.limits, "linear_limit")).named("x_linear")
    z, matrix = builder.concatenate([x, u]), dynamics.matrix
    change = matrix[:order] - np.eye(order, matrix.shape[1])
    builder.update(stored, x + z.affine(change[:, :-1], change[:, -1], "linear_state"))
    linear = z.affine(matrix[order:, :-1], matrix[order:, -1], "linear_output")

    share = builder.state("linear_share", "the linear model's share of the output", [0.0], [[0.0], [1.0]], "word")
    moved = (share + far.select(1 / _BLEND_STEPS, -1 / _BLEND_STEPS)).clamp(0.0, 1.0).named("linear_share")
    builder.update(share, moved)
    builder.flag(Status.FALLBACK, moved > 0.5 / _BLEND_STEPS)
    return (y + moved * (linear - y)).named("blended_output")
