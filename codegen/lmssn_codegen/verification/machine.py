"""What the host and the emulated cores have in common: the sources to build and the state in memory."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.backends.interpreter import Trace
from lmssn_codegen.export.manifest import Compiled, Manifest
from lmssn_codegen.export.sources import variable_types
from lmssn_codegen.ir.program import Program
from lmssn_codegen.rendering import render
from lmssn_codegen.verification.macros import expected_macros

ByteOrder = Literal["=", "<", ">"]


@dataclass(frozen=True)
class Sources:
    folder: Path
    manifest: Manifest
    compiled: Compiled
    scratch: Path  # for what is built, and on the include path

    @property
    def name(self) -> str:
        return self.manifest.name

    @property
    def program(self) -> Program:
        return self.compiled.program

    def file(self, suffix: str) -> Path:
        return self.folder.absolute() / f"{self.name}{suffix}"

    @property
    def includes(self) -> list[str]:
        return ["-iquote", str(self.folder.absolute()), "-iquote", str(self.scratch)]

    @property
    def entries(self) -> list[str]:
        """The functions of the harness, after `lmssn_`."""
        always = ["state_size", "selftest", "macros", "init", "equilibrium", *self.compiled.functions]
        return [*always, "reset", "runnable"] if self.manifest.signals else always

    def with_harness(self) -> list[Path]:
        """Write the harness, and return all the C files that it needs."""
        syntax = Syntax(self.manifest.autosar)
        harness = render(
            "harness.c",
            name=self.name,
            program=self.program,
            setters=self.compiled.setters,
            signals=self.manifest.signals,
            macros=expected_macros(self.manifest, self.program),
            syntax=syntax,
            c_types=variable_types(syntax),
        )
        (self.scratch / "harness.c").write_text(harness)
        (self.scratch / "Std_Types.h").write_text(render("Std_Types.h"))
        files = [self.file(".c"), self.file("_selftest.c"), self.scratch / "harness.c"]
        return [*files, self.file("_runnable.c")] if self.manifest.signals else files


class Machine(ABC):
    """Runs the entries of `templates/harness.c.j2`."""

    def __init__(self, sources: Sources, byte_order: ByteOrder) -> None:
        self.sources = sources
        self.byte_order = byte_order
        nodes = [sources.program.nodes[state.node] for state in sources.program.states]
        members = [(node.name, self._stored(node.type), (node.size,)) for node in nodes]
        self.state_struct = np.dtype(members, align=True)

    def _stored(self, type: str | np.dtype) -> np.dtype:
        return np.dtype(type).newbyteorder(self.byte_order)

    def run(self, entry: str, inputs: Array, outputs: int = 0, state: Array | None = None) -> Trace:
        """Call an entry on each row. It writes that many `outputs` of the type of the inputs."""
        states = np.zeros(len(inputs) + 1, self.state_struct)
        members = [states[name] for name in self.state_struct.names or ()]
        if state is None:
            states.view(np.uint8)[: states.itemsize] = 0x55  # so that a member which is not set shows
        else:
            parts = np.split(state, np.cumsum([member.shape[1] for member in members]))
            for member, values in zip(members, parts, strict=False):
                member[0] = values
        written = np.zeros((len(inputs), outputs), self._stored(inputs.dtype))
        status = np.zeros(len(inputs), np.uint32)
        self._record(entry, np.ascontiguousarray(inputs, self._stored(inputs.dtype)), written, states, status)
        after = np.concatenate(members, axis=1, dtype=self.sources.program.state_dtype)[1:]
        return Trace(written.astype(inputs.dtype), after, status)

    @abstractmethod
    def _record(self, entry: str, inputs: Array, outputs: Array, states: Array, status: Array) -> None:
        """Fill the last three, from the first of the states."""

    @abstractmethod
    def result_of(self, entry: str) -> int:
        """Call an entry that uses no argument."""

    @abstractmethod
    def flash(self, exported: bytes, tuned: bytes) -> bool:
        """Overwrite the calibration block in the binary, as a tool does. False if it does not hold `exported`."""

    @abstractmethod
    def close(self) -> None: ...
