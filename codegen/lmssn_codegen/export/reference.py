"""The trained model's free run, which an export is measured against."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter, Trace
from lmssn_codegen.cores import side_by_side
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program, Status
from lmssn_codegen.lowering.floating import FloatLowering

_FEWEST_LEVELS = 100
_TYPICAL_SAMPLES = 5000
Ranges = Mapping[str, tuple[float | None, float | None]]


class Reference:
    """A step program's outputs in float64 on some records of physical inputs."""

    def __init__(self, step: Program, records: Sequence[Array], *, generated: bool) -> None:
        """Of `generated` records, the samples that leave the trained ranges do not count, unless most do.

        They wander, which averages rounding errors out, so they also run as held levels and the worse error counts.
        """
        self.records = [*records, *(_held(record, step.settling_steps) for record in records if generated)]
        self._program = FloatLowering(step, "float64").run()
        self.outputs, self.status = free_runs(self._program, self.records)
        self._held = np.arange(len(self.outputs)) >= sum(map(len, records))
        inside = self.status & (Status.INPUT_RANGE | Status.STATE_RANGE) == 0
        self._scored = inside if generated and inside.mean() > 0.1 else np.ones(len(inside), bool)
        self._scored = self._modelled(self.status)
        spans = np.ptp([port.trained for port in step.outputs], axis=1)
        spread = np.maximum(self.outputs[self._scored].std(axis=0), spans / 20)  # steady data has no spread
        self.spread = spread[bounded_outputs(step.outputs)]

    def _modelled(self, status: Array) -> Array:
        """The least rounding can start a fallback or a substitute a step sooner, which is no error of the code."""
        scored = self._scored & (status & (Status.FALLBACK | Status.NOT_ENABLED) == 0)
        return scored if scored.any() else self._scored

    def error_of(self, outputs: Array, status: Array) -> Array:
        """Per output, the RMS difference over the standard deviation."""
        squares = (outputs - self.outputs) ** 2
        scored = self._modelled(status)
        kinds = [each for each in (scored & self._held, scored & ~self._held) if each.any()]
        return np.sqrt(np.max([squares[each].mean(axis=0) for each in kinds], axis=0)) / self.spread

    def with_rounded(self, ports: Sequence[Port]) -> "Reference":
        """What it would give if those of its inputs that are among the ports came rounded to their LSB."""
        records = [record.astype(float) for record in self.records]
        names = [port.name for port in self._program.inputs]
        for port in (port for port in ports if port.name in names):
            for record in records:
                record[:, names.index(port.name)] = rounded(record[:, names.index(port.name)], port)
        changed = copy(self)
        if not all(np.array_equal(a, b, equal_nan=True) for a, b in zip(records, self.records, strict=True)):
            changed.records = records
            changed.outputs, changed.status = free_runs(self._program, records)
            changed._scored = self._modelled(changed.status)
        return changed

    def with_limits(self, ranges: Ranges) -> "Reference":
        changed = copy(self)
        changed.outputs = self.outputs.copy()
        for i, port in enumerate(self._program.outputs):
            low, high = ranges.get(port.name, (None, None))
            changed.outputs[:, i] = self.outputs[:, i].clip(-np.inf if low is None else low, high)
        return changed


def bounded_outputs(outputs: Sequence[Port]) -> list[int]:
    """For each output, the position of the one whose uncertainty it states, or else its own."""
    owners = {f"{port.name}_bound": i for i, port in enumerate(outputs)}
    return [owners.get(port.name, i) for i, port in enumerate(outputs)]


def _held(record: Array, settling_steps: int) -> Array:
    """Half as long, with each level held until the model has settled, or for as long as there is room."""
    hold = int(np.clip(settling_steps, 1, len(record) // (2 * _FEWEST_LEVELS) + 1))
    return record[:: 2 * hold].repeat(hold, axis=0)


def rounded(values: Array, port: Port) -> Array:
    return np.rint((values - port.offset) / port.lsb) * port.lsb + port.offset


def free_runs(program: Program, records: Sequence[Array]) -> tuple[Array, Array]:
    """The physical outputs and the status of a machine program."""
    interpreter = Interpreter(program)
    traces = side_by_side(lambda record: interpreter.run(program.encode(record), with_states=False), records)
    outputs, status = joined(traces)
    return program.decode(outputs), status


def joined(traces: Sequence[Trace]) -> tuple[Array, Array]:
    """The outputs and the status of several runs."""
    return np.concatenate([trace.outputs for trace in traces]), np.concatenate([trace.status for trace in traces])


def typical_operands(step: Program, records: Sequence[Array]) -> dict[int, Array]:
    """For each affine map of a step program, what it is given (samples, columns) early in the records."""
    maps = [position for position, node in enumerate(step.nodes) if node.op == "affine"]
    if not maps:
        return {}
    builder, _ = Builder.continuing(replace(step, nodes=tuple(replace(node, condition=None) for node in step.nodes)))
    operands = [Value(builder, step.nodes[position].args[2]) for position in maps]
    joint = builder.concatenate(operands)
    probe = FloatLowering(builder.finish(joint, step.outputs[:1] * len(joint), step.dt), "float64").run()
    samples = -(-_TYPICAL_SAMPLES // len(records))
    values, _ = joined([Interpreter(probe).run(record[:samples], with_states=False) for record in records])
    return dict(zip(maps, np.hsplit(values, np.cumsum([len(each) for each in operands])), strict=False))
