"""Families that are a fixed set of weight matrices. They state their equations, and get their training for free."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.family import Family
from lmssn_train.families.programs import encoder_program, free_run_program, prediction_program

if TYPE_CHECKING:
    from lmssn_train.identify.options import FitOptions

UNBOUNDED = 1e3  # the limit of a state in training


@dataclass(frozen=True)
class LinearStart:
    """The best linear approximation, with states of zero mean and unit variance."""

    change: Array  # [A - I, B, o]
    output: Array  # [C, D, p]
    inputs: Array  # a run of it on training data ...
    states: Array  # ... with the state before each step
    random: np.random.Generator

    @property
    def order(self) -> int:
        return len(self.change)

    @property
    def signals(self) -> int:
        """The states and the inputs."""
        return self.change.shape[1] - 1

    def hidden_layers(self, name: str, inputs: int, sizes: Sequence[int]) -> dict[str, Array]:
        """Random weights that put most of the data on the bend of a tanh."""
        shapes = zip(sizes, [inputs, *sizes], strict=False)
        return {
            f"{name}_hidden{layer}": np.column_stack(
                [self.random.normal(0, 0.7 / np.sqrt(columns), (rows, columns)), self.random.normal(0, 0.7, rows)]
            )
            for layer, (rows, columns) in enumerate(shapes, 1)
        }


def widened(matrix: Array, columns: int) -> Array:
    """An affine map with that many further operands, which have no effect yet."""
    return np.insert(matrix, [-1] * columns, 0, axis=1)


@dataclass(frozen=True, eq=False, kw_only=True)
class Weighted(Family):
    """Training differentiates the step program, so `step` passes each weight through `map` and does no more with it."""

    weights: dict[str, Matrix]  # a last column beyond the operands holds offsets; "output" gives y
    limits: Matrix  # (2, order)
    n_inputs: int

    @classmethod
    def starts(cls, linear: LinearStart, options: "FitOptions") -> Iterator[Self]:
        """The models to train. A later one is taken only if it does clearly better."""
        raise NotImplementedError

    @classmethod
    def of(cls, linear: LinearStart, weights: dict[str, Array], **fields: object) -> Self:
        """From first weights, of which "state" has a row per state."""
        reach = np.full(len(weights["state"]), UNBOUNDED)
        return cls(weights=weights, limits=np.array([-reach, reach]), n_inputs=linear.inputs.shape[1], **fields)

    @property
    def kind(self) -> str:
        return next(iter(self.KINDS))

    @property
    def n_outputs(self) -> int:
        return len(self.weights.get("output", ()))

    @property
    def n_parameters(self) -> int:
        return sum(each.size for each in self.weights.values())

    @property
    def parameters(self) -> Array:
        return np.concatenate([each.ravel() for each in self.weights.values()])

    def with_parameters(self, parameters: Array) -> Self:
        pieces = np.split(np.array(parameters, float), np.cumsum([each.size for each in self.weights.values()]))
        pairs = zip(self.weights.items(), pieces, strict=False)
        return replace(self, weights={name: piece.reshape(each.shape) for (name, each), piece in pairs})

    def map(self, builder: Builder, name: str, *parts: Value) -> Value:
        """The affine map of the concatenated parts."""
        x, weights = builder.concatenate(parts) if len(parts) > 1 else parts[0], self.weights.get(name, np.empty(0))
        if weights.ndim != 2 or weights.shape[1] - len(x) not in (0, 1):
            raise ValueError(f"the weights {name} are missing or do not fit")
        return x.affine(weights[:, : len(x)], weights[:, len(x) :].sum(axis=1), name)

    def hidden(self, builder: Builder, name: str, *parts: Value, shift: Value | None = None) -> Value:
        """The last of the tanh layers that `LinearStart.hidden_layers` made. `shift` adds to the first one's sums."""
        sums = self.map(builder, f"{name}_hidden1", *parts)
        x = (sums if shift is None else sums + shift).tanh()
        for layer in range(2, len(self.hidden_sizes(name)) + 1):
            x = self.map(builder, f"{name}_hidden{layer}", x).tanh()
        return x

    def hidden_sizes(self, name: str) -> list[int]:
        return [len(each) for key, each in self.weights.items() if key.startswith(f"{name}_hidden")]

    def describe(self, outputs: Sequence[str]) -> str:
        return "Weights: " + ", ".join(f"{name} {len(each)} x {each.shape[1]}" for name, each in self.weights.items())

    def check_weights(self) -> None:
        limits.check("parameters", self.n_parameters, limits.NETWORK_PARAMETERS)
        limits.check("inputs", self.n_inputs, limits.INPUTS)
        if self.limits.ndim != 2 or len(self.limits) != 2 or not (self.limits[0] < self.limits[1]).all():
            raise ValueError("the state limits must be a lower and an upper row")
        if self.n_inputs < 1 or any(each.ndim != 2 for each in self.weights.values()):
            raise ValueError("a model needs inputs, and its weights rows")
        program = (prediction_program if self.predicts else free_run_program)(self)
        sizes = {program.nodes[program.states[0].next].size}
        if sizes | {len(encoder_program(self).outputs) if self.window else self.order} != {self.order}:
            raise ValueError("the weights do not fit the order")
