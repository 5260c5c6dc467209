"""Printing for the command line. It loads nothing heavy until there is a result."""

import sys
from collections.abc import Mapping


def show(verb: str, result: object, arguments: Mapping[str, object], *, as_json: bool) -> None:
    from lmssn import summaries

    out = arguments.get("out")
    summary = summaries.of(verb, result, out)
    if as_json:
        _print_json(summary)
        return
    for line in summaries.lines(verb, summary):
        print(_printable(line))
    if out is not None and verb not in ("demo", "simulate"):
        print(_printable(f"Wrote {out}"))


def error(message: str, *, as_json: bool) -> None:
    print(f"error: {_printable(message)}", file=sys.stderr)
    if as_json:
        _print_json({"error": message})


def _print_json(value: object) -> None:
    from pydantic_core import to_json

    print(to_json(value, indent=1, inf_nan_mode="null").decode())


def _printable(line: str) -> str:
    """Names come from files, so they must not reach the terminal as control codes."""
    return "".join(character if character.isprintable() else "?" for character in line)
