"""How the command line writes an argument. That follows from its type.

| Type | Written as |
|---|---|
| `bool` | A flag |
| `Mapping` | `NAME=VALUE`, repeated or with commas; `none` is the empty one |
| A pair | `LOW:HIGH`; an end that is left out is None |
| A list, a sequence, `tuple[X, ...]` | Repeated; numbers and choices also with commas |
| Any other | As it is |

An option that is no flag and whose `Help` has no metavar exists in Python and TOML only.
"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, get_args, get_origin

import click

from lmssn.declared import Declared, main_type
from lmssn_codegen.errors import InputError


def click_parameter(declared: Declared) -> click.Parameter | None:
    """Click requires none of them, since a job file may give any. `out` is always an option."""
    name, form = declared.parameter.name, declared.form
    if declared.help is None or not (declared.help.metavar or form is bool):
        return None
    if declared.positional and name != "out":
        metavar = f"{declared.help.metavar}..." if _repeats(form) else declared.help.metavar
        metavar = metavar if declared.required else f"[{metavar}]"
        return click.Argument([name], required=False, nargs=-1 if _repeats(form) else 1, metavar=metavar)
    flag = _spelled(name)
    if form is bool:
        flags = f"{flag}/--no-{flag[2:]}" if declared.parameter.default else flag
        return click.Option([flags, name], is_flag=True, default=None, help=declared.description)
    return click.Option([flag, name], multiple=_repeats(form), metavar=declared.help.metavar, help=declared.description)


def _spelled(name: str) -> str:
    return "--" + name.replace("_", "-")


def parsed(declared: Declared, written: Any) -> Any:
    """What the user wrote, in the shape of its type. Numbers stay text until the verb checks them."""
    form = declared.form
    if get_origin(form) is Mapping or get_origin(form) is dict:
        assignments = _assignments(declared.parameter.name, written)
        return {name: _value(get_args(form)[1], text) for name, text in assignments}
    if not _repeats(form):
        return _value(form, written)
    item = main_type(get_args(form)[0])
    if item in (int, float) or get_origin(item) is Literal:
        return [part.strip() for entry in written for part in entry.split(",")]
    return [_value(item, entry) for entry in written]


def _repeats(form: Any) -> bool:
    return get_origin(form) in (Mapping, dict, Sequence, list) or (get_origin(form) is tuple and ... in get_args(form))


def _value(annotation: Any, text: Any) -> Any:
    form = main_type(annotation)
    is_named_tuple = isinstance(form, type) and issubclass(form, tuple)
    if get_origin(form) is tuple or is_named_tuple:
        return [end.strip() or None for end in text.split(":")]
    return text


def _assignments(option: str, entries: Sequence[str]) -> list[tuple[str, str]]:
    """`--lsb a=1 --lsb b=2` or `--lsb a=1,b=2`."""
    if list(entries) == ["none"]:
        return []
    assignments = []
    for entry in entries:
        for assignment in entry.split(",") if entry.count("=") > 1 else [entry]:
            name, sign, value = assignment.rpartition("=")
            if not sign:
                raise InputError(f"{_spelled(option)} takes NAME=VALUE, not {assignment!r}")
            assignments.append((name.strip(), value))
    return assignments
