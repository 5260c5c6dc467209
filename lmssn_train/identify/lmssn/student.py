"""The model that is delivered: the best member, trained on and grown further on all records and on the lessons."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.identify.assessment import Assessor
from lmssn_train.identify.job import Job
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer
from lmssn_train.model.identified import Stage
from lmssn_train.model.ranges import state_ranges
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import simulator_of

_SAMPLES = 150_000  # of the records that it grows on, counted once for each output
_GAIN = 0.004  # of a split, as a share of the squared error on new data; growth ends after two rounds with less
_SETBACK = 1.05  # a size whose validation error is above this multiple of the best gives way to a smaller one
_FINAL_ITERATIONS = 12


class Student:
    def __init__(
        self, job: Job, data: TrainingData, lessons: Sequence[Section], start: Assessed, margin: float
    ) -> None:
        self._job, self._data, self._lessons, self._margin = job, data, lessons, margin
        self.sizes = [start]

    def grow(self, expected_error: float) -> None:
        """Until it follows the lessons so well that the rest is lost in the error to expect on new data."""
        trainer = self._trainer(self._data.thinned(_SAMPLES // len(self._job.names[1])))
        first = _taught(trainer, self.sizes[0], 8)
        growth = Growth(trainer, first, first, [self._job.options.seed], inherited=first.model.n_splits)
        self.sizes = growth.sizes
        idle = 0
        while idle < 2 and growth.split():
            before, after = self.sizes[-2:]
            gain = (before.noise.variance - after.noise.variance) / (after.model.n_splits - before.model.n_splits)
            idle = idle + 1 if gain < _GAIN * expected_error**2 else 0
        del self.sizes[len(self.sizes) - idle :]

    def chosen(self) -> Assessed:
        """The largest size that the validation records accept, and that passes the settling scan if one does."""
        errors = [size.stage.validation_error or 0 for size in self.sizes]
        accepted = [size for size, error in zip(self.sizes, errors, strict=True) if error <= _SETBACK * min(errors)]
        return next((size for size in reversed(accepted) if self.is_sound(size.stage)), accepted[-1])

    def is_sound(self, stage: Stage) -> bool:
        return is_sound(stage, self._data.some_inputs())

    def finished(self, size: Assessed) -> Assessed:
        """Trained to the end, on all samples."""
        return _taught(self._trainer(self._data), size, _FINAL_ITERATIONS)

    def on_records(self, stage: Stage) -> Stage:
        """With the range of states, the initial state and the errors of the records alone."""
        assessor, simulator = Assessor(self._data, self._job.workers), simulator_of(stage.dynamics)
        guess, noise = stage.initial_state, stage.training_error or 0
        first_states = [fitted_state(simulator, record[:100], guess, noise) for record in self._data.records]
        runs = assessor.run(simulator, np.array(first_states))
        state_range = state_ranges(runs.reached, stage.dynamics.limits, tolerance=0.01, size=runs.scale)[1]
        validation_error = assessor.validation_error(runs, simulator, runs.initial_state)
        return Stage(stage.dynamics, runs.initial_state, state_range, runs.error, validation_error)

    def _trainer(self, data: TrainingData) -> Trainer:
        both = replace(data, records=[*data.records, *self._lessons])
        return Trainer(both, self._job.options, self._job.workers, self._margin)


def _taught(trainer: Trainer, size: Assessed, iterations: int) -> Assessed:
    guess = trainer.assess(trainer.starting_from(size.model, size.stage.initial_state, size.error))
    return trainer.assess(trainer.train(guess.estimate, guess, iterations, 3e-4))
