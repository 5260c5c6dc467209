"""Identify a NARX or NFIR model: grow a static network on past signals, and judge each size by its free run."""

import logging
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.families.local_models import Network
from lmssn_train.families.narx import Narx
from lmssn_train.families.weighted import UNBOUNDED
from lmssn_train.identify.job import Job, Outcome
from lmssn_train.identify.lmssn.committee import VICINITY
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.starts import WORTHWHILE, fallback
from lmssn_train.identify.lmssn.trainer import Trainer
from lmssn_train.identify.refinement import Refinement
from lmssn_train.optimise.windows import gapless

log = logging.getLogger("lmssn")

_LAGS = {"narx": (1, 2, 3, 4, 6, 8), "nfir": (4, 8, 16, 32, 64)}  # that are tried unasked ...
_REGRESSORS = 70  # ... up to this many
_SAMPLES = 200_000  # that the static network grows on; each holds all its regressors
_PATIENCE = 5  # splits
_ROUNDS = 2  # of refinement, before a size is judged


def identify(job: Job) -> Outcome:
    base = fallback(job)
    data = job.divided.with_delays(job.given_delays)
    refining = job.options.model == "narx" and job.options.refine
    sizes: list[Refinement[Narx]] = []

    def entered(model: Narx, growth: Growth) -> Refinement[Narx]:
        size = Refinement(job, data, replace(model, networks=growth.current.model.networks))
        if not sizes:
            sizes.append(size)
        job.has_a_model()
        size.run(_ROUNDS if refining else 0)
        log.info("%s: %.4g in a free run", size.dynamics.describe(job.names[1]), size.error)
        return size

    with job.until(0.7):
        for model in _skeletons(job):
            grown = _growth(job, data, model)
            size = entered(model, grown)
            if size is sizes[0] or size.error < WORTHWHILE * sizes[0].error:
                sizes[0] = size
                growth = grown
        while np.argmin([size.error for size in sizes]) + _PATIENCE >= len(sizes) and growth.split():
            sizes.append(entered(sizes[0].dynamics, growth))
    lowest = min(size.error for size in sizes)
    chosen = next(size for size in sizes if size.error <= VICINITY * lowest)
    stage = chosen.trained_to_the_end(1.0) if refining else chosen.on_all_data(training=False)
    return Outcome(stage, base, job.given_delays, [size.stage for size in sizes], unseen=chosen.unseen)


def _skeletons(job: Job) -> list[Narx]:
    """Linear models with zero weights. A long past has a slope for every lag, but splits on a few."""
    options = job.options
    n_inputs, n_outputs = map(len, job.names)
    models: list[Narx] = []
    for lags in [options.order] if options.order else _LAGS[options.model]:
        output_lags = lags if options.model == "narx" else 0
        ages = [*np.repeat(range(1, output_lags + 1), n_outputs), *np.repeat([*range(1, lags + 1), 0], n_inputs)]
        size = n_outputs * (len(ages) + 1)
        if models and (len(ages) > _REGRESSORS or size > min(options.max_parameters or np.inf, job.data.samples / 8)):
            break
        limits.check("parameters of the linear model", size, options.max_parameters or limits.PARAMETERS)
        splitting = tuple(i for i, age in enumerate(ages) if age == 0 or _is_power_of_two(age))
        local = tuple(range(len(ages)))
        networks = tuple(Network((i,), np.zeros((1, 1, len(ages) + 1)), splitting, local) for i in range(n_outputs))
        reach = np.full(len(ages) - n_inputs, UNBOUNDED)
        models.append(Narx(networks, output_lags, lags, np.array([-reach, reach]), options.partition))
    return models


def _is_power_of_two(number: int) -> bool:
    return int(number).bit_count() == 1


def _growth(job: Job, data: TrainingData, model: Narx) -> Growth:
    """On the error of one-step predictions, as the measured outputs are the regressors."""

    def regression(record: Section) -> Section:
        def past(signals: Array, lags: int) -> list[Array]:
            return [signals[(np.arange(len(record)) - lag).clip(0)] for lag in range(1, lags + 1)]

        columns = [*past(gapless(record), model.output_lags), *past(record.inputs, model.input_lags), record.inputs]
        scored = record.only(np.arange(len(record)) >= min(model.input_lags, len(record) // 2))
        return replace(scored, inputs=np.hstack(columns))

    trainer = Trainer(TrainingData([*map(regression, data.thinned(_SAMPLES).records)]), job.options, job.workers)
    first = trainer.assess(trainer.starting_from(model.static, np.empty(0), 1))
    for _ in range(2):  # the penalty follows the residuals
        first = trainer.assess(trainer.train(first.estimate, first, 4, 1e-3))
    return Growth(trainer, first, first, [job.options.seed])
