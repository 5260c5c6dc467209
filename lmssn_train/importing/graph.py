"""Follow a short sequence through an ONNX graph, to find its layers and to see that time runs forward.

Each element of a tensor that depends on the input is a tag: a number that stands for one feature of one stack of
layers, at one time and for one member of the batch. Nodes that only move elements are simply run on the tags.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import ModelProto, NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lmssn_codegen.arrays import Array
from lmssn_train.importing.nodes import ACTIVATIONS, RefusedError, Stack, recurrent_layer

RECURRENT = ("RNN", "LSTM", "GRU")
_MOVING = ("Concat", "Flatten", "Gather", "Identity", "Reshape", "Slice", "Split", "Squeeze", "Transpose", "Unsqueeze")
_CONSTANT = ("Add", "Cast", "Constant", "ConstantOfShape", "Div", "Equal", "Expand", "Mul", "Sub", "Tile", "Where")
_FREE_SIZES = 2, 3  # that the input's first two axes get, where the file leaves them open
_MOST_ELEMENTS = 20_000_000
_CELL_STATE = object()  # the one output of a supported node that gets no value
_TAG = 2**20, 2**12, 2**12, 2**16  # stack, the input's first axis, its second, feature


@dataclass(frozen=True)
class _Tags:
    values: Array


class Walk:
    def __init__(self, model: ModelProto) -> None:
        self.model, graph = model, model.graph
        self.values: dict[str, Any] = {each.name: numpy_helper.to_array(each) for each in graph.initializer}
        source, *others = (each for each in graph.input if each.name not in self.values)
        shape = _shape(source)
        if len(shape) != 3 or not shape[2]:
            raise RefusedError(f"its input {source.name!r} must have three axes, with a fixed number of features last")
        self.sizes = [size or free for size, free in zip(shape, _FREE_SIZES, strict=False)]
        if max(self.sizes) > _TAG[1] or shape[2] > _TAG[3] or np.prod(self.sizes) * shape[2] > _MOST_ELEMENTS:
            raise RefusedError(f"its input {source.name!r} is too large; export it with a shorter sequence")
        self.stacks: list[Stack] = []
        self.time_axis: int | None = None  # of the input; the first recurrent node tells
        self.unknown = {each.name: each for each in others}  # further inputs, which may be initial states
        self.values[source.name] = self._tagged(Stack(shape[2]), np.indices(self.sizes))
        self.n_inputs = shape[2]

    def run(self) -> Stack:
        """The layers behind the graph's first output."""
        graph = self.model.graph
        needed, nodes = {graph.output[0].name}, []
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                nodes.append(node)
                needed.update(name for name in node.input if name)
        for node in (node for node in nodes if node.op_type in ("Loop", "Scan")):
            with _blaming(node):
                raise RefusedError("a loop is not supported; Keras 2 writes LSTM and GRU layers as single nodes")
        if not any(node.op_type in RECURRENT for node in nodes):
            advice = "PyTorch writes nn.RNN as one with dynamo=False"
            raise RefusedError(f"no RNN, LSTM or GRU node leads to its first output; {advice}")
        for node in reversed(nodes):
            with _blaming(node):
                self.values |= zip(node.output, self._apply(node), strict=False)
        with _blaming(nodes[0]):
            if not isinstance(output := self.values.get(graph.output[0].name), _Tags):
                raise RefusedError("its result is no output of a layer")
            return self._causal(output)

    def _tagged(self, stack: Stack, places: Array) -> _Tags:
        """All features of a stack, along a new last axis, at places (2, ...) in the input's first two axes."""
        if places[0].size * stack.width > _MOST_ELEMENTS:
            raise RefusedError("its result is too large")
        self.stacks.append(stack)
        return _Tags(np.ravel_multi_index((len(self.stacks) - 1, *places[..., None], np.arange(stack.width)), _TAG))

    def _rows(self, tags: _Tags) -> tuple[Stack, Array]:
        """The stack whose features lie along the last axis, and the place of each such row."""
        stack, *places, features = np.unravel_index(np.atleast_1d(tags.values), _TAG)
        chosen, source = features.reshape(-1, features.shape[-1]), self.stacks[stack.flat[0]]
        if np.ptp(stack):
            raise RefusedError("it joins the results of different layers")
        if np.ptp(places, axis=-1).any() or np.ptp(chosen, axis=0).any():
            raise RefusedError("it mixes samples from different times, so it cannot run step by step")
        if not np.array_equal(chosen[0], np.arange(source.width)):
            source = source.mapped(np.eye(source.width)[chosen[0]])
        return source, np.array(places)[..., 0]

    def _causal(self, output: _Tags) -> Stack:
        """The output is either that of every time, in order, or of the last time alone."""
        assert self.time_axis is not None
        stacks, *places, _ = np.unravel_index(output.values, _TAG)
        single = not np.ptp(stacks) and self.stacks[stacks.flat[0]].width == 1
        stack, _ = self._rows(_Tags(output.values[..., None]) if single else output)
        times, last = places[self.time_axis], self.sizes[self.time_axis] - 1
        in_order = times.min() == 0 and all((np.diff(times, axis=axis) >= 0).all() for axis in range(times.ndim))
        if times.max() != last or not (times.min() == last or (in_order and len(np.unique(times)) == last + 1)):
            raise RefusedError("its result is neither the whole sequence in order nor its last sample")
        return stack

    def _input(self, name: str) -> Any:
        if name in self.unknown:  # stands for zeros, and `_recurrent` allows those as initial states alone
            return np.full([size or 1 for size in _shape(self.unknown[name])], np.nan)
        return self.values.get(name, _CELL_STATE) if name else None

    def _apply(self, node: NodeProto) -> list[Any]:
        op, inputs = node.op_type, list(map(self._input, node.input))
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        tagged = [isinstance(each, _Tags) for each in inputs]
        if any(each is _CELL_STATE for each in inputs):
            raise RefusedError("it reads the cell state of an LSTM, which is not supported")
        if op == "Shape" or (not any(tagged) and op in _MOVING + _CONSTANT):
            return self._evaluated(node, inputs)
        if op in _MOVING and all(tagged if op == "Concat" else [tagged[0], not any(tagged[1:])]):
            return list(map(_Tags, self._evaluated(node, inputs)))
        if op in RECURRENT and tagged[0] and not any(tagged[1:]):
            return self._recurrent(op, attributes, *inputs)
        if op == "Dropout" or (op == "Cast" and helper.tensor_dtype_to_np_dtype(attributes["to"]).kind == "f"):
            return inputs[:1]
        if op in ACTIVATIONS and tagged[0]:
            return self._per_sample(inputs[0], lambda stack: stack.mapped(np.eye(stack.width), 0, ACTIVATIONS[op]))
        if op in ("MatMul", "Gemm") and tagged[0] and not any(tagged[1:]):
            return self._dense(attributes, *inputs)
        if op in ("Add", "Sub", "Mul", "Div") and sum(tagged) == 1 and (tagged[0] or op != "Div"):
            return self._arithmetic(op, inputs[tagged.index(True)], inputs[tagged.index(False)], first=tagged[0])
        raise RefusedError("it is not one of the dense layers, activations and reshapings that run step by step")

    def _evaluated(self, node: NodeProto, inputs: list[Any]) -> list[Array]:
        arrays = [each.values if isinstance(each, _Tags) else each for each in inputs]
        if node.op_type in ("ConstantOfShape", "Expand", "Tile") and np.prod(arrays[-1], dtype=float) > _MOST_ELEMENTS:
            raise RefusedError("its result is too large")
        opsets = {each.domain: each.version for each in self.model.opset_import}
        graph = helper.make_graph([node], "", [], [helper.make_empty_tensor_value_info(name) for name in node.output])
        results: Any = ReferenceEvaluator(graph, opsets=opsets).run(None, dict(zip(node.input, arrays, strict=True)))
        return results

    def _per_sample(self, tags: _Tags, change: Callable[[Stack], Stack]) -> list[_Tags]:
        stack, places = self._rows(tags)
        return [self._tagged(change(stack), places)]

    def _dense(self, attributes: dict[str, Any], x: _Tags, weights: Array, offsets: Array | None = None) -> list[_Tags]:
        if _known(weights).ndim != 2 or attributes.get("transA"):
            raise RefusedError("it is no dense layer")
        matrix = attributes.get("alpha", 1) * (weights if attributes.get("transB") else weights.T).astype(float)
        constant = 0 if offsets is None else attributes.get("beta", 1) * _per_feature(offsets)
        return self._per_sample(x, lambda stack: stack.mapped(matrix, constant))

    def _arithmetic(self, op: str, x: _Tags, constant: Array, *, first: bool) -> list[_Tags]:
        values = np.zeros(x.values.shape[-1]) + _per_feature(constant)
        ones = np.ones_like(values)
        gains = 1 / values if op == "Div" else values if op == "Mul" else -ones if op == "Sub" and not first else ones
        offsets = values * {"Add": 1, "Sub": -1 if first else 1}.get(op, 0)
        return self._per_sample(x, lambda stack: stack.mapped(np.diag(gains), offsets))

    def _recurrent(self, op: str, attributes: dict[str, Any], x: _Tags, *tensors: Any) -> list[_Tags]:
        w, r, b, lengths, *initial, peepholes = list(tensors) + [None] * (7 - len(tensors))
        layer = recurrent_layer(op, attributes, _known(w), _known(r), None if b is None else _known(b))
        if peepholes is not None and _known(peepholes).any():
            raise RefusedError("peepholes are not supported")
        batch_first = attributes.get("layout", 0)
        stack, places = self._rows(x)
        places = places.swapaxes(1, 2) if batch_first else places  # (2, time, batch)
        if self.time_axis is None:
            self.time_axis = int(not np.array_equal(places, np.indices(self.sizes)))
        expected = np.indices(self.sizes).swapaxes(1, 2) if self.time_axis else np.indices(self.sizes)
        if not np.array_equal(places, expected):
            raise RefusedError("it does not get the samples in the order of time, so it cannot run step by step")
        if lengths is not None and np.any(lengths < places.shape[1]):
            raise RefusedError("sequences of several lengths are not supported")
        given = [0 if each is None else np.nan_to_num(each).reshape(-1, layer.units)[0] for each in initial]
        stack = stack.then(layer, np.concatenate([np.zeros(layer.units) + each for each in given])[: layer.order])
        sequence, last = self._tagged(stack, places).values[:, None], self._tagged(stack, places[:, -1:]).values
        return [
            _Tags(sequence.transpose(2, 0, 1, 3) if batch_first else sequence),
            _Tags(last.swapaxes(0, batch_first)),
        ]


@contextmanager
def _blaming(node: NodeProto) -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        raise RefusedError(f"node {node.name or node.output[-1]!r} ({node.op_type}): {error}") from error


def _shape(value: onnx.ValueInfoProto) -> list[int]:
    """0 stands for a size that is left open."""
    return [max(axis.dim_value, 0) for axis in value.type.tensor_type.shape.dim]


def _known(constant: Array) -> Array:
    if not np.isfinite(constant).all():
        raise RefusedError("its weights are inputs of the graph, or not finite")
    return constant


def _per_feature(constant: Array) -> Array:
    rows = _known(constant).reshape(-1, constant.shape[-1] if constant.ndim else 1).astype(float)
    if np.ptp(rows, axis=0).any():
        raise RefusedError("its constant changes with time")
    return rows[0]
