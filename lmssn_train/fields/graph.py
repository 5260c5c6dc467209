"""A whole field model as one ONNX graph, in float32."""

from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, compose, helper, numpy_helper

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.onnx_graph import sequence_model, step_model
from lmssn_train.fields.convolutions import decode, encode
from lmssn_train.fields.model import Fields
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.running.guards import step_program
from lmssn_train.running.starting import initialiser_program


def whole_model(model: Fields) -> ModelProto:
    """past_u (history, inputs), past_frames (history, *shape), u (steps, inputs) -> frames, codes and status."""
    graph, step = _Graph(), step_program(model.latent, Behaviour())
    initialiser, inputs = initialiser_program(model.latent, step), len(step.inputs)
    standard = graph.op("Div", graph.op("Sub", "past_frames", model.mean), model.scale)
    parts = "past_u", encode(graph, model.weights, model.shape, standard)
    past = graph.op("Concat", *(graph.op("Reshape", part, [1, -1]) for part in parts), axis=1)
    state, _ = graph.call(step_model(initialiser, "initialise"), past, step.initial_state[None])
    codes, _, status = graph.call(latent := sequence_model(step, "latent"), graph.op("Unsqueeze", "u", [1]), state)
    graph.op("Squeeze", codes, [1], result="codes")
    graph.op("Squeeze", status, [1], result="status")
    frames = graph.op("Mul", decode(graph, model.weights, model.shape, "codes"), model.scale)
    graph.op("Add", frames, model.mean, result="frames")

    def tensor(name: str, *shape: Any, type: int = TensorProto.FLOAT) -> Any:
        return helper.make_tensor_value_info(name, type, shape)

    given = tensor("past_u", initialiser.history, inputs), tensor("past_frames", initialiser.history, *model.shape)
    results = tensor("frames", "steps", *model.shape), tensor("codes", "steps", len(step.outputs))
    whole = helper.make_graph(
        graph.nodes,
        "fields",
        [*given, tensor("u", "steps", inputs)],
        [*results, tensor("status", "steps", type=TensorProto.UINT32)],
        graph.constants,
    )
    return helper.make_model(
        whole, opset_imports=latent.opset_import, ir_version=latent.ir_version, producer_name="lmssn"
    )


class _Graph:
    """The `Operations` of the convolutions. An operand is a value's name, an array of reals or a list of integers."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[NodeProto](), list[TensorProto]()

    def op(self, op: str, *operands: Any, result: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        self.nodes.append(helper.make_node(op, names, [result or f"field{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def _constant(self, values: Any) -> str:
        array = np.array(values, "int64" if isinstance(values, list) else "float32")
        self.constants.append(numpy_helper.from_array(array, f"constant{len(self.constants)}"))
        return self.constants[-1].name

    def call(self, model: ModelProto, *operands: Any) -> list[str]:
        inner = compose.add_prefix_graph(model.graph, f"{model.graph.name}_")
        for given, operand in zip(inner.input, operands, strict=True):
            self.op("Identity", operand, result=given.name)
        self.nodes += inner.node
        self.constants += inner.initializer
        return [each.name for each in inner.output]

    def dense(self, x: str, weights: Array) -> str:
        return self.op("Gemm", x, weights[:, :-1], weights[:, -1], transB=1)

    def convolve(self, x: str, weights: Array) -> str:
        kernel = weights[:, :-1].reshape(len(weights), 3, 3, -1).transpose(0, 3, 1, 2)
        channels_first = self.op(
            "Conv", self.op("Transpose", x, perm=[0, 3, 1, 2]), kernel, weights[:, -1], pads=[1] * 4
        )
        return self.op("Transpose", channels_first, perm=[0, 2, 3, 1])

    def tanh(self, x: str) -> str:
        return self.op("Tanh", x)

    def rearrange(self, x: str, split: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]) -> str:
        moved = self.op("Transpose", self.op("Reshape", x, [0, *split]), perm=[0, *(axis + 1 for axis in axes)])
        return self.op("Reshape", moved, [0, *shape])

    def fit(self, x: str, rows: int, columns: int) -> str:
        return self.op("Pad", x, [0, 0, 0, 0, 0, rows, columns, 0]) if rows or columns else x
