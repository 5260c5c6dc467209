"""Records cut into sequences of one length, none of which crosses from one record to the next."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section


class Windows(NamedTuple):
    """Each is a burn-in that is not scored, and then `length` samples. Those of a record follow each other."""

    inputs: Array  # (windows, burn-in + length, inputs), float32
    outputs: Array
    weights: Array  # 0 in the burn-in and past the end of a record
    successor: Array  # the window that starts `length` samples later, or the number of windows if there is none

    @classmethod
    def of(cls, records: Sequence[Section], length: int, burn_in: int, first: int) -> "Windows":
        """`first` is the burn-in at the start of a record."""
        pieces, successor = list[list[Array]](), list[int]()
        for record in records:
            own_burn_in = min(first, len(record) // 4)
            for start in range(0, max(1, len(record) - burn_in), length):
                piece = record[start : start + burn_in + length]
                weights = piece.weights * (np.arange(len(piece)) >= (burn_in if start else own_burn_in))[:, None]
                rest = (0, burn_in + length - len(piece)), (0, 0)
                pieces.append([np.pad(piece.inputs, rest, "edge"), np.pad(piece.outputs, rest), np.pad(weights, rest)])
                successor.append(len(pieces))
            successor[-1] = -1
        inputs, outputs, weights = (np.array(each, np.float32) for each in zip(*pieces, strict=True))
        return cls(inputs, outputs, weights, np.array(successor) % (len(pieces) + 1))
