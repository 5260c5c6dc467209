"""Race the starts for a few splits each, grow the best ones, and finish the best size."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from itertools import takewhile

import numpy as np

from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.training import FOLDS, SHORT_DATA, TrainingData
from lmssn_train.identify.job import Delays, Job, Outcome
from lmssn_train.identify.lmssn.line import VICINITY, Line
from lmssn_train.identify.lmssn.starts import WORTHWHILE, Start, Starts
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer
from lmssn_train.model.identified import Stage

log = logging.getLogger("lmssn")

_BASES, _RACE_SPLITS = 3, 3
_FINALISTS, _FINAL_SPLITS = 3, 8
_RACE_SAMPLES, _RACE_RECORDS = 300_000, 100  # starts race on no more than this, ...
_GROWTH_SAMPLES = 1_000_000  # ... and grow on no more than this. Samples count once for each output
_CLEARLY = 0.92  # a few splits say little about dead times, so it takes this much to overrule the favourite:
# those of the impulse response, or none where the data is too short to trust that
_SOUNDNESS_PRICE = 2  # the factor in error that passing the settling scan may cost
_TIE, _FAR_BETTER = 1.04, 0.92  # among validation errors this close, a training error this much lower decides
_GAP = 1.03  # another finalist has little to add to one whose score is within this factor of its training error


def identify(job: Job) -> Outcome:
    return Race(job).run()


class Race:
    def __init__(self, job: Job) -> None:
        data, options = job.data, job.options
        if options.selection == "auto":
            enough = data.validation or data.samples >= SHORT_DATA
            options = replace(options, selection="validation" if enough else "cross-validation")
        self.all_data = data
        if options.selection != "validation" or not data.validation:
            self.all_data = TrainingData([*data.records, *data.validation])
            data = self.all_data.fold(FOLDS - 1) if options.selection == "validation" else self.all_data
        self.job, self.options, self.whole = job, options, Starts(data, options, job.names, job.workers)
        self.starts = replace(self.whole, data=data.thinned(_GROWTH_SAMPLES // len(job.names[1]), len(data.records)))
        self.racing = replace(self.whole, data=data.thinned(_RACE_SAMPLES // len(job.names[1]), _RACE_RECORDS))
        self.lines: list[Line] = []
        self.raced: dict[Start, Line] = {}

    def run(self) -> Outcome:
        """Whenever it is stopped, the best model so far is the result."""
        ranked: list[Start] = []
        with self.job.until(0.4):
            if self.job.resumed:
                self._entered(self.starts.from_saved(*self.job.resumed))
            else:
                ranked = self._race()
        with self.job.until(0.93):
            ranked = ranked or sorted(self.raced, key=lambda start: self.raced[start].promise)
            self._final(map(self._finalist, ranked[:_FINALISTS]) if ranked else self.lines[:1])
        line, best, sound = self._chosen()
        stage = best.stage
        with self.job.until(1.0):
            finished = self._finished(line, best)
            stage = finished if not sound or self._is_sound(line, finished) else stage
        sizes = [size.stage for size in line.sizes]
        return Outcome(stage, sizes[0], line.delays, sizes, self.options.selection, line.trainer.margin, sound)

    def _chosen(self) -> tuple[Line, Assessed, bool]:
        """The best size that passes the settling scan, and whether it does.

        If those that fail are far better, the data itself oscillates or integrates, and the best of them is taken.
        """
        sizes = [(line, i) for line in self.lines for i in range(len(line.sizes))]
        best = min(line.scores[i] for line, i in sizes)

        def rank(size: tuple[Line, int]) -> tuple[float, int]:
            line, i = size
            return max(line.scores[i], VICINITY * best), line.sizes[i].model.n_parameters

        ranked = sorted((size for size in sizes if rank(size)[0] <= _SOUNDNESS_PRICE * best), key=rank)
        sound = (line.sizes[i] for line, i in ranked if self._is_sound(line, line.sizes[i].stage))
        if (chosen := next(sound, None)) is None:
            return ranked[0][0], ranked[0][0].sizes[ranked[0][1]], False
        if self.starts.data.validation:  # blocks of the training records need no second opinion
            limit = _TIE * (chosen.stage.validation_error or 0)
            tied = takewhile(lambda size: (size.stage.validation_error or 0) < limit, sound)
            rival = min(tied, key=lambda size: size.error, default=chosen)
            chosen = rival if rival.error < _FAR_BETTER * chosen.error else chosen
        return next(line for line in self.lines if any(size is chosen for size in line.sizes)), chosen, True

    def _is_sound(self, line: Line, stage: Stage) -> bool:
        records = line.trainer.data.thinned(_RACE_SAMPLES, _RACE_RECORDS).records
        return is_sound(stage, np.vstack([record.inputs for record in records]))

    def _entered(self, line: Line) -> Line:
        self.lines.append(line)
        self.job.has_a_model()
        while len(line.sizes) <= _RACE_SPLITS and line.split():
            pass
        log.info("trying %s: error %.4g", line.label, line.promise)
        return line

    def _race(self) -> list[Start]:
        """Settle the dead times, then the order, then rank the state bases."""
        log.info("fitting linear models")
        starts = self.racing
        order, choices = starts.scan()

        def promise(start: Start) -> float:
            if start not in self.raced:
                self.raced[start] = self._entered(starts.from_linear(start))
            return self.raced[start].promise

        def entry(order: int, delays: Delays) -> Start:
            return Start(starts.linear(order, delays), delays)

        best = entry(order, choices[0])
        promise(best)
        doubt = _CLEARLY if starts.data.samples >= SHORT_DATA else 1 / _CLEARLY
        for other in (entry(order, delays) for delays in choices[1:]):
            if promise(other) < (_CLEARLY if any(other.delays) else doubt) * promise(best):
                best = other
                break
        while self.options.order is None and starts.allows(best.linear.order + 1):
            if promise(higher := entry(best.linear.order + 1, best.delays)) > WORTHWHILE * promise(best):
                break
            best = higher
        if self.options.model == "linear":
            return [best]
        variants = [replace(best, basis=basis) for basis in range(1, _BASES if best.linear.order > 1 else 0)]
        variants += [replace(best, refined=True)] if best.linear.unrefined else []
        ranked = sorted([best, *variants], key=promise)
        close = [start for start in ranked if promise(start) < _SOUNDNESS_PRICE * promise(ranked[0])]
        return sorted(close, key=lambda start: self._standing(self.raced[start]))

    def _finalist(self, start: Start) -> Line:
        if self.racing.data is self.starts.data:
            return self.raced[start]
        line = self.starts.from_linear(start)
        self.lines.append(line)
        return line

    def _final(self, lines: Iterable[Line]) -> None:
        """Later splits cost the most, so only the best line goes all the way.

        If the data supports only a few splits, one line finds them. Short data is cheap enough to try all.
        """
        grown = []
        for line in lines:
            self._grow(line, _FINAL_SPLITS)
            grown.append(line)
            exhausted = line.chosen < _FINAL_SPLITS - 2 and self.options.selection != "cross-validation"
            if exhausted or min(line.scores) < _GAP * line.sizes[line.chosen].error:
                break
        self._grow(min(grown, key=self._standing), np.inf)

    def _standing(self, line: Line) -> tuple[bool, float]:
        """A state that never forgets can pass each record's offset off as learning, so lines without one come first."""
        return not self._is_sound(line, line.sizes[-1].stage), line.promise

    def _grow(self, line: Line, splits: float) -> None:
        log.info("growing %s", line.label)
        while len(line.sizes) <= splits and not line.has_levelled_off and line.split():
            stage = line.sizes[-1].stage
            held = "" if stage.validation_error is None else f", on held-out data {stage.validation_error:.4g}"
            log.info("%d parameters: training error %.4g%s", stage.dynamics.n_parameters, stage.training_error, held)

    def _finished(self, line: Line, best: Assessed) -> Stage:
        """Train the chosen size to the end, on all data with its held-out blocks. Validation records stay held out."""
        trainer = line.trainer
        if trainer.data.samples < self.all_data.samples:  # it grew on a part
            line = self.whole.from_saved(best.stage, line.delays)
            trainer, best = line.trainer, line.sizes[0]
        if trainer.data.held_out:
            trainer = Trainer(self.all_data.with_delays(line.delays), self.options, self.job.workers, trainer.margin)
        before, after = map(trainer.assess, (best.estimate, trainer.train(best.estimate, best, 15, 1e-4)))
        if trainer.data.validation:
            return min(best.stage, after.stage, key=lambda stage: stage.validation_error or 0)
        better = min(before, after, key=lambda size: size.error)
        return replace(better.stage, validation_error=best.stage.validation_error)
