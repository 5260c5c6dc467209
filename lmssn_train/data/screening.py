"""From a channel as the file has it to samples that can be trusted: one unit, rising time, and no status codes."""

from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data import units
from lmssn_train.data.notes import Notes, counted, places
from lmssn_train.data.source import Channel
from lmssn_train.data.wild import wild_values

Range = tuple[float | None, float | None]
_REPEATED_SHARE = 0.1  # of the stamps; with more, the clock is too coarse to tell when a row was logged


@dataclass(frozen=True, eq=False)
class Suspects:
    """The samples of a channel that are no measurement."""

    mask: Array
    description: str


def in_unit(channel: Channel, unit: str, notes: Notes) -> Channel:
    name, own = channel.column.name, channel.column.unit
    if not own or not unit or units.same(own, unit):
        return channel
    values = units.convert(channel.values, own, unit)
    if values is None:
        raise InputError(f"{notes.file}: column {name!r} is in {own}, which cannot be converted to {unit}")
    notes.remarks.append(f"converted {name} from {own} to {unit}")
    return replace(channel, values=values)


def suspects(channel: Channel, valid: Range | None) -> Suspects | None:
    """A range that the user gives replaces the search for wild values."""
    values, name = channel.values, channel.column.name
    if valid is not None:
        low, high = valid
        outside = (values < (-np.inf if low is None else low)) | (values > (np.inf if high is None else high))
        if not outside.any():
            return None
        count = counted(np.count_nonzero(outside), "value")
        return Suspects(outside, f"{count} of {name} outside --valid ({places(outside, channel.where)})")
    wild = wild_values(values)
    if wild is None:
        return None
    others = values[np.isfinite(values) & ~wild]
    levels = np.unique(values[wild])
    listed = ", ".join(f"{level:.10g}" if abs(level) < 1e10 else f"{level:g}" for level in levels[:3])
    description = (
        f"{counted(np.count_nonzero(wild), 'value')} of {name} far outside its range of {others.min():g} to "
        f"{others.max():g} ({listed}{', ...' if len(levels) > 3 else ''} in {places(wild, channel.where)}; "
        f"--valid {name}=LOW:HIGH sets the range)"
    )
    return Suspects(wild, description)


def without_suspects(
    channel: Channel, valid: Range | None, notes: Notes, *, keep_wild: bool
) -> tuple[Channel, Array | None]:
    """The channel with its suspect samples made invalid, and their mask.

    A run keeps wild inputs: what is wild depends on later values, so an ECU could not leave them out either.
    """
    if channel.invalid is not None and channel.invalid.any():
        notes.left_out.append(f"{counted(channel.invalid.sum(), 'invalid sample')} of {channel.column.name}")
    found = suspects(channel, valid)
    if found is None:
        return channel, None
    if keep_wild and valid is None:
        notes.remarks.append(f"the model gets, and is not scored on, {found.description}")
        return channel, found.mask
    notes.left_out.append(found.description)
    invalid = found.mask if channel.invalid is None else found.mask | channel.invalid
    return replace(channel, values=np.where(found.mask, np.nan, channel.values), invalid=invalid), found.mask


def empty_cells(channel: Channel) -> Array:
    """The rows that hold no sample of this channel, not even an invalid one."""
    empty = np.isnan(channel.values)
    return empty if channel.invalid is None else empty & ~channel.invalid


def rising(channel: Channel, rows: Array, notes: Notes) -> Array:
    """Of these rows, the last at each time stamp. Rows of other channels may lie between them in any order."""
    assert channel.time is not None
    time = channel.time[rows]
    steps = np.diff(time)
    repeated = np.count_nonzero(steps == 0)
    faulty = steps < 0 if repeated <= max(1, _REPEATED_SHARE * len(time)) else steps <= 0
    if faulty.any():
        first = int(faulty.argmax())
        fault = "runs backwards" if steps[first] < 0 else "stands still"
        raise InputError(
            f"{notes.file}, {channel.where(rows[first + 1])}: the time {fault} ({time[first]:.12g} s, then "
            f"{time[first + 1]:.12g} s); to ignore it, give --time none and --dt"
        )
    if not repeated:
        return rows
    dropped = np.zeros(len(channel.values), bool)
    dropped[rows[:-1][steps == 0]] = True
    note = f"{counted(repeated, 'row')} whose time stamp is repeated ({places(dropped, channel.where)})"
    if note not in notes.left_out:
        notes.left_out.append(note)
    return rows[~dropped[rows]]
