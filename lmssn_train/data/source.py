"""What every file format is read into: named columns that yield channels on demand."""

import difflib
import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated

from pydantic import ConfigDict, PositiveFloat, PositiveInt, with_config

from lmssn_codegen.arrays import Array
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train.data import units

_help = partial(Help, topic="Reading data")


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


@dataclass(frozen=True)
class Column:
    name: str
    unit: str = ""
    heading: str = ""  # as the file has it

    @classmethod
    def parse(cls, heading: str, unit: str = "") -> "Column":
        """Split `nox [ppm]` or `nox (ppm)`. An index, as in `lambda[2]`, stays part of the name."""
        heading = " ".join(heading.split())
        if match := re.fullmatch(r"(.+?) ?(?:\[(.*)\]|\((.*)\))", heading):
            name, square, rounded = match.groups()
            index = square and square.isdigit() and " [" not in heading
            if not index and "]" not in (square or "") and (square is not None or units.looks_like_unit(rounded)):
                return cls(name, (square or rounded or "").strip(), heading)
        return cls(heading, units.unbracketed(unit), heading)


@dataclass(frozen=True)
class Channel:
    column: Column
    values: Array  # float64, NaN where missing
    time: Array | None  # seconds; channels on one clock share the array
    where: Callable[[int], str]  # names a row for an error message


class Source(ABC):
    """An opened file or table. Without a header, its columns are named by their numbers, from 1."""

    label: str
    columns: Sequence[Column]
    has_header = True
    has_rows = True  # whether all channels come in common rows

    @abstractmethod
    def channels(self, indices: Sequence[int]) -> list[Channel]:
        """Read some columns and nothing else."""

    def numeric(self) -> list[int]:
        """The columns that can be signals."""
        return list(range(len(self.columns)))

    def close(self) -> None:  # noqa: B027
        """Release the file."""

    def matches(self, wanted: str) -> list[int]:
        """The columns that a name selects, by the strictest rule that selects any."""
        loose, parsed = fold(wanted), Column.parse(wanted)
        rules: list[Callable[[Column], bool]] = [
            lambda column: wanted in (column.name, column.heading),
            lambda column: loose in (fold(column.name), fold(column.heading)),
            lambda column: fold(column.name) == fold(parsed.name) and units.same(column.unit, parsed.unit),
            lambda column: fold(column.name).endswith(f".{loose}") and not loose.isdigit(),
        ]
        for rule in rules:
            if found := [i for i, column in enumerate(self.columns) if rule(column)]:
                return found
        return [int(loose) - 1] if loose.isdecimal() and 1 <= int(loose) <= len(self.columns) else []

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
        listed = ", ".join(list(names.values())[:12]) + ", ..." * (len(names) > 12)
        advice = f"did you mean {names[near[0]]!r}?" if near else f"it has {listed}"
        raise InputError(f"{self.label} has no column {wanted!r}; {advice}{hint}")


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())
