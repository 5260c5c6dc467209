"""Raw values of an MDF channel to physical ones, where its conversion maps some of them to texts."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array

_STATES = 16  # a channel without a unit that takes no more values is a switch, and its texts name its positions
_NO_VALUE = re.compile(
    rb"(?i).*(?:not.?avail|unavail|invalid|not.?valid|ung.+ltig|nicht.verf).*|\s*(?:sna|n/?a|error|fehler|fault)\s*"
)


@dataclass(frozen=True)
class _Entry:
    low: float
    high: float
    target: Any  # a text, or a conversion

    def covers(self, raw: Array) -> Array:
        """The upper end of a range counts only for integers."""
        if raw.dtype.kind == "f" and self.low < self.high:
            return (raw >= self.low) & (raw < self.high)
        return (raw >= self.low) & (raw <= self.high)


def unit_of(block: Any) -> str:
    """A channel's own unit overrides its conversion's, and that one those of the conversions within it."""
    conversion = block.conversion
    inner = (getattr(conversion, "referenced_blocks", None) or {}).values()
    stated = [block.unit, *(getattr(each, "unit", "") for each in (conversion, *inner))]
    return next((unit.strip() for unit in stated if unit and unit.strip()), "")


def physical(raw: Array, conversion: Any, *, has_unit: bool) -> tuple[Array, Array]:
    """The values, and which of them are codes that stand for no value."""
    entries = _entries(conversion)
    if not entries:
        values = raw if conversion is None else conversion.convert(raw, ignore_value2text_conversions=True)
        return np.array(values, float), np.zeros(len(raw), bool)
    default = conversion.referenced_blocks.get("default_addr")
    values = _by_default(raw, default)
    is_text = np.zeros(len(raw), bool)
    says_invalid = np.zeros(len(raw), bool)
    remaining = np.ones(len(raw), bool)
    for entry in entries:
        covered = remaining & entry.covers(raw)
        remaining &= ~covered
        if isinstance(entry.target, bytes):
            is_text |= covered
            says_invalid |= covered & bool(_NO_VALUE.fullmatch(entry.target.rstrip(b"\0")))
        elif entry.target is not None:
            values[covered], says_invalid[covered] = physical(raw[covered], entry.target, has_unit=has_unit)
    has_scale = any(hasattr(target, "convert") for target in (default, *(entry.target for entry in entries)))
    if isinstance(default, bytes) and not _formula(default) and (has_scale or default.strip(b"\0")):
        is_text |= remaining
        says_invalid |= remaining & bool(_NO_VALUE.fullmatch(default))
    is_switch = not has_unit and len(np.unique(raw)) <= _STATES
    if has_scale:
        is_switch = is_switch or (bool(is_text.all()) and not has_unit)
    elif not is_switch:  # a table of texts alone marks codes only if they lie beyond the other values
        numbers, named = raw[~is_text], raw[is_text]
        is_switch = not len(numbers) or any((named > numbers.min()) & (named < numbers.max()))
    return values, says_invalid if is_switch else says_invalid | is_text


def _by_default(raw: Array, default: Any) -> Array:
    if hasattr(default, "convert"):
        return physical(raw, default, has_unit=False)[0]
    factor, offset = (_formula(default) if isinstance(default, bytes) else None) or (1.0, 0.0)
    return factor * raw.astype(float) + offset


def _formula(default: bytes) -> tuple[float, float] | None:
    """MDF 3 has no conversion within a conversion. Tools write a linear one into the default text."""
    match = re.search(rb"([-+.\deE]+)\s*\*\s*\{X\}\s*([-+][-+.\deE ]+)?", default)
    return match and (float(match[1]), float((match[2] or b"0").replace(b" ", b"").replace(b"+-", b"-")))


def _entries(conversion: Any) -> list[_Entry]:
    """The table of a value-to-text or range-to-text conversion; none for any other."""
    if conversion is None:
        return []
    kind = conversion.conversion_type
    texts = conversion.referenced_blocks or {}
    if conversion.id == b"##CC" and kind == 7:
        values = [conversion[f"val_{i}"] for i in range(conversion.val_param_nr)]
        return [_Entry(value, value, texts[f"text_{i}"]) for i, value in enumerate(values)]
    if conversion.id != b"##CC" and kind == 11:
        values = [conversion[f"param_val_{i}"] for i in range(conversion.ref_param_nr)]
        return [_Entry(value, value, conversion[f"text_{i}"]) for i, value in enumerate(values)]
    if kind == (8 if conversion.id == b"##CC" else 12):
        count = conversion.ref_param_nr - 1
        return [_Entry(conversion[f"lower_{i}"], conversion[f"upper_{i}"], texts[f"text_{i}"]) for i in range(count)]
    return []
