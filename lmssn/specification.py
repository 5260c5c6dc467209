"""SPEC.toml: a table of requirements for each output."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lmssn.arguments import PathLike
from lmssn.job import read_toml
from lmssn.results import Signals
from lmssn_codegen.errors import InputError, first_problem
from lmssn_train.analysis.requirements import Requirements

Specification = dict[str, Requirements]  # by output


def read_specification(given: PathLike | Mapping[str, Any] | None, inputs: Signals, outputs: Signals) -> Specification:
    """From a file, or from a dict of the same shape. An output without requirements is left out."""
    if given is None:
        return {}
    source = "require" if isinstance(given, Mapping) else str(given)
    try:
        tables = given if isinstance(given, Mapping) else read_toml(Path(given))
        specification = TypeAdapter(Specification).validate_python(tables)
    except ValidationError as error:
        raise InputError(f"{source}: {first_problem(error)}") from error
    _check_names(list(specification), outputs, "outputs", source)
    for required in specification.values():
        _check_names([*required.rising_with, *required.falling_with], inputs, "inputs", source)
    return {output: required for output, required in specification.items() if required != Requirements()}


def weight_columns(specification: Specification) -> list[str]:
    integrals = [required.integral for required in specification.values()]
    return [integral.weight for integral in integrals if integral and integral.weight]


def _check_names(names: list[str], signals: Signals, side: str, source: str) -> None:
    known = [signal.name for signal in signals]
    unknown = [name for name in names if name not in known]
    if unknown:
        raise InputError(f"{source}: {unknown[0]!r} is not one of the {side} {', '.join(known)}")
