"""A simulated plant that blends two lags across an oblique line (Schüssler's thesis, section 5.1).

One oblique split describes it. Splits along the axes can only approach it.
"""

import numpy as np

import lmssn
from signals import random_levels, with_noise

random = np.random.default_rng(0)


def record(noisy=True):
    u, y = random_levels(512, 8, random), np.zeros(512)
    for k in range(511):
        second = 1 / (1 + np.exp(-10 * (y[k] + u[k] - 1)))
        y[k + 1] = (1 - second) * (0.2 * y[k] + 0.6 * u[k]) + second * (0.6 * y[k] + 0.4 * u[k])
    return u, with_noise(y, random) if noisy else y


training, validation, test = record(), record(), record(noisy=False)
results = {}
for partition, splits in (("oblique", 1), ("orthogonal", 1), ("orthogonal", 3), ("lolimot", 3)):
    options = {"order": 1, "structure": "miso-affine", "partition": partition, "max_splits": splits}
    model = lmssn.fit(training, validation=validation, **options)
    results[partition, splits] = model.evaluate(test, warmup=10).nrmse["y1"]
    print(f"{partition}, at most {splits} split{'s' * (splits > 1)}: test NRMSE {results[partition, splits]:.4f}")
