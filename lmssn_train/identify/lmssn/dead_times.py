"""Correct the dead times that linear models suggested, with a model that knows the nonlinearity."""

from dataclasses import replace
from itertools import product

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.data.section import Section
from lmssn_train.identify.job import Delays
from lmssn_train.identify.lmssn.committee import Committee

_ITERATIONS = 3
_GAIN = 0.995  # the factor by which a change has to lower the errors
_MOST_CHANGE = 8  # samples


def corrected_delays(committee: Committee) -> Delays:
    """Move each input by one sample after the other, for as long as training and held-out errors both fall."""
    delays = np.array(committee.form.delays)

    def errors(shifts: Array) -> Array:
        return committee.errors_after(lambda record: _shifted(record, shifts), _ITERATIONS)

    shifts = np.zeros_like(delays)
    lowest = errors(shifts)
    for i, step in product(range(len(delays)), (-1, 1)):
        moved = shifts + step * (np.arange(len(delays)) == i)
        while 0 < step * moved[i] <= _MOST_CHANGE and 0 <= delays[i] + moved[i] <= limits.DELAY:
            lower = errors(moved)
            if (lower > _GAIN * lowest).any():
                break
            shifts, lowest = moved.copy(), lower
            moved[i] += step
    return tuple((delays + shifts).tolist())


def _shifted(record: Section, shifts: Array) -> Section:
    rows = (np.arange(len(record))[:, None] - shifts).clip(0, len(record) - 1)
    return replace(record, inputs=np.take_along_axis(record.inputs, rows, axis=0))
