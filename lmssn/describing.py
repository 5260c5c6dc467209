"""The verb `info`."""

from __future__ import annotations

import os
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from lmssn.arguments import Command, verb
from lmssn.model import Model, as_model
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_train.data.source import ReadOptions
from lmssn_train.model.findings import Findings
from lmssn_train.model.fingerprints import without_marks
from lmssn_train.model.installation import Analyser
from lmssn_train.model.signals import Signal
from lmssn_train.model.storage import model_hash

if TYPE_CHECKING:
    from lmssn_train.data.summary import DataInfo


@dataclass(frozen=True)
class Size:
    """Errors are RMS over the outputs, each divided by its standard deviation in training."""

    parameters: int
    training_error: float | None
    validation_error: float | None


@dataclass(frozen=True, repr=False)
class ModelInfo(Brief):
    SHOWN = ("model", "hash", "order", "parameters", "dt", "training_error", "validation_error")

    model: str
    hash: str
    order: int
    parameters: int
    structure: str
    dt: float | None
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    ranges_known: bool
    training_error: float | None
    validation_error: float | None
    findings: Findings | None  # of the fit: held-out errors by output, failures, and how much each input matters
    unused: tuple[str, ...]  # inputs
    never_negative: tuple[str, ...]  # outputs
    enable: list[str]
    analysers: dict[str, Analyser]
    task: float | None
    parent: str | None  # the hash of the model that it was resumed from
    sizes: list[Size]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class InfoArguments(Command, ReadOptions):
    subject: Annotated[Any, Help("A model or a data file.", "FILE")]


@verb(InfoArguments)
def info(asked: InfoArguments) -> ModelInfo | DataInfo:
    """Describe a model, or list the channels of a data file."""
    subject = asked.subject
    if isinstance(subject, Model) or (isinstance(subject, str | os.PathLike) and _is_model_file(Path(subject))):
        return describe(as_model(subject))
    from lmssn_train.data.summary import summarise

    return summarise(subject, asked.part(ReadOptions))


def _is_model_file(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return True
    if not (path.is_file() and os.access(path, os.R_OK)):
        return False
    with path.open("rb") as file:
        return file.read(1) == b"{"


def describe(model: Model) -> ModelInfo:
    return ModelInfo(
        model=model.dynamics.kind,
        hash=model_hash(model),
        order=model.order,
        parameters=model.parameters,
        structure=model.dynamics.describe([signal.name for signal in model.outputs]),
        dt=model.dt,
        inputs=model.inputs,
        outputs=model.outputs,
        ranges_known=model.ranges_known,
        training_error=model.stage.training_error,
        validation_error=model.stage.validation_error,
        findings=model.findings,
        unused=model.unused,
        never_negative=model.never_negative,
        enable=[str(condition) for condition in model.enable],
        analysers=model.analysers,
        task=model.task,
        parent=model.parent,
        sizes=[Size(each.dynamics.n_parameters, each.training_error, each.validation_error) for each in model.sizes],
        provenance=without_marks(model.provenance),
    )
