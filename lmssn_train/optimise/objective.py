"""The simulation error over many records, and its normal equations, on all cores."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from time import monotonic
from typing import Protocol, Self, TypeVar

import numpy as np
from threadpoolctl import threadpool_limits

from lmssn_codegen.arrays import Array
from lmssn_codegen.cores import usable_cores
from lmssn_train.data.error_filter import filtered
from lmssn_train.data.section import Section
from lmssn_train.optimise.sensitivity import Draw, Scoring, Sensitivity
from lmssn_train.running.derivatives import Linearisation, Terms

Item = TypeVar("Item")
Result = TypeVar("Result")

STRETCH = 2048  # samples linearised at once: memory does not grow with the record
_BATCHES = 8  # fixed, so that sums are taken in the same order on any number of cores
_ROWS_PER_PARAMETER = 20
_LEAST_SHARE = 0.02
_GATHERED = 8  # stretches
_TRANSIENT = 64  # an initial state may show in these first samples only, so none of them is skipped


class Trainable(Protocol):
    """A state-space model as the optimiser sees it."""

    order: int
    parameters: Array

    @property
    def terms(self) -> Terms: ...
    def with_parameters(self, parameters: Array) -> Self: ...
    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]: ...
    def linearise(self, inputs: Array, state: Array) -> Linearisation: ...


@dataclass(frozen=True)
class NormalEquations:
    """J.T @ J and J.T @ e in blocks, for the parameters and for each section's initial state."""

    curvature: Array  # (parameters, parameters)
    gradient: Array  # (parameters,)
    coupling: Array  # (sections, order, parameters)
    state_curvature: Array  # (sections, order, order)
    state_gradient: Array  # (sections, order)


class OutOfTimeError(Exception):
    """The deadline has passed."""


@dataclass
class Workers:
    """The threads of one identification, and when they have to stop."""

    pool: ThreadPoolExecutor
    threads: int
    deadline: float = np.inf

    @classmethod
    @contextmanager
    def started(cls, threads: int | None = None) -> Iterator["Workers"]:
        import scipy.linalg  # noqa: F401 - the limit only reaches a BLAS that is loaded, and SciPy has its own

        threads = threads or min(len(usable_cores()), _BATCHES)
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            yield cls(pool, threads)

    def side_by_side(self, job: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """For long jobs that use `map` themselves. If one fails, or on Ctrl-C, the others stop too."""
        with ThreadPoolExecutor(self.threads) as pool:
            try:
                return list(pool.map(job, items))
            except BaseException:
                self.deadline = -np.inf
                raise

    def map(self, job: Callable[[list[int]], Result], batches: list[list[int]]) -> list[Result]:
        def quietly(batch: list[int]) -> Result:
            if monotonic() > self.deadline:
                raise OutOfTimeError
            with np.errstate(over="ignore", invalid="ignore"):  # a diverging trial is rejected by its loss
                return job(batch)

        return list(self.pool.map(quietly, batches) if len(batches) > 1 else map(quietly, batches))


class Objective:
    """The sum of the free-run errors' squares. Beyond `threshold` an error counts linearly (Huber)."""

    def __init__(self, sections: Sequence[Section], workers: Workers) -> None:
        self.sections, self.workers = sections, workers
        self.threshold = np.inf
        self.samples = sum(map(len, sections))
        self.measurements = int(sum(np.count_nonzero(section.weights) for section in sections))
        random = np.random.default_rng(0)
        self._draws = [random.random(len(section), np.float32) for section in sections]
        for draws in self._draws:
            draws[:_TRANSIENT] = -1
        count = min(_BATCHES, len(sections), 1 + self.samples // STRETCH)
        self._batches: list[list[int]] = [[] for _ in range(count - count % 2 or 1)]
        loads = np.zeros(len(self._batches))
        for index in sorted(range(len(sections)), key=lambda index: -len(sections[index])):
            self._batches[loads.argmin()].append(index)
            loads[loads.argmin()] += len(sections[index])

    def in_batches(self, job: Callable[[list[int]], Result]) -> list[Result]:
        """Run a job on each batch of section numbers."""
        return self.workers.map(job, self._batches)

    def each(self, job: Callable[[int], Result]) -> list[Result]:
        """Run a job on each section number."""
        batches = self.in_batches(lambda batch: {index: job(index) for index in batch})
        results = {index: result for batch in batches for index, result in batch.items()}
        return [results[index] for index in range(len(results))]

    def loss(self, model: Trainable, initial_states: Array) -> float:
        def of_section(index: int) -> float:
            section = self.sections[index]
            errors = section.residuals(model.simulate(section.inputs, initial_states[index].copy())[1])
            if self.threshold == np.inf:
                return float(np.vdot(errors, errors))
            clipped = errors.clip(-self.threshold, self.threshold)
            return float(np.vdot(clipped, 2 * errors - clipped))

        return float(sum(self.each(of_section)))

    def linearised(self, model: Trainable, index: int, initial_state: Array) -> Iterator[tuple[slice, Linearisation]]:
        """A section in stretches, each with its rows."""
        state, inputs = initial_state.copy(), self.sections[index].inputs
        for start in range(0, len(inputs), STRETCH):
            rows = slice(start, start + STRETCH)
            yield rows, model.linearise(inputs[rows], state)

    def stretches(
        self, model: Trainable, index: int, initial_state: Array
    ) -> Iterator[tuple[Linearisation, Scoring, Draw]]:
        """The curvature only steers the search, so a draw of the rows gives it. The gradient uses them all."""
        share = min(1.0, max(_LEAST_SHARE, _ROWS_PER_PARAMETER * len(model.parameters) / self.measurements))
        section = self.sections[index]
        through = section.error_filter
        memory = through.first_memory() if through else np.empty(0)
        for rows, stretch in self.linearised(model, index, initial_state):
            errors, weights, gains = section.outputs[rows] - stretch.outputs, section.weights[rows], None
            if through:
                errors, weights, gains = filtered(errors, weights, through, memory)
            if self.threshold < np.inf:
                weights = weights * np.sqrt(self.threshold / np.maximum(np.abs(errors * weights), self.threshold))
            scoring = Scoring.of(errors * weights**2, weights, through, gains)
            yield stretch, scoring, Draw(share, self._draws[index][rows])

    def normal_equations(self, model: Trainable, initial_states: Array, *, curvature: bool = True) -> NormalEquations:
        count, order = len(model.parameters), model.order
        borders = np.zeros((len(self.sections), order, count + order))
        gradients = np.zeros((len(self.sections), count + order))

        def accumulate(batch: list[int]) -> Array:
            total = np.zeros((count, count))
            waiting: list[Array] = []  # a product of few rows would spend its time on adding up
            sensitivity = Sensitivity(model.terms, count, order, self.sections[0].outputs.shape[1])
            for index in batch:
                sensitivity.restart()
                for stretch, scoring, draw in self.stretches(model, index, initial_states[index]):
                    scoring.weights[:] *= curvature
                    rows, gradient = sensitivity.advance(stretch, scoring, draw)
                    borders[index] += rows[:, count:].T @ rows
                    gradients[index] += gradient
                    waiting.append(rows[:, :count])
                    if len(waiting) == _GATHERED:
                        total += _gram(waiting)
            return total + _gram(waiting) if waiting else total

        return NormalEquations(
            curvature=sum(self.in_batches(accumulate), np.zeros(())),
            gradient=gradients[:, :count].sum(axis=0),
            coupling=borders[:, :, :count],
            state_curvature=borders[:, :, count:],
            state_gradient=gradients[:, count:],
        )


def _gram(blocks: list[Array]) -> Array:
    """Of all their rows. The list is emptied."""
    rows = np.vstack(blocks)
    blocks.clear()
    return rows.T @ rows
