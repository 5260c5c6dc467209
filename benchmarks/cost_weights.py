"""Print `lmssn_codegen/cost_weights.json`, fitted to what zig and the emulator make of random models."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy.optimize import nnls

import lmssn
from lmssn_codegen import cost
from lmssn_codegen.export.manifest import read_export
from lmssn_codegen.toolchain import CORES
from lmssn_codegen.verification.verifier import verify_export
from random_models import random_lmssn, random_network


def models(random):
    for number in range(14):
        order, inputs = int(random.integers(1, 5)), int(random.integers(1, 8))
        options = {
            "partition": ("oblique", "orthogonal", "lolimot")[number % 3],
            "structure": ("miso", "mimo")[number % 2],
        }
        delays = random.integers(0, 12, inputs) * (number % 4 == 0)
        sizes = random.integers(1, 3 + number // 2, order + 1)
        yield random_lmssn(sizes, n_inputs=inputs, order=order, delays=delays.tolist(), **options)
    for kind, units in [("rnn", 6), ("gru", 3), ("gru", 10), ("lstm", 4), ("rnn", 20), ("lstm", 12)]:
        yield random_network(kind, [units], n_inputs=int(random.integers(1, 8)))


def main():
    rows = {}
    for number, model in enumerate(models(np.random.default_rng(0))):
        for dtype in ["int16", "float32"] + ["int32"] * (number % 2):
            with tempfile.TemporaryDirectory() as folder:
                lmssn.export(model, model.typical_inputs(500), out=folder, dtype=dtype, tolerance=1)
                program = read_export(Path(folder))[1].program
                for core in CORES:
                    measured = verify_export(Path(folder), [], target=core, steps=12, onnx=False).cost
                    row = [*cost.features(program), measured.worst_instructions, measured.flash]
                    rows.setdefault((core, cost.kind_of(program)), []).append(row)
    weights = {core: {} for core in CORES}
    for (core, kind), table in rows.items():
        counts, measured = np.hsplit(np.array(table), [-2])
        fitted = [nnls(counts / each[:, None], np.ones(len(each)))[0] for each in measured.T]
        weights[core][kind] = np.round(fitted, 1).tolist()
        errors = np.abs(counts @ np.transpose(weights[core][kind]) / measured - 1)
        print(
            f"{core}, {kind}: mean error {errors.mean(axis=0).round(2)}, worst {errors.max(axis=0).round(2)}",
            file=sys.stderr,
        )
    print(json.dumps(weights))


if __name__ == "__main__":
    main()
