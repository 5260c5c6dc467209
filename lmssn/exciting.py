"""The verb `excite`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from lmssn.arguments import Command, PathLike, verb
from lmssn.model import Model, ModelOrFile, as_model, input_files
from lmssn_codegen.arrays import Array
from lmssn_codegen.brief import Brief
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train import limits
from lmssn_train.data.writing import check_table_path, write_table
from lmssn_train.excitation.design import Design
from lmssn_train.excitation.signals import SIGNALS

Kind = Literal["aprbs", "space-filling", "sobol", "multisine", "odd-multisine", "sweep", "state-filling"]
_HOLD = (5, 50)  # samples, by default
_BAND = (0.0, 0.1)  # cycles per sample, by default
_APPLIES = {
    "hold": ("aprbs", "space-filling", "sobol", "state-filling"),
    "periods": ("multisine", "odd-multisine"),
    "band": ("multisine", "odd-multisine", "sweep"),
}


@dataclass(frozen=True)
class ExciteArguments(Command):
    model: Annotated[ModelOrFile | None, Help("A model whose states to fill.", "MODEL")] = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The table to write: CSV, Parquet, MAT or MDF.", "FILE")] = None
    samples: Annotated[int, Field(ge=2), Help("The length of the signal.", "N")]
    kind: Annotated[Kind | None, Help("By default state-filling with a model, and space-filling without.", "KIND")] = (
        None
    )
    range: Annotated[Mapping[str, tuple[float, float]], Help("An input and its limits.", "INPUT=LOW:HIGH")] = field(
        default_factory=dict
    )
    rate: Annotated[Mapping[str, PositiveFloat], Help("The largest change of an input per second.", "INPUT=RATE")] = (
        field(default_factory=dict)
    )
    dt: Annotated[PositiveFloat | None, Help("The sample time. Without one, seconds count samples.", "S")] = None
    hold: Annotated[
        tuple[PositiveFloat, PositiveFloat] | None,
        Help("The seconds at each level. By default 5 to 50 samples.", "SHORTEST:LONGEST"),
    ] = None
    band: Annotated[
        tuple[NonNegativeFloat, PositiveFloat] | None,
        Help("The hertz of a multisine or sweep. By default up to a tenth of the rate.", "LOW:HIGH"),
    ] = None
    periods: Annotated[PositiveInt | None, Help("The periods of a multisine in the signal.", "N")] = None
    seed: Annotated[NonNegativeInt, Help("For another draw.", "N")] = 0


@dataclass(frozen=True, eq=False, repr=False)
class Excitation(Brief):
    kind: str
    names: tuple[str, ...]
    inputs: Array  # (samples, inputs), in physical units
    dt: float | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.inputs, dtype, copy=copy)

    def save(self, path: PathLike) -> None:
        time = {"time": (np.arange(len(self.inputs)) * self.dt).round(12)} if self.dt else {}
        write_table(Path(path), time | dict(zip(self.names, self.inputs.T, strict=True)))


@verb(ExciteArguments)
def excite(asked: ExciteArguments) -> Excitation:
    """Design inputs for a bench run.

    A `model` gives the inputs, their ranges unless `range` does, and the sample time.
    """
    loaded = None if asked.model is None else as_model(asked.model)
    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.model, asked.config))
        check_table_path(Path(asked.out))
    kind = asked.kind or ("state-filling" if loaded else "space-filling")
    ranges = _ranges(asked, loaded)
    if loaded and loaded.dt and asked.dt and not np.isclose(asked.dt, loaded.dt, atol=0):
        raise InputError(f"the model has the sample time {loaded.dt:g} s, so --dt cannot give another")
    dt = asked.dt or (loaded.dt if loaded else None)
    ends = np.transpose([*ranges.values()])
    design = _design(asked, kind, ranges, dt or 1.0)
    if kind in SIGNALS:
        shares = SIGNALS[kind](design)
    elif loaded:
        from lmssn_train.excitation.filling import state_filling

        limits.check("levels of a state-filling signal", design.samples / np.mean(design.hold), limits.LEVELS)
        shares = state_filling(loaded, ends, design)
    else:
        raise InputError("a state-filling signal needs a model")
    excitation = Excitation(kind, tuple(ranges), (ends[0] + shares * np.ptp(ends, axis=0)).clip(*ends), dt)
    if asked.out is not None:
        excitation.save(asked.out)
    return excitation


def _ranges(asked: ExciteArguments, model: Model | None) -> dict[str, tuple[float, float]]:
    ranges = {signal.name: signal.trained for signal in model.inputs} if model else dict(asked.range)
    if not ranges or (model and not model.ranges_known and ranges.keys() - asked.range.keys()):
        raise InputError("give each input with its range, as in --range speed=800:4000")
    for option, names in (("range", asked.range), ("rate", asked.rate)):
        if unknown := sorted(names.keys() - ranges.keys()):
            raise InputError(f"--{option} names {unknown[0]!r}, which is not one of {', '.join(ranges)}")
    for name, (low, high) in asked.range.items():
        if not (name and 0 < high - low < np.inf):
            raise InputError(f"--range needs a name and a lower end before an upper one, not {name}={low:g}:{high:g}")
    return ranges | dict(asked.range)


def _design(asked: ExciteArguments, kind: str, ranges: Mapping[str, tuple[float, float]], dt: float) -> Design:
    limits.check("inputs", len(ranges), limits.INPUTS)
    limits.check("values in a test signal", asked.samples * len(ranges), limits.DESIGNED_VALUES)
    for option, kinds in _APPLIES.items():
        if getattr(asked, option) is not None and kind not in kinds:
            raise InputError(f"--{option} does not apply to the kind {kind}")
    shortest, longest = np.divide(asked.hold, dt).clip(max=asked.samples).round() if asked.hold else _HOLD
    if not 1 <= shortest <= longest:
        raise InputError(f"--hold is SHORTEST:LONGEST, and neither may be below one sample ({dt:g})")
    low, high = np.multiply(asked.band, dt) if asked.band else _BAND
    if not low < high <= 0.5 + 1e-12:
        raise InputError(f"--band is LOW:HIGH, and may not pass half the sample rate ({0.5 / dt:g})")
    rates = np.array([asked.rate.get(name, np.inf) * dt / (ends[1] - ends[0]) for name, ends in ranges.items()])
    hold = int(shortest), int(longest)
    random = np.random.default_rng(asked.seed)
    return Design(asked.samples, rates * (1 - 1e-9), hold, (low, high), asked.periods or 1, random)
