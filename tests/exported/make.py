"""Write the ONNX files beside this one with the real exporters. The weights are random.

python make.py pytorch    # needs torch and onnxscript; the files are from 2.13
python make.py keras3     # needs keras, tensorflow and tf2onnx; the files are from 3.16
python make.py keras2     # needs tf-keras, tensorflow and tf2onnx

recurrent_import.json is what lmssn 0.1.0 made of pytorch_GRU_1_last.onnx.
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
            y, _ = self.cell(torch.tanh(self.before(x)))
            return self.head(y[:, -1] if self.result == "last" else y) * 3 + 1

    torch.manual_seed(0)
    for cell, layers, result in (("RNN", 1, "time-first"), ("LSTM", 2, "sequence"), ("GRU", 1, "last")):
        file = io.BytesIO()
        axes = {"x": {0: "first", 1: "second"}}
        network = Network(cell, layers, result).eval()
        torch.onnx.export(network, torch.zeros(1, 1, 3), file, dynamo=False, input_names=["x"], dynamic_axes=axes)
        save(onnx.load_from_string(file.getvalue()), f"pytorch_{cell}_{layers}_{result}")
        program = torch.onnx.export(
            Network(cell, 2, "sequence").eval(), (torch.zeros(1, 20 if cell != "RNN" else 2, 3),)
        )
        save(program.model_proto, f"pytorch_dynamo_{cell}")


def keras3():
    import keras
    import numpy as np

    for cell in ("SimpleRNN", "GRU", "LSTM"):
        layers = [getattr(keras.layers, cell)(5, return_sequences=True), keras.layers.Dense(2)]
        model = keras.Sequential([keras.Input((None, 3)), *layers])
        model(np.zeros((1, 9, 3), "f4"))
        model.export(HERE / f"keras3_{cell}.onnx", format="onnx")


def keras2():
    import tensorflow as tf
    import tf2onnx
    import tf_keras as keras

    for cell in ("LSTM", "GRU"):
        cells = [getattr(keras.layers, cell)(units, return_sequences=True) for units in (5, 4)]
        model = keras.Sequential([keras.Input((None, 3)), *cells, keras.layers.Dense(6, "tanh"), keras.layers.Dense(2)])
        signature = [tf.TensorSpec((None, None, 3), name="x")]
        save(tf2onnx.convert.from_function(tf.function(model), signature)[0], f"keras2_{cell}")


{"pytorch": pytorch, "keras3": keras3, "keras2": keras2}[sys.argv[1]]()
