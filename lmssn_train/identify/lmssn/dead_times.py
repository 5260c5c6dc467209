"""Correct the dead times that linear models suggested, with a model that knows the nonlinearity."""

from dataclasses import replace

import numpy as np

from lmssn_train import limits
from lmssn_train.data.section import Section
from lmssn_train.identify.job import Delays
from lmssn_train.identify.lmssn.committee import Committee

_ITERATIONS = 3
_GAIN = 0.995  # the factor by which a change has to lower the error
_MOST_CHANGE = 8  # samples


def corrected_delays(committee: Committee) -> Delays:
    """Move each input by one sample after the other, for as long as that lowers the training error."""

    delays, two = committee.form.delays, replace(committee, members=committee.members[:2])

    def error(shifts: list[int]) -> float:
        return two.errors_after(lambda record: _shifted(record, shifts), _ITERATIONS)[0]

    shifts = [0] * len(delays)
    lowest = error(shifts)
    for i, delay in enumerate(delays):
        for step in (-1, 1):
            while abs(shifts[i]) < _MOST_CHANGE and 0 <= delay + shifts[i] + step <= limits.DELAY:
                moved = [*shifts[:i], shifts[i] + step, *shifts[i + 1 :]]
                if (lower := error(moved)) > _GAIN * lowest:
                    break
                shifts, lowest = moved, lower
            if shifts[i]:
                break
    return tuple(delay + shift for delay, shift in zip(delays, shifts, strict=True))


def _shifted(record: Section, shifts: list[int]) -> Section:
    rows = (np.arange(len(record))[:, None] - shifts).clip(0, len(record) - 1)
    return replace(record, inputs=np.take_along_axis(record.inputs, rows, axis=0))
