"""What a family is given to identify a model, and what it gives back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train.data.training import LAST_FOLD, TrainingData
from lmssn_train.identify.options import FitOptions
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.objective import OutOfTimeError, Workers

Delays = tuple[int, ...]


@dataclass(frozen=True)
class Outcome:
    stage: Stage
    base: Stage  # the linear model to fall back on
    delays: Delays
    sizes: Sequence[Stage] = ()
    margin: float = 0.25  # the share of its trained range that a state may go beyond it
    # By fold, a model that was not trained on it. None is needed if `stage` never saw the last fold.
    unseen: Mapping[int, Stage] = field(default_factory=dict)
    importance: Mapping[int, float] = field(default_factory=dict)  # by input, as in `Findings`
    unused: Sequence[int] = ()  # inputs that have no effect


@dataclass
class Job:
    data: TrainingData
    options: FitOptions
    names: tuple[Sequence[str], Sequence[str]]  # of the inputs and outputs
    workers: Workers
    began: float  # a reading of `time.monotonic`, from which the time limit counts
    stopped: str | None = None  # why it ended early
    deadline: float = np.inf  # of the present phase
    _has_model: bool = False

    @property
    def divided(self) -> TrainingData:
        """With blocks held out, unless there are validation records."""
        return self.data if self.data.validation else self.data.fold(LAST_FOLD)

    @property
    def given_delays(self) -> Delays:
        return tuple((self.options.delays or {}).get(name, 0) for name in self.names[0])

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        """Run a phase until that share of the time limit is used, or until Ctrl-C."""
        interrupted = self.stopped == "interrupted"
        self.deadline = 0 if interrupted else self.began + share * (self.options.time_limit or np.inf)
        self.workers.deadline = self.deadline if self._has_model else np.inf
        try:
            yield
        except OutOfTimeError:
            self.stopped = self.stopped or "time limit"
        except KeyboardInterrupt:
            if not self._has_model:
                raise
            self.stopped = "interrupted"
        self.workers.deadline = np.inf

    def has_a_model(self) -> None:
        """From here on there is something to return, so a phase may be cut short."""
        self._has_model, self.workers.deadline = True, self.deadline


@contextmanager
def neural_extra(what: str) -> Iterator[None]:
    """Around the import of what needs JAX."""
    try:
        yield
    except ImportError as error:
        raise InputError(f'{what} needs {error.name}: pip install ".[neural]" in the lmssn folder') from error
