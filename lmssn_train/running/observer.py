"""What a step learns from a real sensor for each output: a correction of the state, and a lasting offset and gain."""

from dataclasses import replace
from functools import partial

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Value
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import Signal, bounds, standardised
from lmssn_train.running import scaling
from lmssn_train.running.extrapolation import decay_steps
from lmssn_train.running.local import jacobian
from lmssn_train.running.simulators import simulator_of
from lmssn_train.running.task import TaskBuilder

_SAMPLES = 2000
_POINTS = 40
_RICCATI_STEPS = 500
_LEARNING_STEPS = 300  # the time constant of the offset and the gain, unless the model is slower
_MOST_ABSORBED = 4  # the factor by which learning makes up for what the state's correction hides from it
_OFFSET_LIMIT = 2  # standard deviations of the output
_GAIN_LIMITS = 0.5, 2.0
_LEVERAGE = 3.0  # standard deviations of the output, beyond which a sample teaches the gain no faster


def sensor_signals(model: Identified) -> tuple[Signal, ...]:
    """They read the outputs' columns of a data file."""
    return tuple(replace(each, name=f"{each.name}_sensor", column=each.column or each.name) for each in model.outputs)


class Observer:
    """Builds the step of a model whose last inputs are sensors. All its values are standardised."""

    def __init__(self, builder: TaskBuilder, model: Identified) -> None:
        self.builder = builder
        self.model = model
        self.reach = 2 * float(np.abs(standardised(bounds(model.outputs), model.outputs)).max())
        builder.begin("Sensors")
        raw = builder.input[len(model.inputs) :]
        saturated = raw.clamp(*scaling.limits(builder, model.outputs, "sensor"))
        readings = scaling.standard(saturated, model.outputs, "sensor")
        self.readings, self.invalid = builder.latest(readings, raw.invalid(), self.reach)

        scales = np.array([signal.scale for signal in model.outputs])
        ones = np.ones(len(scales))
        labels = scaling.names(model.outputs), scaling.units(model.outputs)
        reach = _OFFSET_LIMIT * scales
        about = "learnt from each sensor: output = mean + gain * (model - mean) + offset, with the training mean"
        self.stored_gain = builder.state("learnt_gain", about, ones, np.outer(_GAIN_LIMITS, ones))
        self.stored_offset = builder.state("learnt_offset", "in the output's unit", 0 * ones, [-reach, reach])
        least, most = np.outer(_GAIN_LIMITS, ones)
        self.gain = self.stored_gain.clamp(
            builder.tunable(least, "learnt_gain_min", "The least gain to learn", (least, 1), labels[0]),
            builder.tunable(most, "learnt_gain_max", "The largest gain to learn", (1, most), labels[0]),
        ).named("learnt_gain")
        self.offset = self.stored_offset.clamp(
            builder.tunable(-reach, "learnt_offset_min", "The least offset to learn", (-reach, 0), *labels),
            builder.tunable(reach, "learnt_offset_max", "The largest offset to learn", (0, reach), *labels),
        ).named("learnt_offset")
        self.standard_offset = self.offset * builder.constant(1 / scales, "learnt_offset_gain")

    def step(self, x: Value, u: Value, disabled: Value | None, far: Value | None) -> tuple[Value, Value]:
        """x(k+1) and y(k), as a family's step gives them."""
        dynamics = self.model.dynamics
        learn = partial(self._innovation, disabled=disabled, far=far)
        if self.model.analysers:  # a late reading says little about the present state
            following, y = dynamics.step(self.builder, x, u)
            learn(self._through_analysers(y))
        elif dynamics.predicts:
            following, y = dynamics.predict(self.builder, x, u, learn)
        else:
            following, y = dynamics.step(self.builder, x, u)
            gain, absorbed = state_correction(self.model)
            innovation = learn(y, absorbed)
            self.builder.begin("Correction of the state from the sensors", "x(k+1) += correction innovation")
            following += innovation.affine(gain, np.zeros(self.model.order), "correction")
        self.builder.begin("Learnt gain and offset", "y = learnt_gain y + learnt_offset")
        return following, (y * self.gain + self.standard_offset).named("adapted_output")

    def _innovation(self, y: Value, absorbed: Array | float = 1, *, disabled: Value | None, far: Value | None) -> Value:
        """The sensors less the adapted outputs, or 0 without a reading. The offset and the gain learn from it."""
        builder = self.builder
        equation = "learnt_offset += rate innovation\nlearnt_gain += rate innovation y"
        builder.begin("Learning from the sensors", equation)
        expected = self._within_reach(y * self.gain + self.standard_offset, "expected_reading")
        innovation = self.invalid.select(0.0, self.readings - expected)
        if disabled is not None:
            innovation = disabled.select(0.0, innovation)
        innovation = innovation.named("innovation")
        lesson = innovation if far is None else far.select(0.0, innovation).named("trusted_innovation")

        waiting = [each.dead_time + each.time_constant for each in self.model.analysers.values()]
        slowest = max(decay_steps(self.model), 10 * max(waiting, default=0) / (self.model.dt or 1))
        rates = np.ones(len(y)) * absorbed / max(_LEARNING_STEPS, 2 * slowest)
        scales = [signal.scale for signal in self.model.outputs]
        leverage = y.clamp(-_LEVERAGE, _LEVERAGE).named("leverage")
        builder.update(self.stored_offset, self.offset + lesson * builder.constant(rates * scales, "offset_rate"))
        builder.update(self.stored_gain, self.gain + lesson * leverage * builder.constant(rates, "gain_rate"))
        return innovation

    def _within_reach(self, value: Value, name: str) -> Value:
        ends = scaling.ends(self.builder, np.array([-self.reach, self.reach]), name)
        return value.clamp(*ends).named(name)

    def _through_analysers(self, y: Value) -> Value:
        builder = self.builder
        dt = self.model.dt
        assert dt is not None
        builder.begin("Dead time and lag of the sensors", "m(k) = m(k-1) + (1 - pole) (y(k - d) - m(k-1))")
        y = self._within_reach(y, "sensed_output")
        readings = [y[i] for i in range(len(y))]
        for i, signal in enumerate(self.model.outputs):
            analyser = self.model.analysers.get(signal.name)
            if analyser is None:
                continue
            if delay := analyser.delay(dt):
                limits = np.outer([-self.reach, self.reach], np.ones(delay))
                about = f"dead time of the sensor of {signal.name}, oldest first"
                line = builder.state(f"sensor_delay{i + 1}", about, np.zeros(delay), limits, "word")
                builder.update(line, builder.concatenate([line, readings[i]])[1:])
                readings[i] = self._within_reach(line[0], f"delayed_output{i + 1}")
            about = f"{signal.name} as its sensor should read it, standardised"
            stored = builder.state(f"sensor_lag{i + 1}", about, [0.0], [[-self.reach], [self.reach]])
            lagged = self._within_reach(stored, f"earlier_reading{i + 1}")
            rate = builder.constant(1 - analyser.pole(dt), f"sensor_lag_rate{i + 1}")
            readings[i] = (lagged + (readings[i] - lagged) * rate).named(f"lagged_output{i + 1}")
            builder.update(stored, readings[i])
        return builder.concatenate(readings)


def state_correction(model: Identified) -> tuple[Array, Array]:
    """L (order, outputs) in x(k+1) += L (sensor - y), and the factor by which that shrinks each lasting error.

    L is the steady Kalman gain of the mean linearisation, halved until it makes no sampled operating point less stable.
    """
    simulator = simulator_of(model.dynamics)
    order = model.order
    inputs = standardised(model.typical_inputs(_SAMPLES), model.inputs)
    states = simulator.simulate(inputs, model.stage.initial_state.astype(float))[0]
    every = slice(None, None, _SAMPLES // _POINTS)
    slopes = np.array([jacobian(simulator, x, u) for x, u in zip(states[every], inputs[every], strict=True)])
    local_a = slopes[:, :order, :order]
    local_c = slopes[:, order:, :order]
    a = local_a.mean(axis=0)
    c = local_c.mean(axis=0)
    damped = a / max(1, _radius(a) / 0.999)

    kalman = _kalman_gain(a, damped, c)
    allowed = np.maximum(_radius(local_a), 0.999) + 1e-6
    halvings = (kalman / 2**i for i in range(20))
    gain = next((each for each in halvings if (_radius(local_a - each @ local_c) <= allowed).all()), 0 * kalman)
    loop_gain = np.diag(c @ np.linalg.solve(np.eye(order) - damped, gain))
    return gain, (1 + loop_gain).clip(1, _MOST_ABSORBED)


def _kalman_gain(a: Array, damped: Array, c: Array) -> Array:
    """With the model's error shared equally between noise on the states and noise on the sensors."""
    identity = np.eye(len(a))
    spread = np.zeros_like(a)  # of the states under noise of unit variance
    for _ in range(_RICCATI_STEPS):
        spread = damped @ spread @ damped.T + identity
    noise = identity * len(c) / (np.trace(c @ spread @ c.T) + 1e-12)
    covariance = np.zeros_like(a)
    for _ in range(_RICCATI_STEPS):
        gain = a @ covariance @ c.T @ np.linalg.inv(c @ covariance @ c.T + np.eye(len(c)))
        covariance = (a - gain @ c) @ covariance @ (a - gain @ c).T + noise + gain @ gain.T
    return gain


def _radius(matrices: Array) -> Array:
    return np.abs(np.linalg.eigvals(matrices)).max(axis=-1)
