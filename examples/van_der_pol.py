"""A simulated, forced Van der Pol oscillator in at most 40 parameters (Schüssler's thesis, section 5.2)."""

import numpy as np

import lmssn
from signals import multisine, with_noise

random = np.random.default_rng(0)
DAMPING, FREQUENCY, DT = 0.03, 2 * np.pi, 0.01


def record(noisy=True):
    u, y, position, speed = 50 * multisine(4096, 0.04, random), np.zeros(4096), 0.0, 0.0
    for k in range(len(u)):
        y[k], force = position, u[k] - FREQUENCY**2 * position - DAMPING * (position**2 - 1) * speed
        position, speed = position + DT * speed, speed + DT * force
    return u, with_noise(y, random) if noisy else y


training, validation, test = record(), record(), record(noisy=False)
model = lmssn.fit(training, validation=validation, order=2, max_parameters=40, shooting=256, dt=DT)
error = model.evaluate(test, warmup=50, dt=DT).nrmse["y1"]
print(f"{model.parameters} parameters: test NRMSE {error:.4f}")
