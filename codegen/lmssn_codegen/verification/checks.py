"""The outcome of one check, and the comparison that most of them end in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from lmssn_codegen.backends.interpreter import Trace
from lmssn_codegen.errors import CheckError
from lmssn_codegen.ir.program import Program
from lmssn_codegen.toolchain import UnavailableError

Outcome = Literal["passed", "failed", "not run"]


@dataclass(frozen=True)
class Check:
    name: str
    outcome: Outcome
    detail: str


def attempt(name: str, check: Callable[[], str]) -> Check:
    """`check` says what it found, or raises."""
    try:
        return Check(name, "passed", check())
    except CheckError as error:
        return Check(name, "failed", str(error))
    except UnavailableError as error:
        return Check(name, "not run", str(error))


def compare(program: Program, label: str, actual: Trace, expected: Trace, first_step: int = 0) -> None:
    """Raise a CheckError that names the first difference in any bit."""
    differences = []
    for part in ("outputs", "states", "status"):
        got, wanted = getattr(actual, part), getattr(expected, part)
        if (got.shape, got.dtype) != (wanted.shape, wanted.dtype):
            raise CheckError(f"the type or shape of the {part} is wrong")
        bits = f"u{got.itemsize}"
        unequal = got.view(bits) != wanted.view(bits)
        if unequal.any():
            place = np.unravel_index(unequal.argmax(), unequal.shape)
            values = [f"{each[place]} ({each.view(bits)[place]:#x})" for each in (got, wanted)]
            text = f"{_name(program, part, int(place[-1]))} is {values[0]}, the interpreter gives {values[1]}"
            differences.append((place[0], text))
    if differences:
        step, text = min(differences, key=lambda difference: difference[0])
        raise CheckError(f"first difference at step {first_step + step} of {label}: {text}")


def _name(program: Program, part: str, column: int) -> str:
    if part == "outputs":
        return f"output {program.outputs[column].name}"
    if part == "states":
        members = [program.nodes[state.node] for state in program.states]
        return [f"state {node.name}[{i}]" for node in members for i in range(node.size)][column]
    return "status"
