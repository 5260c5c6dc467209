"""The model file: versioned JSON that loads back to the bit and runs no code."""

import hashlib
import json
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from lmssn_codegen.errors import InputError, first_problem
from lmssn_codegen.files import check_writable, write_atomically
from lmssn_train import limits
from lmssn_train.model.identified import Identified

VERSION = 2  # only adds members to version 1, and their defaults mean what that version did
_HASHED_ALWAYS = (
    *("inputs", "outputs", "dt", "stage", "input_statistics", "faces", "base", "ranges_known", "sizes", "provenance"),
)  # the members of version 1, whose hashes stand in exports
_KINDS = {
    "lmssn-model": "a model, which lmssn.load opens",
    "lmssn-fields": "a field model, which lmssn.fields.load opens",
}
Loaded = TypeVar("Loaded")


def _format(kind: type) -> str:
    return "lmssn-model" if issubclass(kind, Identified) else "lmssn-fields"


def _as_json(model: object) -> dict[str, object]:
    return TypeAdapter(type(model)).dump_python(model, mode="json")


def model_hash(model: Identified) -> str:
    """Identifies what the model computes, whatever its history."""
    members = _as_json(replace(model, sizes=(), provenance={}, findings=None, parent=None))
    hashed = {name: value for name, value in members.items() if value or name in _HASHED_ALWAYS}
    return hashlib.sha256(json.dumps(hashed).encode()).hexdigest()[:16]


def save(model: object, path: Path) -> None:
    """Write a model or a field model."""
    check_writable(path)
    members = {"format": _format(type(model)), "version": VERSION, **_as_json(model)}
    lines = (f" {json.dumps(key)}: {json.dumps(value, ensure_ascii=False)}" for key, value in members.items())
    write_atomically({path: ("{\n" + ",\n".join(lines) + "\n}\n").encode()})


def load(path: Path, kind: type[Loaded]) -> Loaded:
    try:
        limits.check(f"bytes in the model file {path}", path.stat().st_size, limits.MODEL_FILE_BYTES)
        members = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except (json.JSONDecodeError, UnicodeDecodeError, RecursionError) as error:
        raise InputError(f"{path} is truncated, damaged or no model file: {error}") from error
    if not isinstance(members, dict) or (stated := str(members.pop("format", None))) not in _KINDS:
        raise InputError(f"{path} is not an lmssn model file")
    if stated != _format(kind):
        raise InputError(f"{path} holds {_KINDS[stated]}")
    version = members.pop("version", None)
    if isinstance(version, int) and version > VERSION:
        raise InputError(f"{path} has format version {version}, so it needs a newer lmssn")
    if version not in range(1, VERSION + 1):
        raise InputError(f"{path} has format version {version}, which does not exist")
    try:
        return TypeAdapter(kind).validate_python(members)
    except ValidationError as error:
        raise InputError(f"{path} is damaged: {first_problem(error)}") from error
