"""Cross-compile an export and run it on an emulated core."""

from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.toolchain import INSTALL_TARGETS, Compiler, UnavailableError
from lmssn_codegen.verification.machine import Machine, Sources


@dataclass(frozen=True)
class Cost:
    """Instructions are counted, not timed: they are not cycles. Sizes are in bytes."""

    mean_instructions: float
    worst_instructions: int
    flash: int  # the step and what sets the state, with their tables and the compiler's helpers
    ram: int  # one state and any other static data; not the stack, nor the caller's inputs and outputs
    stack: int


class Emulated(Machine):
    """The step is measured in an image of its own. All other entries run in a second one, with the harness."""

    def __init__(self, sources: Sources, compiler: Compiler, target: str) -> None:
        try:
            from lmssn_codegen.verification.emulator import Emulator, link
        except ImportError as error:
            raise UnavailableError(f"{error.name} is missing; {INSTALL_TARGETS}") from error
        files = sources.with_harness()
        functions = [f"{sources.name}_{function}" for function in (*sources.compiled.functions, "init")]
        entries = [f"lmssn_{entry}" for entry in sources.entries]
        measured = link(compiler, [*sources.includes, sources.file(".c")], functions, sources.scratch / "step")
        self._measured = Emulator(target, measured)
        self._harness = Emulator(target, link(compiler, [*sources.includes, *files], entries, sources.scratch / "test"))
        self._harness.stop_counting()
        self._instructions: list[int] = []
        super().__init__(sources, self._measured.byte_order)

    def _record(self, entry: str, inputs: Array, outputs: Array, states: Array, status: Array) -> None:
        core = self._measured if entry == "step" else self._harness
        function = f"{self.sources.name}_step" if entry == "step" else f"lmssn_{entry}"
        core.free_all()
        state, u, y = map(core.allocate, (states.itemsize, inputs[0].nbytes, outputs[0].nbytes))
        core.write(state, states[0].tobytes())
        for k, row in enumerate(inputs):
            core.write(u, row.tobytes())
            status[k] = core.call(function, state, u, y)
            outputs[k] = np.frombuffer(core.read(y, outputs[0].nbytes), outputs.dtype)
            states[k + 1 : k + 2] = np.frombuffer(core.read(state, states.itemsize), states.dtype)
            if core.instructions:
                self._instructions.append(core.instructions)

    def result_of(self, entry: str) -> int:
        return self._harness.call(f"lmssn_{entry}")

    def flash(self, exported: bytes, tuned: bytes) -> bool:
        for core in (self._measured, self._harness):
            address = core.symbols.get(f"{self.sources.name}_calibration")
            if address is None or core.read(address, len(exported)) != exported:
                return False
            core.write(address, tuned)
        return True

    def cost(self) -> Cost:
        core = self._measured
        counts = self._instructions
        ram = core.ram + self.state_struct.itemsize
        return Cost(round(float(np.mean(counts)), 1), max(counts), core.flash, ram, core.deepest_stack())

    def close(self) -> None:
        """The cores go with this object."""
