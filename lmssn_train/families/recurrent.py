"""A stack of recurrent and dense layers. Its state is theirs, one after the other."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Literal, Self

import numpy as np

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families import cells
from lmssn_train.families.family import Family

_OPTIONS = ("units", "head", "activation", "initial_states", "sequence", "burn_in", "batch", "steps", "learning_rate")


@dataclass(frozen=True, eq=False)
class Layer:
    kind: cells.Kind
    maps: tuple[Matrix, ...]  # as `cells.shapes` lays them out
    activation: cells.Activation = "tanh"  # of a dense or simple layer

    @property
    def units(self) -> int:
        return len(self.maps[-1])

    @property
    def order(self) -> int:
        return self.units * {"dense": 0, "lstm": 2}.get(self.kind, 1)

    @property
    def n_inputs(self) -> int:
        return self.maps[0].shape[-1] - 1 - min(self.order, self.units)

    @property
    def bounded(self) -> Array:
        """Which of its states cannot leave -1 to 1."""
        return (np.arange(self.order) < self.units) & (self.kind != "rnn" or self.activation in ("tanh", "sigmoid"))


@dataclass(frozen=True, eq=False)
class Recurrent(Family):
    """[x(k+1), y(k)] = layers(x(k), u(k)), where x(k) is first saturated to `limits`."""

    KINDS = {"rnn": (*_OPTIONS, "cell"), "lstm": _OPTIONS, "gru": _OPTIONS}

    layers: tuple[Layer, ...]
    limits: Matrix  # (2, order)
    family: Literal["recurrent"] = "recurrent"

    def __post_init__(self) -> None:
        if not self.layers or not all(layer.maps for layer in self.layers):
            raise ValueError("a network needs layers, and a layer weights")
        for layer, inputs in zip(self.layers, [self.n_inputs, *(each.units for each in self.layers)], strict=False):
            sizes = list(map(len, layer.maps))
            if [each.shape for each in layer.maps] != cells.shapes(layer.kind, inputs, sizes) or inputs < 1:
                raise ValueError(f"the weights of a {layer.kind} layer do not fit its inputs")
        order = sum(layer.order for layer in self.layers)
        if not order or self.limits.shape != (2, order) or not (self.limits[0] < self.limits[1]).all():
            raise ValueError("the state limits must be a lower and an upper row")

    @property
    def n_inputs(self) -> int:
        return self.layers[0].n_inputs

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].units

    @property
    def n_parameters(self) -> int:
        return sum(each.size for layer in self.layers for each in layer.maps)

    @property
    def kind(self) -> str:
        return next(layer.kind for layer in self.layers if layer.order).partition("-")[0]

    def check_weights(self) -> None:
        limits.check("parameters", self.n_parameters, limits.NETWORK_PARAMETERS)

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        following: list[Value] = []
        for number, (layer, (start, stop)) in enumerate(zip(self.layers, state_ranges(self.layers), strict=True), 1):
            builder.section = f"{'State equation' if layer.order else 'Output equation'}: layer {number}, {layer.kind}"
            state = x[start:stop] if layer.order else None
            u, parts = cells.advance(_Tracing(builder, number), layer.kind, layer.activation, layer.maps, u, state)
            following += parts
        builder.section = "Next state"
        return builder.concatenate(following), u

    def describe(self, outputs: Sequence[str]) -> str:
        return "Layers: " + ", ".join(f"{layer.kind} {layer.units}" for layer in self.layers)

    @property
    def parameters(self) -> Array:
        return np.concatenate([each.ravel() for layer in self.layers for each in layer.maps])

    def with_parameters(self, parameters: Array) -> Self:
        pieces = iter(np.split(parameters, np.cumsum([each.size for layer in self.layers for each in layer.maps])))
        layers = (replace(each, maps=tuple(next(pieces).reshape(m.shape) for m in each.maps)) for each in self.layers)
        return replace(self, layers=tuple(layers))


def state_ranges(layers: Sequence[Layer]) -> list[tuple[int, int]]:
    return list(pairwise([0, *accumulate(layer.order for layer in layers)]))


class _Tracing:
    def __init__(self, builder: Builder, layer: int) -> None:
        self.builder, self.layer = builder, layer

    def dense(self, weights: Array, parts: Sequence[Value], name: str) -> Value:
        inner = self.builder.concatenate(parts) if len(parts) > 1 else parts[0]
        return inner.affine(weights[:, :-1], weights[:, -1], f"{name}{self.layer}")

    def activate(self, activation: cells.Activation, x: Value) -> Value:
        if activation == "relu":
            return (x > 0.0).select(x, 0.0)
        return x if activation == "linear" else getattr(x, activation)()
