"""The linear models of a data set: the order and dead times that they suggest, and growth that starts from them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.training import TrainingData
from lmssn_train.identify.job import Delays, Job
from lmssn_train.identify.linear.start import Linear, fit_linear, plausible_delays
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.trainer import STATE_MARGIN, Trainer
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.structure import lowest_order, skeleton
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.objective import Workers

WORTHWHILE = 0.97  # another state or a longer dead time has to lower the error by this factor
_HIGHEST_ORDER = 8  # that is tried unasked
_INTEGRATOR_MARGIN = 2.0
_BASE_SAMPLES = 40_000


@dataclass(frozen=True)
class LinearFits:
    data: TrainingData
    options: FitOptions
    names: tuple[Sequence[str], Sequence[str]]  # of the inputs and outputs
    workers: Workers
    unused: Sequence[int] = ()  # inputs that are to have no effect

    @classmethod
    def of_linear_models(cls, job: Job, order: int | None) -> "LinearFits":
        """For another family, which starts from a linear model or falls back on one."""
        options = FitOptions(model="linear", order=order, delays=job.options.delays)
        return cls(job.divided.thinned(_BASE_SAMPLES), options, job.names, job.workers)

    def base(self, linear: Linear, delays: Delays) -> Stage:
        return self.member(linear, delays, 0).sizes[0].stage

    def linear(self, order: int, delays: Delays, *, thorough: bool = True) -> Linear:
        used = ~np.isin(np.arange(len(delays)), self.unused)
        data = self.data.with_delays(delays).changed(lambda record: replace(record, inputs=record.inputs * used))
        return fit_linear(data, order, self.workers, thorough=thorough)

    def allows(self, order: int) -> bool:
        """Whether that order is tried unasked."""
        most = min(self.options.max_parameters or np.inf, self.data.samples / 4)
        return order <= _HIGHEST_ORDER and skeleton(self.options, order, *self.names).n_parameters <= most

    def scan(self, gain: float = WORTHWHILE) -> tuple[int, list[Delays]]:
        """The order past which linear models gain little, and the dead times worth a try, the likeliest first.

        Each further state has to lower the errors by the factor `gain`.
        """
        choices = self._delays()
        if self.options.order:
            return self.options.order, choices
        order = lowest_order(self.options)
        lowest = self._errors(order, choices[0])
        for higher in range(order + 1, _HIGHEST_ORDER + 1):
            if higher > order + 2 or not self.allows(higher):
                break
            error = self._errors(higher, choices[0])
            if (error < gain ** (higher - order) * lowest).all():
                order, lowest = higher, error
        return order, choices

    def _delays(self) -> list[Delays]:
        if self.options.delays is not None:
            return [tuple(self.options.delays.get(name, 0) for name in self.names[0])]
        choices = plausible_delays(self.data)
        if len(choices) == 1:
            return choices
        errors = {delays: self.linear(self.options.order or 3, delays, thorough=False).error for delays in choices}
        kept = [(0,) * len(choices[0])]
        for delays in filter(any, choices):  # from short to long
            factor = WORTHWHILE if any(kept[-1]) else 1
            if errors[delays] < factor * errors[kept[-1]]:
                kept.append(delays)
        return [delays for delays in choices if delays in kept]

    def _errors(self, order: int, delays: Delays) -> Array:
        """In training, where the initial states of short records can hide much, and on held-out data."""
        size = self.member(self.linear(order, delays, thorough=False), delays, 0).sizes[0]
        return np.array([size.error, size.held_out_error]) + 1e-5

    def member(self, linear: Linear, delays: Delays, number: int, *, integrator: bool = False) -> Member:
        """Members of different numbers start in different bases, and every third from the refined linear model."""
        refined = self.options.model == "linear" or integrator or number % 3 == 2
        source = linear if refined else linear.unrefined or linear
        structure = skeleton(self.options, linear.order, *self.names).without_inputs(self.unused)
        model = source.in_basis(number, self.options.seed, structure.with_integrator() if integrator else structure)
        if model.n_parameters > (self.options.max_parameters or limits.PARAMETERS):
            raise InputError(f"the linear model of order {linear.order} already has {model.n_parameters} parameters")
        # A state that barely forgets, such as a position, can go far beyond where it was in training.
        integrating = (1 - source.slowest_pole) * max(map(len, self.data.records)) < 1
        margin = _INTEGRATOR_MARGIN if integrating or integrator else STATE_MARGIN
        trainer = Trainer(self.data.with_delays(delays), self.options, self.workers, margin)
        return Member(trainer, model, number, refined=source is linear)


def fallback(job: Job) -> Stage:
    """A linear model of order 3, for a family whose own order says nothing about one."""
    fits = LinearFits.of_linear_models(job, 3)
    return fits.base(fits.linear(3, job.given_delays, thorough=False), job.given_delays)
