"""The two ways a request can fail. Each message is one line that names the cause."""

from typing import Any


class InputError(ValueError):
    """A file, an option or the environment cannot be used as given."""


class CheckError(Exception):
    """The request was understood, but its result does not pass a check."""


def first_problem(error: Any) -> str:
    """One line from a pydantic ValidationError."""
    problem = error.errors()[0]
    place = ".".join(str(part) for part in problem["loc"] if "[" not in str(part))
    message = (
        problem["msg"].removeprefix("Value error, ").replace("Unexpected keyword argument", "there is no such option")
    )
    return f"{place}: {message}" if place else message
