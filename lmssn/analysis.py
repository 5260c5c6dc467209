"""What a model does beyond one simulation. Every function takes a `Model` first, and physical units."""

from typing import Any

from lmssn.model import Model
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


def residual_correlations(model: Model, data: Any, *, lags: int = 100, **options: Any) -> residuals.Correlations:
    """Of the free-run error with itself and with each input. `options` are those of `Model.evaluate`."""
    comparison = model.compare(data, **options)
    return residuals.correlations(comparison.errors, comparison.inputs, lags)
