"""Sigmoid and exp as piecewise polynomials, so that no libm decides a bit."""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial

from lmssn_codegen.arrays import Array


@dataclass(frozen=True)
class Grid:
    """Beyond +-reach both functions are constant within the precision."""

    reach: int
    step: float  # a power of two
    degree: int


COARSE = Grid(reach=11, step=0.25, degree=2)  # for 16 bits
FINE = Grid(reach=16, step=0.5, degree=4)  # for float32 and 32 bits
DOUBLE = Grid(reach=37, step=0.5, degree=11)


def domain(function: str, grid: Grid) -> tuple[float, float]:
    return -grid.reach, 0 if function == "exp" else grid.reach


@cache
def coefficients(function: str, grid: Grid, start: float) -> Array:
    """Row i holds, lowest power first, f(low + (i + t) * step) for t from `start` to `start + 1`."""
    low, high = domain(function, grid)

    def piece(t: Array, i: int) -> Array:
        x = low + (i + t) * grid.step
        return np.exp(x) if function == "exp" else 1 / (1 + np.exp(-x))

    rows = np.zeros((round((high - low) / grid.step) + 1, grid.degree + 1))
    for i, row in enumerate(rows):
        fit = Chebyshev.interpolate(piece, grid.degree, [start, start + 1], args=(i,))
        powers = fit.convert(kind=Polynomial).coef
        row[: len(powers)] = powers
    return rows
