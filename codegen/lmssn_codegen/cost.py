"""What a machine program will cost on a core, estimated from its operations without compiling it."""

import json
from collections import Counter
from pathlib import Path

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import MAPS, REDUCTIONS, SOURCES
from lmssn_codegen.ir.program import Program

# What is executed in a step, and then what stands in the code.
FEATURES = (
    *("product", "long product", "square", "row", "simple", "long simple", "multiply", "choice", "table", "copy"),
    *("byte", "statement", "long statement", "written product", "program"),
)
_CHOICES = ("clamp", "select", "less", "absolute", "max", "invalid")
_SLOW: dict[str, int] = {"divide": 4, "sqrt": 30}  # as many multiplications

# By core and kind of code: the instructions, and the bytes of flash, for each feature.
# `benchmarks/cost_weights.py` fits them to zig's code.
_WEIGHTS = json.loads(Path(__file__).with_name("cost_weights.json").read_bytes())


def kind_of(program: Program) -> str:
    return "integer" if program.is_integer else "float"


def features(program: Program) -> Array:
    nodes = program.nodes
    counts = Counter(program=1)
    for node in nodes:
        if node.op == "constant":
            counts["byte"] += int(np.count_nonzero(node.value)) * np.dtype(node.type).itemsize
        if node.op in (*SOURCES, "gather", "kept"):
            continue
        long = "long " if node.type == "int64" else ""
        elements = nodes[node.args[0]].size if node.op in REDUCTIONS else node.size
        counts[f"{long}statement"] += _copies(elements, 16)
        if node.op in MAPS:
            columns = nodes[node.args[2]].size
            counts["square" if node.op == "squares" and not long else f"{long}product"] += elements * columns
            counts["written product"] += columns * _copies(elements, 300 // (columns + 14))
            counts["row"] += elements
        elif node.op in ("multiply", "apportion", *_SLOW):
            counts["long product" if long else "multiply"] += elements * _SLOW.get(node.op, 1)
        elif node.op in ("lookup", "interpolate"):
            counts["table"] += elements
        else:
            counts["choice" if node.op in _CHOICES else f"{long}simple"] += elements
    counts["copy"] = len(program.initial_state)
    return np.array([counts[name] for name in FEATURES], float)


def _copies(elements: int, longest_unrolled: int) -> int:
    """How often an operation stands in the code: a short loop is unrolled fully, and a long one four times."""
    return elements if elements <= longest_unrolled else 4


def estimate(program: Program, core: str) -> tuple[int, int]:
    """The instructions of the worst step, and the bytes of flash."""
    instructions, flash = np.array(_WEIGHTS[core][kind_of(program)]) @ features(program)
    return round(instructions), round(flash)
