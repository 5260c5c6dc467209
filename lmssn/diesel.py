"""A simulated turbo-diesel engine with exhaust gas recirculation. Nothing here is measured.

It is a mean-value model of 2.9 litres without a charge-air cooler: two manifolds that fill and empty, a turbocharger
with lag, oxygen mixing in the intake, and NOx that grows with flame temperature and spare oxygen.
"""

import math

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.model.installation import Analyser

SAMPLE_TIME = 0.1
INPUTS = (
    "speed [1/min]",
    "fuel_flow [g/s]",
    "intake_temperature [K]",
    "intake_pressure [kPa]",
    "exhaust_pressure [kPa]",
    "intake_oxygen [%]",
)
OUTPUT = "nox [mg/s]"
TRUE_OUTPUT = "nox_at_engine [mg/s]"  # ahead of the analyser; no real bench has it
ANALYSER = Analyser(dead_time=1.2, time_constant=0.8)

_DISPLACEMENT = 2.9e-3
_GAS_CONSTANT = 287.0
_AMBIENT_PRESSURE = 100e3
_AMBIENT_TEMPERATURE = 298.0
_AMBIENT_OXYGEN = 0.21
_RUN_IN = 300  # samples before the first one that is returned
_BETWEEN_STOPS, _STOP, _IDLE = 2500, 150, 30  # samples


def simulate(actuators: Array, running: Array | None = None) -> Array:
    """From speed, load, throttle and EGR valve, each 0 to 1 per sample, to the columns INPUTS and OUTPUT.

    Where `running` is false, the fuel is cut and the engine comes to a stop.
    """
    demands = np.column_stack([actuators, np.ones(len(actuators)) if running is None else running])
    speed = 1500.0
    boost = 1.1
    intake_pressure, exhaust_pressure = 105e3, 115e3
    intake_temperature = 320.0
    oxygen = 0.2
    wall = 0.4
    forming = leaving = 0.0
    rows = []
    for demand, load, throttle, valve, on in np.vstack([np.tile(demands[0], (_RUN_IN, 1)), demands]).tolist():
        speed += (on * (900 + 1600 * demand) - speed) * _lag(0.6)
        turning = max(speed, 1.0)
        charge = 0.9 * _DISPLACEMENT * turning / 120 * intake_pressure / (_GAS_CONSTANT * intake_temperature)
        air = charge * oxygen / _AMBIENT_OXYGEN
        fuel = on * min((5 + 60 * load) * 4e-6 * turning / 120, air / 17)  # smoke limit
        richness = 14.5 * fuel / air
        exhaust_temperature = intake_temperature + 120 + 15000 * fuel / charge
        recirculated = 0.3 * math.tanh(2.5 * valve * math.sqrt(max(exhaust_pressure / intake_pressure - 0.97, 0)))

        turbine_flow = (charge * (1 - recirculated) + fuel) * math.sqrt(exhaust_temperature)
        exhaust_pressure += (_AMBIENT_PRESSURE * math.hypot(1.03, turbine_flow / 1.35) - exhaust_pressure) * _lag(0.2)
        expansion = 1 - (_AMBIENT_PRESSURE / exhaust_pressure) ** 0.25
        boost += ((1 + 0.55 * expansion * exhaust_temperature / _AMBIENT_TEMPERATURE) ** 3.5 - boost) * _lag(1.5)
        boost = min(boost, 2.2)  # waste gate
        intake_pressure += (_AMBIENT_PRESSURE * boost * (0.86 + 0.14 * throttle) - intake_pressure) * _lag(0.25)
        mixed = _AMBIENT_TEMPERATURE * boost**0.36 * (1 - recirculated) + 430 * recirculated
        intake_temperature += (mixed - intake_temperature) * _lag(1.0)
        oxygen += (_AMBIENT_OXYGEN * (1 - recirculated) + oxygen * (1 - richness) * recirculated - oxygen) * _lag(0.4)

        wall += (load - wall) * _lag(8.0)
        flame = 0.6 * intake_temperature + 6200 * oxygen + 900 + 90 * wall + 60 * intake_pressure / _AMBIENT_PRESSURE
        formed = 45e3 * fuel * math.exp(22000 * (1 / 2500 - 1 / flame)) * math.sqrt((1.1 - richness) * 1500 / turning)
        forming += (formed - forming) * _lag(0.2)
        leaving += (forming - leaving) * _lag(0.5)
        pressures = intake_pressure / 1e3, exhaust_pressure / 1e3
        rows.append((speed, 1e3 * fuel, intake_temperature, *pressures, 100 * oxygen, leaving))
    return np.array(rows[_RUN_IN:])


def _lag(time_constant: float) -> float:
    return 1 - math.exp(-SAMPLE_TIME / time_constant)


def bench_run(samples: int, seed: int) -> dict[str, Array]:
    """A run in which each actuator steps between random levels, with noise of 1 % on the NOx reading."""
    random = np.random.default_rng(seed)
    signals = simulate(_random_steps(samples, random))
    return _table(signals[:, :-1], signals[:, -1], random)


def start_stop_run(samples: int, seed: int) -> dict[str, Array]:
    """A `bench_run` in which the engine idles and stops every 250 s, and NOx is read through the ANALYSER."""
    random = np.random.default_rng(seed)
    actuators = _random_steps(samples, random)
    from_stop = np.abs(np.arange(samples) % _BETWEEN_STOPS - _BETWEEN_STOPS // 2)
    actuators[from_stop < _STOP // 2 + _IDLE, :2] = 0
    signals = simulate(actuators, running=from_stop >= _STOP // 2)
    true = signals[:, -1]
    table = _table(signals[:, :-1], ANALYSER.reading(true, SAMPLE_TIME), random)
    return table | {OUTPUT: table[OUTPUT].clip(0), TRUE_OUTPUT: true.round(4)}


def _random_steps(samples: int, random: np.random.Generator) -> Array:
    levels = [np.repeat(random.random(samples), random.integers(8, 80, samples))[:samples] for _ in range(4)]
    return np.transpose(levels)


def _table(inputs: Array, nox: Array, random: np.random.Generator) -> dict[str, Array]:
    noisy = nox + random.normal(0, 0.01 * nox.std(), len(nox))
    time = np.arange(len(nox)) * SAMPLE_TIME
    return {"time [s]": time.round(1), **dict(zip(INPUTS, inputs.round(4).T, strict=True)), OUTPUT: noisy.round(4)}
