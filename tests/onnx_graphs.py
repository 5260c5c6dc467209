"""ONNX graphs for the tests of the importer: built by hand or at random, and run in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper

FUNCTIONS = [
    *("Abs", "Celu", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish", "LeakyRelu", "Mish", "Neg", "Relu"),
    *("Selu", "Sigmoid", "Softmax", "Softplus", "Softsign", "Tanh"),
]
GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


class Sketch:
    """Its signals have the axes time, batch and features. The first is "x"."""

    def __init__(self, seed=0, length="time", n_inputs=3):
        self.random = np.random.default_rng(seed)
        self.nodes = []
        self.constants = []
        self.inputs = [tensor("x", (length, 1, n_inputs))]

    def node(self, op, *inputs, results=1, name=None, **attributes):
        inputs = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"{op}{len(self.nodes)}_{len(self.constants)}"
        outputs = [f"{name}_{i}" for i in range(results)]
        self.nodes.append(helper.make_node(op, inputs, outputs, name, **attributes))
        return outputs[0] if results == 1 else outputs

    def constant(self, values):
        values = np.asarray(values)
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype("f4" if values.dtype.kind == "f" else "i8"), name))
        return name

    def weights(self, *shape):
        return self.random.uniform(-1, 1, shape) * 1.3 / np.sqrt(shape[-1])

    def dense(self, x, width, units):
        return self.node("Add", self.node("MatMul", x, self.weights(units, width).T), self.weights(units))

    def recurrent(self, op, x, width, units, *further, **attributes):
        rows = GATES[op] * units
        tensors = self.weights(1, rows, width), self.weights(1, rows, units), self.weights(1, 2 * rows)
        sequence = self.node(op, x, *tensors, "", *further, hidden_size=units, **attributes)
        return self.node("Squeeze", sequence, [1])

    def convolution(self, x, width, units, taps, pads, dilation=1):
        channels_first = self.node("Transpose", x, perm=[1, 2, 0])
        kernels = self.weights(units, width, taps) / 2
        y = self.node("Conv", channels_first, kernels, self.weights(units), pads=pads, dilations=[dilation])
        return self.node("Transpose", y, perm=[2, 0, 1])

    def scan(self, x, width, units, start):
        """A leaky simple cell as the body of a Scan node."""
        outer, self.nodes = self.nodes, []
        h, sample = f"h{len(outer)}", f"sample{len(outer)}"
        sums = self.node("Add", self.dense(sample, width, units), self.dense(h, units, units))
        following = self.node("Add", self.node("Mul", h, 0.3), self.node("Tanh", sums))
        results = [tensor(following), tensor(self.node("Identity", following))]
        body = helper.make_graph(self.nodes, "body", [tensor(h, (1, units)), tensor(sample, (1, width))], results)
        self.nodes = outer
        return self.node("Scan", start * self.weights(1, units), x, results=2, body=body, num_scan_inputs=1)[1]

    def last(self, x):
        return self.node("Gather", x, -1)

    def save(self, path, *outputs):
        graph = helper.make_graph(self.nodes, "sketch", self.inputs, list(map(tensor, outputs)), self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=9), path)
        return path


def tensor(name, shape=None):
    return helper.make_tensor_value_info(name, TensorProto.FLOAT, shape)


def random_graph(path, seed):
    """Returns its window or None, and whether it has only parts that must import."""
    window = [None, None, 6][seed % 3]
    sketch = Sketch(seed, window or "time")
    random = sketch.random
    signals = [("x", 3)]
    start = random.integers(2)  # the size of initial states
    must_import = True
    for _ in range(random.integers(2, 7)):
        x, width = signals[-1]
        other, other_width = signals[random.integers(len(signals))]
        units = int(random.integers(1, 5))
        match random.integers(12):
            case 0 | 1 | 2:
                signals.append((_random_recurrent(sketch, x, width, units, start), units))
            case 3:
                signals.append((sketch.dense(x, width, units), units))
            case 4 | 5:
                signals.append((sketch.node(random.choice(FUNCTIONS), x), width))
            case 6:
                op = random.choice(["Add", "Sub", "Mul", "Max"])
                signals.append((sketch.node(op, x, sketch.dense(other, other_width, width)), width))
            case 7:
                signals.append((sketch.node("Concat", other, x, axis=2), other_width + width))
            case 8:
                must_import &= not start  # a state cannot begin as both that and the padding
                dilation = int(random.integers(1, 6))
                signals.append((sketch.convolution(x, width, units, 3, [2 * dilation, 0], dilation), units))
            case 9:
                signals.append((sketch.scan(x, width, units, start), units))
            case 10:
                signals.append((sketch.node("LayerNormalization", x, sketch.weights(width), epsilon=0.01), width))
            case _:
                must_import = False
                signals.append((_random_look_ahead(sketch, x, width), width))
    x, width = signals[-1]
    y = sketch.dense(sketch.node("Concat", x, "x", axis=2), width + 3, 2)
    sketch.save(path, sketch.last(y) if seed % 2 else y)
    return window, must_import


def _random_recurrent(sketch, x, width, units, start):
    random = sketch.random
    op = str(random.choice(list(GATES)))
    gate = str(random.choice(["Sigmoid", "HardSigmoid"]))
    proposal = str(random.choice(["Tanh", "Softsign"]))
    activations = {"RNN": [proposal], "GRU": [gate, proposal], "LSTM": [gate, proposal, "Tanh"]}[op]
    attributes = {"activations": activations, "clip": random.choice([None, 0.8])}
    further = [start * sketch.weights(1, 1, units)]
    if op == "GRU":
        attributes["linear_before_reset"] = int(random.integers(2))
    if op == "LSTM" and random.integers(2):
        attributes["input_forget"] = int(random.integers(2))
        further += [sketch.weights(1, 1, units), sketch.weights(1, 3 * units)]
    return sketch.recurrent(op, x, width, units, *further, **attributes)


def _random_look_ahead(sketch, x, width):
    """Something that depends on later samples, or on the place in the sequence."""
    match sketch.random.integers(4):
        case 0:
            return sketch.recurrent("GRU", x, width, width, direction="reverse")
        case 1:
            return sketch.convolution(x, width, width, 3, [1, 1])
        case 2:
            return sketch.node("Sub", x, sketch.node("ReduceMean", x, [0]))
    return sketch.node("Sub", x, sketch.node("Gather", x, 0))


def in_onnx_runtime(path, inputs, window=None, time_axis=0):
    """For each sample, the last result on all samples up to it or on the last `window`. NaN before a window is full."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(path, options)
    rows = []
    for end in range(window or 1, len(inputs) + 1):
        sequence = np.expand_dims(inputs[end - window if window else 0 : end].astype("f4"), 1 - time_axis)
        result = session.run(None, {session.get_inputs()[0].name: sequence})[0]
        rows.append(result.reshape(-1, result.shape[-1])[-1])
    return np.pad(rows, ((len(inputs) - len(rows), 0), (0, 0)), constant_values=np.nan)


def assert_equal_where_known(outputs, expected, tolerance=1e-5):
    known = ~np.isnan(expected)
    assert known.any()
    np.testing.assert_allclose(outputs[known], expected[known], atol=tolerance, rtol=tolerance)
