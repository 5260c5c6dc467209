"""Outputs at rest, found as on a test bench: by holding the inputs. It needs only a way to run, so exports have it too."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Status

_OUTSIDE = Status.INPUT_RANGE | Status.STATE_RANGE | Status.FAR_FROM_DATA | Status.FALLBACK | Status.NOT_ENABLED
_ROWS = 250_000  # in one run
_SWEEPS, _POINTS = 32, 17
_CANDIDATES = 128  # of each kind, to start sweeps from


@dataclass(frozen=True)
class Trend:
    """How far an output goes each way along sweeps of one input inside the trained region, in the output's unit."""

    sweeps: int
    rise: float  # the largest, from any point of a sweep to a later one
    fall: float


@dataclass(frozen=True, eq=False)
class Bench:
    run: Callable[[Array], tuple[Array, Array]]  # from inputs (samples, inputs) to outputs and status
    hold: int  # samples that it takes to come to rest
    trained: Array  # (2, inputs): the ends of the trained ranges
    usual: Array  # (samples, inputs) that occur in use

    def at_rest(self, points: Array) -> tuple[Array, Array]:
        """The outputs (points, outputs) for inputs (points, inputs), and whether each is inside the trained region."""
        batches = np.array_split(points, min(len(points), 1 + len(points) * self.hold // _ROWS))
        last = slice(self.hold - 1, None, self.hold)
        outputs, inside = [], []
        for batch in batches:
            values, status = self.run(np.repeat(batch, self.hold, axis=0))
            outputs.append(values[last].copy())
            inside.append(status[last] & np.uint32(_OUTSIDE) == 0)
        return np.concatenate(outputs), np.concatenate(inside)

    def trend(self, input: int, output: int) -> Trend:
        """Sweep one input across its range, from points all over the trained region. It is a scan, and no proof."""
        rises, falls = [], []
        for anchor in self._anchors():
            points = np.tile(anchor, (_POINTS + 1, 1))
            points[:, input] = np.sort([anchor[input], *np.linspace(*self.trained[:, input], _POINTS)])
            outputs, inside = self.at_rest(points)
            values = outputs[inside, output]
            if len(values) > 1:
                rises.append(np.max(values - np.minimum.accumulate(values)))
                falls.append(np.max(np.maximum.accumulate(values) - values))
        return Trend(len(rises), float(max(rises, default=0)), float(max(falls, default=0)))

    def _anchors(self) -> Array:
        """Random points of the box reach the corners of the region. With many inputs, only usual ones are inside it."""
        random = np.random.default_rng(0)
        anywhere = random.uniform(*self.trained, size=(_CANDIDATES, self.trained.shape[1]))
        usual = self.usual[np.isfinite(self.usual).all(axis=1)]
        candidates = random.permutation(np.vstack([anywhere, random.permutation(usual)[:_CANDIDATES]]))
        return candidates[self.at_rest(candidates)[1]][:_SWEEPS]
