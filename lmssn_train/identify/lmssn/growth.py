"""Grow an LMSSN in rounds. A round adds one split while the model is small, and several later."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.identify.lmssn import penalty
from lmssn_train.identify.lmssn.candidates import Candidate, propose
from lmssn_train.identify.lmssn.screening import predicted_gains
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer
from lmssn_train.optimise.estimate import Estimate
from lmssn_train.running.lmssn import Simulator

_SCREENED_COLUMNS = 700  # beyond that many, a random choice of the candidates is screened
_PACE = 4  # a round adds one more split for each so many that the model has
_TRIED, _TRIAL_ITERATIONS = 3, 3
_ITERATIONS, _TOLERANCE = 8, 2e-3
_ECU_SIZE, _SPLITS_AT_LEAST = 420, 10  # the default limit on parameters, and the splits that it always allows


class Growth:
    """One line of growth. `sizes` holds the model after each round."""

    def __init__(
        self, trainer: Trainer, first: Assessed, start: Assessed, seed: Sequence[int], inherited: int = 0
    ) -> None:
        """`first` is the smallest size, and `start` the model that is split. `inherited` of its splits count."""
        self.trainer = trainer
        self.current = start
        self.sizes = [self._deployable(first)]
        self._uncounted = start.model.n_splits - inherited
        self._random = np.random.default_rng(seed)
        inputs = [record.inputs for record in trainer.data.records]
        self._input_range = np.min([u.min(axis=0) for u in inputs], 0), np.max([u.max(axis=0) for u in inputs], 0)

    @property
    def splits(self) -> int:
        return self.current.model.n_splits - self._uncounted

    def split(self) -> bool:
        """Add the most promising splits, if the limits leave room for one."""
        trainer, before, options = self.trainer, self.current, self.trainer.options
        count = 1 + before.model.n_splits // _PACE
        if options.max_splits is not None:
            count = min(count, options.max_splits - self.splits)
        if options.model == "linear" or count < 1 or before.error < 1e-6:
            return False
        extent = np.hstack([before.stage.state_range, self._input_range])
        ranked = self._ranked(extent)
        if not ranked:
            return False
        damping = float(np.clip(before.estimate.damping, 1e-7, 1e-4))
        choices = [ranked] if count > 1 else [[candidate] for candidate in ranked[:_TRIED]]
        models = [self._with_splits(choice, count, extent) for choice in choices]
        starts = [Estimate(Simulator(model), before.estimate.initial_states, damping) for model in models]
        if len(starts) > 1:  # the first splits decide the most, and cost the least
            starts = [trainer.train(start, before, _TRIAL_ITERATIONS) for start in starts]
        start = min(starts, key=lambda estimate: estimate.cost)
        trained = trainer.train(start, before, _ITERATIONS, _TOLERANCE)
        if not np.isfinite(trained.cost):
            return False
        self.current = trainer.assess(trained)
        self.sizes.append(self._deployable(self.current))
        return True

    def move_to(self, trainer: Trainer) -> None:
        """Go on with the same records under another disturbance, by which all sizes are judged anew."""
        self.trainer = trainer
        self.current = trainer.assess(self.current.estimate)
        self.sizes[:] = [trainer.assess(size.estimate) for size in self.sizes]

    def _room(self, model: Lmssn) -> int:
        """For further parameters."""
        linear = (model.order + model.n_outputs) * model.width
        roomy = linear + 2 * _SPLITS_AT_LEAST * model.n_outputs * model.width
        return (self.trainer.options.max_parameters or max(_ECU_SIZE, roomy)) - model.n_parameters

    def _ranked(self, extent: Array) -> list[Candidate]:
        """By the gain per parameter that is predicted for them; the best of each local model comes first."""
        trainer, before = self.trainer, self.current
        room = self._room(before.model)
        proposed = propose(trainer.objective, before.estimate, extent, self._random)
        candidates = [each for each in proposed if each.cost <= room]
        if not candidates:
            return []
        count = max(2, _SCREENED_COLUMNS // max(len(each.rows) * len(each.columns) for each in candidates))
        candidates = [candidates[i] for i in self._random.permutation(len(candidates))[:count]]
        prior = penalty.prior(trainer.objective, before.estimate, before.noise, before.stiffness, trainer.options)
        equations = before.estimate.model.wiring.equation[[each.rows[0] for each in candidates]]
        pulls = trainer.options.ridge * before.noise.weight * penalty.LOCAL_PRECISION / 2 * before.stiffness[equations]
        gains = predicted_gains(trainer.objective, before.estimate, prior, pulls, candidates)
        ranked = [candidates[i] for i in np.argsort(-gains / [each.cost for each in candidates], kind="stable")]
        firsts = {(each.network, each.local_model): each for each in reversed(ranked)}.values()
        return sorted(ranked, key=lambda each: each not in firsts)

    def _with_splits(self, ranked: Sequence[Candidate], count: int, extent: Array) -> Lmssn:
        """No local model is split twice in one round."""
        model, divided = self.current.model, set[tuple[int, int]]()
        for candidate in ranked:
            place = candidate.network, candidate.local_model
            if len(divided) < count and place not in divided and candidate.cost <= self._room(model):
                model = candidate.applied(model, extent)
                divided.add(place)
        return model

    def _deployable(self, soft: Assessed) -> Assessed:
        """Splits are placed by their gradient, which a hard switch does not have; so hardening comes last."""
        if not self.trainer.options.hard:
            return soft
        hard = replace(soft.estimate, model=Simulator(replace(soft.model, hard=True)), damping=1e-4)
        return self.trainer.assess(self.trainer.train(hard, soft, 2 * _ITERATIONS, _TOLERANCE))
