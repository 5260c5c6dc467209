"""The search for a model: dead times, order and state basis by short races, then growth and the choice of size."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train import limits, selection
from lmssn_train.linear.start import Linear, fit_linear, plausible_delays
from lmssn_train.local_models.growth import Growth
from lmssn_train.local_models.structure import skeleton
from lmssn_train.local_models.trainer import STATE_MARGIN, Assessed, Trainer
from lmssn_train.model import Stage
from lmssn_train.optimise.objective import OutOfTimeError, Workers
from lmssn_train.options import FitOptions
from lmssn_train.training_data import FOLDS, TrainingData

log = logging.getLogger("lmssn")

_SHORT_DATA = 4_000  # samples; with fewer, one held-out fifth says too little
_RACE_SPLITS, _BASES = 3, 3
_HIGHEST_ORDER = 8  # that is tried unasked
_WORTHWHILE = 0.97  # another state or a dead time has to lower the error by this factor
_INTEGRATOR_MARGIN = 2.0


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    sizes: list[Stage]
    delays: tuple[int, ...]
    selection: str
    margin: float
    stopped: str | None  # why it ended early


class Search:
    def __init__(
        self,
        data: TrainingData,
        options: FitOptions,
        names: tuple[list[str], list[str]],
        workers: Workers,
        began: float,
    ) -> None:
        self.all_data, self.options, self.names, self.workers = data, options, names, workers
        self.method = options.selection
        if self.method == "auto":
            self.method = "validation" if data.validation or data.samples >= _SHORT_DATA else "cross-validation"
        if self.method == "validation" and data.validation:
            self.data = data
        else:
            self.all_data = TrainingData([*data.records, *data.validation])
            self.data = self.all_data.fold(FOLDS - 1) if self.method == "validation" else self.all_data
        self.began, self._deadline = began, np.inf
        self.stopped: str | None = None
        self.lines: list[Growth] = []

    def run(self, resumed: tuple[Stage, Sequence[int]] | None = None) -> Outcome:
        """Whenever it is stopped, the best model so far is the result."""
        line = None
        with self._until(0.4):
            line = self._resume(*resumed) if resumed else self._choose_start()
        line = line or min(self.lines, key=lambda each: min(self._scores(each)))
        scores = None
        if self.method == "cross-validation":
            with self._until(0.8):
                scores = self._cross_validate(line)
        with self._until(0.93):
            self._grow(line, selection.chosen(scores) if scores else None)
        if scores:
            pairs = zip(line.sizes, scores, strict=False)
            line.sizes = [replace(size, stage=replace(size.stage, validation_error=score)) for size, score in pairs]
        best = line.sizes[selection.chosen(self._scores(line))]
        stage = best.stage
        with self._until(1.0):
            stage = self._finished(line, best)
        sizes = [size.stage for size in line.sizes]
        return Outcome(stage, sizes, line.delays, self.method, line.trainer.margin, self.stopped)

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

    def _scores(self, line: Growth) -> list[float]:
        return [selection.score(size, self.method, line.trainer.objective.measurements) for size in line.sizes]

    def _add_line(self, trainer: Trainer, stage_guess: Assessed, delays: Sequence[int], seed: int) -> Growth:
        start = trainer.assess(trainer.train(stage_guess.estimate, stage_guess, 20, 1e-3))
        self.lines.append(Growth(trainer, start, delays, seed))
        self.workers.deadline = self._deadline  # from here on there is a model to return
        return self.lines[-1]

    def _resume(self, stage: Stage, delays: Sequence[int]) -> Growth:
        trainer = Trainer(self.data.with_delays(delays), self.options, self.workers)
        centre, span = stage.dynamics.limits.mean(axis=0), np.ptp(stage.dynamics.limits, axis=0)
        model = replace(stage.dynamics, limits=centre + np.outer([-2, 2], span), hard=False)
        guess = trainer.assess(trainer.starting_from(model, stage.initial_state, stage.training_error))
        return self._add_line(trainer, guess, delays, self.options.seed)

    def _start(self, linear: Linear, delays: Sequence[int], basis: int) -> Growth:
        model = skeleton(self.options, linear.order, *self.names).with_matrix(linear.in_basis(basis, self.options.seed))
        if model.n_parameters > (self.options.max_parameters or limits.PARAMETERS):
            raise InputError(f"the linear model of order {linear.order} already has {model.n_parameters} parameters")
        # A state that barely forgets, such as a position, can go far beyond where it was in training.
        integrating = (1 - linear.slowest_pole) * max(map(len, self.data.records)) < 1
        margin = _INTEGRATOR_MARGIN if integrating else STATE_MARGIN
        trainer = Trainer(self.data.with_delays(delays), self.options, self.workers, margin)
        guess = trainer.assess(trainer.starting_from(model, np.zeros(linear.order), linear.error))
        return self._add_line(trainer, guess, delays, self.options.seed * _BASES + basis)

    def _raced(self, line: Growth, label: str) -> float:
        """How good a start looks after a few splits."""
        while line.splits < _RACE_SPLITS and line.split():
            pass
        result = float(np.sqrt(line.current.stage.training_error * min(self._scores(line))))
        log.info("trying %s: error %.4g", label, result)
        return result

    def _choose_start(self) -> Growth:
        options, inputs = self.options, self.names[0]
        log.info("fitting linear models")
        if options.delays is None:
            choices = plausible_delays(self.data)
        else:
            choices = [tuple(options.delays.get(name, 0) for name in inputs)]
        order, choices = self._linear_scan(choices)

        def entry(order: int, delays: tuple[int, ...]) -> tuple[float, Linear, Growth]:
            linear = fit_linear(self.data.with_delays(delays), order, self.workers)
            line = self._start(linear, delays, 0)
            label = f"order {order}" + f" with dead times {delays}" * any(delays)
            return self._raced(line, label), linear, line

        best = entry(order, choices[0])
        for delays in choices[1:]:
            best = min(
                best, entry(order, delays), key=lambda each, held=best: each[0] * (_WORTHWHILE if each is held else 1)
            )
        while options.order is None and self._fits(best[1].order + 1):
            higher = entry(best[1].order + 1, best[2].delays)
            if higher[0] > _WORTHWHILE * best[0]:
                break
            best = higher
        result, linear, line = best
        for basis in range(1, _BASES if linear.order > 1 and options.model != "linear" else 0):
            other = self._start(linear, line.delays, basis)
            if (other_result := self._raced(other, f"state basis {basis + 1}")) < result:
                result, line = other_result, other
        return line

    def _fits(self, order: int) -> bool:
        parameters = skeleton(self.options, order, *self.names).n_parameters
        return order <= _HIGHEST_ORDER and parameters <= min(
            self.options.max_parameters or np.inf, self.data.samples / 4
        )

    def _linear_scan(self, choices: list[tuple[int, ...]]) -> tuple[int, list[tuple[int, ...]]]:
        """The order past which linear models gain little, and the dead times that cost them nothing."""

        def error(order: int, delays: tuple[int, ...]) -> float:
            return fit_linear(self.data.with_delays(delays), order, self.workers, thorough=False).error + 1e-5

        order = self.options.order or (2 if self.options.structure == "wiener-hammerstein" else 1)
        if len(choices) > 1:
            errors = [error(self.options.order or 3, delays) for delays in choices]
            choices = [delays for delays, each in zip(choices, errors, strict=True) if each < 1.02 * min(errors)]
        if self.options.order is None:
            lowest = error(order, choices[0])
            for higher in range(order + 1, _HIGHEST_ORDER + 1):
                if higher > order + 2 or not self._fits(higher):
                    break
                if (lower := error(higher, choices[0])) < _WORTHWHILE ** (higher - order) * lowest:
                    order, lowest = higher, lower
        return order, choices

    def _grow(self, line: Growth, splits: int | None) -> None:
        """Grow to that many splits, or else until it is no use."""
        while not (
            selection.has_levelled_off(line.sizes, self._scores(line)) if splits is None else line.splits >= splits
        ):
            if not line.split():
                break
            stage = line.sizes[-1].stage
            validation = "" if stage.validation_error is None else f", validation {stage.validation_error:.4g}"
            log.info(
                "%d parameters: training error %.4g%s", stage.dynamics.n_parameters, stage.training_error, validation
            )

    def _cross_validate(self, line: Growth) -> list[float]:
        """The held-out error after each number of splits, over all folds."""
        start, folds = line.sizes[0], []
        for number in range(FOLDS):
            trainer = Trainer(line.trainer.data.fold(number), self.options, self.workers, line.trainer.margin)
            soft = trainer.starting_from(
                replace(start.stage.dynamics, hard=False), start.stage.initial_state, start.stage.training_error
            )
            folds.append(
                Growth(trainer, trainer.assess(trainer.train(soft, start, 10, 1e-3)), line.delays, self.options.seed)
            )
        scores: list[float] = []
        while not scores or (
            not selection.has_levelled_off(folds[0].sizes, scores) and all(fold.split() for fold in folds)
        ):
            scores.append(float(np.sqrt(np.mean([self._scores(fold)[-1] ** 2 for fold in folds]))))
            log.info("%d splits: cross-validation error %.4g", len(scores) - 1, scores[-1])
        return scores

    def _finished(self, line: Growth, best: Assessed) -> Stage:
        """Train the chosen size to the end, on the held-out blocks too. Validation records stay held out."""
        trainer = line.trainer
        if trainer.data.held_out:
            trainer = Trainer(self.all_data.with_delays(line.delays), self.options, self.workers, trainer.margin)
        before = trainer.assess(best.estimate).stage
        after = trainer.assess(trainer.train(best.estimate, best, 15, 1e-4)).stage
        if trainer.data.validation:
            return min(best.stage, after, key=lambda stage: stage.validation_error or 0)
        return replace(
            min(before, after, key=lambda stage: stage.training_error), validation_error=best.stage.validation_error
        )
