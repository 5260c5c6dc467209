"""The verb `search`."""

import logging
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated, Any

from lmssn.arguments import Command, Data, PathLike, verb
from lmssn.budget import workers
from lmssn.budget.clock import Clock
from lmssn.budget.front import Candidate, Candidates, Factors
from lmssn.budget.journal import Journal
from lmssn.budget.options import SearchOptions
from lmssn.budget.plan import Plan
from lmssn.budget.problem import Problem
from lmssn.budget.rounds import Rounds
from lmssn.data import TrainingData
from lmssn.model import input_files
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.names import check_name
from lmssn_codegen.files import check_writable
from lmssn_codegen.progress import progress
from lmssn_codegen.toolchain import INSTALL_TARGETS, UnavailableError, find_compiler
from lmssn_codegen.verification.verifier import Verification
from lmssn_train.data.datasets import training_records
from lmssn_train.data.source import ReadOptions

log = logging.getLogger("lmssn")


@dataclass(frozen=True, repr=False)
class Search(Brief):
    SHOWN = ("winner", "compiler", "model", "trials", "lost")

    winner: Candidate
    compiler: str  # the budget holds for this one
    model: Path
    export: Path
    verification: Verification
    front: list[Candidate]
    trials: int  # finished, now or in an earlier run
    failures: dict[str, str]  # the cause, by trial
    lost: list[str]  # those of the failures that a crash or the cluster caused; the same command runs them again
    unfinished: int  # trials that the time limit left out
    warnings: list[str]  # why a better model may exist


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
    asked = arguments.part(SearchOptions)
    clock = Clock(asked.time_limit)
    folder = Path(arguments.out)
    compiler = _check_tools(asked)
    for file in ("model.json", "front.csv", "front.png", "export/manifest.json", "trials/any"):
        check_writable(folder / file, input_files(arguments.data, arguments.validation, arguments.config))
    journal = Journal(folder / "trials", _problem(arguments), asked)
    with workers.started(journal.problem, arguments.scheduler, asked.workers) as running:
        factors, interrupted = _run_trials(journal, running, clock)
    for label, cause in journal.failures.items():
        log.warning("the trial %s failed: %s", label, cause)
    candidates = Candidates(journal, factors)
    if not candidates.all:
        raise InputError(next(iter(journal.failures.values()), "no trial gave a model"))
    winner = candidates.winner(clock)
    if not candidates.all:
        raise CheckError("no model settles and exports within its tolerance")
    front = candidates.front(winner)
    candidates.write(front, winner, folder)
    if winner is None:
        cheapest = min(candidates.all, key=asked.load)
        needs = f"{cheapest.instructions} instructions and {cheapest.flash} bytes"
        raise CheckError(f"no model keeps within the budget with {compiler}; the cheapest needs about {needs}")
    verification = candidates.exported(winner, folder / "export")
    candidates.model(winner).save(folder / "model.json")
    warnings = list(_warnings(journal, interrupted))
    for warning in warnings:
        log.warning(warning)
    return Search(
        winner=winner,
        compiler=compiler,
        model=folder / "model.json",
        export=folder / "export",
        verification=verification,
        front=front,
        trials=len(journal.results),
        failures=journal.failures,
        lost=journal.lost,
        unfinished=journal.unfinished,
        warnings=warnings,
    )


def _problem(asked: SearchArguments) -> Problem:
    reading = asked.part(ReadOptions)
    return Problem.of(*training_records(asked.data, asked.validation, asked.inputs, asked.outputs, None, reading))


def _run_trials(journal: Journal, running: workers.Workers, clock: Clock) -> tuple[Factors, bool]:
    """Returns the correction of the estimates, and whether Ctrl-C ended the trials."""
    with progress("searching", clock.limit) as bar:
        rounds = Rounds(journal, running, clock, bar)
        try:
            Plan(journal.options, journal.problem.inputs).run(rounds.run)
        except KeyboardInterrupt:
            return rounds.factors or {}, True
    return rounds.factors or {}, False


def _warnings(journal: Journal, interrupted: bool) -> Iterator[str]:
    if journal.lost:
        yield f"{len(journal.lost)} trials were lost to a crash or to the cluster; the same command runs them again"
    if journal.unfinished:
        yield f"the time limit left out {journal.unfinished} trials; with a longer one, the same command goes on"
    if interrupted:
        yield "the search was interrupted; the same command goes on"
    if all(result.trial.screening for result in journal.results.values()):
        yield "no trial at full size was finished, so the winner is only a screening model"


def _check_tools(asked: SearchOptions) -> str:
    """Before the trials, and not after them. Returns the name of the compiler."""
    check_name(asked.name)
    if not find_spec("unicorn"):
        raise InputError(f"a search measures its finalists in an emulator; {INSTALL_TARGETS}")
    if not find_spec("jax") and {"gru", "lstm"} >= set(asked.families):
        raise InputError('recurrent networks need JAX: pip install ".[neural]" in the lmssn folder')
    try:
        return find_compiler(asked.target, asked.cc).label
    except UnavailableError as error:
        raise InputError(str(error)) from error
