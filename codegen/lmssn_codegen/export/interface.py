"""The formats of the inputs and outputs, and the limits of the outputs."""

from dataclasses import replace

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.ir.builder import Builder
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
    for option, names, known in [
        ("lsb", options.lsb, ports),
        ("offset", options.offset, ports),
        ("output-range", options.output_range, step.outputs),
    ]:
        for name in sorted(set(names) - {port.name for port in known}):
            raise InputError(f"--{option} names {name!r}, which is not one of {', '.join(p.name for p in known)}")
    if not options.dtype.startswith("int"):
        if options.lsb or options.offset:
            raise InputError("--lsb and --offset apply to int16 and int32; float code uses physical units")
        return step
    formatted = tuple(_formatted(port, options) for port in ports)
    return replace(step, inputs=formatted[: len(step.inputs)], outputs=formatted[len(step.inputs) :])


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
    if not integer and not options.output_range:
        return step
    limits = []
    for port in step.outputs:
        reach = np.iinfo(options.dtype).max * port.lsb if integer else float(np.finfo("float32").max)
        low, high = options.output_range.get(port.name, (None, None))
        low = port.offset - reach if low is None else max(low, port.offset - reach)
        high = port.offset + reach if high is None else min(high, port.offset + reach)
        if not low < high:
            raise InputError(f"the range of {port.name} is empty: {low:g} to {high:g}")
        if integer:  # inwards, so that no rounding passes a limit
            first, last = np.ceil((low - port.offset) / port.lsb - 1e-6), (high - port.offset) / port.lsb + 1e-6
            low, high = np.array([first, np.floor(last)]) * port.lsb + port.offset
        limits.append((low, high))
    builder, y = Builder.continuing(step)
    builder.section = "Output limits"
    y = builder.apply("rounded_output", y) if integer else y
    floor, ceiling = map(builder.constant, np.transpose(limits), ("output_min", "output_max"))
    builder.flag(Status.OUTPUT_LIMIT, y.outside(floor, ceiling).named("output_at_limit"))
    return builder.finish(y.clamp(floor, ceiling).named("limited_output"), step.outputs, step.dt)
