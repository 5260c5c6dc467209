"""A stack of recurrent and dense layers. Its state is theirs, one after the other.

A gate moves its state by an increment, so that integer code does not round a slow state's memory away.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, Self

import numpy as np

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.weighted import UNBOUNDED, Parametric

Kind = Literal["dense", "rnn", "lstm", "gru", "gru-reset-before"]
Activation = Literal["linear", "tanh", "relu", "sigmoid"]
_OPTIONS = ("units", "head", "activation", "initial_states", "sequence", "burn_in", "batch", "steps", "learning_rate")
_GRU = "[reset, keep] = sigmoid(gate * [u, h, 1])\nh(k+1) = h + (1 - keep) (proposed - h)\n"
_EQUATIONS = {  # for the comments in the C
    "dense": "{activation}(dense * [u, 1])",
    "rnn": "h(k+1) = {activation}(cell * [u, h, 1]), and so on through any further maps",
    "lstm": "[input, keep, output] = sigmoid(gate * [u, h, 1])\n"
    "memory(k+1) = keep memory + input tanh(proposal * [u, h, 1])\n"
    "h(k+1) = output tanh(memory(k+1))",
    "gru": _GRU + "proposed = tanh(proposal * [u, 1] + reset (recall * [h, 1]))",
    "gru-reset-before": _GRU + "proposed = tanh(proposal * [u, reset h, 1])",
}


def shapes(kind: Kind, inputs: int, sizes: Sequence[int]) -> list[tuple[int, int]]:
    """Of a layer's maps. The last of `sizes` is its units; a simple cell may have hidden sizes before that."""
    units = sizes[-1]
    both = inputs + units + 1
    return {
        "dense": [(units, inputs + 1)],
        "rnn": list(zip(sizes, [both, *(size + 1 for size in sizes)], strict=False)),
        "lstm": [(3 * units, both), (units, both)],
        "gru": [(2 * units, both), (units, inputs + 1), (units, units + 1)],
        "gru-reset-before": [(2 * units, both), (units, both)],
    }[kind]


@dataclass(frozen=True, eq=False)
class Layer:
    kind: Kind
    maps: tuple[Matrix, ...]  # as `shapes` lays them out; the last column of each holds its offsets
    activation: Activation = "tanh"  # of a dense or simple layer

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

    def names(self, number: int) -> list[str]:
        """Of its maps, if it is that layer of a network."""
        if self.kind == "rnn":
            return [f"cell{number}", *(f"cell{number}_map{depth}" for depth in range(2, len(self.maps) + 1))]
        roles = ["dense"] if self.kind == "dense" else ["gate", "proposal", "recall"]
        return [f"{role}{number}" for role in roles[: len(self.maps)]]

    def activated(self, x: Value) -> Value:
        if self.activation == "relu":
            return (x > 0.0).select(x, 0.0)
        return x if self.activation == "linear" else getattr(x, self.activation)()


@dataclass(frozen=True, eq=False)
class Recurrent(Parametric):
    """[x(k+1), y(k)] = layers(x(k), u(k)), where x(k) is first saturated to `limits`."""

    KINDS = {"rnn": (*_OPTIONS, "cell"), "lstm": _OPTIONS, "gru": _OPTIONS}

    layers: tuple[Layer, ...]
    limits: Matrix  # (2, order)
    family: Literal["recurrent"] = "recurrent"

    def __post_init__(self) -> None:
        if not self.layers or not all(layer.maps for layer in self.layers):
            raise ValueError("a network needs layers, and a layer weights")
        inputs = self.n_inputs
        for layer in self.layers:
            expected = shapes(layer.kind, inputs, [len(matrix) for matrix in layer.maps])
            if inputs < 1 or [matrix.shape for matrix in layer.maps] != expected:
                raise ValueError(f"the weights of a {layer.kind} layer do not fit its inputs")
            inputs = layer.units
        order = sum(layer.order for layer in self.layers)
        if not order or self.limits.shape != (2, order):
            raise ValueError("a network needs states, and each a lower and an upper limit")

    @classmethod
    def of(cls, layers: Sequence[Layer], reach: float = UNBOUNDED) -> Self:
        """`reach` limits the states that have no bound of their own."""
        highest = np.where(np.concatenate([layer.bounded for layer in layers]), 1.0, reach)
        return cls(tuple(layers), np.array([-highest, highest]))

    @property
    def n_inputs(self) -> int:
        return self.layers[0].n_inputs

    @property
    def n_outputs(self) -> int:
        return self.layers[-1].units

    @property
    def kind(self) -> str:
        return next(layer.kind for layer in self.layers if layer.order).partition("-")[0]

    @cached_property
    def weights(self) -> dict[str, Array]:
        names = [name for number, layer in enumerate(self.layers, 1) for name in layer.names(number)]
        return dict(zip(names, [matrix for layer in self.layers for matrix in layer.maps], strict=True))

    def with_weights(self, weights: dict[str, Array]) -> Self:
        layers = [
            replace(layer, maps=tuple(weights[name] for name in layer.names(number)))
            for number, layer in enumerate(self.layers, 1)
        ]
        return replace(self, layers=tuple(layers))

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        following: list[Value] = []
        for number, layer in enumerate(self.layers, 1):
            title = f"{'State' if layer.order else 'Output'} equation: layer {number}, {layer.kind}"
            builder.begin(title, _EQUATIONS[layer.kind].format(activation=layer.activation))
            if layer.order:
                first = sum(map(len, following))
                parts = self._cell(builder, number, u, x[first : first + layer.order])
                following += parts
                u = parts[0].named(f"hidden{number}")
            else:
                u = layer.activated(self.map(builder, f"dense{number}", u)).named(f"dense{number}")
        builder.begin("Next state")
        return builder.concatenate(following), u

    def _cell(self, builder: Builder, number: int, u: Value, state: Value) -> list[Value]:
        """The parts of a layer's next state, of which the first is its output."""
        layer = self.layers[number - 1]
        names = layer.names(number)
        units = layer.units
        h = state[:units]
        if layer.kind == "rnn":  # with more than one map, it is a network of its own that is fed back as a whole
            parts = [u, h]
            for name in names:
                parts = [layer.activated(self.map(builder, name, *parts))]
            return parts

        gates = self.map(builder, names[0], u, h).sigmoid().named(f"gates{number}")
        opening = gates[:units]  # the input gate, or the reset gate
        keeping = gates[units : 2 * units]
        if layer.kind == "gru":
            sums = self.map(builder, names[1], u) + opening * self.map(builder, names[2], h)
        else:
            sums = self.map(builder, names[1], u, h if layer.kind == "lstm" else opening * h)
        proposed = sums.tanh().named(f"proposed{number}")
        if layer.kind != "lstm":
            return [h + (1.0 - keeping) * (proposed - h)]
        memory = state[units:]
        memory = (memory + (opening * proposed - (1.0 - keeping) * memory)).named(f"memory{number}")
        return [gates[2 * units :] * memory.tanh(), memory]

    def describe(self, outputs: Sequence[str]) -> str:
        return "Layers: " + ", ".join(f"{layer.kind} {layer.units}" for layer in self.layers)
