"""ONNX's operators that compute. Each takes the node's inputs in order, and its attributes by name.

A comparison gives 1 for true and 0 for false.
"""

import itertools
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import TensorProto

from lmssn_codegen.arrays import Array
from lmssn_train.importing.cells import USUAL_ACTIVATIONS, recurrent
from lmssn_train.importing.functions import FUNCTIONS, clip, larger, power, quotient, smaller
from lmssn_train.importing.graph import RefusedError, Term, check_size, constant

Reduction = Callable[[Term], Term]  # over the last axis, which it drops


def _less(a: Term, b: Term) -> Term:
    return a.if_less(b, 1.0, 0.0)


def _cast(x: Term, to: int, **_: Any) -> Term:
    if to == TensorProto.BOOL:
        return _less(x.like(0.0), abs(x))
    if to not in (TensorProto.FLOAT, TensorProto.DOUBLE, TensorProto.FLOAT16):
        raise RefusedError("it turns a signal into whole numbers, which is not supported")
    return x


def _matmul(a: Term, b: Term) -> Term:
    if len(b.shape) == 1:
        return _matmul(a, b[:, None])[..., 0]
    if len(b.shape) == 2 and not b.array.imag.any():
        return a.affine(constant(b).T)
    if len(a.shape) == 1:
        return _matmul(a[None], b)[..., 0, :]
    if len(a.shape) == 2 and not a.array.imag.any():
        return _transposed(_transposed(b).affine(constant(a)))
    return _sum(a[..., None, :] * _transposed(b)[..., None, :, :])


def _transposed(x: Term) -> Term:
    return x.like(x.array.swapaxes(-1, -2))


def _gemm(a: Term, b: Term, c: Term | None = None, alpha: float = 1.0, beta: float = 1.0, **flags: int) -> Term:
    product = _matmul(_transposed(a) if flags.get("transA") else a, _transposed(b) if flags.get("transB") else b)
    if alpha != 1:
        product = product * alpha
    return product if c is None else product + (c if beta == 1 else c * beta)


def _folded(combine: Callable[[Term, Term], Term], x: Term) -> Term:
    return reduce(combine, (x[..., i] for i in range(x.shape[-1])))


def _sum(x: Term) -> Term:
    """Samples are added one after the other, as a step would add them."""
    if np.ptp(x.graph.times(x.array), axis=-1).any():
        return _folded(operator.add, x)
    return x.affine(np.ones((1, x.shape[-1])))[..., 0]


def _mean(x: Term) -> Term:
    return _sum(x) * (1 / x.shape[-1])


def _over(axes: Sequence[int], reduction: Reduction, x: Term) -> Term:
    """The reduced axes stay, with size 1."""
    reduced = sorted(axis % len(x.shape) for axis in axes)
    moved = np.moveaxis(x.array, reduced, range(-len(reduced), 0))
    result = reduction(x.like(moved.reshape(*moved.shape[: -len(reduced)], -1)))
    return x.like(np.expand_dims(result.array, reduced))


def _reduce(
    reduction: Reduction,
    x: Term,
    given: Term | None = None,
    axes: Sequence[int] = (),
    keepdims: int = 1,
    noop_with_empty_axes: int = 0,
) -> Term:
    chosen = tuple(axes if given is None else constant(given, "its axes").astype(int).ravel())
    if not chosen and noop_with_empty_axes:
        return x
    chosen = chosen or tuple(range(len(x.shape)))
    result = _over(chosen, reduction, x)
    return result if keepdims else x.like(result.array.squeeze(chosen))


def _cumulative_sum(x: Term, axis: Term, exclusive: int = 0, reverse: int = 0) -> Term:
    along = int(constant(axis, "its axis").item())
    order = slice(None, None, -1 if reverse else 1)
    parts = np.moveaxis(x.array, along, 0)[order]
    totals = [each.array for each in itertools.accumulate(map(x.like, parts), initial=x.like(np.zeros(parts[0].shape)))]
    return x.like(np.stack((totals[:-1] if exclusive else totals[1:])[order], along))


def _softmax(x: Term, axis: int = -1) -> Term:
    weights = (x - _over([axis], _maximum, x)).apply("exp")
    return weights / _over([axis], _sum, weights)


def _normalised(x: Term, axes: Sequence[int], epsilon: float) -> Term:
    return x / (_over(axes, _mean, x * x) + epsilon).apply("sqrt")


def _layer_norm(x: Term, gain: Term, offset: Term | None = None, axis: int = -1, **attributes: Any) -> Term:
    centred = x - _over(range(axis % len(x.shape), len(x.shape)), _mean, x)
    result = _rms_norm(centred, gain, axis, **attributes)
    return result if offset is None else result + offset


def _rms_norm(x: Term, gain: Term, axis: int = -1, epsilon: float = 1e-5, **_: Any) -> Term:
    return _normalised(x, range(axis % len(x.shape), len(x.shape)), epsilon) * gain


def _per_channel(values: Term, x: Term) -> Array:
    return constant(values).reshape(-1, *[1] * (len(x.shape) - 2))


def _batch_norm(x: Term, *tensors: Term, epsilon: float = 1e-5, training_mode: int = 0, **_: Any) -> Term:
    if training_mode:
        raise RefusedError("it is in training mode; export the network in evaluation mode")
    gain, offset, mean, variance = (_per_channel(each, x) for each in tensors)
    slope = gain / np.sqrt(variance + epsilon)
    return x * slope + (offset - mean * slope)


def _instance_norm(x: Term, gain: Term, offset: Term, epsilon: float = 1e-5) -> Term:
    axes = range(2, len(x.shape))
    return _normalised(x - _over(axes, _mean, x), axes, epsilon) * _per_channel(gain, x) + _per_channel(offset, x)


def _dropout(x: Term, _ratio: Term | None = None, training: Term | None = None, **_: Any) -> Term:
    if training is not None and constant(training, "its mode").any():
        raise RefusedError("it is in training mode; export the network in evaluation mode")
    return x


def _patches(x: Array, kernel: Sequence[int], attributes: dict[str, Any], padding: str = "constant") -> Array:
    """What a kernel covers at each position: from (batch, channels, *sizes) to (batch, *positions, channels, taps)."""
    ones = [1] * len(kernel)
    strides, dilations = (np.array(attributes.get(name, ones)) for name in ("strides", "dilations"))
    reach = (np.array(kernel) - 1) * dilations + 1
    pads = np.reshape(attributes.get("pads", [0] * 2 * len(kernel)), (2, -1))
    if attributes.get("auto_pad", "").startswith("SAME"):
        missing = np.maximum((np.array(x.shape[2:]) - 1) // strides * strides + reach - x.shape[2:], 0)
        halves = np.array([missing // 2, missing - missing // 2])
        pads = halves if attributes["auto_pad"] == "SAME_UPPER" else halves[::-1]
    check_size([*x.shape[:2], *(x.shape[2:] + pads.sum(axis=0)), *kernel])
    padded = np.pad(x, [(0, 0), (0, 0), *pads.T], padding)  # type: ignore[call-overload]
    views = sliding_window_view(padded, tuple(reach), tuple(range(2, x.ndim)))
    taken = views[tuple(slice(None, None, step) for step in (1, 1, *strides, *dilations))]
    return np.moveaxis(taken.reshape(*taken.shape[: x.ndim], -1), 1, -2)


def _convolution(x: Term, kernels: Term, offsets: Term | None = None, group: int = 1, **attributes: Any) -> Term:
    weights = constant(kernels)
    patches = _patches(x.array, weights.shape[2:], attributes)
    added = np.zeros(len(weights)) if offsets is None else constant(offsets)
    results = []
    for part, own, offset in zip(
        np.split(patches, group, -2), *(np.split(a, group) for a in (weights, added)), strict=True
    ):
        by_sample = part.swapaxes(-1, -2).reshape(*part.shape[:-2], -1)  # a sample's channels stay side by side
        results.append(x.like(by_sample).affine(np.moveaxis(own, 1, -1).reshape(len(own), -1), offset).array)
    return x.like(np.moveaxis(np.concatenate(results, axis=-1), -1, 1))


def _max_pool(x: Term, kernel_shape: Sequence[int], **attributes: Any) -> Term:
    maxima = _maximum(x.like(_patches(x.array, kernel_shape, attributes, "edge")))
    return x.like(np.moveaxis(maxima.array, -1, 1))


def _average_pool(x: Term, kernel_shape: Sequence[int], count_include_pad: int = 0, **attributes: Any) -> Term:
    counted = _patches(np.ones(x.shape), kernel_shape, attributes, "edge" if count_include_pad else "constant")
    means = _sum(x.like(_patches(x.array, kernel_shape, attributes))) * (1 / counted.sum(axis=-1))
    return x.like(np.moveaxis(means.array, -1, 1))


_maximum = partial(_folded, larger)

OPERATORS: dict[str, Callable[..., Term | list[Term]]] = {
    **FUNCTIONS,
    **{op: partial(recurrent, op) for op in USUAL_ACTIVATIONS},
    "Add": operator.add,
    "And": operator.mul,
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": lambda x, min=None, max=None: clip(x, min, max),
    "Conv": _convolution,
    "CumSum": _cumulative_sum,
    "Div": quotient,
    "Dropout": _dropout,
    "Equal": lambda a, b: a.if_less(b, 0.0, b.if_less(a, 0.0, 1.0)),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: _over(range(2, len(x.shape)), _mean, x),
    "GlobalMaxPool": lambda x: _over(range(2, len(x.shape)), _maximum, x),
    "Greater": lambda a, b: _less(b, a),
    "GreaterOrEqual": lambda a, b: a.if_less(b, 0.0, 1.0),
    "InstanceNormalization": _instance_norm,
    "LayerNormalization": _layer_norm,
    "Less": _less,
    "LessOrEqual": lambda a, b: b.if_less(a, 0.0, 1.0),
    "MatMul": _matmul,
    "Max": lambda *terms: reduce(larger, terms),
    "MaxPool": _max_pool,
    "Mean": lambda *terms: reduce(operator.add, terms) * (1 / len(terms)),
    "Min": lambda *terms: reduce(smaller, terms),
    "Mul": operator.mul,
    "Or": larger,
    "Pow": power,
    "PRelu": lambda x, slope: x.if_less(0.0, x * slope, x),
    "ReduceL2": partial(_reduce, lambda x: _sum(x * x).apply("sqrt")),
    "ReduceMax": partial(_reduce, _maximum),
    "ReduceMean": partial(_reduce, _mean),
    "ReduceMin": partial(_reduce, partial(_folded, smaller)),
    "ReduceSum": partial(_reduce, _sum),
    "ReduceSumSquare": partial(_reduce, lambda x: _sum(x * x)),
    "RMSNormalization": _rms_norm,
    "Softmax": _softmax,
    "Sub": operator.sub,
    "Sum": lambda *terms: reduce(operator.add, terms),
    "Where": lambda condition, then, otherwise: condition.if_less(0.5, otherwise, then),
}
