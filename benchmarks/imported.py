"""Instructions per step of imported networks, beside native ones with the same weights. See docs/benchmarks.md."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import lmssn
from instructions import BUILDS, JUDGE
from lmssn_train.families.recurrent import Recurrent
from lmssn_train.model import ranges
from lmssn_train.model.signals import standardised
from lmssn_train.running.simulators import simulator_of
from random_models import random_network


class Writer:
    def __init__(self):
        self.nodes = []
        self.constants = []

    def __call__(self, op, *inputs, results=1, **attributes):
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"value{len(self.nodes)}_{i}" for i in range(results)]
        self.nodes.append(helper.make_node(op, names, outputs, **attributes))
        return outputs if results > 1 else outputs[0]

    def constant(self, values):
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(values.astype("f4") if values.dtype == float else values, name))
        return name

    def dense(self, x, weights, offsets):
        return self("Add", self("MatMul", x, weights.T), offsets)

    def save(self, path, inputs, outputs):
        sides = [
            [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in side] for side in (inputs, outputs)
        ]
        graph = helper.make_graph(self.nodes, "network", *sides, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)


def gate_tensors(layer):
    """W, R and both offsets, with the gates in ONNX's order."""
    gates, *rest = layer.maps
    if layer.kind == "lstm":
        admit, keep, show = np.split(gates, 3)
        w, r, b = np.hsplit(np.vstack([admit, show, keep, *rest]), [layer.n_inputs, -1])
        return w, r, b[:, 0], 0 * b[:, 0]
    reset, keep = np.split(gates, 2)
    w, r, b = np.hsplit(np.vstack([keep, reset]), [layer.n_inputs, -1])
    proposal, recall = rest
    offsets = np.append(b, proposal[:, -1]), np.append(0 * b, recall[:, -1])
    return np.vstack([w, proposal[:, :-1]]), np.vstack([r, recall[:, :-1]]), *offsets


def write_node(model, path):
    """With one LSTM or GRU node, as PyTorch exports a sequence."""
    write = Writer()
    layer, head = model.dynamics.layers
    w, r, *offsets = gate_tensors(layer)
    variant = {"linear_before_reset": 1} if layer.kind == "gru" else {}
    h = write(layer.kind.upper(), "x", w[None], r[None], np.hstack(offsets)[None], hidden_size=layer.units, **variant)
    y = write.dense(h, head.maps[0][:, :-1], head.maps[0][:, -1])
    write.save(path, [("x", ("time", 1, layer.n_inputs))], [(y, None)])


def write_cell(model, path):
    """From single operators, as Keras 3 exports a GRU and PyTorch a cell."""
    write = Writer()
    layer, head = model.dynamics.layers
    w, r, input_offsets, state_offsets = gate_tensors(layer)
    sums = write.dense("x", w, input_offsets), write.dense("h", r, state_offsets)
    if layer.kind == "lstm":
        admit, show, keep, proposal = write("Split", write("Add", *sums), results=4, axis=1)
        added = write("Mul", write("Sigmoid", admit), write("Tanh", proposal))
        memory = write("Add", write("Mul", write("Sigmoid", keep), "c"), added)
        following = {"h": write("Mul", write("Sigmoid", show), write("Tanh", memory)), "c": memory}
    else:
        of_input, of_state = (write("Split", each, results=3, axis=1) for each in sums)
        keep, reset = (write("Sigmoid", write("Add", of_input[i], of_state[i])) for i in (0, 1))
        proposal = write("Tanh", write("Add", of_input[2], write("Mul", reset, of_state[2])))
        renewed = write("Mul", write("Sub", np.ones(1), keep), proposal)
        following = {"h": write("Add", write("Mul", keep, "h"), renewed)}
    y = write.dense(following["h"], head.maps[0][:, :-1], head.maps[0][:, -1])
    inputs = [("x", (1, layer.n_inputs)), *((name, (1, layer.units)) for name in following)]
    write.save(path, inputs, [(y, (1, 1)), *((name, (1, layer.units)) for name in following.values())])


def with_ranges_of(imported, native, inputs):
    """The native network with the ranges that it has on the same data, as a fit would leave it."""
    start = np.zeros(native.order)
    free = Recurrent.of(native.dynamics.layers, ranges.NO_BOUND)
    states = simulator_of(free).simulate(standardised(inputs, native.inputs), start.copy())[0]
    stage = ranges.staged(free, start, np.array([states.min(axis=0), states.max(axis=0)]), (0.1, None))
    pairs = zip((*native.inputs, *native.outputs), (*imported.inputs, *imported.outputs), strict=True)
    signals = tuple(replace(own, trained=other.trained, limits=other.limits) for own, other in pairs)
    return replace(native, stage=stage, inputs=signals[:-1], outputs=signals[-1:], faces=imported.faces)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for networks and exports")
    work = parser.parse_args().work
    work.mkdir(parents=True, exist_ok=True)
    print("| Network | Core, format | Native | Imported node | Imported cell |")
    print("|---" * 5 + "|")
    for kind in ("lstm", "gru"):
        native = random_network(kind, [16])
        # Off centre, as real data is. Else the compiler shares a subtraction that only the native model has twice.
        inputs = native.typical_inputs(3000) + [0.1 * each.scale for each in native.inputs]
        scale = {each.name: (each.mean, each.scale) for each in (*native.inputs, *native.outputs)}
        models = []
        for write in (write_node, write_cell):
            write(native, work / "network.onnx")
            models.append(lmssn.import_onnx(work / "network.onnx", inputs, scale=scale))
            np.testing.assert_allclose(models[-1].simulate(inputs).outputs, native.simulate(inputs).outputs, 1e-4, 1e-4)
        models.insert(0, with_ranges_of(models[0], native, inputs))
        for target, dtype in BUILDS:
            counts = []
            for model in models:
                lmssn.export(model, inputs, out=work / "export", dtype=dtype)
                result = lmssn.verify(work / "export", target=target, cc=JUDGE, steps=200)
                if not result.passed:
                    raise SystemExit(f"{kind} does not verify: {result.checks}")
                counts.append(f"{result.cost.worst_instructions:,}")
            print(f"| {kind.upper()} 16 | {target}, {dtype} | {' | '.join(counts)} |", flush=True)


if __name__ == "__main__":
    main()
