"""Models of sequences of 2-D fields, such as a flow seen by a camera."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

import lmssn
from lmssn.arguments import PathLike, checked
from lmssn.model import Model
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.manifest import Manifest
from lmssn_codegen.verification.onnx_runtime import session
from lmssn_train import limits
from lmssn_train.fields.graph import whole_model
from lmssn_train.fields.model import Fields
from lmssn_train.identify.job import neural_extra
from lmssn_train.identify.options import FitOptions
from lmssn_train.model import storage

_SHORTEST = 500  # frames in all; the held-out blocks must hold whole sections


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class FieldModel(Fields):
    """`latent` is an ordinary model, whose outputs z1, z2, ... are the code of a frame."""

    latent: Model

    @property
    def history(self) -> int:
        return self.latent.dynamics.window

    def simulate(self, inputs: Array, first_frames: Array) -> Array:
        """Run freely over inputs (samples, inputs). At least `history` first frames set the state, and are kept."""
        (u, frames), start = _as_record(inputs, first_frames), len(first_frames)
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

    def export(self, out: PathLike, **options: Any) -> Manifest:
        """`lmssn.export` of the latent model, with the whole model beside it as `fields.onnx`."""
        return lmssn.export(
            self.latent, out=out, beside={"fields.onnx": whole_model(self).SerializeToString()}, **options
        )


def fit(data: Any, *, codes: int = 4, steps: int = 3000, out: PathLike | None = None, **options: Any) -> FieldModel:
    """Identify a field model from one record or a list of them.

    A record is a tuple of inputs (samples, inputs) and frames (samples, rows, columns) or (..., channels).
    `codes` numbers describe a frame, and `steps` of Adam train the convolutions. Other options are those of a subnet.
    """
    records = [_as_record(*record) for record in ([data] if isinstance(data, tuple) else data)]
    if any(len(u) != len(frames) or frames.shape[1:] != records[0][1].shape[1:] for u, frames in records):
        raise InputError("each record needs a frame for every sample, and all frames one shape")
    if sum(len(u) for u, _ in records) < _SHORTEST or not np.ptp(records[0][1], axis=(0, 1, 2)).all():
        raise InputError(f"a field model needs {_SHORTEST} frames, and no channel may be constant")
    for name in sorted(options.keys() & {"model", "delays", "innovation", "outputs", "validation", "time_limit"}):
        raise InputError(f"{name} does not apply to a field model")
    limits.check("codes", codes, limits.OUTPUTS)
    limits.check("cells along a side of a frame", max(records[0][1].shape[1:]), limits.FRAME_SIDE)
    settings: dict[str, Any] = {"model": "subnet", "order": codes + 2, "history": 4, "delays": {}} | options
    seed = checked(FitOptions, {"model": "subnet", "steps": steps, "order": codes, "seed": options.get("seed")}).seed
    with neural_extra("a field model"):
        from lmssn_train.fields.training import train

    names = [f"z{i + 1}" for i in range(codes)]
    model = FieldModel(
        **vars(train(records, codes, steps, seed, lambda coded: lmssn.fit(coded, outputs=names, **settings)))
    )
    if out is not None:
        model.save(out)
    return model


def load(path: PathLike) -> FieldModel:
    return storage.load(Path(path), FieldModel)


def _as_record(inputs: Any, frames: Any) -> tuple[Array, Array]:
    u, frames = np.asarray(inputs, np.float32), np.asarray(frames, np.float32)
    if u.ndim not in (1, 2) or frames.ndim not in (3, 4) or not len(u):
        raise InputError("inputs are (samples, inputs), and frames (samples, rows, columns) or (..., channels)")
    if not (np.isfinite(u).all() and np.isfinite(frames).all()):
        raise InputError("the inputs and frames of a field model must be finite")
    return u.reshape(len(u), -1), frames if frames.ndim == 4 else frames[..., None]
