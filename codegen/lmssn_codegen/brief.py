"""A short repr for results, which hold long arrays and deep trees."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from os import PathLike
from typing import Any, ClassVar

_MOST_ITEMS = 6
_LONGEST_TEXT = 80


class Brief:
    """A base for dataclasses with `repr=False`. Arrays show their shape, and long collections their length."""

    SHOWN: ClassVar[tuple[str, ...]] = ()  # fields and properties; by default, all fields

    def __repr__(self) -> str:
        names = self.SHOWN or [field.name for field in fields(self)]  # type: ignore[arg-type]
        values = {name: getattr(self, name) for name in names}
        shown = ", ".join(f"{name}={_brief(value)}" for name, value in values.items() if value is not None)
        return f"{type(self).__name__}({shown})"


def _brief(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, str | PathLike):
        text = str(value)
        return repr(text if len(text) <= _LONGEST_TEXT else text[:_LONGEST_TEXT] + "...")
    if getattr(value, "shape", ()):
        return f"<array {value.shape}>"
    if isinstance(value, Mapping | list | tuple):
        return _collection(value)
    if is_dataclass(value) and not isinstance(value, Brief):
        return f"<{type(value).__name__}>"
    return str(value)


def _collection(values: Mapping[Any, Any] | list[Any] | tuple[Any, ...]) -> str:
    items = values.values() if isinstance(values, Mapping) else values
    if len(values) > _MOST_ITEMS or any(is_dataclass(item) for item in items):
        return "<1 item>" if len(values) == 1 else f"<{len(values)} items>"
    if isinstance(values, Mapping):
        return "{" + ", ".join(f"{key!r}: {_brief(item)}" for key, item in values.items()) + "}"
    return "[" + ", ".join(map(_brief, values)) + "]"
