"""Linear state-space models from data without iteration: a long ARX model, realised by Ho-Kalman."""

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section, bridged

_BLOCK = 8192
_LARGEST_POLE = 0.9995


def impulse_response(sections: Sequence[Section], lags: int, length: int) -> Array:
    """The response (length, outputs, inputs) of an ARX model with `lags` lags, fitted by ridge least squares."""
    n_inputs, n_outputs = sections[0].inputs.shape[1], sections[0].outputs.shape[1]
    width = (lags + 1) * (n_inputs + n_outputs)
    gram = np.zeros((width + 1, width + 1))
    for section in sections:
        if len(section) > lags and section.weights.any(axis=0).all():
            windows = sliding_window_view(np.hstack([bridged(section), section.inputs]), lags + 1, axis=0)
            for start in range(0, len(windows), _BLOCK):
                newest_first = windows[start : start + _BLOCK, :, ::-1].transpose(0, 2, 1).reshape(-1, width)
                rows = np.pad(newest_first, ((0, 0), (0, 1)), constant_values=1)
                rows = rows[section.weights[start + lags :][:_BLOCK].any(axis=1)]
                gram += rows.T @ rows
    regressors = gram[n_outputs:, n_outputs:]
    ridge = 1e-8 * (np.diag(regressors).mean() + 1) * np.eye(len(regressors))
    solution = np.linalg.solve(regressors + ridge, gram[n_outputs:, :n_outputs])[:-1]
    taps = np.vstack([np.zeros((n_outputs, n_outputs)), solution]).reshape(lags + 1, -1, n_outputs).transpose(0, 2, 1)
    response = np.zeros((length + lags, n_outputs, n_inputs))
    response[: lags + 1] = taps[:, :, n_outputs:]
    for k in range(length):
        response[k + 1 : k + lags + 1] += taps[1:, :, :n_outputs] @ response[k].clip(-1e6, 1e6)
    return response[:length]


def realise(response: Array, order: int) -> Array:
    """The stable model [[A, B, 0], [C, D, 0]] of that order nearest to an impulse response."""
    blocks = (len(response) - 1) // 2
    n_outputs, n_inputs = response.shape[1:]
    lags = np.add.outer(np.arange(blocks), np.arange(blocks))
    hankel, shifted = (response[lags + k].transpose(0, 2, 1, 3).reshape(blocks * n_outputs, -1) for k in (1, 2))
    left, values, right = np.linalg.svd(hankel, full_matrices=False)
    root = np.sqrt(values[:order] + 1e-9 * (values[0] + 1))
    left, right = left[:, :order], right[:order]
    a = left.T @ shifted @ right.T / np.outer(root, root)
    b, c = root[:, None] * right[:, :n_inputs], left[:n_outputs] * root
    return np.block([[stabilised(a), b, np.zeros((order, 1))], [c, response[0], np.zeros((n_outputs, 1))]])


def stabilised(a: Array) -> Array:
    """Mirror unstable poles into the unit circle."""
    poles, vectors = np.linalg.eig(a)
    radii = np.abs(poles) + 1e-12
    if radii.max() <= _LARGEST_POLE:
        return a
    moved = poles * np.minimum(np.minimum(radii, 1 / radii), _LARGEST_POLE) / radii
    return (vectors * moved @ np.linalg.pinv(vectors)).real
