"""The best linear approximation: a frequency response with its variance, and a state-space model fitted to it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief
from lmssn_train.identify.linear.realisation import stabilised

_MOST_LINES = 200  # that a model is fitted to
_MOST_SEGMENTS = 256


@dataclass(frozen=True, repr=False)
class FrequencyResponse(Brief):
    frequencies: Array  # (lines,), in cycles per sample
    response: Array  # (lines, outputs, inputs)
    variance: Array  # of each element: from noise if the input is periodic, else from noise and distortion
    period: int | None  # in samples; None for a Welch estimate


def estimate(inputs: Sequence[Array], outputs: Sequence[Array]) -> FrequencyResponse | None:
    """Average over periods where the input repeats, else over Hann windows. None if the records are too short."""
    n_inputs, longest = inputs[0].shape[1], max(inputs, key=len)
    period = _period(longest) if n_inputs == 1 else None
    length = period or int(min(4096, len(longest), sum(map(len, inputs)) // (4 + 2 * n_inputs)))
    if length < 16:
        return None
    segments = []
    for u, y in zip(inputs, outputs, strict=True):
        if len(u) >= length:
            windows = sliding_window_view(np.hstack([u, y]), length, axis=0)[:: period or length // 2]
            segments += list(windows[1:] if period and len(windows) > 2 else windows)  # the first holds the transient
    if len(segments) <= n_inputs:
        return None
    stacked = np.array(segments[:: 1 + len(segments) // _MOST_SEGMENTS])
    stacked -= stacked.mean(axis=2, keepdims=True)
    spectra = np.fft.rfft(stacked * (1 if period else np.hanning(length)))[:, :, 1:].transpose(2, 1, 0)
    power = np.sum(np.abs(spectra[:, :n_inputs]) ** 2, axis=2).min(axis=1)
    excited = power > (1e-3 if period else 1e-5) * power.max()
    if excited.sum() < 4:
        return None
    u, y = spectra[excited, :n_inputs], spectra[excited, n_inputs:]
    inverse = np.linalg.pinv(u @ u.conj().mT, hermitian=True)
    response = y @ u.conj().mT @ inverse
    residual = np.sum(np.abs(y - response @ u) ** 2, axis=2) / (len(stacked) - n_inputs)
    variance = residual[:, :, None] * np.einsum("kii->ki", inverse).real[:, None]
    return FrequencyResponse((np.flatnonzero(excited) + 1) / length, response, variance, period)


def _period(u: Array) -> int | None:
    u = u[:, 0] - u.mean()
    products = np.fft.irfft(np.abs(np.fft.rfft(u, 2 * len(u))) ** 2)[: len(u) // 2 + 1]
    energy = np.append(0, np.cumsum(u**2))
    lags = np.arange(len(products))
    mismatch = (energy[len(u) - lags] + energy[-1] - energy[lags] - 2 * products) / energy[-1]
    repeats = np.flatnonzero((mismatch < 1e-4) & (np.maximum.accumulate(mismatch) > 0.5))
    if not len(repeats):
        return None
    return int(repeats[0] + mismatch[repeats[0] : repeats[0] * 5 // 4 + 1].argmin())


def fit(measured: FrequencyResponse, order: int) -> Array:
    """[[A, B, 0], [C, D, 0]] by the frequency-domain subspace method, refined by weighted least squares."""
    from scipy.optimize import least_squares

    lines = np.unique(np.geomspace(1, len(measured.frequencies), _MOST_LINES).astype(int)) - 1
    z, g = np.exp(2j * np.pi * measured.frequencies[lines]), measured.response[lines]
    n_outputs, n_inputs = g.shape[1:]
    weights = (measured.variance[lines].mean(axis=(1, 2)) + 1e-8 * np.abs(g).max() ** 2 + 1e-30) ** -0.5

    def real(matrix: Array, axis: int) -> Array:
        return np.concatenate([matrix.real, matrix.imag], axis)

    powers = z ** np.arange(2 * order + 2)[:, None] * weights
    shifted_inputs, shifted_outputs = (
        real(np.einsum("rk,kij->rikj", powers, each).reshape(-1, len(z) * n_inputs), 1)
        for each in (np.broadcast_to(np.eye(n_inputs), (len(z), n_inputs, n_inputs)), g)
    )
    projected = shifted_outputs - np.linalg.lstsq(shifted_inputs.T, shifted_outputs.T)[0].T @ shifted_inputs
    observability = np.linalg.svd(projected)[0][:, :order]
    a = stabilised(np.linalg.lstsq(observability[:-n_outputs], observability[n_outputs:])[0])

    def best_input_matrices(a_over_c: Array) -> tuple[Array, Array]:
        """The response is linear in B and D. Returns [B; D] and the weighted residuals."""
        a, c = np.vsplit(a_over_c.reshape(-1, order), [order])
        resolvent = c @ np.linalg.inv(z[:, None, None] * np.eye(order) - a)
        regressors = np.concatenate([resolvent, np.broadcast_to(np.eye(n_outputs), (len(z), n_outputs, n_outputs))], 2)
        left, right = (
            real((each * weights[:, None, None]).reshape(len(z) * n_outputs, -1), 0) for each in (regressors, g)
        )
        solution = np.linalg.lstsq(left, right)[0]
        return solution, (right - left @ solution).ravel()

    start = np.vstack([a, observability[:n_outputs]]).ravel()
    refined = least_squares(lambda x: best_input_matrices(x)[1], start, max_nfev=6).x.reshape(-1, order)
    refined[:order] = stabilised(refined[:order])
    return np.hstack([refined, best_input_matrices(refined)[0], np.zeros((order + n_outputs, 1))])
