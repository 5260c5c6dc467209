"""The arguments of a verb. They are declared once, as the fields of a dataclass:

    @dataclass(frozen=True)
    class VerifyArguments(Command, ModelReading):  # the groups of options that it shares with other verbs
        folder: Annotated[PathLike, Help("An export folder.", "DIR")]
        _: KW_ONLY
        steps: Annotated[PositiveInt | None, Help("Generated steps.", "N")] = None

    @verb(VerifyArguments)
    def verify(asked: VerifyArguments) -> Verification: ...

Callers see `verify(folder, *, steps=None, ...)`. So do `help()`, a type checker, the command line and a job file.
"""

import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, fields
from functools import cache, wraps
from pathlib import Path
from typing import Annotated, Any, Concatenate, ParamSpec, TypeVar

from pydantic import ConfigDict, GetPydanticSchema, TypeAdapter, ValidationError, with_config
from pydantic_core import core_schema

from lmssn import job
from lmssn.declared import declarations, documentation
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError, first_problem
from lmssn_train.data.source import ReadOptions

Options = TypeVar("Options")
Asked = TypeVar("Asked", bound="Arguments")
Owner = TypeVar("Owner")
Result = TypeVar("Result")
Signature = ParamSpec("Signature")

# In an annotation, this passes the value on as it was given. It suits models, tables and arrays.
AS_GIVEN = GetPydanticSchema(lambda *_: core_schema.any_schema())

PathLike = str | os.PathLike[str]
ColumnMap = Mapping[str, str | int]
Records = Annotated[Sequence[Any] | Any, AS_GIVEN]  # one or several: paths, DataFrames, arrays, (inputs, outputs)
Data = Annotated[Records, Help("Data files, one record each. FILE[START:STOP] takes a range of rows.", "DATA")]


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True))
@dataclass(frozen=True, kw_only=True)
class Arguments:
    """The first base of every class of arguments."""

    given: Mapping[str, Any] = field(init=False, default_factory=dict)  # what the caller passed, other than None

    def __post_init__(self) -> None:
        """The groups check themselves in `part`, where each sees its own fields alone."""

    def part(self, group: type[Options], **defaults: Any) -> Options:
        """One of the inherited groups of options. `defaults` replace its own."""
        values = {name: getattr(self, name) for name in self.given_of(group)}
        try:
            return group(**(defaults | values))
        except ValueError as error:
            raise InputError(str(error)) from error

    def given_of(self, group: type[Any]) -> dict[str, Any]:
        """What the caller passed of one group, to hand on to another verb."""
        names = {each.name for each in fields(group)}
        return {name: value for name, value in self.given.items() if name in names}


@dataclass(frozen=True, kw_only=True)
class Command(Arguments):
    """The first base for a verb of the command line."""

    config: Annotated[
        PathLike | None, Help("A TOML file with these arguments, or a job. Those given here win.", "FILE")
    ] = None


@dataclass(frozen=True, kw_only=True)
class ModelReading(ReadOptions):
    """How to read data whose signals a model names."""

    map: Annotated[
        ColumnMap | None, AS_GIVEN, Help("Where a signal is in the data.", "SIGNAL=COLUMN", "Reading data")
    ] = None


def verb(kind: Callable[Signature, Asked]) -> Callable[[Callable[[Asked], Result]], Callable[Signature, Result]]:
    """Give a function of one `Arguments` object the signature of that class."""
    return lambda function: _spread(function, kind, leading=0)


def method(
    kind: Callable[Signature, Asked],
) -> Callable[[Callable[[Owner, Asked], Result]], Callable[Concatenate[Owner, Signature], Result]]:
    """`verb` for a method."""
    return lambda function: _spread(function, kind, leading=1)


def checked(kind: type[Options], given: Mapping[str, Any]) -> Options:
    """None means the default."""
    try:
        return _adapter(kind).validate_python(_without_none(given))  # type: ignore[arg-type]
    except ValidationError as error:
        raise InputError(first_problem(error)) from error


def with_job(name: str, kind: type[Any], given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of a verb, with those that its `config` file adds."""
    if "config" not in given:
        return given
    declared = declarations(kind)  # type: ignore[arg-type]
    return job.arguments(Path(given["config"]), name, declared) | given


def _spread(function: Callable[..., Result], kind: Any, leading: int) -> Callable[..., Result]:
    """`leading` parameters of the function, such as `self`, stay as they are."""
    declared = declarations(kind)
    positional = [name for name, each in declared.items() if each.positional]

    @wraps(function)
    def spread(*values: Any, **keywords: Any) -> Result:
        given = _named(function.__name__, positional, values[leading:], keywords)
        given = with_job(function.__name__, kind, given)
        if missing := [name for name, each in declared.items() if each.required and name not in given]:
            raise InputError(f"no {missing[0]} was given")
        asked = checked(kind, given)
        object.__setattr__(asked, "given", given)
        return function(*values[:leading], asked)

    own = inspect.signature(function)
    parameters = [*own.parameters.values()][:leading] + [each.parameter for each in declared.values()]
    spread.__dict__.update(__signature__=own.replace(parameters=parameters), arguments=kind)
    del spread.__wrapped__  # or tools would show the signature of `function`
    spread.__annotations__ = {each.name: each.annotation for each in parameters[leading:]}
    spread.__annotations__["return"] = own.return_annotation
    spread.__doc__ = f"{inspect.getdoc(function)}\n\n{documentation(declared.values())}"
    return spread


def _named(name: str, positional: list[str], values: tuple[Any, ...], keywords: dict[str, Any]) -> dict[str, Any]:
    if len(values) > len(positional):
        raise TypeError(f"{name}() takes only {', '.join(positional)} by position")
    by_position = dict(zip(positional, values, strict=False))
    if twice := by_position.keys() & keywords.keys():
        raise TypeError(f"{name}() got multiple values for {', '.join(sorted(twice))}")
    return _without_none(by_position | keywords)


def _without_none(given: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in given.items() if value is not None}


@cache
def _adapter(kind: type[Options]) -> TypeAdapter[Options]:
    return TypeAdapter(kind)
