"""The trials of a search. Each is on disk as soon as it is finished."""

import hashlib
import json
import logging
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from dataclasses import dataclass, field
from math import inf
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from lmssn.budget.options import SearchOptions
from lmssn.budget.problem import Problem
from lmssn.budget.trial import Result, Trial
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import write_atomically
from lmssn_train.model import storage
from lmssn_train.model.identified import Identified

log = logging.getLogger("lmssn")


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
    failures: dict[str, str] = field(default_factory=dict)  # the cause, by label
    lost: list[str] = field(default_factory=list)  # the labels of failures that another run may not have
    unfinished: int = 0  # for lack of time

    def key(self, trial: Trial) -> str:
        facts = self.problem.identity, vars(trial), self.options.target, self.options.dtypes
        return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()[:12]

    def model_path(self, key: str) -> Path:
        return self.folder / f"{key}.model.json"

    def recall(self, trial: Trial) -> bool:
        """Whether an earlier run has done it. A trial that was cut short runs again if there is more time now."""
        key = self.key(trial)
        with suppress(OSError, ValidationError):
            entry = TypeAdapter(_Entry).validate_json((self.folder / f"{key}.json").read_bytes())
            if self.model_path(key).exists():
                self.results[key] = entry.result
                return not entry.result.cut_short or (entry.time_limit or inf) >= (self.options.time_limit or inf)
        return False

    def enter(self, trial: Trial, done: Future[tuple[Result, Identified]]) -> None:
        """One failed trial does not end the search."""
        try:
            result, model = done.result()
        except InputError as error:
            self._failed(trial, str(error))
        except (Exception, CancelledError) as error:
            self._failed(trial, f"{type(error).__name__}: {error}")
            self.lost.append(trial.label)
        else:
            self._keep(result, model)

    def _failed(self, trial: Trial, cause: str) -> None:
        self.failures[trial.label] = cause.splitlines()[0]
        log.info("%s failed: %s", trial.label, self.failures[trial.label])

    def _keep(self, result: Result, model: Identified) -> None:
        key = self.key(result.trial)
        entry = self.folder / f"{key}.json"
        entry.unlink(missing_ok=True)  # it must never stand beside another run's model
        storage.save(model, self.model_path(key))
        write_atomically({entry: TypeAdapter(_Entry).dump_json(_Entry(result, self.options.time_limit))})
        self.results[key] = result
        lowest = min((size.error for size in result.sizes), default=inf)
        log.info("%s %s: error %.4g", "screened" if result.trial.screening else "trained", result.trial.label, lowest)
