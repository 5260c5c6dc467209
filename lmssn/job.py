"""A TOML file that holds the arguments of a verb."""

import tomllib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from lmssn_codegen.errors import InputError


def arguments(path: Path, verb: str, accepted: Collection[str]) -> dict[str, Any]:
    try:
        settings = tomllib.loads(path.read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from error
    return {name.replace("-", "_"): value for name, value in settings.items()}
