"""Levenberg-Marquardt on the simulation error of a model whose structure is fixed, with early stopping."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Generic, TypeVar, cast

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.progress import progress
from lmssn_train.data.section import Section
from lmssn_train.data.training import LAST_FOLD, TrainingData, warmup
from lmssn_train.families import Dynamics
from lmssn_train.families.family import Family
from lmssn_train.identify.assessment import Assessor
from lmssn_train.identify.job import Job
from lmssn_train.model import ranges
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.noise import Noise
from lmssn_train.optimise.objective import Objective
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import Differentiable, TrainableForm, simulator_of, trainable_of

log = logging.getLogger("lmssn")

Model = TypeVar("Model", bound=Differentiable)

EFFORT = {"quick": 1 / 3, "normal": 1, "thorough": 3}  # a factor on starts, steps and patience
_ITERATIONS = 10  # in a round, after which the held-out data has its say
_SAMPLES = 300_000  # times outputs; of more, all but the last round takes a part
_ROUNDS = 100
_PATIENCE, _GAIN = 5, 0.99  # rounds that it goes on for without lowering the validation error by this factor
_PRECISION = 2.0  # of the penalty on squared weights, in units of `Noise.weight`
_HELD_AT_REST = 1e6  # the weight of the penalty on an initial state that is not trained
_FREE_RUN_WEIGHT = 0.1  # of the free run's squared error, beside that of the prediction


def for_training(dynamics: Family, sections: Sequence[Section]) -> list[Section]:
    """A noise model sees each section twice, as a sensor may fail: first without the measurements, then with them."""
    if not dynamics.predicts:
        return list(sections)

    def seen(section: Section, sensor: bool) -> Section:
        inputs = np.hstack([section.inputs, section.outputs, sensor * (section.weights > 0)])
        return replace(section, inputs=inputs, weights=section.weights * (1 if sensor else _FREE_RUN_WEIGHT**0.5))

    return [seen(section, sensor) for sensor in (False, True) for section in sections]


def first_states(model: TrainableForm, objective: Objective, guess: Array) -> Array:
    """Each section starts where its first samples suggest."""
    return np.array(objective.each(lambda i: fitted_state(model, objective.sections[i][:100], guess, 0.1)))


@dataclass(frozen=True)
class _Judged:
    estimate: Estimate[TrainableForm]
    stage: Stage
    noise: Noise
    error: float  # on held-out data, if there is any


class _Task:
    """Data, cut for training and ready to judge a model."""

    def __init__(self, job: Job, data: TrainingData, dynamics: Family, from_rest: bool) -> None:
        self.job = job
        self.data = data
        self._from_rest = from_rest
        sections, origins = data.sections(job.options.shooting)
        self._record_starts = np.flatnonzero(origins[:, 1] == 0)
        self.objective = Objective(for_training(dynamics, [*map(self._scored, sections)]), job.workers)
        self._assessor = Assessor(replace(data, records=[*map(self._scored, data.records)]), job.workers)

    def _scored(self, section: Section) -> Section:
        return section.only(np.arange(len(section)) >= warmup(section)) if self._from_rest else section

    def started(self, dynamics: Differentiable) -> Estimate[TrainableForm]:
        model = trainable_of(dynamics)
        states = np.zeros((len(self.objective.sections), dynamics.order))
        return Estimate(model, states if self._from_rest else first_states(model, self.objective, states[0]), 1e-2)

    def trained(self, start: _Judged) -> _Judged:
        weight = self.job.options.ridge * _PRECISION * start.noise.weight
        state_weight = _HELD_AT_REST if self._from_rest else start.noise.variance
        prior = Prior(weight * np.eye(len(start.estimate.model.parameters)), state_weight)
        return self.judged(levenberg_marquardt(self.objective, start.estimate, prior, _ITERATIONS, 1e-4))

    def judged(self, estimate: Estimate[TrainableForm]) -> _Judged:
        dynamics = estimate.model.model
        simulator = simulator_of(dynamics) if dynamics.predicts else estimate.model
        runs = self._assessor.run(simulator, estimate.initial_states[self._record_starts])
        stage = ranges.staged(cast(Dynamics, dynamics), runs.initial_state, runs.reached, (runs.error, None))
        deployed = simulator_of(stage.dynamics) if self.data.validation else simulator
        stage = replace(stage, validation_error=self._assessor.validation_error(runs, deployed, runs.initial_state))
        error = runs.error if stage.validation_error is None else stage.validation_error
        if dynamics.predicts:
            error = float(np.hypot(self._prediction_error(estimate.model), _FREE_RUN_WEIGHT**0.5 * error))
        return _Judged(estimate, stage, Noise.of(runs.errors, self._assessor.measurements), error)

    def _prediction_error(self, model: TrainableForm) -> float:
        """The sensor is heard in the held-out data, but only before it is scored."""
        records = [*self.data.held_out, *self.data.validation] or self.data.records
        heard = for_training(model.model, records)[len(records) :]
        objective = Objective([each.only(np.arange(len(each)) >= 10) for each in heard], self.job.workers)
        return np.sqrt(objective.loss(model, np.zeros((len(heard), model.order))) / (objective.measurements or 1))


class Refinement(Generic[Model]):
    """Keeps the model that has done best on the held-out data.

    `from_rest` starts each section at zero and leaves its warm-up unscored. That suits a model with so many states
    that a fitted initial state could stand in for the dynamics.
    """

    def __init__(self, job: Job, data: TrainingData, dynamics: Model, *, from_rest: bool = False) -> None:
        self._job = job
        self._data = data
        self._from_rest = from_rest
        self._task = _Task(job, data.thinned(_SAMPLES // len(job.names[1]), len(data.records)), dynamics, from_rest)
        self._best = self._latest = self._task.judged(self._task.started(dynamics))
        self._errors = [self._best.error]

    @property
    def error(self) -> float:
        return self._best.error

    @property
    def stage(self) -> Stage:
        return self._best.stage

    @property
    def dynamics(self) -> Model:
        """With the limits of training."""
        return cast(Model, self._best.estimate.model.model)

    @property
    def unseen(self) -> dict[int, Stage]:
        """For the `Outcome`."""
        return {LAST_FOLD: self.stage} if self._data.held_out else {}

    @property
    def work(self) -> float:
        """Roughly, the multiplications in one iteration."""
        model, objective = self._best.estimate.model, self._task.objective
        size = len(model.parameters)
        return size * (model.order**2 * objective.samples + size * min(objective.measurements, 60 * size))

    def offer(self, dynamics: Model) -> bool:
        """Go on from other weights if they do better, and say whether they do."""
        judged = self._task.judged(self._task.started(dynamics))
        better = judged.error < self.error
        if better:
            self._best = self._latest = judged
            self._errors = [judged.error]
        return better

    def run(self, rounds: int = _ROUNDS, patience: int = _PATIENCE) -> None:
        """Until the held-out error has levelled off."""
        patience = max(1, round(patience * EFFORT[self._job.options.effort]))
        with progress("Levenberg-Marquardt") as bar:
            for _ in range(rounds):
                earlier = self._errors[:-patience]
                if earlier and not self.error < _GAIN * min(earlier):
                    break
                self._latest = self._task.trained(self._latest)
                self._errors.append(self._latest.error)
                if self._latest.error < self.error:
                    self._best = self._latest
                bar.advance(note=f"held-out error {self.error:.4g}")
                log.info("training error %.4g, best held out %.4g", self._latest.stage.training_error, self.error)

    def trained_to_the_end(self, share: float, rounds: int = _ROUNDS, patience: int = _PATIENCE) -> Stage:
        """Within that share of the time limit. The last round takes all data, with what was held out."""
        with self._job.until(0.9 * share):
            self.run(rounds, patience)
        with self._job.until(share):
            return self.on_all_data(training=True)
        return self.on_all_data(training=False)

    def on_all_data(self, *, training: bool) -> Stage:
        """The best model with the ranges that its states take on all data, on which it may be trained once more."""
        data = self._data
        thinned = self._task.data is not data
        if not thinned and not (data.held_out and training):
            return self.stage
        if data.held_out:
            pairs = zip(data.records, data.held_out, strict=True)
            data = TrainingData([replace(record, weights=record.weights + held.weights) for record, held in pairs])
        task = _Task(self._job, data, self.dynamics, self._from_rest)
        judged = task.judged(task.started(self.dynamics) if thinned else self._best.estimate)
        stages = [judged.stage, task.trained(judged).stage] if training else [judged.stage]
        better = min(stages, key=lambda stage: stage.training_error or 0)
        return replace(better, validation_error=self.stage.validation_error)
