"""Lowering to integers. Inputs, states and outputs get formats from their ranges; all else from interval analysis."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from lmssn_codegen.ir.operations import SOURCES
from lmssn_codegen.ir.program import Node, State, Type, formats
from lmssn_codegen.lowering.fixed_arithmetic import Fixed, power_above
from lmssn_codegen.lowering.fixed_functions import FixedFunctions
from lmssn_codegen.lowering.intervals import Interval, exact


class FixedLowering(FixedFunctions):
    @cached_property
    def _factors(self) -> set[int]:
        """Step nodes that are only ever multiplied. Rounding those at once lets whole vectors be stored as words."""
        summed = set(self.step.results)
        for position, node in reversed(list(enumerate(self.step.nodes))):
            viewed = node.op == "gather" or any(self.step.nodes[arg].op == "constant" for arg in node.args[:2])
            if node.op in ("gather", "add", "subtract", "multiply") and viewed:
                summed.update(node.args if position in summed else ())
            elif node.op not in ("multiply", "affine", "squares", "apportion"):
                summed.update(node.args)
        return set(range(len(self.step.nodes))) - summed

    def lower(self, node: Node, operands: list[Fixed]) -> Fixed:
        if node.op in ("either", "any"):
            return self._boolean(node.op, *map(self.node_of, operands))
        x = super().lower(node, operands)
        computed = node.op not in (*SOURCES, "gather") and node.type != "bool" and x.node is not None
        return self.narrowed(x) if computed and self.position in self._factors else x

    def _boolean(self, op: str, *args: int) -> Fixed:
        node = self.emit(op, *args, type="bool")
        return Fixed.of(node, 1, 0, self.nodes[node].size)

    def input(self) -> Fixed:
        return Fixed(self.emit("input", type=self.dtype, name="u"), *formats(self.step.inputs))

    def constant(self) -> Fixed:
        return Fixed(None, np.zeros(self.current.size), self.current.value, self.current.name)

    def literal(self, value: float) -> Fixed:
        return Fixed.of(None, 0, value, 1)

    def state(self) -> Fixed:
        """A model's state is a double word, so that the small increments of a slow one are not rounded away."""
        state = self.state_at(self.position)
        if state.inputs:
            type: Type = self.dtype
            lsb, offset = (values[list(state.inputs)] for values in formats(self.step.inputs))
        elif state.width != "double word":
            type, offset = self.dtype, np.zeros(self.current.size)
            exponent = power_above(np.abs(state.limits).max(axis=0)) - (np.iinfo(type).bits - 1)
            lsb = 2.0 ** (exponent * (state.width == "word"))
        else:
            type = "int32" if self.word == 16 else "int64"
            lsb = 2.0 ** self.decide(power_above(np.abs(state.limits).max(axis=0)) - (2 * self.word - 4))
            offset = np.zeros(len(lsb))
        largest = 2 ** min(np.iinfo(type).bits - 1, 62) - 1
        initial = exact(np.rint((self.current.value - offset) / lsb).clip(-largest, largest))
        return Fixed(self.emit("state", value=initial, name=self.current.name, type=type), lsb, offset)

    def stored(self, x: Fixed, state: Fixed) -> Fixed:
        info = np.iinfo(self.nodes[self.node_of(state)].type)
        return self.converted(x, state.lsb, state.offset, int(info.min), int(info.max))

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
        index, parts = self.current.value, [self.variable(x) for x in vectors]
        node = self.emit(
            "gather", *map(self.node_of, parts), value=index, type="bool" if self.current.type == "bool" else None
        )
        return Fixed(node, np.hstack([x.lsb for x in parts])[index], np.hstack([x.offset for x in parts])[index])

    def affine(self, weights: Fixed, offsets: Fixed, x: Fixed) -> Fixed:
        """Each row gets the finest LSB at which its weights fit a word and its sum a double word."""
        x = self._as_operand(self.variable(x))
        matrix, offset = weights.offset * x.lsb, offsets.offset + weights.offset @ x.offset
        reach = np.abs(matrix) @ self.magnitude(x) + np.abs(offset)
        exponent = np.maximum(
            power_above(reach * (1.001 + len(x.lsb) * 2.0**-self.word) + 1e-30) - (2 * self.word - 1),
            power_above(np.abs(matrix).max(axis=1) * 1.0001 + 1e-30) - (self.word - 1),
        )
        readers = [each.op for each in self.step.nodes if self.position in each.args]
        if readers in (["sigmoid"], ["tanh"]) and np.ptp(exponent) <= 2:  # one shift for all saves a table
            exponent[:] = exponent.max()
        if self.spare:  # after retraining, a small row may be as large as its neighbours
            exponent = np.maximum(exponent, exponent.max() - 1)
        lsb = 2.0 ** self.decide(exponent + self.spare)
        constants = self.integers(matrix / lsb[:, None], weights.name), self.offsets(offset / lsb, offsets.name)
        node = self.emit("affine", *constants, self.node_of(x))
        if self.position in self._factors or len(readers) == 1:
            self.read_once.add(node)
        return Fixed.of(node, lsb, 0, len(lsb))

    def squares(self, weights: Fixed, offsets: Fixed, x: Fixed) -> Fixed:
        """The terms of a row share an LSB, so that their squares add up without a shift."""
        x, bits = self._as_operand(self.variable(x)), self.word - 1
        matrix, offset = weights.offset * x.lsb, offsets.offset + weights.offset * x.offset
        reach = np.linalg.norm(np.abs(matrix) * self.magnitude(x) + np.abs(offset), axis=1, keepdims=True)
        lsb = 2.0 ** self.decide(power_above(reach + 1e-30) - bits + self.spare)
        scaled = self.integers(matrix / lsb * 2**bits, weights.name)
        starts, squares = self.offsets((offset / lsb + 0.5) * 2**bits, offsets.name), list[int]()
        for i in range(len(x.lsb)):
            element = self.emit("gather", self.node_of(x), value=[i])
            product = self.emit("multiply", self.emit("column", scaled, value=[i]), element)
            term = self.emit("add", product, self.emit("column", starts, value=[i]))
            term = self.emit("shift_right", term, self.integers(bits))
            square = self.emit("multiply", term, term)
            squares.append(self.emit("add", squares[-1], square) if squares else square)
        return Fixed.of(squares[-1], lsb[:, 0] ** 2, 0, len(lsb))

    def _as_operand(self, x: Fixed) -> Fixed:
        """Spend the word on the range in use, wherever the user's signal list has put that."""
        node = self.node_of(x)
        low, high = (end.astype(float) for end in self.intervals[node])
        centre = self.decide(np.where(np.abs(low + high) > 2 * (high - low), np.rint((low + high) / 2), 0))
        if centre.any():
            x = Fixed(self.emit("subtract", node, self.integers(centre)), x.lsb, x.offset + centre * x.lsb)
        x = self.narrowed(x, fill=True)
        self.name(self.node_of(x), self.step.nodes[self.current.args[2]].name)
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

    def _combined(self, op: str, a: Fixed, b: Fixed) -> Fixed:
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
        a, b = self._plain(a), self._factor(b)
        a = self.shifted(a, self.decide(power_above(self.magnitude(a)) - (2 * self.word - 2)))
        node = self.emit("divide", self.node_of(a), self.node_of(b))
        return Fixed.of(node, a.lsb / b.lsb, 0, self.nodes[node].size)

    def apportion(self, shares: Fixed, _: Fixed) -> Fixed:
        one, size = 1 << (self.word - 2), len(shares.lsb)
        shares = self.converted(shares, np.full(size, 1 / one), np.zeros(size), 0, one)
        self.name(self.node_of(shares), "bounded_share")
        whole = self.emit("constant", value=[one], type="int32" if self.word == 16 else "int64")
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
            return self._boolean("less", self._threshold(a, b), self.node_of(b))
        if b.node is None:
            a = self._ordered(a, len(b.lsb))
            return self._boolean("less", self.node_of(a), self._threshold(b, a))
        return self._boolean("less", *map(self.node_of, self._alike(a, b)))

    def select(self, condition: Fixed, a: Fixed, b: Fixed) -> Fixed:
        a, b = self._alike(a, b)
        node = self.emit("select", *map(self.node_of, (condition, a, b)))
        return Fixed.of(node, a.lsb, a.offset, self.nodes[node].size)

    def _alike(self, a: Fixed, b: Fixed) -> list[Fixed]:
        same = a.node is not None and np.all((a.lsb == b.lsb) & (a.offset == b.offset) & (a.lsb > 0))
        return [a, b] if self.decide(bool(same)) else self.aligned([self._plain(a), self._plain(b)])

    def clamp(self, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
        x = self._ordered(x, self.current.size)
        lowest, highest = np.array(self.intervals[self.node_of(x)], float) * x.lsb + x.offset
        if self.decide(bool(((low.offset > highest) | (high.offset < lowest)).any())):
            # An element that always saturates takes a value that its format may not hold.
            x = self.reaching(x, lowest.clip(low.offset, high.offset))
            x = replace(x, node=self.emit("add", self.node_of(x), self.integers(0), type="int64"))
        source = self.node_of(x)
        node = self.emit(
            "clamp", source, self._threshold(low, x), self._threshold(high, x), type=self.nodes[source].type
        )
        if low.name:
            (floor, ceiling), room = self.intervals[source], self.leave_room(node, self.intervals[node])
            self.intervals[node] = Interval(np.maximum(room.low, floor), np.minimum(room.high, ceiling))
        return replace(x, node=node)

    def within(self, x: Fixed, low: Fixed, high: Fixed) -> Fixed:
        used = (high.offset - low.offset) / np.abs(x.lsb) / (2 * self.magnitude(x))
        return self.clamp(x, low, high) if self.decide(bool(used.min() < 0.4)) else x

    def _ordered(self, x: Fixed, size: int) -> Fixed:
        x = self._spread(self.variable(x), size)
        return x if (x.lsb > 0).all() else self.binary(x)

    def _threshold(self, constant: Fixed, x: Fixed) -> int:
        """A constant in the format of x. It rounds as inputs do, so one that equals its threshold does not pass it."""
        info = np.iinfo(self.nodes[self.node_of(x)].type)
        raw = exact(np.rint(((constant.offset - x.offset) / x.lsb).clip(-1e19, 1e19))).clip(info.min, info.max)
        return self.emit("constant", value=raw, name=constant.name, type=self.nodes[self.node_of(x)].type)
