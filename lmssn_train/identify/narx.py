"""Identify a NARX or NFIR model: grow a static network on past signals, and judge each size by its free run."""

import logging
from copy import copy
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.section import Section, bridged
from lmssn_train.data.training import TrainingData
from lmssn_train.families.lmssn import Network
from lmssn_train.families.narx import Narx
from lmssn_train.families.weighted import UNBOUNDED
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.member import VICINITY
from lmssn_train.identify.lmssn.starts import WORTHWHILE, fallback
from lmssn_train.identify.lmssn.trainer import Trainer
from lmssn_train.identify.refinement import Refinement
from lmssn_train.identify.weighted import trained_to_the_end
from lmssn_train.running.derivatives import Linearisation, Terms
from lmssn_train.running.simulators import simulator_of

log = logging.getLogger("lmssn")

_LAGS = {"narx": (1, 2, 3, 4, 6, 8), "nfir": (4, 8, 16, 32, 64)}  # that are tried unasked ...
_REGRESSORS = 70  # ... up to this many
_SAMPLES = 200_000  # that the static network grows on; each holds all its regressors
_PATIENCE = 5  # splits


def identify(job: Job) -> Outcome:
    base, data, sizes = fallback(job), job.divided.with_delays(job.given_delays), list[Refinement]()
    refining = job.options.model == "narx" and job.options.refine

    def entered(model: Narx, growth: Growth) -> Refinement:
        size = Refinement(job, data, replace(model, networks=growth.current.model.networks), _ClosedLoop)
        if not sizes:
            sizes.append(size)
        job.has_a_model()
        size.run(2 * refining)
        log.info("%s: %.4g in a free run", size.dynamics.describe(job.names[1]), min(size.errors))
        return size

    with job.until(0.7):
        for model in _skeletons(job):
            size = entered(model, grown := _growth(job, data, model))
            if size is sizes[0] or min(size.errors) < WORTHWHILE * min(sizes[0].errors):
                sizes, growth = [size], grown
        while np.argmin([min(each.errors) for each in sizes]) + _PATIENCE >= len(sizes) and growth.split():
            sizes.append(entered(sizes[0].dynamics, growth))
    chosen = next(size for size in sizes if min(size.errors) <= VICINITY * min(min(each.errors) for each in sizes))
    stage = trained_to_the_end(job, chosen, 1.0) if refining else chosen.finished(training=False)
    sound = is_sound(stage, np.vstack([record.inputs for record in data.thinned(_SAMPLES).records]))
    return Outcome(stage, base, job.given_delays, [size.best for size in sizes], sound=sound)


def _skeletons(job: Job) -> list[Narx]:
    """Linear models with zero weights. A long past has a slope for every lag, but splits on a few."""
    options, (n_inputs, n_outputs), models = job.options, map(len, job.names), list[Narx]()
    for lags in [options.order] if options.order else _LAGS[options.model]:
        output_lags = lags * (options.model == "narx")
        ages = np.r_[np.repeat(range(1, output_lags + 1), n_outputs), np.repeat([*range(1, lags + 1), 0], n_inputs)]
        size = n_outputs * (len(ages) + 1)
        if models and (len(ages) > _REGRESSORS or size > min(options.max_parameters or np.inf, job.data.samples / 8)):
            break
        limits.check("parameters of the linear model", size, options.max_parameters or limits.PARAMETERS)
        splitting, local = tuple(map(int, np.flatnonzero(np.frexp(ages)[0] <= 0.5))), tuple(range(len(ages)))
        networks = tuple(Network((i,), np.zeros((1, 1, len(ages) + 1)), splitting, local) for i in range(n_outputs))
        reach = np.full(len(ages) - n_inputs, UNBOUNDED)
        models.append(Narx(networks, output_lags, lags, np.array([-reach, reach]), options.partition))
    return models


def _growth(job: Job, data: TrainingData, model: Narx) -> Growth:
    """On the error of one-step predictions, as the measured outputs are the regressors."""

    def regression(record: Section) -> Section:
        def past(signals: Array, lags: int) -> list[Array]:
            return [signals[(np.arange(len(record)) - lag).clip(0)] for lag in range(1, lags + 1)]

        outputs = bridged(record) if record.weights.any(axis=0).all() else record.outputs
        columns = [*past(outputs, model.output_lags), *past(record.inputs, model.input_lags), record.inputs]
        scored = record.only(np.arange(len(record)) >= min(model.input_lags, len(record) // 2))
        return replace(scored, inputs=np.hstack(columns))

    trainer = Trainer(TrainingData([*map(regression, data.thinned(_SAMPLES).records)]), job.options, job.workers)
    first = trainer.assess(trainer.starting_from(model.static, np.empty(0), 1))
    for _ in range(2):  # the penalty follows the residuals
        first = trainer.assess(trainer.train(first.estimate, first, 4, 1e-3))
    return Growth(trainer, first, first, [job.options.seed])


class _ClosedLoop:
    """The `Trainable` form of a `Narx`: that of its LMSSN, whose shifts are fixed and whose repeated rows are tied."""

    def __init__(self, model: Narx) -> None:
        self._model, self._static, self._loop = model, simulator_of(model.static), simulator_of(model)
        self.order, self.parameters = model.order, self._static.parameters
        # Negative numbers in place of the weights show where each of them ends up.
        marks = simulator_of(self._with(-1.0 - np.arange(len(self.parameters)))).parameters
        self._source, self._fixed = np.where(marks < 0, -1 - marks, -1).astype(int), marks.clip(0)
        terms = self._loop.terms._replace(parameter=self._source[self._loop.terms.parameter])
        self.terms = Terms(*np.array(terms)[:, terms.parameter >= 0])

    def _with(self, parameters: Array) -> Narx:
        return replace(self._model, networks=self._static.with_parameters(parameters).model.networks)

    @property
    def model(self) -> Narx:
        return self._with(self.parameters)

    def with_parameters(self, parameters: Array) -> "_ClosedLoop":
        changed = copy(self)
        changed.parameters = parameters
        changed._loop = self._loop.with_parameters(self._fixed + np.append(parameters, 0)[self._source])
        return changed

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        return self._loop.simulate(inputs, state)

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        return self._loop.linearise(inputs, state)
