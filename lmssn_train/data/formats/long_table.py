"""Tables with a row for each sample of each channel: its time, its name and its value."""

import re
from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.formats.cells import number, to_numbers
from lmssn_train.data.formats.table import Table
from lmssn_train.data.source import Channel, Column, Source, fold

_WIDEST = 12
_NAME = re.compile(
    r"(?:(?:signal|channel|kanal|parameter|variable|sensor|tag|metric|measurement)[ _]?)?name|pid|_?field|key|label|nom"
    r"|signal|channel|kanal|param(?:eter)?|variable|sensor|tag|metric|measurement|quantity|messgrösse|grösse"
)
_VALUE = re.compile(r"(?:\w*[ _])?(?:value|val|wert|messwert|reading|valeur|valore?)")
_UNIT = re.compile(r"units?|uom|einheit|unité|unidad")


def unstacked(table: Table) -> Source:
    """The channels of a long table. Any other table stays as it is."""
    if len(table.columns) > _WIDEST:
        return table
    headings = [fold(column.name) for column in table.columns]
    units = [i for i, heading in enumerate(headings) if _UNIT.fullmatch(heading)]
    texts = [i for i in range(len(headings)) if not (table.is_numeric(i) or i in units or i in table.clocks)]
    if not texts:
        return table
    named = [i for i in texts if _NAME.fullmatch(headings[i])]
    taking_turns = [i for i in texts if np.mean(_changes(table, i)) > 0.5]
    numbers = [i for i in range(len(headings)) if table.is_numeric(i) and i not in table.clocks]
    values = [i for i, heading in enumerate(headings) if _VALUE.fullmatch(heading)] or numbers
    names = [i for i in named or taking_turns if i not in values]
    if len(values) != 1 or not names:
        return table
    signs = bool(named), bool(_VALUE.fullmatch(headings[values[0]])), names[0] in taking_turns and len(numbers) == 1
    if sum(signs) < 2:
        return table
    return Long(table, names[0], values[0], next(iter(units), None))


def _changes(table: Table, index: int) -> list[bool]:
    """From row to row, for a column of a few texts that come again and again."""
    cells = [str(cell).strip() for cell in table.head(index)]
    if len(cells) < 4 or "" in cells or len(set(cells)) > len(cells) / 2:
        return [False]
    return [before != after for before, after in pairwise(cells)]


def _channel_names(cells: Array) -> tuple[Array, list[str]]:
    """Each row's channel, or -1, and the channels' names. Spaces and case do not count, but `T` is not `t`."""
    import pandas as pd

    codes, spellings = pd.factorize(cells)
    keys = [fold(text) if len(text.strip()) > 2 else text.strip() or None for text in map(str, spellings)]
    merged, _ = pd.factorize(np.array(keys, object))
    names = {code: str(spelling) for code, spelling in zip(merged[::-1], spellings[::-1], strict=True) if code >= 0}
    return np.append(merged, -1)[codes], [names[code] for code in sorted(names)]


class Long(Source):
    def __init__(self, table: Table, names: int, values: int, units: int | None) -> None:
        self.label = table.label
        self._table = table
        clock = table.clock_of(values)
        indices = [i for i in (names, values, units, clock) if i is not None]
        stored = dict(zip(indices, table.load(indices), strict=True))
        self.skipped = table.skipped
        self._values = stored[values]
        self._time = None if clock is None else table.times({clock: stored[clock]})[clock]
        if clock is not None and self._time is not None and not np.isfinite(self._time).all():
            raise InputError(f"{table.blame(clock)(int(np.isfinite(self._time).argmin()))}: the time is missing")
        self._codes, found = _channel_names(stored[names])
        if (self._codes < 0).any():
            raise InputError(f"{table.blame(names)(int(self._codes.argmin()))}: the channel's name is missing")
        limits.check(f"channels in {self.label}", len(found), limits.COLUMNS)
        self._first_rows = np.unique(self._codes, return_index=True)[1]
        stated = [""] * len(found) if units is None else [str(cell or "") for cell in stored[units][self._first_rows]]
        self.columns = [Column.parse(name, unit) for name, unit in zip(found, stated, strict=True)]

    def numeric(self) -> list[int]:
        return [
            i for i, row in enumerate(self._first_rows) if number(self._values[row], self._table.decimal) is not None
        ]

    def channels(self, indices: Sequence[int]) -> list[Channel]:
        return [self._channel(index) for index in indices]

    def _channel(self, index: int) -> Channel:
        rows = np.flatnonzero(self._codes == index)
        column = self.columns[index]

        def where(row: int) -> str:
            return self._table.where(int(rows[row]))

        values = to_numbers(self._values[rows], self._table.decimal, lambda row: f"{self.label}, {where(row)}")
        return Channel(column, values, None if self._time is None else self._time[rows], where, np.isnan(values))

    def close(self) -> None:
        self._table.close()
