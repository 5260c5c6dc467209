"""What the host and the emulated cores have in common: the sources to build and the state in memory."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Trace
from lmssn_codegen.ir.program import Program


@dataclass(frozen=True)
class Sources:
    name: str
    program: Program
    folder: Path
    scratch: Path  # for what is built, and on the include path
    autosar: bool = False
    initialiser: Program | None = None

    def file(self, suffix: str) -> Path:
        return self.folder.absolute() / f"{self.name}{suffix}"

    @property
    def includes(self) -> list[str]:
        return ["-iquote", str(self.folder.absolute()), "-iquote", str(self.scratch)]

    def state_struct(self, byte_order: Literal["=", "<", ">"] = "=") -> np.dtype:
        nodes = [self.program.nodes[state.node] for state in self.program.states]
        return np.dtype([(n.name, np.dtype(n.type).newbyteorder(byte_order), (n.size,)) for n in nodes], align=True)

    def run(self, outputs: Array, structs: Array, status: Array) -> "Run":
        """`structs` holds the state after initialisation and after each step."""
        members = [structs[name] for name in structs.dtype.names or ()]
        states = np.concatenate(members, axis=1, dtype=self.program.state_dtype)
        return Run(states[0], Trace(outputs.astype(self.program.dtype), states[1:], status))


@dataclass(frozen=True)
class Run:
    initial_state: Array
    trace: Trace
