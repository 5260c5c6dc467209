"""An ONNX file, and what ONNX Runtime makes of it."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnx.inliner
import onnxruntime
from onnx import ModelProto, helper

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.importing.graph import RefusedError
from lmssn_train.importing.tracing import first_line, needed_nodes
from lmssn_train.importing.unrolling import Unrolled

_FILLER = 0.5  # for the other members of a batch; the tracer has another, so that any effect of theirs shows


def read_model(path: Path) -> ModelProto:
    try:
        limits.check(f"bytes in {path}", path.stat().st_size, limits.MODEL_FILE_BYTES)
        model = onnx.load(path, "protobuf")
        if not model.graph.output:
            raise ValueError("it holds no ONNX graph")
        if model.functions:
            model = onnx.inliner.inline_local_functions(model)
    except (InputError, MemoryError):
        raise
    except Exception as error:  # ONNX and protobuf have errors of their own for a damaged file
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or first_line(error)}") from error
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError):  # a node will be blamed later
        model = onnx.shape_inference.infer_shapes(model)
    return model


class Runtime:
    """ONNX Runtime on a model whose inputs may have any size, without the optimisations that change results."""

    def __init__(self, model: ModelProto, outputs: Iterable[str]) -> None:
        self.outputs = list(dict.fromkeys(outputs))
        free = ModelProto()
        free.CopyFrom(model)
        for field in ("node", "output", "value_info"):
            free.graph.ClearField(field)
        free.graph.node.extend(needed_nodes(model.graph, self.outputs))
        free.graph.output.extend(map(helper.make_empty_tensor_value_info, self.outputs))
        for each in free.graph.input:
            each.type.tensor_type.ClearField("shape")
        free.ir_version = helper.find_min_ir_version_for(free.opset_import, ignore_unknown=True)
        free.ir_version = max(free.ir_version, 7)
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        try:
            self._session = onnxruntime.InferenceSession(free.SerializeToString(), options, ["CPUExecutionProvider"])
        except Exception as error:  # its errors have no common base
            raise RefusedError(
                f"ONNX Runtime, which proves an import, does not take it: {first_line(error)}"
            ) from error

    def __call__(self, feed: dict[str, Array]) -> dict[str, Array]:
        try:
            return dict(zip(self.outputs, self._session.run(self.outputs, feed), strict=True))
        except Exception as error:
            raise RefusedError(f"ONNX Runtime, which proves an import, fails on it: {first_line(error)}") from error


@dataclass(frozen=True)
class Original:
    runtime: Runtime
    network: Unrolled  # says how to feed it and how to read its output

    @classmethod
    def of(cls, model: ModelProto, network: Unrolled) -> "Original":
        ports = network.layout.ports
        return cls(Runtime(model, [ports.output, *ports.feedback.values()]), network)

    def run(self, samples: Array) -> Array:
        """(samples, outputs) from a reset, with NaN for the samples that it gives no result for."""
        results = np.full((len(samples), self.network.rows.shape[1]), np.nan)
        for stop, output in self.network.layout.calls(samples, self.runtime, _FILLER):
            rows = self.network.axes.rows(output)
            if len(rows) > stop or rows.shape[1] != results.shape[1]:
                raise RefusedError("the number of its outputs changes with the length of the sequence")
            results[stop - len(rows) : stop] = np.where(np.isnan(rows), np.inf, rows)
        return results
