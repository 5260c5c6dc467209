"""A progress bar for long work, in a terminal and in a notebook.

It leaves nothing behind. Setting the logger "lmssn" to WARNING or above hides it.
"""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tqdm import tqdm

_NOTEBOOK_DELAY = 1.0  # seconds; even an erased bar leaves an empty line under a cell
_WITH_TOTAL = "{desc} {percentage:3.0f} % |{bar:24}| {elapsed}{postfix}"
_WITHOUT_TOTAL = "{desc} {elapsed}{postfix}"


@dataclass(frozen=True)
class Progress:
    bar: "tqdm | None"  # None where nobody watches

    def advance(self, amount: float = 1, note: str | None = None) -> None:
        if self.bar is not None:
            self.reach(self.bar.n + amount, note)

    def reach(self, done: float, note: str | None = None) -> None:
        if self.bar is None:
            return
        if note is not None:
            self.bar.set_postfix_str(note, refresh=False)
        self.bar.update(min(done, self.bar.total or done) - self.bar.n)


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Progress]:
    """Without a `total`, it shows the time so far and the latest note."""
    if not _is_watched():
        yield Progress(None)
        return
    from tqdm import tqdm

    layout = _WITH_TOTAL if total else _WITHOUT_TOTAL
    delay = 0 if sys.stderr.isatty() else _NOTEBOOK_DELAY
    with tqdm(desc=label, total=total, bar_format=layout, delay=delay, miniters=0, leave=False) as bar:
        yield Progress(bar)


class HandlerAboveBars(logging.StreamHandler):
    """Writes to standard error without breaking into a bar."""

    def emit(self, record: logging.LogRecord) -> None:
        if "tqdm" not in sys.modules:
            super().emit(record)
            return
        with sys.modules["tqdm"].tqdm.external_write_mode(self.stream):
            super().emit(record)


def _is_watched() -> bool:
    if sys.stderr is None or logging.getLogger("lmssn").level >= logging.WARNING:
        return False
    return sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
