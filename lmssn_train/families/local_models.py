"""A local model network: affine models, and the partition that says where each is valid."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array, Matrix, Tensor

Partition = Literal["oblique", "orthogonal", "lolimot"]
WIDTH_FACTOR = 0.4  # a Gaussian's standard deviation over the width of its box


@dataclass(frozen=True, eq=False)
class Network:
    """One local model network: f(z) = sum_j validity_j(z) * (local_models[j] @ z).

    In a sigmoid tree, model 0 starts with validity 1, and split j hands the share sigmoid(splits[j] @ z) of model
    parents[j] to model j + 1. Under LOLIMOT the validities are normalised Gaussians, one in each of the `boxes`.
    """

    equations: tuple[int, ...]  # which of [next states, outputs] it computes
    local_models: Tensor  # (models, equations, len(z))
    splitting: tuple[int, ...]  # the signals of z that validities may depend on
    local: tuple[int, ...]  # those with a slope in each local model
    shared: tuple[int, ...] = ()  # those with one slope for all; any other has none
    parents: tuple[int, ...] = ()
    splits: Matrix = field(default_factory=lambda: np.empty(0))  # (models - 1, len(z))
    boxes: Tensor = field(default_factory=lambda: np.empty(0))  # (models, 2, splitting): lower and upper corner

    def __post_init__(self) -> None:
        models, equations, width = self.local_models.shape
        object.__setattr__(self, "splits", self.splits.reshape(len(self.parents), width))
        object.__setattr__(self, "boxes", self.boxes.reshape(len(self.boxes), 2, len(self.splitting)))
        if equations != len(self.equations) or models != (len(self.boxes) or len(self.parents) + 1):
            raise ValueError("the local models do not match the equations and the partition")
        if any(not 0 <= parent <= split for split, parent in enumerate(self.parents)):
            raise ValueError("a split divides a local model that does not exist yet")
        if not set(self.splitting + self.local + self.shared) <= set(range(width - 1)):
            raise ValueError("a network refers to a signal that does not exist")
        if (self.boxes[:, 1] <= self.boxes[:, 0]).any():
            raise ValueError("a box is empty")

    @property
    def centres(self) -> Array:
        return self.boxes.mean(axis=1)

    @property
    def deviations(self) -> Array:
        return WIDTH_FACTOR * (self.boxes[:, 1] - self.boxes[:, 0])

    def divided(self, model: int, split: Array) -> "Network":
        """Split a local model of a tree. Both halves inherit its weights, so the function does not change."""
        return replace(
            self,
            parents=(*self.parents, model),
            splits=np.vstack([self.splits, split]),
            local_models=np.concatenate([self.local_models, self.local_models[[model]]]),
        )

    def halved(self, model: int, axis: int, extent: Array) -> "Network":
        """Halve a box across `splitting[axis]`. The first box is the `extent` (2, len(z) - 1) of the data."""
        boxes = self.boxes if len(self.boxes) else extent[None, :, self.splitting]
        boxes = np.concatenate([boxes, boxes[[model]]])
        boxes[model, 1, axis] = boxes[-1, 0, axis] = boxes[-1, :, axis].mean()
        return replace(self, boxes=boxes, local_models=np.concatenate([self.local_models, self.local_models[[model]]]))
