"""The cores of this machine."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> list[int]:
    return sorted(os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1))


def side_by_side(job: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """For a job that releases the GIL."""
    with ThreadPoolExecutor(len(usable_cores())) as pool:
        return list(pool.map(job, items))
