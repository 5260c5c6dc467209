"""What a heading says about time."""

import re
from collections.abc import Iterable

from lmssn_train.data import units
from lmssn_train.data.source import Column, fold

_ONLY_TIME = re.compile(
    r"(?:t|time|times|time[ _]?stamps?|date[ _/]?time|zeit|zeitstempel|tout|(?:elapsed|rel|relative)[ _]time)"
    r"(?:(?:[ _/]+|[ _]in[ _])(\w+))?"
)
_TIME_WORD = re.compile(
    r"\w*(?:time|zeit|tijd|stamp|时间|時間|時刻|시간)\w*|temps|tiempo|tempo|tid|czas|čas|cas|aika|idő|timp|zaman|время|час"
    r"|waktu|hora|heure|ora|horodatage|date|datum|fecha|epoch|utc|elapsed|duration|dauer|durée|clock|ts|tm"
)
_NO_UNIT = re.compile(r"|-|.*(?:utc|iso|gmt|:|yy).*|abs\.?|rel\.?|absolute|relative")
_NUMBER = r"(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?)"
_SAMPLING = r"(?:sampl(?:e|ing)|scan|log(?:ging)?|acquisition|time|x|abtast|mess|zeit)[ _-]?"
_STEP_KEY = (
    rf"(?:{_SAMPLING})?(?:interval+|period|increment)|{_SAMPLING}(?:time|step|zeit|schritt)|delta[ _]?[xt]|dt|ts"
)
_RATE_KEY = rf"{_SAMPLING}(?:rate|freq(?:uency|uenz)?)|rate|fs"
_STATED = re.compile(
    rf"(?:^|[#%;,/\t]\s*)(?:(?P<step>{_STEP_KEY})|{_RATE_KEY})\s*(?:[\[(](?P<before>[\w/]+)[\])])?[\s:=]+{_NUMBER}"
    r"[ \t]*[\[(]?(?P<after>[a-zμ/]*)(?![\d:./-])"
)
_HERTZ = {"": 1, "hz": 1, "khz": 1e3, "s/s": 1, "sa/s": 1, "sps": 1, "ks/s": 1e3, "samples/s": 1}


def names_the_time(column: Column) -> bool:
    """A name that can mean nothing else. A capital T with no unit is a temperature or a torque."""
    name = column.name.rpartition(".")[2]
    match = _ONLY_TIME.fullmatch(fold(name))
    if match is None or (name[0] == "T" and fold(name)[:2] in ("t", "t_") and not column.unit):
        return False
    unit = column.unit or match[1] or ""
    return bool(units.seconds_per(unit) or _NO_UNIT.fullmatch(fold(unit)))


def suggests_time(column: Column, following: str) -> bool:
    """It is a clock if it also rises. `following` is the name of the next column, whose clock it may be."""
    if units.seconds_per(column.unit):
        return True
    if not (_NO_UNIT.fullmatch(fold(column.unit)) or fold(column.unit) == fold(following)):
        return False
    words = _words(column.name)
    if words[:1] == ["t"] or words[-1:] == ["t"]:
        return belongs_to(column, following) or fold(column.name).strip("t_. #").isdigit()
    is_unit = len(words) == 1 and len(words[0]) > 1 and words[0] != "min" and units.seconds_per(words[0])
    return bool(is_unit) or words == ["x", "value"] or any(map(_TIME_WORD.fullmatch, words))


def belongs_to(clock: Column, name: str) -> bool:
    """As `nox_time` does to `nox`."""
    return bool(_words(name)) and set(_words(name)) <= set(_words(clock.heading or clock.name))


def seconds_in(column: Column) -> float | None:
    """Its unit, or the one in its name, as in `Time_ms`. None if it states none."""
    words = _words(column.name)[-1:]
    return units.seconds_per(column.unit) or next(filter(None, map(units.seconds_per, words)), None)


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", fold(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def stated_step(lines: Iterable[str]) -> float | None:
    """The sample time in lines such as `Delta_X 0.1`, `Sample rate: 10 Hz` or `dt = 100 ms`."""
    for line in lines:
        match = _STATED.search(line.casefold().strip())
        if match is None or not (number := float(match[3].replace(",", "."))):
            continue
        unit = match["before"] or match["after"]
        if seconds := units.seconds_per(unit or ("s" if match["step"] else "")):
            return number * seconds
        if unit in _HERTZ:
            return 1 / (number * _HERTZ[unit])
    return None
