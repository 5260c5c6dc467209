"""Where trials run: in processes of this machine, or on a Dask cluster. Each worker gets the data once."""

import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager
from typing import Any

from lmssn.budget.problem import Problem
from lmssn_codegen.cores import usable_cores
from lmssn_codegen.errors import InputError

_IDLE_SECONDS = 60  # after which a process ends, also one whose search was killed
_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loading JAX is no leak, and no reason for a restart
_held: list[Problem] = []  # in a worker process


class Local:
    """Each process has an executor and a core of its own, so that a crash costs one trial and no more."""

    def __init__(self, problem: Problem, count: int | None) -> None:
        self._problem, self._cores = problem, usable_cores()
        self.slots = min(count or len(self._cores), len(self._cores))
        self._executors: dict[int, Any] = {}
        self._busy: dict[int, Future[Any]] = {}

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from loky import ProcessPoolExecutor

        slot = next(i for i in range(self.slots) if i not in self._busy or self._busy[i].done())
        if slot not in self._busy or isinstance(self._busy[slot].exception(), BrokenExecutor):
            start = self._problem, self._cores[slot :: self.slots]
            self._executors[slot] = ProcessPoolExecutor(
                1, timeout=_IDLE_SECONDS, initializer=_begin, initargs=start, env=_ENVIRONMENT
            )
        self._busy[slot] = self._executors[slot].submit(_with_problem, function, *arguments)
        return self._busy[slot]

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)


def _begin(problem: Problem, cores: list[int]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the search to handle
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    _held.append(problem)


def _with_problem(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_held[0], *arguments)


class Cluster:
    """Dask runs a trial again if its worker dies."""

    def __init__(self, problem: Problem, client: Any, count: int | None) -> None:
        self._client, self._count = client, count
        self._problem = client.scatter(problem, broadcast=True, hash=False)
        self._executor = client.get_executor(pure=False)

    @property
    def slots(self) -> int:
        return self._count or max(1, sum(self._client.nthreads().values()))

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        return self._executor.submit(function, self._problem, *arguments)

    def close(self) -> None:
        self._executor.shutdown(wait=False)


@contextmanager
def started(problem: Problem, scheduler: Any, count: int | None) -> Iterator[Local | Cluster]:
    """`scheduler` is an address, a Dask client or None."""
    with ExitStack() as stack:
        try:
            if isinstance(scheduler, str):
                from distributed import Client

                scheduler = stack.enter_context(Client(scheduler, timeout=10, set_as_default=False))
            workers = Local(problem, count) if scheduler is None else Cluster(problem, scheduler, count)
        except ImportError as error:
            raise InputError('a cluster needs Dask: pip install ".[cluster]" in the lmssn folder') from error
        except (OSError, ValueError) as error:
            raise InputError(f"cannot use the Dask scheduler: {error}") from error
        stack.callback(workers.close)
        yield workers
