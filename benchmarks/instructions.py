"""Instructions per step, flash and RAM of the generated C, beside its peers. See docs/benchmarks.md."""

import argparse
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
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


def emx_source(model, work):
    """From standard operators with constants folded, and with none of the guards that lmssn's own code has."""
    program = free_run_program(model.dynamics)
    graph = step_model(replace(program, states=program.states[:1]).pruned(), "peer")
    del graph.graph.output[2]
    make_dim_param_fixed(graph.graph, "batch", 1)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.optimized_model_filepath, options.log_severity_level = str(work / "peer.onnx"), 3
    onnxruntime.InferenceSession(graph.SerializeToString(), options)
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
    return f"{worst:,} ({core.flash:,} B)"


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

    print("| Model | Core, format | Instructions | Flash | RAM + stack | Error | emx-onnx-cgen | Textbook C |")
    print("|---" * 8 + "|")
    for name, model in models.items():
        for target, dtype in BUILDS:
            error = max(lmssn.export(model, out=work / "export", dtype=dtype).error.values())
            result = lmssn.verify(work / "export", target=target, cc=JUDGE)
            if not result.passed:
                raise SystemExit(f"{name} does not verify: {result.checks}")
            writers = [emx_source] + [textbook_source] * ("Gaussians" in name)
            in_float = (target, dtype) != ("cortex-m4f", "int16")
            peers = [peer_cost(write(model, work), model, target) for write in writers if in_float]
            cost, label = result.cost, f"{name} ({model.parameters:,})"
            cells = (
                label,
                f"{target}, {dtype}",
                f"{cost.worst_instructions:,}",
                f"{cost.flash:,}",
                cost.ram + cost.stack,
            )
            print("|", " | ".join(map(str, [*cells, f"{100 * error:.2g} %", *[*peers, "", ""][:2]])), "|", flush=True)


if __name__ == "__main__":
    main()
