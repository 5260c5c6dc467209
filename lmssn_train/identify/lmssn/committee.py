"""Models of one form that grow in step, each from another start and without another fold.

Every choice is made on the scores of all members together. So none is picked for its luck on its own fold, and the
errors on those folds stay a fair test.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.analysis.settling import is_sound
from lmssn_train.data.error_filter import Disturbance
from lmssn_train.data.section import Section
from lmssn_train.identify.disturbances import with_disturbance
from lmssn_train.identify.job import Delays
from lmssn_train.identify.lmssn.member import Member
from lmssn_train.identify.lmssn.trainer import Assessed

VICINITY = 1.005  # the smallest model within this factor of the lowest error is as good
_PATIENCE, _LONE_PATIENCE = 3, 6  # rounds; the score of a single member is far noisier
_SOUNDNESS_PRICE = 2  # the factor in error that passing the settling scan may cost
_GAIN, _LEAST_GAIN = 0.03, 0.002  # that a larger form must bring: of the error that is not white noise, and of all


@dataclass(frozen=True)
class Form:
    order: int
    delays: Delays
    unused: tuple[int, ...] = ()  # inputs that have no effect
    integrator: bool = False  # the first state adds up, and acts on no other


@dataclass(frozen=True)
class Committee:
    form: Form
    members: Sequence[Member]

    def grow(self, rounds: float, report: Callable[[float], None]) -> None:
        """The score is not monotone, so growth goes on past a plateau. `report` hears the score after each round."""
        workers = self.members[0].trainer.workers
        while self.rounds < rounds and not self._has_levelled_off():
            if not any(workers.side_by_side(lambda member: member.growth.split(), self.members)):
                break
            report(self.score)

    def allow_for(self, disturbance: Disturbance | None) -> None:
        for member in self.members:
            member.growth.move_to(member.trainer.on(with_disturbance(member.trainer.data, disturbance)))

    @property
    def rounds(self) -> int:
        return max(len(member.sizes) for member in self.members) - 1

    @property
    def score(self) -> float:
        return float(self._scores().min())

    @property
    def persistence(self) -> float:
        """The share of the squared errors that is not white noise."""
        return float(np.mean([size.noise.persistence for size in self.best_sizes()]))

    def is_beaten_by(self, larger: "Committee") -> bool:
        """By enough to pay for a state or a dead time. Under white noise, small gains are real ones."""
        return larger.score < self._worthwhile() * self.score

    def merged(self, rivals: "Committee") -> "Committee":
        """Each seat goes to the start that has learnt more. A time limit may have left this one with fewer seats."""
        pairs = zip(self.members, rivals.members, strict=False)
        winners = [min(pair, key=lambda member: member.sizes[-1].error) for pair in pairs]
        return Committee(self.form, [*winners, *rivals.members[len(winners) :]])

    def best_sizes(self) -> list[Assessed]:
        rounds = self._ranked()[0]
        return [member.after(rounds) for member in self.members]

    def sound_sizes(self) -> list[Assessed]:
        """For each member, the best size that passes the settling scan and has not gone astray.

        If those that fail are far better, the data itself oscillates or integrates, and the best of them is taken.
        """
        ranked = self._ranked()

        def sound_size(member: Member) -> Assessed:
            inputs, limit = member.trainer.data.some_inputs(), _SOUNDNESS_PRICE * min(map(member.score, member.sizes))
            sizes = [size for size in map(member.after, ranked) if member.score(size) <= limit]
            return next((size for size in sizes if is_sound(size.stage, inputs)), sizes[0])

        return [sound_size(member) for member in self.members]

    def errors_after(self, change: Callable[[Section], Section], iterations: int) -> Array:
        """The typical errors in training and on held-out data, after some training on changed records."""

        def errors(pair: tuple[Member, Assessed]) -> tuple[float, float]:
            size = pair[0].retrained(pair[1], change, iterations)
            return size.error, size.held_out_error

        pairs = [*zip(self.members, self.best_sizes(), strict=True)]
        return _typical(self.members[0].trainer.workers.side_by_side(errors, pairs))

    def _worthwhile(self) -> float:
        return 1 - _LEAST_GAIN - _GAIN * self.persistence

    def _has_levelled_off(self) -> bool:
        patience = _PATIENCE if len(self.members) > 1 else _LONE_PATIENCE
        earlier = self._scores()[:-patience]
        return len(earlier) > 0 and self.score > self._worthwhile() * earlier.min()

    def _scores(self) -> Array:
        """After each round."""
        return _typical([[each.score(each.after(i)) for i in range(self.rounds + 1)] for each in self.members])

    def _ranked(self) -> list[int]:
        """The numbers of rounds, best first."""
        scores = self._scores()
        return np.argsort(np.maximum(scores, VICINITY * scores.min()), kind="stable").tolist()


def _typical(errors: Sequence[Sequence[float]]) -> Array:
    """The geometric mean over the members."""
    return np.exp(np.log(np.array(errors) + 1e-9).mean(axis=0))
