"""The splits that could be made next."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.local_models import WIDTH_FACTOR, Network
from lmssn_train.optimise.estimate import Estimate
from lmssn_train.optimise.objective import Objective
from lmssn_train.running.lmssn import Simulator

_SLOPE = 1.5  # of a new sigmoid's argument, per standard deviation of the data that it divides
_RANDOM_DIRECTIONS = 4
_EVERY = 4  # the moments of a local model's data need no more than every fourth sample


@dataclass(frozen=True, eq=False)
class Candidate:
    network: int
    local_model: int
    split: Array  # the sigmoid that divides it; for Gaussians, the one that their two halves come to
    rows: Array  # that local model's rows in the wiring
    columns: list[int]  # the weights that each of them gains
    cost: int  # in parameters

    def applied(self, model: Lmssn, extent: Array) -> Lmssn:
        network = model.networks[self.network]
        if model.partition == "lolimot":
            axis = network.splitting.index(int(np.abs(self.split[:-1]).argmax()))
            return model.with_network(self.network, network.halved(self.local_model, axis, extent))
        return model.with_network(self.network, network.divided(self.local_model, self.split))


def propose(
    objective: Objective, estimate: Estimate[Simulator], extent: Array, random: np.random.Generator
) -> Iterator[Candidate]:
    """Splits of every local model that has enough data. `extent` is the box (2, len(z) - 1) around the data."""
    wiring, model = estimate.model.wiring, estimate.model.model
    moments = _moments(objective, estimate)
    for number, network in enumerate(model.networks):
        columns = [*network.local, model.width - 1]
        for local_model in range(len(network.local_models) if network.splitting else 0):
            rows = np.flatnonzero(wiring.owner == wiring.root[number] + local_model)
            if _EVERY * moments[rows[0], -1, -1] < 3 * len(columns):
                continue
            if model.partition == "lolimot":
                splits = _through_box(network, local_model, extent)
                cost = 2 * len(network.splitting) * (1 if len(network.boxes) else 2)
            else:
                directions = _directions(network, local_model, random if model.partition == "oblique" else None)
                splits = _through_centre(directions, moments[rows[0]] / moments[rows[0], -1, -1])
                cost = 1 + (len(network.splitting) if model.partition == "oblique" else 1)
            for split in splits:
                yield Candidate(number, local_model, split, rows, columns, cost + len(rows) * len(columns))


def _moments(objective: Objective, estimate: Estimate[Simulator]) -> Array:
    """Per local row, the sum of validity * outer(z, z)."""
    rows, width = estimate.model.local_numbering.shape

    def accumulate(batch: list[int]) -> Array:
        total = np.zeros((rows, width * width))
        for index in batch:
            for _, stretch in objective.linearised(estimate.model, index, estimate.initial_states[index]):
                z = stretch.features[::_EVERY]
                total += stretch.gains[::_EVERY, :rows].T @ (z[:, :, None] * z[:, None]).reshape(len(z), -1)
        return total

    return np.sum(objective.in_batches(accumulate), axis=0).reshape(rows, width, width)


def _directions(network: Network, local_model: int, random: np.random.Generator | None) -> Array:
    """The axes; for oblique splits also the split that made this local model, its own slope, and random ones."""
    axes = np.eye(network.splits.shape[1] - 1)[list(network.splitting)]
    if random is None or len(axes) == 1:
        return axes
    made_by = [split for j, split in enumerate(network.splits) if local_model in (j + 1, network.parents[j])][-1:]
    known = np.array([*made_by, network.local_models[local_model, 0]])[:, :-1] @ axes.T
    return (
        np.vstack([np.eye(len(axes)), known, random.standard_normal((min(_RANDOM_DIRECTIONS, len(axes)), len(axes)))])
        @ axes
    )


def _through_centre(directions: Array, moment: Array) -> Iterator[Array]:
    centre = moment[-1, :-1]
    covariance = moment[:-1, :-1] - np.outer(centre, centre)
    for direction in directions:
        spread = np.sqrt(max(direction @ covariance @ direction, 0))
        if spread > 1e-2 * np.linalg.norm(direction):
            yield np.append(direction, -direction @ centre) * _SLOPE / spread


def _through_box(network: Network, local_model: int, extent: Array) -> Iterator[Array]:
    box = network.boxes[local_model] if len(network.boxes) else extent[:, network.splitting]
    for signal, (low, high) in zip(network.splitting, box.T, strict=True):
        if high - low > 1e-3:
            split = np.zeros(extent.shape[1] + 1)
            split[[signal, -1]] = np.array([1, -(low + high) / 2]) * 2 / (WIDTH_FACTOR**2 * (high - low))
            yield split
