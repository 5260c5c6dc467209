"""ONNX's RNN, GRU and LSTM nodes, sample by sample.

They have the form of the recurrent family, so they cost the same: all gates are one affine map, and a gate moves its
state by an increment, which integer code does not round away.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.importing.functions import FUNCTIONS
from lmssn_train.importing.graph import RefusedError, Term, constant

USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}


@dataclass(frozen=True)
class _Cell:
    """One direction of a node. The first axis of each array numbers the gates, in ONNX's order."""

    input_weights: Array
    state_weights: Array
    input_offsets: Array
    state_offsets: Array
    peepholes: Array
    activations: Sequence[Callable[[Term], Term]]
    attributes: dict[str, Any]

    def sums(self, gates: list[int], x: Term, h: Term) -> Term:
        weights = np.concatenate([self.input_weights[gates], self.state_weights[gates]], axis=2)
        offsets = self.input_offsets[gates] + self.state_offsets[gates]
        return x.like(np.hstack([x.array, h.array])).affine(weights.reshape(offsets.size, -1), offsets.ravel())

    def activated(self, number: int, sums: Term) -> Term:
        reach = self.attributes.get("clip")
        return self.activations[number](sums.apply("clamp", -reach, reach) if reach else sums)

    def rnn(self, x: Term, h: Term) -> list[Term]:
        return [self.activated(0, self.sums([0], x, h))]

    def gru(self, x: Term, h: Term) -> list[Term]:
        reset, keep = _split(self.activated(0, self.sums([1, 0], x, h)), 2)
        if self.attributes.get("linear_before_reset"):
            recalled = h.affine(self.state_weights[2], self.state_offsets[2])
            proposed = x.affine(self.input_weights[2], self.input_offsets[2]) + reset * recalled
        else:
            proposed = self.sums([2], x, reset * h)
        return [h + (1.0 - keep) * (self.activated(1, proposed) - h)]

    def lstm(self, x: Term, h: Term, memory: Term) -> list[Term]:
        sums = self.sums([0, 2, 1], x, h)
        if self.peepholes.any():
            admit, keep, show = _split(sums, 3)
            admit = self.activated(0, admit + memory * self.peepholes[0])
            keep = self.activated(0, keep + memory * self.peepholes[2])
        else:
            admit, keep, show = _split(self.activated(0, sums), 3)
        forget = admit if self.attributes.get("input_forget") else 1.0 - keep
        memory = memory + (admit * self.activated(1, self.sums([3], x, h)) - forget * memory)
        if self.peepholes.any():
            show = self.activated(0, show + memory * self.peepholes[1])
        return [show * self.activations[2](memory), memory]


def recurrent(op: str, x: Term, *tensors: Term | None, **attributes: Any) -> list[Term]:
    """From the inputs of a node, with time as the first axis, to its outputs."""
    w, r, b, lengths, h, memory, peepholes = list(tensors) + [None] * (7 - len(tensors))
    if w is None or r is None:
        raise RefusedError("it has no weights")
    if lengths is not None and (constant(lengths, "its lengths") != x.shape[0]).any():
        raise RefusedError("sequences of several lengths are not supported")
    directions, rows, units = r.shape
    input_weights = constant(w).reshape(directions, -1, units, x.shape[-1])
    state_weights = constant(r).reshape(directions, -1, units, units)
    offsets = constant(_or_zeros(b, (directions, 2 * rows))).reshape(directions, 2, -1, units)
    input_offsets, state_offsets = offsets.swapaxes(0, 1)
    peephole_weights = constant(_or_zeros(peepholes, (directions, 3 * units))).reshape(directions, 3, units)
    starts = [_or_zeros(each, (directions, x.shape[1], units)) for each in ([h, memory] if op == "LSTM" else [h])]
    activations = _activations(attributes.get("activations") or USUAL_ACTIVATIONS[op] * directions, attributes)

    sequences, ends = [], []
    for i in range(directions):
        own = activations[i * len(USUAL_ACTIVATIONS[op]) :]
        cell = _Cell(
            input_weights[i], state_weights[i], input_offsets[i], state_offsets[i], peephole_weights[i], own, attributes
        )
        advance = {"RNN": cell.rnn, "GRU": cell.gru, "LSTM": cell.lstm}[op]
        order = slice(None, None, -1 if i or attributes.get("direction") == "reverse" else 1)
        state = [x.like(each[i]) for each in starts]
        outputs = []
        for sample in x.array[order]:
            state = advance(x.like(sample), *state)  # type: ignore[operator]
            outputs.append(state[0].array)
        sequences.append(outputs[order])
        ends.append([each.array for each in state])
    return [x.like(np.swapaxes(sequences, 0, 1)), *map(x.like, np.swapaxes(ends, 0, 1))]


def _or_zeros(tensor: Term | None, shape: tuple[int, ...]) -> Array:
    if tensor is not None and tensor.shape != shape:
        raise RefusedError(f"it needs a tensor of shape {shape}, and gets {tensor.shape}")
    return np.zeros(shape) if tensor is None else tensor.array


def _split(gates: Term, count: int) -> list[Term]:
    return [gates.like(each) for each in np.hsplit(gates.array, count)]


def _activations(names: Sequence[str], attributes: dict[str, Any]) -> list[Callable[[Term], Term]]:
    """Each function that has an alpha or a beta takes the next one of the node's list."""
    known = {name.lower(): function for name, function in FUNCTIONS.items()}
    waiting = {name: list(attributes.get(f"activation_{name}", ())) for name in ("alpha", "beta")}
    activations: list[Callable[[Term], Term]] = []
    for name in names:
        if name.lower() not in known:
            raise RefusedError(f"its activation {name} is not supported")
        function = known[name.lower()]
        taken = {each: waiting[each].pop(0) for each in inspect.signature(function).parameters if waiting.get(each)}
        activations.append(partial(function, **taken))
    return activations
