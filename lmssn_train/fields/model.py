"""A field model: a subnet whose outputs are the codes of frames, between a convolutional encoder and decoder."""

from dataclasses import dataclass
from typing import Annotated

from pydantic import Field

from lmssn_codegen.arrays import Matrix, Vector
from lmssn_train import limits
from lmssn_train.fields.convolutions import weight_shapes
from lmssn_train.model.identified import Identified

Side = Annotated[int, Field(ge=1, le=limits.FRAME_SIDE)]


@dataclass(frozen=True, eq=False, kw_only=True)
class Fields:
    latent: Identified
    shape: tuple[Side, Side, Side]  # rows, columns and channels
    mean: Vector  # per channel; the convolutions see (frame - mean) / scale
    scale: Vector
    weights: dict[str, Matrix]

    def __post_init__(self) -> None:
        shapes = {name: each.shape for name, each in self.weights.items()}
        if shapes != weight_shapes(self.shape, len(self.latent.outputs)) or not self.latent.dynamics.window:
            raise ValueError("the weights do not fit the frames and the codes")
        if not self.mean.shape == self.scale.shape == self.shape[2:] or not self.scale.all():
            raise ValueError("each channel needs a mean and a scale")
