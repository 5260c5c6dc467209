"""What a user can ask of an identification. All of it is optional."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import ConfigDict, Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, with_config

from lmssn_train import limits
from lmssn_train.local_models.network import Partition

Structure = Literal[
    "miso", "miso-affine", "mimo", "mimo-affine", "wiener", "hammerstein", "hammerstein-wiener", "wiener-hammerstein"
]
_STRICT = ConfigDict(extra="forbid", allow_inf_nan=False)


@with_config(_STRICT)
@dataclass(frozen=True, kw_only=True)
class Equations:
    """Equations that share one network, and how each signal acts on them.

    States are called x1, x2, ...; "states" and "inputs" stand for all of them. A signal that is not listed is
    nonlinear, unless `nonlinear` is given: then it has no effect.
    """

    computes: tuple[str, ...]
    nonlinear: tuple[str, ...] | None = None  # may split, and has a slope in each local model
    quasi_linear: tuple[str, ...] = ()  # has a slope in each local model
    linear: tuple[str, ...] = ()  # has one slope for all
    constant: tuple[str, ...] = ()  # has no effect
    splitting_only: tuple[str, ...] = ()  # may split, and has no slope


@with_config(_STRICT)
@dataclass(frozen=True, kw_only=True)
class FitOptions:
    model: Literal["lmssn", "linear"] = "lmssn"
    order: Annotated[int, Field(ge=1, le=limits.ORDER)] | None = None
    delays: Mapping[str, Annotated[int, Field(ge=0, le=limits.DELAY)]] | None = None  # samples; 0 if not listed
    partition: Partition = "oblique"
    hard: bool = False
    structure: Structure = "miso"
    equations: tuple[Equations, ...] = ()

    optimiser: Literal["levenberg-marquardt", "quasi-newton", "adam"] = "levenberg-marquardt"
    loss: Literal["squared", "absolute", "huber"] = "squared"
    ridge: NonNegativeFloat = 1.0  # times the weight that the residuals suggest
    l1: NonNegativeFloat = 0.0
    local_loss: Annotated[float, Field(ge=0, le=1)] = 0.0
    shooting: Annotated[int, Field(ge=16)] | None = None  # the longest stretch that training simulates in one go

    selection: Literal["auto", "validation", "cross-validation", "aicc", "bic"] = "auto"
    max_parameters: Annotated[int, Field(ge=1, le=limits.PARAMETERS)] | None = None
    max_splits: NonNegativeInt | None = None
    time_limit: PositiveFloat | None = None  # seconds
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if self.hard and self.partition == "lolimot":
            raise ValueError("hard switching needs the partition oblique or orthogonal")
