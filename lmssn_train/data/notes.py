"""What the reader tells the user about one file."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lmssn_codegen.arrays import Array

_PLACES_NAMED = 3


@dataclass
class Notes:
    file: str
    remarks: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # each with its count; together they make one line

    def lines(self) -> tuple[str, ...]:
        remarks = [*self.remarks, f"left out {'; '.join(self.left_out)}"] if self.left_out else self.remarks
        return tuple(f"{self.file}: {remark}" for remark in dict.fromkeys(remarks))


def runs(mask: Array) -> Array:
    """The start and the stop (runs, 2) of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def places(mask: Array, where: Callable[[int], str]) -> str:
    """As in `lines 102 to 105, line 380`."""
    found = runs(mask)
    named = []
    for start, stop in found[:_PLACES_NAMED]:
        word, _, first = where(start).rpartition(" ")
        named.append(f"{word} {first}" if stop - start == 1 else f"{word}s {first} to {where(stop - 1).split()[-1]}")
    more = f" and {len(found) - _PLACES_NAMED} more places" if len(found) > _PLACES_NAMED else ""
    return ", ".join(named) + more


def counted(count: int | np.integer, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
