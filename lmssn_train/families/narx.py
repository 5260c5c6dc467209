"""NARX and NFIR models: a static local model network over past inputs and outputs."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from lmssn_codegen.arrays import Array, Matrix
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.family import Family
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.lmssn_equations import equations
from lmssn_train.families.local_models import Network, Partition

_OPTIONS = ("partition", "max_parameters", "max_splits")


@dataclass(frozen=True, eq=False)
class Narx(Family):
    """y(k) = networks([x, u(k), 1]), where x holds the past outputs and then the past inputs, each newest first."""

    KINDS = {"narx": (*_OPTIONS, "refine", "shooting"), "nfir": _OPTIONS}

    networks: tuple[Network, ...]  # one per output
    output_lags: NonNegativeInt
    input_lags: PositiveInt
    limits: Matrix
    partition: Partition = "oblique"
    family: Literal["narx"] = "narx"

    @cached_property
    def static(self) -> Lmssn:
        """The networks as a model without states, whose inputs are x and u."""
        return Lmssn(self.networks, np.empty((2, 0)), self.partition)

    @property
    def n_inputs(self) -> int:
        return self.static.n_inputs - self.order

    @property
    def n_outputs(self) -> int:
        return len(self.networks)

    @property
    def n_parameters(self) -> int:
        return self.static.n_parameters

    @property
    def kind(self) -> str:
        return "narx" if self.output_lags else "nfir"

    @property
    def sources(self) -> Array:
        """Where in [x, u, y] each next state comes from."""
        past_y, past_u = np.split(np.arange(self.order), [self.output_lags * self.n_outputs])
        u = self.order + np.arange(self.n_inputs)
        y = self.order + self.n_inputs + np.arange(self.n_outputs)
        return np.concatenate([np.append(y, past_y)[: len(past_y)], np.append(u, past_u)[: len(past_u)]])

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        y = builder.concatenate(equations(self.static, builder, builder.concatenate([x, u])))
        builder.begin("State equation", "x(k+1) = the past outputs and inputs, each one sample older")
        return builder.concatenate([x, u, y])[self.sources], y

    def closed_loop(self) -> Lmssn:
        """The same as an LMSSN, in which a network gives both its output and the state that holds that next."""
        fed_back = self.n_outputs if self.output_lags else 0
        signals = self.order + self.n_inputs
        networks = []
        for i, network in enumerate(self.networks):
            computed = (i, self.order + i) if fed_back else (self.order + i,)
            local_models = network.local_models.repeat(len(computed), axis=1)
            networks.append(replace(network, equations=computed, local_models=local_models))
        rows = np.eye(signals + 1)[self.sources[fed_back:]]
        shift = Network(tuple(range(fed_back, self.order)), rows[None], (), tuple(range(signals)))
        return Lmssn((*networks, shift), self.limits, self.partition)

    def describe(self, outputs: Sequence[str]) -> str:
        return (
            f"{self.static.describe(outputs)}, over {self.output_lags} past outputs and {self.input_lags} past inputs"
        )

    def check_weights(self) -> None:
        self.static.check_weights()
        if self.limits.ndim != 2 or any(network.equations != (i,) for i, network in enumerate(self.networks)):
            raise ValueError("each output needs exactly one network, and the states need limits")
        if self.order != self.output_lags * self.n_outputs + self.input_lags * self.n_inputs:
            raise ValueError("the lags do not match the order")
        self.closed_loop()
