"""Write the ONNX files beside this one with the real exporters. The weights are random.

python make.py pytorch    # needs torch and onnxscript; the files are from 2.13
python make.py keras      # needs tensorflow, tf-keras and tf2onnx
"""

import sys
from pathlib import Path

import onnx

HERE = Path(__file__).parent


def save(model, name):
    """Without the exporter's notes, which hold paths."""
    for node in model.graph.node:
        node.ClearField("metadata_props")
        node.ClearField("doc_string")
    onnx.save(model, HERE / f"{name}.onnx")


def pytorch():
    import io

    import torch
    from torch import nn

    class Network(nn.Module):
        def __init__(self, cell, layers, result):
            super().__init__()
            self.before, self.result = nn.Linear(3, 4), result
            self.cell = getattr(nn, cell)(4, 5, layers, batch_first=result != "time-first")
            self.head = nn.Sequential(nn.Linear(5, 6), nn.ReLU(), nn.Dropout(), nn.Linear(6, 2))

        def forward(self, x):
            y, last = self.cell(torch.tanh(self.before(x)))
            y = {"last": y[:, -1], "state": (last[0] if isinstance(last, tuple) else last)[-1]}.get(self.result, y)
            return self.head(y) * 3 + 1

    torch.manual_seed(0)
    for cell in ("RNN", "LSTM", "GRU"):
        for layers, result in ((1, "time-first"), (2, "sequence"), (1, "last"), (2, "state")):
            file, axes = io.BytesIO(), {"x": {0: "first", 1: "second"}}
            network = Network(cell, layers, result).eval()
            torch.onnx.export(network, torch.zeros(1, 1, 3), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
            save(onnx.load_from_string(file.getvalue()), f"pytorch_{cell}_{layers}_{result}")
        program = torch.onnx.export(
            Network(cell, 2, "sequence").eval(), (torch.zeros(1, 20 if cell != "RNN" else 2, 3),)
        )
        save(program.model_proto, f"{'refused' if cell == 'RNN' else 'pytorch'}_dynamo_{cell}")


def keras():
    import keras
    import tensorflow as tf
    import tf2onnx
    import tf_keras

    for library, cell, name in [
        (tf_keras, "LSTM", "keras2_LSTM"),
        (tf_keras, "GRU", "keras2_GRU"),
        (keras, "LSTM", "keras3_LSTM"),
        (keras, "GRU", "refused_keras3_GRU"),
    ]:
        cells = [getattr(library.layers, cell)(units, return_sequences=True) for units in (5, 4)]
        model = library.Sequential(
            [library.Input((None, 3)), *cells, library.layers.Dense(6, "tanh"), library.layers.Dense(2)]
        )
        signature = [tf.TensorSpec((None, None, 3), name="x")]
        save(tf2onnx.convert.from_function(tf.function(model), signature)[0], name)


{"pytorch": pytorch, "keras": keras}[sys.argv[1]]()
