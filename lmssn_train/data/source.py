"""What every file format is read into: named columns that yield channels on demand."""

import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import ConfigDict, PositiveFloat, PositiveInt, with_config

from lmssn_codegen.arrays import Array
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train.data import units

_help = partial(Help, topic="Reading data")
_COUNTED = re.compile(r"(.+)#([1-9][0-9]*)")


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    dt: Annotated[
        PositiveFloat | None, _help("Sample time in seconds: of data without a time column, or to resample to.", "S")
    ] = None
    time: Annotated[str | None, _help("The time column, or 'none'. By default it is found.", "COLUMN")] = None
    decimal: Annotated[str | None, _help("The decimal mark, . or , where a file leaves it open.", "MARK")] = None
    header_line: Annotated[
        PositiveInt | None, _help("The line with the column names, from 1, where it is not found.", "N")
    ] = None
    sheet: Annotated[str | None, _help("The sheet of a workbook.", "NAME")] = None
    fill_gaps: Annotated[bool, _help("Hold an input through a short gap; start a new record after a long one.")] = False
    valid: Annotated[
        Mapping[str, tuple[float | None, float | None]] | None,
        _help("Values outside are missing, and all inside are kept. Either end may be left out.", "SIGNAL=LOW:HIGH"),
    ] = None
    dbc: Annotated[
        Sequence[str | Path] | str | Path | None,
        _help("A database that decodes CAN frames in an MDF file.", "FILE"),
    ] = None

    @property
    def databases(self) -> list[Path]:
        return [Path(each) for each in ([self.dbc] if isinstance(self.dbc, str | Path) else self.dbc or ())]

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError("--decimal must be . or ,")
        for name, (low, high) in (self.valid or {}).items():
            if low is not None and high is not None and low > high:
                raise InputError(f"--valid {name}: the lower end is above the upper end")


@dataclass(frozen=True)
class Column:
    name: str
    unit: str = ""
    heading: str = ""  # as the file has it
    plain_name: str = ""  # if `name` has more to it, to tell the column from others
    aliases: tuple[str, ...] = ()  # select it too, if no column has such a name

    @classmethod
    def parse(cls, heading: str, unit: str = "", aliases: tuple[str, ...] = ()) -> "Column":
        """Split `nox [ppm]` or `nox (ppm)`. An index, as in `lambda[2]`, stays part of the name."""
        heading = " ".join(heading.split())
        if match := re.fullmatch(r"(.+?) ?(?:\[(.*)\]|\((.*)\))", heading):
            name, square, rounded = match.groups()
            index = square and square.isdigit() and " [" not in heading
            if not index and "]" not in (square or "") and (square is not None or units.looks_like_unit(rounded)):
                return cls(name, (square or rounded or "").strip(), heading, aliases=aliases)
        return cls(heading, units.unbracketed(unit), heading, aliases=aliases)


@dataclass(frozen=True)
class Channel:
    column: Column
    values: Array  # float64, NaN where a cell is empty or a sample invalid
    time: Array | None  # seconds; channels on one clock share the array
    where: Callable[[int], str]  # names a row for an error message
    invalid: Array | None = None  # true where the file itself marks a sample as not valid

    def rows(self, kept: Array | slice, time: Array | None) -> "Channel":
        """Some of the rows, with their times. They keep their names."""

        def where(row: int) -> str:
            return self.where(int(np.arange(len(self.values))[kept][row]))

        invalid = None if self.invalid is None else self.invalid[kept]
        return Channel(self.column, self.values[kept], time, where, invalid)


class Source(ABC):
    """An opened file or table. Without a header, its columns are named by their numbers, from 1."""

    label: str
    columns: Sequence[Column]
    has_header = True
    advice = ""  # ends the message for a column that is not found
    skipped = 0  # lines between the rows, such as markers, that the last reading passed over

    @property
    def has_rows(self) -> bool:
        """Whether all channels come in common rows, on one clock."""
        return False

    @abstractmethod
    def channels(self, indices: Sequence[int]) -> list[Channel]:
        """Read some columns and nothing else."""

    def numeric(self) -> list[int]:
        """The columns that can be signals."""
        return list(range(len(self.columns)))

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def matches(self, wanted: str) -> list[int]:
        """The columns that a name selects, by the strictest rule that selects any. `speed#2` is the second `speed`."""
        loose, parsed = fold(wanted), Column.parse(wanted)
        if alike := self._by_name.get(loose):
            return [i for i in alike if wanted in (self.columns[i].name, self.columns[i].heading)] or alike
        namesakes = self._by_name.get(fold(parsed.name), [])
        if in_unit := [i for i in namesakes if units.same(self.columns[i].unit, parsed.unit)]:
            return in_unit
        if loose.isdecimal():
            return [int(loose) - 1] if 1 <= int(loose) <= len(self.columns) else []
        if counted := _COUNTED.fullmatch(wanted):
            return self.matches(counted[1])[int(counted[2]) - 1 : int(counted[2])]
        by_alias = [i for i, column in enumerate(self.columns) if loose in map(fold, column.aliases)]
        ends = f".{loose}", f"/{loose}"
        return by_alias or [i for i, column in enumerate(self.columns) if fold(column.name).endswith(ends)]

    @cached_property
    def _by_name(self) -> dict[str, list[int]]:
        found = defaultdict(list)
        for i, column in enumerate(self.columns):
            for name in {fold(column.name), fold(column.heading or column.name)}:
                found[name].append(i)
        return dict(found)

    def distinct(self, index: int) -> Column:
        """A column under a name that selects it alone, so that a model finds it again."""
        column = self.columns[index]
        namesakes = self.matches(column.name)
        if len(namesakes) < 2:
            return column
        if self.matches(column.heading) == [index]:
            return replace(column, name=column.heading, plain_name=column.name)
        return replace(column, name=f"{column.name}#{namesakes.index(index) + 1}", plain_name=column.name)

    def find(self, wanted: str, hint: str = "") -> int:
        found = self.matches(wanted)
        if len(found) > 1:
            listed = ", ".join(f"{i + 1} ({self.columns[i].heading or self.columns[i].name})" for i in found[:6])
            raise InputError(f"{self.label}: {wanted!r} matches the columns {listed}; choose one by its number")
        if found:
            return found[0]
        if not self.has_header:
            numbered = f"its {len(self.columns)} columns go by number"
            raise InputError(f"{self.label} has no header, so {numbered} and none is {wanted!r}{hint}")
        names = {fold(column.name): column.name for column in self.columns}
        near = difflib.get_close_matches(fold(wanted), names, n=1) or [n for n in names if fold(wanted) in n]
        listed = ", ".join([*names.values()][:12] + (["..."] if len(names) > 12 else []))
        advice = f"did you mean {names[near[0]]!r}?" if near else f"it has {listed}"
        raise InputError(f"{self.label} has no column {wanted!r}; {advice}{self.advice or hint}")


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
