"""Networks from real exporters, from ONNX's own operator tests, and made at random."""

import json
import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import numpy_helper

import lmssn
from firmware import failures, interpreted
from lmssn import CheckError, InputError
from lmssn_train.importing.operators import OPERATORS
from onnx_graphs import FUNCTIONS, Sketch, assert_equal_where_known, in_onnx_runtime, random_graph, tensor
from test_cli import command

EXPORTED = Path(__file__).parent / "exported"
INPUTS = np.random.default_rng(0).normal(size=(50, 3))
RECORD = np.random.default_rng(1).normal(size=(1000, 3))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "net.onnx"


def assert_imports(path, window=None, data=None, time_axis=0, **options):
    model = lmssn.import_onnx(path, data, **options)
    expected = in_onnx_runtime(path, INPUTS, window, time_axis)
    assert_equal_where_known(model.simulate(INPUTS).outputs, expected)
    return model


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("*.onnx")), ids=lambda path: path.stem)
def test_exports_of_pytorch_and_keras_simulate_like_onnx_runtime(path):
    time_axis = 0 if "time-first" in path.name else 1
    window = onnx.load(path).graph.input[0].type.tensor_type.shape.dim[time_axis].dim_value
    for data in (None, RECORD):
        assert assert_imports(path, window, data, time_axis).dynamics.span == window


@pytest.mark.parametrize("cell", ["RNN", "LSTM"])
def test_a_sequence_of_fixed_length_starts_as_in_onnx_runtime_also_as_a_stream(cell):
    session = onnxruntime.InferenceSession(EXPORTED / f"pytorch_dynamo_{cell}.onnx")
    inputs = INPUTS[: session.get_inputs()[0].shape[1]]
    expected = session.run(None, {"x": inputs[None].astype("f4")})[0][0]
    for stream in (False, True):
        model = lmssn.import_onnx(EXPORTED / f"pytorch_dynamo_{cell}.onnx", stream=stream)
        assert_equal_where_known(model.simulate(inputs).outputs, expected)
    assert model.order == {"RNN": 10, "LSTM": 20}[cell]


def operator_cases():
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import gru, lstm, rnn  # noqa: F401  # importing them registers their cases

    return [case for case in node._NodeTestCases if case.model.graph.node[0].op_type in ("RNN", "LSTM", "GRU")]


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = operator_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_operator_tests_of_onnx(path, case):
    (x, *constants), expected = case.data_sets[0]
    onnx.save(case.model, path)
    with pytest.raises(InputError, match=r"node '\w+' \((RNN|LSTM|GRU)\): its weights are inputs"):
        lmssn.import_onnx(path)

    fixed = onnx.load(path)
    names = [each.name for each in fixed.graph.input[1:]]
    fixed.graph.initializer.extend(map(numpy_helper.from_array, constants, names))
    position = [each.name for each in fixed.graph.output].index("Y_h")
    del fixed.graph.output[:position]
    onnx.save(fixed, path)
    model = lmssn.import_onnx(path)
    sequences, states = (each if "batchwise" in case.name else each.swapaxes(0, 1) for each in (x, expected[position]))
    last = [model.simulate(sequence).outputs[-1] for sequence in sequences]
    np.testing.assert_allclose(last, states.reshape(len(last), -1), atol=1e-5)


@pytest.mark.parametrize("seed", range(40))
def test_a_random_graph_gives_equal_results_or_a_refusal(path, seed):
    window, must_import = random_graph(path, seed)
    try:
        assert_imports(path, window, RECORD if seed % 4 == 0 else None)
    except InputError:
        assert not must_import


def test_every_function_over_a_wide_range(path):
    sketch = Sketch()
    wide = sketch.node("Mul", "x", [0.1, 1.0, 4.0])
    results = [sketch.node(op, wide) for op in FUNCTIONS]
    results += [sketch.node("Gelu", wide, approximate="tanh"), sketch.node("Pow", wide, 3.0)]
    results += [sketch.node("Div", "x", sketch.node("Sub", -0.5, results[0])), sketch.node("Sqrt", results[0])]
    results += [sketch.node("Where", sketch.node("Greater", "x", 0.2), wide, -1.0), sketch.node("Clip", wide, -1.0)]
    assert_imports(sketch.save(path, sketch.node("Concat", *results, axis=2)))


def test_a_cell_with_its_states_as_inputs_and_outputs(path):
    sketch = Sketch(length=1)
    sketch.inputs += [tensor("h0", (1, 1, 4)), tensor("c0", (1, 1, 4))]
    weights = [sketch.constant(sketch.weights(1, 16, width)) for width in (3, 4)]
    _, h, c = sketch.node("LSTM", "x", *weights, "", "", "h0", "c0", results=3, hidden_size=4)
    y = sketch.dense(h, 4, 1)
    sketch.nodes += [onnx.helper.make_node("Identity", [old], [new]) for old, new in ((c, "cn"), (h, "hn"))]
    session = onnxruntime.InferenceSession(sketch.save(path, y, "cn", "hn"))  # not in the order of the inputs
    h = c = np.zeros((1, 1, 4), "f4")
    expected = []
    for sample in INPUTS.astype("f4"):
        y, c, h = session.run(None, {"x": sample[None, None], "h0": h, "c0": c})
        expected.append(y[0, 0])
    assert_equal_where_known(lmssn.import_onnx(path).simulate(INPUTS).outputs, np.array(expected))


def test_a_second_input_is_a_signal_and_not_a_state_of_zeros(path):
    sketch = Sketch(n_inputs=2)
    sketch.inputs.append(tensor("more", ("time", 1, 1)))
    sketch.save(path, sketch.recurrent("GRU", sketch.node("Concat", "x", "more", axis=2), 3, 2))
    x, more = np.split(INPUTS[:, None].astype("f4"), [2], axis=2)
    expected = onnxruntime.InferenceSession(path).run(None, {"x": x, "more": more})[0][:, 0]
    assert_equal_where_known(lmssn.import_onnx(path).simulate(INPUTS).outputs, expected)


def test_a_cell_of_single_operators_gets_the_form_of_a_gru_node(path):
    sketch = Sketch()
    sketch.save(path, sketch.dense(sketch.recurrent("GRU", "x", 3, 5, linear_before_reset=1), 5, 2))
    node, loop = (lmssn.import_onnx(each, RECORD).dynamics for each in (path, EXPORTED / "keras3_GRU.onnx"))
    assert sorted(each.op for each in loop.operations) == sorted(each.op for each in node.operations)
    assert loop.products == node.products == 3 * 5 * (3 + 5) + 2 * 5
    assert (np.abs(loop.limits) == 1).all()


@pytest.mark.parametrize("span", [5, 30])
def test_a_graph_that_cuts_its_own_window(path, span):
    sketch = Sketch()
    recent = sketch.node("Slice", "x", [-span], [2**40], [0])
    sketch.save(path, sketch.last(sketch.node("CumSum", sketch.recurrent("LSTM", recent, 3, 2), 0)))
    assert assert_imports(path).dynamics.span == span


def test_a_recurrent_layer_behind_a_convolution_without_padding_starts_late(path):
    sketch = Sketch()
    sketch.save(path, sketch.recurrent("LSTM", sketch.convolution("x", 3, 4, 9, [0, 0]), 4, 2))
    expected = onnxruntime.InferenceSession(path).run(None, {"x": INPUTS[:, None].astype("f4")})[0][:, 0]
    assert_equal_where_known(lmssn.import_onnx(path).simulate(INPUTS).outputs[8:], expected)


def measurements(path, window, scale=1.0, offset=0.0):
    """What the network gives in ONNX Runtime, as a table."""
    table = pd.DataFrame(RECORD[:300], columns=["a", "b", "c"])
    table["y"] = in_onnx_runtime(path, RECORD[:300], window)[:, 0]
    return table * scale + offset


def lstm_file(path, length):
    sketch = Sketch(length=length)
    return sketch.save(path, sketch.dense(sketch.last(sketch.recurrent("LSTM", "x", 3, 4)), 4, 1))


@pytest.mark.parametrize(("window", "is_offered"), [(4, False), (15, True)])
def test_a_window_costs_that_many_steps_and_a_stream_is_offered_where_it_is_as_good(path, caplog, window, is_offered):
    table = measurements(lstm_file(path, window), window)
    found = lmssn.import_onnx(path, table, inputs="a,b,c", outputs="y").provenance["imported"]
    assert found["nrmse"]["y"] < 1e-5
    assert f"each window of {window} samples" in caplog.text
    assert ("--stream is as good" in caplog.text) == is_offered
    stream = lmssn.import_onnx(path, table, inputs="a,b,c", outputs="y", stream=True)
    assert stream.evaluate(table).nrmse["y"] == pytest.approx(found["stream"]["nrmse"]["y"], rel=1e-3)
    assert stream.dynamics.products == 4 * 4 * (3 + 4) + 4


def test_the_option_window_resets_a_network_of_open_length(path):
    model = lmssn.import_onnx(lstm_file(path, "time"), window=4)
    assert_equal_where_known(model.simulate(INPUTS).outputs, in_onnx_runtime(path, INPUTS, 4))
    with pytest.raises(InputError, match="takes 6 samples at a time"):
        lmssn.import_onnx(lstm_file(path, 6), window=4)


def test_a_network_exported_with_one_sample_has_a_memory_as_a_stream(path, caplog):
    assert_imports(lstm_file(path, 1), 1)
    assert "no memory" in caplog.text
    model = lmssn.import_onnx(path, stream=True)
    assert_equal_where_known(model.simulate(INPUTS).outputs, in_onnx_runtime(lstm_file(path, "time"), INPUTS))


def test_scalers_outside_the_graph(path, tmp_path):
    table = measurements(lstm_file(path, "time"), None, scale=[600, 30, 1, 200], offset=[1800, 50, 0, 400])
    with pytest.raises(CheckError, match=r"does not match the measured y.*--scale"):
        lmssn.import_onnx(path, table, inputs="a,b,c", outputs="y", out=tmp_path / "net.json")
    assert not (tmp_path / "net.json").exists()
    scale = {"a": (1800, 600), "b": (50, 30), "y": (400, 200)}
    for data in (table, None):
        model = lmssn.import_onnx(path, data, inputs="a,b,c", outputs="y", scale=scale)
        assert model.evaluate(table).nrmse["y"] < 1e-4
    for wrong, message in (({"d": (0, 1)}, "names 'd'"), ({"a": (0, 0)}, "must be positive")):
        with pytest.raises(InputError, match=message):
            lmssn.import_onnx(path, inputs="a,b,c", scale=wrong)


@pytest.mark.parametrize("form", ["dynamic", "QDQ", "QOperator"])
def test_a_quantised_network_is_imported_with_the_difference_stated(path, tmp_path, form):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        batches = iter([{"x": RECORD[:, None].astype("f4")}])

        def get_next(self):
            return next(self.batches, None)

    sketch = Sketch()
    hidden = sketch.node("Relu", sketch.dense(sketch.recurrent("LSTM", "x", 3, 4), 4, 4))
    real = sketch.save(tmp_path / "real.onnx", sketch.dense(hidden, 4, 1))
    if form == "dynamic":
        quantization.quantize_dynamic(real, path)
    else:
        types = {"activation_type": quantization.QuantType.QUInt8, "quant_format": quantization.QuantFormat[form]}
        quantization.quantize_static(real, path, Reader(), **types)
    model = lmssn.import_onnx(path, RECORD)
    difference = np.abs(model.simulate(INPUTS).outputs - in_onnx_runtime(path, INPUTS)).max()
    assert 1e-5 < difference < 2 * model.provenance["imported"]["quantisation"] < 0.05


@pytest.mark.parametrize(
    ("culprit", "message"),
    [
        (lambda s, h: s.recurrent("GRU", h, 2, 2, direction="reverse", name="it"), "'it' .GRU.*from the future"),
        (lambda s, h: s.node("ReduceMean", h, [0], name="it"), "'it' .ReduceMean. does not do the same at every"),
        (lambda s, h: s.node("Sin", h, name="it"), "'it' .Sin.: it is not supported"),
        (lambda s, h: s.node("Add", h, s.node("RandomNormal", shape=[2], name="it")), "'it' .* is random"),
        (lambda s, h: s.node("Expand", h, [10**6, 10**6, 1, 1, 2], name="it"), "'it' .* too large"),
        (lambda s, h: s.node("Slice", h, [0], [2**40], [0], [2]), "neither one row for each sample"),
    ],
)
def test_what_cannot_run_step_by_step_is_refused_with_the_cause(path, culprit, message):
    sketch = Sketch()
    with pytest.raises(InputError, match=message):
        lmssn.import_onnx(sketch.save(path, culprit(sketch, sketch.recurrent("GRU", "x", 3, 2))))


def test_the_proof_names_a_node_that_is_translated_wrongly(path, monkeypatch):
    monkeypatch.setitem(OPERATORS, "Softsign", lambda x: OPERATORS["Tanh"](x))
    sketch = Sketch(length=5)
    sketch.save(path, sketch.recurrent("GRU", sketch.node("Softsign", "x", name="it"), 3, 2))
    with pytest.raises(InputError, match=r"'it' .Softsign. does not compute here what it does in ONNX Runtime"):
        lmssn.import_onnx(path)


def test_a_damaged_onnx_file_is_refused(path):
    for size in (0, 900):
        path.write_bytes((EXPORTED / "keras2_GRU.onnx").read_bytes()[:size])
        with pytest.raises(InputError, match="cannot read"):
            lmssn.import_onnx(path)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("op", "__class__"),
        ("op", "add"),
        ("matrix", 99),
        ("matrix", None),
        ("operands", [[[99, 0, 1]]]),
        ("operands", [[[0, 0, 1]]]),
        ("operands", [[[0, -1, 10**9]]]),
        ("bound", -1),
    ],
)
def test_a_damaged_operation_in_a_model_file_is_refused(path, tmp_path, key, value):
    file = tmp_path / "net.json"
    lmssn.import_onnx(lstm_file(path, "time"), out=file)
    members = json.loads(file.read_text())
    members["stage"]["dynamics"]["operations"][0][key] = value
    file.write_text(json.dumps(members))
    with pytest.raises(InputError, match="damaged"):
        lmssn.load(file)


def test_a_model_file_of_the_earlier_importer_opens():
    model = lmssn.load(EXPORTED / "recurrent_import.json")
    expected = in_onnx_runtime(EXPORTED / "pytorch_GRU_1_last.onnx", INPUTS, time_axis=1)
    assert_equal_where_known(model.simulate(INPUTS).outputs, expected)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_window_with_a_layer_norm_and_a_deep_head_verifies(path, tmp_path, dtype):
    sketch = Sketch(length=3)
    y = sketch.node("LayerNormalization", sketch.last(sketch.recurrent("GRU", "x", 3, 8)), sketch.weights(8) + 1)
    for op in ("Relu", "LeakyRelu", "Elu", "Relu"):
        y = sketch.node(op, sketch.dense(y, 8, 8))
    model = lmssn.import_onnx(sketch.save(path, sketch.dense(y, 8, 1)), RECORD, out=tmp_path / "net.json")
    lmssn.export(tmp_path / "net.json", RECORD, out=tmp_path / "c", dtype=dtype)
    assert failures(lmssn.verify(tmp_path / "c", steps=300)) == []
    expected = model.simulate(RECORD).outputs
    assert np.std(interpreted(tmp_path / "c", RECORD)[0] - expected) < 5e-3 * expected.std()


def test_data_gives_the_ranges_that_integer_code_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network = EXPORTED / "keras2_LSTM.onnx"
    inputs = RECORD + np.array([0, 1, -1])
    assert "No trained range is known" in command(f"import {network} --out bare.json")
    lmssn.export("bare.json", out="bare")
    assert "No trained range is known" in Path("bare/bare.h").read_text()
    assert failures(lmssn.verify("bare", steps=500)) == []
    assert not interpreted(Path("bare"), inputs * 100)[1].any()
    assert "int16 needs it" in command("export bare.json --out c --dtype int16", status=2)

    pd.DataFrame(inputs, columns=["a [V]", "b", "c"]).to_csv("run.csv", index=False)
    info = command(f"import {network} run.csv --inputs a,b,c --outputs p,q --out net.json --json")
    assert [(each["name"], each["unit"]) for each in info["inputs"]] == [("a", "V"), ("b", ""), ("c", "")]
    command("export net.json run.csv --out c --dtype int16")
    assert command("verify c run.csv --steps 500 --json")["passed"]
    expected = lmssn.simulate("bare.json", inputs).outputs
    assert np.std(interpreted(Path("c"), inputs)[0] - expected) < 5e-3 * expected.std()
    assert interpreted(Path("c"), inputs * 3)[1].any()
