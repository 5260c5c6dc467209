"""What a user waits for around the Bosch NOx model: start-up, simulation, export and verification."""

import argparse
import os
import tempfile
from pathlib import Path

import numpy as np
from cffi import FFI

import lmssn
from cases import bosch
from lmssn_codegen.export.manifest import read_export
from lmssn_codegen.toolchain import find_compiler
from measuring import LMSSN, commanded, timed

LOOP = """#include "NAME.h"
void loop(long steps, const float *u, float *y) {
    NAME_state_t state;
    NAME_init(&state);
    for (long k = 0; k < steps; k++) NAME_step(&state, u + k * NAME_N_INPUTS, y + k);
}"""


def fastest(*words, **options):
    return min(commanded(*LMSSN, *words, **options)[0] for _ in range(3))


def first_compilation(folder):
    """What an empty cache adds to a small fit and an int16 export."""
    u = np.random.default_rng(0).normal(size=500)
    np.save(folder / "small.npy", np.column_stack([u, np.tanh(np.roll(u, 1))]))
    fit = ["fit", folder / "small.npy", "--inputs=1", "--outputs=2", "--order=1", "--out", folder / "small.json"]
    lines = fit, ["export", folder / "small.json", "--dtype=int16", "--out", folder / "small"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(folder / "cache")}
    cold, warm = (sum(commanded(*LMSSN, *line, "--quiet", env=environment)[0] for line in lines) for _ in range(2))
    return cold - warm


def python_over_c(model, export, scratch):
    """The C is a bare loop over the step, built with -O2."""
    name, inputs, ffi = read_export(export)[0].name, model.typical_inputs(10**6), FFI()
    (scratch / "loop.c").write_text(LOOP.replace("NAME", name))
    sources = [f"-I{export}", export / f"{name}.c", "loop.c"]
    find_compiler("host").build(["-shared", "-fPIC", *sources, "-o", "loop.so"], scratch)
    ffi.cdef("void loop(long, void *, void *);")
    library, arrays = ffi.dlopen(str(scratch / "loop.so")), (inputs.astype("f4"), np.empty(10**6, "f4"))
    in_c = min(timed(library.loop, len(inputs), *map(ffi.from_buffer, arrays)) for _ in range(5))
    return min(timed(model.simulate, inputs) for _ in range(5)) / in_c


def gain_of_a_second_core(data, folder):
    case, cores = bosch(data, None), sorted(os.sched_getaffinity(0))
    words = [*case.training, *(f"--validation={file}" for file in case.validation), "--quiet", "--order", case.order]
    words += ["--inputs", case.inputs, "--outputs", case.outputs, "--out", folder / "refit.json"]
    one, two = (commanded("taskset", "-c", ",".join(map(str, cores[:n])), *LMSSN, "fit", *words)[0] for n in (1, 2))
    return one / two


def main(model, data, folder):
    def row(what, target, value):
        print(f"| {what} | {target} | {value:.3g} |", flush=True)

    print("| Job | Target | Measured |\n|---|---|---|")
    row("`lmssn --help`", "0.3 s", fastest("--help"))
    row("`info` on the model", "0.7 s", fastest("info", model))
    row("First compilation of the kernels", "20 s", first_compilation(folder))
    row("`export` in float32", "2 s", fastest("export", model, "--out", folder / "float32"))
    row("`export` in int16", "5 s", fastest("export", model, "--dtype=int16", "--out", folder / "int16"))
    for dtype in ("float32", "int16"):
        row(f"`verify` of 100,000 steps in {dtype}", "5 s", fastest("verify", folder / dtype, "--quiet"))
    row(
        "`simulate` in Python over its C, 1,000,000 samples",
        "2",
        python_over_c(lmssn.load(model), folder / "float32", folder),
    )
    if data:
        row("`fit` on one core over two", "1.6", gain_of_a_second_core(data, folder))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="the Bosch model that accuracy.py wrote")
    parser.add_argument("data", type=Path, nargs="?", help="the folder with the public measurements, to time the fit")
    with tempfile.TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), folder=Path(scratch))
