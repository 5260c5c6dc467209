"""The search for a Bosch NOx sensor on a Cortex-M0+, within 2,000 instructions and 4 KB. See docs/benchmarks.md."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import lmssn
from cases import bosch


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with the public measurements")
    case = bosch(parser.parse_args().data, None)
    logging.basicConfig(level="INFO", format="%(relativeCreated)6d ms  %(message)s")
    columns = {"inputs": case.inputs, "outputs": case.outputs, "validation": case.validation}
    budget = {"target": "cortex-m0plus", "max_instructions": 2000, "max_flash": 4096, "time_limit": 600}
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        found = lmssn.search(case.training, out=folder, **columns, **budget)
        print(f"{found.trials} trials in {time.monotonic() - began:.0f} s: {found.winner}")
        print("test RMSE", lmssn.evaluate(found.model, *case.tests.values(), warmup=case.warmup).rmse)


if __name__ == "__main__":
    main()
