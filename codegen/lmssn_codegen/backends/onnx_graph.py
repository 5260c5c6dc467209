"""ONNX graphs of a program.

A machine program becomes element-wise operators, because ONNX Runtime's matrix products and reductions do not
add floats in order, and its 64-bit Min, Max and Clip are not reliable.
A step program becomes the usual operators.
"""

from collections.abc import Hashable, Sequence
from functools import partial, reduce

import numpy as np
from numpy.typing import ArrayLike
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import ROOT_FACTORS, ROOT_START, ROOT_STEPS
from lmssn_codegen.ir.program import Node, Program

_OPSET, _IR_VERSION = 17, 8
_DIRECT = {"add": "Add", "subtract": "Sub", "multiply": "Mul", "less": "Less", "either": "Or", "select": "Where"}
_DIRECT |= {"sigmoid": "Sigmoid", "tanh": "Tanh", "exp": "Exp", "absolute": "Abs", "kept": "Where"}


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
    def tensor(name: str, type: str, *shape: str | int) -> ValueInfoProto:
        return helper.make_tensor_value_info(prefix + name, _element_type(type), shape)

    state = program.state_dtype, "batch", len(program.initial_state)
    inputs = [tensor("u", program.dtype, *steps, "batch", len(program.inputs)), tensor("state", *state)]
    outputs = [tensor("next_state", *state), tensor("status", "uint32", *steps, "batch")]
    if program.output is not None:
        outputs.insert(0, tensor("y", program.dtype, *steps, "batch", len(program.outputs)))
    return inputs, outputs


class _Graph:
    """A value has the shape (size, batch), so that each operator runs along the batch. Integers are held in int64.

    In the compact graph of a step program the shape is (batch, size), as other tools expect it.
    """

    def __init__(self, program: Program, prefix: str) -> None:
        self.program = program
        self.prefix = prefix
        self.exact = program.dtype != "real"
        self.axis = 0 if self.exact else 1  # of the elements
        self.dtype = "int64" if program.is_integer else program.dtype.replace("real", "float32")
        self.nodes: list[NodeProto] = []
        self.constants: dict[Hashable, TensorProto] = {}
        self.values: list[str] = []
        self.varies: list[bool] = []
        self._emitted: dict[Hashable, str] = {}
        self._elements: dict[str, Sequence[str]] = {}
        one = self.constant([1], "int64")
        batch = self.op("Shape", f"{prefix}u", end=1)
        self.scalar_shape = self.op("Concat", *([one, batch] if self.exact else [batch, one]), axis=0)

    def build(self, name: str) -> GraphProto:
        program = self.program
        for position, node in enumerate(program.nodes):
            self.values.append(self.translate(position, node))
            self.varies.append(node.op in ("input", "state") or any(self.varies[arg] for arg in node.args))
        status = self.op("Expand", self.constant(0, "int64"), self.scalar_shape)
        for bit, flag in program.flags:
            raised = self.op("Cast", self.values[flag], to=TensorProto.INT64)
            status = self.op("Add", status, self.op("Mul", raised, self.constant(bit, "int64")))
        state = f"{self.prefix}state"
        if program.states:
            state = self.turned(
                self.op("Concat", *(self.batched(each.next) for each in program.states), axis=self.axis)
            )
        for result, value, type in [
            *(("y", self.turned(self.batched(node)), program.dtype) for node in program.output_nodes),
            ("next_state", state, program.state_dtype),
            ("status", self.op("Squeeze", status, self.constant([self.axis], "int64")), "uint32"),
        ]:
            output = self.prefix + result
            self.nodes.append(helper.make_node("Cast", [value], [output], f"to_{output}", to=_element_type(type)))
        read = {name for node in self.nodes for name in node.input}
        constants = [tensor for tensor in self.constants.values() if tensor.name in read]
        return helper.make_graph(self.nodes, name, *_interface(program, self.prefix, []), constants)

    def op(self, op: str, *inputs: str, **attributes: int | tuple[int, ...]) -> str:
        """An equal node is reused. Each has a name, without which ONNX Runtime 1.20 and 1.21 reject the graph."""
        key = op, inputs, tuple(attributes.items())
        if key not in self._emitted:
            result = self._emitted[key] = f"{op.lower()}_{len(self.nodes)}"
            self.nodes.append(helper.make_node(op, inputs, [result], result, **attributes))  # type: ignore[arg-type]
        return self._emitted[key]

    def constant(self, values: ArrayLike, dtype: str | None = None) -> str:
        array = np.array(values, dtype or self.dtype)
        key = array.dtype, array.shape, array.tobytes()
        if key not in self.constants:
            self.constants[key] = numpy_helper.from_array(array, f"constant_{len(self.constants)}")
        return self.constants[key].name

    def vector(self, values: Array) -> str:
        """A constant with an element for each of a value's."""
        return self.constant(values[:, None] if self.exact else values)

    def turned(self, value: str) -> str:
        """Between the shape at the interface and that of a value."""
        return self.op("Transpose", value, perm=(1, 0)) if self.exact else value

    def batched(self, position: int) -> str:
        """A value with its batch axis, which one that depends on constants alone does not have."""
        value = self.values[position]
        return value if self.varies[position] else self.op("Expand", value, self.scalar_shape)

    def picked(self, value: str, index: ArrayLike) -> str:
        return self.op("Gather", value, self.constant(index, "int64"), axis=self.axis)

    def elements(self, position: int) -> Sequence[str]:
        value, size = self.batched(position), self.program.nodes[position].size
        if size > 1 and value not in self._elements:
            name = f"split_{len(self.nodes)}"
            self._elements[value] = [f"{name}_{i}" for i in range(size)]
            self.nodes.append(helper.make_node("Split", [value], self._elements[value], name, axis=self.axis))
        return self._elements.get(value, [value])

    def translate(self, position: int, node: Node) -> str:
        args = [self.values[arg] for arg in node.args]
        sources = [self.program.nodes[arg] for arg in node.args]
        match node.op:
            case "constant":
                return self.vector(node.value) if node.value.ndim == 1 else self.constant(node.value)
            case "input":
                return self.op("Cast", self.turned(f"{self.prefix}u"), to=_element_type(self.dtype))
            case "state":
                owners = [state.node for state in self.program.states for _ in state.lsb]
                own = self.picked(self.turned(f"{self.prefix}state"), np.flatnonzero(np.equal(owners, position)))
                return self.op("Cast", own, to=_element_type(self.dtype))
            case "gather":
                parts = [self.batched(arg) for arg in node.args]
                joined = self.op("Concat", *parts, axis=self.axis) if len(parts) > 1 else parts[0]
                whole = np.array_equal(node.value, np.arange(sum(source.size for source in sources)))
                return joined if whole else self.picked(joined, node.value)
            case "affine":
                return self.affine(node)
            case "squares":
                return self.squares(node)
            case "apportion":
                return self.apportion(node)
            case "sum" if not self.exact:
                return self.op("ReduceSum", self.batched(node.args[0]), self.constant([1], "int64"))
            case "max" if not self.exact:
                return self.op("ReduceMax", self.batched(node.args[0]), axes=(1,))
            case "sum" | "any":
                return reduce(partial(self.op, "Add" if node.op == "sum" else "Or"), self.elements(node.args[0]))
            case "max":
                return reduce(lambda a, b: self.op("Where", self.op("Less", a, b), b, a), self.elements(node.args[0]))
            case "divide":  # a batched numerator keeps the optimiser from turning (1 / a) * b into b / a
                return self.op("Div", self.batched(node.args[0]), args[1])
            case "sqrt":
                return self.root(self.batched(node.args[0]))
            case "clamp":
                return self.clamp(node)
            case "invalid":
                return self.op("Not", self.op("Less", self.op("Abs", args[0]), self.constant(np.inf)))
            case "canonical":
                return self.op("Where", self.op("Equal", args[0], self.constant(0)), self.constant(0), args[0])
            case "lookup":
                column, first = node.value
                row = self.op("Sub", args[1], self.constant(first))
                return self.op("Gather", self.constant(sources[0].value[:, column]), row)
            case "interpolate":
                return self.interpolate(sources[0].value, args[1], *node.value)
            case "shift_right":
                return self.shifted(args[0], sources[1].value)
            case "low_bits":
                return self.op("Mod", args[0], self.vector(1 << sources[1].value.astype("int64")))
            case "stored" if node.condition is not None:
                return self.op("Where", self.values[node.condition], *args)
            case "stored" | "within":
                return args[0]
        return self.op(_DIRECT[node.op], *args)

    def affine(self, node: Node) -> str:
        weights, offsets, x = node.args
        matrix = self.program.nodes[weights].value
        total = self.values[offsets]
        if not self.exact:
            return self.op("Gemm", self.batched(x), self.values[weights], total, transB=1)
        if node.type in ("int16", "int32"):  # float64 holds each partial sum exactly, so the order does not matter
            operands = self.op("Cast", self.batched(x), to=TensorProto.DOUBLE)
            # Not MatMul, which ONNX Runtime 1.22 to 1.24 fuses into an operator that lacks float64.
            product = self.op("Gemm", self.constant(matrix, "float64"), operands)
            return self.op("Add", total, self.op("Cast", product, to=TensorProto.INT64))
        for column, element in zip(matrix.T, self.elements(x), strict=True):
            total = self.op("Add", self.op("Mul", self.vector(column), element), total)
        return total

    def squares(self, node: Node) -> str:
        weights, offsets, x = node.args
        if not self.exact:
            rows = self.op("Unsqueeze", self.batched(x), self.constant([1], "int64"))
            terms = self.op("Add", self.op("Mul", rows, self.values[weights]), self.values[offsets])
            return self.op("ReduceSumSquare", terms, axes=(2,), keepdims=0)
        squares = []
        columns = (self.program.nodes[table].value.T for table in (weights, offsets))
        for weight, offset, element in zip(*columns, self.elements(x), strict=True):
            term = self.op("Add", self.op("Mul", self.vector(weight), element), self.vector(offset))
            if self.program.is_integer:
                term = self.shifted(term, node.value)
            squares.append(self.op("Mul", term, term))
        return reduce(partial(self.op, "Add"), squares)

    def clamp(self, node: Node) -> str:
        x, low, high = (self.values[arg] for arg in node.args)
        types = {self.program.nodes[arg].type for arg in node.args}
        if types <= {"int16", "int32"}:  # Min and Max are reliable within 32 bits
            x, low, high = (self.op("Cast", each, to=TensorProto.INT32) for each in (x, low, high))
            return self.op("Cast", self.op("Min", self.op("Max", x, low), high), to=TensorProto.INT64)
        floored = self.op("Where", self.op("Less", low, x), x, low)
        return self.op("Where", self.op("Less", floored, high), floored, high)

    def apportion(self, node: Node) -> str:
        whole = self.batched(node.args[1])
        parts = [whole] * node.size
        for (part, new), share in zip(node.value, self.elements(node.args[0]), strict=True):
            parts[new] = self.op("Mul", parts[part], share)
            if self.program.is_integer:
                parts[new] = self.op("Div", parts[new], whole)
            parts[part] = self.op("Sub", parts[part], parts[new])
        return self.op("Concat", *parts, axis=self.axis)

    def root(self, x: str) -> str:
        zero = self.constant(0)
        if self.program.is_integer:
            root = zero
            for bit in reversed(range(31)):
                trial = self.op("Add", root, self.constant(1 << bit))
                root = self.op("Where", self.op("Less", x, self.op("Mul", trial, trial)), root, trial)
            return root
        if not self.exact:
            return self.op("Sqrt", self.op("Relu", x))
        root = self.constant(ROOT_START)
        for factor in ROOT_FACTORS:
            trial = self.op("Mul", root, self.constant(factor))
            root = self.op("Where", self.op("Less", self.op("Mul", trial, trial), x), trial, root)
        root = self.op("Mul", root, self.constant(1.5))
        for _ in range(ROOT_STEPS):
            root = self.op("Mul", self.op("Add", root, self.op("Div", x, root)), self.constant(0.5))
        return self.op("Where", self.op("Less", zero, x), root, zero)

    def interpolate(self, table: Array, x: str, bits: int, first: int) -> str:
        """From the table's start, x is not negative, and neither is the rise of the tables that the lowering makes."""
        step = self.constant(1 << bits)
        place = self.op("Sub", x, self.constant(first << bits))
        row = self.op("Div", place, step)
        fraction = self.op("Sub", place, self.op("Mul", row, step))
        left, slope = (self.op("Gather", self.constant(each), row) for each in (table, np.diff(table)))
        rise = self.op("Mul", slope, fraction)
        rising = (np.diff(table) >= 0).all()
        return self.op("Add", left, self.op("Div", rise, step) if rising else self.shifted(rise, np.array([bits])))

    def shifted(self, x: str, bits: Array) -> str:
        """Div truncates towards zero, but Mod has the divisor's sign, so x - Mod(x, 2^n) divides exactly."""
        divisor = self.vector(1 << bits.astype("int64"))
        return self.op("Div", self.op("Sub", x, self.op("Mod", x, divisor)), divisor)
