"""Run trials, and keep each on disk as soon as it is finished."""

import hashlib
import json
import logging
from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from pydantic import TypeAdapter, ValidationError

from lmssn.budget.options import SearchOptions
from lmssn.budget.problem import Problem
from lmssn.budget.trial import Result, Trial, run
from lmssn.budget.workers import Cluster, Local
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import write_atomically
from lmssn_train.model import storage

log = logging.getLogger("lmssn")
_LEAST_SHARE = 0.1  # of a round's time; with less left, no trial starts


@dataclass(frozen=True)
class _Entry:
    result: Result
    time_limit: float | None  # of the search that ran it


@dataclass
class Journal:
    folder: Path
    problem: Problem
    options: SearchOptions
    results: dict[str, Result] = field(default_factory=dict)  # by key
    failures: dict[str, str] = field(default_factory=dict)  # by label
    factors: dict[str, tuple[float, float]] = field(default_factory=dict)  # for `Result.corrected`

    def key(self, trial: Trial) -> str:
        facts = self.problem.identity, vars(trial), self.options.target, self.options.dtypes
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]

    def model_path(self, key: str) -> Path:
        return self.folder / f"{key}.model.json"

    def run(self, trials: Iterable[Trial], workers: Local | Cluster, deadline: float) -> list[Result]:
        """The results of those that are on disk or start before the deadline, a reading of `time.monotonic`."""
        planned = {self.key(trial): trial for trial in trials}
        waiting, running = [key for key in planned if not self._recalled(key)], dict[Future[Any], str]()
        least = _LEAST_SHARE * (deadline - monotonic()) if deadline < inf else 0

        def may_start() -> bool:
            return deadline - monotonic() > max(least, 0) or not (self.results or running)

        while (waiting and may_start()) or running:
            while waiting and may_start() and len(running) < workers.slots:
                key, seconds = waiting.pop(0), max(deadline - monotonic(), 1) if deadline < inf else None
                running[workers.submit(run, planned[key], self.options.target, self.options.dtypes, seconds)] = key
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key = running.pop(future)
                self._finished(key, planned[key], future)
        return [self.results[key] for key in planned if key in self.results]

    def _recalled(self, key: str) -> bool:
        """A trial that was cut short runs again only if there is more time now."""
        with suppress(OSError, ValidationError):
            entry = TypeAdapter(_Entry).validate_json((self.folder / f"{key}.json").read_bytes())
            if self.model_path(key).exists():
                self.results[key] = entry.result
                return not entry.result.cut_short or (entry.time_limit or inf) >= (self.options.time_limit or inf)
        return False

    def _finished(self, key: str, trial: Trial, future: Future[Any]) -> None:
        try:
            result, model = future.result()
        except (Exception, CancelledError) as error:  # one failed trial does not end the search
            cause = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
            self.failures[trial.label] = cause.splitlines()[0]
            log.info("%s failed: %s", trial.label, self.failures[trial.label])
            return
        entry = self.folder / f"{key}.json"
        entry.unlink(missing_ok=True)  # it must never stand beside another run's model
        storage.save(model, self.model_path(key))
        write_atomically({entry: TypeAdapter(_Entry).dump_json(_Entry(result, self.options.time_limit))})
        self.results[key] = result
        lowest = min((size.error for size in result.sizes), default=inf)
        log.info("%s %s: error %.4g", "screened" if trial.screening else "trained", trial.label, lowest)
