"""The equations of each layer, stated once: JAX trains them, and the compiler's builder traces them.

A gate moves its state by an increment, so that integer code does not round a slow state's memory away.
"""

from collections.abc import Sequence
from typing import Any, Literal, Protocol

Kind = Literal["dense", "rnn", "lstm", "gru", "gru-reset-before"]
Activation = Literal["linear", "tanh", "relu", "sigmoid"]
Vector = Any  # has + - * and slices
Map = Any  # a matrix whose last column holds the offsets


class Operations(Protocol):
    def dense(self, weights: Map, parts: Sequence[Vector], name: str) -> Vector:
        """The affine map of the concatenated parts."""

    def activate(self, activation: Activation, x: Vector) -> Vector: ...


def advance(
    ops: Operations, kind: Kind, activation: Activation, maps: Sequence[Map], x: Vector, state: Vector
) -> tuple[Vector, list[Vector]]:
    """Return a layer's output for the input x, and the parts of its next state."""
    units = maps[-1].shape[0]
    if kind == "dense":
        return ops.activate(activation, ops.dense(maps[0], [x], "dense")), []
    h = state[:units]
    if kind == "rnn":  # with more than one map, it is a network of its own that is fed back as a whole
        parts = [x, h]
        for weights in maps:
            parts = [ops.activate(activation, ops.dense(weights, parts, "cell"))]
        return parts[0], parts

    gates = ops.activate("sigmoid", ops.dense(maps[0], [x, h], "gate"))
    first, second = gates[:units], gates[units : 2 * units]
    if kind == "lstm":  # the gates are input, forget and output
        memory, proposed = state[units:], ops.activate("tanh", ops.dense(maps[1], [x, h], "proposal"))
        memory = memory + (first * proposed - (1.0 - second) * memory)
        h = gates[2 * units :] * ops.activate("tanh", memory)
        return h, [h, memory]
    if kind == "gru":  # the gates are reset and keep
        proposed = ops.dense(maps[1], [x], "proposal") + first * ops.dense(maps[2], [h], "recall")
    else:
        proposed = ops.dense(maps[1], [x, first * h], "proposal")
    h = h + (1.0 - second) * (ops.activate("tanh", proposed) - h)
    return h, [h]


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
