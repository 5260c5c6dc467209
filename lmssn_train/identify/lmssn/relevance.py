"""What each input is worth: how much the held-out error grows when the members have to do without it."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.identify.lmssn.committee import Committee

_ITERATIONS = 3  # that a member gets to make up for the loss
_NO_LOSS = 1.005  # of the held-out error
_LITTLE_LOSS = 1.03  # of the training error; an input may matter in the training part alone, as a rare switch does
_CLEAR_GAIN = 0.97  # of the held-out error; then what the training error loses was no learning


def relevance(committee: Committee) -> tuple[dict[int, float], tuple[int, ...]]:
    """Return the share by which the held-out error grows without each input, and the inputs that can go together.

    They go one by one, the least important first, so that of two that say the same one stays.
    """
    inputs = committee.members[0].trainer.data.some_inputs()
    moments = inputs.T @ inputs / len(inputs)

    def errors(lacking: Collection[int]) -> Array:
        guessing = _guessing(moments, lacking)
        return committee.errors_after(lambda record: replace(record, inputs=record.inputs @ guessing), _ITERATIONS)

    with_all = errors([])
    alone = [errors([i]) / with_all for i in range(len(moments))]
    unused: list[int] = []
    for i in sorted(range(len(alone)), key=lambda i: alone[i][1])[:-1]:
        if _is_harmless(*alone[i]) and (not unused or _is_harmless(*errors([*unused, i]) / with_all)):
            unused.append(i)
    return {i: float(held_out - 1) for i, (_, held_out) in enumerate(alone)}, tuple(sorted(unused))


def _is_harmless(training: float, held_out: float) -> bool:
    return held_out < _CLEAR_GAIN or (held_out < _NO_LOSS and training < _LITTLE_LOSS)


def _guessing(moments: Array, lacking: Collection[int]) -> Array:
    """The matrix that replaces some inputs by their best linear guess from the others."""
    known = [i for i in range(len(moments)) if i not in lacking]
    matrix = np.zeros(moments.shape)
    matrix[known] = np.linalg.lstsq(moments[np.ix_(known, known)], moments[known])[0]
    return matrix
