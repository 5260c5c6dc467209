"""The checks that run the ONNX models."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.backends.onnx_runtime import run_sequence, run_steps, session
from lmssn_codegen.errors import CheckError
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.toolchain import UnavailableError
from lmssn_codegen.verification.c_checks import SETTER_TITLES
from lmssn_codegen.verification.checks import compare
from lmssn_codegen.verification.machine import Sources
from lmssn_codegen.verification.reference import Stretch, generated_calls

_SEQUENCE_STEPS = 1000  # ONNX Runtime takes about a millisecond for each
_SETTER_CALLS = 400


class OnnxChecks:
    """With the graph optimisation on or off. Any thread may call them."""

    def __init__(self, sources: Sources, *, optimise: bool) -> None:
        self.sources = sources
        self.setting = f"optimisation {'on' if optimise else 'off'}"
        self._optimise = optimise
        self._step_session: Any = None
        self._opening = Lock()

    def repeat(self, stretch: Stretch) -> str:
        with _running(self.sources.file(".onnx")) as file:
            with self._opening:
                self._step_session = self._step_session or session(file.read_bytes(), self._optimise)
            trace = run_steps(self._step_session, stretch.inputs, stretch.states_before)
        compare(self.sources.program, stretch.label, trace, stretch.expected, stretch.first_step)
        return ""

    def others(self) -> dict[str, Callable[[], str]]:
        """The checks beside the step, by their names."""
        checks: dict[str, Callable[[], str]] = {"sequence": self.sequence}
        checks |= {
            SETTER_TITLES[function]: partial(self.setter, function) for function in self.sources.compiled.setters
        }
        return {f"ONNX {name}, {self.setting}": check for name, check in checks.items()}

    def sequence(self) -> str:
        program = self.sources.program
        inputs = stimulus(program, _SEQUENCE_STEPS, hold=4)
        expected = Interpreter(program).run(inputs)
        with _running(self.sources.file("_sequence.onnx")) as file:
            trace = run_sequence(file.read_bytes(), inputs, program.initial_state, optimise=self._optimise)
            states = np.vstack([expected.states[:-1], trace.states])
        compare(program, "generated inputs", Trace(trace.outputs, states, trace.status), expected)
        return f"{len(inputs):,} steps equal"

    def setter(self, function: str) -> str:
        program = self.sources.program
        inputs, expected = generated_calls(self.sources.compiled.setters[function], _SETTER_CALLS)
        before = np.tile(program.initial_state, (len(inputs), 1))
        with _running(self.sources.file(f"_{function}.onnx")) as file:
            trace = run_steps(session(file.read_bytes(), self._optimise), inputs, before)
        compare(program, "generated pasts", trace, expected)
        return f"{len(inputs):,} states equal"


@contextmanager
def _running(file: Path) -> Iterator[Path]:
    try:
        yield file
    except ImportError as error:
        raise UnavailableError(f"{error.name} is missing") from error
    except Exception as error:  # ONNX Runtime's errors share no narrower base
        raise CheckError(f"cannot run {file.name}: {str(error).splitlines()[0]}") from error
