"""The structure and weights of an LMSSN, in standardised units. Throughout, z = [state, input, 1]."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.family import Family
from lmssn_train.families.lmssn_equations import equations
from lmssn_train.families.local_models import Network, Partition

_OPTIONS = (
    *("partition", "hard", "structure", "equations", "optimiser", "loss", "l1", "local_loss", "shooting"),
    *("selection", "max_parameters", "max_splits"),
)


@dataclass(frozen=True, eq=False)
class Lmssn(Family):
    """[x(k+1), y(k)] = networks([x(k), u(k), 1]), where x(k) is first saturated to `limits`."""

    KINDS = dict.fromkeys(["lmssn", "linear"], _OPTIONS)

    networks: tuple[Network, ...]
    limits: Matrix  # (2, order)
    partition: Partition = "oblique"
    hard: bool = False  # the splits switch instead of blending
    family: Literal["lmssn"] = "lmssn"

    def __post_init__(self) -> None:
        if self.limits.ndim != 2 or len(self.limits) != 2 or not (self.limits[0] < self.limits[1]).all():
            raise ValueError("the state limits must be a lower and an upper row")
        equations = sorted(equation for network in self.networks for equation in network.equations)
        if equations != list(range(len(equations))) or self.n_outputs < 1:
            raise ValueError("each state and output needs exactly one network")
        if len({network.splits.shape[1] for network in self.networks}) != 1 or self.n_inputs < 1:
            raise ValueError("the networks disagree about the number of states and inputs")
        if any(len(network.parents if self.partition == "lolimot" else network.boxes) for network in self.networks):
            raise ValueError(f"a network is not of the partition {self.partition}")

    @property
    def width(self) -> int:
        """The length of z."""
        return self.networks[0].splits.shape[1]

    @property
    def n_inputs(self) -> int:
        return self.width - self.order - 1

    @property
    def n_outputs(self) -> int:
        return sum(len(network.equations) for network in self.networks) - self.order

    @property
    def n_parameters(self) -> int:
        """The numbers that define it: weights, and under LOLIMOT a centre and a width per box and axis."""
        return int(self.numbering().max()) + 1 + sum(network.boxes.size for network in self.networks)

    @property
    def n_splits(self) -> int:
        return sum(len(network.local_models) - 1 for network in self.networks)

    @property
    def has_integrator(self) -> bool:
        """As `with_integrator` makes it."""
        return self.networks[0].equations == self.networks[0].shared == (0,)

    @property
    def is_linear(self) -> bool:
        return self.n_splits == 0

    @property
    def kind(self) -> str:
        return "linear" if self.is_linear else "lmssn"

    @property
    def rows(self) -> Array:
        """Every affine row: all splits, then all local models."""
        local_rows = [network.local_models.reshape(-1, self.width) for network in self.networks]
        return np.vstack([network.splits for network in self.networks] + local_rows)

    @property
    def matrix(self) -> Array:
        """[[A, B, o], [C, D, p]] of the first local models, which for a linear model are all."""
        equations = [equation for network in self.networks for equation in network.equations]
        return np.vstack([network.local_models[0] for network in self.networks])[np.argsort(equations)]

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        results = equations(self, builder, builder.concatenate([x, u]))
        y = builder.concatenate(results[self.order :])
        builder.section = "State equation"
        return builder.concatenate(results[: self.order]), y

    def describe(self, outputs: Sequence[str]) -> str:
        names = [*(f"x{i + 1}" for i in range(self.order)), *outputs]
        counts = (f"{len(n.local_models)} for {', '.join(names[i] for i in n.equations)}" for n in self.networks)
        return f"Local models ({self.partition}{', hard' * self.hard}): {'; '.join(counts)}"

    def split_columns(self, network: Network, split: Array) -> tuple[int, ...]:
        """The signals that a split has weights for."""
        if self.partition == "oblique":
            return network.splitting
        return (int(np.abs(split[:-1]).argmax()),)

    def numbering(self) -> Array:
        """For each element of `rows`, the parameter that it is, or -1 where it is fixed at zero."""
        keys = np.arange(self.rows.size).reshape(-1, self.width)
        used, row = np.zeros(keys.shape, bool), 0
        for network in self.networks:
            for split in network.splits:
                used[row, [*self.split_columns(network, split), -1]] = True
                row += 1
        for network in self.networks:
            rows = slice(row, row := row + len(network.local_models) * len(network.equations))
            used[rows, [*network.local, *network.shared, -1]] = True
            models = keys[rows].reshape(network.local_models.shape)
            models[:, :, network.shared] = models[:1, :, network.shared]
        numbers = np.full(keys.shape, -1)
        numbers[used] = np.unique(keys[used], return_inverse=True)[1]
        return numbers

    def check_weights(self) -> None:
        """Too slow for every step of training, and needed for a file alone."""
        numbering, rows = self.numbering(), self.rows
        limits.check("parameters", numbering.max() + 1, limits.PARAMETERS)
        parameters = np.zeros(numbering.max() + 2)
        parameters[numbering] = rows
        if parameters[-1] or not np.array_equal(parameters[numbering], rows):
            raise ValueError("a network has weights that its structure does not have")

    def with_rows(self, rows: Array) -> "Lmssn":
        sizes = [len(network.splits) for network in self.networks]
        sizes += [len(network.local_models) * len(network.equations) for network in self.networks]
        parts = np.split(rows, np.cumsum(sizes)[:-1])
        networks = (
            replace(network, splits=splits, local_models=models.reshape(network.local_models.shape))
            for network, splits, models in zip(self.networks, parts, parts[len(self.networks) :], strict=False)
        )
        return replace(self, networks=tuple(networks))

    def with_matrix(self, matrix: Array) -> "Lmssn":
        """A linear model with the weights [[A, B, o], [C, D, p]], as far as its structure has them."""
        rows = matrix[[equation for network in self.networks for equation in network.equations]]
        return self.with_rows(np.where(self.numbering() < 0, 0, rows))

    def without_inputs(self, inputs: Sequence[int]) -> "Lmssn":
        """A structure whose weights are still zero, in which those inputs have no effect."""

        def kept(signals: tuple[int, ...]) -> tuple[int, ...]:
            return tuple(signal for signal in signals if signal - self.order not in inputs)

        networks = (
            replace(n, splitting=kept(n.splitting), local=kept(n.local), shared=kept(n.shared)) for n in self.networks
        )
        return replace(self, networks=tuple(networks))

    def with_integrator(self) -> "Lmssn":
        """Of a structure with a network for each state: the first state acts on no other, and linearly on itself."""
        networks = [
            replace(each, splitting=each.splitting[1:], local=each.local[1:], shared=(0,) if i == 0 else ())
            for i, each in enumerate(self.networks[: self.order])
        ]
        return replace(self, networks=(*networks, *self.networks[self.order :]))

    def with_zero_outputs(self, outputs: Sequence[int]) -> "Lmssn":
        networks = []
        for network in self.networks:
            kept = [equation - self.order not in outputs for equation in network.equations]
            networks.append(replace(network, local_models=np.where(np.c_[kept], network.local_models, 0.0)))
        return replace(self, networks=tuple(networks))

    def with_network(self, number: int, network: Network) -> "Lmssn":
        return replace(self, networks=(*self.networks[:number], network, *self.networks[number + 1 :]))

    def rescaled(self, centre: Array, scale: Array) -> "Lmssn":
        """The same input-output behaviour in the states (x - centre) / scale."""
        shifts, scales = (
            np.append(each, [rest] * (self.width + self.n_outputs)) for each, rest in ((centre, 0), (scale, 1))
        )
        substitution = np.diag(scales[: self.width])
        substitution[:, -1] += shifts[: self.width]
        networks = []
        for network in self.networks:
            equations, splitting = list(network.equations), list(network.splitting)
            models = network.local_models @ substitution
            models[:, :, -1] -= shifts[equations]
            models /= scales[equations, None]
            boxes = (network.boxes - shifts[splitting]) / scales[splitting]
            networks.append(replace(network, splits=network.splits @ substitution, local_models=models, boxes=boxes))
        return replace(self, networks=tuple(networks), limits=(self.limits - centre) / scale)
