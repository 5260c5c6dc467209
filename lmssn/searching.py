"""The verb `search`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from math import inf
from pathlib import Path
from time import monotonic
from typing import Any

from lmssn.arguments import PathLike, checked, taken
from lmssn.budget import workers
from lmssn.budget.front import Candidate, Candidates
from lmssn.budget.journal import Journal
from lmssn.budget.options import SearchOptions
from lmssn.budget.plan import Plan
from lmssn.budget.problem import Problem
from lmssn.budget.trial import Result, Trial
from lmssn.model import input_files
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.names import check_name
from lmssn_codegen.files import check_writable
from lmssn_codegen.verification.toolchain import INSTALL_TARGETS, UnavailableError, find_compiler
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.data.datasets import Columns, training_records
from lmssn_train.data.source import ReadOptions

log = logging.getLogger("lmssn")


@dataclass(frozen=True)
class Search:
    winner: Candidate
    model: Path
    export: Path
    verification: Verification
    front: list[Candidate]
    trials: int  # finished, now or in an earlier run
    failures: dict[str, str]  # the cause, by trial


def search(
    data: Any,
    *,
    out: PathLike,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    validation: Any = None,
    scheduler: Any = None,
    **options: Any,
) -> Search:
    """Find the most accurate model within a budget, and write it with its verified export into the folder `out`.

    `scheduler` is the address of a Dask scheduler, or a Dask client. Other options are the fields of `SearchOptions`
    and `ReadOptions`. Trials that are in the folder do not run again. Raises CheckError if nothing keeps the budget.
    """
    began, folder = monotonic(), Path(out)
    reading, asked = taken(ReadOptions, options), checked(SearchOptions, options)
    _check_tools(asked)
    for file in ("model.json", "front.csv", "front.png", "export/manifest.json", "trials/any"):
        check_writable(folder / file, input_files(data, validation))
    problem = Problem.of(*training_records(data, validation, inputs, outputs, None, reading))
    journal = Journal(folder / "trials", problem, asked)
    with workers.started(problem, scheduler, asked.workers) as running, suppress(KeyboardInterrupt):
        Plan(asked, problem.inputs).run(partial(_round, journal, running, began))
    if not (candidates := Candidates(journal)).all:
        raise InputError(next(iter(journal.failures.values()), "no trial gave a model"))
    for label, cause in journal.failures.items():
        log.warning("the trial %s failed: %s", label, cause)
    winner = candidates.winner()
    if winner is None and not candidates.all:
        raise CheckError("no model settles and exports within its tolerance")
    candidates.write(front := candidates.front(winner), winner, folder)
    if winner is None:
        cheapest = min(candidates.all, key=asked.load)
        needs = f"{cheapest.instructions} instructions and {cheapest.flash} bytes"
        raise CheckError(f"no model keeps within the budget; the cheapest needs about {needs}")
    model, export = folder / "model.json", folder / "export"
    verification = candidates.exported(winner, export)
    candidates.model(winner).save(model)
    return Search(winner, model, export, verification, front, len(journal.results), journal.failures)


def _round(journal: Journal, running: Any, began: float, trials: Iterable[Trial], share: float) -> list[Result]:
    """After the first round, the emulator shows how far the estimates are off for this compiler and these models."""
    first = not journal.results
    results = journal.run(trials, running, began + share * (journal.options.time_limit or inf))
    if first:
        journal.factors = Candidates(journal).factors()
    return [result.corrected(journal.factors) for result in results]


def _check_tools(asked: SearchOptions) -> None:
    """Before the trials, and not after them."""
    check_name(asked.name)
    if not find_spec("unicorn"):
        raise InputError(f"a search measures its finalists in an emulator; {INSTALL_TARGETS}")
    if not find_spec("jax") and {"gru", "lstm"} >= set(asked.families):
        raise InputError('recurrent networks need JAX: pip install ".[neural]" in the lmssn folder')
    try:
        find_compiler(asked.target, asked.cc)
    except UnavailableError as error:
        raise InputError(str(error)) from error
