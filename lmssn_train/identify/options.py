"""What a user can ask of an identification. All of it is optional."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, Literal

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    with_config,
)

from lmssn_train import limits
from lmssn_train.families import FAMILIES
from lmssn_train.families.lmssn import Partition

Structure = Literal[
    "miso", "miso-affine", "mimo", "mimo-affine", "wiener", "hammerstein", "hammerstein-wiener", "wiener-hammerstein"
]
Sizes = Annotated[
    tuple[Annotated[int, Field(ge=1, le=limits.UNITS)], ...],
    Field(max_length=limits.LAYERS),
    BeforeValidator(lambda given: str(given).split(",") if isinstance(given, str | int) else given),
]
_OF_ALL = ("model", "order", "delays", "ridge", "time_limit", "seed")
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
    model: str = "lmssn"
    order: PositiveInt | None = None  # of a recurrent network, the units of its one layer; of NARX and NFIR, the lags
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

    units: Sizes = ()  # of each recurrent layer
    cell: Sizes = ()  # of hidden layers inside each simple cell
    head: Sizes = ()  # of dense layers before the output
    activation: Literal["tanh", "relu"] = "tanh"  # of simple cells and of the head
    initial_states: Literal["handed-over", "fixed", "trained"] = "handed-over"  # of the sequences
    sequence: Annotated[int, Field(ge=2, le=100_000)] | None = None  # scored samples in each
    burn_in: Annotated[int, Field(ge=0, le=100_000)] = 32  # samples before those
    batch: Annotated[int, Field(ge=1, le=4096)] | None = None
    steps: Annotated[int, Field(ge=1, le=10_000_000)] | None = None
    learning_rate: PositiveFloat | None = None

    hidden: Sizes = ()  # the units of each tanh layer in the equations and the encoder
    history: Annotated[int, Field(ge=1, le=limits.HISTORY)] | None = None  # past samples that the encoder reads
    start: Literal["linear", "random"] = "linear"
    innovation: bool = False
    continuous: bool = False
    lifted: Annotated[int, Field(ge=1, le=limits.UNITS)] | None = None  # states of a Koopman model
    degree: Annotated[int, Field(ge=2, le=limits.DEGREE)] | None = None
    refine: bool = True  # a NARX model on its output error

    def __post_init__(self) -> None:
        if self.model not in FAMILIES:
            raise ValueError(f"model must be one of {', '.join(FAMILIES)}")
        for field in fields(self):
            applies = field.name in _OF_ALL + FAMILIES[self.model].KINDS[self.model]
            if not applies and getattr(self, field.name) != field.default:
                raise ValueError(f"{field.name} does not apply to the model {self.model}")
        limits.check("order", self.order or 0, limits.ORDER if self.order_counts_states else limits.UNITS)
        if self.hard and self.partition == "lolimot":
            raise ValueError("hard switching needs the partition oblique or orthogonal")
        if self.order and self.units:
            raise ValueError("give order or units, not both")

    @property
    def order_counts_states(self) -> bool:
        """Of a linear model to start from."""
        return self.model not in ("rnn", "lstm", "gru", "narx", "nfir")

    @property
    def layer_units(self) -> tuple[int, ...]:
        return self.units or (self.order or 24,)

    def with_defaults(self, **defaults: Any) -> Any:
        """Fill in the options whose default depends on the family."""
        return replace(self, **{name: value for name, value in defaults.items() if getattr(self, name) is None})
