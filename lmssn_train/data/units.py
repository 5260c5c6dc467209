"""The units of a test bench, and the conversions between them.

A general unit library reads `1/min` as an angular rate, `Nm` as a yarn count and `C` as coulomb, so this is a table.
"""

import re
import unicodedata
from math import pi
from typing import NamedTuple

from lmssn_codegen.arrays import Array

# Per quantity: spellings, and the value of that unit in the quantity's first unit.
_QUANTITIES = {
    "time": {
        "s sec secs second seconds sek sekunde sekunden secondes secondi seg segundos сек 秒": 1,
        "ms msec millis millisecond milliseconds millisekunden мс": 1e-3,
        "us μs usec micros microseconds": 1e-6,
        "ns nanos nanoseconds": 1e-9,
        "min mins minute minutes minuten": 60,
        "h hr hrs hour hours stunden": 3600,
        "d day days": 86400,
    },
    "speed of rotation": {"rpm 1/min min-1 min^-1 U/min r/min rev/min": 1, "rad/s": 30 / pi, "1/s Hz": 60},
    "pressure": {"Pa": 1, "mPa": 1e-3, "hPa mbar": 100, "kPa": 1e3, "MPa": 1e6, "bar": 1e5, "psi": 6894.757293168},
    "temperature": {"K": 1, "°C degC C": 1, "°F degF": 5 / 9},
    "fraction": {"ppm": 1e-6, "ppb": 1e-9, "% percent pct": 1e-2},
    "mass flow": {"kg/s": 1, "g/s": 1e-3, "mg/s": 1e-6, "kg/h": 1 / 3600, "g/h": 1e-3 / 3600, "kg/min": 1 / 60},
    "torque": {"Nm N*m N·m N.m": 1, "mNm": 1e-3, "kNm": 1e3, "MNm": 1e6},
    "force": {"N": 1, "mN": 1e-3, "kN": 1e3, "MN": 1e6},
    "power": {"W": 1, "mW": 1e-3, "kW": 1e3, "MW": 1e6},
    "voltage": {"V": 1, "mV": 1e-3, "kV": 1e3, "MV": 1e6},
    "current": {"A": 1, "mA": 1e-3, "kA": 1e3},
    "length": {"m": 1, "mm": 1e-3, "cm": 1e-2, "um μm": 1e-6, "km": 1e3},
    "mass": {"kg": 1, "g": 1e-3, "mg": 1e-6},
    "speed": {"m/s": 1, "km/h": 1 / 3.6, "mph": 0.44704},
    "angle": {"deg °": 1, "rad": 180 / pi},
}
_ZERO = {"°C": 273.15, "°F": 459.67 * 5 / 9}


class _Unit(NamedTuple):
    quantity: str
    factor: float
    zero: float


_UNITS = {
    spelling: _Unit(quantity, factor, _ZERO.get(spellings.split()[0], 0.0))
    for quantity, members in _QUANTITIES.items()
    for spellings, factor in members.items()
    for spelling in spellings.split()
}
_NONE = ("", "-", "1")
_NEVER_MEGA = ("ms", "msec", "min", "mbar", "mm", "mph", "mol")


def unbracketed(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text


def _plain(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).replace(" ", "")


def _folded(unit: str) -> str:
    """Letter case is forgiven, except where it tells milli from mega."""
    return re.sub(r"[A-Za-z]+", lambda word: _folded_word(word[0]), _plain(unit))


def _folded_word(word: str) -> str:
    is_mega = word[0] == "M" and len(word) > 1 and word.lower() not in _NEVER_MEGA
    return "M" + word[1:].lower() if is_mega else word.lower()


_BY_FOLDED = {_folded(spelling): unit for spelling, unit in _UNITS.items() if len(spelling) > 1}


def _lookup(unit: str) -> _Unit | None:
    return _UNITS.get(_plain(unit)) or _BY_FOLDED.get(_folded(unit))


def is_known(unit: str) -> bool:
    return _lookup(unit) is not None


def looks_like_unit(text: str) -> bool:
    bracketed = unbracketed(text) != text.strip()
    return bracketed or text.strip() in _NONE or is_known(text) or bool(re.search("[/°%]", text))


def same(a: str, b: str) -> bool:
    return (_lookup(a) or _folded(a)) == (_lookup(b) or _folded(b)) or {a, b} <= set(_NONE)


def seconds_per(unit: str) -> float | None:
    known = _lookup(unit.lower())
    return known.factor if known and known.quantity == "time" else None


def convert(values: Array, source: str, target: str) -> Array | None:
    """None if the units are not known to measure the same thing."""
    old, new = _lookup(source), _lookup(target)
    if old is None or new is None or old.quantity != new.quantity:
        return None
    return (values * old.factor + old.zero - new.zero) / new.factor
