"""The step program of a model: its family's equations between the guards that every model gets."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import bounds
from lmssn_train.running import extrapolation, fallbacks, scaling, uncertainty
from lmssn_train.running.observer import Observer, sensor_signals
from lmssn_train.running.scaling import Signals, names, units
from lmssn_train.running.task import TaskBuilder, calls_in_a_sample

_UNLIMITED = 1e30  # beyond any signal, and within float32


@dataclass(frozen=True)
class _Guarded:
    """What the guards ahead of the dynamics have made."""

    u: Value  # standardised, after the dead times
    stored_x: Value
    x: Value  # saturated
    disabled: Value | None  # None in a model that always runs
    far: Value | None = None  # None if no trained range is known
    aftereffect: Value | None = None


def step_program(
    model: Identified, behaviour: Behaviour, settling_steps: int = 0, task: float | None = None
) -> Program:
    """A step that is called every `task` seconds, or else once in each sample."""
    sensors = sensor_signals(model) if behaviour.sensor else ()
    builder = TaskBuilder(scaling.ports((*model.inputs, *sensors)), calls_in_a_sample(model.dt, task))
    builder.settling_steps = settling_steps * builder.calls
    present = _present_inputs(builder, model)
    observer = Observer(builder, model) if behaviour.sensor else None
    with builder.when_due():
        guarded = _guard_inputs(present, model, behaviour)
        if observer:
            following, y = observer.step(guarded.x, guarded.u, guarded.disabled, guarded.far)
        else:
            following, y = model.dynamics.step(builder, guarded.x, guarded.u)
        builder.update(guarded.stored_x, following)
        output, ports = _guard_outputs(y, guarded, model, behaviour)
        output = builder.held(output, ports)
    return builder.finish(builder.saturated(output, ports), ports, model.dt / builder.calls if model.dt else None)


@lru_cache(maxsize=16)
def guards_alone(model: Identified, behaviour: Behaviour) -> Program:
    """The step without the family's equations, for a caller that runs those itself.

    It finds their inputs in the state `u`, and fills in the states `x` and `y` with their results.
    """
    builder = TaskBuilder(scaling.ports(model.inputs), 1)
    guarded = _guard_inputs(_present_inputs(builder, model), model, behaviour)
    builder.observe("u", "what the dynamics take", guarded.u, -_UNLIMITED, _UNLIMITED)
    zeros = np.zeros(len(model.outputs))
    y = builder.state("y", "what the dynamics give", zeros, [zeros - _UNLIMITED, zeros + _UNLIMITED])
    return builder.finish(*_guard_outputs(y, guarded, model, behaviour), model.dt)


def _present_inputs(builder: TaskBuilder, model: Identified) -> Value:
    valid, previous = _valid_inputs(builder, model.inputs)
    return builder.averaged(valid, previous, model.inputs) if model.task else valid


def _guard_inputs(present: Value, model: Identified, behaviour: Behaviour) -> _Guarded:
    if not model.ranges_known and behaviour != Behaviour():
        raise InputError(
            "no trained range is known, so there is no fallback, correction or bound; import the network with data"
        )
    builder = present.builder
    disabled = None
    if model.enable:
        disabled = _disabled(present, model)
        idle = builder.constant(model.idle_inputs, "idle_input", names(model.inputs), units(model.inputs))
        present = disabled.select(idle, present).named("running_input")
    has_delays = any(signal.delay for signal in model.inputs)
    arriving = _delayed(present, model.inputs) if has_delays else present
    builder.begin("Standardisation of the inputs", "standard_input = (u - mean) * gain")
    u = scaling.standard(arriving, model.inputs, "input")

    builder.begin("Saturation of the states")
    stored = builder.state("x", "the model's state", model.stage.initial_state, model.dynamics.limits)
    x = stored.clamp(*scaling.ends(builder, model.dynamics.limits, "state_limit")).named("x")
    if not model.ranges_known:
        return _Guarded(u, stored, x, disabled)

    box = extrapolation.box_distance(extrapolation.input_distances(present, model), arriving, model)
    faced = u
    if has_delays and not model.faces_after_delay:
        faced = scaling.standard(present, model.inputs, "present_input")
    distance = extrapolation.region_distance(faced, [box, extrapolation.state_distance(x, model)], model)
    return _Guarded(u, stored, x, disabled, *extrapolation.far_from_data(distance, model))


def _valid_inputs(builder: Builder, signals: Signals) -> tuple[Value, Value]:
    """The inputs of this call and of the last one."""
    builder.begin("Validity and saturation of the inputs", "valid_input = saturated(invalid ? last_input : u)")
    raw = builder.input if len(builder.input) == len(signals) else builder.input[: len(signals)]
    means = [signal.mean for signal in signals]
    last = builder.past_inputs("last_input", "the last valid inputs, saturated", means, range(len(signals)))
    invalid = raw.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any().named("input_invalid"))
    low, high = bounds(signals)
    labels = names(signals), units(signals)
    lowest = builder.tunable(low, "input_limit_min", "Each input saturates below this", (low, means), *labels)
    highest = builder.tunable(high, "input_limit_max", "Each input saturates above this", (means, high), *labels)
    return builder.update(last, invalid.select(last, raw).clamp(lowest, highest), "valid_input"), last


def _disabled(inputs: Value, model: Identified) -> Value:
    builder = inputs.builder
    conditions = " and ".join(map(str, model.enable))
    builder.begin("Enabling conditions", f"Unless {conditions}, the model runs on idle_input.")
    failed: Value | float = 0.0
    for number, condition in enumerate(model.enable, 1):
        position = names(model.inputs).index(condition.input)
        signal = model.inputs[position]
        description = f"The number in the condition {condition}"
        threshold = builder.tunable(
            condition.threshold, f"enable_threshold{number}", description, signal.limits, [signal.name], [signal.unit]
        )
        value = inputs[position]
        match condition.relation:
            case ">":
                failed = (value > threshold).select(failed, 1.0)
            case "<":
                failed = (value < threshold).select(failed, 1.0)
            case ">=":
                failed = (value < threshold).select(1.0, failed)
            case "<=":
                failed = (value > threshold).select(1.0, failed)
    assert isinstance(failed, Value)
    disabled = (failed.named("condition_failed") > 0.0).named("not_enabled")
    builder.flag(Status.NOT_ENABLED, disabled)
    return disabled


def _delayed(present: Value, signals: Signals) -> Value:
    builder = present.builder
    builder.begin("Dead times")
    arriving = [present[i] for i in range(len(signals))]
    for i, signal in enumerate(signals):
        if signal.delay:
            description = f"dead time of {signal.name}, oldest first"
            line = builder.past_inputs(f"delay{i + 1}", description, [signal.mean] * signal.delay, [i] * signal.delay)
            builder.update(line, builder.concatenate([line, present[i]])[1:])
            arriving[i] = line[0]
    return builder.concatenate(arriving).within(*scaling.limits(builder, signals, "delayed_input"))


def _guard_outputs(y: Value, guarded: _Guarded, model: Identified, behaviour: Behaviour) -> tuple[Value, list[Port]]:
    builder = y.builder
    bound = None
    if behaviour.uncertainty:
        assert guarded.aftereffect is not None
        bound = uncertainty.bound(y, guarded.u, guarded.aftereffect, model)
    if guarded.far is not None and behaviour.fallback == "hold":
        y = fallbacks.held(y, guarded.far, model)
    if guarded.far is not None and behaviour.fallback == "linear":
        y = fallbacks.blended(y, guarded.u, guarded.far, model)

    builder.begin("Outputs in physical units", "output = y * scale + mean")
    labels = names(model.outputs), units(model.outputs)
    scale = builder.constant([signal.scale for signal in model.outputs], "output_scale", *labels)
    mean = builder.constant([signal.mean for signal in model.outputs], "output_mean", *labels)
    output = (y * scale + mean).named("output")
    ports = scaling.ports(model.outputs)
    if model.never_negative:
        output = _not_negative(output, guarded.disabled, model)
        ports = [replace(port, floor=0.0) if port.name in model.never_negative else port for port in ports]
    if guarded.disabled is not None:
        output, ports = _substituted(output, ports, guarded.disabled, behaviour.substitute or {})
    elif behaviour.substitute:
        raise InputError("--substitute needs a model that was fitted with --enable")
    if bound is not None:
        output = builder.concatenate([output, bound])
        ports += uncertainty.bound_ports(model)
    return output, ports


def _not_negative(output: Value, disabled: Value | None, model: Identified) -> Value:
    builder = output.builder
    builder.begin("Limit at 0 of the outputs that were never negative")
    floor = builder.constant([0 if signal.name in model.never_negative else -_UNLIMITED for signal in model.outputs])
    negative = (output < floor).any().named("output_negative")
    if disabled is not None:
        negative = disabled.select(0.0, negative.select(1.0, 0.0)) > 0.0
    builder.flag(Status.OUTPUT_LIMIT, negative)
    return output.clamp(floor, _UNLIMITED).named("floored_output")


def _substituted(
    output: Value, ports: list[Port], disabled: Value, given: Mapping[str, float]
) -> tuple[Value, list[Port]]:
    """The outputs, and their ports with limits that take in the substitutes."""
    outputs = [port.name for port in ports]
    if unknown := sorted(set(given) - set(outputs)):
        raise InputError(f"--substitute: {unknown[0]!r} is not one of the outputs {', '.join(outputs)}")
    values = [given.get(name, 0.0) for name in outputs]
    if max(map(abs, values)) > _UNLIMITED:
        raise InputError(f"--substitute: no signal reaches {max(values, key=abs):g}")
    ports = [
        replace(port, limits=(min(port.limits[0], value), max(port.limits[1], value)))
        for port, value in zip(ports, values, strict=True)
    ]
    builder = output.builder
    builder.begin("Substitutes", "output = not_enabled ? substitute : output")
    low, high = np.transpose([port.limits for port in ports])
    description = "Each output while the model is not enabled"
    substitute = builder.tunable(values, "substitute", description, (low, high), outputs, [p.unit for p in ports])
    return disabled.select(substitute, output).named("enabled_output"), ports
