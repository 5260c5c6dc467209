"""Instructions per step, flash and RAM of the generated C, beside its peers. See docs/benchmarks.md."""

import argparse
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import TensorProto, helper, numpy_helper
from onnxruntime.tools.onnx_model_utils import make_dim_param_fixed

import environments
import lmssn
from lmssn_codegen.backends.onnx_graph import step_model
from lmssn_codegen.rendering import environment
from lmssn_codegen.toolchain import find_compiler
from lmssn_codegen.verification.emulator import Emulator, link
from lmssn_train.families.programs import free_run_program
from lmssn_train.model.signals import standardised
from lmssn_train.running.simulators import simulator_of
from random_models import random_lmssn, random_network

JUDGE = "arm-none-eabi-gcc"
BUILDS = [("cortex-m4f", "float32"), ("cortex-m4f", "int16"), ("cortex-m0plus", "int16")]


def elementary_graph(model, work):
    """The compact ONNX of the equations, with constants folded."""
    program = free_run_program(model.dynamics)
    graph = step_model(replace(program, states=program.states[:1]).pruned(), "peer")
    del graph.graph.output[2]
    make_dim_param_fixed(graph.graph, "batch", 1)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath = str(work / "folded.onnx")
    options.log_severity_level = 3
    onnxruntime.InferenceSession(graph.SerializeToString(), options)
    return onnx.load(work / "folded.onnx")


def layer_graph(model):
    """A recurrent network from ONNX's own LSTM and GRU nodes, as PyTorch would export it."""
    nodes, constants, following = [], [], []

    def constant(values, dtype="f4"):
        constants.append(numpy_helper.from_array(np.array(values, dtype), f"c{len(constants)}"))
        return constants[-1].name

    def node(op, *inputs, outputs=1, **attributes):
        names = [f"t{len(nodes)}_{i}" for i in range(outputs)]
        nodes.append(helper.make_node(op, inputs, names, **attributes))
        return names if outputs > 1 else names[0]

    def shaped(value, *shape):
        return node("Reshape", value, constant(shape, "i8"))

    x, start = "u", 0
    for layer in model.dynamics.layers:
        n, first = layer.units, layer.maps[0]
        if layer.kind == "dense":
            x = node("Gemm", x, constant(first[:, :-1]), constant(first[:, -1]), transB=1)
            x = node("Tanh", x) if layer.activation == "tanh" else x
            continue
        ends = ([constant([i], "i8") for i in (at, at + n, 1)] for at in range(start, start + layer.order, n))
        states = [shaped(node("Slice", "state", *each), 1, 1, n) for each in ends]
        start += layer.order
        gates, columns = np.split(first, len(first) // n), layer.n_inputs
        if layer.kind == "lstm":  # ONNX has input, output, forget, cell
            rows = np.vstack([gates[0], gates[2], gates[1], layer.maps[1]])
            recurrent_offsets, attributes = np.zeros(4 * n), {}
        else:  # and keep, reset, proposal
            proposal, recall = layer.maps[1:]
            rows = np.vstack([gates[1], gates[0], np.hstack([proposal[:, :-1], recall[:, :-1], proposal[:, -1:]])])
            recurrent_offsets, attributes = np.append(np.zeros(2 * n), recall[:, -1]), {"linear_before_reset": 1}
        weights = rows[:, :columns], rows[:, columns:-1], np.append(rows[:, -1], recurrent_offsets)
        inputs = shaped(x, 1, 1, columns), *(constant([each]) for each in weights), "", *states
        results = node(layer.kind.upper(), *inputs, outputs=1 + len(states), hidden_size=n, **attributes)
        parts = [shaped(each, 1, n) for each in results[1:]]
        x = parts[0]
        following += parts
    nodes += [helper.make_node("Identity", [x], ["y"]), helper.make_node("Concat", following, ["next_state"], axis=1)]
    sizes = {"u": len(model.inputs), "state": model.order, "y": len(model.outputs), "next_state": model.order}
    tensors = [helper.make_tensor_value_info(name, TensorProto.FLOAT, [1, size]) for name, size in sizes.items()]
    graph = helper.make_graph(nodes, "peer", tensors[:2], tensors[2:], constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)


def emx_source(graph, work):
    """With none of the guards that lmssn's own code has."""
    onnx.save(onnx.shape_inference.infer_shapes(graph), work / "peer.onnx")
    command = [environments.programs(work, "emx") / "emx-onnx-cgen", "compile", work / "peer.onnx", work / "peer.c"]
    subprocess.run(
        [*command, "--model-name", "peer", "--fp32-accumulation-strategy", "simple"], check=True, capture_output=True
    )
    return work / "peer.c"


def textbook_source(model, work):
    template = environment().from_string((Path(__file__).parent / "peers/textbook.c.j2").read_text())
    (work / "peer.c").write_text(template.render(model=model.dynamics))
    return work / "peer.c"


def peer_cost(source, model, target):
    """Worst instructions and flash, after a check that the peer computes the model."""
    compiler = replace(find_compiler(target, JUDGE), libraries=["-nostartfiles", "--specs=nosys.specs", "-lm"])
    core = Emulator(
        target, link(compiler, ["-fbuiltin", source.absolute()], ["peer"], source.absolute().with_name("image"))
    )
    inputs, worst = standardised(model.typical_inputs(100), model.inputs), 0
    states, outputs = simulator_of(model.dynamics).simulate(inputs, np.zeros(model.order))
    addresses = [core.allocate(4 * (model.order + len(model.inputs))) for _ in range(4)]
    for u, state, y in zip(inputs, states, outputs, strict=True):
        core.write(addresses[0], u.astype("f4").tobytes())
        core.write(addresses[1], state.astype("f4").tobytes())
        core.call("peer", *addresses)
        np.testing.assert_allclose(np.frombuffer(core.read(addresses[2], 4), "f4"), y[:1], atol=1e-3)
        worst = max(worst, core.instructions)
    return worst, core.flash


def peer_cells(model, target, work):
    """Each peer in the best of its forms."""
    graphs = [elementary_graph(model, work)] + ([layer_graph(model)] if model.dynamics.family == "recurrent" else [])
    costs = [min(peer_cost(emx_source(graph, work), model, target) for graph in graphs)]
    if getattr(model.dynamics, "partition", None) == "lolimot":
        costs.append(peer_cost(textbook_source(model, work), model, target))
    return [f"{worst:,} ({flash:,} B)" for worst, flash in costs]


def own_cost(model, target, folder, **options):
    manifest = lmssn.export(model, out=folder, **options)
    result = lmssn.verify(folder, target=target, cc=JUDGE, steps=300)
    if not result.passed:
        raise SystemExit(f"the export does not verify: {result.checks}")
    return max(manifest.error.values()), result.cost


def print_costs(models, work):
    print("| Model | Core, format | Instructions | Flash | RAM + stack | Error | emx-onnx-cgen | Textbook C |")
    print("|---" * 8 + "|")
    for name, model in models.items():
        for target, dtype in BUILDS:
            error, cost = own_cost(model, target, work / "export", dtype=dtype)
            peers = [] if (target, dtype) == ("cortex-m4f", "int16") else peer_cells(model, target, work)
            own = f"{cost.worst_instructions:,} | {cost.flash:,} | {cost.ram + cost.stack} | {100 * error:.2g} %"
            others = " | ".join([*peers, "", ""][:2])
            print(f"| {name} ({model.parameters:,}) | {target}, {dtype} | {own} | {others} |", flush=True)


def print_refinements(models, work):
    """What it costs on the Cortex-M4F when int16 misses its tolerance at first."""
    shares = 0.8, 0.6, 0.4
    print("\n| Model |", " | ".join(f"Tolerance at {share} of the plain error" for share in shares), "|")
    print("|---" * (1 + len(shares)) + "|")
    for name, model in models.items():
        error, plain = own_cost(model, "cortex-m4f", work / "export", dtype="int16", tolerance=1)
        cells = []
        for share in shares:
            try:
                _, cost = own_cost(model, "cortex-m4f", work / "export", dtype="int16", tolerance=share * error)
                cells.append(f"{cost.worst_instructions / plain.worst_instructions:.2f} times")
            except lmssn.CheckError:
                cells.append("out of reach")
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", type=Path, help="model files to measure too")
    parser.add_argument("--work", type=Path, default=Path("build/benchmarks"), help="for exports and environments")
    arguments = parser.parse_args()
    (work := arguments.work).mkdir(parents=True, exist_ok=True)
    models = {
        "LMSSN, 34 Gaussians": random_lmssn([12, 12, 10], partition="lolimot"),
        "LSTM 2 x 15, dense 15": random_network("lstm", [15, 15], [15]),
        "GRU 35": random_network("gru", [35]),
    } | {path.stem: lmssn.load(path) for path in arguments.models}

    print_costs(models, work)
    print_refinements(models, work)


if __name__ == "__main__":
    main()
