"""An LMSSN, an LSTM and a GRU as NOx sensors of the simulated diesel engine (after Schüssler's thesis, Figure 5.15).

Each is tested on a transient cycle and on static Sobol points, and measured in int16 on an emulated Cortex-M4F.
"""

import argparse
import tempfile

import numpy as np
from scipy.stats import qmc

import lmssn
from lmssn import diesel

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--cycle", help="a table of speed and torque in percent at 1 Hz, such as the NRTC")
parser.add_argument("--quick", action="store_true", help="train briefly")
arguments = parser.parse_args()


def transient():
    """Speed and load follow the cycle, and throttle and EGR valve follow the load."""
    if arguments.cycle:
        per_second = lmssn.read(arguments.cycle).to_numpy()[:, -2:].clip(0, 100) / 100
    else:
        per_second = np.random.default_rng(3).random((150, 2)).repeat(4, axis=0)
    seconds = np.arange(0, len(per_second) - 1, diesel.SAMPLE_TIME)
    speed, load = (np.interp(seconds, np.arange(len(per_second)), column) for column in per_second.T)
    return diesel.simulate(np.column_stack([speed, load, 0.3 + 0.7 * load, 0.8 - 0.6 * load]))


def static_error(model, points):
    settled = [lmssn.analysis.equilibrium(model, point[:-1]).outputs[0] for point in points]
    return np.sqrt(np.mean((settled - points[:, -1]) ** 2)) / points[:, -1].std()


samples = (8_000, 2_000) if arguments.quick else (20_700, 5_980)
training, validation, cycle = diesel.bench_run(samples[0], seed=1), diesel.bench_run(samples[1], seed=2), transient()
sobol = qmc.Sobol(4, seed=0).random(16 if arguments.quick else 256)
points = np.array([diesel.simulate(np.tile(actuators, (600, 1)))[-1] for actuators in sobol])
families = {
    "LMSSN": {"order": 2, "max_splits": 4, "effort": "quick"} if arguments.quick else {"order": 2},
    "LSTM": {"model": "lstm", "units": [15, 15], "head": [15], "steps": 300 if arguments.quick else None},
    "GRU": {"model": "gru", "units": [35], "steps": 300 if arguments.quick else None},
}
print("Simulated engine. NRMSE; instructions are counted, and are not cycles.")
print(f"{'':6}{'training':>10}{'transient':>10}{'static':>10}{'parameters':>12}{'instructions':>14}{'flash':>8}")
results = {}
for name, options in families.items():
    model = lmssn.fit(training, validation=validation, inputs=diesel.INPUTS, outputs="nox", **options)
    errors = model.stage.training_error, model.evaluate(cycle, warmup=50).nrmse["nox"], static_error(model, points)
    with tempfile.TemporaryDirectory() as folder:
        lmssn.export(model, training, out=folder, dtype="int16")
        cost = lmssn.verify(folder, target="cortex-m4f", steps=100).cost
    results[name] = errors, cost
    print(f"{name:6}" + "".join(f"{error:10.4f}" for error in errors), end="")
    print(f"{model.parameters:12}{cost.worst_instructions:14}{cost.flash:8}")
