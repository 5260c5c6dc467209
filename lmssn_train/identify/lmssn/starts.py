"""Lines of growth from linear models and from saved ones."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.training import TrainingData
from lmssn_train.identify.job import Delays, Job
from lmssn_train.identify.linear.start import Linear, fit_linear, plausible_delays
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.structure import skeleton
from lmssn_train.identify.lmssn.trainer import STATE_MARGIN, Trainer
from lmssn_train.identify.options import FitOptions
from lmssn_train.model.identified import Stage
from lmssn_train.optimise.objective import Workers

WORTHWHILE = 0.97  # another state or a longer dead time has to lower the error by this factor
_ANY_GAIN = 0.998  # and the first dead time by this one
_HIGHEST_ORDER = 8  # that is tried unasked
_INTEGRATOR_MARGIN = 2.0
_BASE_SAMPLES = 40_000


@dataclass(frozen=True)
class Starts:
    data: TrainingData
    options: FitOptions  # with the method of selection settled
    names: tuple[Sequence[str], Sequence[str]]  # of the inputs and outputs
    workers: Workers
    unused: Sequence[int] = ()  # inputs that are to have no effect

    @classmethod
    def of_linear_models(cls, job: Job, order: int | None) -> "Starts":
        """For another family, which starts from a linear model or falls back on one."""
        options = FitOptions(model="linear", selection="bic", order=order, delays=job.options.delays)
        return cls(job.divided.thinned(_BASE_SAMPLES), options, job.names, job.workers)

    def base(self, linear: Linear, delays: Delays) -> Stage:
        return self.member(linear, delays, None, 0).sizes[0].stage

    def linear(self, order: int, delays: Delays, *, thorough: bool = True) -> Linear:
        used = ~np.isin(np.arange(len(delays)), self.unused)
        data = self.data.with_delays(delays).changed(lambda record: replace(record, inputs=record.inputs * used))
        return fit_linear(data, order, self.workers, thorough=thorough)

    def allows(self, order: int) -> bool:
        """Whether that order is tried unasked."""
        most = min(self.options.max_parameters or np.inf, self.data.samples / 4)
        return order <= _HIGHEST_ORDER and skeleton(self.options, order, *self.names).n_parameters <= most

    def scan(self) -> tuple[int, list[Delays]]:
        """The order past which linear models gain little, and the dead times worth a race."""
        options = self.options

        def error(order: int, delays: Delays) -> float:
            return self.linear(order, delays, thorough=False).error + 1e-5

        if options.delays is None:
            choices = plausible_delays(self.data)
        else:
            choices = [tuple(options.delays.get(name, 0) for name in self.names[0])]
        order = options.order or lowest_order(options)
        if len(choices) > 1:
            errors = {delays: error(options.order or 3, delays) for delays in choices}
            kept = [(0,) * len(choices[0])]
            for delays in filter(any, choices):  # from short to long
                kept += [delays] * (errors[delays] < (WORTHWHILE if any(kept[-1]) else _ANY_GAIN) * errors[kept[-1]])
            choices = [delays for delays in choices if delays in kept]
        if options.order is None:
            lowest = error(order, choices[0])
            for higher in range(order + 1, _HIGHEST_ORDER + 1):
                if higher > order + 2 or not self.allows(higher):
                    break
                if (lower := error(higher, choices[0])) < WORTHWHILE ** (higher - order) * lowest:
                    order, lowest = higher, lower
        return order, choices

    def member(self, linear: Linear, delays: Delays, fold: int | None, number: int) -> Member:
        """Members of different numbers start in different bases, and every third from the refined linear model."""
        refined = self.options.model == "linear" or number % 3 == 2
        source = linear if refined else linear.unrefined or linear
        structure = skeleton(self.options, linear.order, *self.names).without_inputs(self.unused)
        model = source.in_basis(number, self.options.seed, structure)
        if model.n_parameters > (self.options.max_parameters or limits.PARAMETERS):
            raise InputError(f"the linear model of order {linear.order} already has {model.n_parameters} parameters")
        # A state that barely forgets, such as a position, can go far beyond where it was in training.
        integrating = (1 - source.slowest_pole) * max(map(len, self.data.records)) < 1
        margin = _INTEGRATOR_MARGIN if integrating else STATE_MARGIN
        trainer = Trainer(self.data.with_delays(delays), self.options, self.workers, margin)
        return Member(trainer, model, fold, number, refined=source is linear)


def lowest_order(options: FitOptions) -> int:
    """That the structure and the user's equations can do with."""
    named = (name for each in options.equations for names in vars(each).values() for name in names or ())
    states = [int(name[1:]) for name in named if name[:1] == "x" and name[1:].isdecimal()]
    return min(max([1 + (options.structure == "wiener-hammerstein"), *states]), limits.ORDER)


def fallback(job: Job) -> Stage:
    """A linear model of order 3, for a family whose own order says nothing about one."""
    starts = Starts.of_linear_models(job, 3)
    return starts.base(starts.linear(3, job.given_delays, thorough=False), job.given_delays)
