"""One line of growth, with a score for each of its sizes."""

from dataclasses import replace

import numpy as np

from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.trainer import Assessed

VICINITY = 1.005  # the smallest model within this factor of the lowest error is as good
_PATIENCE, _PATIENCE_WHILE_LEARNING = 4, 10


class Line:
    """Under cross-validation, `folds` grow in step with it and score it."""

    def __init__(
        self, label: str, delays: tuple[int, ...], criterion: str, growth: Growth, folds: list[Growth]
    ) -> None:
        self.label, self.delays, self.trainer = label, delays, growth.trainer
        self._criterion, self._growths = criterion, [growth, *folds]
        self.sizes: list[Assessed] = []
        self.scores: list[float] = []  # the error to expect on new data
        self._record()

    def split(self) -> bool:
        """False if the limits leave no room for another split."""
        grown = all(growth.split() for growth in self._growths)
        if grown:
            self._record()
        return grown

    def _record(self) -> None:
        size, *folds = (growth.sizes[-1] for growth in self._growths)
        if folds:
            error = float(np.sqrt(np.mean([self._score(fold) ** 2 for fold in folds])))
            size = replace(size, stage=replace(size.stage, validation_error=error))
        self.sizes, self.scores = [*self.sizes, size], [*self.scores, self._score(size)]

    def _score(self, size: Assessed) -> float:
        """An information criterion counts correlated residuals as fewer samples."""
        stage = size.stage
        if stage.validation_error is not None:
            return stage.validation_error
        count, parameters = self.trainer.objective.measurements / size.noise.memory, stage.dynamics.n_parameters
        bic = self._criterion == "bic"
        charge = parameters * np.log(count + 1) / count / 2 if bic else parameters / max(count - parameters - 1, 1e-9)
        return size.error * float(np.exp(min(charge, 50)))

    @property
    def chosen(self) -> int:
        return int(np.argmax(np.array(self.scores) <= VICINITY * min(self.scores)))

    @property
    def promise(self) -> float:
        """Lower is better. Early on, the training error says as much about where a line will end as its score."""
        return float(np.sqrt(self.sizes[-1].error * min(self.scores)))

    @property
    def has_levelled_off(self) -> bool:
        """Validation error is not monotone, so growth goes on past a plateau.

        It goes on for longer while the training error falls and the score stays near its best.
        """
        since = len(self.scores) - 1 - self.chosen
        if since < _PATIENCE:
            return False
        learning = self.sizes[-1].error < 0.97 * self.sizes[-1 - _PATIENCE].error
        overfitting = np.median(self.scores[-_PATIENCE:]) > 1.08 * min(self.scores)
        return since >= _PATIENCE_WHILE_LEARNING or not learning or bool(overfitting)
