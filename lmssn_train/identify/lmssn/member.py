"""A member of the committee: one line of growth from a linear model, with a score for each of its sizes."""

from functools import cached_property

import numpy as np

from lmssn_train.analysis.settling import is_sound
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer

VICINITY = 1.005  # the smallest model within this factor of the lowest error is as good
_PATIENCE = 3  # rounds
_SOUNDNESS_PRICE = 2  # the factor in error that passing the settling scan may cost


class Member:
    def __init__(self, trainer: Trainer, linear: Lmssn, fold: int | None, number: int, *, refined: bool) -> None:
        """The trainer's data lacks the `fold`. Unless it is `refined`, growth starts from `linear` as it is."""
        self.trainer = trainer
        self.fold = fold
        guess = trainer.assess(trainer.starting_from(linear, np.zeros(linear.order), 0.3))
        trained = trainer.assess(trainer.train(guess.estimate, guess, 10 if refined else 4, 1e-3))
        self._growth = Growth(trainer, trained, trained if refined else guess, [trainer.options.seed, number])
        self.sizes = self._growth.sizes

    def grow(self, rounds: float = np.inf) -> None:
        """The held-out error is not monotone, so growth goes on past a plateau."""
        while len(self.sizes) <= rounds and len(self.sizes) - self._ranked()[0] <= _PATIENCE:
            if not self._growth.split():
                break

    @property
    def scores(self) -> list[float]:
        """The error to expect of each size on new data."""
        return [*map(self._score, self.sizes)]

    @property
    def promise(self) -> float:
        """Lower is better. Early on, the training error says as much about where a line will end as its score."""
        return float(np.sqrt(self.sizes[-1].error * min(self.scores)))

    @cached_property
    def chosen(self) -> Assessed:
        """Once it is grown: the best size that passes the settling scan.

        If those that fail are far better, the data itself oscillates or integrates, and the best of them is taken.
        """
        scores, ranked = self.scores, self._ranked()
        inputs = self.trainer.data.some_inputs()
        close = (self.sizes[i] for i in ranked if scores[i] <= _SOUNDNESS_PRICE * min(scores))
        return next((size for size in close if is_sound(size.stage, inputs)), self.sizes[ranked[0]])

    @property
    def overall_error(self) -> float:
        """Of the chosen size, on its training and held-out samples together. Members of any fold compare by it."""
        size = self.chosen
        return float(
            np.sqrt(np.average([size.error**2, (size.stage.validation_error or size.error) ** 2], weights=[4, 1]))
        )

    def _ranked(self) -> list[int]:
        """The numbers of the sizes, best first."""
        scores = np.array(self.scores)
        return np.argsort(np.maximum(scores, VICINITY * scores.min()), kind="stable").tolist()

    def _score(self, size: Assessed) -> float:
        """An information criterion counts correlated residuals as fewer samples."""
        criterion = self.trainer.options.selection
        if size.stage.validation_error is not None and criterion not in ("aicc", "bic"):
            return size.stage.validation_error
        count = self.trainer.objective.measurements / size.noise.memory
        parameters = size.model.n_parameters
        if criterion == "bic":
            charge = parameters * np.log(count + 1) / count / 2
        else:
            charge = parameters / max(count - parameters - 1, 1e-9)
        return size.error * float(np.exp(min(charge, 50)))
