"""Run the trials of one round on the workers, in the time that the round has."""

from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from lmssn.budget.clock import Clock
from lmssn.budget.front import Candidates, Factors, calibration
from lmssn.budget.journal import Journal
from lmssn.budget.trial import Result, Trial, run
from lmssn.budget.workers import Workers
from lmssn_codegen.errors import InputError
from lmssn_codegen.progress import Progress

_LEAST_SHARE = 0.1  # of a round's time; with less left, no trial starts
_POLL = 0.5  # seconds


@dataclass
class Rounds:
    journal: Journal
    workers: Workers
    clock: Clock
    bar: Progress
    factors: Factors | None = None

    def run(self, trials: Iterable[Trial], share: float) -> list[Result]:
        """The results of those that are on disk, or are done within that share of the time for trials.

        After the first round, the emulator shows how far the estimates are off for this compiler and these models.
        """
        planned = {self.journal.key(trial): trial for trial in trials}
        self._work([trial for trial in planned.values() if not self.journal.recall(trial)], self.clock.deadline(share))
        if self.factors is None:
            self.factors = calibration(Candidates(self.journal, {}), self.clock)
        return [self.journal.results[key].corrected(self.factors) for key in planned if key in self.journal.results]

    def _work(self, waiting: list[Trial], deadline: float) -> None:
        latest_start = monotonic() + (1 - _LEAST_SHARE) * (deadline - monotonic())
        running: dict[Future[Any], Trial] = {}
        while not self._is_time_up():
            while waiting and len(running) < max(self.workers.slots, 1):
                if monotonic() > latest_start and (self.journal.results or running):
                    break
                trial = waiting.pop(0)
                running[self._submit(trial, deadline)] = trial
            if not running:
                break
            for future in wait(running, _POLL, FIRST_COMPLETED).done:
                self.journal.enter(running.pop(future), future)
            note = f"{len(self.journal.results)} trials done" if self.workers.slots else "waiting for a worker"
            self.bar.reach(monotonic() - self.clock.began, note)
        self.journal.unfinished += len(waiting) + len(running)

    def _submit(self, trial: Trial, deadline: float) -> Future[Any]:
        seconds = max(deadline - monotonic(), 1) if deadline < inf else None
        return self.workers.submit(run, trial, self.journal.options.target, self.journal.options.dtypes, seconds)

    def _is_time_up(self) -> bool:
        """Trials that still run are then given up, unless there is no model at all yet."""
        if monotonic() < self.clock.deadline():
            return False
        if not (self.journal.results or self.workers.slots):
            raise InputError("the cluster had no worker within the time limit")
        return bool(self.journal.results)
