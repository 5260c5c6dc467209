"""The runnable: conversions between the ECU's variables and the inputs and outputs of the step."""

import math
from dataclasses import dataclass
from typing import cast

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.export.variables import SignalList, Variable, VariableType
from lmssn_codegen.ir.program import Port, Program
from lmssn_codegen.rendering import type_range


@dataclass(frozen=True)
class Conversion:
    """target = (source * factor + addend) / divisor, computed in `type`, saturated and rounded to nearest.

    `templates/runnable.c.j2` says the same in C, and `verify` holds the two equal.
    """

    source: Variable
    target: Variable
    type: str
    factor: float
    addend: float
    divisor: int = 1  # in integers only

    @classmethod
    def between(cls, source: Variable, target: Variable) -> "Conversion":
        types = {source.type, target.type}
        finer = min(source.lsb, target.lsb)
        counts = source.lsb / finer, (source.offset - target.offset) / finer, target.lsb / finer
        if not source.is_float and not target.is_float and all(map(_is_whole, counts)):
            factor, addend, divisor = map(round, counts)
            reach = max(map(abs, source.raw_range)) * factor + abs(addend) + 2 * target.raw_range[1] * divisor
            return cls(source, target, "int32" if reach < 2**30 else "int64", factor, addend + divisor // 2, divisor)
        wide = "float64" in types or target.type in ("int32", "uint32")
        shift = (source.offset - target.offset) / target.lsb
        return cls(source, target, "float64" if wide else "float32", source.lsb / target.lsb, shift)

    @property
    def limits(self) -> tuple[float, float]:
        """Of an integer target, before the division."""
        low, high = self.target.raw_range
        return low * self.divisor, (high + 1) * self.divisor - 1

    @property
    def saturates(self) -> tuple[bool, bool]:
        """Whether it can pass the lower limit, and the upper."""
        if self.target.is_float:
            return False, False
        low, high = (end * self.factor + self.addend for end in self.source.raw_range)
        margin = 0 if self.type.startswith("int") else 1
        return low < self.limits[0] + margin, high > self.limits[1] - margin

    def apply(self, raw: Array) -> Array:
        """Raw values are passed as float64, and invalid ones as NaN."""
        valid = np.isfinite(raw)
        number = np.dtype(self.type).type
        with np.errstate(over="ignore"):
            value = np.where(valid, raw, 0).astype(self.type) * number(self.factor) + number(self.addend)
            if self.target.is_float:
                value = value.astype(self.target.type)
            elif self.type.startswith("int"):
                value = value.clip(*self.limits) // self.divisor
            else:
                value = value.clip(*self.limits)
                value = np.trunc(value + np.where(value < 0, number(-0.5), number(0.5)))
        return np.where(valid, value.astype(float), np.nan)


def _is_whole(value: float) -> bool:
    return abs(value) < 2**30 and math.isclose(value, round(value), rel_tol=1e-12, abs_tol=1e-6)


@dataclass(frozen=True)
class Runnable:
    signals: SignalList
    step: Program

    @property
    def readers(self) -> list[Conversion]:
        pairs = zip(self.signals.inputs, self.step.inputs, strict=True)
        return [Conversion.between(variable, self._as_variable(port)) for variable, port in pairs]

    @property
    def writers(self) -> list[Conversion]:
        pairs = zip(self.signals.outputs, self.step.outputs, strict=True)
        return [Conversion.between(self._as_variable(port), variable) for variable, port in pairs]

    def _as_variable(self, port: Port) -> Variable:
        invalid = int(type_range(self.step.dtype)[0]) if self.step.is_integer else None
        return Variable(port.name, "", cast(VariableType, self.step.dtype), port.lsb, port.offset, invalid)

    def held(self, physical: Array) -> Array:
        """The raw input variables, from physical inputs (steps, inputs)."""
        pairs = zip(self.signals.inputs, np.atleast_2d(physical).T, strict=True)
        return np.column_stack([_held_by(variable, column) for variable, column in pairs])

    def read(self, variables: Array) -> Array:
        """The raw inputs of the step, from the raw input variables (steps, inputs)."""
        raw = np.column_stack([each.apply(column) for each, column in zip(self.readers, variables.T, strict=True)])
        if self.step.is_integer:
            raw = np.nan_to_num(raw, nan=type_range(self.step.dtype)[0])
        return raw.astype(self.step.dtype)

    def write(self, outputs: Array) -> Array:
        """The raw output variables, from the raw outputs of the step."""
        return np.column_stack([each.apply(column) for each, column in zip(self.writers, outputs.T, strict=True)])

    def encode(self, physical: Array) -> Array:
        """As `Program.encode`, by way of the variables."""
        return self.read(self.held(physical))

    def decode(self, outputs: Array) -> Array:
        """As `Program.decode`, by way of the variables."""
        lsb = [variable.lsb for variable in self.signals.outputs]
        offset = [variable.offset for variable in self.signals.outputs]
        return self.write(outputs) * lsb + offset


def _held_by(variable: Variable, physical: Array) -> Array:
    with np.errstate(over="ignore"):
        raw = (physical - variable.offset) / variable.lsb
        if variable.is_float:
            return raw.astype(variable.type).astype(float)
    return np.where(np.isfinite(raw), np.rint(raw).clip(*variable.raw_range), np.nan)
