"""The model that is delivered: the best member, trained and grown further on all records and on the lessons."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.identify.assessment import Assessor
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.trainer import RANGE_TOLERANCE, Assessed, Trainer
from lmssn_train.model.identified import Stage
from lmssn_train.model.ranges import state_ranges
from lmssn_train.running.simulators import simulator_of

# Growth ends after two rounds in which a split gains less than these shares of the squared error on new data: of all
# of it, and of the part that is not white noise.
_LEAST_GAIN, _GAIN = 0.001, 0.003
_SETBACK = 1.05  # the factor by which a size may be worse than the one before, in validation and in the exam
_ITERATIONS = 10


class Student:
    """`stage` is the best model so far, and `sizes` are those on the way to it. Every other lesson is its exam."""

    def __init__(self, member: Member, size: Assessed, data: TrainingData, lessons: Sequence[Section]) -> None:
        self._member = member
        self._data = data
        self._lessons, self._exam = lessons[::2], lessons[1::2]
        self._chosen = size
        self.stage = size.stage
        self.sizes = [each.stage for each in member.sizes]

    def grow(self, samples: int, expected_error: float, persistence: float) -> None:
        """On so many recorded samples, until what it lacks is lost in the error to expect on new data."""
        trainer = self._trainer(self._data.thinned(samples))
        first = self._taught(trainer)
        growth = Growth(trainer, first, first, [trainer.options.seed], inherited=first.model.n_splits)
        self.sizes = [size for size in self.sizes if size.dynamics.n_parameters < first.model.n_parameters]
        self._offer(trainer, first)
        idle = 0
        while idle < 2 and growth.split():
            before, after = growth.sizes[-2:]
            gain = (before.error**2 - after.error**2) / (after.model.n_splits - before.model.n_splits)
            idle = idle + 1 if gain < (_LEAST_GAIN + _GAIN * persistence) * expected_error**2 else 0
            self.sizes.append(self._on_records(trainer, growth.sizes[-2]))
            if not idle:
                self._offer(trainer, after)
        self.sizes.append(self._on_records(trainer, growth.sizes[-1]))

    def finish(self) -> None:
        """Train it to the end, on all samples."""
        trainer = self._trainer(self._data)
        self._offer(trainer, self._taught(trainer))

    def _offer(self, trainer: Trainer, size: Assessed) -> None:
        """Take it unless the validation records, the exam or the settling scan speak against it."""
        if self._data.validation and size.held_out_error > _SETBACK * self._chosen.held_out_error:
            return
        if self._exam_error(size) > _SETBACK * self._exam_error(self._chosen):
            return
        stage, inputs = self._on_records(trainer, size), self._data.some_inputs()
        if is_sound(stage, inputs) or not is_sound(self.stage, inputs):
            self._chosen, self.stage = size, stage

    def _exam_error(self, size: Assessed) -> float:
        """It shows a model that runs away on inputs that it was not trained on."""
        simulator, start = simulator_of(size.stage.dynamics), size.stage.initial_state
        errors = (each.errors(simulator.simulate(each.inputs, start.copy())[1]) for each in self._exam)
        return float(np.sqrt(sum(np.vdot(each, each) for each in errors)))

    def _taught(self, trainer: Trainer) -> Assessed:
        size = self._chosen
        guess = trainer.assess(trainer.starting_from(size.model, size.stage.initial_state, size.error))
        self._chosen = replace(size, typical=guess.typical)  # a member may have been judged on its fold
        return trainer.assess(trainer.train(guess.estimate, guess, _ITERATIONS, 3e-4))

    def _trainer(self, data: TrainingData) -> Trainer:
        return self._member.trainer.on(replace(data, records=[*self._lessons, *data.records]))

    def _on_records(self, trainer: Trainer, size: Assessed) -> Stage:
        """With the range of states, the initial state and the training error of the records alone."""
        if not self._lessons:
            return size.stage
        lessons, dynamics = len(self._lessons), size.stage.dynamics
        assessor = Assessor(TrainingData(trainer.data.records[lessons:]), trainer.workers, trainer.options.loss)
        runs = assessor.run(simulator_of(dynamics), trainer.first_states(size.estimate)[lessons:])
        state_range = state_ranges(runs.reached, dynamics.limits, tolerance=RANGE_TOLERANCE, size=runs.scale)[1]
        return Stage(dynamics, runs.initial_state, state_range, runs.error, size.stage.validation_error)
