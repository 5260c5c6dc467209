"""The signals that need no model. Each is (samples, inputs)."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.excitation.design import Design, move

_DRAWS = 50  # of the phases of a multisine
_DRAWN_SAMPLES = 2_000_000  # in all draws together, at most


def aprbs(design: Design) -> Array:
    """Each input steps to random levels at its own random times."""
    count = design.samples // design.hold[0] + 1
    columns = (
        _visiting(design.random.random((count, 1)), design.holds(count), rate, design.samples)
        for rate in design.rates[:, None]
    )
    return np.hstack([*columns])


def space_filling(design: Design) -> Array:
    """An APRBS whose inputs step together, to levels that fill their joint range evenly, in random order."""
    holds = design.holds(design.samples // design.hold[0] + 1)
    levels = _sobol(design, len(holds))
    used = np.searchsorted(np.cumsum(holds + np.max(1 / design.rates) / 2), design.samples)
    design.random.shuffle(levels[:used])
    return _visiting(levels, holds, design.rates, design.samples)


def sobol(design: Design) -> Array:
    """Operating points, each held for the longest time. However early the run stops, they cover the range evenly."""
    count = design.samples // design.hold[1] + 1
    return _visiting(_sobol(design, count), np.full(count, design.hold[1]), design.rates, design.samples)


def _sobol(design: Design, count: int) -> Array:
    from scipy.stats import qmc

    return qmc.Sobol(design.inputs, seed=design.random).random_base2(int(np.ceil(np.log2(count))))[:count]


def _visiting(levels: Array, holds: Array, rates: Array, samples: int) -> Array:
    if np.isinf(rates).all():
        used = np.searchsorted(np.cumsum(holds), samples) + 1
        return np.repeat(levels[:used], holds[:used].clip(max=samples), axis=0)[:samples]
    signal = np.empty((samples, len(rates)))
    done = 0
    for number, (level, hold) in enumerate(zip(levels, holds, strict=True)):
        part = move(levels[max(number - 1, 0)], level, hold, rates, samples - done)
        signal[done : done + len(part)] = part
        done += len(part)
        if done == samples:
            break
    return signal


def multisine(design: Design, *, odd: bool = False) -> Array:
    """A flat spectrum with random phases: of several draws, the one that the limits leave the most power."""
    period, rest = divmod(design.samples, design.periods)
    lines = np.arange(period // 2 + 1)
    low, high = np.multiply(design.band, period)
    excited = (lines > 0) & (2 * lines < period) & (lines > low - 1e-9) & (lines < high + 1e-9)
    excited &= (lines % 2 == 1) | (not odd)
    if rest:
        raise InputError(f"{design.samples} samples are not a whole number of {design.periods} periods")
    if not excited.any():
        raise InputError(f"a period of {period} samples has no frequency in the band; widen it or take more samples")

    def draws(rate: float) -> Iterator[Array]:
        for _ in range(np.clip(_DRAWN_SAMPLES // period, 1, _DRAWS)):
            wave = np.fft.irfft(excited * np.exp(2j * np.pi * design.random.random(len(lines))), period)
            yield wave * min(0.5 / np.abs(wave).max(), rate / np.abs(wave - np.roll(wave, 1)).max())

    return np.tile(0.5 + np.column_stack([max(draws(rate), key=np.std) for rate in design.rates]), (design.periods, 1))


def sweep(design: Design) -> Array:
    """A sine of linearly rising frequency on each input in turn. Where it would be too fast, it is smaller."""
    signal = np.full((design.samples, design.inputs), 0.5)
    for i, part in enumerate(np.array_split(signal, design.inputs)):
        frequency = np.linspace(*design.band, len(part))
        cycles = np.cumsum(frequency) - frequency[:1]
        if not len(part) or cycles[-1] < 1:
            raise InputError("the sweep has less than one cycle on each input; take more samples or a higher band")
        cycles *= np.floor(2 * cycles[-1]) / 2 / cycles[-1]  # so that it ends in the middle
        wave = np.sin(2 * np.pi * cycles) * np.minimum(0.5, design.rates[i] / (2 * np.pi * frequency + 1e-300))
        part[:, i] += wave * min(1, design.rates[i] / (np.abs(np.diff(wave)).max() + 1e-300))
    return signal


SIGNALS: dict[str, Callable[[Design], Array]] = {
    "aprbs": aprbs,
    "space-filling": space_filling,
    "sobol": sobol,
    "multisine": multisine,
    "odd-multisine": partial(multisine, odd=True),
    "sweep": sweep,
}
