"""`lmssn.read` against `pandas.read_csv` on one table, saved in the usual ways. Run it on an idle machine.

python benchmarks/reading.py [ROWS]
"""

import logging
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv as arrow_csv

import lmssn
from measuring import timed

CHANNELS = 19


def as_text(table):
    body = pa.BufferOutputStream()
    arrow_csv.write_csv(pa.table(table), body, arrow_csv.WriteOptions(include_header=False, quoting_style="none"))
    return ",".join(table) + "\n" + body.getvalue().to_pybytes().decode()


def forms(rows):
    """Each with its bytes, and what pandas has to be told to give the same table."""
    random = np.random.default_rng(0)
    time = np.arange(rows) / 100
    table = {"time": time} | {f"c{i}": random.normal(size=rows).round(6) for i in range(CHANNELS)}
    text = as_text(table)
    yield "commas", text.encode(), {}
    yield "semicolons, decimal commas", text.replace(",", ";").replace(".", ",").encode(), {"sep": ";", "decimal": ","}
    yield "tabs, UTF-16", text.replace(",", "\t").encode("utf-16"), {"sep": "\t", "encoding": "utf-16"}
    yield "spaces", text.replace(",", "  ").encode(), {"sep": r"\s+"}
    titled = ("Prüfstand 3, 20 °C\n\n" + text).replace("\n", "\r\n").encode("cp1252")
    yield "title, Windows-1252, CRLF", titled, {"skiprows": 2, "encoding": "cp1252"}
    yield "a marker line", text.replace("\n100,", "\nMARK 1\n100,").encode(), {"comment": "M"}
    yield "blank rows at the end", (text + ("," * CHANNELS + "\n") * 3).encode(), {}
    sparse = {name: pa.array(values, mask=np.arange(rows) % 10 > 0) for name, values in list(table.items())[10:]}
    yield "half the columns at a tenth of the rate", as_text(table | sparse).encode(), {}
    yield "jitter", as_text(table | {"time": (time + random.uniform(0, 0.003, rows)).round(5)}).encode(), {}
    dates = np.datetime64("2024-01-01") + np.arange(rows) * np.timedelta64(10, "ms")
    yield "dates", as_text(table | {"time": dates}).encode(), {"parse_dates": ["time"]}


def main(rows=1_000_000):
    logging.getLogger("lmssn").setLevel("ERROR")
    print(f"| {int(rows):,} x {CHANNELS + 1} | lmssn [s] | pandas [s] | Ratio |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "run.csv"
        for name, content, told in forms(int(rows)):
            path.write_bytes(content)
            assert lmssn.read(path).shape == (int(rows), CHANNELS + 1)
            ours = min(timed(lmssn.read, path) for _ in range(2))
            theirs = min(timed(pd.read_csv, path, **told) for _ in range(2))
            print(f"| {name} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
