"""A simulated turbo-diesel engine with exhaust gas recirculation. Nothing here is measured.

It is a mean-value model of 2.9 litres without a charge-air cooler: two manifolds that fill and empty, a turbocharger
with lag, oxygen mixing in the intake, and NOx that grows with flame temperature and spare oxygen.
"""

import math

import numpy as np

from lmssn_codegen.arrays import Array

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

_DISPLACEMENT, _GAS_CONSTANT = 2.9e-3, 287.0
_AMBIENT_PRESSURE, _AMBIENT_TEMPERATURE, _AMBIENT_OXYGEN = 100e3, 298.0, 0.21


def simulate(actuators: Array) -> Array:
    """From speed, load, throttle and EGR valve, each 0 to 1 per sample, to the columns INPUTS and OUTPUT."""
    speed, boost, intake_pressure, exhaust_pressure = 1500.0, 1.1, 105e3, 115e3
    intake_temperature, oxygen, wall, forming, sensed = 320.0, 0.2, 0.4, 0.0, 0.0
    rows = []
    for demand, load, throttle, valve in np.vstack([np.tile(actuators[0], (300, 1)), actuators]).tolist():
        speed += (900 + 1600 * demand - speed) * _lag(0.6)
        charge = 0.9 * _DISPLACEMENT * speed / 120 * intake_pressure / (_GAS_CONSTANT * intake_temperature)
        fuel = min((5 + 60 * load) * 4e-6 * speed / 120, charge * oxygen / _AMBIENT_OXYGEN / 17)  # smoke limit
        richness = 14.5 * fuel / (charge * oxygen / _AMBIENT_OXYGEN)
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
        formed = (
            45e3 * fuel * math.exp(22000 * (1 / 2500 - 1 / flame)) * math.sqrt(1.1 - richness) * (1500 / speed) ** 0.5
        )
        forming += (formed - forming) * _lag(0.2)
        sensed += (forming - sensed) * _lag(0.5)
        rows.append(
            (speed, 1e3 * fuel, intake_temperature, intake_pressure / 1e3, exhaust_pressure / 1e3, 100 * oxygen, sensed)
        )
    return np.array(rows[300:])


def _lag(time_constant: float) -> float:
    return 1 - math.exp(-SAMPLE_TIME / time_constant)


def bench_run(samples: int, seed: int) -> dict[str, Array]:
    """A run in which each actuator steps between random levels, with noise of 1 % on the NOx reading."""
    random = np.random.default_rng(seed)
    levels = [np.repeat(random.random(samples), random.integers(8, 80, samples))[:samples] for _ in range(4)]
    signals = simulate(np.transpose(levels))
    signals[:, -1] += random.normal(0, 0.01 * signals[:, -1].std(), samples)
    columns = dict(zip((*INPUTS, OUTPUT), signals.round(4).T, strict=True))
    return {"time [s]": (np.arange(samples) * SAMPLE_TIME).round(1), **columns}
