"""A member of a committee: one line of growth from a linear model."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from lmssn_train.data.section import Section
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.lmssn.growth import Growth
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer


class Member:
    def __init__(self, trainer: Trainer, linear: Lmssn, number: int, *, refined: bool) -> None:
        """Unless it is `refined`, growth starts from `linear` as it is."""
        guess = trainer.assess(trainer.starting_from_linear(linear))
        trained = trainer.assess(trainer.train(guess.estimate, guess, 10 if refined else 4, 1e-3))
        self.growth = Growth(trainer, trained, trained if refined else guess, [trainer.options.seed, number])
        self.sizes = self.growth.sizes

    @property
    def trainer(self) -> Trainer:
        return self.growth.trainer

    def after(self, rounds: int) -> Assessed:
        return self.sizes[min(rounds, len(self.sizes) - 1)]

    def score(self, size: Assessed) -> float:
        """Lower is better. Held-out samples are a noisy judge, so the training error has a say too.

        So have the errors with their drift, which may be the slow errors of the model itself.
        """
        criterion = self.trainer.options.selection
        if size.typical and criterion not in ("aicc", "bic"):
            whole = np.hypot(size.stage.training_error or 0, size.typical.whole)
            return float(np.sqrt(whole * np.hypot(size.error, size.held_out_error) / 2))
        count = self.trainer.objective.measurements / size.noise.memory  # correlated residuals count for less
        parameters = size.model.n_parameters
        if criterion == "bic":
            charge = parameters * np.log(count + 1) / count / 2
        else:
            charge = parameters / max(count - parameters - 1, 1e-9)
        return size.error * float(np.exp(min(charge, 50)))

    def retrained(self, size: Assessed, change: Callable[[Section], Section], iterations: int) -> Assessed:
        """One of its sizes, after some training on changed records."""
        trainer = self.trainer.on(self.trainer.data.changed(change))
        return trainer.assess(trainer.train(replace(size.estimate, damping=1e-3), size, iterations))
