"""Lowering to integers. Inputs, states and outputs get formats from their ranges; all else from interval analysis."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import MAPS, SOURCES, Op
from lmssn_codegen.ir.program import Node, Program, Scale, State, Status, Type, formats
from lmssn_codegen.lowering.fixed_arithmetic import Decisions, Fixed, is_from_equations, is_power_of_two, power_above
from lmssn_codegen.lowering.fixed_functions import FixedFunctions
from lmssn_codegen.lowering.intervals import Interval, exact
from lmssn_codegen.lowering.rounding import compensated


def _factors(step: Program) -> set[int]:
    """The nodes that are only ever multiplied. Rounding those at once lets whole vectors be stored as words."""
    summed = set(step.results)
    for position, node in reversed(list(enumerate(step.nodes))):
        by_constant = any(step.nodes[arg].op == "constant" for arg in node.args[:2])
        changes_format_only = node.op == "gather" or (node.op in ("add", "subtract", "multiply") and by_constant)
        if changes_format_only:
            summed.update(node.args if position in summed else ())
        elif node.op not in ("multiply", "apportion", *MAPS):
            summed.update(node.args)
    return set(range(len(step.nodes))) - summed


class FixedLowering(FixedFunctions):
    def __init__(
        self,
        step: Program,
        dtype: Type,
        *,
        wide: Collection[int] = (),
        operands: Mapping[int, Array] | None = None,
        calibratable: bool = False,
        replay: Decisions | None = None,
    ) -> None:
        """With typical `operands` (samples, columns) of each affine map, it takes more care at no cost in time.

        Weights are then rounded so that their errors cancel, and functions get finer tables.
        """
        super().__init__(step, dtype, wide=wide, calibratable=calibratable, replay=replay)
        self.fine_tables = bool(self.decide(operands is not None))
        self._operands = operands or {}
        self._factors = _factors(step)
        self._readers = step.readers()
        self._never: set[int | None] = set()  # boolean nodes that are false for every input and state

    def run(self) -> Program:
        """Outputs that cannot reach their limits need no check."""
        program = super().run()
        at_limit = dict(self.step.flags).get(Status.OUTPUT_LIMIT)
        if at_limit is None or self.lowered[at_limit].node not in self._never:
            return program
        return replace(program, flags=tuple(flag for flag in program.flags if flag[0] != Status.OUTPUT_LIMIT)).pruned()

    def lower(self, node: Node, operands: list[Fixed]) -> Fixed:
        thresholds = {"less": (0, 1), "clamp": (1, 2), "within": (1, 2)}.get(node.op, ())
        operands = [self.variable(x) if x.tuning and i not in thresholds else x for i, x in enumerate(operands)]
        x = super().lower(node, operands)
        computed = node.op not in (*SOURCES, "gather", "stored") and node.type != "bool" and x.node is not None
        return self.narrowed(x) if computed and self.position in self._factors else x

    def _boolean(self, op: Op, *args: int) -> Fixed:
        node = self.emit(op, *args, type="bool")
        if op == "less":
            a, b = (self.intervals[arg] for arg in args)
            calibrated = self.spare and any(self.nodes[arg].op == "constant" and self.nodes[arg].name for arg in args)
            if (a.low >= b.high).all() and not calibrated:
                self._never.add(node)
        elif self._never.issuperset(args):
            self._never.add(node)
        return Fixed.of(node, 1, 0, self.nodes[node].size)

    def either(self, p: Fixed, q: Fixed) -> Fixed:
        possible = [each for each in (p, q) if each.node not in self._never]
        if len(possible) == 1 and len(p.lsb) == len(q.lsb):
            return possible[0]
        return self._boolean("either", self.node_of(p), self.node_of(q))

    def any(self, p: Fixed) -> Fixed:
        return self._boolean("any", self.node_of(p))

    def input(self) -> Fixed:
        return Fixed(self.emit("input", type=self.dtype, name="u"), *formats(self.step.inputs))

    def constant(self) -> Fixed:
        source = self.current if self.spare else replace(self.current, tuning=None)
        return Fixed(None, np.zeros(source.size), source.value, source.name, source)

    def literal(self, value: float) -> Fixed:
        return Fixed.of(None, 0, value, 1)

    def state(self) -> Fixed:
        """A model's state is a double word, so that the small increments of a slow one are not rounded away."""
        state = self.state_at(self.position)
        if state.inputs:
            type: Type = self.dtype
            lsb, offset = (values[list(state.inputs)] for values in formats(self.step.inputs))
        else:
            bits = np.iinfo(self.dtype).bits
            exponent = power_above(np.abs(state.limits).max(axis=0))
            offset = np.zeros(self.current.size)
            type = self.dtype
            if state.width == "whole":
                lsb = np.ones(self.current.size)
            elif state.width == "word":
                lsb = 2.0 ** self.decide(exponent - (bits - 1))
            else:
                type = "int32" if bits == 16 else "int64"
                lsb = 2.0 ** self.decide(exponent - (2 * bits - 4))
        largest = 2 ** min(np.iinfo(type).bits - 1, 62) - 1
        initial = exact(np.rint((self.current.value - offset) / lsb).clip(-largest, largest))
        node = self.emit("state", value=initial, name=self.current.name, type=type)
        self.nodes[node] = replace(self.nodes[node], scale=Scale(lsb, offset))
        return Fixed(node, lsb, offset)

    def stored(self, x: Fixed, state: Fixed) -> Fixed:
        type = self.nodes[self.node_of(state)].type
        x = self.converted(x, state.lsb, state.offset, int(np.iinfo(type).min), int(np.iinfo(type).max))
        if self.condition is None:
            return x
        return replace(state, node=self.emit("kept", self.condition, self.node_of(x), self.node_of(state), type=type))

    def store(self, state: State) -> State:
        held = self.lowered[state.node]
        following = self.node_of(self.lowered[state.next])
        return replace(state, node=self.node_of(held), next=following, lsb=held.lsb, offset=held.offset)

    def rounded_output(self, y: Fixed) -> Fixed:
        """With room beyond the type's range, so that a later comparison can tell when that is passed."""
        room = int(np.iinfo(self.dtype).max) * 129 // 128
        return self.converted(y, *formats(self.step.outputs), -room, room, strict=False)

    def output(self, y: Fixed) -> int:
        largest = int(np.iinfo(self.dtype).max)
        return self.node_of(self.converted(y, *formats(self.step.outputs), -largest, largest))

    def gather(self, *vectors: Fixed) -> Fixed:
        index = self.current.value
        parts = [self.variable(x) for x in vectors]
        type: Type | None = "bool" if self.current.type == "bool" else None
        node = self.emit("gather", *map(self.node_of, parts), value=index, type=type)
        return Fixed(node, np.hstack([x.lsb for x in parts])[index], np.hstack([x.offset for x in parts])[index])

    def affine(self, weights: Fixed, offsets: Fixed, x: Fixed) -> Fixed:
        """Each row gets the finest LSB at which its weights fit a word and its sum a double word."""
        x = self._as_operand(self.variable(x))
        matrix = weights.offset * x.lsb
        offset = offsets.offset + weights.offset @ x.offset
        samples = self._operands.get(self.position)
        slack = 1 if samples is None else 4  # by how many half LSBs the rounding may move a weight
        reach = np.abs(matrix) @ self.magnitude(x) + np.abs(offset)
        exponent = np.maximum(
            power_above(reach * (1.001 + slack * len(x.lsb) * 2.0**-self.word) + 1e-30) - (2 * self.word - 1),
            power_above(np.abs(matrix).max(axis=1) * (1 + slack * 1e-4) + 1e-30) - (self.word - 1),
        )
        readers = [self.step.nodes[reader].op for reader in self._readers[self.position]]
        if readers in (["sigmoid"], ["tanh"]) and np.ptp(exponent) <= 2 and samples is None:
            exponent[:] = exponent.max()  # one shift for all saves a table
        if self.spare:  # after retraining, a small row may be as large as its neighbours
            exponent = np.maximum(exponent, exponent.max() - 1)
        lsb = 2.0 ** self.decide(exponent + self.spare)
        matrix, offset = matrix / lsb[:, None], offset / lsb
        if samples is not None:
            matrix, offset = compensated(matrix, offset, (samples - x.offset) / x.lsb)
        node = self.emit("affine", self._table(matrix, weights), self.offsets(offset, offsets.name), self.node_of(x))
        if self.position in self._factors or len(readers) == 1:
            self.read_once.add(node)
        return Fixed.of(node, lsb, 0, len(lsb))

    def squares(self, weights: Fixed, offsets: Fixed, x: Fixed) -> Fixed:
        """The terms of a row share an LSB, so that their squares add up without a shift."""
        x = self._as_operand(self.variable(x))
        bits = self.word - 1
        matrix = weights.offset * x.lsb
        offset = offsets.offset + weights.offset * x.offset
        reach = np.linalg.norm(np.abs(matrix) * self.magnitude(x) + np.abs(offset), axis=1, keepdims=True)
        lsb = 2.0 ** self.decide(power_above(reach + 1e-30) - bits + self.spare)
        table = self._table(matrix / lsb * 2**bits, weights)
        starts = self.offsets((offset / lsb + 0.5) * 2**bits, offsets.name)
        node = self.emit("squares", table, starts, self.node_of(x), value=[bits], type=self.double_word)
        return Fixed.of(node, lsb[:, 0] ** 2, 0, len(lsb))

    def _table(self, matrix: Array, weights: Fixed) -> int:
        position = self.integers(matrix, weights.name)
        self.nodes[position] = replace(self.nodes[position], rows=weights.source.rows if weights.source else ())
        return position

    def _as_operand(self, x: Fixed) -> Fixed:
        """Spend the word on the range in use, wherever the user's signal list has put that."""
        node = self.node_of(x)
        low, high = (end.astype(float) for end in self.intervals[node])
        centre = self.decide(np.where(np.abs(low + high) > 2 * (high - low), np.rint((low + high) / 2), 0))
        if centre.any():
            node = self.emit("subtract", node, self.integers(centre), role="centred")
            x = Fixed(node, x.lsb, x.offset + centre * x.lsb)
        x = self.narrowed(x, fill=True)
        operand = self.step.nodes[self.current.args[2]]
        self.name(x, operand.name, operand.rows)
        return x

    def add(self, a: Fixed, b: Fixed) -> Fixed:
        if a.node is None:
            a, b = b, a
        if b.node is None:
            a = self._spread(a, len(b.lsb))
            return Fixed(a.node, a.lsb, a.offset + b.offset, a.name or b.name)
        return self._combined("add", a, b)

    def subtract(self, a: Fixed, b: Fixed) -> Fixed:
        if a.node is None or b.node is None:
            difference = self.add(a, self.multiply(b, self.literal(-1)))
            return difference if b.node is None else self.binary(difference)
        return self._combined("subtract", a, b)

    def _combined(self, op: Op, a: Fixed, b: Fixed) -> Fixed:
        size = max(len(a.lsb), len(b.lsb))
        a, b = self.aligned([self.binary(a), self.binary(b)])
        offset = a.offset + b.offset if op == "add" else a.offset - b.offset
        return Fixed.of(self.emit(op, self.node_of(a), self.node_of(b)), a.lsb, offset, size)

    def _spread(self, x: Fixed, size: int) -> Fixed:
        """Repeat a scalar."""
        if len(x.lsb) >= size:
            return x
        node = x.node if x.node is None else self.emit("gather", x.node, value=np.zeros(size, int))
        return replace(Fixed.of(node, x.lsb, x.offset, size), name=x.name)

    def multiply(self, a: Fixed, b: Fixed) -> Fixed:
        if a.node is None:
            a, b = b, a
        if b.node is None and (a.node is None or b.offset.all()):
            a = self._spread(a, len(b.lsb))
            return Fixed(a.node, a.lsb * b.offset, a.offset * b.offset, a.name or b.name)
        a, b = self._factor(a), self._factor(b)
        node = self.emit("multiply", self.node_of(a), self.node_of(b))
        return Fixed.of(node, a.lsb * b.lsb, 0, self.nodes[node].size)

    def _plain(self, x: Fixed) -> Fixed:
        return self.centred(self.reaching(self.binary(x), 0.0))

    def _factor(self, x: Fixed) -> Fixed:
        return self.narrowed(self._plain(x))

    def divide(self, a: Fixed, b: Fixed) -> Fixed:
        a = self._plain(a)
        b = self.saturated(self._factor(b), 1, 2 ** (self.word - 1))
        a = self.shifted(a, self.decide(power_above(self.magnitude(a)) - (2 * self.word - 2)))
        node = self.emit("divide", self.node_of(a), self.node_of(b))
        return Fixed.of(node, a.lsb / b.lsb, 0, self.nodes[node].size)

    def sqrt(self, x: Fixed) -> Fixed:
        """The operand fills a double word, at an LSB with an even exponent."""
        x = self._plain(x)
        bits = power_above(self.magnitude(x)) - (2 * self.word - 2)
        bits += (power_above(x.lsb) - 1 + bits) % 2
        x = self.shifted(x, self.decide(bits), rounding=False)
        return Fixed.of(self.emit("sqrt", self.node_of(x)), np.sqrt(x.lsb), 0, len(x.lsb))

    def apportion(self, shares: Fixed, _: Fixed) -> Fixed:
        one = 1 << (self.word - 2)
        size = len(shares.lsb)
        shares = self.converted(shares, np.full(size, 1 / one), np.zeros(size), 0, one)
        whole = self.emit("constant", value=[one], type=self.double_word)
        node = self.emit("apportion", self.node_of(shares), whole, value=self.current.value)
        return Fixed.of(node, 1 / one, 0, self.current.size)

    def sum(self, x: Fixed) -> Fixed:
        [x] = self.aligned([self.binary(x)], across_elements=True)
        return Fixed.of(self.emit("sum", self.node_of(x)), x.lsb[0], x.offset.sum(), 1)

    def max(self, x: Fixed) -> Fixed:
        x = self._plain(x)
        x = x if self.decide(np.ptp(x.lsb) == 0) else self.aligned([x], across_elements=True)[0]
        return Fixed.of(self.emit("max", self.node_of(x)), x.lsb[0], 0, 1)

    def absolute(self, x: Fixed) -> Fixed:
        x = self._plain(x)
        return replace(x, node=self.emit("absolute", self.node_of(x)))

    def invalid(self, u: Fixed) -> Fixed:
        return self._boolean("less", self.node_of(u), self.integers(-np.iinfo(self.dtype).max))

    def less(self, a: Fixed, b: Fixed) -> Fixed:
        if a.node is None:
            b = self._ordered(b, len(a.lsb))
            a = self._named_against(a, b, "threshold")
            return self._boolean("less", self._threshold(_on_grid(a, b, np.floor), b), self.node_of(b))
        if b.node is None:
            a = self._ordered(a, len(b.lsb))
            b = self._named_against(b, a, "threshold")
            return self._boolean("less", self.node_of(a), self._threshold(_on_grid(b, a, np.ceil), a))
        return self._boolean("less", *map(self.node_of, self._alike(a, b)))

    def select(self, condition: Fixed, a: Fixed, b: Fixed) -> Fixed:
        a, b = self._alike(a, b)
        choices = (self.shown(self.node_of(x), x.lsb, x.offset) for x in (a, b))
        node = self.emit("select", self.node_of(condition), *choices)
        return Fixed.of(node, a.lsb, a.offset, self.nodes[node].size)

    def _alike(self, a: Fixed, b: Fixed) -> list[Fixed]:
        same = a.node is not None and np.all((a.lsb == b.lsb) & (a.offset == b.offset) & (a.lsb > 0))
        return [a, b] if self.decide(bool(same)) else self.aligned([self._plain(a), self._plain(b)])

    def clamp(self, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
        x = self._ordered(x, self.current.size)
        low = self._named_against(low, x, "min")
        high = self._named_against(high, x, "max")
        if low.tuning or high.tuning:
            return self._tuned_clamp(x, low, high)
        lowest, highest = np.array(self.intervals[self.node_of(x)], float) * x.lsb + x.offset
        idle = ((low.offset - x.lsb / 2 < lowest) & (high.offset + x.lsb / 2 > highest)).all()
        if idle and not (self.spare and low.name):
            return x
        if self.decide(bool(((low.offset > highest) | (high.offset < lowest)).any())):
            # An element that always saturates takes a value that its format may not hold.
            x = self.reaching(x, lowest.clip(low.offset, high.offset))
            x = replace(x, node=self.emit("add", self.node_of(x), self.integers(0), type="int64", role="widened"))
        source = self.node_of(x)
        limits = self._threshold(low, x), self._threshold(_as_signed_range(low, high, x), x)
        node = self.emit("clamp", source, *limits, type=self.nodes[source].type)
        if low.name:
            before = self.intervals[source]
            room = self.leave_room(node, self.intervals[node])
            self.intervals[node] = Interval(np.maximum(room.low, before.low), np.minimum(room.high, before.high))
        return replace(x, node=node)

    def _tuned_clamp(self, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
        """The format has to hold whatever the limits may be set to."""
        for extreme in (*_extremes(low), *_extremes(high)):
            x = self.reaching(x, extreme)
        limits = self._threshold(low, x), self._threshold(high, x)
        return replace(x, node=self.emit("clamp", self.node_of(x), *limits))

    def within(self, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
        if low.tuning or high.tuning:
            low = Fixed(None, low.lsb, _extremes(low)[0], f"{low.name}_least")
            high = Fixed(None, high.lsb, _extremes(high)[1], f"{high.name}_most")
        used = (high.offset - low.offset) / np.abs(x.lsb) / (2 * self.magnitude(x))
        return self.clamp(x, low, high) if self.decide(bool(used.min() < 0.4)) else x

    def _ordered(self, x: Fixed, size: int) -> Fixed:
        x = self._spread(self.variable(x), size)
        return x if (x.lsb > 0).all() else self.binary(x)

    def _named_against(self, constant: Fixed, x: Fixed, role: str) -> Fixed:
        """In a format that comes from training, even a constant of the equations changes with retraining."""
        if constant.name or self.decide(is_power_of_two(x.lsb).all() and is_from_equations(x.offset)):
            return constant
        return replace(constant, name=f"{self.subjects[self.position]}_{role}")

    def _threshold(self, constant: Fixed, x: Fixed) -> int:
        """A constant in the format of x."""
        if constant.tuning:
            same_size = len(constant.lsb) == len(x.lsb)
            tuned = self.tuned(constant, x.lsb, x.offset) if same_size else self.variable(constant)
            if self.decide(np.array_equal((tuned.lsb, tuned.offset), (x.lsb, x.offset))):
                return self.node_of(tuned)
            largest = int(np.iinfo(self.double_word).max)
            return self.node_of(self.converted(self._spread(tuned, len(x.lsb)), x.lsb, x.offset, -largest, largest))
        type = self.nodes[self.node_of(x)].type
        raw = exact(np.rint(((constant.offset - x.offset) / x.lsb).clip(-1e19, 1e19)))
        node = self.emit(
            "constant", value=raw.clip(np.iinfo(type).min, np.iinfo(type).max), name=constant.name, type=type
        )
        return self.shown(node, x.lsb, x.offset, constant.source)


def _on_grid(threshold: Fixed, x: Fixed, towards: Callable[[Array], Array]) -> Fixed:
    """A value that x can take, with which each of its values compares as it does with the threshold."""
    if threshold.tuning and len(threshold.lsb) != len(x.lsb):
        return threshold
    counts = (threshold.offset - x.offset) / x.lsb
    counts = np.where(np.abs(counts - np.rint(counts)) < 1e-4, np.rint(counts), towards(counts))
    return replace(threshold, offset=counts * x.lsb + x.offset)


def _as_signed_range(low: Fixed, high: Fixed, x: Fixed) -> Fixed:
    """The upper limit. Where the limits are -2^n and 2^n fine counts, it is one less, which Arm cores do at once."""
    counts = (high.offset - x.offset) / x.lsb
    symmetric = np.array_equal(counts, (x.offset - low.offset) / x.lsb)
    if symmetric and is_power_of_two(counts).all() and counts.min() > 2**20:
        return replace(high, offset=high.offset - x.lsb)
    return high


def _extremes(constant: Fixed) -> Array:
    """The least and the most that it can be."""
    return constant.tuning.limits if constant.tuning else np.array([constant.offset, constant.offset])
