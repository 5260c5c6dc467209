"""A TOML file of arguments: either those of one verb, or a job, which has a table for each of its verbs.

In a job, paths start from the file's folder, and a verb finds what an earlier one wrote without being told.
"""

import tomllib
from collections.abc import Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

from lmssn.declared import Declared
from lmssn.verbs import PYTHON_NAMES, SUMMARIES
from lmssn_codegen.errors import InputError
from lmssn_train.data.source import ReadOptions

_SHARED = ("map", "warmup", "require", *(field.name for field in fields(ReadOptions)))  # may stand above the tables
_PATHS_OR_COLUMNS = ("against",)
_WRITTEN_BY = {"model": ("fit", "import"), "folder": ("export",), "export": ("export",)}  # as their `out`


def arguments(path: Path, function: str, declared: Mapping[str, Declared]) -> dict[str, Any]:
    """What the file says for the verb with this name in Python."""
    settings = _with_python_names(read_toml(path))
    tables = {
        PYTHON_NAMES.get(verb, verb): _with_python_names(settings.pop(verb))
        for verb in SUMMARIES
        if isinstance(settings.get(verb), dict)
    }
    if not tables:
        return settings
    if misplaced := [name for name in settings if name not in _SHARED]:
        raise InputError(
            f"{path}: {misplaced[0]} is no verb, and no option that verbs share; put it in the table of its verb"
        )
    shared = {name: value for name, value in settings.items() if name in declared}
    given = _written_earlier(tables, declared) | shared | tables.get(function, {})
    paths = [name for name in given if name in declared and declared[name].takes_paths]
    return given | {name: _located(name, given[name], path.parent) for name in paths}


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error


def _with_python_names(table: dict[str, Any]) -> dict[str, Any]:
    return {name.replace("-", "_"): value for name, value in table.items()}


def _written_earlier(tables: Mapping[str, dict[str, Any]], declared: Mapping[str, Declared]) -> dict[str, Any]:
    found = {}
    for name, writers in _WRITTEN_BY.items():
        written = [tables.get(PYTHON_NAMES.get(verb, verb), {}).get("out") for verb in writers]
        if name in declared and declared[name].takes_paths and any(written):
            found[name] = next(filter(None, written))
    return found


def _located(name: str, value: Any, folder: Path) -> Any:
    if isinstance(value, list):
        return [_located(name, each, folder) for each in value]
    if not isinstance(value, str) or (name in _PATHS_OR_COLUMNS and not (folder / value).exists()):
        return value
    return str(folder / value)
