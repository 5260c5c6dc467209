"""What a model's errors still have in common with themselves and with the inputs."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief


@dataclass(frozen=True, eq=False, repr=False)
class Correlations(Brief):
    """Correlation coefficients at lags from 0. At lag k, the error comes k samples after the other signal."""

    auto: Array  # (lags, outputs)
    cross: Array  # (lags, outputs, inputs)
    bound: Array  # (outputs, inputs): independent signals of the same spectra stay within it at 99 % of the lags


def correlations(errors: Sequence[Array], inputs: Sequence[Array], lags: int) -> Correlations:
    """Of records of errors (samples, outputs), NaN where nothing was measured, and of inputs (samples, inputs)."""
    from scipy import fft

    signals = [np.hstack(pair) for pair in zip(errors, inputs, strict=True)]
    signals = [np.where(np.isfinite(record), record, np.nan) for record in signals]
    n_outputs = errors[0].shape[1]
    mean = np.nanmean(np.vstack(signals), axis=0)
    own = np.zeros((lags + 1, len(mean)))
    cross = np.zeros((lags + 1, n_outputs, len(mean) - n_outputs))
    for record in signals:
        size = fft.next_fast_len(len(record) + lags + 1, real=True)
        spectra = fft.rfft(np.nan_to_num(record - mean).T, size)
        own += fft.irfft(np.abs(spectra) ** 2, size)[:, : lags + 1].T
        for i in range(n_outputs):
            cross[:, i] += fft.irfft(spectra[i] * spectra[n_outputs:].conj(), size)[:, : lags + 1].T
    spread = np.sqrt(own[0]) + 1e-150
    of_errors, of_inputs = np.hsplit(own / spread**2, [n_outputs])
    variance = np.maximum(2 * of_errors.T @ of_inputs - 1, 1) / sum(map(len, signals))  # Bartlett's formula
    return Correlations(of_errors, cross / np.outer(spread[:n_outputs], spread[n_outputs:]), 2.58 * np.sqrt(variance))
