"""Generated inputs that exercise a program inside, on and far beyond its trained ranges."""

from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Program


def stimulus(program: Program, steps: int, *, hold: int = 25) -> Array:
    """Raw inputs (steps, inputs): noisy levels, each held for about `hold` steps, with extreme values strewn in."""
    random = np.random.default_rng(0)
    shape = steps, len(program.inputs)
    low, high = np.transpose([port.trained for port in program.inputs])
    level = np.cumsum(random.random(steps) < 1 / hold)
    reach = random.choice([0.1, 0.3, 0.5, 0.5, 0.8, 2.0], (steps + 1, 1))
    position = 0.5 + (reach * random.uniform(-1, 1, (steps + 1, shape[1])))[level] + random.normal(0, 0.01, shape)
    raw = program.encode(low + position * (high - low))
    edges = _edges(program, program.encode(np.array([low, high])))
    strewn = random.random(shape) < 0.02
    strewn[: steps // 4] = False  # so that a stretch of undisturbed running is checked as well
    return np.where(strewn, np.take_along_axis(edges, random.integers(len(edges), size=shape), axis=0), raw)


def _edges(program: Program, trained: Array) -> Array:
    """The ends of each trained range with their neighbours, and the extremes of the type."""
    if program.is_integer:
        info = np.iinfo(program.dtype)
        near = [np.clip(trained.astype(int) + step, info.min, info.max) for step in (-1, 0, 1)]
        extremes: list[Any] = [info.min, info.min, info.min + 1, info.max, 0]
    else:
        limits = np.finfo(program.dtype)
        near = [np.nextafter(trained, limits.min), trained, np.nextafter(trained, limits.max)]
        extremes = [np.nan, np.inf, -np.inf, limits.min, limits.max, -0.0]
    return np.vstack([*near, np.outer(extremes, np.ones(trained.shape[1], int))]).astype(program.dtype)
