"""An export folder, opened to run the program that it ships."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.dcm import calibrated
from lmssn_codegen.export.manifest import Compiled, Manifest, edited_files, read_export
from lmssn_codegen.export.runnable import Runnable
from lmssn_codegen.folders import is_half_updated
from lmssn_codegen.ir.program import Program


@dataclass(frozen=True, eq=False)
class Export:
    manifest: Manifest
    compiled: Compiled

    @property
    def program(self) -> Program:
        return self.compiled.program

    @property
    def interface(self) -> Program | Runnable:
        """What stands between physical and raw values: the ECU's variables too, if the export knows them."""
        return Runnable(self.manifest.signals, self.program) if self.manifest.signals else self.program

    @cached_property
    def _interpreter(self) -> Interpreter:
        return Interpreter(self.program)

    def run(self, inputs: Array, state: Array | None = None) -> Trace:
        """Run freely over physical inputs (steps, inputs). Outputs are physical too, and states raw."""
        trace = self._interpreter.run(self.interface.encode(inputs), state)
        return replace(trace, outputs=self.interface.decode(trace.outputs))

    def initialised(self, past_inputs: Array, past_outputs: Array) -> Array:
        """The state that `NAME_initialise` sets from the last `history` physical samples, oldest first."""
        initialiser = self.compiled.initialiser
        history = self.manifest.history
        if initialiser is None:
            raise InputError("the export has no encoder, so it cannot set its state from past samples")
        if len(past_inputs) < history:
            raise InputError(f"the export sets its state from {history} past samples, not from {len(past_inputs)}")
        without_sensors = initialiser.past_inputs(self.program) // history
        past = np.append(past_inputs[-history:, :without_sensors], past_outputs[-history:])
        return Interpreter(initialiser).run(initialiser.encode(past[None])).states[0]

    def started(self, inputs: Array, outputs: Array) -> Array:
        """The state that `NAME_start` sets from one physical sample."""
        starter = self.compiled.starter
        if starter is None:
            raise InputError("the export cannot start its state from a known output")
        known = np.append(inputs[: starter.past_inputs(self.program)], outputs)
        return Interpreter(starter).run(starter.encode(known[None])).states[0]


def open_export(folder: Path, dcm: Path | None = None) -> Export:
    """With the values of a `dcm` file, for which the proof against overflow is done again."""
    manifest, compiled = read_export(folder)
    if is_half_updated(folder):
        raise InputError(f"an export into {folder} was cut short; export again")
    if (reference := f"{manifest.name}_program.json") in edited_files(folder, manifest):
        raise InputError(f"{folder / reference} has changed since the export; export again")
    return Export(manifest, calibrated(compiled, manifest.name, dcm) if dcm else compiled)
