"""The trained region: the box around the inputs, with the corners cut off that the data never came near."""

from collections.abc import Sequence

import numpy as np

from lmssn_codegen.arrays import Array

_MOST_FACES = 12
_SAMPLES = 6000
_DIRECTIONS = 32
_OUTLIERS = 1e-3  # the share of the training samples that a face may cut off ...
_MARGIN = 0.03  # ... before it moves out by this share of the data's extent across it


def covered_rows(measured: Array) -> Array:
    """The rows that training learns from, given where each output was measured: (samples, outputs)."""
    return np.logical_or.reduce([_covered(column) for column in measured.T])


def _covered(measured: Array) -> Array:
    """The rows with a measurement, and those between two that follow each other at the usual spacing."""
    rows = np.flatnonzero(measured)
    if len(rows) < 2 or len(rows) == len(measured):
        return measured
    spacing = np.diff(rows)
    covered = measured.copy()
    covered[rows[0] : rows[-1]] |= np.repeat(spacing < 2 * np.median(spacing), spacing)
    return covered


def faces(records: Sequence[Array], used: Array | None = None) -> Array:
    """Rows f such that f @ u <= 1 holds for the standardised inputs u of the records. Only `used` inputs enter."""
    data = _thinned(records)
    n_inputs = data.shape[1]
    used = np.ones(n_inputs, bool) if used is None else used
    # The count does not depend on the data, so that a retrained model fits the code of an earlier one.
    count = 0 if n_inputs == 1 else min(max(n_inputs - 1, 4), _MOST_FACES)
    found = np.zeros((count, n_inputs))
    if np.count_nonzero(used) > 1:
        found[:, used] = _chosen_faces(data[:, used], count)
    return found


def _chosen_faces(data: Array, count: int) -> Array:
    """A face is chosen to cut off as many made-up points as it can: samples with one input taken from another."""
    random = np.random.default_rng(0)
    real = data[random.permutation(len(data))[:_SAMPLES]]
    made_up = real.copy()
    swapped = random.integers(data.shape[1], size=len(real))
    made_up[np.arange(len(real)), swapped] = real[random.permutation(len(real)), swapped]
    whitening = np.linalg.pinv(real.T @ real / len(real) + 1e-6 * np.eye(data.shape[1]))

    found = []
    useful = []
    for _ in range(count):
        outward = made_up @ whitening  # towards each point, in the data's own metric
        unusual = np.abs(np.sum(outward * made_up, axis=1)) + 1e-9
        directions = outward[random.choice(len(made_up), 3 * _DIRECTIONS, p=unusual / unusual.sum())]
        for step in (0.4, 0.2, 0.1, 0.05, 0):
            scaled = _touching(directions, real)
            cut_off = np.count_nonzero(scaled @ made_up.T > 1, axis=1)
            best = scaled[np.argsort(-cut_off, kind="stable")[:4]]
            nudges = random.normal(0, step / np.sqrt(data.shape[1]), (_DIRECTIONS // 4, *best.shape))
            directions = np.vstack([best, *(best + nudges * np.linalg.norm(best, axis=1, keepdims=True))])
        inside = made_up @ best[0] <= 1
        found.append(best[0])
        useful.append(np.count_nonzero(~inside) > _OUTLIERS * 2 * len(real))
        if inside.any():
            made_up = made_up[inside]
    # A face that cuts off nothing stands well back, so that data at an end of its range does not seem near it.
    return _touching(np.array(found), data).astype(float) * np.where(useful, 1, 0.5)[:, None]


def moved_out(faces: Array, records: Sequence[Array]) -> Array:
    """The same faces, each moved outwards as far as the standardised inputs of further records need."""
    return faces / np.maximum(_reach(faces, _thinned(records)), 1)[:, None]


def relation(face: Array, names: Sequence[str]) -> str:
    """What lies beyond a face, in words."""
    if not face.any():
        return "nothing"
    leading = [i for i in np.argsort(-np.abs(face), kind="stable")[:3] if abs(face[i]) >= 0.3 * np.abs(face).max()]
    return " with ".join(f"{'high' if face[i] > 0 else 'low'} {names[i]}" for i in leading)


def _thinned(records: Sequence[Array]) -> Array:
    step = 1 + sum(map(len, records)) // 200_000
    return np.vstack([record[::step] for record in records]).astype(np.float32)


def _touching(directions: Array, data: Array) -> Array:
    """Scale each direction so that 1 is just beyond the data."""
    return directions / _reach(directions, data)[:, None]


def _reach(directions: Array, data: Array) -> Array:
    projections = np.sort(directions.astype(np.float32) @ data.T, axis=1)
    outliers = int(_OUTLIERS * len(data))
    low = projections[:, outliers]
    high = projections[:, -1 - outliers]
    return np.maximum(high, 0) + _MARGIN * (high - low) + 1e-6
