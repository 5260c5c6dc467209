"""A simulated Hammerstein plant, driven to four times its training amplitude (Schüssler's thesis, section 3.4.2).

A polynomial model diverges here. An LMSSN loses accuracy, stays bounded and says that it extrapolates.
"""

import numpy as np
from scipy.signal import lfilter

import lmssn
from signals import multisine, with_noise

random = np.random.default_rng(0)


def plant(u):
    return lfilter([0, 0.01867, 0.01746], [1, -1.7826, 0.8187], u**2)


def record():
    u = 1 + multisine(2048, 0.4, random, odd=True)
    return u, with_noise(plant(u), random)


training, validation = record(), record()
growing = 1 + np.linspace(0, 4, 8192) * multisine(8192, 0.4, random, odd=True)
results = {}
for partition in ("lolimot", "orthogonal"):
    model = lmssn.fit(training, validation=validation, order=2, partition=partition)
    run = model.simulate(growing)
    inside = slice(np.argmax(run.status != 0))
    error = np.std(run.outputs[inside, 0] - plant(growing)[inside]) / training[1].std()
    results[partition] = error, np.abs(run.outputs).max() / plant(growing).max(), np.mean(run.status[-1000:] != 0)
    print(f"{partition}: NRMSE {error:.3f} until the first flag at sample {inside.stop}.")
    print(f"  u reaches {growing.max():.0f}, the plant {plant(growing).max():.1f}, lmssn {run.outputs.max():.1f}.")
