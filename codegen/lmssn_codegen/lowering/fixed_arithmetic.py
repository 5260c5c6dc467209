"""Scaled integers, and the shifts and constants that move them between formats."""

from abc import ABC
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.program import Program, Type
from lmssn_codegen.lowering.base import Lowering
from lmssn_codegen.lowering.intervals import Interval, bounds, exact

OTHER_STRUCTURE = "the model does not have the structure of the earlier export, so its layout cannot be kept"
_TYPES: tuple[Type, ...] = ("int16", "int32", "int64")


@dataclass(frozen=True)
class Fixed:
    """real = raw * lsb + offset per element, where `node` computes raw. A constant has no node, only an offset.

    Adding or multiplying by a constant changes the format alone and costs no instruction.
    """

    node: int | None
    lsb: Array
    offset: Array
    name: str = ""  # of a constant

    @classmethod
    def of(cls, node: int | None, lsb: ArrayLike, offset: ArrayLike, size: int) -> "Fixed":
        return cls(node, np.add(np.zeros(size), lsb), np.add(np.zeros(size), offset))


def power_above(values: ArrayLike) -> Array:
    """The exponent of the smallest power of two that is larger."""
    return np.frexp(np.asarray(values, float))[1]


class FixedArithmetic(Lowering[Fixed], ABC):
    """Factors are words (16 or 32 bits). Products and sums are double words.

    Every choice that depends on the model's values goes through `decide`. Replaying the `decisions` of an earlier
    lowering therefore gives the same program with other constants.
    """

    def __init__(
        self, step: Program, dtype: Type, *, wide: Collection[str] = (), spare: int = 0, replay: list[Any] | None = None
    ) -> None:
        """Sections in `wide` use 32-bit words. `spare` bits are left free for a later calibration."""
        super().__init__(step)
        self.dtype, self.wide, self.spare = dtype, wide, spare
        self.intervals: list[Interval] = []
        self.decisions: list[Any] = []
        self.read_once: set[int] = set()  # affine nodes whose result has one use
        self._emitted: dict[Any, int] = {}
        self._replay: Iterator[Any] | None = None if replay is None else iter(replay)

    @property
    def word(self) -> int:
        return 32 if self.current.section in self.wide else np.iinfo(self.dtype).bits

    def decide(self, choice: ArrayLike) -> Any:
        array = np.asarray(choice)
        if self._replay is not None:
            earlier = np.asarray(next(self._replay, None))
            if (earlier.shape, earlier.dtype.kind) != (array.shape, array.dtype.kind):
                raise InputError(OTHER_STRUCTURE)
            array = earlier
        self.decisions.append(array.tolist())
        return array[()]

    def emit(self, op: str, *args: int, value: ArrayLike = (), name: str = "", type: Type | None = None) -> int:
        """Append a node, in the narrowest type that holds it unless one is given. An equal node is reused."""
        key = op, args, np.shape(value), tuple(np.ravel(value)), type
        if not name and key in self._emitted:
            return self._emitted[key]
        position = self.append(op, args, type or "int64", value, name)
        if not name:
            self._emitted[key] = position
        interval = bounds(self.nodes[position], [self.intervals[arg] for arg in args])
        self.intervals.append(interval)
        if op == "affine" or (name and op == "constant"):
            interval = self.leave_room(position, interval)
        if type is None:
            narrowest = next((i for i, each in enumerate(_TYPES) if interval.fits(each)), -1)
            self.nodes[position] = replace(self.nodes[position], type=_TYPES[self.decide(narrowest)])
        return position

    def leave_room(self, position: int, interval: Interval) -> Interval:
        if self.spare:
            interval = Interval(-interval.magnitude << self.spare, interval.magnitude << self.spare)
            if self.nodes[position].op != "constant":
                self.intervals[position] = interval
        return interval

    def integers(self, values: ArrayLike, name: str = "") -> int:
        return self.emit("constant", value=exact(np.rint(np.atleast_1d(np.asarray(values, float)))), name=name)

    def offsets(self, values: ArrayLike, name: str) -> int:
        """Unlike a factor, an offset is not scaled to fill its type, so a calibration may need far more of it."""
        type: Type | None = ("int32" if self.word == 16 else "int64") if self.spare and name else None
        return self.emit("constant", value=exact(np.rint(np.atleast_1d(values))), name=name, type=type)

    def node_of(self, number: Fixed) -> int:
        node = self.variable(number).node
        assert node is not None
        return node

    def magnitude(self, x: Fixed) -> Array:
        return self.intervals[self.node_of(x)].magnitude.astype(float)

    def variable(self, x: Fixed) -> Fixed:
        """Give a constant a node."""
        if x.node is not None:
            return x
        exponent = power_above(x.offset) - (2 * self.word - 4)
        # A constant of the equations, such as 1 or 1/32, needs no more bits than it has.
        exact_at = next((-n for n in range(9) if not x.name and not (x.offset * 2**n % 1).any()), None)
        lsb = 2.0 ** self.decide(exponent if exact_at is None else np.maximum(exponent, exact_at))
        return Fixed.of(self.integers(x.offset / lsb, x.name), lsb, 0, len(lsb))

    def shifted(self, x: Fixed, bits: Array, *, rounding: bool = True) -> Fixed:
        """Drop low bits, or append them where `bits` is negative."""
        node, (right, left) = self.node_of(x), np.maximum([bits, -bits], 0)
        if right.any():
            if rounding:
                node = self._plus(node, np.floor(2.0 ** (np.minimum(right, 62) - 1)))
            # A shift by all bits is undefined in C, and one by all but the sign bit has the same result.
            most = max(32, np.iinfo(self.nodes[node].type).bits) - 1
            node = self.emit("shift_right", node, self.integers(np.minimum(right, most)))
        if left.any():
            node = self.emit("multiply", node, self.integers(2.0**left))
        return Fixed(node, x.lsb * 2.0**bits, x.offset)

    def _plus(self, position: int, constant: Array) -> int:
        """An affine map that nothing else reads takes a constant into its offsets."""
        node = self.nodes[position]
        if node.op != "affine" or position not in self.read_once:
            return self.emit("add", position, self.integers(constant))
        offsets = self.nodes[node.args[1]]
        raised = self.offsets(offsets.value.astype(float) + constant, offsets.name)
        return self.emit("affine", node.args[0], raised, node.args[2])

    def narrowed(self, x: Fixed, *, fill: bool = False) -> Fixed:
        """Round to a word. With `fill`, elements that use little of it are scaled up."""
        excess = power_above(self.magnitude(x) * (1 + 2.0**-self.word) - 1) - (self.word - 1)
        bits = np.where(fill & (excess < -2), excess, np.maximum(excess, 0))
        if bits.min() > 0 and np.ptp(bits) <= 1:
            bits[:] = bits.max()  # one shift for all saves a table
        return self.shifted(x, self.decide(bits))

    def binary(self, x: Fixed) -> Fixed:
        """Make each LSB a positive power of two."""
        x = self.variable(x)
        if self.decide((np.abs(np.frexp(x.lsb)[0]) == 0.5).all() and (x.lsb < 0).all()):
            return self.centred(self.reaching(x, 0.0))
        if self.decide((np.frexp(x.lsb)[0] == 0.5).all()):
            return x
        return self.scaled(x, np.ones(len(x.lsb)))

    def scaled(self, x: Fixed, unit: Array) -> Fixed:
        """Multiply so that each LSB becomes `unit` times a power of two."""
        x = self.narrowed(x, fill=True)
        exponent = power_above(x.lsb / unit) - (self.word - 1 - self.spare)
        lsb = unit * 2.0 ** self.decide(np.full_like(exponent, exponent.max()) if np.ptp(exponent) <= 2 else exponent)
        return Fixed(self.emit("multiply", self.node_of(x), self.integers(x.lsb / lsb, "scale")), lsb, x.offset)

    def reaching(self, x: Fixed, values: ArrayLike) -> Fixed:
        """Drop low bits until a double word holds the distance from its offset to some values, on top of itself."""
        reach = np.abs(np.subtract(values, x.offset) / x.lsb)
        excess = power_above((reach + self.magnitude(x)) * 1.001) - (2 * self.word - 1)
        return self.shifted(x, self.decide(np.maximum(excess, 0) * (reach > 0)), rounding=False)

    def centred(self, x: Fixed, offset: ArrayLike = 0.0) -> Fixed:
        """Move the difference between its offset and the given one into the integers, and make the LSBs positive."""
        node, lsb = self.node_of(x), np.abs(x.lsb)
        difference = (x.offset - offset) / lsb
        # Whole powers of two come from the equations, as in 1 - sigmoid, and not from training.
        name = "" if self.decide(np.isin(np.abs(np.frexp(difference)[0]), (0, 0.5)).all()) else "offset"
        if (x.lsb < 0).all():
            node = self.emit("subtract", self.offsets(difference, name), node)
        elif self.decide(np.rint(difference).any()):
            node = self.emit("add", node, self.offsets(difference, name))
        return Fixed.of(node, lsb, offset, len(lsb))

    def aligned(self, values: Sequence[Fixed], *, across_elements: bool = False) -> list[Fixed]:
        """Give binary values the finest common LSB at which their sum fits a double word."""
        total = sum(self.magnitude(x) * x.lsb for x in values)
        finest = np.min(np.broadcast_arrays(*(x.lsb for x in values)), axis=0)
        if across_elements:
            total, finest = np.sum(total), finest.min()
        exponent = np.maximum(power_above(finest) - 1, power_above(total * 1.001) - (2 * self.word - 1))
        return [self.shifted(x, self.decide(exponent - power_above(x.lsb) + 1), rounding=False) for x in values]

    def saturated(self, x: Fixed, low: ArrayLike, high: ArrayLike, name: str = "") -> Fixed:
        """Clamp the integers, unless they provably need no clamp."""
        node = self.node_of(x)
        interval, type = self.intervals[node], self.nodes[node].type
        if self.decide(((interval.low >= low) & (interval.high <= high)).all()):
            return x
        ends = (np.atleast_1d(exact(end)).clip(np.iinfo(type).min, np.iinfo(type).max) for end in (low, high))
        limits = (self.emit("constant", value=end, name=name, type=type) for end in ends)
        return replace(x, node=self.emit("clamp", node, *limits))

    def converted(
        self, x: Fixed, lsb: Array, offset: Array, low: int, high: int, *, rounding: bool = True, strict: bool = True
    ) -> Fixed:
        """Round to a given format and saturate to the integers from `low` to `high`.

        Unless `strict`, it is enough that values between those come out right.
        """
        x = self.variable(x)
        if not self.decide((np.frexp(x.lsb / lsb)[0] == 0.5).all()):
            # Values that will saturate anyway must not take bits from the others when x is rounded to a factor.
            ends = np.sort((np.outer([low - 2.0, high + 2.0], lsb) + offset - x.offset) / x.lsb, axis=0)
            floor, ceiling = exact(ends.clip(-(2.0**64), 2.0**64))
            x = self.scaled(self.saturated(x, floor, ceiling, name="saturation"), lsb)
        bits = self.decide(np.rint(np.log2(lsb / x.lsb)).astype(int))
        right, left = np.maximum([bits, -bits], 0)
        x = self.centred(self.shifted(x, right, rounding=rounding), offset)
        if strict or left.any():  # saturating before the shift to the left keeps that shift from overflowing
            x = self.saturated(x, -(-low >> exact(left)), high >> exact(left))
        return self.shifted(x, -left)
