"""Cross-compile an export and run it on an emulated core."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.verification.machine import Run, Sources
from lmssn_codegen.verification.toolchain import INSTALL_TARGETS, Compiler, UnavailableError


@dataclass(frozen=True)
class Cost:
    """Instructions are counted, not timed: they are not cycles. Sizes are in bytes."""

    mean_instructions: float
    worst_instructions: int
    flash: int
    ram: int
    stack: int


class Emulated:
    def __init__(self, sources: Sources, compiler: Compiler, target: str) -> None:
        try:
            from lmssn_codegen.verification.emulator import Emulator, link
        except ImportError as error:
            raise UnavailableError(f"{error.name} is missing; {INSTALL_TARGETS}") from error
        self.sources, name = sources, sources.name
        model = [*sources.includes, str(sources.file(".c"))]
        entries = [f"{name}_step", f"{name}_init"] + [f"{name}_initialise"] * bool(sources.initialiser)
        self._core = Emulator(target, link(compiler, model, entries, sources.scratch / "step"))
        test = link(compiler, [*model, sources.file("_selftest.c")], [f"{name}_selftest"], sources.scratch / "test")
        self._test_core = Emulator(target, test)
        self._test_core.stop_counting()
        self._instructions: list[int] = []

    def run(self, inputs: Array, *, initialising: bool = False) -> Run:
        """Call the step on each row, or else the initialiser."""
        core, name, program = self._core, self.sources.name, self.sources.program
        struct, dtype = (
            self.sources.state_struct(core.byte_order),
            np.dtype(program.dtype).newbyteorder(core.byte_order),
        )
        y_size = 0 if initialising else len(program.outputs) * dtype.itemsize
        state, u, y = map(core.allocate, (struct.itemsize, inputs[0].nbytes, y_size))
        if initialising and (initialiser := self.sources.initialiser):
            y = u + initialiser.past_inputs(program) * dtype.itemsize
            core.stop_counting()
        core.call(f"{name}_init", state)
        outputs, states, status = b"", core.read(state, struct.itemsize), []
        for row in inputs.astype(dtype):
            core.write(u, row.tobytes())
            status.append(core.call(f"{name}_initialise" if initialising else f"{name}_step", state, u, y))
            outputs += core.read(y, y_size)
            states += core.read(state, struct.itemsize)
            self._instructions.append(core.instructions)
        rows = np.frombuffer(outputs, dtype).reshape(len(inputs), y_size // dtype.itemsize)
        return self.sources.run(rows, np.frombuffer(states, struct), np.array(status, np.uint32))

    def selftest(self) -> int:
        return self._test_core.call(f"{self.sources.name}_selftest")

    def cost(self) -> Cost:
        core, counts = self._core, [count for count in self._instructions if count]
        ram = core.ram + self.sources.state_struct().itemsize
        return Cost(round(float(np.mean(counts)), 1), max(counts), core.flash, ram, core.deepest_stack())
