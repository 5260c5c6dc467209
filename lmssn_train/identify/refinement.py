"""Levenberg-Marquardt on the simulation error of a model whose structure is fixed, with early stopping."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.families.programs import free_run_program, prediction_program
from lmssn_train.identify.assessment import Assessor
from lmssn_train.identify.job import Job
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.noise import Noise
from lmssn_train.optimise.objective import Objective
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.traced import Traced

log = logging.getLogger("lmssn")

_ITERATIONS = 10  # between two validations
_SAMPLES = 300_000  # times outputs; of more, all but the last round takes a part
_PATIENCE, _GAIN = 5, 0.99  # rounds that it goes on for without lowering the validation error by this factor
_PRECISION = 2.0  # of the penalty on squared weights, in units of `Noise.weight`
_MARGIN, _TOLERANCE = 0.5, 0.05  # shares of its range beyond which a state saturates, and is flagged
_FREE_RUN_WEIGHT = 0.1  # of the free run's squared error, beside that of the prediction


def traced(dynamics: Any) -> Traced:
    return Traced(dynamics, prediction_program if dynamics.predicts else free_run_program)


def for_training(dynamics: Any, sections: list[Section]) -> list[Section]:
    """A noise model sees each section twice, as a sensor may fail: first without the measurements, then with them."""
    if not dynamics.predicts:
        return sections

    def seen(section: Section, sensor: bool) -> Section:
        inputs = np.hstack([section.inputs, section.outputs, sensor * (section.weights > 0)])
        return Section(inputs, section.outputs, section.weights * (1 if sensor else _FREE_RUN_WEIGHT**0.5))

    return [seen(section, sensor) for sensor in (False, True) for section in sections]


class Refinement:
    """`best` is the stage that has done best on the held-out data."""

    def __init__(self, job: Job, data: TrainingData, dynamics: Any, trainable: Callable[[Any], Any] = traced) -> None:
        self.job, self._whole, self.data = job, data, data.thinned(_SAMPLES // len(job.names[1]), len(data.records))
        sections, self._origins = self.data.sections(job.options.shooting)
        self._objective = Objective(for_training(dynamics, sections), job.workers)
        self._assessor, self._trainable, self.errors = Assessor(self.data, job.workers), trainable, list[float]()
        self.restart(dynamics)

    def restart(self, dynamics: Any, states: Array | None = None) -> None:
        """Go on from other weights, and from the initial states of the sections if they are known."""
        model = self._trainable(dynamics)
        self.estimate = Estimate(model, _first_states(model, self._objective) if states is None else states, 1e-2)
        self._assess()

    def work(self) -> float:
        """Roughly, the multiplications in one iteration."""
        model, rows = self.estimate.model, self._objective.measurements
        size = len(model.parameters)
        return size * (model.order**2 * self._objective.samples + size * min(rows, 60 * size))

    @property
    def has_levelled_off(self) -> bool:
        earlier = self.errors[:-_PATIENCE]
        return bool(earlier) and not min(self.errors) < _GAIN * min(earlier)

    def run(self, rounds: int) -> None:
        for _ in range(rounds):
            if self.has_levelled_off:
                break
            self.estimate = self._trained(self._objective, self.estimate)
            stage = self._assess()
            log.info("training error %.4g, best held out %.4g", stage.training_error, min(self.errors))

    def finished(self, *, training: bool) -> Stage:
        """The best model on all data with its held-out blocks, on which it may be trained once more."""
        data, start = self._whole, self._best
        if data is self.data and not (data.held_out and training):
            return self.best
        if data.held_out:
            pairs = zip(data.records, data.held_out, strict=True)
            data = TrainingData([replace(record, weights=record.weights + held.weights) for record, held in pairs])
        sections, origins = data.sections(self.job.options.shooting)
        objective = Objective(for_training(start.model.model, sections), self.job.workers)
        if self._whole is not self.data:
            start = replace(start, initial_states=_first_states(start.model, objective))
        estimates = [start, self._trained(objective, start)] if training else [start]
        stages = (self._staged(each, Assessor(data, self.job.workers), origins)[0] for each in estimates)
        better = min(stages, key=lambda stage: stage.training_error or 0)
        return replace(better, validation_error=self.best.validation_error)

    @property
    def dynamics(self) -> Any:
        """The best one, with the limits of training."""
        return self._best.model.model

    @property
    def initial_states(self) -> Array:
        """Of the best one."""
        return self._best.initial_states

    def _trained(self, objective: Objective, estimate: Estimate[Any]) -> Estimate[Any]:
        weight = self.job.options.ridge * _PRECISION * self._noise.weight
        prior = Prior(weight * np.eye(len(estimate.model.parameters)), self._noise.variance)
        return levenberg_marquardt(objective, estimate, prior, _ITERATIONS, 1e-4)

    def _assess(self) -> Stage:
        stage, errors = self._staged(self.estimate, self._assessor, self._origins)
        self._noise = Noise.of(errors, self._assessor.measurements)
        error = stage.training_error if stage.validation_error is None else stage.validation_error
        if self.estimate.model.model.predicts:
            error = self._prediction_error(error or 0)
        if not self.errors or (error or 0) < min(self.errors):
            self.best, self._best = stage, self.estimate
        self.errors.append(error or 0)
        return stage

    def _prediction_error(self, free_run_error: float) -> float:
        """As training weighs the two. The sensor is heard in the held-out blocks, but only before it is scored."""
        scored, model = [*self.data.held_out, *self.data.validation] or [*self.data.records], self.estimate.model
        sections = for_training(model.model, scored)[len(scored) :]
        objective = Objective([each.only(np.arange(len(each)) >= 10) for each in sections], self.job.workers)
        mean_square = objective.loss(model, np.zeros((len(scored), model.order))) / (objective.measurements or 1)
        return float(np.sqrt(mean_square + _FREE_RUN_WEIGHT * free_run_error**2))

    def _staged(self, estimate: Estimate[Any], assessor: Assessor, origins: Array) -> tuple[Stage, list[Array]]:
        dynamics, first_states = estimate.model.model, estimate.initial_states[np.flatnonzero(origins[:, 1] == 0)]
        runs = assessor.run(simulator_of(dynamics) if dynamics.predicts else estimate.model, first_states)
        ends = runs.reached.clip(*dynamics.limits)
        spans = np.outer([-1, 1], np.maximum(np.ptp(ends, axis=0), 0.01))
        deployed = replace(dynamics, limits=ends + _MARGIN * spans)
        simulator = simulator_of(deployed) if assessor.data.validation else estimate.model
        error = assessor.validation_error(runs, simulator, runs.initial_state)
        return Stage(deployed, runs.initial_state, ends + _TOLERANCE * spans, runs.error, error), runs.errors


def _first_states(model: Any, objective: Objective) -> Array:
    """Each section starts where its first samples suggest."""
    guess = np.zeros(model.order)
    return np.array(objective.each(lambda i: fitted_state(model, objective.sections[i][:100], guess, 0.1)))
