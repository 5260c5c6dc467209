"""Small vector operations for use inside Numba kernels.

The kernels work on a few dozen numbers per sample. A BLAS or libm call costs more than that, and LLVM does not
vectorise loops this short. These intrinsics state the vectors; LLVM maps them to whatever the processor has.

Measured against plain Numba loops, on 50,000 samples: simulating an LMSSN of 333 parameters takes 1.8 times as long
without `multiply` and 1.6 times without `sigmoids`, and a GRU of 24 units twice as long without `affine`. `tally` is no
faster than a loop that LLVM may reorder, but it fixes the order of its sum.
"""

import math
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils

intrinsic: Any = numba.extending.intrinsic  # its type hints count the typing context as an argument
TILE_BYTES = 256
LANES = 16  # the rows of an affine map that are computed at once

# Kernels allocate nothing, so they can do without reference counts, which would cost more than their arithmetic.
kernel = numba.njit(cache=True, nogil=True, error_model="numpy", _nrt=False)  # type: ignore[call-overload]


def padded(columns: int, itemsize: int) -> int:
    """Round a number of columns up to whole tiles."""
    tile = TILE_BYTES // itemsize
    return -(-columns // tile) * tile


class _Vectors:
    """Emits operations on vectors of one type."""

    def __init__(self, builder: Any, element: Any, lanes: int) -> None:
        self.builder, self.type = builder, ir.VectorType(element, lanes)

    def constant(self, value: float) -> Any:
        return self.type([self.type.element(value)] * self.type.count)

    def spread(self, scalar: Any) -> Any:
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, ir.IntType(32)(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), self.type.count)(None))

    def load(self, array: Any, offset: Any) -> Any:
        return self.builder.load(self._pointer(array, offset), align=4)

    def store(self, vector: Any, array: Any, offset: Any) -> None:
        self.builder.store(vector, self._pointer(array, offset), align=4)

    def _pointer(self, array: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array.data, [offset]), self.type.as_pointer())

    def multiply_add(self, a: Any, b: Any, c: Any) -> Any:
        return self.builder.fadd(self.builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])

    def steps(self, count: Any) -> Any:
        return cgutils.for_range_slice(self.builder, count.type(0), count, count.type(self.type.count))


def _arrays(context: Any, builder: Any, signature: Any, values: Any, count: int) -> list[Any]:
    return [context.make_array(signature.args[i])(context, builder, values[i]) for i in range(count)]


@intrinsic
def multiply(_: Any, out: Any, left: Any, right: Any, start: Any) -> Any:
    """`out = start + left @ right[:left.shape[1]]` for C-ordered matrices; `out` and `right` are `padded` alike."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, a, b = _arrays(context, builder, signature, values, 3)
        rows, inner = cgutils.unpack_tuple(builder, a.shape)
        columns = cgutils.unpack_tuple(builder, b.shape)[1]
        vectors = _Vectors(builder, context.get_value_type(out.dtype), TILE_BYTES * 8 // out.dtype.bitwidth)

        def at(row: Any, width: Any, column: Any) -> Any:
            return builder.add(builder.mul(row.index, width), column)

        total = cgutils.alloca_once(builder, vectors.type)
        with vectors.steps(columns) as (column, _), cgutils.for_range(builder, rows) as row:
            builder.store(vectors.spread(context.cast(builder, values[3], start, out.dtype)), total)
            with cgutils.for_range(builder, inner) as term:
                factor = vectors.spread(builder.load(builder.gep(a.data, [at(row, inner, term.index)])))
                tile = vectors.load(b, at(term, columns, column))
                builder.store(vectors.multiply_add(factor, tile, builder.load(total)), total)
            vectors.store(builder.load(total), result, at(row, columns, column))

    return numba.void(out, left, right, start), generate


@intrinsic
def tally(_: Any, squares: Any, row: Any, weights: Any) -> Any:
    """`squares += row**2`, and return `weights @ row**2`, for `padded` float32 vectors."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        sums, source, factors = _arrays(context, builder, signature, values, 3)
        vectors = _Vectors(builder, ir.FloatType(), 16)
        total = cgutils.alloca_once_value(builder, vectors.constant(0))
        builder.store(vectors.constant(0), total)
        with vectors.steps(sums.nitems) as (offset, _):
            square = builder.fmul(*[vectors.load(source, offset)] * 2)
            vectors.store(builder.fadd(vectors.load(sums, offset), square), sums, offset)
            builder.store(vectors.multiply_add(square, vectors.load(factors, offset), builder.load(total)), total)
        lanes = [builder.extract_element(builder.load(total), ir.IntType(32)(lane)) for lane in range(16)]
        while len(lanes) > 1:
            lanes = list(map(builder.fadd, lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]))
        return lanes[0]

    return numba.float32(squares, row, weights), generate


@intrinsic
def affine(_: Any, out: Any, weights: Any, values: Any, picks: Any, rows: Any) -> Any:
    """`out[:rows] = matrix @ values[picks]` in float64. `weights` is the matrix in tiles of (len(picks), LANES)."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        result, table, source, index = _arrays(context, builder, signature, arguments, 4)
        vectors, count = _Vectors(builder, ir.DoubleType(), LANES), index.nitems
        total = cgutils.alloca_once(builder, vectors.type)
        with vectors.steps(builder.zext(arguments[4], count.type)) as (row, _):
            builder.store(vectors.constant(0), total)
            with cgutils.for_range(builder, count) as term:
                place = builder.zext(builder.load(builder.gep(index.data, [term.index])), count.type)
                factor = vectors.spread(builder.load(builder.gep(source.data, [place])))
                tile = vectors.load(
                    table, builder.add(builder.mul(row, count), builder.mul(term.index, row.type(LANES)))
                )
                builder.store(vectors.multiply_add(factor, tile, builder.load(total)), total)
            vectors.store(builder.load(total), result, row)

    return numba.void(out, weights, values, picks, numba.uint32), generate


@intrinsic
def sigmoids(_: Any, out: Any, arguments: Any, count: Any, scale: Any) -> Any:
    """`out[:count]` = sigmoid of `arguments` for the scale 1, and tanh for 2; within 1e-14, for padded float64."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        result, source = _arrays(context, builder, signature, values, 2)
        vectors = _Vectors(builder, ir.DoubleType(), 8)
        factor = vectors.spread(values[3])
        with vectors.steps(values[2]) as (offset, _):
            x = builder.fmul(vectors.load(source, offset), factor)
            for comparison, limit in (("<", vectors.constant(40)), (">", vectors.constant(-40))):
                x = builder.select(builder.fcmp_ordered(comparison, x, limit), x, limit)
            # exp(t) is near p(t) / p(-t) (Padé), and exp(x) = exp(x / 16)^16.
            square, even, odd = builder.fmul(x, x), vectors.constant(0), vectors.constant(0)
            for power in (6, 4, 2, 0):
                even = vectors.multiply_add(even, square, vectors.constant(_PADE[power]))
                odd = vectors.multiply_add(odd, square, vectors.constant(_PADE[power + 1]))
            odd = builder.fmul(odd, x)
            up, down = builder.fadd(even, odd), builder.fsub(even, odd)
            for _ in range(4):
                up, down = builder.fmul(up, up), builder.fmul(down, down)
            numerator = vectors.multiply_add(builder.fsub(vectors.constant(1), factor), down, up)
            vectors.store(builder.fdiv(numerator, builder.fadd(up, down)), result, offset)

    return numba.void(out, arguments, numba.intp, numba.float64), generate


_PADE = [math.comb(7, k) / math.perm(14, k) / 16**k for k in range(8)]
