"""From outputs as they were recorded to what a model's own outputs are compared with."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.model.installation import Analyser


def aligned_outputs(
    outputs: Array, enabled: Array, names: Sequence[str], analysers: Mapping[str, Analyser], dt: float | None
) -> Array:
    """Recorded outputs, each beside the inputs that it comes from, and missing where the model is not enabled."""
    aligned = np.where(enabled[:, None], outputs, np.nan)
    for name, analyser in analysers.items():
        assert dt is not None
        column = aligned[:, names.index(name)]
        column[:] = np.where(enabled, analyser.ahead(column, dt), np.nan)
    return aligned


def behind_lags(section: Section, names: Sequence[str], analysers: Mapping[str, Analyser], dt: float | None) -> Section:
    """A section of aligned outputs, changed so that its errors are those between recording and model's reading.

    Its outputs are what the lags turn into the recording, and its errors pass through the lags.
    """
    if dt is None or not any(analyser.time_constant for analyser in analysers.values()):
        return section
    each = [analysers.get(name, Analyser(0, 0)) for name in names]
    recorded = np.where(section.weights > 0, section.outputs, np.nan)
    true = [analyser.without_lag(column, dt) for analyser, column in zip(each, recorded.T, strict=True)]
    return replace(section, outputs=np.column_stack(true), lag=np.array([analyser.pole(dt) for analyser in each]))
