"""ONNX graphs of a program.

A machine program becomes element-wise operators only, because ONNX Runtime's matrix products and reductions do not
add in order, and its integer Min, Max and Clip are not reliable. A step program becomes the usual operators.
"""

from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from lmssn_codegen.ir.program import Node, Program

_OPSET, _IR_VERSION = 17, 8
_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "less": "Less", "either": "Or", "select": "Where"}
_DIRECT |= {"sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp", "absolute": "Abs"}


def step_model(program: Program, name: str) -> ModelProto:
    """u (batch, inputs), state (batch, states) -> y, next_state, status (batch). An initialiser has no y."""
    return _model(_Graph(program, "").build(name), program)


def sequence_model(program: Program, name: str) -> ModelProto:
    """u (steps, batch, inputs), state (batch, states) -> y (steps, batch, outputs), next_state, status."""
    body = _Graph(program, "step_").build(f"{name}_step")
    body.input.reverse()
    body.output.sort(key=lambda output: output.name != "step_next_state")
    scan = helper.make_node(
        "Scan", ["state", "u"], ["next_state", "y", "status"], name="steps", body=body, num_scan_inputs=1
    )
    return _model(helper.make_graph([scan], name, *_interface(program, "", ["steps"])), program)


def _model(graph: GraphProto, program: Program) -> ModelProto:
    opsets = [helper.make_opsetid("", _OPSET)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="lmssn")
    ports = {"u": program.inputs, "y": program.outputs}
    helper.set_model_props(
        model, {f"{key}[{i}]": f"{port.name} [{port.unit}]" for key in ports for i, port in enumerate(ports[key])}
    )
    return model


def _element_type(type: str) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(type.replace("real", "float32")))


def _interface(program: Program, prefix: str, steps: list[str]) -> tuple[list[ValueInfoProto], list[ValueInfoProto]]:
    def tensor(name: str, type: str, *shape: Any) -> ValueInfoProto:
        return helper.make_tensor_value_info(prefix + name, _element_type(type), shape)

    state = program.state_dtype, "batch", len(program.initial_state)
    return [tensor("u", program.dtype, *steps, "batch", len(program.inputs)), tensor("state", *state)], [
        *(tensor("y", program.dtype, *steps, "batch", len(program.outputs)) for _ in program.output_nodes),
        tensor("next_state", *state),
        tensor("status", "uint32", *steps, "batch"),
    ]


class _Graph:
    """Values have the shape (batch, size). Integers are held in int64."""

    def __init__(self, program: Program, prefix: str) -> None:
        self.program, self.prefix = program, prefix
        self.exact = program.dtype != "real"
        self.dtype = "int64" if program.is_integer else program.dtype.replace("real", "float32")
        self.nodes: list[NodeProto] = []
        self.constants: dict[Any, TensorProto] = {}
        self.values: list[str] = []
        self.varies: list[bool] = []
        batch = self.op("Shape", f"{prefix}u", end=1)
        self.column_shape = self.op("Concat", batch, self.constant([1], "int64"), axis=0)

    def build(self, name: str) -> GraphProto:
        program = self.program
        for position, node in enumerate(program.nodes):
            self.values.append(self.translate(position, node))
            self.varies.append(node.op in ("input", "state") or any(self.varies[arg] for arg in node.args))
        following = [self.batched(state.next) for state in program.states] or [f"{self.prefix}state"]
        status = self.op("Expand", self.constant(0, "int64"), self.column_shape)
        for bit, flag in program.flags:
            mask = self.op("Where", self.values[flag], self.constant(bit, "int64"), self.constant(0, "int64"))
            status = self.op("Add", status, mask)
        for result, value, type in [
            *(("y", self.batched(node), program.dtype) for node in program.output_nodes),
            ("next_state", self.op("Concat", *following, axis=1), program.state_dtype),
            ("status", self.op("Squeeze", status, self.constant([1], "int64")), "uint32"),
        ]:
            self.nodes.append(
                helper.make_node("Cast", [value], [self.prefix + result], name=f"{result}_cast", to=_element_type(type))
            )
        read = {name for node in self.nodes for name in node.input}
        constants = [tensor for tensor in self.constants.values() if tensor.name in read]
        return helper.make_graph(self.nodes, name, *_interface(program, self.prefix, []), constants)

    def op(self, op: str, *inputs: str, **attributes: Any) -> str:
        result = f"t{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, inputs, [result], name=result, **attributes))
        return result

    def constant(self, values: ArrayLike, dtype: str | None = None) -> str:
        array = np.array(values, dtype or self.dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"c{len(self.constants)}")
        return self.constants[key].name

    def batched(self, position: int) -> str:
        """A value with its batch axis, which one that depends on constants alone does not have."""
        value = self.values[position]
        return value if self.varies[position] else self.op("Expand", value, self.column_shape)

    def columns(self, value: str, index: ArrayLike) -> str:
        return self.op("Gather", value, self.constant(index, "int64"), axis=1)

    def translate(self, position: int, node: Node) -> str:
        args = [self.values[arg] for arg in node.args]
        sources = [self.program.nodes[arg] for arg in node.args]
        match node.op:
            case "constant":
                return self.constant(node.value)
            case "column":
                return self.constant(sources[0].value[:, node.value[0]])
            case "input":
                return self.op("Cast", f"{self.prefix}u", to=_element_type(self.dtype))
            case "state":
                owners = [state.node for state in self.program.states for _ in state.lsb]
                elements = self.columns(f"{self.prefix}state", np.flatnonzero(np.equal(owners, position)))
                return self.op("Cast", elements, to=_element_type(self.dtype))
            case "gather":
                parts = [self.batched(arg) for arg in node.args]
                joined = self.op("Concat", *parts, axis=1) if len(parts) > 1 else parts[0]
                whole = np.array_equal(node.value, np.arange(sum(source.size for source in sources)))
                return joined if whole else self.columns(joined, node.value)
            case "affine":
                total, x = args[1], self.batched(node.args[2])
                if not self.exact:
                    return self.op("Gemm", x, args[0], total, transB=1)
                for column, weights in enumerate(sources[0].value.T):
                    total = self.op("Add", total, self.op("Mul", self.constant(weights), self.columns(x, [column])))
                return total
            case "apportion":
                return self.apportion(node, self.batched(node.args[0]), self.batched(node.args[1]))
            case "sum" | "max" | "any":
                return self.reduction(node.op, self.batched(node.args[0]), sources[0].size)
            case "divide":  # a batched numerator keeps the optimiser from turning (1 / a) * b into b / a
                return self.op("Div", self.batched(node.args[0]), args[1])
            case "clamp":
                x, low, high = args
                floored = self.op("Where", self.op("Less", low, x), x, low)
                return self.op("Where", self.op("Less", floored, high), floored, high)
            case "invalid":
                return self.op("Not", self.op("Less", self.op("Abs", args[0]), self.constant(np.inf)))
            case "canonical":
                return self.op("Where", self.op("Equal", args[0], self.constant(0)), self.constant(0), args[0])
            case "lookup":
                column, first = node.value
                row = self.op("Sub", args[1], self.constant(first))
                return self.op("Gather", self.constant(sources[0].value[:, column]), row)
            case "interpolate":
                (bits, first), table = node.value, sources[0].value
                row = self.op("Sub", self.shift("shift_right", args[1], bits), self.constant(first))
                left, slope = (self.op("Gather", self.constant(each), row) for each in (table, np.diff(table)))
                rise = self.op("Mul", slope, self.shift("low_bits", args[1], bits))
                return self.op("Add", left, self.shift("shift_right", rise, bits))
            case "shift_right" | "low_bits":
                return self.shift(node.op, args[0], sources[1].value)
            case "stored" | "within":
                return args[0]
            case "squares":
                x = self.op("Unsqueeze", self.batched(node.args[2]), self.constant([1], "int64"))
                terms = self.op("Add", self.op("Mul", x, args[0]), args[1])
                return self.op("ReduceSumSquare", terms, axes=[2], keepdims=0)
        return self.op(_DIRECT[node.op], *args)

    def apportion(self, node: Node, shares: str, whole: str) -> str:
        parts = [whole] * node.size
        for i, (part, new) in enumerate(node.value):
            parts[new] = self.op("Mul", parts[part], self.columns(shares, [i]))
            if self.program.is_integer:
                parts[new] = self.op("Div", parts[new], whole)
            parts[part] = self.op("Sub", parts[part], parts[new])
        return self.op("Concat", *parts, axis=1)

    def reduction(self, op: str, x: str, size: int) -> str:
        if op == "sum" and not self.exact:
            return self.op("ReduceSum", x, self.constant([1], "int64"))

        def combine(a: str, b: str) -> str:
            if op == "max":
                return self.op("Where", self.op("Less", a, b), b, a)
            return self.op("Add" if op == "sum" else "Or", a, b)

        return reduce(combine, [self.columns(x, [i]) for i in range(size)])

    def shift(self, op: str, x: str, bits: ArrayLike) -> str:
        """Div truncates towards zero, but Mod has the divisor's sign, so x - Mod(x, 2^n) divides exactly."""
        divisor = self.constant(1 << np.asarray(bits, "int64"))
        remainder = self.op("Mod", x, divisor)
        return remainder if op == "low_bits" else self.op("Div", self.op("Sub", x, remainder), divisor)
