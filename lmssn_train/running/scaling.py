"""Signals in a step program: their ports, their limits and their standardised form."""

from collections.abc import Sequence

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port
from lmssn_train.model.signals import Signal, bounds

Signals = Sequence[Signal]


def names(signals: Signals) -> list[str]:
    return [signal.name for signal in signals]


def units(signals: Signals) -> list[str]:
    return [signal.unit for signal in signals]


def ports(signals: Signals) -> list[Port]:
    return [Port(s.name, s.unit, s.trained, s.limits, column=s.column, number=s.number) for s in signals]


def ends(builder: Builder, values: Array, name: str) -> tuple[Value, Value]:
    """The two rows of `values` as the constants of a clamp."""
    return builder.constant(values[0], f"{name}_min"), builder.constant(values[1], f"{name}_max")


def limits(builder: Builder, signals: Signals, name: str) -> tuple[Value, Value]:
    low, high = bounds(signals)
    return (
        builder.constant(low, f"{name}_limit_min", names(signals), units(signals)),
        builder.constant(high, f"{name}_limit_max", names(signals), units(signals)),
    )


def standard(values: Value, signals: Signals, name: str) -> Value:
    builder = values.builder
    means = builder.constant([signal.mean for signal in signals], f"{name}_mean", names(signals), units(signals))
    gains = builder.constant([1 / signal.scale for signal in signals], f"{name}_gain", names(signals))
    return ((values - means) * gains).named(f"standard_{name}")
