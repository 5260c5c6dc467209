"""The layers that single ONNX nodes stand for."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.cells import Activation
from lmssn_train.families.recurrent import Layer

ACTIVATIONS: dict[str, Activation] = {"Tanh": "tanh", "Relu": "relu", "Sigmoid": "sigmoid"}
_USUAL = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"]}


class RefusedError(Exception):
    """Why a node cannot be imported."""


@dataclass(frozen=True, eq=False)
class Stack:
    """The layers from the network's input to one of its tensors."""

    width: int  # of its output
    layers: tuple[Layer, ...] = ()
    initial_state: tuple[float, ...] = ()

    def then(self, layer: Layer, state: Array | tuple[float, ...] = ()) -> "Stack":
        """A linear dense layer merges into a dense one after it, or into the input weights of a recurrent one."""
        layers = self.layers
        if layers and _is_linear(before := layers[-1]) and (before.n_inputs <= before.units or not layer.order):
            layers, layer = layers[:-1], after(before.maps[0], layer)
        return Stack(layer.units, (*layers, layer), (*self.initial_state, *state))

    def mapped(self, weights: Array, offsets: Array | float = 0.0, activation: Activation = "linear") -> "Stack":
        return self.then(Layer("dense", (np.column_stack([weights, np.zeros(len(weights)) + offsets]),), activation))


def _is_linear(layer: Layer) -> bool:
    return layer.kind == "dense" and layer.activation == "linear"


def after(affine: Array, layer: Layer) -> Layer:
    """The layer with an affine map in front of its input."""

    def composed(weights: Array) -> Array:
        front, rest = np.hsplit(weights, [len(affine)])
        result = np.hstack([front @ affine[:, :-1], rest])
        result[:, -1] += front @ affine[:, -1]
        return result

    reading = 1 if layer.kind in ("dense", "rnn") else 2  # how many of its maps read the input
    return replace(layer, maps=(*map(composed, layer.maps[:reading]), *layer.maps[reading:]))


def recurrent_layer(op: str, attributes: dict[str, Any], w: Array, r: Array, b: Array | None) -> Layer:
    """From the tensors W, R and B of an RNN, LSTM or GRU node."""
    if (direction := attributes.get("direction", b"forward").decode()) != "forward":
        raise RefusedError(f"its direction is {direction}, so it needs samples from the future")
    for name in ("clip", "input_forget"):
        if attributes.get(name):
            raise RefusedError(f"its attribute {name} is not supported")
    activations = [name.decode().capitalize() for name in attributes.get("activations", ())]
    if activations and (activations[0] not in ACTIVATIONS if op == "RNN" else activations != _USUAL[op]):
        raise RefusedError(f"its activations {', '.join(activations)} are not supported")

    units = r.shape[-1]
    of_input, of_state = np.zeros((2, w.shape[1])) if b is None else b.reshape(2, -1).astype(float)
    gates = np.column_stack([w[0], r[0], of_input + of_state]).reshape(-1, units, w.shape[-1] + units + 1)
    if op == "RNN":
        return Layer("rnn", (gates[0],), ACTIVATIONS[activations[0]] if activations else "tanh")
    if op == "LSTM":  # ONNX has input, output, forget, proposal
        return Layer("lstm", (np.vstack([gates[0], gates[2], gates[1]]), gates[3]))
    reset_and_keep, last = np.vstack([gates[1], gates[0]]), slice(2 * units, None)
    if not attributes.get("linear_before_reset"):
        return Layer("gru-reset-before", (reset_and_keep, gates[2]))
    proposal, recall = (np.column_stack([m[0, last], bias[last]]) for m, bias in ((w, of_input), (r, of_state)))
    return Layer("gru", (reset_and_keep, proposal, recall))
