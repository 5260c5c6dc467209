"""What the fields of a dataclass of arguments declare: their types, defaults and help."""

import operator
import os
import textwrap
from collections.abc import Iterable
from dataclasses import MISSING, Field, dataclass, fields
from functools import cache, reduce
from inspect import Parameter
from pathlib import Path
from types import GenericAlias, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from lmssn_codegen.described import Help

_DATA = ("data", "validation", "subject", "against")  # these take paths among much else


@dataclass(frozen=True)
class Declared:
    parameter: Parameter  # its annotation is the plain type
    help: Help | None

    @property
    def positional(self) -> bool:
        return self.parameter.kind is not Parameter.KEYWORD_ONLY

    @property
    def required(self) -> bool:
        return self.parameter.default is Parameter.empty

    @property
    def form(self) -> Any:
        return main_type(self.parameter.annotation)

    @property
    def takes_paths(self) -> bool:
        return self.parameter.name in _DATA or _mentions_paths(self.parameter.annotation)

    @property
    def description(self) -> str:
        """The help, with the choices and the default."""
        sentences = [self.help.text] if self.help else []
        if get_origin(self.form) is Literal:
            sentences.append(f"One of {', '.join(get_args(self.form))}.")
        default = self.parameter.default
        if default and not self.required and not isinstance(default, bool):
            shown = ",".join(map(str, default)) if isinstance(default, tuple) else default
            sentences.append(f"By default {shown}.")
        return " ".join(sentences)


@cache
def declarations(kind: type[Any]) -> dict[str, Declared]:
    """By name: the positional arguments, the class's own options, then those of each base in turn."""
    hints = get_type_hints(kind, include_extras=True)
    names = [name for base in kind.__mro__ for name in vars(base).get("__annotations__", ())]
    accepted = [field for field in fields(kind) if field.init]
    accepted.sort(key=lambda field: (True, names.index(field.name)) if field.kw_only else (False, 0))
    return {field.name: _declared(field, hints[field.name]) for field in accepted}


def by_topic(declared: Iterable[Declared]) -> dict[str, list[Declared]]:
    """Those without a topic come first."""
    topics: dict[str, list[Declared]] = {"Arguments": [], "Options": []}
    for each in declared:
        if each.help:
            topic = "Arguments" if each.positional else each.help.topic or "Options"
            topics.setdefault(topic, []).append(each)
    return {topic: members for topic, members in topics.items() if members}


def documentation(declared: Iterable[Declared]) -> str:
    """The part of a docstring that lists the arguments."""
    paragraphs = []
    for topic, members in by_topic(declared).items():
        entries = [f"{each.parameter.name}: {each.description}" for each in members]
        lines = [textwrap.fill(entry, 100, initial_indent=" " * 4, subsequent_indent=" " * 8) for entry in entries]
        paragraphs.append("\n".join([f"{topic}:", *lines]))
    return "\n\n".join(paragraphs)


def main_type(annotation: Any) -> Any:
    """The first member of a union, which decides how the command line writes a value."""
    if get_origin(annotation) in (Union, UnionType):
        return next(member for member in get_args(annotation) if member is not NoneType)
    return annotation


def _mentions_paths(annotation: Any) -> bool:
    if annotation is Path or get_origin(annotation) is os.PathLike:
        return True
    return any(map(_mentions_paths, get_args(annotation)))


def _declared(field: Field[Any], hint: Any) -> Declared:
    default = field.default if field.default_factory is MISSING else field.default_factory()
    parameter = Parameter(
        field.name,
        Parameter.KEYWORD_ONLY if field.kw_only else Parameter.POSITIONAL_OR_KEYWORD,
        default=Parameter.empty if default is MISSING else default,
        annotation=_plain(hint),
    )
    helps = [note for note in getattr(hint, "__metadata__", ()) if isinstance(note, Help)]
    return Declared(parameter, helps[-1] if helps else None)


def _plain(hint: Any) -> Any:
    """A type without the help and the constraints in it."""
    origin, members = get_origin(hint), get_args(hint)
    if origin is Annotated:
        return _plain(members[0])
    if origin in (Union, UnionType):
        return reduce(operator.or_, map(_plain, members))
    if isinstance(hint, GenericAlias):
        return GenericAlias(origin, tuple(map(_plain, members)))
    return hint
