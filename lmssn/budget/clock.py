"""How a search spends its time limit: first on trials, then on measuring and exporting the winner."""

from dataclasses import dataclass, field
from math import inf
from time import monotonic

_LEAST_RESERVE = 0.05  # of the limit
_MOST_RESERVE = 0.5
_CLOSING = 3.0  # seconds for starting Python, and for writing the front


@dataclass
class Clock:
    """Deadlines are readings of `time.monotonic`, and infinite without a limit."""

    limit: float | None  # seconds
    began: float = field(default_factory=monotonic)
    reserve: float = 0.0  # the seconds that the last step is expected to take

    def deadline(self, share: float = 1.0) -> float:
        """When that share of the time for trials is over."""
        if self.limit is None:
            return inf
        reserve = max(self.reserve + _CLOSING, _LEAST_RESERVE * self.limit)
        return self.began + share * (self.limit - min(reserve, _MOST_RESERVE * self.limit))

    @property
    def left(self) -> float:
        """Seconds, for work of any kind."""
        return inf if self.limit is None else self.began + self.limit - _CLOSING - monotonic()
