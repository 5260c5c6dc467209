"""A model as users hold it: load, save, simulate, evaluate."""

from __future__ import annotations

import logging
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from lmssn.arguments import AS_GIVEN, Arguments, Command, Data, ModelReading, PathLike, method, verb
from lmssn.results import Comparison, Evaluation, Simulation
from lmssn_codegen.arrays import Array
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_codegen.ir.program import Status
from lmssn_train.data.source import ReadOptions
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model import storage
from lmssn_train.model.identified import Identified
from lmssn_train.running.guards import Behaviour

if TYPE_CHECKING:
    from lmssn_train.data.records import Record
    from lmssn_train.running.free_run import FreeRun

log = logging.getLogger("lmssn")


@dataclass(frozen=True, kw_only=True)
class RunOptions(Behaviour, ModelReading):
    """How a model runs over data."""

    warmup: Annotated[int, Help("Set the state from the first N measured outputs.", "N")] = 0


@dataclass(frozen=True)
class RunArguments(Arguments, RunOptions):
    data: Data


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(Identified):
    def __repr__(self) -> str:
        inputs, outputs = (", ".join(signal.name for signal in side) for side in (self.inputs, self.outputs))
        return f"<Model {inputs} -> {outputs}, order {self.order}, {self.parameters} parameters>"

    def save(self, path: PathLike) -> None:
        storage.save(self, Path(path))

    @method(RunArguments)
    def simulate(self, asked: RunArguments) -> Simulation:
        """Run freely over the inputs of one file, DataFrame or array (samples, inputs).

        With `warmup`, that many first measured outputs set the state; later ones are not used. A missing or infinite
        input is treated as the exported code treats it: its last valid value is used, and the status says so.
        `fallback` and `sensor` are as for `export`; with `sensor`, every measured output corrects the state.
        """
        records, runs = self._free_runs(asked, scored=False)
        times = [record.time for record in records if record.time is not None]
        arrays = ([getattr(run, part) for run in runs] for part in ("outputs", "states", "status", "distance"))
        outputs, states, status, distance = (parts[0] if len(parts) == 1 else np.concatenate(parts) for parts in arrays)
        if invalid := np.count_nonzero(status & Status.INPUT_INVALID):
            log.warning(
                "%s: %d rows have a missing or infinite input; the last valid value was used", records[0].file, invalid
            )
        names = tuple(signal.name for signal in self.outputs)
        return Simulation(names, outputs, status, distance, states, np.concatenate(times) if times else None)

    @method(RunArguments)
    def compare(self, asked: RunArguments) -> Comparison:
        """Run freely over each record, beside its measured outputs. The first `warmup` samples only set the state."""
        mode = "prediction" if asked.sensor else "free run"
        return Comparison(self.outputs, *self._free_runs(asked, scored=True), asked.warmup, mode)

    @method(RunArguments)
    def evaluate(self, asked: RunArguments) -> Evaluation:
        """Score what `compare` gives."""
        return self.compare(**asked.given).evaluation()

    def _free_runs(self, asked: RunArguments, *, scored: bool) -> tuple[list[Record], list[FreeRun]]:
        from lmssn_train.data.datasets import model_records
        from lmssn_train.running.free_run import free_run, programmed_run

        warmup = asked.warmup
        if warmup < 0:
            raise InputError("--warmup must not be negative")
        behaviour = asked.part(Behaviour)
        measured = scored or warmup > 0 or behaviour.sensor
        records = model_records(
            self, asked.data, asked.map, asked.part(ReadOptions), outputs=measured, keep_invalid=not scored
        )
        if not records:
            raise InputError("no data was given")
        if warmup and all(np.isnan(record.outputs[:warmup]).all() for record in records):
            raise InputError(
                f"{records[0].label}: the first {warmup} rows hold no measured output to set the state from"
            )

        def run(record: Record) -> FreeRun:
            window = record.outputs[:warmup] if warmup else None
            if behaviour == Behaviour():
                return free_run(self, record.inputs, window)
            inputs = np.hstack([record.inputs, record.outputs]) if behaviour.sensor else record.inputs
            return programmed_run(self, behaviour, inputs, window)

        return records, [run(record) for record in records]

    def state_space(self) -> tuple[Array, Array, Array, Array]:
        """A, B, C, D of a linear model, for physical deviations from an equilibrium. Dead times become states."""
        if not (isinstance(self.dynamics, Lmssn) and self.dynamics.is_linear):
            raise InputError('only a linear model has one state-space form; fit it with model="linear"')
        order, delays = self.order, [signal.delay for signal in self.inputs]
        size, matrix = order + sum(delays), self.dynamics.matrix[:, :-1].copy()
        matrix[:, order:] /= [signal.scale for signal in self.inputs]
        matrix[order:] *= np.array([signal.scale for signal in self.outputs])[:, None]
        joint = np.zeros((size + len(self.outputs), size + len(delays)))
        taps, line = [], order
        for i, delay in enumerate(delays):
            chain = [size + i, *range(line, line := line + delay)]
            joint[chain[1:], chain[:-1]] = 1
            taps.append(chain[-1])
        joint[np.ix_([*range(order), *range(size, len(joint))], [*range(order), *taps])] = matrix
        return joint[:size, :size], joint[:size, size:], joint[size:, :size], joint[size:, size:]

    def to_scipy(self) -> Any:
        """A linear model as a `scipy.signal.StateSpace`."""
        from scipy.signal import StateSpace

        return StateSpace(*self.state_space(), dt=self.dt or True)

    def to_control(self) -> Any:
        """A linear model as a `control.StateSpace`. Needs python-control."""
        import control

        inputs, outputs = ([signal.name.replace(".", "_") for signal in side] for side in (self.inputs, self.outputs))
        return control.ss(*self.state_space(), dt=self.dt or True, inputs=inputs, outputs=outputs)


ModelOrFile = Annotated[Model | PathLike, AS_GIVEN]
ModelArgument = Annotated[ModelOrFile, Help("A model file.", "MODEL")]


def load(path: PathLike) -> Model:
    return storage.load(Path(path), Model)


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def input_files(*arguments: Any) -> list[Path]:
    """The files among some arguments, which no command may overwrite."""
    from lmssn_train.data.opening import paths_of

    return [path for argument in arguments for path in paths_of(argument)]


@dataclass(frozen=True)
class SimulateArguments(Command, RunOptions):
    model: ModelArgument
    data: Annotated[Any, Help("A data file.", "DATA")]
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The CSV file to write.", "FILE")] = None


@verb(SimulateArguments)
def simulate(asked: SimulateArguments) -> Simulation:
    """`Model.simulate` for a model or its file."""
    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.model, asked.data, asked.config))
    simulation = as_model(asked.model).simulate(asked.data, **asked.given_of(RunOptions))
    if asked.out is not None:
        simulation.save(asked.out)
    return simulation


@dataclass(frozen=True)
class EvaluateArguments(Command, RunOptions):
    model: ModelArgument
    data: Data


@verb(EvaluateArguments)
def evaluate(asked: EvaluateArguments) -> Evaluation:
    """`Model.evaluate` for a model or its file."""
    return as_model(asked.model).evaluate(asked.data, **asked.given_of(RunOptions))


@dataclass(frozen=True)
class SelectArguments(Command):
    model: ModelArgument
    _: KW_ONLY
    parameters: Annotated[int, Help("The most parameters it may have.", "N")]
    out: Annotated[PathLike | None, Help("The model file to write.", "MODEL")] = None


@verb(SelectArguments)
def select(asked: SelectArguments) -> Model:
    """`Model.at_size` for a model or its file."""
    selected = as_model(asked.model).at_size(asked.parameters)
    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.model, asked.config))
        selected.save(asked.out)
    return selected
