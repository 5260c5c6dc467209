"""Each limit of docs/data.md, just past it and just within it, under a cap on memory. Linux only.

    python benchmarks/stated_limits.py past|within [WORD]

WORD chooses the rows whose names have it. The seconds are CPU time, and include making the input.
"""

import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np

import lmssn
from lmssn_train import limits

MEGABYTES = {"past": 1_500, "within": 12_000}


def empty_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def long_text(folder, size):
    line = b",".join([b"0.123456789012345"] * 20) + b"\n"
    with (folder / "long.csv").open("wb") as file:
        for _ in range(size // len(line) // 1000):
            file.write(line * 1000)
    return lmssn.read(folder / "long.csv", "1,2")


def wide_text(folder, columns):
    names = ",".join(f"c{i}" for i in range(columns))
    rows = (",".join([f"{row}.5"] * columns) for row in range(20))
    (folder / "wide.csv").write_text("\n".join([names, *rows]), "utf-8")
    return lmssn.read(folder / "wide.csv", f"c0,c{columns - 1}")


def many_values(folder, count):
    """A file of zeros that takes no room on disk."""
    np.lib.format.open_memmap(folder / "many.npy", "w+", "u1", (count // 10, 10), fortran_order=True)
    return lmssn.read(folder / "many.npy")


def fit(inputs=1, outputs=1, samples=3000, **options):
    random = np.random.default_rng(0)
    u = random.normal(size=(samples, inputs))
    y = np.tanh(np.roll(u, 1, axis=0) @ random.normal(size=(inputs, outputs)))
    return lmssn.fit((u, y), **{"effort": "quick", "time_limit": 5, "delays": {}} | options)


def fields(side):
    frames = np.random.default_rng(0).normal(size=(500, side, 4))
    return lmssn.fields.fit((np.sin(np.arange(500.0) ** 1.5)[:, None], frames), steps=1, effort="quick", order=1)


def model_file(folder, size):
    fit(model="linear", order=1).save(folder / "model.json")
    with (folder / "model.json").open("ab") as file:
        file.write(b" " * (size - file.tell()))
    return lmssn.load(folder / "model.json")


PAST = {
    "text file": lambda folder: lmssn.read(empty_file(folder / "huge.csv", limits.TEXT_FILE_BYTES + 1)),
    "columns": lambda folder: wide_text(folder, limits.COLUMNS + 1),
    "values": lambda folder: many_values(folder, limits.VALUES + 10),
    "values on the grid": lambda _: fit(dt=1, task=1e-6),
    "inputs": lambda _: fit(inputs=limits.INPUTS + 1),
    "outputs": lambda _: fit(outputs=limits.OUTPUTS + 1),
    "dead time": lambda _: fit(delays={"u1": limits.DELAY + 1}),
    "order": lambda _: fit(order=limits.ORDER + 1),
    "parameters": lambda _: fit(max_parameters=limits.PARAMETERS + 1),
    "degree": lambda _: fit(model="pnlss", degree=limits.DEGREE + 1),
    "parameters of a polynomial": lambda _: fit(inputs=20, model="pnlss", order=2, degree=limits.DEGREE),
    "units": lambda _: fit(model="rnn", units=[limits.UNITS + 1]),
    "layers": lambda _: fit(model="rnn", units=[2] * (limits.LAYERS + 1)),
    "parameters of a network": lambda _: fit(model="lstm", units=[limits.UNITS] * limits.LAYERS),
    "history": lambda _: fit(model="subnet", history=limits.HISTORY + 1),
    "side of a frame": lambda _: fields(limits.FRAME_SIDE + 1),
    "model file": lambda folder: lmssn.load(empty_file(folder / "huge.json", limits.MODEL_FILE_BYTES + 1)),
    "ONNX file": lambda folder: lmssn.import_onnx(empty_file(folder / "huge.onnx", limits.MODEL_FILE_BYTES + 1)),
}
WITHIN = {
    "text file": lambda folder: long_text(folder, limits.TEXT_FILE_BYTES),
    "columns": lambda folder: wide_text(folder, limits.COLUMNS),
    "values": lambda folder: many_values(folder, limits.VALUES),
    "inputs": lambda _: fit(inputs=limits.INPUTS, model="linear", order=1),
    "outputs": lambda _: fit(outputs=limits.OUTPUTS, model="linear", order=1),
    "dead time": lambda _: fit(model="linear", order=1, delays={"u1": limits.DELAY}),
    "order": lambda _: fit(model="linear", order=limits.ORDER),
    "parameters": lambda _: fit(order=1, max_parameters=limits.PARAMETERS, max_splits=1),
    "degree": lambda _: fit(model="pnlss", order=1, degree=limits.DEGREE),
    "units": lambda _: fit(model="rnn", units=[limits.UNITS], steps=1),
    "layers": lambda _: fit(model="rnn", units=[2] * limits.LAYERS, steps=1),
    "history": lambda _: fit(samples=8000, model="subnet", order=1, history=limits.HISTORY, steps=1),
    "side of a frame": lambda _: fields(limits.FRAME_SIDE),
    "model file": lambda folder: model_file(folder, limits.MODEL_FILE_BYTES),
}


def outcome(job):
    with tempfile.TemporaryDirectory() as folder:
        try:
            job(Path(folder))
        except lmssn.InputError as error:
            is_limit = any(word in str(error) for word in ("limit", "less than or equal", "at most"))
            return "refused" if is_limit else "failed", str(error).replace(folder, "")
        except MemoryError:
            return "failed", "out of memory"
    return "done", ""


def main(side, word=""):
    import resource

    resource.setrlimit(resource.RLIMIT_DATA, (MEGABYTES[side] * 2**20,) * 2)
    warnings.simplefilter("ignore")
    jobs, expected = (PAST, "refused") if side == "past" else (WITHIN, "done")
    print("| Limit | Outcome | Seconds | Message |\n|---|---|---|---|")
    all_as_expected = True
    for name in filter(lambda name: word in name, jobs):
        began = time.process_time()
        result, message = outcome(jobs[name])
        print(f"| {name} | {result} | {time.process_time() - began:.1f} | {message} |", flush=True)
        all_as_expected &= result == expected
    return 0 if all_as_expected else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
