"""A NARX model in the kernel of the LMSSN."""

from copy import copy
from dataclasses import replace
from typing import Self

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.narx import Narx
from lmssn_train.running.derivatives import Linearisation, Terms
from lmssn_train.running.lmssn import Simulator


class ClosedLoop:
    """The `Trainable` form of a `Narx`: that of its LMSSN, whose shifts are fixed and whose repeated rows are tied."""

    def __init__(self, model: Narx) -> None:
        self._model = model
        self._static = Simulator(model.static)
        self._loop = Simulator(model.closed_loop())
        self.order = model.order
        self.parameters = self._static.parameters

        # The loop's rows are the splits, each local model once for its output and once for its state, and the shifts.
        splits, local_models = np.split(self._static.numbering, [sum(len(each.splits) for each in model.networks)])
        static = np.vstack([splits, local_models.repeat(2 if model.output_lags else 1, axis=0)])
        looped = self._loop.numbering[: len(static)]
        self._source = np.full(len(self._loop.parameters), -1)  # which parameter each of the loop's is, if any
        self._source[looped[looped >= 0]] = static[looped >= 0]

        terms = self._loop.terms._replace(parameter=self._source[self._loop.terms.parameter])
        self.terms = Terms(*np.array(terms)[:, terms.parameter >= 0])

    @property
    def model(self) -> Narx:
        return replace(self._model, networks=self._static.with_parameters(self.parameters).model.networks)

    def with_parameters(self, parameters: Array) -> Self:
        changed = copy(self)
        changed.parameters = parameters
        looped = np.where(self._source >= 0, parameters[self._source], self._loop.parameters)
        changed._loop = self._loop.with_parameters(looped)
        return changed

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        return self._loop.simulate(inputs, state)

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        return self._loop.linearise(inputs, state)
