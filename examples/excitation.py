"""What a signal that fills a rough model's state space gains over a plain APRBS, on a simulated pendulum."""

import numpy as np

import lmssn
from signals import with_noise

DT, SAMPLES = 0.05, 1500
LIMITS = {"range": {"torque": (-4, 4)}, "dt": DT}


def pendulum(torque):
    angle, speed, angles = 0.0, 0.0, []
    for value in np.ravel(torque):
        angles.append(angle)
        speed += DT * (value - 9.81 * np.sin(angle) - 0.9 * speed - 0.3 * speed * abs(speed))
        angle += DT * speed
    return np.array(angles)


def identified(signal, seed, **options):
    record = signal.inputs, with_noise(pendulum(signal), np.random.default_rng(seed))
    return lmssn.fit(record, inputs="torque", outputs="angle", order=2, delays={}, dt=DT, effort="quick", **options)


test = lmssn.excite(kind="aprbs", samples=20_000, seed=100, **LIMITS).inputs
results = {"APRBS": [], "state-filling": []}
for seed in range(5):
    rough = identified(lmssn.excite(kind="aprbs", samples=300, seed=10 + seed, **LIMITS), seed, model="linear")
    signals = {
        "APRBS": lmssn.excite(kind="aprbs", samples=SAMPLES, seed=seed, **LIMITS),
        "state-filling": lmssn.excite(rough, samples=SAMPLES, seed=seed, **LIMITS),
    }
    for name, signal in signals.items():
        score = identified(signal, seed, max_splits=6).evaluate((test, pendulum(test)), warmup=50, dt=DT)
        results[name].append(score.nrmse["angle"])
for name, errors in results.items():
    print(f"{name}: test NRMSE {np.round(errors, 4)}, mean {np.mean(errors):.4f}")
