"""The verb `excite`."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt, with_config

from lmssn.arguments import PathLike, checked
from lmssn.model import Model, as_model, input_files
from lmssn.results import write_csv
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train import limits
from lmssn_train.excitation.design import Design
from lmssn_train.excitation.signals import SIGNALS

Kind = Literal["aprbs", "space-filling", "sobol", "multisine", "odd-multisine", "sweep", "state-filling"]
_HOLD, _BAND = (5, 50), (0.0, 0.1)  # by default: samples, and cycles per sample
_APPLIES = {"hold": ("aprbs", "space-filling", "sobol", "state-filling"), "periods": ("multisine", "odd-multisine")}
_APPLIES["band"] = (*_APPLIES["periods"], "sweep")


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class ExciteOptions:
    """Without a sample time, seconds are samples."""

    samples: Annotated[int, Field(ge=2)]
    kind: Kind | None = None  # by default state-filling with a model, and space-filling without
    range: Mapping[str, tuple[float, float]] = field(default_factory=dict)  # of each input
    rate: Mapping[str, PositiveFloat] = field(default_factory=dict)  # its largest change per second
    dt: PositiveFloat | None = None
    hold: tuple[PositiveFloat, PositiveFloat] | None = None  # the shortest and longest stay at a level, in seconds
    band: tuple[NonNegativeFloat, PositiveFloat] | None = None  # hertz
    periods: PositiveInt | None = None
    seed: NonNegativeInt = 0


@dataclass(frozen=True, eq=False)
class Excitation:
    kind: str
    names: tuple[str, ...]
    inputs: Array  # (samples, inputs), in physical units
    dt: float | None

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.array(self.inputs, dtype, copy=copy)

    def save(self, path: PathLike) -> None:
        time = {"time": (np.arange(len(self.inputs)) * self.dt).round(12)} if self.dt else {}
        write_csv(Path(path), time | dict(zip(self.names, self.inputs.T, strict=True)))


def excite(model: Model | PathLike | None = None, *, out: PathLike | None = None, **options: Any) -> Excitation:
    """Design inputs for a bench run. `out` is a CSV file to write, and other options are those of `ExciteOptions`.

    A `model` gives the inputs, their ranges unless `range` does, and the sample time.
    """
    asked, loaded = checked(ExciteOptions, options), None if model is None else as_model(model)
    if out is not None:
        check_writable(Path(out), input_files(model))
    kind, ranges = asked.kind or ("state-filling" if loaded else "space-filling"), _ranges(asked, loaded)
    if loaded and loaded.dt and asked.dt and not np.isclose(asked.dt, loaded.dt, atol=0):
        raise InputError(f"the model has the sample time {loaded.dt:g} s, so --dt cannot give another")
    dt, ends = asked.dt or (loaded.dt if loaded else None), np.transpose([*ranges.values()])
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
    if out is not None:
        excitation.save(out)
    return excitation


def _ranges(asked: ExciteOptions, model: Model | None) -> dict[str, tuple[float, float]]:
    ranges = {signal.name: signal.trained for signal in model.inputs} if model else dict(asked.range)
    if not ranges or (model and not model.ranges_known and ranges.keys() - asked.range.keys()):
        raise InputError("give each input with its range, as in --range speed=800:4000")
    for option, names in (("range", asked.range), ("rate", asked.rate)):
        for name in sorted(names.keys() - ranges.keys()):
            raise InputError(f"--{option} names {name!r}, which is not one of {', '.join(ranges)}")
    for name, (low, high) in asked.range.items():
        if not (name and 0 < high - low < np.inf):
            raise InputError(f"--range needs a name and a lower end before an upper one, not {name}={low:g}:{high:g}")
    return ranges | dict(asked.range)


def _design(asked: ExciteOptions, kind: str, ranges: Mapping[str, tuple[float, float]], dt: float) -> Design:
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
    hold, random = (int(shortest), int(longest)), np.random.default_rng(asked.seed)
    return Design(asked.samples, rates * (1 - 1e-9), hold, (low, high), asked.periods or 1, random)
