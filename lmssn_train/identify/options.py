"""What a user can ask of an identification. All of it is optional."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Annotated, Literal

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

from lmssn_codegen.described import Help
from lmssn_train import limits
from lmssn_train.families import FAMILIES
from lmssn_train.families.local_models import Partition
from lmssn_train.identify.preparation import InstallationOptions

Structure = Literal[
    "miso", "miso-affine", "mimo", "mimo-affine", "wiener", "hammerstein", "hammerstein-wiener", "wiener-hammerstein"
]
Sizes = Annotated[
    tuple[Annotated[int, Field(ge=1, le=limits.UNITS)], ...],
    Field(max_length=limits.LAYERS),
    BeforeValidator(lambda given: str(given).split(",") if isinstance(given, str | int) else given),
]
Effort = Literal["quick", "normal", "thorough"]
Selection = Literal["auto", "validation", "cross-validation", "aicc", "bic"]
_OF_ALL = ("model", "order", "delays", "effort", "ridge", "time_limit", "seed", "enable", "analyser", "task")
_MODEL = "Model"
_LOCAL = "Local models (lmssn, linear, narx, nfir)"
_RECURRENT = "Recurrent networks (rnn, lstm, gru)"
_ADAM = "Training by Adam (recurrent networks, subnet, koopman)"
_STATE_SPACE = "State-space networks and polynomials (ssnn, subnet, koopman, pnlss)"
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
class FitOptions(InstallationOptions):
    model: Annotated[
        str, Help("lmssn, linear, rnn, lstm, gru, ssnn, subnet, koopman, pnlss, narx or nfir.", "KIND", _MODEL)
    ] = "lmssn"
    order: Annotated[
        PositiveInt | None,
        Help("The number of states, by default chosen from the data; or recurrent units, or lags.", "N", _MODEL),
    ] = None
    delays: Annotated[
        Mapping[str, Annotated[int, Field(ge=0, le=limits.DELAY)]] | None,
        Help("Dead times in samples, or 'none'. By default they are chosen.", "INPUT=N", _MODEL),
    ] = None
    effort: Annotated[Effort, Help("How long to work for a better and steadier model.", "LEVEL", _MODEL)] = "normal"
    ridge: Annotated[NonNegativeFloat, Help("A factor on the penalty that keeps weights small.", "X", _MODEL)] = 1.0
    time_limit: Annotated[
        PositiveFloat | None, Help("Return the best model so far after this many seconds.", "S", _MODEL)
    ] = None
    seed: Annotated[NonNegativeInt, Help("For random split directions and first weights.", "N", _MODEL)] = 0
    shooting: Annotated[
        Annotated[int, Field(ge=16)] | None, Help("The most samples that training simulates in one go.", "N", _MODEL)
    ] = None

    partition: Annotated[Partition, Help("How the space is divided among the local models.", "KIND", _LOCAL)] = (
        "oblique"
    )
    hard: Annotated[bool, Help("Switch between local models instead of blending them.", topic=_LOCAL)] = False
    structure: Annotated[Structure, Help("Which equations share a network, and what they read.", "NAME", _LOCAL)] = (
        "miso"
    )
    equations: Annotated[
        tuple[Equations, ...], Help("Prior knowledge of how each signal acts; in Python and TOML.", topic=_LOCAL)
    ] = ()
    optimiser: Annotated[
        Literal["levenberg-marquardt", "quasi-newton", "adam"], Help("What trains the weights.", "NAME", _LOCAL)
    ] = "levenberg-marquardt"
    loss: Annotated[Literal["squared", "absolute", "huber"], Help("The last two resist outliers.", "NAME", _LOCAL)] = (
        "squared"
    )
    l1: Annotated[NonNegativeFloat, Help("The weight of a penalty that sets weights to zero.", "X", _LOCAL)] = 0.0
    local_loss: Annotated[
        float, Field(ge=0, le=1), Help("From 0 to 1: how far each local model must fit on its own.", "X", _LOCAL)
    ] = 0.0
    selection: Annotated[Selection, Help("How the size is chosen.", "NAME", _LOCAL)] = "auto"
    max_parameters: Annotated[
        Annotated[int, Field(ge=1, le=limits.PARAMETERS)] | None, Help("The largest model to grow.", "N", _LOCAL)
    ] = None
    max_splits: Annotated[NonNegativeInt | None, Help("The most splits to add.", "N", _LOCAL)] = None
    refine: Annotated[bool, Help("Refine a narx model on the error of its free run.", topic=_LOCAL)] = True

    units: Annotated[Sizes, Help("The units of each recurrent layer.", "N,N", _RECURRENT)] = ()
    cell: Annotated[Sizes, Help("The units of hidden layers inside each cell of an rnn.", "N,N", _RECURRENT)] = ()
    head: Annotated[Sizes, Help("The units of dense layers before the output.", "N,N", _RECURRENT)] = ()
    activation: Annotated[Literal["tanh", "relu"], Help("In an rnn and in the head.", "NAME", _RECURRENT)] = "tanh"
    initial_states: Annotated[
        Literal["handed-over", "fixed", "trained"], Help("Where each training sequence starts.", "KIND", _RECURRENT)
    ] = "handed-over"
    burn_in: Annotated[
        int, Field(ge=0, le=100_000), Help("The unscored samples that begin a sequence.", "N", _RECURRENT)
    ] = 32

    sequence: Annotated[
        Annotated[int, Field(ge=2, le=100_000)] | None, Help("The scored samples in each sequence.", "N", _ADAM)
    ] = None
    batch: Annotated[Annotated[int, Field(ge=1, le=4096)] | None, Help("The sequences in each step.", "N", _ADAM)] = (
        None
    )
    steps: Annotated[Annotated[int, Field(ge=1, le=10_000_000)] | None, Help("The steps of Adam.", "N", _ADAM)] = None
    learning_rate: Annotated[PositiveFloat | None, Help("The highest rate of Adam.", "RATE", _ADAM)] = None

    hidden: Annotated[Sizes, Help("The units of each tanh layer.", "N,N", _STATE_SPACE)] = ()
    history: Annotated[
        Annotated[int, Field(ge=1, le=limits.HISTORY)] | None,
        Help("The past samples that an encoder reads.", "N", _STATE_SPACE),
    ] = None
    start: Annotated[
        Literal["linear", "random"], Help("The first weights of a model with an encoder.", "KIND", _STATE_SPACE)
    ] = "linear"
    innovation: Annotated[
        bool, Help("Give a subnet a noise model, which uses a real sensor while it is valid.", topic=_STATE_SPACE)
    ] = False
    continuous: Annotated[
        bool, Help("Give a subnet continuous time, so that it exports at any sample time.", topic=_STATE_SPACE)
    ] = False
    lifted: Annotated[
        Annotated[int, Field(ge=1, le=limits.UNITS)] | None, Help("The states of a koopman model.", "N", _STATE_SPACE)
    ] = None
    degree: Annotated[
        Annotated[int, Field(ge=2, le=limits.DEGREE)] | None,
        Help("The highest degree of a pnlss model.", "N", _STATE_SPACE),
    ] = None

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
