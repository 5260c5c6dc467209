"""Arithmetic on tensors, recorded as a graph of vector operations.

A tensor is an array of complex numbers. The real part of an element is its value, for a trial input if it depends on
the input. The imaginary part numbers the element of the graph that computes it, and is 0 for a constant. So whatever
only moves elements about, such as slicing, padding or joining, is done by NumPy and leaves no trace in the graph.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike

from lmssn_codegen.arrays import Array
from lmssn_train.families.imported import MOST_ELEMENTS, Op

_MOST_NODES = 200_000
_FUNCTIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "absolute": np.abs,
    "sqrt": np.sqrt,
    "exp": np.exp,
    "sigmoid": lambda x: (1 + np.tanh(x / 2)) / 2,
    "tanh": np.tanh,
    "clamp": np.clip,
    "if_less": lambda a, b, p, q: np.asarray(np.where(a < b, p, q)),
}


class RefusedError(Exception):
    """Why a network cannot be imported."""


class TooLargeError(RefusedError):
    """A tensor or a step is past the limits."""


@dataclass(frozen=True, eq=False)
class Node:
    op: Op | Literal["source"]
    operands: tuple[Array, ...]  # vectors, which for an element-wise operation have the size of the result
    matrix: Array | None  # of an affine map, with the offsets as its last column; equal ones are one object
    result: Array
    time: int  # of the latest sample that it depends on, counted from 1
    origin: str  # the ONNX node that it comes from


def numbers(tensor: Array) -> Array:
    return np.imag(tensor).astype(np.intp)


def evaluate(op: str, matrix: Array | None, operands: Sequence[Array]) -> Array:
    """The elements lie along the last axis."""
    with np.errstate(all="ignore"):
        return _FUNCTIONS[op](*operands) if matrix is None else operands[0] @ matrix[:, :-1].T + matrix[:, -1]


class Graph:
    """Each node follows its operands. An operation that was done before gives the same node again."""

    def __init__(self) -> None:
        self.nodes = [Node("source", (), None, np.zeros(1, complex), 0, "")]  # stands for all constants
        self.size = 1  # the elements so far
        self.origin = ""  # of new nodes
        self._owners = np.zeros(MOST_ELEMENTS, np.int32)
        self._times = np.zeros(MOST_ELEMENTS, np.int32)
        self._known: dict[object, Node] = {}
        self._matrices: dict[object, Array] = {}

    def owners(self, tensor: Array) -> Array:
        """The position in `nodes` of the node that computes each element."""
        return self._owners[numbers(tensor)]

    def times(self, tensor: Array) -> Array:
        return self._times[numbers(tensor)]

    def source(self, values: ArrayLike, time: int = 1) -> Array:
        return self._append("source", (), None, np.asarray(values, float), time).result

    def apply(self, op: Op, *operands: ArrayLike) -> Array:
        """An element-wise operation. Elements whose operands come from the same nodes make one node."""
        shape = np.broadcast_shapes(*map(np.shape, operands))
        check_size(shape)
        vectors = [np.broadcast_to(np.asarray(each, complex), shape).ravel() for each in operands]
        result = evaluate(op, None, [each.real for each in vectors]).astype(complex)
        owners = np.array([self.owners(each) for each in vectors])
        for group in _equal_columns(owners):
            if owners[:, group[0]].any():
                result[group] = self._node(op, tuple(each[group] for each in vectors), None, result[group].real)
        return result.reshape(shape)

    def affine(self, matrix: Array, x: Array) -> Array:
        """Map each vector along the last axis of x."""
        matrix = np.ascontiguousarray(matrix, float)
        matrix = self._matrices.setdefault((matrix.shape, matrix.tobytes()), matrix)
        check_size((*x.shape[:-1], len(matrix)))
        rows = np.asarray(x, complex).reshape(-1, x.shape[-1])
        result = evaluate("affine", matrix, [rows.real]).astype(complex)
        for i in np.flatnonzero(rows.imag.any(axis=1)):
            result[i] = self._node("affine", (rows[i],), matrix, result[i].real)
        return result.reshape(*x.shape[:-1], len(matrix))

    def _node(self, op: Op, operands: tuple[Array, ...], matrix: Array | None, values: Array) -> Array:
        key = op, id(matrix), *(each.tobytes() for each in operands)
        if key not in self._known:
            time = max(self.times(each).max() for each in operands)
            self._known[key] = self._append(op, operands, matrix, values, int(time))
        return self._known[key].result

    def _append(
        self, op: Op | Literal["source"], operands: tuple[Array, ...], matrix: Array | None, values: Array, time: int
    ) -> Node:
        start, stop = self.size, self.size + len(values)
        if stop > MOST_ELEMENTS or len(self.nodes) > _MOST_NODES:
            raise TooLargeError("the network is too large; export it with a shorter sequence, or an open length")
        result = values.astype(complex)
        result.imag = np.arange(start, stop)
        self._owners[start:stop] = len(self.nodes)
        self._times[start:stop] = time
        self.size = stop
        self.nodes.append(Node(op, operands, matrix, result, time, self.origin))
        return self.nodes[-1]

    def needed(self, results: Array, given: Array | None = None) -> Array:
        """Which elements the results depend on. What lies behind the `given` ones, a mask like it, is not followed."""
        needed = np.zeros(self.size, bool)
        needed[numbers(results)] = True
        followed = np.ones(self.size, bool) if given is None else ~given
        for node in reversed(self.nodes):
            own = numbers(node.result)
            rows = needed[own] & followed[own]
            if rows.any():
                for operand in node.operands:
                    needed[numbers(operand[rows] if node.matrix is None else operand)] = True
        needed[0] = False
        return needed


def check_size(shape: ArrayLike) -> None:
    if np.asarray(shape, float).prod() > 10 * MOST_ELEMENTS:
        raise TooLargeError("its result is too large")


def _equal_columns(table: Array) -> list[Array]:
    """The numbers of the columns, in groups."""
    if not table.size:
        return []
    order = np.lexsort(table)
    return np.split(order, 1 + np.flatnonzero(np.diff(table[:, order]).any(axis=0)))


@dataclass(frozen=True, eq=False)
class Term:
    """A tensor with the graph that records what is done to it, so that a formula reads as usual."""

    graph: Graph
    array: Array
    __array_ufunc__ = None  # makes an array leave arithmetic with a term to the term

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    def like(self, array: "Term | ArrayLike") -> "Term":
        """Another tensor in the same graph."""
        return Term(self.graph, elements(array))

    def __getitem__(self, index: Any) -> "Term":
        return self.like(self.array[index])

    def apply(self, op: Op, *others: "Term | ArrayLike") -> "Term":
        return self.like(self.graph.apply(op, self.array, *map(elements, others)))

    def affine(self, weights: Array, offsets: Array | float = 0.0) -> "Term":
        return self.like(self.graph.affine(np.column_stack([weights, np.zeros(len(weights)) + offsets]), self.array))

    def if_less(self, other: "Term | ArrayLike", then: "Term | ArrayLike", otherwise: "Term | ArrayLike") -> "Term":
        return self.apply("if_less", other, then, otherwise)

    def __add__(self, other: "Term | ArrayLike") -> "Term":
        return self.apply("add", other)

    def __sub__(self, other: "Term | ArrayLike") -> "Term":
        return self.apply("subtract", other)

    def __rsub__(self, other: ArrayLike) -> "Term":
        return self.like(other) - self

    def __mul__(self, other: "Term | ArrayLike") -> "Term":
        return self.apply("multiply", other)

    def __truediv__(self, positive: "Term") -> "Term":
        return self.apply("divide", positive)

    def __rtruediv__(self, other: ArrayLike) -> "Term":
        return self.like(other) / self

    def __neg__(self) -> "Term":
        return self * -1.0

    def __abs__(self) -> "Term":
        return self.apply("absolute")

    __radd__ = __add__
    __rmul__ = __mul__


def elements(tensor: Term | ArrayLike) -> Array:
    return tensor.array if isinstance(tensor, Term) else np.asarray(tensor, complex)


def constant(tensor: Term | ArrayLike, what: str = "its weights") -> Array:
    array = elements(tensor)
    if array.imag.any():
        raise RefusedError(f"{what} must not depend on the input")
    if not np.isfinite(array).all():
        raise RefusedError(f"{what} must be finite")
    return array.real
