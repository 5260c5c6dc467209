"""The encoder from a frame to its code, and the decoder back, stated once: JAX trains them, and ONNX runs them."""

from collections.abc import Mapping
from typing import Any, Protocol

import numpy as np

from lmssn_codegen.arrays import Array

Frames = Any  # (frames, rows, columns, channels)
Shape = tuple[int, int, int]  # of one frame
_CHANNELS, _DENSE = 16, 64
_COARSEST = 4  # cells along the longer side, to which the encoder halves a frame


class Operations(Protocol):
    def dense(self, x: Any, weights: Any) -> Any:
        """Of (frames, columns), by a matrix whose last column holds the offsets."""

    def convolve(self, x: Frames, weights: Any) -> Frames:
        """The same of each cell's 3 x 3 neighbours, which are zero outside the frame."""

    def tanh(self, x: Any) -> Any: ...
    def rearrange(self, x: Any, split: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]) -> Any:
        """Reshape each frame, reorder its axes and reshape it again."""

    def fit(self, x: Frames, rows: int, columns: int) -> Frames:
        """Cut it, or pad it with zeros, by so many rows and columns."""


def _grid(shape: Shape) -> tuple[int, int, int]:
    """How often a frame is halved, and its rows and columns after that."""
    levels = max(1, int(np.ceil(np.log2(max(shape[:2]) / _COARSEST))))
    return levels, -(-shape[0] >> levels), -(-shape[1] >> levels)


def encode(ops: Operations, weights: Mapping[str, Any], shape: Shape, x: Frames) -> Any:
    """Each level stacks blocks of 2 x 2 cells into channels, and convolves those."""
    (levels, rows, columns), channels = _grid(shape), shape[2]
    x = ops.fit(x, (rows << levels) - shape[0], (columns << levels) - shape[1])
    for level in reversed(range(levels)):
        height, width = rows << level, columns << level
        x = ops.rearrange(x, (height, 2, width, 2, channels), (0, 2, 1, 3, 4), (height, width, 4 * channels))
        x, channels = ops.tanh(ops.convolve(x, weights[f"down{level}"])), _CHANNELS
    flat = ops.rearrange(x, (rows * columns * _CHANNELS,), (0,), (rows * columns * _CHANNELS,))
    return ops.dense(ops.tanh(ops.dense(flat, weights["gather"])), weights["code"])


def decode(ops: Operations, weights: Mapping[str, Any], shape: Shape, codes: Any) -> Frames:
    """Each level convolves, and spreads the channels over blocks of 2 x 2 cells."""
    levels, rows, columns = _grid(shape)
    x = ops.dense(ops.tanh(ops.dense(codes, weights["spread"])), weights["coarse"])
    x = ops.rearrange(x, (rows * columns * _CHANNELS,), (0,), (rows, columns, _CHANNELS))
    for level in range(levels):
        height, width, channels = rows << level, columns << level, _CHANNELS if level + 1 < levels else shape[2]
        x = ops.convolve(ops.tanh(x), weights[f"up{level}"])
        x = ops.rearrange(x, (height, width, 2, 2, channels), (0, 2, 1, 3, 4), (2 * height, 2 * width, channels))
    return ops.fit(x, shape[0] - (rows << levels), shape[1] - (columns << levels))


def weight_shapes(shape: Shape, codes: int) -> dict[str, tuple[int, int]]:
    levels, rows, columns = _grid(shape)
    coarse = rows * columns * _CHANNELS
    sizes = {"gather": (_DENSE, coarse), "code": (codes, _DENSE), "spread": (_DENSE, codes), "coarse": (coarse, _DENSE)}
    for level in range(levels):
        channels = 4 * (_CHANNELS if level + 1 < levels else shape[2])
        sizes |= {f"down{level}": (_CHANNELS, 9 * channels), f"up{level}": (channels, 9 * _CHANNELS)}
    return {name: (outputs, inputs + 1) for name, (outputs, inputs) in sizes.items()}


def first_weights(shape: Shape, codes: int, random: np.random.Generator) -> dict[str, Array]:
    return {name: random.normal(0, 0.7 / np.sqrt(size[1]), size) for name, size in weight_shapes(shape, codes).items()}
