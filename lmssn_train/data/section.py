"""A stretch of standardised samples, as training takes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.error_filter import Disturbance, ErrorFilter, filtered


@dataclass(frozen=True, eq=False)
class Section:
    """Consecutive standardised samples that are simulated from an initial state of their own."""

    inputs: Array
    outputs: Array
    weights: Array  # that multiply each error; 0 where nothing was measured
    lag: Array | None = None  # per output, the pole of an analyser that the errors pass through
    disturbance: Disturbance | None = None  # that training makes allowance for

    @classmethod
    def of(cls, inputs: Array, outputs: Array, sample_weights: Array | float = 1.0) -> "Section":
        """Outputs may be NaN. A sample weight multiplies the squared error."""
        measured = np.isfinite(outputs)
        return cls(np.ascontiguousarray(inputs), np.where(measured, outputs, 0), measured * np.sqrt(sample_weights))

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: slice) -> "Section":
        return replace(self, inputs=self.inputs[rows], outputs=self.outputs[rows], weights=self.weights[rows])

    def only(self, samples: Array) -> "Section":
        """With the other samples unscored."""
        return replace(self, weights=self.weights * samples[:, None])

    @property
    def error_filter(self) -> ErrorFilter | None:
        if self.lag is None and self.disturbance is None:
            return None
        outputs = self.outputs.shape[1]
        lag = np.zeros(outputs) if self.lag is None else self.lag
        return ErrorFilter(lag, self.disturbance or Disturbance.none(outputs))

    def errors(self, simulated: Array) -> Array:
        """Weighted, and as the analyser shows them."""
        return (self if self.disturbance is None else replace(self, disturbance=None)).residuals(simulated)

    def residuals(self, simulated: Array) -> Array:
        """What training makes small: the `errors` without their drift, and each output by its noise."""
        through = self.error_filter
        if through is None:
            return (self.outputs - simulated) * self.weights
        errors, weights, _ = filtered(self.outputs - simulated, self.weights, through, through.first_memory())
        return errors * weights


def bridged(section: Section) -> Array:
    """The outputs with gaps interpolated. This only seeds the optimiser, whose loss leaves the gaps out."""
    samples = np.arange(len(section))
    columns = zip(section.outputs.T, section.weights.T > 0, strict=True)
    return np.column_stack([np.interp(samples, samples[known], column[known]) for column, known in columns])


def delayed(inputs: Array, delays: Sequence[int], before: Array) -> Array:
    """Shift each column by its dead time. `before` is what the inputs were until the first sample."""
    if not any(delays):
        return inputs
    columns = zip(inputs.T, delays, before, strict=True)
    return np.column_stack(
        [np.append(np.full(delay, start), column)[: len(column)] for column, delay, start in columns]
    )
