"""Which trials to run: small models of each family, then variants of the best, then the best few at full size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import zip_longest
from math import inf
from typing import Any

import numpy as np

from lmssn.budget.options import SearchOptions
from lmssn.budget.trial import Result, Size, Trial

Runner = Callable[[Iterable[Trial], float], list[Result]]  # until a share of the time for trials is over

_SPLITS = 4  # of local models, while screening
_STEPS = 1000  # of Adam, while screening
_VARIANTS = ({"structure": "mimo"}, {"partition": "orthogonal"}, {"structure": "miso-affine"}, {"partition": "lolimot"})
_FINALISTS = 8
_SEEDS = 4
_HOPELESS = 1.3  # a screened error this many times the best ends a candidate
_HARMLESS = 1.02  # an input may go if the error without it is within this factor
_SLACK = 1.15  # local models grow this far past the budget, since its use is only estimated
_SNUG = 0.98  # of the budget, once a model of that size has shown its cost
_MOST_PARAMETERS = 600
_MOST_UNITS = 32


class Plan:
    def __init__(self, options: SearchOptions, inputs: list[str]) -> None:
        self.options = options
        self.inputs = inputs

    def run(self, runner: Runner) -> None:
        screened = runner(self._first(), 0.22)
        local = [each for each in screened if each.trial.family == "lmssn"]
        if local:
            base = min(local, key=self._score)
            variants = runner(self._variants(base), 0.42)
            screened += variants + runner(self._combined(base, variants), 0.48)
        best = self._ranked(runner(self._finalists(screened), 0.87))[:2]
        snug = [self._snug(each) for each in best]
        runner((each.changed(seed=seed) for seed in range(1, _SEEDS) for each in snug), 0.96)  # growth is greedy

    def _score(self, result: Result) -> float:
        """The lowest error within the budget. Past it, an error counts for more, as the model would have to shrink."""
        return min((size.error * max(1, self.options.load(size)) ** 2 for size in result.sizes), default=inf)

    def _ranked(self, results: list[Result]) -> list[Result]:
        """Best first, and without those that are hopeless or the same model as an earlier one."""
        distinct = {self._score(each): each for each in reversed(results) if each.sizes}
        return [each for score, each in sorted(distinct.items()) if score <= _HOPELESS * min(distinct)]

    def _first(self) -> Iterator[Trial]:
        """The families take turns, so that a short search sees each."""
        orders = self.options.orders
        ladders: dict[str, list[dict[str, Any]]] = {
            "lmssn": [{"order": order, "max_splits": _SPLITS, "selection": "validation"} for order in orders],
            "gru": [{"units": units, "steps": _STEPS} for units in (4, 10)],
            "narx": [{"order": orders[0], "max_splits": _SPLITS}],
            "ssnn": [{"order": orders[0], "hidden": 4}],
            "lstm": [{"units": 4, "steps": _STEPS}],
            "pnlss": [{"order": orders[0], "degree": 2}],
        }
        if not find_spec("jax"):
            del ladders["gru"], ladders["lstm"]
        main, *others = (
            [Trial({"model": family, "effort": "quick", **options}) for options in ladder]
            for family, ladder in ladders.items()
            if family in self.options.families
        )
        return _in_turns(main, _in_turns(*others))

    def _variants(self, base: Result) -> Iterator[Trial]:
        """One change each, with about as many parameters as the base."""
        size = max((each.parameters for each in base.sizes if self.options.load(each) <= _SLACK), default=None)
        limit = {"max_splits": None, "max_parameters": int(size * _SLACK)} if size else {}
        same = base.trial.changed(delays=base.delays, **limit)
        yield from (same.changed(**variant) for variant in _VARIANTS[:2])
        yield from (_without(same, (name,)) for name in self.inputs if len(self.inputs) > 1)
        yield from (same.changed(**variant) for variant in _VARIANTS[2:])
        if base.delays:
            yield same.changed(delays={})

    def _combined(self, base: Result, variants: list[Result]) -> Iterator[Trial]:
        """The best form without the inputs that seem to be of no use: half of them, and all."""
        useful = sorted(
            (each for each in variants if self._score(each) < _HARMLESS * self._score(base)), key=self._score
        )
        idle = [name for each in useful for name in each.trial.without][: len(self.inputs) - 1]
        if not idle:
            return
        form = next((each for each in useful if not each.trial.without), useful[0]).trial
        for count in sorted({len(idle), (len(idle) + 1) // 2}):
            yield _without(form, tuple(name for name in self.inputs if name in idle[:count]))

    def _finalists(self, screened: list[Result]) -> list[Trial]:
        """Screening is a rough guide, so the best of each family and order comes before a second of any."""
        ranked = self._ranked(screened)
        kinds = [(each.trial.family, each.trial.options.get("order")) for each in ranked]
        turns = sorted(range(len(ranked)), key=lambda i: kinds[:i].count(kinds[i]) + i / 6)
        return [self._full_size(ranked[i]) for i in turns[:_FINALISTS]]

    def _full_size(self, result: Result) -> Trial:
        trial = replace(result.trial, screening=False).changed(effort=self.options.effort)
        load = self.options.load
        sizes = self._in_cheapest_format(result)
        if trial.family in ("lmssn", "narx"):
            return trial.changed(max_splits=None, max_parameters=self._room(sizes, _SLACK) if load(sizes[0]) else None)
        for knob, power in (("units", 0.6), ("hidden", 1.0)):
            if knob in trial.options:
                units = round(trial.options[knob] * (0.95 / max(load(sizes[-1]), 1e-9)) ** power)
                return trial.changed(steps=None, **{knob: min(max(units, 1), _MOST_UNITS)})
        return trial

    def _snug(self, result: Result) -> Trial:
        """A fit puts most work into its last size, so that one should be within the budget."""
        if "max_parameters" not in result.trial.options:
            return result.trial
        return result.trial.changed(max_parameters=self._room(self._in_cheapest_format(result), _SNUG))

    def _in_cheapest_format(self, result: Result) -> list[Size]:
        dtype = min(result.sizes, key=self.options.load).dtype
        return [size for size in result.sizes if size.dtype == dtype]

    def _room(self, sizes: list[Size], share: float) -> int:
        """The parameters at which growth takes that share of the budget."""
        last = sizes[-1]
        instructions_each = last.instructions / last.parameters
        bytes_each = 2.0 * np.dtype(last.dtype).itemsize
        if len(sizes) > 2:
            earlier = sizes[1]  # the first split also brings the code that all later ones use
            added = last.parameters - earlier.parameters
            instructions_each = max((last.instructions - earlier.instructions) / added, 0.1)
            bytes_each = max((last.flash - earlier.flash) / added, bytes_each / 2)
        further = min(
            (share * (self.options.max_instructions or inf) - last.instructions) / instructions_each,
            (share * (self.options.max_flash or inf) - last.flash) / bytes_each,
        )
        after_one_step = sizes[min(1, len(sizes) - 1)].parameters
        return int(min(max(last.parameters + further, after_one_step), _MOST_PARAMETERS))


def _in_turns(*queues: Iterable[Trial]) -> Iterator[Trial]:
    return (trial for turn in zip_longest(*queues) for trial in turn if trial is not None)


def _without(trial: Trial, names: tuple[str, ...]) -> Trial:
    delays = {name: delay for name, delay in trial.options["delays"].items() if name not in names}
    return replace(trial.changed(delays=delays), without=names)
