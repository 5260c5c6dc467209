"""Test signals for the examples, whose data is all simulated."""

import numpy as np


def multisine(samples, highest, random, *, odd=False):
    """One period with random phases and unit RMS, up to `highest` cycles per sample."""
    lines = np.arange(samples // 2 + 1)
    excited = (lines > 0) & (lines <= highest * samples) & ((lines % 2 == 1) | (not odd))
    signal = np.fft.irfft(excited * np.exp(2j * np.pi * random.random(len(lines))))
    return signal / signal.std()


def random_levels(samples, longest, random):
    """Levels from 0 to 1, each held for up to `longest` samples."""
    return np.repeat(random.random(samples), random.integers(1, longest + 1, samples))[:samples]


def with_noise(signal, random):
    """At a signal-to-noise ratio of 40 dB."""
    return signal + random.normal(0, signal.std() / 100, len(signal))
