"""What a fit found out about its own result."""

from dataclasses import dataclass, field
from typing import Literal

from pydantic import FiniteFloat

Method = Literal["validation records", "a held-out fifth", "cross-validation"]


@dataclass(frozen=True, kw_only=True)
class Findings:
    """Errors are RMS, over the output's standard deviation in training."""

    held_out_errors: dict[str, FiniteFloat]  # by output; one that no held-out sample measured is absent
    method: Method
    earlier_weights: bool  # the errors are of models from before the last training, which took the held-out data too
    doubtful: tuple[str, ...] = ()  # outputs whose held-out data cannot tell the error on a new record
    failures: tuple[str, ...] = ()  # why the model must not be used, as sentences that name the output
    sound: bool = True  # it passes the settling scan
    importance: dict[str, FiniteFloat] = field(default_factory=dict)  # by input: the held-out error's growth without it

    @property
    def passed(self) -> bool:
        return not self.failures
