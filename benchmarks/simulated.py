"""Simulated plants, each with one difficulty that real recordings have. Nothing here is measured."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.signal import lfilter

from lmssn import diesel


@dataclass(frozen=True)
class Plant:
    run: Callable  # from a random generator and a length to inputs and true outputs, each (samples, signals)
    samples: int  # in each training record
    records: int = 1
    noise: float = 0.02  # this and the next two are in standard deviations of the outputs
    offset: float = 0.0  # of each record
    drift: float = 0.0  # that a random walk of zero mean covers in one record

    def recorded(self, seed, samples=None):
        """Inputs, measured outputs and true outputs."""
        random = np.random.default_rng(seed)
        inputs, true = self.run(random, samples or self.samples)
        errors = random.normal(0, self.noise, true.shape) + random.normal(0, self.offset, true.shape[1])
        walk = np.cumsum(random.normal(0, self.drift / np.sqrt(self.samples), true.shape), axis=0)
        errors += walk - walk.mean(axis=0)
        return inputs, true + errors * self._spread(), true

    def training(self, seed):
        return [self.recorded([seed, 0, number])[:2] for number in range(self.records)]

    def fresh(self, seed, count=4):
        return [self.recorded([seed, 1, number], max(self.samples, 1000)) for number in range(count)]

    def _spread(self):
        return self.run(np.random.default_rng(0), max(self.samples, 1000))[1].std(axis=0)


def steps(random, samples, inputs=1, hold=20):
    columns = [np.repeat(random.uniform(-1, 1, samples), random.integers(1, 2 * hold, samples)) for _ in range(inputs)]
    return np.column_stack([column[:samples] for column in columns])


def lag(signal, pole):
    return lfilter([0, 1 - pole], [1, -pole], signal, axis=0)


def stepped(step, state, inputs):
    """The states of a run of `step(state, u)`, before each step."""
    states = []
    for u in inputs.tolist():
        states.append(state)
        state = step(state, u)
    return np.array(states)


def burner(random, samples, inputs=3):
    """A gain that one input moves slowly, behind a bend. It starts in mid-run."""
    u = steps(random, samples + 200, inputs)
    drive = np.tanh(1.5 * u[:, 0] + 0.5 * u[:, 2]) + 0.4 * u[:, 1] ** 2
    return u[200:], lag(lag(drive * (1.2 + lag(u[:, 1], 0.9)), 0.7), 0.5)[200:, None]


def burner_among_idle_inputs(random, samples):
    """Five inputs have no effect. One of them creeps, and one follows an input that matters."""
    u, y = burner(random, samples, inputs=8)
    u[:, 3] = 100 + np.cumsum(random.normal(0, 1e-3, samples))
    u[:, 4] = 0.8 * u[:, 0] + 0.4 * u[:, 4]
    return u, y


def positioner(random, samples):
    """A mass with viscous and dry friction at 1 kHz. A controller moves it, and the input is its force."""
    forces, positions, position, speed = [], [], 0.0, 0.0
    for target in lag(steps(random, samples, hold=500)[:, 0], 0.995).tolist():
        force = min(max(60 * (target - position) - 8 * speed + random.normal(0, 0.5), -15), 15)
        forces.append(force)
        positions.append(position)
        position += 1e-3 * speed
        speed += 1e-3 * (force - 4 * speed - 2 * np.tanh(speed / 0.02))
    return np.array(forces)[:, None], np.array(positions)[:, None]


def exhaust(random, samples):
    """Gas that a pipe and a catalyst follow within some hundreds and a thousand samples."""

    def step(state, u):
        pipe, brick = state
        flow, gas = 0.6 + 0.4 * u[0], 1 + 0.5 * u[1] + 0.3 * u[0] * u[1]
        return pipe + 0.006 * (flow * (gas - pipe) - 0.2 * pipe**2), brick + 0.002 * flow * (pipe - brick)

    u = steps(random, samples, 2, hold=150)
    return u, stepped(step, (0.8, 0.8), u) @ [[0.3], [0.7]]


def tanks(random, samples):
    """Two tanks that drain by the root of their level. Both overflow."""

    def step(state, u):
        upper, lower = state
        spilled = max(upper + 0.17 * u[0] - 0.16 * upper**0.5 - 10, 0)
        following = upper + 0.17 * u[0] - 0.16 * upper**0.5, lower + 0.16 * upper**0.5 - 0.15 * lower**0.5 + spilled / 2
        return tuple(min(max(level, 0), 10) for level in following)

    lines = np.arange(samples // 2 + 1) / samples
    wave = np.fft.irfft(((lines > 0) & (lines < 0.016)) * np.exp(2j * np.pi * random.random(len(lines))), samples)
    u = (2.4 + wave / wave.std()).clip(0.2)[:, None]
    return u, stepped(step, (5.0, 5.0), u)[:, 1:]


def spring(random, samples):
    """A hardening spring under noise of a level that differs from record to record, so that tests extrapolate."""

    def step(state, u):
        position, speed = state
        speed += 0.5 * (u[0] - position - 0.3 * position**3 - 0.15 * speed)
        return position + 0.5 * speed, speed

    u = lag(random.normal(0, random.uniform(0.4, 0.55), (samples, 1)), 0.3)
    return u, stepped(step, (0.0, 0.0), u)[:, :1]


def mixer(random, samples):
    """Two outputs behind a dead time and a dead zone."""
    u = steps(random, samples + 200, 2, hold=10)
    late = np.roll(u[:, 0] - u[:, 0].clip(-0.3, 0.3), 7)
    first = lfilter([0, 0.05, 0.04], [1, -1.7, 0.79], late + 0.5 * u[:, 1])
    return u[200:], np.column_stack([first, np.exp(lag(first * u[:, 1], 0.8))])[200:]


def engine(random, samples):
    signals = diesel.simulate(steps(random, samples, 4, hold=45) / 2 + 0.5)
    return signals[:, :-1], signals[:, -1:]


PLANTS = {
    "plain": Plant(burner, 6000),
    "friction": Plant(positioner, 20_000, noise=0.002),
    "thermal": Plant(exhaust, 10_000, records=3, noise=0.03),
    "offsets": Plant(burner, 1500, records=10, noise=0.05, offset=0.2),
    "drift": Plant(burner, 8000, noise=0.05, drift=0.4),
    "noise": Plant(burner, 5000, noise=0.6),
    "short": Plant(burner, 600, noise=0.05),
    "snippets": Plant(burner, 25, records=200),
    "idle inputs": Plant(burner_among_idle_inputs, 4000, noise=0.05, drift=0.1),
    "tanks": Plant(tanks, 1024, noise=0.02),
    "spring": Plant(spring, 10_000, noise=0.005),
    "two outputs": Plant(mixer, 6000),
    "engine": Plant(engine, 10_000, noise=0.01),
}
