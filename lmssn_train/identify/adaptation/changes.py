"""The ways to change a model for new data, from the slightest to the freest. All is in the parent's standard units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, cast

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.families import Dynamics
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.narx import Narx
from lmssn_train.families.weighted import Parametric
from lmssn_train.identify.job import Job
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.trainer import Trainer
from lmssn_train.identify.refinement import first_states
from lmssn_train.model.identified import Identified, Stage
from lmssn_train.model.signals import bounds, standardised, trained_box
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.levenberg_marquardt import levenberg_marquardt
from lmssn_train.optimise.noise import Noise
from lmssn_train.optimise.objective import Objective
from lmssn_train.running.free_run import fitted_state
from lmssn_train.running.simulators import TrainableForm, simulator_of, trainable_of
from lmssn_train.running.traced import Traced

_NARROW = 0.15  # of an output's spread in training; a drive with less stays at one level ...
_CLEAR = 10  # ... unless that is so many times what a gain and an offset leave unexplained
_SPREADS = (0.01, 0.02, 0.04, 0.1, 0.3, 1.0, 4.0)  # of the prior on the change of a weight of median effect
_LEAST_STIFFNESS = 0.1
_ITERATIONS = 4
_MOST_PARAMETERS, _HIGHEST_ORDER = 600, 64  # of a network, that are trained
_REHEARSED, _REHEARSAL_WORTH = 3000, 300  # generated samples, and the measured ones that they count for
_PULSE_PERIOD, _PULSE_LENGTHS = 60, (5, 40)  # samples
_BORNE = 0.9  # the share of the outputs that the pulses must leave within their limits
_HUBER = 2.0  # times the median size of the errors


@dataclass(frozen=True)
class Change:
    """The model gain * stage + offset."""

    kind: Literal["none", "gain and offset", "weights", "growth"]
    stage: Stage
    gain: Array
    offset: Array

    def target(self, record: Section) -> Section:
        """With the outputs that the stage has to give."""
        return replace(record, outputs=(record.outputs - self.offset) / self.gain)

    def runs(self, records: Sequence[Section]) -> Iterator[tuple[Array, Array]]:
        """The stage's states and outputs on each record, from the state that its first samples suggest."""
        simulator = simulator_of(self.stage.dynamics)
        guess = self.stage.initial_state.astype(float)
        for record in records:
            state = fitted_state(simulator, self.target(record)[:100], guess, self.stage.usual_error)
            yield simulator.simulate(record.inputs, state)

    def errors(self, records: Sequence[Section]) -> list[Array]:
        """Of the stage, weighted."""
        return [self.target(record).errors(y) for record, (_, y) in zip(records, self.runs(records), strict=True)]


def changes(job: Job, parent: Identified, records: Sequence[Section]) -> Iterator[Change]:
    """None; a gain and an offset; and then the weights too, under a prior around the parent's that widens."""
    outputs = len(parent.outputs)
    change = Change("none", parent.stage, np.ones(outputs), np.zeros(outputs))
    yield change
    for _ in range(3):  # the initial states depend on the gain and the offset
        change = _recalibrated(change, _robust(job, change, records))
    yield change

    stage = _with_room(parent.stage)
    model = _trainable(stage.dynamics)
    if model is None:
        return
    records = _robust(job, change, records)
    noise = Noise.of(change.errors(records), 1 + sum(int(np.sum(record.weights > 0)) for record in records))
    sections = TrainingData([*map(change.target, records)]).sections(job.options.shooting)[0]
    rehearsal = _rehearsal(parent, stage, records[0])
    stiffness = _stiffness(model, Objective([rehearsal], job.workers), stage)
    objective = Objective([*sections, rehearsal], job.workers)
    estimate = Estimate(model, first_states(model, objective, stage.initial_state.astype(float)), 1e-3)
    for spread in _SPREADS:
        precision = job.options.ridge * noise.variance * noise.memory / spread**2
        prior = Prior(np.diag(precision * stiffness), noise.variance, model.parameters)
        estimate = levenberg_marquardt(objective, estimate, prior, _ITERATIONS, 1e-3)
        yield replace(change, kind="weights", stage=replace(stage, dynamics=cast(Dynamics, estimate.model.model)))


def growths(job: Job, parent: Identified, start: Change, records: Sequence[Section]) -> Iterator[Change]:
    """An LMSSN with ever more local models. Beyond the range of the new inputs, it is held to what it did before."""
    dynamics = start.stage.dynamics
    assert isinstance(dynamics, Lmssn)
    rehearsal = _rehearsal(parent, start.stage, records[0])
    inputs = np.vstack([record.inputs for record in records])
    unvisited = ((rehearsal.inputs < inputs.min(axis=0)) | (rehearsal.inputs > inputs.max(axis=0))).any(axis=1)
    rehearsal = replace(rehearsal, weights=np.where(unvisited[:, None], rehearsal.weights > 0, rehearsal.weights))
    options = replace(job.options, model="lmssn", hard=dynamics.hard)
    trainer = Trainer(TrainingData([*map(start.target, records), rehearsal]), options, job.workers)
    soft = replace(dynamics, hard=False)
    first = trainer.assess(trainer.starting_from(soft, start.stage.initial_state, start.stage.usual_error))
    growth = Growth(trainer, first, first, [options.seed])
    while growth.split():
        yield replace(start, kind="growth", stage=growth.sizes[-1].stage)


def _robust(job: Job, change: Change, records: Sequence[Section]) -> Sequence[Section]:
    """Under a loss that resists outliers, the samples with large errors count for less."""
    if job.options.loss == "squared":
        return records
    sizes = [np.abs(errors) for errors in change.errors(records)]
    threshold = _HUBER * np.median(np.concatenate([each[each > 0] for each in sizes]))
    pairs = zip(records, sizes, strict=True)
    return [
        replace(record, weights=record.weights / np.sqrt(np.maximum(size / threshold, 1))) for record, size in pairs
    ]


def _recalibrated(change: Change, records: Sequence[Section]) -> Change:
    """With the gain and the offset of least squares."""
    columns = []
    for record, (_, y) in zip(records, change.runs(records), strict=True):
        measured = record.errors(np.zeros(1))  # like the other two, it is weighted and as an analyser shows it
        columns.append([measured, measured - record.errors(y), measured - record.errors(np.ones(1))])
    by_output: Array = np.concatenate(columns, axis=1).transpose(2, 0, 1)
    gain, offset = np.transpose([_line(*each) for each in by_output])
    return Change("gain and offset", change.stage, gain, offset)


def _line(measured: Array, simulated: Array, ones: Array) -> tuple[float, float]:
    """The gain and the offset. A drive that stays at one level says little of the others, so it gets them in part."""
    operands = np.column_stack([simulated, ones])
    errors = measured - simulated
    count = ones @ ones + 1e-30
    moments = operands.T @ operands / count
    variance = moments[0, 0] - moments[0, 1] ** 2
    unexplained = errors - operands @ np.linalg.lstsq(operands, errors)[0]
    narrow = np.clip(_CLEAR * np.sqrt(unexplained @ unexplained / count), 1e-3, _NARROW)
    doubt = 1 / (1 + (variance / narrow**2) ** 3) + 1e-12
    more_gain, offset = np.linalg.solve(moments + doubt * np.eye(2), operands.T @ errors / count)
    return max(1 + more_gain, 1e-3), offset


def _with_room(stage: Stage) -> Stage:
    """New data may take the states further. A limit that training has put to use stays."""
    limits = stage.dynamics.limits
    in_use = np.array([stage.state_range[0] <= limits[0], stage.state_range[1] >= limits[1]])
    wider = limits + np.outer([-2, 2], np.ptp(limits, axis=0))
    return replace(stage, dynamics=replace(stage.dynamics, limits=np.where(in_use, limits, wider)))


def _trainable(dynamics: Dynamics) -> TrainableForm | None:
    """Of a large network, the offsets and the smallest matrices are trained."""
    if isinstance(dynamics, Lmssn | Narx):
        return trainable_of(dynamics)
    if not isinstance(dynamics, Parametric) or dynamics.order > _HIGHEST_ORDER:
        return None
    tables = [where for name, where in dynamics.positions.items() if not name.startswith("encoder")]
    tables.sort(key=np.size)
    ranked = np.concatenate([where[:, -1] for where in tables] + [where[:, :-1].T.ravel() for where in tables])
    return Traced(dynamics, trained=ranked[:_MOST_PARAMETERS])


def _stiffness(model: TrainableForm, rehearsal: Objective, stage: Stage) -> Array:
    """A weight that does much anywhere in the parent's region may move little, whatever it does in the new data."""
    effects = np.diag(rehearsal.normal_equations(model, stage.initial_state[None].astype(float)).curvature)
    return _LEAST_STIFFNESS + effects / np.median(effects[effects > 0])


def _rehearsal(parent: Identified, stage: Stage, like: Section) -> Section:
    """What a stage does on generated inputs from the parent's region. Training on that too keeps it from forgetting.

    Pulses towards the ends of the inputs' ranges stand for rare events, such as a fuel cut-off. They are as high as
    the model bears without running away.
    """
    random = np.random.default_rng(0)
    typical = standardised(parent.typical_inputs(_REHEARSED), parent.inputs)
    pulsed = typical.copy()
    ends = standardised(trained_box(parent.inputs), parent.inputs)
    for start in range(0, _REHEARSED, _PULSE_PERIOD):
        column = random.integers(len(parent.inputs))
        pulsed[start : start + random.integers(*_PULSE_LENGTHS), column] = random.choice(ends[:, column])
    low, high = standardised(bounds(parent.outputs), parent.outputs)
    for height in (1, 0.5, 0.25, 0):
        inputs = typical + height * (pulsed - typical)
        outputs = simulator_of(stage.dynamics).simulate(inputs, stage.initial_state.astype(float))[1]
        plausible = (low <= outputs) & (outputs <= high)
        if plausible.mean() > _BORNE:
            break
    return replace(Section.of(inputs, outputs, plausible * _REHEARSAL_WORTH / _REHEARSED), lag=like.lag)
