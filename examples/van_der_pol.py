"""Four families on a simulated, forced Van der Pol oscillator, beside Table 5.1 of Schüssler's thesis."""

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
FAMILIES = {  # with the thesis' test NRMSE
    "narx": ({"order": 8, "shooting": 256, "max_splits": 6}, "0.095"),
    "nfir": ({"max_splits": 2}, "> 1"),
    "pnlss": ({"order": 2}, "0.001"),
    "lmssn": ({"order": 2, "shooting": 256, "max_parameters": 40}, "0.047"),
}
results = {}
for family, (options, published) in FAMILIES.items():
    model = lmssn.fit(training, validation=validation, model=family, dt=DT, **options)
    results[family] = error, size = model.evaluate(test, warmup=50, dt=DT).nrmse["y1"], model.parameters
    print(f"{family}: test NRMSE {error:.4f} with {size} parameters (thesis: {published})")
