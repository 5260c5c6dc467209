"""What a machine program will cost on a core, estimated from its operations without compiling it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import SOURCES
from lmssn_codegen.ir.program import Program

FEATURES = (
    *("product", "long product", "row", "simple", "long simple", "multiply", "choice", "table", "copy"),
    *("byte", "statement", "long statement", "written product", "program"),
)
_UNROLLED = 4  # the C has a loop from this many elements
_CHOICES = ("clamp", "select", "less", "absolute", "max", "invalid")

# By core and kind of code: the instructions, and the bytes of flash, for each feature.
# `benchmarks/cost_weights.py` fits them to zig's code.
_WEIGHTS = json.loads(Path(__file__).with_name("cost_weights.json").read_bytes())


def kind_of(program: Program) -> str:
    return "integer" if program.is_integer else "float"


def features(program: Program) -> Array:
    counts, nodes = Counter(program=1), program.nodes
    for node in nodes:
        long = "long " * (node.type == "int64")
        read = sum(nodes[arg].size for arg in node.args[:1])
        if node.op not in (*SOURCES, "gather", "column"):
            counts[f"{long}statement"] += min(max(node.size, read), _UNROLLED)
        if node.op == "affine":
            counts["written product"] += nodes[node.args[2]].size * (node.size if node.size < 4 else 1)
            counts.update({f"{long}product": int(np.count_nonzero(nodes[node.args[0]].value)), "row": node.size})
        elif node.op == "constant":
            counts["byte"] += int(np.count_nonzero(node.value)) * np.dtype(node.type).itemsize
        elif node.op in ("multiply", "divide", "apportion"):
            counts["long product" if long else "multiply"] += node.size * (4 if node.op == "divide" else 1)
        elif node.op in ("lookup", "interpolate"):
            counts["table"] += node.size
        elif node.op in _CHOICES:
            counts["choice"] += max(node.size, read)
        elif node.op not in (*SOURCES, "gather", "column"):
            counts[f"{long}simple"] += max(node.size, read)
    counts["copy"] = len(program.initial_state)
    return np.array([counts[name] for name in FEATURES], float)


def estimate(program: Program, core: str) -> tuple[int, int]:
    """The instructions of the worst step, and the bytes of flash."""
    instructions, flash = np.array(_WEIGHTS[core][kind_of(program)]) @ features(program)
    return round(instructions), round(flash)
