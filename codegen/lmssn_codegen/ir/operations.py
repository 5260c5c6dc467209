"""The operations of a program. Operands of an element-wise one have the node's size, or size one.

| Operation | Meaning | Stage |
|---|---|---|
| input, state, constant | sources; `value` holds a constant, or a state's initial value | both |
| gather(*vectors) | the elements `value` of the concatenated vectors | both |
| affine(weights, offsets, x) | offsets + weights[:, 0] * x[0] + weights[:, 1] * x[1] + ..., in that order | both |
| squares(weights, offsets, x) | per row, the sum over i of (weights[:, i] * x[i] + offsets[:, i])^2 | both |
| | in integer code, each term is shifted right by value[0] before it is squared | |
| add, subtract, multiply, divide | element-wise; integer division truncates | both |
| sqrt(x) | 0 for a negative x; rounded down in integers, and by a fixed iteration in floats | both |
| absolute(x) | the larger of x and -x | both |
| less(a, b), either(p, q), select(p, a, b) | comparison, logical or, choice | both |
| clamp(x, low, high) | min(max(x, low), high), where NaN counts as `low` | both |
| sum, max, any | reduce a vector from first element to last | both |
| apportion(shares, one) | parts start as one; share i of part value[i, 0] moves to part value[i, 1] | both |
| invalid(u) | not finite; in integer code, the most negative value | step, float |
| sigmoid, tanh, exp | element-wise; exp takes no positive argument | step |
| within(x, low, high) | x, which is known to lie between the constants | step |
| stored(x, state) | x in the format of that state | step |
| rounded_output(y) | y rounded to the LSB of the outputs | step |
| kept(p, x, state) | select, as a state's next value: the C computes x only if p | machine |
| column(table) | table[:, value[0]]; only stored programs have it | machine |
| lookup(table, row) | table[row - value[1], value[0]] | integer |
| interpolate(table, x) | linearly, rounded down, with table[i] at x = (i + value[1]) * 2^value[0] | integer |
| canonical(x) | x with -0 replaced by +0 | float |
| shift_right(x, n), low_bits(x, n) | floor(x / 2^n) and the remainder | integer |
"""

from collections.abc import Sequence
from typing import Literal, get_args

import numpy as np

from lmssn_codegen.arrays import Array

Source = Literal["input", "state", "constant"]
Reduction = Literal["sum", "max", "any"]
Unary = Literal["absolute", "invalid", "sigmoid", "tanh", "exp", "sqrt", "rounded_output", "canonical", "column"]
Arithmetic = Literal["add", "subtract", "multiply", "divide", "shift_right", "low_bits"]
Binary = Literal["less", "either", "apportion", "stored", "lookup", "interpolate"]
Ternary = Literal["affine", "squares", "select", "clamp", "within", "kept"]
Op = Literal[Source, Reduction, Unary, Arithmetic, Binary, Ternary, "gather"]

SOURCES: tuple[Op, ...] = get_args(Source)
REDUCTIONS: tuple[Op, ...] = get_args(Reduction)
MAPS: tuple[Op, ...] = ("affine", "squares")  # each row of a table acts on a whole vector

# A float square root takes each of these factors that leaves it too small, and ends with Newton's steps.
ROOT_START = 2.0**-32
ROOT_FACTORS = (2.0**32, 2.0**16, 2.0**8, 2.0**4, 2.0**2, 2.0)
ROOT_STEPS = 5

_OPERAND_COUNTS = {
    op: count
    for kind, count in [(Source, 0), (Reduction, 1), (Unary, 1), (Arithmetic, 2), (Binary, 2), (Ternary, 3)]
    for op in get_args(kind)
}


def check_operands(op: Op, count: int) -> None:
    if op == "gather":
        return
    if op not in _OPERAND_COUNTS:
        raise ValueError(f"there is no operation {op!r}")
    if count != _OPERAND_COUNTS[op]:
        raise ValueError(f"{op} takes {_OPERAND_COUNTS[op]} operands, not {count}")


def result_size(op: Op, sizes: Sequence[int], value: Array) -> int:
    if op in REDUCTIONS:
        return 1
    if op in (*SOURCES, "gather"):
        return len(value)
    if op == "column":
        return sizes[0]
    if op == "apportion":
        return int(value.max()) + 1
    if op in (*MAPS, "lookup", "interpolate"):
        return sizes[1]
    return np.broadcast_shapes(*sizes)[0]
