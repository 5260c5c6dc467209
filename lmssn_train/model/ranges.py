"""The ranges that a network's states take, and the limits that follow from them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.recurrent import Layer, Recurrent
from lmssn_train.model.identified import Stage

NO_BOUND = 1e9
_MARGIN = 0.5  # of its range, beyond which a state without a natural bound saturates
_TOLERANCE = 0.1  # and beyond which any is flagged: of so many states, one is always near the end of its range


def unbounded(layers: Sequence[Layer]) -> Recurrent:
    reach = np.where(np.concatenate([layer.bounded for layer in layers]), 1, NO_BOUND)
    return Recurrent(tuple(layers), np.outer([-1, 1], reach))


def staged(network: Recurrent, initial_state: Array, ends: Array, errors: tuple[float | None, float | None]) -> Stage:
    """`ends` (2, order) are the least and largest states seen, and `errors` those of training and validation."""
    ends = np.array([np.minimum(ends[0], initial_state), np.maximum(ends[1], initial_state)], float)
    spans = np.outer([-1, 1], np.maximum(np.ptp(ends, axis=0), 0.1))
    limits = np.where(network.limits[1] < NO_BOUND, network.limits, ends + _MARGIN * spans)
    return Stage(replace(network, limits=limits), initial_state, ends + _TOLERANCE * spans, *errors)
