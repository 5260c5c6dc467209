"""Cells to numbers and to seconds."""

import datetime
import math
import re
import warnings
from collections.abc import Callable, Iterable
from decimal import Decimal

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError

MISSING = ("", "-", "--", "---", "na", "n/a", "#n/a", "#nv", "nan", "-nan", "null", "none")
_SWITCH = {"true": 1.0, "false": 0.0, "wahr": 1.0, "falsch": 0.0}
_JUDGED = 500  # cells that tell the decimal mark, at the start and again spread over the rest
_EXPONENT = r"(?:[eE][-+]?[0-9]+)?"
_PLAIN = {
    mark: re.compile(rf"[-+]?(?:(?:[0-9]+\{mark}?[0-9]*|\{mark}[0-9]+){_EXPONENT}|(?i:inf|infinity))") for mark in ".,"
}
_GROUPED = {
    mark: re.compile(rf"[-+]?[1-9][0-9]{{0,2}}(?:[{other}' \u00a0\u202f\u2019][0-9]{{3}})+(?:\{mark}[0-9]*)?")
    for mark, other in (".,", ",.")
}


def number(cell: object, decimal: str) -> float | None:
    """NaN for a missing value, None for anything else that is no number."""
    if not isinstance(cell, str):
        if isinstance(cell, int | float | Decimal | np.number | np.bool_):
            return float(cell)
        return np.nan if cell is None else None
    text = cell.strip().replace("\u2212", "-")
    if _PLAIN[decimal].fullmatch(text):
        return float(text.replace(",", "."))
    if _GROUPED[decimal].fullmatch(text):
        return float(re.sub(rf"[^-0-9\{decimal}]", "", text).replace(",", "."))
    return np.nan if text.lower() in MISSING else _SWITCH.get(text.lower())


def is_number(cell: object) -> bool:
    """With either decimal mark. A missing value is none."""
    value = number(cell, ".")
    if value is None:
        value = number(cell, ",")
    return value is not None and not math.isnan(value)


def is_missing(cell: object) -> bool:
    return cell is None or str(cell).strip().lower() in MISSING


def decimal_mark(cells: Iterable[object], label: str) -> str:
    """The mark under which more cells are numbers."""
    texts = [cell for cell in cells if isinstance(cell, str) and ("," in cell or "." in cell)]
    if not any("," in text for text in texts):
        return "."
    texts = texts[:_JUDGED] + texts[_JUDGED :: len(texts) // _JUDGED + 1]
    point, comma = (sum(number(text, mark) is not None for text in texts) for mark in ".,")
    unclear = [text for text in texts if "," in text and is_number(text)]
    if point == comma and unclear:
        raise InputError(
            f"{label}: the comma in {unclear[0]!r} may mark decimals or thousands; say which with --decimal"
        )
    return "," if comma > point else "."


def to_numbers(stored: Array, decimal: str, blame: Callable[[int], str]) -> Array:
    if stored.dtype.kind in "biuf":
        return stored.astype(float, copy=False)
    values = [number(cell, decimal) for cell in stored] if stored.dtype.kind in "OU" else [None]
    if None in values:
        row = values.index(None)
        other = isinstance(stored[row], str) and is_number(stored[row])
        advice = f" with {decimal!r} as the decimal mark; --decimal sets that" if other else ""
        raise InputError(f"{blame(row)}: {str(stored[row])[:40]!r} is not a number{advice}")
    return np.array(values, float)


def to_times(stored: Array, decimal: str, blame: Callable[[int], str]) -> Array:
    """Numbers, dates, or times of day. Integers stay exact, for nanoseconds since 1970."""
    if stored.dtype.kind in "OU" and len(stored) and not is_number(stored[0]) and not is_missing(stored[0]):
        return _parse_times(stored)
    return stored if stored.dtype.kind in "mMiu" else to_numbers(stored, decimal, blame)


def _parse_times(stored: Array) -> Array:
    import pandas as pd

    texts = pd.Series([cell.isoformat() if isinstance(cell, datetime.date) else str(cell) for cell in stored])
    texts = texts.str.strip().str.replace(r"(?<=:\d\d),(?=\d)", ".", regex=True)
    if isinstance(stored[0], datetime.timedelta) or re.fullmatch(r"\d+:\d\d(:\d\d)?(\.\d*)?", texts[0]):
        hours = "00:" if re.fullmatch(r"\d+:\d\d\.\d*", texts[0]) else ""
        clock = pd.to_timedelta(hours + texts, errors="coerce").to_numpy()
        midnights = np.diff(clock, prepend=clock[0]) < -np.timedelta64(23, "h")
        return clock + np.cumsum(midnights) * np.timedelta64(24, "h")
    if re.match(r"\d{4}-", texts[0]):
        return pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.tz_localize(None).to_numpy()
    texts = texts.str.replace(r"(:\d\d:\d\d)(?![.\d])", r"\1.0", regex=True)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        orders = [pd.to_datetime(texts, dayfirst=day, errors="coerce", utc=True) for day in (True, False)]
    # Only differences matter. Where day and month can be swapped, one order makes midnight last a month.
    best = min(orders, key=lambda dates: (dates.isna().sum(), dates.diff().abs().max()))
    return best.dt.tz_localize(None).to_numpy()
