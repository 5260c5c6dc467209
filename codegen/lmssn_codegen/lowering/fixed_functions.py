"""Sigmoid, tanh and exp in integers: an interpolated table for 16 bits, piecewise polynomials for 32."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from lmssn_codegen.arrays import Array
from lmssn_codegen.lowering.fixed_arithmetic import Fixed, FixedArithmetic, power_above

# The first and last argument and the step, a power of two. Outside, the function is constant within the precision.
# A range of a whole power of two lets Arm cores saturate in one instruction.
_TABLES = {"sigmoid": (-16, 16, 1 / 8), "exp": (-10, 0, 1 / 16)}
_FINE_TABLES = {"sigmoid": (-16, 16, 1 / 32), "exp": (-11, 0, 1 / 64)}
_PIECES = {"sigmoid": (-16, 16, 1 / 2), "exp": (-16, 0, 1 / 2)}
_POWERS = ("constant", "linear", "quadratic", "cubic", "quartic")
_DEGREE = len(_POWERS) - 1


class FixedFunctions(FixedArithmetic, ABC):
    fine_tables: bool

    @abstractmethod
    def add(self, a: Fixed, b: Fixed) -> Fixed: ...
    @abstractmethod
    def multiply(self, a: Fixed, b: Fixed) -> Fixed: ...

    def sigmoid(self, x: Fixed) -> Fixed:
        return self._interpolated("sigmoid", x) if self.word == 16 else self._piecewise("sigmoid", x)

    def exp(self, x: Fixed) -> Fixed:
        return self._interpolated("exp", x) if self.word == 16 else self._piecewise("exp", x)

    def tanh(self, x: Fixed) -> Fixed:
        two = Fixed.of(None, 0, 2, 1)
        minus_one = Fixed.of(None, 0, -1, 1)
        return self.add(self.multiply(self.sigmoid(self.multiply(x, two)), two), minus_one)

    def _on_grid(self, x: Fixed, low: float, high: float, step: float) -> tuple[int, int, int]:
        """The node of x in units of step / 2^bits, from low to just below high; those bits; and low in steps."""
        bits = self.word - 5
        size = len(x.lsb)
        first, last = round(low / step), round(high / step)
        lsb = np.full(size, step / 2**bits)
        x = self.converted(x, lsb, np.zeros(size), first << bits, (last << bits) - 1, rounding=False)
        return self.node_of(x), bits, first

    def _interpolated(self, function: str, x: Fixed) -> Fixed:
        grid = (_FINE_TABLES if self.fine_tables else _TABLES)[function]
        position, bits, first = self._on_grid(x, *grid)
        lsb = 2.0**-15 if self.fine_tables else 2.0**-14
        table = self._labelled((_samples(function, *grid, lsb) / lsb).clip(0, 2**15 - 1), f"{function}_table")
        return Fixed.of(self.emit("interpolate", table, position, value=[bits, first]), lsb, 0, len(x.lsb))

    def _labelled(self, values: Array, label: str) -> int:
        position = self.integers(values)
        self.nodes[position] = replace(self.nodes[position], label=label)
        return position

    def _piecewise(self, function: str, x: Fixed) -> Fixed:
        size = len(x.lsb)
        position, bits, first = self._on_grid(x, *_PIECES[function])
        row = self.emit("shift_right", position, self.integers(bits), role="piece")
        fraction = Fixed.of(self.emit("low_bits", position, self.integers(bits), role="fraction"), 2.0**-bits, 0, size)
        lsb = 2.0 ** (power_above(np.abs(_polynomials(function)).max(axis=0) * 1.001) - (self.word - 1))
        table = self._labelled(_polynomials(function) / lsb, f"{function}_polynomials")

        def coefficient(power: int) -> Fixed:
            node = self.emit("lookup", table, row, value=[power, first], role=f"{_POWERS[power]}_term")
            return Fixed.of(node, lsb[power], 0, size)

        value = coefficient(_DEGREE)
        for power in reversed(range(_DEGREE)):
            value = self.add(self.multiply(value, fraction), coefficient(power))
        return value


def _exact(function: str, x: Array) -> Array:
    return np.exp(x) if function == "exp" else 1 / (1 + np.exp(-x))


def _samples(function: str, low: float, high: float, step: float, lsb: float) -> Array:
    """Moved off the curve, so that the chords between them are right on average, although they are rounded down."""
    values = _exact(function, np.arange(low, high + step / 2, step))
    rounded_down = np.minimum(np.diff(values)[1:], lsb) / 2
    return np.concatenate([[0], values[1:-1] - np.diff(values, 2) / 12 + rounded_down, [1]])


@cache
def _polynomials(function: str) -> Array:
    """Row i holds, lowest power first, f(low + (i + t) * step) for t from 0 to 1."""
    low, high, step = _PIECES[function]

    def piece(t: Array, i: int) -> Array:
        return _exact(function, low + (i + t) * step)

    fits = (Chebyshev.interpolate(piece, _DEGREE, [0, 1], args=(i,)) for i in range(round((high - low) / step)))
    return np.array([fit.convert(kind=Polynomial).coef for fit in fits])
