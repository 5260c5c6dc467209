"""Replace nodes by plainer ones that mean the same, which ONNX Runtime and the tracer both take.

Quantised arithmetic becomes real arithmetic on the values that the integers stand for. A quantised signal still
saturates at the ends of its format, as a quantiser often leaves out a ReLU that does the same, but it is not rounded.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper

from lmssn_codegen.arrays import Array
from lmssn_train.importing.cells import USUAL_ACTIVATIONS
from lmssn_train.importing.graph import RefusedError
from lmssn_train.importing.tracing import label

# What these compute from two quantised operands, each followed by its scale and zero point.
_QUANTISED_PAIRS = {"QLinearMatMul": "MatMul", "QLinearAdd": "Add", "QLinearMul": "Mul", "QLinearConv": "Conv"}
_QUANTISED_FUNCTIONS = {"QLinearSigmoid": "Sigmoid", "QLinearLeakyRelu": "LeakyRelu"}


def rewritten(model: ModelProto) -> tuple[ModelProto, bool]:
    """Also returns whether the model was quantised."""
    rewriter = _Rewriter(model)
    for node in model.graph.node:
        rewriter.take(node)
    plain = ModelProto()
    plain.CopyFrom(model)
    for field in ("node", "value_info"):
        plain.graph.ClearField(field)
    plain.graph.node.extend(rewriter.nodes)
    return plain, rewriter.is_quantised


class _Rewriter:
    def __init__(self, model: ModelProto) -> None:
        graph = model.graph
        self.nodes: list[NodeProto] = []
        self.is_quantised = False
        self._stored = {each.name: each for each in graph.initializer}
        self._stored |= {node.output[0]: node.attribute[0].t for node in graph.node if node.op_type == "Constant"}
        self._signals = {each.name for each in graph.input} - set(self._stored)
        self._is_double = any(each.type.tensor_type.elem_type == TensorProto.DOUBLE for each in graph.input)
        self._node = NodeProto()  # the one in hand

    def take(self, node: NodeProto) -> None:
        self._node = node
        if self._signals.isdisjoint(node.input):
            self.nodes.append(node)
            return
        self._signals.update(filter(None, node.output))
        inputs = [*node.input, *[""] * 12]
        attributes = {each.name: helper.get_attribute_value(each) for each in node.attribute}
        if node.op_type in USUAL_ACTIVATIONS and (attributes.get("layout") or self._is_double):
            results = self._time_first(list(node.input), attributes)
        elif node.op_type == "Erfc":  # Keras 3 writes it for a GELU, although ONNX has no such operator
            results = [self._emit("Sub", self._constant(1), self._emit("Erf", inputs[0]))]
        elif results := self._real(node.op_type, inputs, attributes):
            self.is_quantised = True
        else:
            self.nodes.append(node)
        for result, name in zip(results, node.output, strict=False):
            if name:
                self.nodes.append(helper.make_node("Identity", [result], [name], f"{name}/copy"))

    def _emit_all(self, op: str, inputs: list[str], outputs: int, **attributes: Any) -> list[str]:
        name = f"{self._node.name or self._node.output[-1]}__{len(self.nodes)}"
        names = [f"{name}:{i}" for i in range(outputs)]
        self.nodes.append(helper.make_node(op, inputs, names, name, **attributes))
        return names

    def _emit(self, op: str, *inputs: str, **attributes: Any) -> str:
        return self._emit_all(op, list(inputs), 1, **attributes)[0]

    def _constant(self, values: ArrayLike) -> str:
        return self._emit("Constant", value=numpy_helper.from_array(np.array(values, np.float32)))

    def _value(self, name: str) -> Array:
        if name and name not in self._stored:
            raise RefusedError(f"{label(self._node)}: its weights and scales must be stored in the file")
        return numpy_helper.to_array(self._stored[name]) if name else np.zeros((), np.uint8)

    def _time_first(self, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
        """ONNX Runtime runs a recurrent node only in float32, and with time as the first axis."""
        batch_first = attributes.pop("layout", 0)
        for i, name in enumerate(inputs):
            if name and batch_first and i in (0, 5, 6):
                inputs[i] = self._emit("Transpose", name, perm=[1, 0, 2])
            if name and self._is_double and i != 4:
                inputs[i] = self._emit("Cast", inputs[i], to=TensorProto.FLOAT)
        results = self._emit_all(self._node.op_type, inputs, len(self._node.output), **attributes)
        for i, name in enumerate(results):
            if batch_first:
                results[i] = self._emit("Transpose", name, perm=[1, 0, 2] if i else [2, 0, 1, 3])
            if self._is_double:
                results[i] = self._emit("Cast", results[i], to=TensorProto.DOUBLE)
        return results

    def _real(self, op: str, inputs: list[str], attributes: dict[str, Any]) -> list[str]:
        """The results of a quantised node; none for any other."""
        if op == "QuantizeLinear":
            return [self._quantised(*inputs[:3])]
        if op == "DequantizeLinear":
            return [self._dequantised(*inputs[:3])]
        if op == "DynamicQuantizeLinear":
            return [inputs[0], self._constant(1), self._constant(0)]
        if op in ("MatMulInteger", "ConvInteger"):
            a = self._dequantised(inputs[0], "", inputs[2])
            b = self._dequantised(inputs[1], "", inputs[3], by_row=op == "ConvInteger")
            return [self._emit(op.removesuffix("Integer"), a, b, **attributes)]
        if op == "DynamicQuantizeLSTM":  # its weights are transposed, with a scale for each direction or each row
            w = self._weights(inputs[1], *inputs[8:10])
            r = self._weights(inputs[2], *inputs[10:12])
            return self._emit_all("LSTM", [inputs[0], w, r, *inputs[3:8]], 3, **attributes)
        if op in _QUANTISED_FUNCTIONS:
            result = self._emit(_QUANTISED_FUNCTIONS[op], self._dequantised(*inputs[:3]), **attributes)
            return [self._quantised(result, *inputs[3:5])]
        if op in _QUANTISED_PAIRS or op == "QGemm":
            offsets, scale, zero = inputs[6:9] if op == "QGemm" else (inputs[8], *inputs[6:8])
            by_row = op == "QLinearConv" or bool(attributes.get("transB"))
            operands = [self._dequantised(*inputs[:3]), self._dequantised(*inputs[3:6], by_row=by_row)]
            if offsets:
                step = self._value(inputs[1]) * self._value(inputs[4]) * attributes.get("alpha", 1)
                operands.append(self._constant(self._value(offsets) * step))
            result = self._emit(_QUANTISED_PAIRS.get(op, "Gemm"), *operands, **attributes)
            return [self._quantised(result, scale, zero) if scale else result]
        return []

    def _quantised(self, x: str, scale: str, zero: str) -> str:
        origin = self._value(zero)
        ends = np.iinfo(origin.dtype)
        steps = self._emit("Add", self._emit("Div", x, scale), self._constant(origin))
        return self._emit("Min", self._emit("Max", steps, self._constant(ends.min)), self._constant(ends.max))

    def _dequantised(self, x: str, scale: str, zero: str, *, by_row: bool = False) -> str:
        if x in self._stored:
            values = self._value(x).astype(float)
            shape = (-1, *[1] * (values.ndim - 1)) if by_row else (-1,)
            gain = self._value(scale).reshape(shape) if scale else 1
            return self._constant((values - self._value(zero).reshape(shape)) * gain)
        real = self._emit("Cast", x, to=TensorProto.FLOAT)
        if zero:
            real = self._emit("Sub", real, self._emit("Cast", zero, to=TensorProto.FLOAT))
        return self._emit("Mul", real, scale) if scale else real

    def _weights(self, integers: str, scale: str, zero: str) -> str:
        values = self._value(integers).astype(float).swapaxes(1, 2)
        gain, origin = (self._value(name).reshape(len(values), -1, 1) for name in (scale, zero))
        return self._constant((values - origin) * gain)
