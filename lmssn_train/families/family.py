"""What every model family has. The families themselves are registered in `families`."""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value

Innovation = Callable[[Value], Value]  # from the outputs to their error against a sensor; 0 where that is invalid


class Family:
    """The dynamics x(k+1), y(k) = step(x(k), u(k)) in standardised units, where x(k) is first saturated to `limits`.

    A family is a frozen dataclass, whose fields are what the model file holds.
    """

    KINDS: ClassVar[Mapping[str, tuple[str, ...]]]  # its names for `--model`, each with the options that apply

    if TYPE_CHECKING:  # each family has these, as fields or as properties

        @property
        def limits(self) -> Array: ...
        @property
        def n_inputs(self) -> int: ...
        @property
        def n_outputs(self) -> int: ...
        @property
        def n_parameters(self) -> int: ...
        @property
        def kind(self) -> str: ...

    @property
    def order(self) -> int:
        return self.limits.shape[1]

    @property
    def window(self) -> int:
        """The past samples that its encoder reads; 0 if it has none."""
        return 0

    @property
    def predicts(self) -> bool:
        """Whether it has a noise model, and with it a `predict`."""
        return False

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        """Return x(k+1) and y(k) of a free run."""
        raise NotImplementedError

    def predict(self, builder: Builder, x: Value, u: Value, innovation: Innovation) -> tuple[Value, Value]:
        """`step`, with the next state corrected by a measurement of y(k)."""
        raise NotImplementedError

    def initialise(self, builder: Builder, past: Value) -> Value:
        """Return x(k) from the `window` inputs before it, followed by as many outputs. Each has its oldest first."""
        raise NotImplementedError

    def check_weights(self) -> None:
        """Raise ValueError for what only a damaged file has."""

    def describe(self, outputs: Sequence[str]) -> str:
        """Its structure in one line."""
        raise NotImplementedError
