"""Which size to keep, and when growing further is no use."""

from collections.abc import Sequence

import numpy as np

from lmssn_train.local_models.trainer import Assessed

_VICINITY = 1.005  # the smallest model within this factor of the lowest error is as good
_PATIENCE, _PATIENCE_WHILE_LEARNING = 4, 8


def score(size: Assessed, criterion: str, measurements: int) -> float:
    """An error to expect on new data. An information criterion counts correlated residuals as fewer samples."""
    stage = size.stage
    if stage.validation_error is not None:
        return stage.validation_error
    count, parameters = measurements / size.noise.memory, stage.dynamics.n_parameters
    if criterion == "bic":
        return stage.training_error * float(np.exp(min(parameters * np.log(count + 1) / count / 2, 50)))
    return stage.training_error * float(np.exp(min(parameters / max(count - parameters - 1, 1e-9), 50)))


def chosen(scores: Sequence[float]) -> int:
    return int(np.argmax(np.array(scores) <= _VICINITY * min(scores)))


def has_levelled_off(sizes: Sequence[Assessed], scores: Sequence[float]) -> bool:
    """Validation error is not monotone, so growth goes on past a plateau, and longer while training error falls."""
    since = len(scores) - 1 - chosen(scores)
    if since < _PATIENCE:
        return False
    learning = sizes[-1].stage.training_error < 0.96 * sizes[-1 - _PATIENCE].stage.training_error
    return since >= _PATIENCE_WHILE_LEARNING or not learning
