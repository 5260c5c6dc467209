"""Simulated plants and signals."""

import numpy as np
import pandas as pd
from scipy.signal import lfilter


def steps(samples, random, hold=20):
    return np.repeat(random.uniform(-1, 1, samples), random.integers(1, 2 * hold, samples))[:samples]


def lag(u, pole):
    return lfilter([0, 1 - pole], [1, -pole], u)


def heater(samples, seed, noise=0.1):
    """Water through a heater. The flow follows the power, so the two are correlated."""
    random = np.random.default_rng(seed)
    power = 5 + 4 * steps(samples, random)
    flow = 2 + 0.25 * (power - 5) + 0.25 * steps(samples, random)
    temperature = 20 + 15 * lag(lag(power / flow - 2.4, 0.8), 0.6) + 36 + random.normal(0, noise, samples)
    columns = {"power [kW]": power, "flow [kg/min]": flow, "temperature [°C]": temperature}
    return pd.DataFrame({"time [s]": np.arange(samples) / 10, **columns})


def nrmse(model, u, y, warmup=50):
    return max(model.evaluate((u, y), warmup=warmup).nrmse.values())
