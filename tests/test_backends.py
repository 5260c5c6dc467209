"""Interpreter, C and ONNX give the same bits for every operation, and the lowering means the real arithmetic."""

from functools import partial

import numpy as np
import pytest

import firmware
from firmware import DTYPES, failures
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.errors import CheckError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.export.pipeline import export_program
from lmssn_codegen.ir.builder import Builder
from lmssn_codegen.ir.program import Node, Port, Program, Status, Tuning
from lmssn_codegen.lowering.intervals import prove
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.verification.verifier import verify_export

W = np.array([[0.5, -1.25, 2.0, 0.1], [-0.3, 0.7, 0.0, 1.5], [1.0, 1.0, -1.0, 0.25], [0.2, -0.6, 0.9, -2.0]])
SWAPPED = [1, 0, 3, 2]


def logistic(x):
    return 1 / (1 + np.exp(-x))


def apportioned(s):
    first = s[:, 0]
    return np.column_stack([(1 - first) * (1 - s[:, 1]), first * (1 - s[:, 2]), (1 - first) * s[:, 1], first * s[:, 2]])


# Each operation on four values from -4 to 4, for the builder and for NumPy.
OPERATIONS = {
    "affine": (lambda x: x.affine(W / 4, W[0], "a"), lambda x: x @ W.T / 4 + W[0]),
    "squares": (lambda x: x.squares(W / 4, W.T / 4, "s"), lambda x: np.sum((x[:, None] * W / 4 + W.T / 4) ** 2, 2)),
    "add": (lambda x: x + x[SWAPPED] + 0.3, lambda x: x + x[:, SWAPPED] + 0.3),
    "subtract": (lambda x: 1.5 - (x - x[0]), lambda x: 1.5 - (x - x[:, :1])),
    "multiply": (lambda x: x * x[SWAPPED] * -0.3, lambda x: x * x[:, SWAPPED] * -0.3),
    "divide": (lambda x: x / x[SWAPPED].clamp(1.0, 3.0), lambda x: x / x[:, SWAPPED].clip(1, 3)),
    "sqrt": (
        lambda x: (x * x + x[SWAPPED]).sqrt().clamp(0.5, 9.0),
        lambda x: np.sqrt((x * x + x[:, SWAPPED]).clip(0.25)),
    ),
    "absolute": (abs, np.abs),
    "clamp": (lambda x: x.clamp(-0.0, 2.5), lambda x: x.clip(0, 2.5)),
    "select": (lambda x: (x < x[SWAPPED]).select(x, x[SWAPPED]), lambda x: np.minimum(x, x[:, SWAPPED])),
    "sum": (lambda x: x * 0.5 + x.sum() * 0.25, lambda x: x / 2 + x.sum(axis=1, keepdims=True) / 4),
    "max": (lambda x: x - x.max(), lambda x: x - x.max(axis=1, keepdims=True)),
    "sigmoid": (lambda x: (x * 5.0).sigmoid(), lambda x: logistic(5 * x)),
    "tanh": (lambda x: (x * 3.0).tanh(), lambda x: np.tanh(3 * x)),
    "exp": (lambda x: (abs(x) * -5.0).exp(), lambda x: np.exp(-5 * np.abs(x))),
    "apportion": (lambda x: x[:3].sigmoid().apportion([(0, 1), (0, 2), (1, 3)]), lambda x: apportioned(logistic(x))),
}


def ports(prefix, count, reach):
    return [Port(f"{prefix}{i}", "", (-reach / 2, reach / 2), (-reach, reach)) for i in range(count)]


def guarded(builder):
    last = builder.past_inputs("last", "", np.zeros(4), range(4))
    invalid = builder.input.invalid()
    builder.flag(Status.INPUT_INVALID, invalid.any())
    return builder.update(last, invalid.select(last, builder.input)).clamp(-4.0, 4.0)


def program_with(*operations, reach=16):
    builder = Builder(ports("u", 4, 4))
    x = guarded(builder)
    y = builder.concatenate([operation(x) for operation in operations])
    return builder.finish(y, ports("y", len(y), reach), 0.01)


def random_program(seed):
    """A chain of operations with feedback through a state."""
    random, builder = np.random.default_rng(seed), Builder(ports("u", 4, 4))
    state = builder.state("x", "", random.uniform(-1, 1, 4), np.outer([-4, 4], np.ones(4)))
    values = [guarded(builder), state.clamp(-4.0, 4.0)]
    for name in random.choice(list(OPERATIONS), 8):
        a, b = (values[i] for i in random.integers(len(values), size=2))
        mixed = [a + b, a * b, a.affine(random.normal(0, 10 ** random.uniform(-3, 2), (4, 4)), W[1], "w")]
        values.append(OPERATIONS[name][0](mixed[random.integers(3)].clamp(-4.0, 4.0)))
    builder.flag(Status.STATE_RANGE, values[-2].outside(-1.0, 1.0))
    builder.update(state, values[-1] + values[-3])
    return builder.finish(values[-1] - values[-4], ports("y", 4, 8), None)


def exported(step, folder, dtype):
    inputs = np.random.default_rng(0).uniform(-4, 4, (200, 4))
    options = ExportOptions(dtype=dtype, tolerance=1e9)
    export_program(step, folder, options, model_hash="0", records=[inputs], generated=False)
    return firmware.program_of(folder)


def full_scale(program):
    """Every combination of the extreme inputs, then the extremes in alternation."""
    info = (np.iinfo if program.is_integer else np.finfo)(program.dtype)
    edges = np.array([info.min, info.min + 1, 0, info.max], program.dtype)
    grid = np.stack(np.meshgrid(*[edges] * 4), -1).reshape(-1, 4)
    return np.vstack([grid, np.tile(edges[[1, 3], None], (50, 4)), stimulus(program, 500)])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_operation_agrees_on_every_back_end_at_edge_values(tmp_path, dtype):
    exported(program_with(*(operation for operation, _ in OPERATIONS.values())), tmp_path, dtype)
    edges = [0.0, -0.0, 1e-30, -1e-30, 1.0, 2.5, 3.0, -4.0, 4.0, 1e30, -1e30, np.inf, -np.inf, np.nan]
    inputs = np.random.default_rng(0).choice(edges, (3000, 4))
    assert failures(verify_export(tmp_path, [("edges", inputs)], steps=2000)) == []


@pytest.mark.parametrize(("dtype", "error"), [("float32", 6e-6), ("float64", 1e-13), ("int16", 4e-3), ("int32", 3e-6)])
def test_every_operation_means_its_real_arithmetic(tmp_path, dtype, error):
    program = exported(program_with(*(operation for operation, _ in OPERATIONS.values())), tmp_path, dtype)
    inputs = np.round(np.random.default_rng(1).uniform(-4, 4, (2000, 4)) * 1024) / 1024
    outputs = program.decode(Interpreter(program).run(program.encode(inputs)).outputs)
    for i, (name, (_, exact)) in enumerate(OPERATIONS.items()):
        assert np.abs(outputs[:, 4 * i : 4 * i + 4] - exact(inputs)).max() < error, name


@pytest.mark.parametrize(
    ("dtype", "errors"),
    [
        ("float32", {"sigmoid": 4e-7, "tanh": 8e-7, "exp": 2e-6}),
        ("float64", {"sigmoid": 1e-14, "tanh": 1e-14, "exp": 1e-14}),
        ("int16", {"sigmoid": 3e-4, "tanh": 6e-4, "exp": 5e-4}),
        ("int32", {"sigmoid": 3e-7, "tanh": 6e-7, "exp": 2e-6}),
    ],
)
def test_functions_keep_the_errors_that_the_manual_states(tmp_path, dtype, errors):
    inputs = np.arange(-(2**14), 2**14).reshape(-1, 4) / 2**12
    for name, error in errors.items():
        exported(program_with(OPERATIONS[name][0], reach=1.5), tmp_path / name, dtype)
        assert np.abs(firmware.interpreted(tmp_path / name, inputs)[0] - OPERATIONS[name][1](inputs)).max() < error


@pytest.mark.parametrize("seed", range(12))
def test_random_programs_agree_on_every_back_end(tmp_path, seed):
    program = exported(random_program(seed), tmp_path, DTYPES[seed % 4])
    raw = full_scale(program)
    physical = raw * np.array([port.lsb for port in program.inputs])
    assert failures(verify_export(tmp_path, [("full scale", physical)], steps=500)) == []


@pytest.mark.parametrize("seed", range(100, 112))
def test_random_programs_are_clean_under_the_sanitizers(tmp_path, seed):
    sanitizers = [*firmware.tool("gcc"), *firmware.WARNINGS, "-fsanitize=undefined,address", "-fno-sanitize-recover"]
    program = exported(random_program(seed), tmp_path, ["int16", "int32", "int16", "float32"][seed % 4])
    firmware.assert_main_gives_reference_bits(tmp_path, full_scale(program), sanitizers)


def conditional_program():
    """Every third step updates a filter and a delay line. The old value of the filter is read after that."""
    builder = Builder(ports("u", 4, 4))
    x = guarded(builder)
    count = builder.state("count", "", [0.0], [[0.0], [3.0]], "whole")
    due = (count > 1.5).named("due")
    builder.update(count, due.select(0.0, count.clamp(0.0, 2.0) + 1.0))
    smooth, line = (builder.state(name, "", np.zeros(4), np.outer([-4, 4], np.ones(4))) for name in ("smooth", "line"))
    with builder.only_if(due):
        builder.begin("Filter")
        held = smooth.clamp(-4.0, 4.0)
        new = builder.update(smooth, held + (x - held) * 0.5)
        delayed = builder.update(line, builder.concatenate([line, new[0]])[1:])
    builder.begin("Output")
    return builder.finish(builder.concatenate([new, delayed[0], smooth[1]]), ports("y", 6, 8), None)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_part_under_a_condition_is_skipped_and_keeps_its_states(tmp_path, dtype):
    exported(conditional_program(), tmp_path, dtype)
    inputs = np.random.default_rng(0).uniform(-4, 4, (30, 4))
    smooth, line, expected = np.zeros(4), [0.0] * 4, []
    for k, u in enumerate(inputs):
        before = smooth
        if k % 3 == 2:
            smooth = (smooth + u) / 2
            line = [*line[1:], smooth[0]]
        expected.append([*smooth, line[0], before[1]])
    assert firmware.interpreted(tmp_path, inputs)[0] == pytest.approx(np.array(expected), abs=2e-3)
    assert "if (due) {" in (tmp_path / "model.c").read_text()
    assert failures(verify_export(tmp_path, [], steps=300)) == []


def test_a_value_does_not_outlive_its_condition():
    builder = Builder(ports("u", 4, 4))
    with builder.only_if(builder.input[0] > 0.0):
        inside = builder.input * 2.0
    with pytest.raises(ValueError, match="only under its condition"):
        inside.sum()


def test_an_operation_is_a_checked_name():
    with pytest.raises(ValueError, match="no operation 'plus'"):
        Node("plus", (0, 0), 1, "real")
    with pytest.raises(ValueError, match="add takes 2 operands"):
        Node("add", (0,), 1, "real")


def test_the_proof_covers_the_limits_of_a_tunable_constant():
    def program(limit):
        gain = Node("constant", (), 1, "int32", np.array([1]), "gain", tuning=Tuning("", np.array([[0], [limit]])))
        nodes = Node("input", (), 1, "int16"), gain, Node("multiply", (0, 1), 1, "int32")
        return Program(nodes, tuple(ports("u", 1, 1)), (), (), None, (), None)

    assert prove(program(2**16))[2].low == -(2**31)
    with pytest.raises(CheckError, match="stays within int32"):
        prove(program(2**16 + 1))


@pytest.mark.parametrize("compiler", ["arm-none-eabi-gcc", "arm-none-eabi-gcc -Os -fno-omit-frame-pointer", "zig cc"])
@pytest.mark.parametrize(("target", "dtype"), [("m4f", "float32"), ("m4f", "int16"), ("m0plus", "int16")])
def test_the_assembly_gives_the_same_bits_for_every_length_of_a_row(tmp_path, compiler, target, dtype):
    if compiler != "zig cc":
        firmware.tool("arm-none-eabi-gcc")
    random = np.random.default_rng(0)

    def mapped(x, columns):
        operands = (x * x[SWAPPED])[random.integers(4, size=columns)]
        weights, offsets = random.uniform(-0.1, 0.1, (2, 5, columns))
        return operands.affine(weights * 9, offsets[:, 0], "a").tanh() + operands.squares(weights / 9, offsets, "s")

    exported(program_with(*(partial(mapped, columns=n) for n in (4, 5, 8, 10, 15, 22))), tmp_path, dtype)
    assert failures(verify_export(tmp_path, [], target=f"cortex-{target}", cc=compiler, steps=40, onnx=False)) == []


def test_a_divisor_that_may_be_zero_counts_as_one_lsb(tmp_path):
    exported(program_with(lambda x: x / abs(x)), tmp_path, "int16")
    assert failures(verify_export(tmp_path, [("zeros", np.zeros((3, 4)))], steps=200)) == []


def test_the_proof_finds_an_overflow():
    nodes = Node("input", (), 1, "int32"), Node("multiply", (0, 0), 1, "int32", name="square", section="Powers")
    with pytest.raises(CheckError, match=r"'square' \(Powers\) stays within int32"):
        prove(Program(nodes, tuple(ports("u", 1, 1)), tuple(ports("y", 1, 1)), (), 1, (), None))
