"""The members of a committee teach a student: what they agree on, it learns on far more inputs than were recorded."""

from collections.abc import Sequence

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section, delayed
from lmssn_train.identify.lmssn.committee import Committee
from lmssn_train.identify.lmssn.trainer import Assessed
from lmssn_train.running.simulators import simulator_of

_LESSONS = 8  # records of made-up inputs
_PIECES = 8  # a piece of a lesson is at most this many times shorter than a record, or than a lesson
_WANDER = 0.12  # of gains, and of offsets in standard deviations
_PACE = 0.15  # the standard deviation of the logarithm of a piece's speed
_SWITCH_LEVELS = 16
_LEAST_WEIGHT, _WEIGHT = 0.08, 2.0  # of a lesson's sample; a recorded one says less, the less white its errors are
_STRAY = 4.0  # a teacher whose squared distance from the median is so many times the usual one has half a say


def lessons_of(committee: Committee, teachers: Sequence[Assessed], inputs: Sequence[Array]) -> list[Section]:
    """The teachers' outputs on made-up inputs. A sample counts for less where they disagree by more than they err."""
    disturbance = committee.members[0].trainer.data.records[0].disturbance
    emphasis = disturbance.emphasis if disturbance else 1.0
    errors = committee.score / emphasis
    weight = (_LEAST_WEIGHT + _WEIGHT * committee.persistence**2) * emphasis**2
    lessons = []
    for u in inputs:
        runs = [simulator_of(each.stage.dynamics).simulate(u, each.stage.initial_state.copy())[1] for each in teachers]
        mean, variance = consensus(np.array(runs), errors)
        lessons.append(Section.of(u, mean, weight * errors**2 / (errors**2 + variance)))
    return lessons


def consensus(runs: Array, error: Array | float) -> tuple[Array, Array]:
    """The mean and the variance over the first axis. A run that strays far from the others loses its say."""
    squares = (runs - np.median(runs, axis=0)) ** 2
    weights = 1 / (1 + squares / (_STRAY * (np.median(squares, axis=0) + error**2)))
    mean = np.average(runs, axis=0, weights=weights)
    return mean, np.average((runs - mean) ** 2, axis=0, weights=weights)


def varied_inputs(
    records: Sequence[Section], delays: Sequence[int], samples: int, random: np.random.Generator
) -> list[Array]:
    """Pieces of the recorded inputs in another order, a little faster or slower, with other gains and offsets."""
    lengths = np.array([*map(len, records)])
    some = np.vstack([record.inputs[:: 1 + lengths.sum() // 20_000] for record in records])
    smooth = np.array([len(np.unique(column)) > _SWITCH_LEVELS for column in some.T])

    def piece() -> Array:
        inputs = records[random.choice(len(records), p=lengths / lengths.sum())].inputs
        length = min(len(inputs), samples // _LESSONS) / random.uniform(1, _PIECES)
        rows = (random.uniform(0, len(inputs)) + np.arange(0, length, np.exp(random.normal(0, _PACE)))) % len(inputs)
        gains, offsets = random.normal(0, _WANDER, (2, inputs.shape[1])) * smooth
        return inputs[rows.astype(int)] * (1 + gains) + offsets

    def joined() -> Array:
        pieces, missing = [], samples // _LESSONS
        while missing > 0:
            pieces.append(piece()[:missing])
            missing -= len(pieces[-1])
        return delayed(np.vstack(pieces), delays, pieces[0][0])

    return [joined() for _ in range(_LESSONS)]
