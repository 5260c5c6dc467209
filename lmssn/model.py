"""A model as users hold it, and the verbs that run a model or an export: `simulate` and `evaluate`."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np

from lmssn.arguments import AS_GIVEN, Command, Data, PathLike, Records, method, verb
from lmssn.results import Comparison, Evaluation, Simulation
from lmssn.run_options import Calibration, RunOptions, ScoreOptions
from lmssn_codegen.arrays import Array
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model import storage
from lmssn_train.model.behaviour import Behaviour
from lmssn_train.model.identified import Identified

if TYPE_CHECKING:
    from control import StateSpace as ControlStateSpace
    from scipy.signal import StateSpace

    from lmssn.subjects import Subject


@dataclass(frozen=True)
class RunArguments(RunOptions):
    data: Data


@dataclass(frozen=True)
class ScoreArguments(ScoreOptions):
    data: Data


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Model(Identified):
    def __repr__(self) -> str:
        inputs = ", ".join(signal.name for signal in self.inputs)
        outputs = ", ".join(signal.name for signal in self.outputs)
        return f"<Model {inputs} -> {outputs}, order {self.order}, {self.parameters} parameters>"

    @property
    def passed(self) -> bool:
        """False if the fit found that the model must not be used. `findings.failures` says why."""
        return self.findings is None or self.findings.passed

    def save(self, path: PathLike) -> None:
        storage.save(self, Path(path))

    @method(RunArguments)
    def simulate(self, asked: RunArguments) -> Simulation:
        """Run freely over the inputs of one file, DataFrame or array (samples, inputs).

        With `warmup`, that many first measured outputs set the state; later ones are not used. A missing or infinite
        input is treated as the exported code treats it: its last valid value is used, and the status says so.
        """
        return simulate(self, **asked.given)

    @method(RunArguments)
    def compare(self, asked: RunArguments) -> Comparison:
        """Run freely over each record, beside its measured outputs. The first `warmup` samples only set the state."""
        from lmssn.scoring import comparison
        from lmssn.subjects import Trained

        return comparison(Trained(self, asked.part(Behaviour)), asked.reading(asked.data))

    @method(ScoreArguments)
    def evaluate(self, asked: ScoreArguments) -> Evaluation:
        """Score what `compare` gives."""
        return evaluate(self, **asked.given)

    def state_space(self) -> tuple[Array, Array, Array, Array]:
        """A, B, C, D of a linear model, for physical deviations from an equilibrium. Dead times become states."""
        if not (isinstance(self.dynamics, Lmssn) and self.dynamics.is_linear):
            raise InputError('only a linear model has one state-space form; fit it with model="linear"')
        order = self.order
        delays = [signal.delay for signal in self.inputs]
        size = order + sum(delays)
        matrix = self.dynamics.matrix[:, :-1].copy()
        matrix[:, order:] /= [signal.scale for signal in self.inputs]
        matrix[order:] *= np.array([signal.scale for signal in self.outputs])[:, None]

        joint = np.zeros((size + len(self.outputs), size + len(delays)))  # [[A, B], [C, D]]
        delayed_inputs = []
        free_state = order
        for i, delay in enumerate(delays):
            chain = [size + i, *range(free_state, free_state + delay)]
            joint[chain[1:], chain[:-1]] = 1
            delayed_inputs.append(chain[-1])
            free_state += delay
        rows = [*range(order), *range(size, len(joint))]
        joint[np.ix_(rows, [*range(order), *delayed_inputs])] = matrix
        return joint[:size, :size], joint[:size, size:], joint[size:, :size], joint[size:, size:]

    def to_scipy(self) -> StateSpace:
        """A linear model as a `scipy.signal.StateSpace`."""
        from scipy.signal import StateSpace

        return StateSpace(*self.state_space(), dt=self.dt or True)

    def to_control(self) -> ControlStateSpace:
        """A linear model as a `control.StateSpace`. Needs python-control."""
        import control

        inputs = [signal.name.replace(".", "_") for signal in self.inputs]
        outputs = [signal.name.replace(".", "_") for signal in self.outputs]
        return control.ss(*self.state_space(), dt=self.dt or True, inputs=inputs, outputs=outputs)


ModelOrFile = Annotated[Model | PathLike, AS_GIVEN]
ModelArgument = Annotated[ModelOrFile, Help("A model file.", "MODEL")]
ModelOrExport = Annotated[ModelOrFile, Help("A model file, or an export folder to run its program.", "MODEL_OR_EXPORT")]


def load(path: PathLike) -> Model:
    return storage.load(Path(path), Model)


def as_model(model: Model | PathLike) -> Model:
    return model if isinstance(model, Model) else load(model)


def input_files(*arguments: Records) -> list[Path]:
    """The files among some arguments, and those in export folders, which no command may overwrite."""
    from lmssn_codegen.export.manifest import MANIFEST, read_manifest
    from lmssn_train.data.opening import paths_of

    paths = [path for argument in arguments for path in paths_of(argument)]
    exports = [path for path in paths if (path / MANIFEST).is_file()]
    return paths + [folder / name for folder in exports for name in (*read_manifest(folder).files, MANIFEST)]


@dataclass(frozen=True)
class SimulateArguments(Command, Calibration, RunOptions):
    model: ModelOrExport
    data: Annotated[Any, Help("A data file.", "DATA")]
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The file to write: .csv, .parquet, .mf4 or .mat.", "FILE")] = None


@verb(SimulateArguments)
def simulate(asked: SimulateArguments) -> Simulation:
    """`Model.simulate` for a model, its file or an export. An export gives a row for each call of its step."""
    from lmssn.scoring import simulation
    from lmssn_train.data.writing import check_table_path

    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.model, asked.data, asked.dcm, asked.config))
        check_table_path(Path(asked.out))
    result = simulation(_subject(asked), asked.reading(asked.data))
    if asked.out is not None:
        result.save(asked.out)
    return result


@dataclass(frozen=True)
class EvaluateArguments(Command, Calibration, ScoreOptions):
    model: ModelOrExport
    data: Data


@verb(EvaluateArguments)
def evaluate(asked: EvaluateArguments) -> Evaluation:
    """`Model.evaluate` for a model, its file or an export."""
    from lmssn.scoring import contest
    from lmssn.specification import read_specification

    subject = _subject(asked)
    specification = read_specification(asked.require, subject.inputs, subject.outputs)
    return contest(subject, asked.reading(asked.data), specification, asked.rivals, asked.part(Behaviour)).evaluation


def _subject(asked: SimulateArguments | EvaluateArguments) -> Subject:
    """An export has its behaviour built in, so another cannot be asked of it. Only its sensor can stay unused."""
    from lmssn.subjects import Shipped, open_subject

    if isinstance(asked.model, Model) or not Path(asked.model).is_dir():
        if asked.dcm is not None:
            raise InputError("--dcm applies to an export folder, and not to a model")
        return open_subject(asked.model, asked.part(Behaviour))
    wanted = {name: getattr(asked, name) for name in asked.given_of(Behaviour)}
    shipped = Shipped(asked.model, asked.dcm, use_sensor=wanted.get("sensor", True))
    built_in = shipped.manifest.options | {"sensor": shipped.sensor}
    for name, value in wanted.items():
        if value and value != built_in.get(name):
            raise InputError(f"{asked.model} was not exported with this --{name}; export the model again with it")
    return shipped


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
