"""The identification of an LMSSN: small committees settle its form, the best one grows, and a student learns."""

import logging
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.progress import Progress, progress
from lmssn_train.data.section import Section
from lmssn_train.data.training import FOLDS, LAST_FOLD
from lmssn_train.identify import held_out
from lmssn_train.identify.disturbances import estimate_disturbance, with_disturbance
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.lmssn.committee import Committee, Form
from lmssn_train.identify.lmssn.dead_times import corrected_delays
from lmssn_train.identify.lmssn.lessons import lessons_of, varied_inputs
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.relevance import relevance
from lmssn_train.identify.lmssn.starts import LinearFits
from lmssn_train.identify.lmssn.student import Student
from lmssn_train.identify.lmssn.trainer import Assessed
from lmssn_train.identify.structure import lowest_order

log = logging.getLogger("lmssn")


@dataclass(frozen=True)
class _Effort:
    seats: int  # in a committee
    rivals: int  # starts that compete for each seat
    samples: int  # that a member grows on, counted once for each output
    lesson_samples: int  # with those of the exam
    revises: bool = True  # its dead times and inputs, and starts again with them


_EFFORTS = {
    "quick": _Effort(1, 2, 60_000, 0, revises=False),
    "normal": _Effort(FOLDS, 2, 60_000, 96_000),
    "thorough": _Effort(3 * FOLDS, 3, 200_000, 200_000),
}
_TRIAL_ROUNDS, _REVIEW_ROUNDS = 3, 6
_SCOUTS, _SCOUT_ORDER = 2, 3  # at a lower order, a dead time would stand in for a missing state
_CLEARLY = 0.92  # linear models and a few splits are rough judges, so it takes this factor in error to sway them
_BY_FAR = 0.8  # and this one for an integrator, which does harm where there is none
_SLOW = 20  # time constants in a record, below which a state may be an integrator
_STUDENT_SHARE = 3  # times the samples of a member
_MANY_SIGNALS = 5
_DRIFT_SAMPLES = 400_000


def identify(job: Job) -> Outcome:
    with progress("fitting") as bar:
        return _Identification(job, bar).run()


class _Identification:
    """Whenever it is stopped, the best model so far is the result."""

    committee: Committee

    def __init__(self, job: Job, bar: Progress) -> None:
        self.job = job
        self.bar = bar
        self.effort = _EFFORTS[job.options.effort]
        n_inputs, n_outputs = map(len, job.names)
        self.share = min(1.0, (1 + n_inputs) / _MANY_SIGNALS)  # fewer inputs are covered by fewer samples
        self.samples = int(self.share * self.effort.samples / n_outputs)
        self.data = job.data  # with the drift, once that is known
        self.importance: dict[int, float] = {}
        self.starts = 0  # so far

    def run(self) -> Outcome:
        with self.job.until(0.3):
            self._scout()
            self._try_integrator()
            self._choose_order()
        with self.job.until(0.45):
            self._review()
        with self.job.until(0.7):
            self._grow(self.committee, _REVIEW_ROUNDS + 2)
            self._find_disturbance()
            self._grow(self.committee)
        return self._delivered()

    def _scout(self) -> None:
        """A few models find the dead times and the drift, both of which would mislead the choice of the order."""
        log.info("fitting linear models")
        order, choices = self._fits(0).scan(_CLEARLY)
        seats = min(self.effort.seats, _SCOUTS)
        roomy = self.job.options.order is None and len(choices) > 1 and self._fits(0).allows(_SCOUT_ORDER)
        likeliest, *others = (Form(max(order, _SCOUT_ORDER) if roomy else order, delays) for delays in choices)
        self.committee = self._seated(likeliest, seats)
        self.job.has_a_model()
        self._grow(self.committee, _TRIAL_ROUNDS)
        for form in others:
            rival = self._tried(form, seats)
            if rival.score < _CLEARLY * self.committee.score:
                self.committee = rival
        self._find_disturbance()
        self.committee = self._tried(replace(self.committee.form, order=order), self.effort.seats)

    def _choose_order(self) -> None:
        """Go up for as long as that pays, or else down, since linear models pass nonlinearity off as further states."""
        if self.job.options.order is not None:
            return
        first = self.committee
        while self._fits(0).allows(self.committee.form.order + 1):
            larger = self._with_order(1)
            if not self.committee.is_beaten_by(larger):
                break
            self.committee = larger
        while first.form.order >= self.committee.form.order > lowest_order(self.job.options):
            smaller = self._with_order(-1)
            if smaller.is_beaten_by(self.committee):
                break
            self.committee = smaller

    def _try_integrator(self) -> None:
        """Where a position may be anywhere, what a model learns from it is an accident of the recording."""
        options = self.job.options
        form = replace(self.committee.form, order=options.order or max(self.committee.form.order, 2), integrator=True)
        if options.structure != "miso" or options.equations or options.model == "linear" or form.order < 2:
            return
        linear = self._fits(0).linear(form.order, form.delays, thorough=False)
        if (1 - linear.slowest_pole) * max(map(len, self.data.records)) < _SLOW and self._fits(0).allows(form.order):
            rival = self._tried(form, self.effort.seats)
            if rival.score < _BY_FAR * self.committee.score:
                self.committee = rival

    def _review(self) -> None:
        """Half-grown members know enough to correct the dead times, and to tell which inputs are of no use."""
        committee = self.committee = self._with_rivals(self.committee)
        self._find_disturbance()
        self._grow(committee, _REVIEW_ROUNDS)
        self._find_disturbance()
        form = committee.form
        if self.job.options.delays is None and self.effort.revises:
            form = replace(form, delays=corrected_delays(committee))
        if len(form.delays) > 1:
            self.importance, unused = relevance(committee)
            form = replace(form, unused=unused) if self.effort.revises else form
        if form != committee.form:
            revised = self._with_rivals(self._tried(form, self.effort.seats))
            self._grow(revised, _REVIEW_ROUNDS)
            if _CLEARLY * revised.score < committee.score:
                self.committee = revised

    def _delivered(self) -> Outcome:
        job, committee, form = self.job, self.committee, self.committee.form
        sizes, lessons = committee.best_sizes(), list[Section]()
        with job.until(0.75):
            self._find_disturbance()
            sizes = committee.sound_sizes()
            lessons = self._lessons(sizes)
        member, size = min(zip(committee.members, sizes, strict=True), key=lambda pair: pair[0].score(pair[1]))
        student = Student(member, size, self.data.with_delays(form.delays), lessons)
        with job.until(0.88):
            if lessons:
                log.info("teaching one model what the committee knows")
                student.grow(_STUDENT_SHARE * self.samples, committee.score, committee.persistence)
        with job.until(1.0):
            student.finish()
        folds = {self._fold(seat): each.stage for seat, each in enumerate(sizes[:FOLDS])}
        return Outcome(
            student.stage,
            base=member.sizes[0].stage,
            delays=form.delays,
            sizes=student.sizes,
            margin=member.trainer.margin,
            unseen={fold: stage for fold, stage in folds.items() if fold is not None},
            importance=self.importance,
            unused=form.unused,
        )

    def _lessons(self, sizes: list[Assessed]) -> list[Section]:
        """The largest sizes teach too: what they overfit differs from member to member, and cancels."""
        if len(sizes) == 1 or all(each.model.is_linear for each in sizes):
            return []
        teachers = sizes + [size for member in self.committee.members for size in member.sizes[1:][-2:]]
        random = np.random.default_rng(self.job.options.seed)
        samples = int(self.share * self.effort.lesson_samples)
        inputs = varied_inputs(self.data.records, self.committee.form.delays, samples, random)
        return lessons_of(self.committee, teachers, inputs)

    def _with_order(self, change: int) -> Committee:
        form = self.committee.form
        return self._tried(replace(form, order=form.order + change), self.effort.seats)

    def _with_rivals(self, committee: Committee) -> Committee:
        for _ in range(self.effort.rivals - 1):
            committee = committee.merged(self._tried(committee.form, self.effort.seats))
        return committee

    def _tried(self, form: Form, seats: int) -> Committee:
        committee = self._seated(form, seats)
        self._grow(committee, _TRIAL_ROUNDS)
        return committee

    def _seated(self, form: Form, seats: int) -> Committee:
        """A new committee of linear models."""
        first = self.starts
        self.starts += seats
        fits = [self._fits(first // seats % seats, form)]
        if self.data.records[0].disturbance and seats > 1:  # what passes for drift may be a slow state
            fits.append(replace(fits[0], data=with_disturbance(fits[0].data, None)))
        linears = self.job.workers.side_by_side(lambda each: each.linear(form.order, form.delays), fits)

        def member(seat: int) -> Member:
            linear = linears[seat % len(linears)]
            return self._fits(seat, form).member(linear, form.delays, first + seat, integrator=form.integrator)

        return Committee(form, self.job.workers.side_by_side(member, range(seats)))

    def _grow(self, committee: Committee, rounds: float = np.inf) -> None:
        form = committee.form
        committee.grow(rounds, lambda score: self.bar.advance(note=f"order {form.order}, error {score:.4g}"))
        size = committee.best_sizes()[0]
        log.info(
            "order %d, dead times %s, %d parameters: training error %.4g, score %.4g",
            *(form.order, form.delays, size.model.n_parameters, size.error, committee.score),
        )

    def _find_disturbance(self) -> None:
        """Slow errors of a small model look like drift too, so this is repeated as the members grow."""
        records = self.job.data.thinned(_DRIFT_SAMPLES).with_delays(self.committee.form.delays).records
        stage = min(self.committee.best_sizes(), key=lambda size: size.error).stage
        errors = [held_out.free_run_errors(stage, record) for record in records]
        squared = self.job.options.loss == "squared"  # outliers would lead the filter of a drift astray
        disturbance = estimate_disturbance(records, errors, drifting=squared)
        self.data = with_disturbance(self.data, disturbance)
        self.committee.allow_for(disturbance)

    def _fold(self, seat: int) -> int | None:
        """That its member holds out; none if validation records do that job."""
        selection = self.job.options.selection
        if self.data.validation and selection != "cross-validation":
            return None
        return LAST_FOLD if selection == "validation" else (LAST_FOLD + seat) % FOLDS

    def _fits(self, seat: int, form: Form | None = None) -> LinearFits:
        """Of long data, each seat gets another part."""
        fold = self._fold(seat)
        data = self.data if fold is None else self.data.fold(fold)
        data = data.thinned(self.samples, phase=seat / self.effort.seats)
        return LinearFits(data, self.job.options, self.job.names, self.job.workers, form.unused if form else ())
