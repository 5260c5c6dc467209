"""The identification of an LMSSN: pilots settle its form, a committee grows, and a student learns from that."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from lmssn_train.data.training import FOLDS, LAST_FOLD, TrainingData
from lmssn_train.identify.drift import estimate_drift, with_drift
from lmssn_train.identify.job import Delays, Job, Outcome
from lmssn_train.identify.lmssn.committee import Committee, varied_inputs
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.relevance import Relevance, relevance
from lmssn_train.identify.lmssn.starts import WORTHWHILE, Starts
from lmssn_train.identify.lmssn.student import Student

log = logging.getLogger("lmssn")


@dataclass(frozen=True)
class _Effort:
    members: int
    samples: int  # that each grows on, counted once for each output
    lesson_samples: int


_EFFORTS = {
    "quick": _Effort(1, 60_000, 0),
    "normal": _Effort(FOLDS, 60_000, 24_000),
    "thorough": _Effort(3 * FOLDS, 200_000, 100_000),
}
_PILOT_SAMPLES, _PILOT_ROUNDS = 40_000, 3


def identify(job: Job) -> Outcome:
    return _Identification(job).run()


class _Identification:
    """Whenever it is stopped, the best model so far is the result."""

    def __init__(self, job: Job) -> None:
        self.job = job
        self.effort = _EFFORTS[job.options.effort]
        self.outputs = len(job.names[1])
        self.data = job.data  # with the drift, once that is known
        self.delays: Delays = ()
        self.members: list[Member] = []  # at first, the best pilot
        self.relevance = Relevance({}, [])

    def run(self) -> Outcome:
        job = self.job
        with job.until(0.25):
            self._pilots()
        with job.until(0.6):
            self._committee([])
            if len(job.names[0]) > 1:
                found = relevance(self.members, job.workers)
                if found.unused:
                    self._committee(found.unused)
                self.relevance = found
        return self._delivered()

    def _pilots(self) -> None:
        """Settle the dead times and then the order, each by a few splits. Their errors show the drift."""
        job = self.job
        starts = Starts(self._part(LAST_FOLD, _PILOT_SAMPLES), job.options, job.names, job.workers)
        order, choices = starts.scan()

        def wins(order: int, delays: Delays) -> bool:
            pilot = starts.member(starts.linear(order, delays), delays, self._fold(0), 0)
            if not self.members:
                self.members, self.delays = [pilot], delays
                job.has_a_model()
            pilot.grow(_PILOT_ROUNDS)
            log.info("trying order %d with the dead times %s: error %.4g", order, delays, pilot.promise)
            if better := pilot.promise < WORTHWHILE * self.members[0].promise:
                self.members, self.delays = [pilot], delays
            return better

        for delays in choices:
            wins(order, delays)
        while job.options.order is None and starts.allows(order + 1) and wins(order + 1, self.delays):
            order += 1
        self._find_drift(self.members[0])

    def _find_drift(self, member: Member) -> None:
        records = self.data.thinned(400_000).with_delays(self.delays).records
        errors = member.trainer.errors_on(member.chosen, records)
        self.data = with_drift(self.data, drift := estimate_drift(records, errors))
        log.info("drift %s", drift)

    def _fold(self, number: int) -> int | None:
        """That a member holds out; none if validation records do that job."""
        selection = self.job.options.selection
        if self.data.validation and selection != "cross-validation":
            return None
        return LAST_FOLD if selection == "validation" else (LAST_FOLD + number) % FOLDS

    def _part(self, number: int, samples: int) -> TrainingData:
        fold = self._fold(number)
        data = self.data if fold is None else self.data.fold(fold)
        return data.thinned(samples // self.outputs, phase=number * 0.382 % 1)

    def _committee(self, unused: list[int]) -> None:
        job, order = self.job, self.members[0].sizes[0].model.order
        starts = Starts(self._part(0, _PILOT_SAMPLES), job.options, job.names, job.workers, unused)
        linear = starts.linear(order, self.delays)
        grown: dict[int, Member] = {}

        def grow(number: int) -> None:
            own = replace(starts, data=self._part(number, self.effort.samples))
            grown[number] = member = own.member(linear, self.delays, self._fold(number), number)
            member.grow()
            size = member.chosen
            log.info(
                "member %d: %d parameters, training error %.4g, held out %.4g; %s",
                number + 1,
                size.model.n_parameters,
                size.error,
                size.stage.validation_error or 0,
                np.round(member.scores, 4),
            )

        job.workers.side_by_side(grow, range(self.effort.members))
        self.members = [grown[number] for number in sorted(grown)]

    def _delivered(self) -> Outcome:
        job, members = self.job, self.members
        errors = np.array([member.overall_error for member in members])
        best = members[int(errors.argmin())]
        self._find_drift(best)
        lessons = []
        if len(members) > 1 and not all(member.chosen.model.is_linear for member in members):
            committee = Committee([member.chosen.stage for member in members], errors)
            random = np.random.default_rng(job.options.seed)
            inputs = varied_inputs(self.data.records, self.delays, self.effort.lesson_samples, random)
            lessons = [*map(committee.lesson, inputs)]
        student = Student(job, self.data.with_delays(self.delays), lessons, best.chosen, best.trainer.margin)
        with job.until(0.85):
            if lessons:
                student.grow(float(np.median([min(member.scores) for member in members])))
                log.info("student %s", [(s.model.n_parameters, round(s.error, 4)) for s in student.sizes])
        size = student.chosen()
        with job.until(1.0):
            finished = student.finished(size)
            size = finished if student.is_sound(finished.stage) or not student.is_sound(size.stage) else size
        stage = student.on_records(size.stage)
        sizes = [each.stage for each in best.sizes if each.model.n_parameters < student.sizes[0].model.n_parameters]
        sizes += [each.stage for each in student.sizes]
        unseen = {member.fold: member.chosen.stage for member in reversed(members) if member.fold is not None}
        found = self.relevance
        return Outcome(
            stage,
            best.sizes[0].stage,
            self.delays,
            sizes,
            margin=best.trainer.margin,
            unseen=unseen,
            importance=found.importance,
            unused=found.unused,
        )
