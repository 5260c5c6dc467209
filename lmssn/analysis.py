"""What a model does beyond one simulation. Every function takes a `Model` first, and physical units."""

from dataclasses import KW_ONLY, dataclass
from typing import Annotated

from pydantic import PositiveInt

from lmssn.arguments import Data, verb
from lmssn.model import Model, ModelArgument, as_model
from lmssn.run_options import RunOptions
from lmssn_codegen.described import Help
from lmssn_train.analysis import residuals
from lmssn_train.analysis.lyapunov import lyapunov
from lmssn_train.analysis.operating import equilibrium, linearise, local_dynamics, static_curve
from lmssn_train.analysis.settling import Settling, scan, typical_levels

__all__ = [
    "equilibrium",
    "linearise",
    "local_dynamics",
    "lyapunov",
    "residual_correlations",
    "settling",
    "static_curve",
]


def settling(model: Model, levels: int = 32, starts: int = 4) -> Settling:
    """Hold the inputs at levels across the trained region, from several states each, and count what happens."""
    return scan(model.stage, typical_levels(model, levels), starts)


@dataclass(frozen=True)
class CorrelationArguments(RunOptions):
    model: ModelArgument
    data: Data
    _: KW_ONLY
    lags: Annotated[PositiveInt, Help("The longest lag, in samples.")] = 100


@verb(CorrelationArguments)
def residual_correlations(asked: CorrelationArguments) -> residuals.Correlations:
    """Of the free-run error with itself and with each input."""
    comparison = as_model(asked.model).compare(asked.data, **asked.given_of(RunOptions))
    return residuals.correlations(comparison.errors, comparison.inputs, asked.lags)
