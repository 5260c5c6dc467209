"""From where a model's states were in training to where they saturate, and where they are flagged."""

from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families import Dynamics
from lmssn_train.families.weighted import UNBOUNDED
from lmssn_train.model.identified import Stage

NO_BOUND = 1e9  # the limit of a state whose size is unknown
_MARGIN = 0.5
_TOLERANCE = 0.1  # of the many states of a network, one is always near the end of its range
_LEAST_SPAN = 0.1  # of a state of usual size, which is 1


def state_ranges(
    reached: Array, limits: Array, margin: float = _MARGIN, tolerance: float = _TOLERANCE, size: Array | float = 1.0
) -> tuple[Array, Array]:
    """Return the limits at which states saturate, and the range outside which they are flagged.

    `reached` are the least and largest states of runs under the present `limits`; all are (2, order). The results lie
    the shares `margin` and `tolerance` of that range beyond it. A limit that a run has touched stays, as moving it
    would change the model. `size` is the usual size of each state.
    """
    ends = reached.clip(*limits)
    spans = np.outer([-1, 1], np.maximum(np.ptp(ends, axis=0), _LEAST_SPAN * size))
    return np.where(ends == reached, ends + margin * spans, limits), ends + tolerance * spans


def staged(
    dynamics: Dynamics, initial_state: Array, reached: Array, errors: tuple[float | None, float | None]
) -> Stage:
    """Limit the states that have no bound of their own. `errors` are those of training and validation."""
    reached = np.array([np.minimum(reached[0], initial_state), np.maximum(reached[1], initial_state)], float)
    limits, state_range = state_ranges(reached, dynamics.limits)
    limits = np.where(np.abs(dynamics.limits) < UNBOUNDED, dynamics.limits, limits)
    return Stage(replace(dynamics, limits=limits), initial_state, state_range, *errors)
