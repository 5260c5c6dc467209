"""The verb `search`."""

import logging
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass
from functools import partial
from importlib.util import find_spec
from math import inf
from pathlib import Path
from time import monotonic
from typing import Annotated, Any

from lmssn.arguments import Command, Data, PathLike, verb
from lmssn.budget import workers
from lmssn.budget.front import Candidate, Candidates
from lmssn.budget.journal import Journal
from lmssn.budget.options import SearchOptions
from lmssn.budget.plan import Plan
from lmssn.budget.problem import Problem
from lmssn.budget.trial import Result, Trial
from lmssn.data import TrainingData
from lmssn.model import input_files
from lmssn_codegen.described import Help
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.names import check_name
from lmssn_codegen.files import check_writable
from lmssn_codegen.verification.toolchain import INSTALL_TARGETS, UnavailableError, find_compiler
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.data.datasets import training_records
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


@dataclass(frozen=True)
class SearchArguments(Command, TrainingData, SearchOptions, ReadOptions):
    data: Data
    _: KW_ONLY
    out: Annotated[PathLike, Help("The folder to write.", "DIR")]
    scheduler: Annotated[Any, Help("Run the trials on the Dask cluster of this scheduler.", "ADDRESS", "Trials")] = None


@verb(SearchArguments)
def search(arguments: SearchArguments) -> Search:
    """Find the most accurate model within a budget, and write it with its verified export into the folder `out`.

    `scheduler` may also be a Dask client. Trials that are in the folder do not run again.
    Raises CheckError if nothing keeps the budget.
    """
    began, folder = monotonic(), Path(arguments.out)
    reading, asked = arguments.part(ReadOptions), arguments.part(SearchOptions)
    data, validation = arguments.data, arguments.validation
    _check_tools(asked)
    for file in ("model.json", "front.csv", "front.png", "export/manifest.json", "trials/any"):
        check_writable(folder / file, input_files(data, validation))
    problem = Problem.of(*training_records(data, validation, arguments.inputs, arguments.outputs, None, reading))
    journal = Journal(folder / "trials", problem, asked)
    with workers.started(problem, arguments.scheduler, asked.workers) as running, suppress(KeyboardInterrupt):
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
