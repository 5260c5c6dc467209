"""A simulated plume from a moving source: a field model beside a linear model on as many principal components."""

import sys

import numpy as np
from scipy.signal import lfilter

import lmssn
from signals import random_levels

SIDE, CODES, WARMUP = 16, 3, 10
STEPS = 300 if "--quick" in sys.argv else 3000
random = np.random.default_rng(0)


def record(samples):
    """A stream carries a dye to the right, while it spreads and fades. The input moves the source across the stream."""
    position = lfilter([0.25], [1, -0.75], random_levels(samples, 25, random) - 0.5)
    y, x = np.mgrid[:SIDE, :SIDE]
    frames, dye = np.zeros((samples, SIDE, SIDE)), np.zeros((SIDE, SIDE))
    for k, across in enumerate(position):
        frames[k] = dye
        for _ in range(8):
            around = np.pad(dye, 1)
            neighbours = around[:-2, 1:-1] + around[2:, 1:-1] + around[1:-1, :-2] + around[1:-1, 2:]
            source = np.exp(-((x - 2) ** 2 + (y - 7.5 - 12 * across) ** 2) / 3)
            dye = dye + 0.6 * (around[1:-1, :-2] - dye) + 0.04 * (neighbours - 4 * dye) - 0.03 * dye + source
    return position, frames


def nrmse(simulated):
    return np.sqrt(np.mean((simulated - frames)[WARMUP:] ** 2)) / frames.std()


training, (u, frames) = record(3000), record(1000)
model = lmssn.fields.fit(training, codes=CODES, steps=STEPS)
results = {"field model": nrmse(model.simulate(u, frames[:WARMUP]))}

mean = training[1].mean(axis=0)
components = np.linalg.svd((training[1] - mean).reshape(-1, SIDE**2), full_matrices=False)[2][:CODES]
known, first = ((each - mean).reshape(-1, SIDE**2) @ components.T for each in (training[1], frames))
linear = lmssn.fit((training[0], known), model="linear", order=model.latent.order)
simulated = linear.simulate((u, first), warmup=WARMUP).outputs
results["linear model"] = nrmse(mean + (simulated @ components).reshape(frames.shape))
results["principal components alone"] = nrmse(mean + (first @ components).reshape(frames.shape))
for name, error in results.items():
    print(f"{name}: test NRMSE {error:.3f}")
