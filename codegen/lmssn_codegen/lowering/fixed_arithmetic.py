"""Scaled integers, and the shifts and constants that move them between formats."""

from abc import ABC
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.operations import Op
from lmssn_codegen.ir.program import Node, Program, Scale, Tuning, Type
from lmssn_codegen.lowering.base import Lowering
from lmssn_codegen.lowering.intervals import Interval, bounds, exact

OTHER_STRUCTURE = "the model does not have the structure of the earlier export, so its layout cannot be kept"
_TYPES: tuple[Type, ...] = ("int16", "int32", "int64")
_TUNED_BITS = 30

Decisions = list[Any]  # numbers, truth values and lists of them


@dataclass(frozen=True)
class Fixed:
    """real = raw * lsb + offset per element, where `node` computes raw. A constant has no node, only an offset.

    Adding or multiplying by a constant changes the format alone and costs no instruction.
    """

    node: int | None
    lsb: Array
    offset: Array
    name: str = ""  # of a constant
    source: Node | None = None  # of a constant that stands as it is in the step program

    @classmethod
    def of(cls, node: int | None, lsb: ArrayLike, offset: ArrayLike, size: int) -> "Fixed":
        return cls(node, np.add(np.zeros(size), lsb), np.add(np.zeros(size), offset))

    @property
    def tuning(self) -> Tuning | None:
        return self.source.tuning if self.source else None


def power_above(values: ArrayLike) -> Array:
    """The exponent of the smallest power of two that is larger."""
    return np.frexp(np.asarray(values, float))[1]


def is_power_of_two(values: ArrayLike) -> Array:
    return np.frexp(np.asarray(values, float))[0] == 0.5


def is_from_equations(values: Array) -> bool:
    """Zero and whole powers of two come from the equations, as in 1 - sigmoid, and not from training."""
    return bool((is_power_of_two(np.abs(values)) | (values == 0)).all())


class FixedArithmetic(Lowering[Fixed], ABC):
    """Factors are words (16 or 32 bits). Products and sums are double words.

    Every choice that depends on the model's values goes through `decide`. Replaying the `decisions` of an earlier
    lowering therefore gives the same program with other constants.
    """

    def __init__(
        self,
        step: Program,
        dtype: Type,
        *,
        wide: Collection[int] = (),
        calibratable: bool = False,
        replay: Decisions | None = None,
    ) -> None:
        """The step nodes in `wide` use 32-bit words."""
        super().__init__(step)
        self.dtype = dtype
        self.spare = int(calibratable)  # bits that are left free for the weights of a retrained model
        self.intervals: list[Interval] = []
        self.decisions: Decisions = []
        self.read_once: set[int] = set()  # affine nodes whose result has one use
        self._emitted: dict[Hashable, int] = {}
        self._tuned: dict[Node, Fixed] = {}
        self._replay = None if replay is None else iter(replay)
        words = [32 if position in wide else np.iinfo(dtype).bits for position in range(len(step.nodes))]
        self._words: list[int] = self.decide(words).tolist()

    @property
    def word(self) -> int:
        return self._words[self.position]

    @property
    def double_word(self) -> Type:
        return "int32" if self.word == 16 else "int64"

    def decide(self, choice: ArrayLike) -> Any:
        array = np.asarray(choice)
        if self._replay is not None:
            earlier = np.asarray(next(self._replay, None))
            if (earlier.shape, earlier.dtype.kind) != (array.shape, array.dtype.kind):
                raise InputError(OTHER_STRUCTURE)
            array = earlier
        self.decisions.append(array.tolist())
        return array[()]

    def emit(
        self, op: Op, *args: int, value: ArrayLike = (), name: str = "", type: Type | None = None, role: str = ""
    ) -> int:
        """Append a node, in the narrowest type that holds it unless one is given. An equal node is reused."""
        if (folded := self._folded(op, args)) is not None:
            return folded
        key = op, args, np.shape(value), tuple(np.ravel(value)), name, type, self.condition if args else None
        if key in self._emitted and op != "state":
            return self._emitted[key]
        position = self._emitted[key] = self.append(op, args, type or "int64", value, name, role)
        interval = bounds(self.nodes[position], [self.intervals[arg] for arg in args])
        self.intervals.append(interval)
        if op == "affine" or (name and op == "constant"):
            interval = self.leave_room(position, interval)
        if type is None:
            self.nodes[position] = replace(self.nodes[position], type=self._narrowest(interval))
        return position

    def _narrowest(self, interval: Interval) -> Type:
        return _TYPES[self.decide(next((i for i, each in enumerate(_TYPES) if interval.fits(each)), -1))]

    def _folded(self, op: Op, args: tuple[int, ...]) -> int | None:
        """Arithmetic on constants of the equations, or on a choice between two, is done here and not in each step."""
        if op not in ("add", "multiply", "shift_right") or not self._is_literal(args[1]):
            return None
        left, right = (self.nodes[arg] for arg in args)
        if left.op == "select" and not left.name and all(map(self._is_literal, left.args[1:])):
            return self.emit("select", left.args[0], *(self.emit(op, each, args[1]) for each in left.args[1:]))
        if not self._is_literal(args[0]):
            return None
        result = bounds(Node(op, args, max(left.size, right.size), "int64"), [self.intervals[arg] for arg in args]).low
        position = self.emit("constant", value=result)
        if left.scale and op == "multiply":
            return self.shown(position, left.scale.lsb / right.value.astype(float), left.scale.offset)
        return position

    def _is_literal(self, position: int) -> bool:
        return self.nodes[position].op == "constant" and not self.nodes[position].name

    def shown(self, position: int, lsb: ArrayLike, offset: ArrayLike, source: Node | None = None) -> int:
        """A constant with what it stands for, so that the C can say that. Any other node stays as it is."""
        node = self.nodes[position]
        if node.op != "constant" or node.tuning:
            return position
        scale = Scale(np.add(np.zeros(node.size), lsb), np.add(np.zeros(node.size), offset))
        key = position, scale.lsb.tobytes(), scale.offset.tobytes()
        if key not in self._emitted:
            if source and source.size == node.size:
                node = replace(node, rows=source.rows, units=source.units)
            self._emitted[key] = len(self.nodes)
            self.nodes.append(replace(node, scale=scale))
            self.stems.append(self.stems[position])
            self.intervals.append(self.intervals[position])
        return self._emitted[key]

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
        type = self.double_word if self.spare and name else None
        return self.emit("constant", value=exact(np.rint(np.atleast_1d(values))), name=name, type=type)

    def node_of(self, number: Fixed) -> int:
        node = self.variable(number).node
        assert node is not None
        return node

    def scale_of(self, number: Fixed) -> Scale:
        return Scale(number.lsb, number.offset)

    def magnitude(self, x: Fixed) -> Array:
        return self.intervals[self.node_of(x)].magnitude.astype(float)

    def variable(self, x: Fixed) -> Fixed:
        """Give a constant a node."""
        if x.node is not None:
            return x
        if x.tuning:
            exponent = power_above(np.abs(x.tuning.limits).max(axis=0)) - _TUNED_BITS
            return self.tuned(x, 2.0 ** self.decide(exponent), np.zeros(len(x.lsb)))
        exponent = power_above(x.offset) - (2 * self.word - 4)
        # A constant of the equations, such as 1 or 1/32, needs no more bits than it has.
        exact_at = next((-n for n in range(9) if not x.name and not (x.offset * 2**n % 1).any()), None)
        lsb = 2.0 ** self.decide(exponent if exact_at is None else np.maximum(exponent, exact_at))
        return Fixed.of(self.shown(self.integers(x.offset / lsb, x.name), lsb, 0, x.source), lsb, 0, len(lsb))

    def tuned(self, constant: Fixed, lsb: Array, offset: Array) -> Fixed:
        """The one node of a tunable constant. Its first use sets the format, and its limits the interval."""
        source = constant.source
        assert source is not None and source.tuning is not None
        if source not in self._tuned:
            info = np.iinfo(self.double_word)
            value, limits = (
                exact(np.rint((real - offset) / lsb).clip(-1e19, 1e19)).clip(info.min, info.max)
                for real in (constant.offset, source.tuning.limits)
            )
            interval = Interval(*limits)
            position = self.append("constant", (), self._narrowest(interval), value, source.name)
            self.nodes[position] = replace(
                self.nodes[position],
                rows=source.rows,
                units=source.units,
                scale=Scale(lsb, offset),
                tuning=replace(source.tuning, limits=limits),
            )
            self.intervals.append(interval)
            self._tuned[source] = Fixed(position, lsb, offset)
        return self._tuned[source]

    def shifted(self, x: Fixed, bits: Array, *, rounding: bool = True) -> Fixed:
        """Drop low bits, or append them where `bits` is negative."""
        node = self.node_of(x)
        right, left = np.maximum([bits, -bits], 0)
        if right.any():
            if rounding:
                node = self._plus_half(node, np.floor(2.0 ** (np.minimum(right, 62) - 1)))
            # A shift by all bits is undefined in C, and one by all but the sign bit has the same result.
            most = max(32, np.iinfo(self.nodes[node].type).bits) - 1
            role = "rounded" if rounding else "shifted"
            node = self.emit("shift_right", node, self.integers(np.minimum(right, most)), role=role)
        if left.any():
            node = self.emit("multiply", node, self.integers(2.0**left), role="aligned")
        return Fixed(node, x.lsb * 2.0**bits, x.offset)

    def _plus_half(self, position: int, half: Array) -> int:
        """An affine map that nothing else reads takes the constant into its offsets."""
        node = self.nodes[position]
        if node.op != "affine" or position not in self.read_once or node.condition != self.condition:
            return self.emit("add", position, self.integers(half), role="plus_half")
        offsets = self.nodes[node.args[1]]
        raised = self.offsets(offsets.value.astype(float) + half, offsets.name)
        again = self.emit("affine", node.args[0], raised, node.args[2])
        self.nodes[again] = replace(self.nodes[again], label=f"{self.stems[position]}_sum", section=node.section)
        self.stems[again] = self.stems[position]
        return again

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
        if self.decide(is_power_of_two(-x.lsb).all()):
            return self.centred(self.reaching(x, 0.0))
        if self.decide(is_power_of_two(x.lsb).all()):
            return x
        return self.scaled(x, np.ones(len(x.lsb)))

    def scaled(self, x: Fixed, unit: Array) -> Fixed:
        """Multiply so that each LSB becomes `unit` times a power of two."""
        x = self.narrowed(x, fill=True)
        exponent = power_above(x.lsb / unit) - (self.word - 1 - self.spare)
        if np.ptp(exponent) <= 2:
            exponent[:] = exponent.max()
        lsb = unit * 2.0 ** self.decide(exponent)
        factor = self.integers(x.lsb / lsb, f"{self.subjects[self.position]}_scale")
        return Fixed(self.emit("multiply", self.node_of(x), factor, role="scaled"), lsb, x.offset)

    def reaching(self, x: Fixed, values: ArrayLike) -> Fixed:
        """Drop low bits until a double word holds the distance from its offset to some values, on top of itself."""
        reach = np.abs(np.subtract(values, x.offset) / x.lsb)
        excess = power_above((reach + self.magnitude(x)) * 1.001) - (2 * self.word - 1)
        return self.shifted(x, self.decide(np.maximum(excess, 0) * (reach > 0)), rounding=False)

    def centred(self, x: Fixed, offset: ArrayLike = 0.0) -> Fixed:
        """Move the difference between its offset and the given one into the integers, and make the LSBs positive."""
        node = self.node_of(x)
        lsb = np.abs(x.lsb)
        difference = (x.offset - offset) / lsb
        trained = not self.decide(is_from_equations(difference))
        name = f"{self.subjects[self.position]}_offset" if trained else ""
        if (x.lsb < 0).all():
            node = self.emit("subtract", self.offsets(difference, name), node, role="reversed")
        elif self.decide(np.rint(difference).any()):
            node = self.emit("add", node, self.offsets(difference, name), role="centred")
        return Fixed.of(node, lsb, offset, len(lsb))

    def aligned(self, values: Sequence[Fixed], *, across_elements: bool = False) -> list[Fixed]:
        """Give binary values the finest common LSB at which their sum fits a double word."""
        total = sum(self.magnitude(x) * x.lsb for x in values)
        finest = np.min(np.broadcast_arrays(*(x.lsb for x in values)), axis=0)
        if across_elements:
            total = np.sum(total)
            finest = finest.min()
        exponent = np.maximum(power_above(finest) - 1, power_above(total * 1.001) - (2 * self.word - 1))
        return [self.shifted(x, self.decide(exponent - power_above(x.lsb) + 1), rounding=False) for x in values]

    def saturated(self, x: Fixed, low: ArrayLike, high: ArrayLike, *, trained: bool = False) -> Fixed:
        """Clamp the integers, unless they provably need no clamp."""
        node = self.node_of(x)
        interval = self.intervals[node]
        if self.decide(((interval.low >= low) & (interval.high <= high)).all()):
            return x
        type = self.nodes[node].type
        limits = []
        for end, side in [(low, "min"), (high, "max")]:
            value = np.broadcast_to(exact(end), len(x.lsb)).clip(np.iinfo(type).min, np.iinfo(type).max)
            name = f"{self.subjects[self.position]}_saturation_{side}" if trained else ""
            limits.append(self.shown(self.emit("constant", value=value, name=name, type=type), x.lsb, x.offset))
        return replace(x, node=self.emit("clamp", node, *limits, role="saturated"))

    def converted(
        self, x: Fixed, lsb: Array, offset: Array, low: int, high: int, *, rounding: bool = True, strict: bool = True
    ) -> Fixed:
        """Round to a given format and saturate to the integers from `low` to `high`.

        Unless `strict`, it is enough that values between those come out right.
        """
        x = self.variable(x)
        if not self.decide(is_power_of_two(x.lsb / lsb).all()):
            # Values that will saturate anyway must not take bits from the others when x is rounded to a factor.
            ends = np.sort((np.outer([low - 2.0, high + 2.0], lsb) + offset - x.offset) / x.lsb, axis=0)
            floor, ceiling = exact(ends.clip(-(2.0**64), 2.0**64))
            x = self.scaled(self.saturated(x, floor, ceiling, trained=True), lsb)
        bits = self.decide(np.rint(np.log2(lsb / x.lsb)).astype(int))
        right, left = np.maximum([bits, -bits], 0)
        x = self.centred(self.shifted(x, right, rounding=rounding), offset)
        if strict or left.any():  # saturating before the shift to the left keeps that shift from overflowing
            x = self.saturated(x, -(-low >> exact(left)), high >> exact(left))
        return self.shifted(x, -left)
