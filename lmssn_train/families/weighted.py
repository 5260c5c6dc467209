"""Families that are a fixed set of weight matrices. They state their equations, and get their training for free."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Program
from lmssn_train import limits
from lmssn_train.families.family import Family
from lmssn_train.families.programs import encoder_program, training_program

UNBOUNDED = 1e3  # the limit of a state in training


class Parametric(Family):
    """Its parameters are named matrices, one after the other, in which a last column beyond the operands holds offsets.

    Training differentiates the step program, so `step` passes each matrix through `map` and does no more with it.
    """

    if TYPE_CHECKING:  # a field or a property

        @property
        def weights(self) -> dict[str, Array]: ...

    def with_weights(self, weights: dict[str, Array]) -> Self:
        raise NotImplementedError

    @property
    def n_parameters(self) -> int:
        return sum(matrix.size for matrix in self.weights.values())

    @property
    def parameters(self) -> Array:
        return np.concatenate([matrix.ravel() for matrix in self.weights.values()])

    @property
    def positions(self) -> dict[str, Array]:
        """Where each weight is in `parameters`."""
        positions, first = {}, 0
        for name, matrix in self.weights.items():
            positions[name] = first + np.arange(matrix.size).reshape(matrix.shape)
            first += matrix.size
        return positions

    def with_parameters(self, parameters: Array) -> Self:
        return self.with_weights({name: np.array(parameters[where], float) for name, where in self.positions.items()})

    def positions_in(self, program: Program) -> dict[int, Array]:
        """For each affine node of one of its programs, the positions of [weights, offsets]; -1 for no offsets."""
        positions, found = self.positions, {}
        for index, node in enumerate(program.nodes):
            if node.op == "affine":
                matrix, _, operand = (program.nodes[arg] for arg in node.args)
                own = positions[matrix.name.removesuffix("_weights")]
                found[index] = np.pad(own, ((0, 0), (0, operand.size + 1 - own.shape[1])), constant_values=-1)
        return found

    def map(self, builder: Builder, name: str, *parts: Value) -> Value:
        """The affine map of the concatenated parts."""
        x = builder.concatenate(parts) if len(parts) > 1 else parts[0]
        matrix = self.weights.get(name, np.empty(0))
        if matrix.ndim != 2 or matrix.shape[1] - len(x) not in (0, 1):
            raise ValueError(f"the weights {name} are missing or do not fit")
        offsets = matrix[:, -1] if matrix.shape[1] > len(x) else np.zeros(len(matrix))
        return x.affine(matrix[:, : len(x)], offsets, name)

    def check_weights(self) -> None:
        limits.check("parameters", self.n_parameters, limits.NETWORK_PARAMETERS)
        if self.limits.ndim != 2 or len(self.limits) != 2 or not (self.limits[0] < self.limits[1]).all():
            raise ValueError("the state limits must be a lower and an upper row")


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Parametric):
    """The model file holds the matrices under their names. "state" has a row per state, and "output" one per output."""

    weights: dict[str, Matrix]
    limits: Matrix  # (2, order)
    n_inputs: int

    @classmethod
    def of(cls, weights: dict[str, Array], n_inputs: int, **fields: object) -> Self:
        """With the limits of training."""
        reach = np.full(len(weights["state"]), UNBOUNDED)
        return cls(weights=weights, limits=np.array([-reach, reach]), n_inputs=n_inputs, **fields)

    @property
    def kind(self) -> str:
        return next(iter(self.KINDS))

    @property
    def n_outputs(self) -> int:
        return len(self.weights.get("output", ()))

    def with_weights(self, weights: dict[str, Array]) -> Self:
        return replace(self, weights=weights)

    def hidden(self, builder: Builder, name: str, *parts: Value, shift: Value | None = None) -> Value:
        """The last of the tanh layers NAME_hidden1, NAME_hidden2, ... `shift` adds to the first one's sums."""
        sums = self.map(builder, f"{name}_hidden1", *parts)
        x = (sums if shift is None else sums + shift).tanh().named(f"{name}_hidden1")
        for layer in range(2, len(self.hidden_sizes(name)) + 1):
            x = self.map(builder, f"{name}_hidden{layer}", x).tanh().named(f"{name}_hidden{layer}")
        return x

    def network(self, builder: Builder, name: str, *parts: Value, shift: Value | None = None) -> Value:
        """A tanh network with a linear term."""
        return self.map(builder, name, *parts, self.hidden(builder, name, *parts, shift=shift))

    def hidden_sizes(self, name: str) -> list[int]:
        return [len(matrix) for key, matrix in self.weights.items() if key.startswith(f"{name}_hidden")]

    def describe(self, outputs: Sequence[str]) -> str:
        return "Weights: " + ", ".join(f"{name} {len(each)} x {each.shape[1]}" for name, each in self.weights.items())

    def check_weights(self) -> None:
        super().check_weights()
        limits.check("inputs", self.n_inputs, limits.INPUTS)
        if self.n_inputs < 1 or any(matrix.ndim != 2 for matrix in self.weights.values()):
            raise ValueError("a model needs inputs, and its weights rows")
        step = training_program(self)
        if step.nodes[step.states[0].next].size != self.order:
            raise ValueError("the weights do not fit the order")
        if self.window and len(encoder_program(self).outputs) != self.order:
            raise ValueError("the encoder does not fit the order")
