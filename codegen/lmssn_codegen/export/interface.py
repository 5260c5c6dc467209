"""The formats of the inputs and outputs, and the limits of the outputs."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status


def with_formats(step: Program, options: ExportOptions, earlier: Program | None = None) -> Program:
    """Give each port its LSB and offset: an earlier export's, the user's, or a power of two that covers its limits."""
    ports = step.inputs + step.outputs
    if earlier:
        kept = earlier.inputs + earlier.outputs
        if [(port.name, port.unit) for port in kept] != [(port.name, port.unit) for port in ports]:
            raise InputError("the model does not have the inputs, outputs and units of the earlier export")
        if earlier.dt != step.dt:
            raise InputError("the model does not have the sample time of the earlier export")
        if earlier.is_integer:
            options = replace(options, lsb={p.name: p.lsb for p in kept}, offset={p.name: p.offset for p in kept})
    _check_names("--lsb", options.lsb, ports)
    _check_names("--offset", options.offset, ports)
    _check_names("--output-range", options.output_range, step.outputs)
    if not options.dtype.startswith("int"):
        if options.lsb or options.offset:
            raise InputError("--lsb and --offset apply to int16 and int32; float code uses physical units")
        return step
    formatted = tuple(_formatted(port, options) for port in ports)
    return replace(step, inputs=formatted[: len(step.inputs)], outputs=formatted[len(step.inputs) :])


def _check_names(option: str, names: Iterable[str], ports: tuple[Port, ...]) -> None:
    known = [port.name for port in ports]
    if unknown := sorted(set(names).difference(known)):
        raise InputError(f"{option} names {unknown[0]!r}, which is not one of {', '.join(known)}")


def _formatted(port: Port, options: ExportOptions) -> Port:
    largest = np.iinfo(options.dtype).max
    low, high = port.limits
    grain = 2.0 ** np.floor(np.log2((high - low) / 16))
    centre = 0.0 if port.name in options.lsb else np.rint((low + high) / 2 / grain) * grain
    offset = options.offset.get(port.name, centre)
    lsb = options.lsb.get(port.name, 2.0 ** np.ceil(np.log2(max(high - offset, offset - low) / largest)))
    reach = offset - largest * lsb, offset + largest * lsb
    if port.trained[0] < reach[0] - lsb or port.trained[1] > reach[1] + lsb:
        raise InputError(
            f"with LSB {lsb:g} and offset {offset:g}, {port.name} reaches from {reach[0]:g} to {reach[1]:g} in "
            f"{options.dtype}, which does not cover its trained range {port.trained[0]:g} to {port.trained[1]:g}"
        )
    return replace(port, lsb=float(lsb), offset=float(offset) + 0.0)


def with_output_limits(step: Program, options: ExportOptions) -> Program:
    """Saturate the outputs to the user's range and to what their format holds, and flag it."""
    integer = options.dtype.startswith("int")
    if not (integer or options.output_range or options.calibratable):
        return step
    held = np.transpose([_reach(port, options) for port in step.outputs])
    lowest, highest = np.transpose([_limits(port, options) for port in step.outputs]).clip(*held)
    names = [port.name for port in step.outputs]
    units = [port.unit for port in step.outputs]

    builder, y = Builder.continuing(step)
    builder.begin("Output limits", "y = min(max(y, output_min), output_max)")
    if integer:
        y = builder.apply("rounded_output", y).named("unlimited_output", names)
    floor = builder.tunable(lowest, "output_min", "Lower limit of the output", tuple(held), names, units)
    ceiling = builder.tunable(highest, "output_max", "Upper limit of the output", tuple(held), names, units)
    limited = y.clamp(floor, ceiling).named("limited_output", names)
    not_enabled = dict(step.flags).get(Status.NOT_ENABLED)
    has_floor = any(port.floor is not None for port in step.outputs)
    if not_enabled is not None and (options.output_range or options.calibratable or has_floor):  # a substitute passes
        substituted = Value(builder, not_enabled)
        y, limited = substituted.select(limited, y), substituted.select(y, limited)
    builder.flag(Status.OUTPUT_LIMIT, y.outside(floor, ceiling).named("output_outside_limits"))
    return builder.finish(limited, step.outputs, step.dt)


def _reach(port: Port, options: ExportOptions) -> tuple[float, float]:
    """What the format of an output holds."""
    integer = options.dtype.startswith("int")
    reach = np.iinfo(options.dtype).max * port.lsb if integer else float(np.finfo("float32").max)
    return port.offset - reach, port.offset + reach


def _limits(port: Port, options: ExportOptions) -> tuple[float, float]:
    lowest, highest = _reach(port, options)
    low, high = options.output_range.get(port.name, (None, None))
    low = port.floor if low is None else low
    low = lowest if low is None else max(low, lowest)
    high = highest if high is None else min(high, highest)
    if not low < high:
        raise InputError(f"the range of {port.name} is empty: {low:g} to {high:g}")
    if not options.dtype.startswith("int"):
        return low, high
    # Inwards, so that no rounding passes a limit.
    first = np.ceil((low - port.offset) / port.lsb - 1e-6)
    last = np.floor((high - port.offset) / port.lsb + 1e-6)
    return first * port.lsb + port.offset, last * port.lsb + port.offset
