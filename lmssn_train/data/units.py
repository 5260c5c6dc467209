"""The units of a test bench, and the conversions between them.

A general unit library reads `1/min` as an angular rate, `Nm` as a yarn count and `C` as coulomb, so this is a table.
"""

import re
import unicodedata
from math import pi

from lmssn_codegen.arrays import Array

# Per quantity: spellings, and the value of that unit in the quantity's first unit.
_QUANTITIES = {
    "time": {"s sec secs second seconds": 1, "ms msec": 1e-3, "us μs": 1e-6, "ns": 1e-9, "min": 60, "h hours": 3600}
    | {"d days": 86400},
    "speed of rotation": {"rpm 1/min min-1 min^-1 U/min r/min rev/min": 1, "rad/s": 30 / pi, "1/s Hz": 60},
    "pressure": {"Pa": 1, "hPa mbar": 100, "kPa": 1e3, "MPa": 1e6, "bar": 1e5, "psi": 6894.757293168},
    "temperature": {"K": 1, "°C degC C": 1, "°F degF": 5 / 9},
    "fraction": {"ppm": 1e-6, "ppb": 1e-9, "% percent pct": 1e-2},
    "mass flow": {"kg/s": 1, "g/s": 1e-3, "mg/s": 1e-6, "kg/h": 1 / 3600, "g/h": 1e-3 / 3600, "kg/min": 1 / 60},
    "torque": {"Nm N*m N·m N.m": 1, "kNm": 1e3},
    "force": {"N": 1, "kN": 1e3},
    "power": {"W": 1, "kW": 1e3},
    "voltage": {"V": 1, "mV": 1e-3, "kV": 1e3},
    "current": {"A": 1, "mA": 1e-3},
    "length": {"m": 1, "mm": 1e-3, "cm": 1e-2, "um μm": 1e-6, "km": 1e3},
    "mass": {"kg": 1, "g": 1e-3, "mg": 1e-6},
    "speed": {"m/s": 1, "km/h": 1 / 3.6, "mph": 0.44704},
    "angle": {"deg °": 1, "rad": 180 / pi},
}
_ZERO = {"°C": 273.15, "°F": 459.67 * 5 / 9}
_UNITS = {
    spelling: (quantity, factor, _ZERO.get(spellings.split()[0], 0.0))
    for quantity, members in _QUANTITIES.items()
    for spellings, factor in members.items()
    for spelling in spellings.split()
}
_NONE = ("", "-", "1")


def unbracketed(text: str) -> str:
    text = text.strip()
    return text[1:-1].strip() if text[:1] + text[-1:] in ("[]", "()") else text


def _plain(unit: str) -> str:
    return unicodedata.normalize("NFKC", unit).replace(" ", "")


def _lookup(unit: str) -> tuple[str, float, float] | None:
    """Letter case is forgiven, except in a leading m, which tells milli from mega."""
    unit = _plain(unit)
    forgiven = (known for spelling, known in _UNITS.items() if len(unit) > 1 and spelling.lower() == unit.lower())
    return _UNITS.get(unit) or (
        None if unit[:1] in "mM" and unit.lower() not in ("ms", "mbar", "min") else next(forgiven, None)
    )


def looks_like_unit(text: str) -> bool:
    bracketed = unbracketed(text) != text.strip()
    return bracketed or text.strip() in _NONE or bool(_lookup(text)) or bool(re.search("[/°%]", text))


def same(a: str, b: str) -> bool:
    return (_lookup(a) or _plain(a).lower()) == (_lookup(b) or _plain(b).lower()) or {a, b} <= set(_NONE)


def seconds_per(unit: str) -> float | None:
    known = _lookup(unit.lower())
    return known[1] if known and known[0] == "time" else None


def convert(values: Array, source: str, target: str) -> Array | None:
    """None if the units are not known to measure the same thing."""
    a, b = _lookup(source), _lookup(target)
    return (values * a[1] + a[2] - b[2]) / b[1] if a and b and a[0] == b[0] else None
