"""Interval analysis of an integer program, in Python's unbounded integers, and the proof that nothing overflows."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError
from lmssn_codegen.ir.operations import MAPS
from lmssn_codegen.ir.program import Node, Program, Type, widest


class Interval(NamedTuple):
    low: Array
    high: Array

    @property
    def magnitude(self) -> Array:
        return np.maximum(-self.low, self.high)

    def fits(self, type: Type) -> bool:
        return bool(self.low.min() >= np.iinfo(type).min and self.high.max() <= np.iinfo(type).max)


def exact(values: ArrayLike) -> Array:
    array = np.asarray(values)
    if array.dtype != object and np.abs(array).max(initial=0) < 2**62:
        return array.astype(np.int64).astype(object)
    return np.vectorize(int, otypes=[object])(array)


def bounds(node: Node, operands: Sequence[Interval]) -> Interval:
    """What a node can hold for any input and any state. For sums it covers every partial sum too."""
    low, high = _bounds(node, operands)
    shape = node.value.shape if node.op == "constant" else node.size
    return Interval(*(np.broadcast_to(np.asarray(end, object), shape) for end in (low, high)))


def _bounds(node: Node, operands: Sequence[Interval]) -> tuple[ArrayLike, ArrayLike]:
    if node.type == "bool":
        return 0, 1
    operation: list[Any] = [node.op, *operands]
    match operation:
        case ["input" | "state"]:
            return int(np.iinfo(node.type).min), int(np.iinfo(node.type).max)
        case ["constant"] if node.tuning:
            return _hull([exact(node.value), *exact(node.tuning.limits)])
        case ["constant"]:
            return exact(node.value), exact(node.value)
        case "gather", *_:
            low, high = (np.concatenate(ends)[node.value] for ends in zip(*operands, strict=True))
            return low, high
        case "column", table:
            return table.low[:, node.value[0]], table.high[:, node.value[0]]
        case "add", a, b:
            return a.low + b.low, a.high + b.high
        case "subtract", a, b:
            return a.low - b.high, a.high - b.low
        case "multiply", a, b:
            return _hull([x * y for x in a for y in b])
        case "divide", a, b:
            if b.low.min() <= 0:
                raise CheckError(f"cannot prove that the divisor is positive in {describe(node)}")
            return _hull([np.sign(x) * (abs(x) // y) for x in a for y in b])
        case "shift_right", a, n:
            return a.low >> n.low, a.high >> n.low
        case "low_bits", _, n:
            return 0, (1 << n.low) - 1
        case "absolute", a:
            return 0, a.magnitude
        case "sqrt", a:
            low, high = (np.array([math.isqrt(max(each, 0)) for each in end], object) for end in a)
            return low, high
        case "select" | "kept", _, a, b:
            return _hull([*a, *b])
        case "clamp", a, low, high:
            lowest, highest = (
                np.minimum(np.maximum(x, floor), top) for x, floor, top in zip(a, low, high, strict=True)
            )
            return lowest, highest
        case "lookup", table, _:
            column = table.low[:, node.value[0]]
            return column.min(), column.max()
        case "interpolate", table, _:
            return table.low.min(), table.high.max()
        case "apportion", _, one:  # a share of a part is no larger than the part
            return 0, one.high
        case "max", a:
            return a.low.max(), a.high.max()
        case "sum", a:
            return np.minimum(a.low, 0).sum(), np.maximum(a.high, 0).sum()
        case "affine", weights, offsets, x:
            low, high = _hull([weights.low * x.low, weights.low * x.high, np.zeros((), object)])
            return offsets.low + low.sum(axis=1), offsets.high + high.sum(axis=1)
        case "squares", weights, offsets, x:
            terms = Interval(*(end >> int(node.value[0]) for end in _terms(weights, offsets, x)))
            return 0, (terms.magnitude**2).sum(axis=1)
    raise NotImplementedError(node.op)


def _terms(weights: Interval, offsets: Interval, x: Interval) -> Interval:
    """Of a sum of squares, before they are shifted."""
    low, high = _hull([weights.low * x.low, weights.low * x.high])
    return Interval(low + offsets.low, high + offsets.high)


def _hull(corners: Sequence[Array]) -> tuple[Array, Array]:
    stacked = np.stack(np.broadcast_arrays(*corners))
    return stacked.min(axis=0), stacked.max(axis=0)


def prove(program: Program) -> list[Interval]:
    """Check that every result, product, table row and shift count stays in range. Returns each node's bounds."""
    intervals: list[Interval] = []
    for node in program.nodes:
        operands = [intervals[arg] for arg in node.args]
        intervals.append(bounds(node, operands))
        arithmetic = widest(["int32", node.type, *(program.nodes[arg].type for arg in node.args)])
        safe = node.type == "bool" or intervals[-1].fits(node.type)
        if node.op in MAPS:
            safe &= (operands[0].magnitude * operands[2].magnitude).max() <= np.iinfo(arithmetic).max
            safe &= node.op == "affine" or _terms(*operands).fits(arithmetic)
        elif node.op == "apportion":
            shares, one = operands[0], operands[1].high[0]
            safe &= shares.low.min() >= 0 and shares.high.max() <= one and one * one <= np.iinfo(arithmetic).max
        elif node.op == "lookup":
            table, row = operands
            safe &= row.low.min() >= node.value[1] and row.high.max() < node.value[1] + len(table.low)
        elif node.op == "interpolate":
            (table, x), (bits, first) = operands, map(int, node.value)
            safe &= x.low.min() >> bits >= first and x.high.max() >> bits < first + len(table.low) - 1
            safe &= table.fits("int16") and table.low.min() >= 0 and x.fits("int32") and bits < 15
        elif node.op in ("shift_right", "low_bits"):
            safe &= operands[1].low.min() >= 0 and operands[1].high.max() < np.iinfo(arithmetic).bits
        if not safe:
            reach = f"{intervals[-1].low.min()} to {intervals[-1].high.max()}"
            raise CheckError(f"cannot prove that {describe(node)} stays within {node.type}: it may reach {reach}")
    for state in program.states:
        if not intervals[state.next].fits(program.nodes[state.node].type):
            raise CheckError(f"cannot prove that the next value of the state {program.nodes[state.node].name} fits it")
    if not all(intervals[node].fits(program.dtype) for node in program.output_nodes):
        raise CheckError(f"cannot prove that the outputs fit {program.dtype}")
    return intervals


def describe(node: Node) -> str:
    return f"'{node.name or node.label or node.op}' ({node.section})"
