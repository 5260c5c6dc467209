"""How much the residuals of a model say, which sets the weight of a penalty."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array


@dataclass(frozen=True)
class Noise:
    """The residuals of a model."""

    variance: float
    memory: float  # how many successive residuals are worth one independent one
    persistence: float  # their correlation from sample to sample: the share that is not white noise

    @property
    def weight(self) -> float:
        """Of the penalty. Correlated residuals say less, but they are partly what growth is about to explain."""
        return self.variance * self.memory**0.5

    @classmethod
    def of(cls, errors: list[Array], count: int, threshold: float = np.inf, longest: int | None = None) -> "Noise":
        """Beyond the threshold of a robust loss, an error pulls no harder and adds no curvature.

        `longest` is the longest lag to look at.
        """
        inside = 1 - sum(np.count_nonzero(np.abs(series) > threshold) for series in errors) / (count + 1)
        lags = max(2, min(max(map(len, errors)) // 2, longest or count // 20))
        sums = np.zeros(lags)
        for series in errors:
            pulls = series.clip(-threshold, threshold)
            spectrum = np.abs(np.fft.rfft(pulls, 1 << (len(series) + lags).bit_length(), axis=0)) ** 2
            sums += np.fft.irfft(spectrum.sum(axis=1))[:lags]
        correlation = sums / max(sums[0], 1e-300)
        end = int(np.argmax(correlation < 0.02)) or lags
        return cls(
            max(sums[0] / count / inside, 1e-24), max(1.0, 2 * correlation[:end].sum() - 1), max(0.0, correlation[1])
        )
