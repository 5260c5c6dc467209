"""The benchmark cases: files, columns, splits and targets. Each is a function of data, scratch folder and seed."""

from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import bouc_wen
import lmssn
from simulated import PLANTS


@dataclass(frozen=True)
class Case:
    inputs: str
    outputs: str
    order: int | None
    training: list[str]
    tests: dict[str, list[str]]
    targets: list[float]  # the median RMSE to reach on each test, in `unit`
    seconds: float | None  # and the time to reach it in
    validation: list[str] = field(default_factory=list)
    unit: str = ""
    scale: float = 1.0  # from the files' unit to `unit`
    warmup: int = 50
    test_columns: dict[str, str] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)  # their seconds, where `options` asks for another family


def bosch(data, *_):
    def records(*numbers):
        return [f"{data}/bosch_engine/gengine1/raw_{number:06}_measurement_000000.csv" for number in numbers]

    training, validation = records(*range(10, 18), *range(30, 38)), records(18, 19, 38, 39)
    inputs, tests = "speed=1,load=2,lambda=3,ignition=4,cutoff=5", {"records 53-58": records(*range(53, 59))}
    return Case(inputs, "nox=10", 3, training, tests, [0.075], 120, validation, warmup=100)


def bosch_output(column, model, data, *_):
    """The default GRU is the one to beat."""
    return replace(bosch(data), outputs=column, order=None, targets=[], options={"model": model})


def bosch_quick(data, *_):
    return replace(bosch(data), targets=[], seconds=None, options={"effort": "quick"})


def road(year, inputs, target, data, scratch, _):
    """Test rows count once the engine has run for 10 s."""
    file = f"{data}/tdi_road/tdi_{year}.csv"
    test = lmssn.read(f"{file}[3000:]", f"{inputs},nox")
    if "speed" in test:
        test.loc[test["speed"].rolling(20, min_periods=1).min() <= 400, "nox"] = np.nan
    test.to_parquet(path := scratch / f"road_{year}.parquet")
    return Case(inputs, "nox", None, [f"{file}[0:3000]"], {"last rows": [str(path)]}, [target], 20, unit="ppm")


def simulated(plant, _, scratch, seed):
    """The error is against the true outputs, over their standard deviation. Each seed has other records."""
    fresh = [(inputs, true) for inputs, _, true in plant.fresh(seed)]
    spread = np.vstack([true for _, true in fresh]).std(axis=0)
    inputs, outputs = ([f"{side}{i}" for i in range(each.shape[1])] for side, each in zip("uy", fresh[0], strict=True))

    def files(label, records):
        paths = [str(scratch / f"simulated_{label}_{i}.npz") for i in range(len(records))]
        for path, (u, y) in zip(paths, records, strict=True):
            np.savez(path, **dict(zip(inputs + outputs, np.hstack([u, y / spread]).T, strict=True)))
        return paths

    training, tests = files("training", plant.training(seed)), {"fresh records": files("test", fresh)}
    return Case(",".join(inputs), ",".join(outputs), None, training, tests, [], None)


def h2df(data, *_):
    file, inputs = f"{data}/h2df_engine/run502.csv", "main_duration,pilot_to_main,main_start,h2_duration"
    return Case(inputs, "nox", 3, [f"{file}[0:23647]"], {"last rows": [f"{file}[23647:]"]}, [22], 20, unit="ppm")


def silverbox(data, *_):
    file = f"{data}/silverbox/SNLS80mV.csv"
    rows = {"multisine": "105712:127400", "arrow": "100:40575", "arrow without extrapolation": "100:32100"}
    tests = {name: [f"{file}[{each}]"] for name, each in rows.items()}
    return Case("V1", "V2", 2, [f"{file}[40650:105712]"], tests, [0.21, 0.26, 0.21], 15, unit="mV", scale=1e3)


def wiener_hammerstein(data, *_):
    file = f"{data}/wiener_hammerstein/WienerHammerBenchmark.csv"
    training, tests = [f"{file}[5200:105200]"], {"last rows": [f"{file}[105200:184000]"]}
    return Case("uBenchMark", "yBenchMark", 6, training, tests, [0.230], 30, unit="mV", scale=1e3)


def saved(scratch, name, force, displacement):
    np.savez(path := scratch / f"bouc_wen_{name}.npz", force=force, displacement=displacement)
    return str(path)


def hysteresis(data, scratch, seed):
    """Bouc-Wen. Its training and validation records are simulated anew for each seed."""

    def official(name):
        return [loadmat(f"{data}/bouc_wen/{side}val_{name}.mat")[f"{side}val_{name}"].ravel() for side in "uy"]

    training, validation = ([saved(scratch, i, *bouc_wen.record(i, 8192))] for i in (2 * seed + 1, 2 * seed + 2))
    tests = {name: [saved(scratch, name, *official(name))] for name in ("multisine", "sinesweep")}
    return Case("force", "displacement", 3, training, tests, [2.2, 4.0], 15, validation, unit="µm", scale=1e6)


def tanks(data, *_):
    files, columns = [f"{data}/cascaded_tanks/dataBenchmark.csv"], {"uEst": "uVal", "yEst": "yVal"}
    return Case("uEst", "yEst", 2, files, {"second record": files}, [0.29], 15, unit="V", test_columns=columns)


def tanks_structured(data, scratch, seed):
    config = str(Path(__file__).with_name("tanks.toml"))
    return replace(tanks(data, scratch, seed), targets=[0.25], seconds=20, options={"config": config})


def silverbox_lolimot(data, scratch, seed):
    case = silverbox(data, scratch, seed)
    tests = {"arrow": case.tests["arrow"]}
    return replace(case, tests=tests, targets=[1.26], seconds=120, options={"partition": "lolimot"})


def bouc_wen_lolimot(data, scratch, seed):
    return replace(hysteresis(data, scratch, seed), targets=[16.8, 11.8], seconds=120, options={"partition": "lolimot"})


def bosch_gru(data, scratch, seed):
    """Its time is CPU time, and its limit half of PyTorch's."""
    changes = {"options": {"model": "gru"}, "peers": {"PyTorch GRU": 240}}
    return replace(bosch(data, scratch, seed), order=35, targets=[0.090], seconds=None, **changes)


def bouc_wen_lstm(data, scratch, seed):
    """On 500,000 simulated samples, 70 % to train and 30 % to validate."""
    records = [saved(scratch, f"long_{i}", *bouc_wen.record(i, 50_000)) for i in range(10, 20)]
    options = {"model": "lstm", "units": "30,30,30"}
    changes = {"training": records[:7], "validation": records[7:], "targets": [59.8, 28.0], "options": options}
    return replace(hysteresis(data, scratch, seed), order=None, seconds=None, **changes)


def bouc_wen_ssnn(data, scratch, seed):
    case = hysteresis(data, scratch, seed)
    tests = {"multisine": case.tests["multisine"]}
    return replace(case, tests=tests, targets=[7.14], seconds=60, options={"model": "ssnn"})


def wiener_hammerstein_subnet(data, scratch, seed):
    options = {"model": "subnet", "hidden": 15, "history": 50, "sequence": 80, "batch": 1024, "learning-rate": 0.001}
    changes = {"options": options | {"time-limit": 580}, "peers": {"deepSI": 180}}
    return replace(wiener_hammerstein(data, scratch, seed), targets=[0.26], seconds=600, **changes)


def tanks_subnet(data, scratch, seed):
    options = {"model": "subnet", "continuous": True}
    return replace(tanks(data, scratch, seed), targets=[0.35], seconds=None, options=options)


def silverbox_koopman(data, scratch, seed):
    case, options = silverbox(data, scratch, seed), {"model": "koopman"}
    tests = {name: files for name, files in case.tests.items() if name != "arrow"}
    return replace(case, tests=tests, targets=[0.35, 0.35], seconds=None, options=options)


def silverbox_pnlss(data, scratch, seed):
    return replace(silverbox_lolimot(data, scratch, seed), targets=[0.30], seconds=15, options={"model": "pnlss"})


DEFAULTS = {
    "bosch": bosch,
    "bosch-quick": bosch_quick,
    "road-2025": partial(road, 2025, "speed,torque,fuel,exhaust", 18.5),
    "road-2024": partial(road, 2024, "vehicle,fuel,egr_hp,egr_lp,exhaust", 22),
    "h2df": h2df,
    "silverbox": silverbox,
    "wiener-hammerstein": wiener_hammerstein,
    "bouc-wen": hysteresis,
    "tanks": tanks,
    "tanks-structured": tanks_structured,
}
BOSCH_OUTPUTS = {
    f"bosch-{name}-{model}": partial(bosch_output, f"{name}={column}", model)
    for name, column in {"particles": 6, "co": 7, "hc": 9, "manifold": 12, "catalyst": 13}.items()
    for model in ("lmssn", "gru")
}
SIMULATED = {f"simulated-{name.replace(' ', '-')}": partial(simulated, plant) for name, plant in PLANTS.items()}
OTHER_FAMILIES = {
    "silverbox-lolimot": silverbox_lolimot,
    "bouc-wen-lolimot": bouc_wen_lolimot,
    "bosch-gru": bosch_gru,
    "bouc-wen-lstm": bouc_wen_lstm,
    "bouc-wen-ssnn": bouc_wen_ssnn,
    "wiener-hammerstein-subnet": wiener_hammerstein_subnet,
    "tanks-subnet": tanks_subnet,
    "silverbox-koopman": silverbox_koopman,
    "silverbox-pnlss": silverbox_pnlss,
}
GROUPS = {"defaults": DEFAULTS, "bosch-outputs": BOSCH_OUTPUTS, "simulated": SIMULATED, "families": OTHER_FAMILIES}
CASES = DEFAULTS | BOSCH_OUTPUTS | SIMULATED | OTHER_FAMILIES
