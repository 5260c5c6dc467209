"""The gain that corrects a model's state from a real sensor."""

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.running.local import jacobian
from lmssn_train.running.simulators import simulator_of

_SAMPLES, _POINTS, _RICCATI_STEPS = 2000, 40, 500


def sensor_gain(model: Identified) -> Array:
    """L (order, outputs) in x(k+1) += L (sensor - y), in standardised units.

    It is the steady Kalman gain of the mean linearisation, with the training error shared equally between noise on
    the states and noise on the sensor. It is then halved until it makes no sampled operating point less stable.
    """
    simulator, order = simulator_of(model.dynamics), model.order
    inputs = standardised(model.typical_inputs(_SAMPLES), model.inputs)
    states = simulator.simulate(inputs, model.stage.initial_state.astype(float))[0]
    every = slice(None, None, _SAMPLES // _POINTS)
    slopes = np.array([jacobian(simulator, x, u) for x, u in zip(states[every], inputs[every], strict=True)])
    local_a, local_c = slopes[:, :order, :order], slopes[:, order:, :order]
    a, c = local_a.mean(axis=0), local_c.mean(axis=0)
    damped = a / max(1, _radius(a) / 0.999)

    spread = np.zeros((order, order))  # of the states under noise of unit variance
    for _ in range(_RICCATI_STEPS):
        spread = damped @ spread @ damped.T + np.eye(order)
    noise, covariance = np.eye(order) * len(c) / (np.trace(c @ spread @ c.T) + 1e-12), np.zeros((order, order))
    for _ in range(_RICCATI_STEPS):
        gain = a @ covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.eye(len(c)))
        covariance = (a - gain @ c) @ covariance @ (a - gain @ c).T + noise + gain @ gain.T
    allowed = np.maximum(_radius(local_a), 0.999) + 1e-6
    halvings = (gain / 2**i for i in range(20))
    return next((each for each in halvings if (_radius(local_a - each @ local_c) <= allowed).all()), 0 * gain)


def _radius(matrices: Array) -> Array:
    return np.abs(np.linalg.eigvals(matrices)).max(axis=-1)
