"""Outputs at rest, found as on a test bench: by holding the inputs. That works for an export too."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Status

_OUTSIDE = Status.INPUT_RANGE | Status.STATE_RANGE | Status.FAR_FROM_DATA | Status.FALLBACK | Status.NOT_ENABLED
_ROWS = 250_000  # in one run
_SWEEPS, _POINTS = 32, 17
_CANDIDATES, _PROBES = 256, 16  # points to start sweeps from, and those of them that show how long to hold
_STILL, _RIPPLE = 1e-4, 5e-3  # of an output's trained range


@dataclass(frozen=True)
class Trend:
    """How far an output goes each way along sweeps of one input inside the trained region, in the output's unit."""

    sweeps: int
    rise: float  # the largest, from any point of a sweep to a later one
    fall: float
    ripple: float  # a move that means nothing, since the output is rounded and not quite at rest


@dataclass(frozen=True, eq=False)
class Bench:
    run: Callable[[Array], tuple[Array, Array]]  # from inputs (samples, inputs) to outputs and status
    longest: int  # samples that surely bring it to rest
    trained: Array  # (2, inputs): the ends of the trained ranges
    usual: Array  # (samples, inputs) that occur in use
    spans: Array  # (outputs,): the widths of the trained ranges
    lsb: Array  # (outputs,); 0 in floating point

    def at_rest(self, points: Array) -> tuple[Array, Array]:
        """The outputs (points, outputs) for inputs (points, inputs), and whether each is inside the trained region."""
        batches = np.array_split(points, min(len(points), 1 + len(points) * self._hold // _ROWS))
        outputs, inside = [], []
        for batch in batches:
            held_outputs, held_inside = self._held(batch, self._hold)
            outputs.append(held_outputs[:, -1].copy())
            inside.append(held_inside[:, -1].copy())
        return np.concatenate(outputs), np.concatenate(inside)

    def trend(self, input: int, output: int) -> Trend:
        """Sweep one input across its range, from points all over the trained region. It is a scan, and no proof."""
        low, high = self.trained[:, input]
        rises, falls = [], []
        for anchor in self._anchors:
            points = np.tile(anchor, (_POINTS + 1, 1))
            points[:, input] = np.sort([anchor[input], *np.linspace(low, high, _POINTS)])
            outputs, inside = self.at_rest(points)
            values = outputs[inside, output]
            if len(values) > 1:
                rises.append(np.max(values - np.minimum.accumulate(values)))
                falls.append(np.max(np.maximum.accumulate(values) - values))
        ripple = _RIPPLE * self.spans[output] + self.lsb[output]
        return Trend(len(rises), float(max(rises, default=0)), float(max(falls, default=0)), float(ripple))

    def _held(self, points: Array, hold: int) -> tuple[Array, Array]:
        """The outputs (points, hold, outputs), and whether they are inside the trained region (points, hold)."""
        outputs, status = self.run(np.repeat(points, hold, axis=0))
        inside = status & np.uint32(_OUTSIDE) == 0
        return outputs.reshape(len(points), hold, -1), inside.reshape(len(points), hold)

    @cached_property
    def _candidates(self) -> Array:
        """Points on the way from usual inputs to random ones, and so up to the edges of the trained region."""
        random = np.random.default_rng(0)
        low, high = self.trained
        anywhere = random.uniform(low, high, size=(_CANDIDATES, len(low)))
        usual = random.choice(self.usual[np.isfinite(self.usual).all(axis=1)], _CANDIDATES).clip(low, high)
        return usual + random.uniform(-0.25, 1.5, size=(_CANDIDATES, 1)).clip(0, 1) * (anywhere - usual)

    @cached_property
    def _hold(self) -> int:
        """Half as long again as the slowest of some jumps takes."""
        outputs, inside = self._held(self._candidates[:_PROBES], self.longest)
        moving = (np.abs(outputs - outputs[:, -1:]) > _STILL * self.spans + self.lsb).any(axis=2)
        unsettled = np.flatnonzero((moving | (inside != inside[:, -1:])).any(axis=0))
        return min(self.longest, 8 + int(1.5 * unsettled.max(initial=0)))

    @cached_property
    def _anchors(self) -> Array:
        return self._candidates[self.at_rest(self._candidates)[1]][:_SWEEPS]
