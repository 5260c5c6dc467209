"""Networks from real exporters and from ONNX's own operator tests."""

import warnings
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper

import lmssn
from firmware import failures, interpreted
from lmssn import InputError
from test_cli import command

EXPORTED = Path(__file__).parent / "exported"
INPUTS = np.random.default_rng(0).normal(size=(20, 3)).astype("f4")


@pytest.mark.parametrize("path", sorted(EXPORTED.glob("[pk]*.onnx")), ids=lambda path: path.stem)
def test_exports_of_pytorch_and_keras_simulate_like_onnx_runtime(path):
    session = onnxruntime.InferenceSession(path)
    batch = INPUTS[:, None] if "time-first" in path.name else INPUTS[None]
    expected = session.run(None, {session.get_inputs()[0].name: batch})[0].reshape(-1, 2)
    for data in (None, INPUTS):
        outputs = lmssn.import_onnx(path, data).simulate(INPUTS).outputs
        np.testing.assert_allclose(outputs[-len(expected) :], expected, atol=1e-5)


def operator_cases():
    from onnx.backend.test.case import node
    from onnx.backend.test.case.node import gru, lstm, rnn  # noqa: F401  # importing them registers their cases

    return [case for case in node._NodeTestCases if case.model.graph.node[0].op_type in ("RNN", "LSTM", "GRU")]


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    CASES = operator_cases()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_the_operator_tests_of_onnx(tmp_path, case):
    graph, ((x, *constants), expected) = case.model.graph, case.data_sets[0]
    onnx.save(case.model, tmp_path / "open.onnx")
    with pytest.raises(InputError, match=r"node '\w+' \((RNN|LSTM|GRU)\): its weights are inputs"):
        lmssn.import_onnx(tmp_path / "open.onnx")

    fixed = onnx.load(tmp_path / "open.onnx")
    fixed.graph.initializer.extend(map(numpy_helper.from_array, constants, (each.name for each in graph.input[1:])))
    onnx.save(fixed, tmp_path / "fixed.onnx")
    if reason := next((word for word in ("peepholes", "reverse", "bidirectional") if word in case.name), None):
        with pytest.raises(InputError, match=reason):
            lmssn.import_onnx(tmp_path / "fixed.onnx")
        return
    model, batch_first = lmssn.import_onnx(tmp_path / "fixed.onnx"), "batchwise" in case.name
    last = [model.simulate(sequence).outputs[-1] for sequence in (x if batch_first else x.swapaxes(0, 1))]
    np.testing.assert_allclose(last, expected[-1].reshape(len(last), -1), atol=1e-5)


def graph_file(path, *after, before=(), **attributes):
    """A GRU on x (4 samples, batch 1, 3 features) that gives h, between other nodes."""
    random = np.random.default_rng(0)
    shapes = {"W": (1, 6, 3), "R": (1, 6, 2), "B": (1, 12), "h0": (1, 1, 2), "wide": (8, 1)}
    constants = [
        numpy_helper.from_array(random.normal(size=shape).astype("f4"), name) for name, shape in shapes.items()
    ]
    constants += [numpy_helper.from_array(np.array(v), n) for n, v in {"back": [3, 2, 1, 0], "flat": [1, 8]}.items()]
    source = before[-1].output[0] if before else "x"
    gru = helper.make_node("GRU", [source, "W", "R", "B", "", "h0"], ["h"], "cell", hidden_size=2, **attributes)
    nodes = [*before, gru, *after]
    x, y = (
        helper.make_tensor_value_info(n, TensorProto.FLOAT, s)
        for n, s in (("x", (4, 1, 3)), (nodes[-1].output[0], None))
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(
        helper.make_model(helper.make_graph(nodes, "g", [x], [y], constants), opset_imports=opsets, ir_version=8), path
    )
    return path


@pytest.mark.parametrize("reset_after", [0, 1])
def test_both_reset_variants_and_an_initial_state(tmp_path, reset_after):
    path = graph_file(tmp_path / "net.onnx", linear_before_reset=reset_after)
    expected = onnxruntime.InferenceSession(path).run(None, {"x": INPUTS[:4, None]})[0].reshape(4, 2)
    np.testing.assert_allclose(lmssn.import_onnx(path).simulate(INPUTS[:4]).outputs, expected, atol=1e-6)


def node(op, *inputs):
    return helper.make_node(op, inputs, [op.lower()], "culprit")


@pytest.mark.parametrize(
    ("after", "options", "message"),
    [
        ([], {"direction": "reverse"}, "'cell' .GRU.: its direction is reverse"),
        ([], {"clip": 1.0}, "'cell' .GRU.: its attribute clip"),
        ([], {"activations": ["HardSigmoid", "Tanh"]}, "'cell' .GRU.: its activations"),
        ([], {"before": [node("Gather", "x", "back")]}, "'cell' .GRU.: it does not get the samples in the order"),
        ([node("Gather", "h", "back")], {}, "'culprit' .Gather.: its result is neither"),
        ([node("ReduceMean", "h")], {}, "'culprit' .ReduceMean.: it is not one of"),
        ([node("Reshape", "h", "flat"), node("MatMul", "reshape", "wide")], {}, "'culprit' .MatMul.: it mixes samples"),
    ],
)
def test_what_cannot_run_step_by_step_is_refused_by_name(tmp_path, after, options, message):
    with pytest.raises(InputError, match=message):
        lmssn.import_onnx(graph_file(tmp_path / "net.onnx", *after, **options))


def test_other_files_are_refused_with_the_reason(tmp_path):
    (tmp_path / "cut.onnx").write_bytes((EXPORTED / "keras2_GRU.onnx").read_bytes()[:900])
    for path, message in [
        (tmp_path / "cut.onnx", "cannot read"),
        (EXPORTED / "refused_keras3_GRU.onnx", r"\(Loop\): a loop is not supported"),
        (EXPORTED / "refused_dynamo_RNN.onnx", "dynamo=False"),
    ]:
        with pytest.raises(InputError, match=message):
            lmssn.import_onnx(path)


def test_data_gives_the_ranges_that_integer_code_needs(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    network, inputs = (
        EXPORTED / "keras2_LSTM.onnx",
        np.random.default_rng(0).normal(size=(2000, 3)) + np.array([0, 1, -1]),
    )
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
