"""Grow an LMSSN one split at a time."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.identify.lmssn import penalty
from lmssn_train.identify.lmssn.candidates import Candidate, propose
from lmssn_train.identify.lmssn.screening import predicted_gains
from lmssn_train.identify.lmssn.trainer import Assessed, Trainer
from lmssn_train.optimise.estimate import Estimate
from lmssn_train.running.lmssn import Simulator

_SCREENED_COLUMNS = 1500  # beyond that many, a random choice of the candidates is screened
_TRIED, _TRIAL_ITERATIONS = 2, 3
_ITERATIONS, _TOLERANCE = 10, 1e-3
_SETBACK = 1.1  # a split that leaves the validation error above this multiple of its best gives way to the next
_ECU_SIZE, _SPLITS_AT_LEAST = 350, 10  # the default limit on parameters, and the splits that it always allows


class Growth:
    """One line of growth. `sizes` holds the model after each split."""

    def __init__(self, trainer: Trainer, first: Assessed, start: Assessed, seed: Sequence[int]) -> None:
        """`first` is the smallest size, and `start` the model that is split."""
        self.trainer, self.current = trainer, start
        self.sizes = [self._deployable(first)]
        self._random = np.random.default_rng(seed)
        model = start.model
        roomy = model.n_parameters + 2 * _SPLITS_AT_LEAST * model.width
        self._most_parameters = trainer.options.max_parameters or max(_ECU_SIZE, roomy)
        inputs = [record.inputs for record in trainer.data.records]
        self._input_range = np.min([u.min(axis=0) for u in inputs], 0), np.max([u.max(axis=0) for u in inputs], 0)

    @property
    def splits(self) -> int:
        return len(self.sizes) - 1

    def split(self) -> bool:
        """Add the most promising split, if the limits leave room for one."""
        trainer, before, options = self.trainer, self.current, self.trainer.options
        if options.model == "linear" or self.splits == options.max_splits or before.error < 1e-6:
            return False
        extent = np.hstack([before.stage.state_range, self._input_range])
        trials = self._try(self._shortlist(extent), extent)
        if not trials:
            return False
        best = min(size.stage.validation_error or np.inf for size in self.sizes)
        outcomes = []
        for trial in trials:
            outcomes.append(trainer.assess(trainer.train(trial, before, _ITERATIONS, _TOLERANCE)))
            if (outcomes[-1].stage.validation_error or 0) < _SETBACK * best:
                break
        self.current = min(outcomes, key=lambda outcome: outcome.stage.validation_error or 0)
        self.sizes.append(self._deployable(self.current))
        return True

    def _shortlist(self, extent: Array) -> list[Candidate]:
        """The best candidate of each of the most promising local models."""
        trainer, before = self.trainer, self.current
        room = self._most_parameters - before.model.n_parameters
        candidates = [
            each for each in propose(trainer.objective, before.estimate, extent, self._random) if each.cost <= room
        ]
        if not candidates:
            return []
        count = max(_TRIED, _SCREENED_COLUMNS // max(len(each.rows) * len(each.columns) for each in candidates))
        candidates = [candidates[i] for i in self._random.permutation(len(candidates))[:count]]
        prior = penalty.prior(trainer.objective, before.estimate, before.noise, trainer.options)
        pull = trainer.options.ridge * before.noise.weight * penalty.LOCAL_PRECISION / 2
        gains = predicted_gains(trainer.objective, before.estimate, prior, pull, candidates)
        ranked = [candidates[i] for i in np.argsort(-gains / [each.cost for each in candidates], kind="stable")]
        firsts = {(each.network, each.local_model): each for each in reversed(ranked)}.values()
        return sorted(ranked, key=lambda each: each not in firsts)[:_TRIED]

    def _try(self, candidates: list[Candidate], extent: Array) -> list[Estimate[Simulator]]:
        """Train each briefly, and rank them by gain per parameter."""
        before, estimate = self.current, self.current.estimate
        cost = self.trainer.train(estimate, before, 0).cost
        damping = float(np.clip(estimate.damping, 1e-7, 1e-4))
        ranked = []
        for candidate in candidates:
            start = Estimate(Simulator(candidate.applied(before.model, extent)), estimate.initial_states, damping)
            trial = self.trainer.train(start, before, _TRIAL_ITERATIONS)
            ranked.append(((trial.cost - cost) / candidate.cost, trial))
        return [trial for loss, trial in sorted(ranked, key=lambda pair: pair[0]) if np.isfinite(loss)]

    def _deployable(self, soft: Assessed) -> Assessed:
        """Splits are placed by their gradient, which a hard switch does not have; so hardening comes last."""
        if not self.trainer.options.hard:
            return soft
        hard = replace(soft.estimate, model=Simulator(replace(soft.model, hard=True)), damping=1e-4)
        return self.trainer.assess(self.trainer.train(hard, soft, 2 * _ITERATIONS, _TOLERANCE))
