"""The options of the verbs that run a model or an export over data."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

from lmssn.arguments import AS_GIVEN, Arguments, ColumnMap, ModelReading, PathLike, Records
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified

if TYPE_CHECKING:
    from lmssn_train.data.datasets import Consumer
    from lmssn_train.data.records import Record

Rival = Identified | PathLike  # a model, its file, an export folder, or a column of the data
_TOPIC = "Acceptance"


@dataclass(frozen=True)
class Reading:
    """The data to run over, and how to take it."""

    data: Records
    options: ReadOptions
    map: ColumnMap | None
    warmup: int  # in samples of the model

    def __post_init__(self) -> None:
        if self.warmup < 0:
            raise InputError("--warmup must not be negative")

    def records(self, consumer: "Consumer", **wanted: Any) -> list["Record"]:
        """`wanted` are keywords of `model_records`."""
        from lmssn_train.data.datasets import model_records

        return model_records(consumer, self.data, self.map, self.options, keep_invalid=True, **wanted)

    def for_signals(self, names: Collection[str]) -> "Reading":
        """For another model, which may lack some of the signals that `map` places."""
        return replace(self, map={name: column for name, column in (self.map or {}).items() if name in names})


@dataclass(frozen=True, kw_only=True)
class RunOptions(Arguments, Behaviour, ModelReading):
    warmup: Annotated[int, Help("Set the state from the first N measured outputs, and score none of them.", "N")] = 0

    def reading(self, data: Records) -> Reading:
        return Reading(data, self.part(ReadOptions), self.map, self.warmup)


@dataclass(frozen=True, kw_only=True)
class ScoreOptions(RunOptions):
    require: Annotated[
        PathLike | Mapping[str, Any] | None,
        AS_GIVEN,
        Help("Your acceptance criteria, which decide the verdict and the exit status.", "SPEC.toml", _TOPIC),
    ] = None
    against: Annotated[
        Sequence[PathLike | Identified] | Rival,
        AS_GIVEN,
        Help("A model, an export or a column of the data, to score alongside. Repeatable.", "MODEL_OR_EXPORT", _TOPIC),
    ] = ()

    @property
    def rivals(self) -> list[Rival]:
        if isinstance(self.against, Sequence) and not isinstance(self.against, str):
            return list(self.against)
        return [self.against]

    @property
    def files(self) -> list[PathLike]:
        """Those that these options name."""
        return [each for each in (self.require, *self.rivals) if isinstance(each, str | os.PathLike)]


@dataclass(frozen=True, kw_only=True)
class Calibration:
    dcm: Annotated[PathLike | None, Help("Run the export with these calibration values.", "FILE")] = None
