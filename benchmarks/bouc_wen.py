"""Simulated training records of the Bouc-Wen benchmark, which publishes its equations and test signals only.

m y'' + c y' + k y + z = u        z' = alpha y' - beta (gamma |y'| z + delta y' |z|)
"""

import numba
import numpy as np

RATE = 750
_OVERSAMPLING = 20
_NOISE = 8e-6  # metres rms


def record(seed, period):
    """Force (N) and noisy displacement (m) over one steady period of a multisine of 50 N rms from 5 to 150 Hz."""
    random = np.random.default_rng(seed)
    frequencies = np.fft.rfftfreq(period * 2 * _OVERSAMPLING, 1 / (RATE * 2 * _OVERSAMPLING))
    excited = (frequencies >= 5) & (frequencies <= 150)
    force = np.fft.irfft(excited * np.exp(2j * np.pi * random.random(len(frequencies))))
    force *= 50 / force.std()
    displacement = _integrate(np.tile(force, 2), 1 / (RATE * _OVERSAMPLING))[::_OVERSAMPLING][-period:]
    return force[:: 2 * _OVERSAMPLING], displacement + random.normal(0, _NOISE, period)


@numba.njit
def _derivative(x, force):
    position, speed, z = x
    hysteresis = 5e4 * speed - 1e3 * (0.8 * abs(speed) * z - 1.1 * speed * abs(z))
    return np.array([speed, (force - 10 * speed - 5e4 * position - z) / 2, hysteresis])


@numba.njit
def _integrate(force, h):
    """RK4. The force is given at every half step."""
    x, positions = np.zeros(3), np.empty(len(force) // 2)
    for k in range(len(positions)):
        positions[k] = x[0]
        a = _derivative(x, force[2 * k])
        b = _derivative(x + h / 2 * a, force[2 * k + 1])
        c = _derivative(x + h / 2 * b, force[2 * k + 1])
        d = _derivative(x + h * c, force[(2 * k + 2) % len(force)])
        x = x + h / 6 * (a + 2 * b + 2 * c + d)
    return positions
