"""The reference interpreter's runs, and the checks that repeat them.

A run is cut into stretches, which other implementations repeat while the interpreter is at the next. Each starts from
the reference's state: if the initial state and every stretch agree, the whole run does.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, wait
from dataclasses import dataclass, field

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.ir.program import Program
from lmssn_codegen.progress import progress
from lmssn_codegen.stimulus import stimulus
from lmssn_codegen.verification.checks import Check, attempt

Runs = Sequence[tuple[str, Array]]  # labelled raw inputs

_STRETCH_BYTES = 4_000_000  # of states
_STRETCH_STEPS = 256, 16_384  # the least and the most
_STRETCHES_IN_HAND = 32


@dataclass(frozen=True)
class Stretch:
    label: str
    first_step: int
    state: Array  # before that step
    inputs: Array
    expected: Trace

    @property
    def states_before(self) -> Array:
        return np.vstack([self.state, self.expected.states[:-1]])


@dataclass
class Replay:
    """`repeat` runs in `lane`. It raises if a stretch comes out differently, and else returns a remark."""

    name: str
    lane: Executor
    repeat: Callable[[Stretch], str]
    _steps: int = 0
    _results: list[Future[Check]] = field(default_factory=list)

    def submit(self, stretch: Stretch) -> Future[Check]:
        self._steps += len(stretch.inputs)
        self._results.append(self.lane.submit(attempt, self.name, lambda: self.repeat(stretch)))
        return self._results[-1]

    def result(self) -> Check:
        for future in self._results:
            if (check := future.result()).outcome != "passed":
                return check
        return Check(self.name, "passed", ", ".join(filter(None, [f"{self._steps:,} steps equal", check.detail])))


def replay_all(program: Program, runs: Runs, replays: Sequence[Replay]) -> list[Check]:
    in_hand: deque[list[Future[Check]]] = deque()
    with progress("verifying", sum(len(inputs) for _, inputs in runs)) as bar:
        for stretch in _stretches(program, runs):
            in_hand.append([replay.submit(stretch) for replay in replays])
            if len(in_hand) > _STRETCHES_IN_HAND:
                wait(in_hand.popleft())
            bar.advance(len(stretch.inputs))
        return [replay.result() for replay in replays]


def _stretches(program: Program, runs: Runs) -> Iterator[Stretch]:
    interpreter = Interpreter(program)
    initial_state = program.initial_state
    length = int(np.clip(_STRETCH_BYTES // max(1, initial_state.nbytes), *_STRETCH_STEPS))
    for label, inputs in runs:
        state = initial_state
        for first in range(0, len(inputs), length):
            rows = inputs[first : first + length]
            expected = interpreter.run(rows, state)
            yield Stretch(label, first, state, rows, expected)
            state = expected.states[-1]


def generated_calls(setter: Program, count: int) -> tuple[Array, Trace]:
    """Inputs for a program that sets the state, and what each row gives from the initial state."""
    inputs = stimulus(setter, count, hold=2)
    interpreter = Interpreter(setter)
    traces = [interpreter.run(row[None]) for row in inputs]
    parts = zip(*((trace.outputs, trace.states, trace.status) for trace in traces), strict=True)
    return inputs, Trace(*map(np.concatenate, parts))
