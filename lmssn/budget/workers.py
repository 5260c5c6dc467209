"""Where trials run: in processes of this machine, or on a Dask cluster. Each worker gets the data once."""

import multiprocessing
import os
import pickle
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing.connection import Connection
from typing import Any

from lmssn.budget.problem import Problem
from lmssn_codegen.cores import usable_cores
from lmssn_codegen.errors import InputError

_ENVIRONMENT = {"LOKY_MAX_MEMORY_LEAK_SIZE": "1e15"}  # loading JAX is no leak, and no reason for a restart
_held: list[Problem] = []  # in a worker process


class Local:
    """Each process has an executor and a core of its own, so that a crash costs one trial and no more."""

    def __init__(self, problem: Problem, count: int | None) -> None:
        self._problem = problem
        self._cores = usable_cores()
        self.slots = min(count or len(self._cores), len(self._cores))
        self._executors: dict[int, Any] = {}
        self._busy: dict[int, Future[Any]] = {}
        self._lifeline, self._own_end = multiprocessing.Pipe(duplex=False)

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        from loky import ProcessPoolExecutor

        slot = next(i for i in range(self.slots) if i not in self._busy or self._busy[i].done())
        if slot not in self._busy or isinstance(self._busy[slot].exception(), BrokenExecutor):
            start = self._problem, self._cores[slot :: self.slots], self._lifeline
            self._executors[slot] = ProcessPoolExecutor(1, initializer=_begin, initargs=start, env=_ENVIRONMENT)
        self._busy[slot] = self._executors[slot].submit(_with_problem, function, *arguments)
        return self._busy[slot]

    def close(self) -> None:
        for executor in self._executors.values():
            executor.shutdown(kill_workers=True)
        self._own_end.close()
        self._lifeline.close()


def _begin(problem: Problem, cores: list[int], lifeline: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the search to handle
    threading.Thread(target=_end_with_the_search, args=(lifeline,), daemon=True).start()
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)
    _held.append(problem)


def _end_with_the_search(lifeline: Connection) -> None:
    """Nothing is ever sent. The system closes the other end when the search dies, even if it is killed."""
    with suppress(EOFError, OSError):
        lifeline.recv_bytes()
    os._exit(1)


def _with_problem(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(_held[0], *arguments)


class Cluster:
    """Dask runs a task again if its worker dies. The data is the result of a task, so that this holds for it too."""

    def __init__(self, problem: Problem, client: Any, count: int | None) -> None:
        self._client = client
        self._count = count
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")  # scattered data would die with its holders
            self._problem = client.submit(pickle.loads, pickle.dumps(problem), pure=False)
        self._executor = client.get_executor(pure=False)

    @property
    def slots(self) -> int:
        """0 while the cluster has no worker, or cannot be reached."""
        if self._client.status != "running":
            return 0
        with suppress(OSError):
            threads = sum(self._client.nthreads().values())
            return min(self._count or threads, threads)
        return 0

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        try:
            return self._executor.submit(function, self._problem, *arguments)
        except Exception as error:  # Dask has several for a scheduler that is gone
            lost: Future[Any] = Future()
            lost.set_exception(error)
            return lost

    def close(self) -> None:
        with suppress(Exception):  # the trials are on disk, also if the scheduler is gone
            self._executor.shutdown(wait=False)


Workers = Local | Cluster


@contextmanager
def started(problem: Problem, scheduler: Any, count: int | None) -> Iterator[Workers]:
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
