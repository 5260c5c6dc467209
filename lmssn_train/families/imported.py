"""A network that was trained elsewhere, as a list of vector operations.

The vectors are numbered: the inputs, the state, the constants, and then the result of each operation. An operand is
put together from pieces of earlier vectors. The list is data: nothing but the operations named here can run.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, FiniteFloat

from lmssn_codegen.arrays import Matrix, Vector
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.family import Family

# if_less(a, b, p, q) is p where a < b, and else q. The others are those of the step program.
Op = Literal[
    "affine", "add", "subtract", "multiply", "divide", "absolute", "sqrt", "exp", "sigmoid", "tanh", "clamp", "if_less"
]
Piece = tuple[int, int, int]  # a vector's number, and the start and stop of a slice of it
Operand = tuple[Piece, ...]

FIRST_CONSTANT = 2  # the number of that vector
MOST_OPERATIONS = 20_000
MOST_ELEMENTS = 2_000_000  # of all operands and results together
MOST_PRODUCTS = 5_000_000  # of a weight and an operand, in one step
_OPERANDS = {"add": 2, "subtract": 2, "multiply": 2, "divide": 2, "clamp": 3, "if_less": 4}  # the others take one


@dataclass(frozen=True)
class Operation:
    op: Op
    operands: tuple[Operand, ...]
    matrix: int | None = None  # the number of an affine map's matrix
    bound: Annotated[FiniteFloat, Field(gt=0)] | None = None  # integer code may saturate the result at this magnitude


@dataclass(frozen=True, eq=False, kw_only=True)
class Imported(Family):
    """[x(k+1), y(k)] = operations(x(k), u(k)), where x(k) is first saturated to `limits`."""

    KINDS = {}

    n_inputs: int
    constants: tuple[Vector, ...]
    matrices: tuple[Matrix, ...]  # the last column of each holds the offsets
    operations: tuple[Operation, ...]
    following: Operand  # x(k+1)
    output: Operand  # y(k)
    limits: Matrix  # (2, order)
    span: Annotated[int, Field(ge=0)] = 0  # if not 0, each step runs the network anew over this many last samples
    family: Literal["imported"] = "imported"

    @property
    def kind(self) -> str:
        return "imported"

    @property
    def n_outputs(self) -> int:
        return _size(self.output)

    @property
    def n_parameters(self) -> int:
        return sum(each.size for each in (*self.matrices, *self.constants))

    @property
    def products(self) -> int:
        """The multiplications by a weight in one step."""
        return sum(self.matrices[each.matrix][:, :-1].size for each in self.operations if each.matrix is not None)

    def describe(self, outputs: Sequence[str]) -> str:
        memory = f"Runs anew over the last {self.span} samples" if self.span else "Runs as a stream"
        return f"{memory}: {len(self.operations):,} vector operations and {self.products:,} multiply-adds a step"

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        sections = self._sections()
        builder.begin(*sections.pop(0))
        vectors = [u, x]
        for number, values in enumerate(self.constants, 1):
            vectors.append(builder.constant(values, f"coefficients{number}" if len(values) > 1 else ""))
        maps = [
            (builder.constant(each[:, :-1], f"dense{i}_weights"), builder.constant(each[:, -1], f"dense{i}_offsets"))
            for i, each in enumerate(self.matrices, 1)
        ]

        def joined(operand: Operand) -> Value:
            parts = [_sliced(vectors[number], start, stop) for number, start, stop in operand]
            return builder.concatenate(parts) if len(parts) > 1 else parts[0]

        for position, operation in enumerate(self.operations):
            if position in sections:
                builder.begin(*sections[position])
            operands = [joined(each) for each in operation.operands]
            if operation.matrix is not None:
                result = builder.apply("affine", *maps[operation.matrix], *operands)
            elif operation.op == "if_less":
                result = (operands[0] < operands[1]).select(*operands[2:])
            else:
                result = builder.apply(operation.op, *operands)
            if operation.bound is not None:
                result = result.within(builder.constant(-operation.bound), builder.constant(operation.bound))
            vectors.append(result)
        y = joined(self.output)
        builder.begin("Next state")
        return joined(self.following), y

    def _sections(self) -> dict[int, tuple[str, str]]:
        """Their titles and equations, by the position of their first operation."""
        if self.span:  # each is a block in the C, so they share their place on the stack
            starts = range(0, max(len(self.operations), 1), len(self.operations) // self.span + 1)
            equation = f"y(k) = network(the last {self.span} inputs)"
            return {start: (f"Output equation: part {part}", equation) for part, start in enumerate(starts, 1)}
        first_result = FIRST_CONSTANT + len(self.constants)
        after_state = max(number for number, _, _ in self.following) + 1 - first_result
        sections = {0: ("State equation", "x(k+1) = network(x(k), u(k))")}
        return sections | {max(after_state, 0): ("Output equation", "y(k) = network(x(k), u(k))")}

    def check_weights(self) -> None:
        limits.check("inputs", self.n_inputs, limits.INPUTS)
        limits.check("operations", len(self.operations), MOST_OPERATIONS)
        limits.check("parameters", self.n_parameters, limits.NETWORK_PARAMETERS)
        if self.limits.ndim != 2 or len(self.limits) != 2 or not (self.limits[0] < self.limits[1]).all():
            raise ValueError("the state limits must be a lower and an upper row")
        sizes = [self.n_inputs, self.order, *map(len, self.constants)]
        if min(sizes) < 1 or any(each.ndim != 2 for each in self.matrices):
            raise ValueError("the inputs, the state, a constant or a matrix is empty")
        for number, operation in enumerate(self.operations, 1):
            try:
                sizes.append(self._result_size(operation, sizes))
            except ValueError as error:
                raise ValueError(f"operation {number} ({operation.op}): {error}") from error
        for operand in (self.following, self.output):
            _check_pieces(operand, sizes)
        if _size(self.following) != self.order:
            raise ValueError("the next state does not match the order")
        read = sum(_size(operand) for each in self.operations for operand in each.operands)
        limits.check("values in a step", sum(sizes) + read, MOST_ELEMENTS)
        limits.check("multiply-adds in a step", self.products, MOST_PRODUCTS)

    def _result_size(self, operation: Operation, sizes: Sequence[int]) -> int:
        if len(operation.operands) != _OPERANDS.get(operation.op, 1):
            raise ValueError("it has the wrong number of operands")
        for operand in operation.operands:
            _check_pieces(operand, sizes)
        if (operation.op == "affine") != (operation.matrix in range(len(self.matrices))):
            raise ValueError("an affine map needs one of the matrices")
        lengths = [_size(operand) for operand in operation.operands]
        if operation.matrix is not None:
            if operation.op != "affine" or self.matrices[operation.matrix].shape[1] != lengths[0] + 1:
                raise ValueError("its matrix does not fit")
            return len(self.matrices[operation.matrix])
        if operation.op == "clamp":
            whole = [((number, 0, len(each)),) for number, each in enumerate(self.constants, FIRST_CONSTANT)]
            if not all(end in whole for end in operation.operands[1:]):
                raise ValueError("its ends must be constants")
        return np.broadcast_shapes(*lengths)[0]


def _size(operand: Operand) -> int:
    return sum(stop - start for _, start, stop in operand)


def _check_pieces(operand: Operand, sizes: Sequence[int]) -> None:
    if not operand or not all(0 <= i < len(sizes) and 0 <= start < stop <= sizes[i] for i, start, stop in operand):
        raise ValueError("an operand is no part of earlier vectors")


def _sliced(vector: Value, start: int, stop: int) -> Value:
    return vector if stop - start == len(vector) else vector[start:stop]
