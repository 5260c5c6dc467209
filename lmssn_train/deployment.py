"""The step program of a model: its family's equations between the guards that every model gets."""

import numpy as np

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_train.local_models import equations
from lmssn_train.model import Identified, Signal


def step_program(model: Identified) -> Program:
    builder = Builder(_ports(model.inputs))
    u = _guarded_inputs(builder, model.inputs)

    builder.section = "Extrapolation check and saturation of the states"
    stage = model.stage
    stored = builder.state("x", "the model's state, standardised", stage.initial_state, model.dynamics.limits)
    builder.flag(
        Status.STATE_RANGE, stored.outside(*_ends(builder, stage.state_range, "state_trained")).named("state_outside")
    )
    x = stored.clamp(*_ends(builder, model.dynamics.limits, "state_limit")).named("x")

    following, y = equations.step(model.dynamics, builder, x, u)
    builder.update(stored, following)

    builder.section = "Output equation"
    scale = builder.constant([signal.scale for signal in model.outputs], "output_scale")
    mean = builder.constant([signal.mean for signal in model.outputs], "output_mean")
    return builder.finish((y * scale + mean).named("output"), _ports(model.outputs), model.dt)


def _ports(signals: tuple[Signal, ...]) -> list[Port]:
    return [Port(s.name, s.unit, s.trained, s.limits, column=s.column, number=s.number) for s in signals]


def _ends(builder: Builder, ends: np.ndarray, name: str) -> tuple[Value, Value]:
    return builder.constant(ends[0], f"{name}_min"), builder.constant(ends[1], f"{name}_max")


def _guarded_inputs(builder: Builder, signals: tuple[Signal, ...]) -> Value:
    """Replace invalid inputs, flag extrapolation, then delay, saturate and standardise."""
    builder.section = "Extrapolation check of the inputs"
    means = [signal.mean for signal in signals]
    last = builder.past_inputs("last_input", "the last valid inputs", means, range(len(signals)))
    invalid = builder.input.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named("input_invalid"))
    valid = invalid.select(last, builder.input).named("valid_input")
    builder.update(last, valid)
    trained = _ends(builder, np.transpose([signal.trained for signal in signals]), "input_trained")
    builder.flag(Status.INPUT_RANGE, valid.outside(*trained).named("input_outside"))

    if any(signal.delay for signal in signals):
        builder.section = "Dead times"
        present = []
        for i, signal in enumerate(signals):
            present.append(valid[i])
            if signal.delay:
                description = f"dead time of {signal.name}, oldest first"
                line = builder.past_inputs(
                    f"delay{i + 1}", description, [signal.mean] * signal.delay, [i] * signal.delay
                )
                builder.update(line, builder.concatenate([line, valid[i]])[1:])
                present[-1] = line[0]
        valid = builder.concatenate(present)

    limited = valid.clamp(*_ends(builder, np.transpose([signal.limits for signal in signals]), "input_limit"))
    gains = builder.constant([1 / signal.scale for signal in signals], "input_gain")
    return ((limited - builder.constant(means, "input_mean")) * gains).named("standard_input")
