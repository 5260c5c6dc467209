"""The ONNX models of an export."""

import numpy as np
from onnx import ModelProto, helper

from lmssn_codegen.backends.onnx_graph import sequence_model, step_model
from lmssn_codegen.export.manifest import Compiled
from lmssn_codegen.ir.program import Program


def exact_models(compiled: Compiled, name: str) -> dict[str, bytes]:
    """They give the bits of the C."""
    models = {
        f"{name}.onnx": step_model(compiled.program, name),
        f"{name}_sequence.onnx": sequence_model(compiled.program, name),
    }
    for function, setter in compiled.setters.items():
        models[f"{name}_{function}.onnx"] = step_model(setter, f"{name}_{function}")
    return {file: model.SerializeToString() for file, model in models.items()}


def compact_models(real: Program, name: str) -> dict[str, bytes]:
    """In float32 and physical units whatever the export's format is, so the manifest does not describe them."""
    models = {
        f"{name}_compact.onnx": step_model(real, name),
        f"{name}_compact_sequence.onnx": sequence_model(real, name),
    }
    return {file: _self_contained(model, real).SerializeToString() for file, model in models.items()}


def _self_contained(model: ModelProto, real: Program) -> ModelProto:
    """The names and units of the signals are in its metadata already."""
    initial_state = real.initial_state.astype(np.float32)
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata["initial_state"] = str(initial_state.tolist())
    if real.dt is not None:
        metadata["sample_time"] = repr(real.dt)
    helper.set_model_props(model, metadata)
    return model
