"""What a user can ask of a search."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, ConfigDict, Field, PositiveFloat, PositiveInt, with_config

from lmssn_codegen.export.options import Dtype
from lmssn_train import limits

Searched = Literal["lmssn", "narx", "gru", "lstm", "ssnn", "pnlss"]
_LISTED = BeforeValidator(
    lambda given: str(given).replace(" ", "").split(",") if isinstance(given, str | int) else given
)


@with_config(ConfigDict(extra="forbid", allow_inf_nan=False))
@dataclass(frozen=True, kw_only=True)
class SearchOptions:
    target: Literal["cortex-m4f", "cortex-m0plus", "rv32", "ppc"] = "cortex-m4f"
    max_instructions: PositiveInt | None = None  # in the worst step
    max_flash: PositiveInt | None = None  # bytes
    time_limit: PositiveFloat | None = None  # seconds
    families: Annotated[tuple[Searched, ...], _LISTED, Field(min_length=1)] = get_args(Searched)
    orders: Annotated[tuple[Annotated[int, Field(ge=1, le=limits.ORDER)], ...], _LISTED, Field(min_length=1)] = (
        2,
        3,
        1,
        4,
        6,
    )
    dtypes: Annotated[tuple[Dtype, ...], _LISTED, Field(min_length=1)] = ("int16", "float32", "int32")
    workers: PositiveInt | None = None  # trials at a time
    cc: str | None = None
    name: str = "model"

    def load(self, cost: Any) -> float:
        """The share of the budget that some `instructions` and `flash` take; 0 if there is no budget."""
        pairs = (cost.instructions, self.max_instructions), (cost.flash, self.max_flash)
        return max((used / limit for used, limit in pairs if limit), default=0.0)
