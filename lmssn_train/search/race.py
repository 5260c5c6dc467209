"""Race the starts for a few splits each, grow the best ones, and finish the best size."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from lmssn_train.linear.start import Linear
from lmssn_train.local_models.trainer import Trainer
from lmssn_train.model import Stage
from lmssn_train.optimise.objective import OutOfTimeError, Workers
from lmssn_train.options import FitOptions
from lmssn_train.search.line import Line
from lmssn_train.search.starts import WORTHWHILE, Delays, Starts
from lmssn_train.training_data import FOLDS, TrainingData

log = logging.getLogger("lmssn")

_SHORT_DATA = 4_000  # samples; with fewer, one held-out fifth says too little
_RACE_SPLITS, _BASES, _FINALISTS = 3, 3, 2
_CLEARLY = 0.92  # a few splits say little about dead times, so it takes this much to overrule the impulse response
_GAP = 1.03  # another finalist has little to add to one whose score is within this factor of its training error


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    sizes: list[Stage]
    delays: Delays
    selection: str
    margin: float
    stopped: str | None  # why it ended early


class Search:
    def __init__(
        self,
        data: TrainingData,
        options: FitOptions,
        names: tuple[Sequence[str], Sequence[str]],
        workers: Workers,
        began: float,
    ) -> None:
        if options.selection == "auto":
            enough = data.validation or data.samples >= _SHORT_DATA
            options = replace(options, selection="validation" if enough else "cross-validation")
        self.all_data = data
        if options.selection != "validation" or not data.validation:
            self.all_data = TrainingData([*data.records, *data.validation])
            data = self.all_data.fold(FOLDS - 1) if options.selection == "validation" else self.all_data
        self.options, self.workers, self.starts = options, workers, Starts(data, options, names, workers)
        self.began, self._deadline = began, np.inf
        self.stopped: str | None = None
        self.lines: list[Line] = []

    def run(self, resumed: tuple[Stage, Delays] | None = None) -> Outcome:
        """Whenever it is stopped, the best model so far is the result."""
        finalists = None
        with self._until(0.4):
            finalists = [self._entered(self.starts.from_saved(*resumed))] if resumed else self._race()
        with self._until(0.93):
            for line in (finalists or sorted(self.lines, key=lambda each: each.promise))[:_FINALISTS]:
                self._grow(line)
                if line.scores[line.chosen] < _GAP * line.sizes[line.chosen].stage.training_error:
                    break
        line = min(self.lines, key=lambda each: each.scores[each.chosen])
        stage = line.sizes[line.chosen].stage
        with self._until(1.0):
            stage = self._finished(line)
        sizes = [size.stage for size in line.sizes]
        return Outcome(stage, sizes, line.delays, self.options.selection, line.trainer.margin, self.stopped)

    @contextmanager
    def _until(self, share: float) -> Iterator[None]:
        """Run a phase until that share of the time limit is used, or until Ctrl-C."""
        interrupted = self.stopped == "interrupted"
        self._deadline = 0 if interrupted else self.began + share * (self.options.time_limit or np.inf)
        self.workers.deadline = self._deadline if self.lines else np.inf
        try:
            yield
        except OutOfTimeError:
            self.stopped = self.stopped or "time limit"
        except KeyboardInterrupt:
            if not self.lines:
                raise
            self.stopped = "interrupted"

    def _entered(self, line: Line) -> Line:
        self.lines.append(line)
        self.workers.deadline = self._deadline  # from here on there is a model to return
        while len(line.sizes) <= _RACE_SPLITS and line.split():
            pass
        log.info("trying %s: error %.4g", line.label, line.promise)
        return line

    def _race(self) -> list[Line]:
        """Settle the dead times, then the order, then rank the state bases."""
        starts = self.starts
        log.info("fitting linear models")
        order, choices = starts.scan()

        def entry(order: int, delays: Delays) -> tuple[Linear, Line]:
            linear = starts.linear(order, delays)
            return linear, self._entered(starts.from_linear(linear, delays, 0, refined=False))

        linear, line = entry(order, choices[0])
        for delays in choices[1:]:
            if (other := entry(order, delays))[1].promise < _CLEARLY * line.promise:
                linear, line = other
                break
        while self.options.order is None and starts.allows(linear.order + 1):
            if (other := entry(linear.order + 1, line.delays))[1].promise > WORTHWHILE * line.promise:
                break
            linear, line = other
        if self.options.model == "linear":
            return [line]
        variants = [(basis, False) for basis in range(1, _BASES if linear.order > 1 else 0)]
        variants += [(0, True)] if linear.unrefined and _BASES > 1 else []
        others = [self._entered(starts.from_linear(linear, line.delays, basis, refined=r)) for basis, r in variants]
        return sorted([line, *others], key=lambda each: each.promise)

    def _grow(self, line: Line) -> None:
        log.info("growing %s", line.label)
        while not line.has_levelled_off and line.split():
            stage = line.sizes[-1].stage
            held = "" if stage.validation_error is None else f", on held-out data {stage.validation_error:.4g}"
            log.info("%d parameters: training error %.4g%s", stage.dynamics.n_parameters, stage.training_error, held)

    def _finished(self, line: Line) -> Stage:
        """Train the chosen size to the end, on the held-out blocks too. Validation records stay held out."""
        trainer, best = line.trainer, line.sizes[line.chosen]
        if trainer.data.held_out:
            trainer = Trainer(self.all_data.with_delays(line.delays), self.options, self.workers, trainer.margin)
        before = trainer.assess(best.estimate).stage
        after = trainer.assess(trainer.train(best.estimate, best, 15, 1e-4)).stage
        if trainer.data.validation:
            return min(best.stage, after, key=lambda stage: stage.validation_error or 0)
        better = min(before, after, key=lambda stage: stage.training_error)
        return replace(better, validation_error=best.stage.validation_error)
