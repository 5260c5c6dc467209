"""Run ONNX models in ONNX Runtime."""

from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Trace

_BATCH = 2048
_RESULTS = ["y", "next_state", "status"]


def session(model: bytes, optimise: bool) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimise else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])


def run_steps(runner: Any, inputs: Array, states: Array) -> Trace:
    """Take one step from each of the given states. If all agree with a free run, so would a free run of the model."""
    batches = (slice(start, start + _BATCH) for start in range(0, len(inputs), _BATCH))
    parts = [runner.run(None, {"u": inputs[rows], "state": states[rows]}) for rows in batches]
    results = dict(zip((each.name for each in runner.get_outputs()), zip(*parts, strict=True), strict=True))
    results.setdefault("y", (inputs[:, :0],))  # an initialiser has none
    return Trace(*(np.concatenate(results[name]) for name in _RESULTS))


def run_sequence(model: bytes, inputs: Array, state: Array, *, optimise: bool = True) -> Trace:
    """Run a whole-sequence model freely. The trace holds the last state only."""
    outputs, last, status = session(model, optimise).run(_RESULTS, {"u": inputs[:, None], "state": state[None]})
    return Trace(outputs[:, 0], last, status[:, 0])
