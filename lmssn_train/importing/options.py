"""What a user can say about a network that its file does not."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, NamedTuple

from pydantic import PositiveInt

from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_train import limits


class Scaler(NamedTuple):
    mean: float
    std: float


@dataclass(frozen=True, kw_only=True)
class ImportOptions:
    scale: Annotated[
        Mapping[str, Scaler],
        Help("Scaling outside the graph, which takes or gives (value - MEAN) / STD.", "SIGNAL=MEAN:STD"),
    ] = field(default_factory=dict)
    window: Annotated[
        PositiveInt | None,
        Help("Reset the network for each window of N samples, where the file leaves the length open.", "N"),
    ] = None
    stream: Annotated[bool, Help("Never reset the network, although the file fixes a length.")] = False

    def __post_init__(self) -> None:
        if self.window and self.stream:
            raise InputError("give either --window or --stream")
        limits.check("samples in the window", self.window or 0, limits.HISTORY)
        if flat := [name for name, (_, std) in self.scale.items() if not std > 0]:
            raise InputError(f"--scale {flat[0]}: the standard deviation must be positive")
