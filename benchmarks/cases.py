"""The public benchmarks: their files, columns, splits and targets."""

from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from scipy.io import loadmat

import bouc_wen


@dataclass(frozen=True)
class Case:
    inputs: str
    outputs: str
    order: int | None
    training: list[str]
    tests: dict[str, list[str]]
    targets: list[float]  # the RMSE to reach on each test, in `unit`
    seconds: float | None  # and the time to reach it in
    validation: list[str] = field(default_factory=list)
    unit: str = ""
    scale: float = 1.0  # from the files' unit to `unit`
    warmup: int = 50
    test_columns: dict[str, str] = field(default_factory=dict)
    options: dict[str, object] = field(default_factory=dict)
    peers: dict[str, float] = field(default_factory=dict)  # their seconds, where `options` asks for another family
    seeds: int = 1  # of several, the median counts


def bosch(data, _):
    def records(*numbers):
        return [f"{data}/bosch_engine/gengine1/raw_{number:06}_measurement_000000.csv" for number in numbers]

    training, validation = records(*range(10, 18), *range(30, 38)), records(18, 19, 38, 39)
    inputs, tests = "speed=1,load=2,lambda=3,ignition=4,cutoff=5", {"records 53-58": records(*range(53, 59))}
    return Case(inputs, "nox=10", 3, training, tests, [0.082], 120, validation, warmup=100)


def h2df(data, _):
    file, inputs = f"{data}/h2df_engine/run502.csv", "main_duration,pilot_to_main,main_start,h2_duration"
    return Case(inputs, "nox", 3, [f"{file}[0:23647]"], {"last rows": [f"{file}[23647:]"]}, [22], 10, unit="ppm")


def silverbox(data, _):
    file = f"{data}/silverbox/SNLS80mV.csv"
    rows = {"multisine": "105712:127400", "arrow": "100:40575", "arrow without extrapolation": "100:32100"}
    tests = {name: [f"{file}[{each}]"] for name, each in rows.items()}
    return Case("V1", "V2", 2, [f"{file}[40650:105712]"], tests, [0.21, 0.33, 0.21], 12, unit="mV", scale=1e3)


def wiener_hammerstein(data, _):
    file = f"{data}/wiener_hammerstein/WienerHammerBenchmark.csv"
    training, tests = [f"{file}[5200:105200]"], {"last rows": [f"{file}[105200:184000]"]}
    return Case("uBenchMark", "yBenchMark", 6, training, tests, [0.230], 30, unit="mV", scale=1e3)


def saved(scratch, name, force, displacement):
    np.savez(path := scratch / f"bouc_wen_{name}.npz", force=force, displacement=displacement)
    return str(path)


def hysteresis(data, scratch):
    """Bouc-Wen. Its training and validation records are simulated."""

    def official(name):
        return [loadmat(f"{data}/bouc_wen/{side}val_{name}.mat")[f"{side}val_{name}"].ravel() for side in "uy"]

    training, validation = ([saved(scratch, seed, *bouc_wen.record(seed, 8192))] for seed in (1, 2))
    tests = {name: [saved(scratch, name, *official(name))] for name in ("multisine", "sinesweep")}
    return Case("force", "displacement", 3, training, tests, [3.0, 4.0], 8, validation, unit="µm", scale=1e6)


def tanks(data, _):
    files, columns = [f"{data}/cascaded_tanks/dataBenchmark.csv"], {"uEst": "uVal", "yEst": "yVal"}
    return Case("uEst", "yEst", 2, files, {"second record": files}, [0.33], 10, unit="V", test_columns=columns)


def tanks_structured(data, scratch):
    config = str(Path(__file__).with_name("tanks.toml"))
    return replace(tanks(data, scratch), targets=[0.25], seconds=20, options={"config": config})


def silverbox_lolimot(data, scratch):
    case = silverbox(data, scratch)
    tests = {"arrow": case.tests["arrow"]}
    return replace(case, tests=tests, targets=[1.26], seconds=120, options={"partition": "lolimot"})


def bouc_wen_lolimot(data, scratch):
    return replace(hysteresis(data, scratch), targets=[16.8, 11.8], seconds=120, options={"partition": "lolimot"})


def bosch_gru(data, scratch):
    """Its time is CPU time, and its limit half of PyTorch's."""
    changes = {"options": {"model": "gru"}, "peers": {"PyTorch GRU": 240}}
    return replace(bosch(data, scratch), order=35, targets=[0.090], seconds=None, **changes)


def bouc_wen_lstm(data, scratch):
    """On 500,000 simulated samples, 70 % to train and 30 % to validate."""
    records = [saved(scratch, f"long_{seed}", *bouc_wen.record(seed, 50_000)) for seed in range(10, 20)]
    options = {"model": "lstm", "units": "30,30,30"}
    changes = {"training": records[:7], "validation": records[7:], "targets": [59.8, 28.0], "options": options}
    return replace(hysteresis(data, scratch), order=None, seconds=None, **changes)


def bouc_wen_ssnn(data, scratch):
    case = hysteresis(data, scratch)
    tests = {"multisine": case.tests["multisine"]}
    return replace(case, tests=tests, targets=[7.14], seconds=60, options={"model": "ssnn"})


def wiener_hammerstein_subnet(data, scratch):
    options = {"model": "subnet", "hidden": 15, "history": 50, "sequence": 80, "batch": 1024, "learning-rate": 0.001}
    changes = {"options": options | {"time-limit": 580}, "peers": {"deepSI": 180}}
    return replace(wiener_hammerstein(data, scratch), targets=[0.26], seconds=600, **changes)


def tanks_subnet(data, scratch):
    options = {"model": "subnet", "continuous": True}
    return replace(tanks(data, scratch), targets=[0.35], seconds=None, options=options, seeds=5)


def silverbox_koopman(data, scratch):
    case, options = silverbox(data, scratch), {"model": "koopman"}
    tests = {name: files for name, files in case.tests.items() if name != "arrow"}
    return replace(case, tests=tests, targets=[0.35, 0.35], seconds=None, options=options)


def silverbox_pnlss(data, scratch):
    return replace(silverbox_lolimot(data, scratch), targets=[0.30], seconds=15, options={"model": "pnlss"})


CASES = {
    "bosch": bosch,
    "h2df": h2df,
    "silverbox": silverbox,
    "wiener-hammerstein": wiener_hammerstein,
    "bouc-wen": hysteresis,
    "tanks": tanks,
    "tanks-structured": tanks_structured,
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
