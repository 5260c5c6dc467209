"""Models of sequences of 2-D fields, such as a flow seen by a camera."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt

from lmssn import compiling, fitting
from lmssn.arguments import AS_GIVEN, Arguments, Data, ModelReading, PathLike, method, verb
from lmssn.model import Model
from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.onnx_runtime import session
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import Manifest
from lmssn_codegen.export.options import ExportOptions
from lmssn_train import limits
from lmssn_train.data.datasets import Columns
from lmssn_train.fields.graph import whole_model
from lmssn_train.fields.model import Fields
from lmssn_train.identify.job import neural_extra
from lmssn_train.identify.options import FitOptions
from lmssn_train.model import storage
from lmssn_train.model.behaviour import ShippedBehaviour

_SHORTEST = 500  # frames in all; the held-out blocks must hold whole sections
_NOT_FOR_FIELDS = ("model", "delays", "innovation", "time_limit")


@dataclass(frozen=True)
class FieldFitArguments(Arguments, FitOptions):
    data: Annotated[Any, Help("A record or a list of them.")]
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The model file to write.")] = None
    inputs: Annotated[Columns | None, AS_GIVEN, Help('Names for the inputs, as in {"wind": 1}.')] = None
    dt: Annotated[PositiveFloat | None, Help("The sample time in seconds.")] = None
    codes: Annotated[PositiveInt, Help("The numbers that describe a frame.")] = 4
    steps: Annotated[int, Field(ge=1, le=10_000_000), Help("The steps of Adam that train the convolutions.")] = 3000


@dataclass(frozen=True)
class FieldExportArguments(Arguments, ExportOptions, ShippedBehaviour, ModelReading):
    out: Annotated[PathLike, Help("The folder to write.")]
    _: KW_ONLY
    data: Data = None
    like: Annotated[PathLike | None, Help("An earlier export whose layout and formats are kept.")] = None
    sample_time: Annotated[PositiveFloat | None, Help("Another sample time, for a model in continuous time.")] = None


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FieldModel(Fields):
    """`latent` is an ordinary model, whose outputs z1, z2, ... are the code of a frame."""

    latent: Model

    @property
    def history(self) -> int:
        return self.latent.dynamics.window

    def simulate(self, inputs: Array, first_frames: Array) -> Array:
        """Run freely over inputs (samples, inputs). At least `history` first frames set the state, and are kept."""
        u, frames = _as_record(inputs, first_frames)
        start = len(frames)
        if u.shape[1] != len(self.latent.inputs) or frames.shape[1:] != self.shape:
            raise InputError(f"the model has {len(self.latent.inputs)} inputs and frames of the shape {self.shape}")
        if not self.history <= start < len(u):
            raise InputError(f"give at least {self.history} first frames, and inputs that go on after them")
        past = slice(start - self.history, start)
        [later] = self._session.run(["frames"], {"past_u": u[past], "past_frames": frames[past], "u": u[start:]})
        return np.concatenate([frames, later]).reshape(len(u), *np.shape(first_frames)[1:])

    @cached_property
    def _session(self) -> Any:
        return session(whole_model(self).SerializeToString(), optimise=True)

    def save(self, path: PathLike) -> None:
        storage.save(self, Path(path))

    @method(FieldExportArguments)
    def export(self, asked: FieldExportArguments) -> Manifest:
        """`lmssn.export` of the latent model, with the whole model beside it as `fields.onnx`."""
        beside = {"fields.onnx": whole_model(self).SerializeToString()}
        return compiling.export(self.latent, beside=beside, **asked.given)


@verb(FieldFitArguments)
def fit(asked: FieldFitArguments) -> FieldModel:
    """Identify a field model from one record or a list of them.

    A record is a tuple of inputs (samples, inputs) and frames (samples, rows, columns) or (..., channels).
    Of the options of `lmssn.fit`, those of a subnet apply.
    """
    records = [_as_record(*record) for record in ([asked.data] if isinstance(asked.data, tuple) else asked.data)]
    _check_records(records)
    if unfit := [name for name in _NOT_FOR_FIELDS if name in asked.given]:
        raise InputError(f"{unfit[0]} does not apply to a field model")
    limits.check("codes", asked.codes, limits.OUTPUTS)
    subnet: dict[str, Any] = {"model": "subnet", "order": asked.codes + 2, "history": 4, "delays": {}}
    asked.part(FitOptions, **subnet)  # refuse bad options before the convolutions train
    subnet |= {name: value for name, value in asked.given_of(FitOptions).items() if name != "steps"}
    with neural_extra("a field model"):
        from lmssn_train.fields.training import train

    def fit_latent(coded: Any) -> Model:
        names = [f"z{i + 1}" for i in range(asked.codes)]
        return fitting.fit(coded, inputs=asked.inputs, outputs=names, dt=asked.dt, **subnet)

    model = FieldModel(**vars(train(records, asked.codes, asked.steps, asked.seed, fit_latent)))
    if asked.out is not None:
        model.save(asked.out)
    return model


def load(path: PathLike) -> FieldModel:
    return storage.load(Path(path), FieldModel)


def _check_records(records: list[tuple[Array, Array]]) -> None:
    if sum(len(u) for u, _ in records) < _SHORTEST:
        raise InputError(f"a field model needs {_SHORTEST} frames")
    first_frames = records[0][1]
    if any(len(u) != len(frames) or frames.shape[1:] != first_frames.shape[1:] for u, frames in records):
        raise InputError("each record needs a frame for every sample, and all frames one shape")
    if not np.ptp(first_frames, axis=(0, 1, 2)).all():
        raise InputError("no channel of a frame may be constant")
    limits.check("cells along a side of a frame", max(first_frames.shape[1:]), limits.FRAME_SIDE)


def _as_record(inputs: Any, frames: Any) -> tuple[Array, Array]:
    u, frames = np.asarray(inputs, np.float32), np.asarray(frames, np.float32)
    if u.ndim not in (1, 2) or frames.ndim not in (3, 4) or not len(u):
        raise InputError("inputs are (samples, inputs), and frames (samples, rows, columns) or (..., channels)")
    if not (np.isfinite(u).all() and np.isfinite(frames).all()):
        raise InputError("the inputs and frames of a field model must be finite")
    return u.reshape(len(u), -1), frames if frames.ndim == 4 else frames[..., None]
