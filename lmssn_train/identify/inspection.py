"""What the data shows before any model is fitted: too little of it, a single sine, feedback, an unstable plant."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData

_SAMPLES = 20_000
_INPUT_LAGS, _OUTPUT_LAGS = 12, 4
_FEEDBACK = 0.05  # the share of an input's surprises that past outputs must explain
_CHANCE = 25  # samples whose worth they may explain by chance
_RUNAWAY = 20  # the logarithm of the growth over a record that no bounded recording has without feedback


@dataclass(frozen=True)
class Loop:
    """Feedback from an output to an input."""

    output: int
    input: int
    unstable_pole: float | None  # of the plant
    prediction_error: float  # of the output, one step ahead


def check_amount(data: TrainingData, order: int, label: str) -> None:
    n_inputs, n_outputs = data.records[0].inputs.shape[1], data.records[0].outputs.shape[1]
    needed = 2 * (order + n_outputs) * (order + n_inputs + 1) + 10
    measured = sum(np.count_nonzero(record.weights) for record in data.records)
    if measured < needed:
        raise InputError(
            f"{label}: {measured} measured outputs are too few for a model of order {order}, which needs {needed}"
        )


def single_sines(records: Sequence[Section]) -> Iterator[int]:
    """The inputs that show the system at one frequency only, which any number of models match."""
    for i in range(records[0].inputs.shape[1]):
        frequencies = [_single_frequency(record.inputs[:65536, i]) for record in records[:20]]
        if all(frequencies) and np.ptp(frequencies) < 0.02 * max(frequencies):
            yield i


def _single_frequency(values: Array) -> float:
    """In cycles per sample, or 0 if the power is spread wider."""
    power = np.abs(np.fft.rfft((values - values.mean()) * np.hanning(len(values)))) ** 2
    peak = int(power.argmax())
    return peak / len(values) if peak >= 2 and power[peak - 2 : peak + 3].sum() > 0.99 * power.sum() else 0.0


def loops(data: TrainingData) -> Iterator[Loop]:
    """Without feedback, an output's past says nothing about an input that the inputs' own past does not say.

    One-step predictions are not misled by feedback, so they show the poles of the plant.
    """
    records = [record for record in data.thinned(_SAMPLES).records if len(record) > _INPUT_LAGS]
    for output in range(records[0].outputs.shape[1] if records else 0):
        u, y = _windows(records, output)
        own_past = np.column_stack([u[:, :, 1:].reshape(len(u), -1), np.ones(len(u))]) if len(u) else u
        if len(u) < 5 * own_past.shape[1] + 200:
            continue
        with_output = np.hstack([own_past, y[:, 1 : _OUTPUT_LAGS + 1]])
        before, after = (_squared_residuals(past, u[:, :, 0]) for past in (own_past, with_output))
        moving = (
            np.mean(u[:, :, 0] != u[:, :, 1], axis=0) > 0.5
        )  # the output also predicts the next value of a held input
        explained = (before - after) / (before + 1e-6 * len(u)) - _CHANCE / len(u)
        pole, error = min(_one_step_fit(u, y, lags) for lags in (2, _OUTPUT_LAGS))
        if explained.max() > 0 and (pole - 1) * max(map(len, records)) > _RUNAWAY:
            yield Loop(output, int(explained.argmax()), pole, error)
        elif np.max(explained * moving) > _FEEDBACK:
            yield Loop(output, int(np.argmax(explained * moving)), None, error)


def _windows(records: Sequence[Section], output: int) -> tuple[Array, Array]:
    """Inputs (windows, inputs, ages) and one output (windows, ages), newest first, where that was measured."""
    inputs, outputs = [], []
    for record in records:
        u, y, weights = (
            sliding_window_view(signal, _INPUT_LAGS + 1, axis=0)[..., ::-1]
            for signal in (record.inputs, record.outputs[:, output], record.weights[:, output])
        )
        measured = weights[:, : _OUTPUT_LAGS + 1].all(axis=1)
        inputs.append(u[measured])
        outputs.append(y[measured])
    return np.concatenate(inputs), np.concatenate(outputs)


def _solution(regressors: Array, targets: Array) -> Array:
    gram = regressors.T @ regressors
    return np.linalg.solve(gram + 1e-10 * len(regressors) * np.eye(len(gram)), regressors.T @ targets)


def _squared_residuals(regressors: Array, targets: Array) -> Array:
    return np.sum((targets - regressors @ _solution(regressors, targets)) ** 2, axis=0)


def _one_step_fit(u: Array, y: Array, lags: int) -> tuple[float, float]:
    """Its largest pole and its RMS error."""
    past = np.column_stack([y[:, 1 : lags + 1], u[:, :, 1 : lags + 1].reshape(len(u), -1), np.ones(len(u))])
    weights = _solution(past, y[:, 0])
    return float(np.abs(np.roots([1, *-weights[:lags]])).max()), float(np.std(y[:, 0] - past @ weights))
