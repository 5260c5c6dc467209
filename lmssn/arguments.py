"""Keyword arguments to checked option objects."""

import os
from dataclasses import fields
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from lmssn_codegen.errors import InputError, first_problem

Options = TypeVar("Options")
PathLike = str | os.PathLike[str]


def checked(kind: type[Options], given: dict[str, Any]) -> Options:
    """None means the default."""
    try:
        return TypeAdapter(kind).validate_python({name: value for name, value in given.items() if value is not None})
    except ValidationError as error:
        raise InputError(first_problem(error)) from error


def taken(kind: type[Options], given: dict[str, Any]) -> Options:
    """Remove the options of one kind from `given`."""
    names = [field.name for field in fields(kind) if field.name in given]  # type: ignore[arg-type]
    return checked(kind, {name: given.pop(name) for name in names})
