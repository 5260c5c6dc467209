"""What a user can ask of a search."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, with_config

from lmssn_codegen.described import Help
from lmssn_codegen.export.options import Dtype
from lmssn_train import limits
from lmssn_train.identify.options import Effort

Searched = Literal["lmssn", "narx", "gru", "lstm", "ssnn", "pnlss"]
Core = Literal["cortex-m4f", "cortex-m0plus", "rv32", "ppc"]
Order = Annotated[int, Field(ge=1, le=limits.ORDER)]
_DTYPES: tuple[Dtype, ...] = ("int16", "float32", "int32")
_BUDGET = "Budget"
_TRIALS = "Trials"
_SOME = Field(min_length=1)
_LISTED = BeforeValidator(
    lambda given: str(given).replace(" ", "").split(",") if isinstance(given, str | int) else given
)


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    target: Annotated[Core, Help("The core that the budget holds for.", "TARGET", _BUDGET)] = "cortex-m4f"
    cc: Annotated[
        str | None, Help("The C compiler that it holds for, with options if need be.", "COMMAND", _BUDGET)
    ] = None
    max_instructions: Annotated[PositiveInt | None, Help("The most instructions in the worst step.", "N", _BUDGET)] = (
        None
    )
    max_flash: Annotated[PositiveInt | None, Help("The most flash.", "BYTES", _BUDGET)] = None
    name: Annotated[str, Help("The prefix of the export's files and symbols.", "NAME")] = "model"
    families: Annotated[tuple[Searched, ...], _LISTED, _SOME, Help("The families to try.", "A,B", _TRIALS)] = get_args(
        Searched
    )
    orders: Annotated[tuple[Order, ...], _LISTED, _SOME, Help("The orders to try.", "N,N", _TRIALS)] = (2, 3, 1, 4, 6)
    dtypes: Annotated[tuple[Dtype, ...], _LISTED, _SOME, Help("The number formats to try.", "A,B", _TRIALS)] = _DTYPES
    effort: Annotated[Effort, Help("Of the fits at full size; screening is always quick.", "LEVEL", _TRIALS)] = "normal"
    time_limit: Annotated[PositiveFloat | None, Help("Finish within this many seconds.", "S", _TRIALS)] = None
    workers: Annotated[PositiveInt | None, Help("Trials at a time. By default one for each core.", "N", _TRIALS)] = None

    def load(self, cost: Any) -> float:
        """The share of the budget that some `instructions` and `flash` take; 0 if there is no budget."""
        pairs = (cost.instructions, self.max_instructions), (cost.flash, self.max_flash)
        return max((used / limit for used, limit in pairs if limit), default=0.0)
