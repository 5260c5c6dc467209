"""What is asked of the reader, and what it delivers."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.source import Column

_DECAYED = 5e-3  # of an output's standard deviation: a wild input that moves it by less no longer matters


class Role(Enum):
    INPUT = auto()  # its latest value at each instant
    SENSOR = auto()  # an input that counts only at the first instant that sees a reading
    OUTPUT = auto()  # compared with the model at its own time
    EXTRA = auto()  # held like an input, but it may be missing and has no say in the grid
    COLUMN = auto()  # as the file has it if its rows are the grid, else held like an input
    CLOCK = auto()  # not delivered; if the data has it, it shows how long the recording ran


@dataclass(frozen=True)
class Wanted:
    """A signal to find in the data."""

    name: str
    columns: tuple[str, ...]  # names or numbers; the first that the data has is taken
    role: Role = Role.INPUT
    unit: str = ""  # to convert to
    number: int | None = None  # its column in files without a header
    hint: str = ""  # added to the message if it is not found
    limits: tuple[float, float] = (-np.inf, np.inf)  # where a task saturates it before it averages
    default: float = np.nan  # what a task averages until it has been valid

    @property
    def is_output(self) -> bool:
        return self.role is Role.OUTPUT


@dataclass(frozen=True, kw_only=True)
class Delivery:
    """What the records are for."""

    dt: float | None = None  # None takes the data's own
    task: float | None = None  # inputs are read this often, and averaged over each sample
    model_dt: float | None = None  # where `dt` is that of a faster task; it tells how long a pause is
    keep_invalid: bool = False  # for a run: missing and wild inputs stay in. For training, their rows are cut out.
    hold_slower: bool = False  # take data that is all slower than `dt`


@dataclass(frozen=True, eq=False)
class Record:
    """An unbroken stretch of equally spaced samples."""

    file: str
    label: str  # the file, and which part of it
    columns: Sequence[Column]  # as found
    numbers: Sequence[int | None]  # of those columns, if the file has no header
    inputs: Array  # (samples, inputs), and then the sensors if they were asked for
    outputs: Array  # (samples, outputs), NaN where nothing is to be trained on or scored
    dt: float | None
    time: Array | None
    weights: Array | None = None  # per sample, for training
    extra: Mapping[str, Array] = field(default_factory=dict)
    notes: tuple[str, ...] = ()  # what was converted or left out, for the whole file
    wild: Array | None = None  # like `inputs`: true where an input is no measurement
    task: float | None = None  # seconds between the calls that `inputs` averages
    task_inputs: Array | None = None  # (calls, inputs); sample k is call k dt / task

    def __len__(self) -> int:
        return len(self.inputs)

    def without_wild_effects(self, simulated: Callable[[Array], Array]) -> "Record":
        """With no outputs to score where a wild input disturbs the model, which `simulated` runs over inputs.

        The wild values themselves stay. Whether a value is wild depends on later ones, and a run must not.
        """
        if self.wild is None or not self.wild.any():
            return self
        plausible = simulated(np.where(self.wild, np.nan, self.inputs))
        disturbed = np.abs(simulated(self.inputs) - plausible) > _DECAYED * plausible.std(axis=0)
        return replace(self, outputs=np.where(disturbed | self.wild.any(axis=1, keepdims=True), np.nan, self.outputs))
