"""Which trials to run: small models of each family, then variants of the best, then the best few at full size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from importlib.util import find_spec
from itertools import chain, zip_longest
from math import inf

import numpy as np

from lmssn.budget.options import SearchOptions
from lmssn.budget.trial import Result, Size, Trial

Runner = Callable[[Iterable[Trial], float], list[Result]]  # until a share of the time limit

_SPLITS, _STEPS = 4, 1000  # while screening: of local models, and of Adam
_VARIANTS = ({"structure": "mimo"}, {"partition": "orthogonal"}, {"structure": "miso-affine"}, {"partition": "lolimot"})
_FINALISTS, _SEEDS = 8, 4
_HOPELESS = 1.3  # a screened error this many times the best ends a candidate
_HARMLESS = 1.02  # an input may go if the error without it is within this factor
_SLACK = 1.15  # local models grow this far past the budget, since its use is only estimated
_MOST_PARAMETERS, _MOST_UNITS = 600, 32


class Plan:
    def __init__(self, options: SearchOptions, inputs: list[str]) -> None:
        self.options, self.inputs = options, inputs

    def run(self, runner: Runner) -> None:
        screened = runner(self._first(), 0.22)
        if base := min((each for each in screened if each.trial.family == "lmssn"), key=self._score, default=None):
            screened += (variants := runner(self._variants(base), 0.42))
            screened += runner(self._combined(base, variants), 0.48)
        best = self._ranked(runner(self._finalists(screened), 0.85))[:2]
        runner((each.trial.changed(seed=seed) for seed in range(1, _SEEDS) for each in best), 0.93)  # growth is greedy

    def _score(self, result: Result) -> float:
        """The lowest error within the budget. Past it, an error counts for more, as the model would have to shrink."""
        return min((size.error * max(1, self.options.load(size)) ** 2 for size in result.sizes), default=inf)

    def _ranked(self, results: list[Result]) -> list[Result]:
        """Best first, and without those that are hopeless or the same model as an earlier one."""
        distinct = {self._score(each): each for each in reversed(results) if each.sizes}
        return [each for score, each in sorted(distinct.items()) if score <= _HOPELESS * min(distinct)]

    def _first(self) -> Iterator[Trial]:
        """The families take turns, so that a short search sees each."""
        orders, neural = self.options.orders, bool(find_spec("jax"))
        ladders = {
            "lmssn": [{"order": order, "max_splits": _SPLITS} for order in orders],
            "gru": [{"units": units, "steps": _STEPS} for units in (4, 10)] * neural,
            "narx": [{"order": order, "max_splits": _SPLITS} for order in orders[:1]],
            "ssnn": [{"order": order, "hidden": 4} for order in orders[:1]],
            "lstm": [{"units": 4, "steps": _STEPS}] * neural,
            "pnlss": [{"order": order, "degree": 2} for order in orders[:1]],
        }
        families = self.options.families
        rungs = ([Trial({"model": name, **each}) for each in ladders[name]] for name in ladders if name in families)
        local, *others = rungs
        return filter(None, chain(*zip_longest(local, filter(None, chain(*zip_longest(*others))))))

    def _variants(self, base: Result) -> Iterator[Trial]:
        """One change each, with about as many parameters as the base."""
        size = max((each.parameters for each in base.sizes if self.options.load(each) <= _SLACK), default=None)
        limit = {"max_splits": None, "max_parameters": int(size * _SLACK)} if size else {}
        same = base.trial.changed(delays=base.delays, **limit)
        yield from (same.changed(**variant) for variant in _VARIANTS[:2])
        yield from (_without(same, (name,)) for name in self.inputs if len(self.inputs) > 1)
        yield from (same.changed(**variant) for variant in _VARIANTS[2:])
        yield from [same.changed(delays={})] * bool(base.delays)

    def _combined(self, base: Result, variants: list[Result]) -> Iterator[Trial]:
        """The best form without the inputs that seem to be of no use: half of them, and all."""
        useful = sorted(
            (each for each in variants if self._score(each) < _HARMLESS * self._score(base)), key=self._score
        )
        idle = [name for each in useful for name in each.trial.without][: len(self.inputs) - 1]
        for best in useful[:1]:
            form = next((each for each in useful if not each.trial.without), best).trial
            for count in sorted({len(idle), (len(idle) + 1) // 2} - {0}):
                yield _without(form, tuple(name for name in self.inputs if name in idle[:count]))

    def _finalists(self, screened: list[Result]) -> list[Trial]:
        """Screening is a rough guide, so the best of each family and order comes before a second of any."""
        ranked = self._ranked(screened)
        kinds = [(each.trial.family, each.trial.options.get("order")) for each in ranked]
        turns = sorted(range(len(ranked)), key=lambda i: kinds[:i].count(kinds[i]) + i / 6)
        return [self._full_size(ranked[i]) for i in turns[:_FINALISTS]]

    def _full_size(self, result: Result) -> Trial:
        trial, load = replace(result.trial, screening=False), self.options.load
        dtype = min(result.sizes, key=load).dtype
        sizes = [size for size in result.sizes if size.dtype == dtype]
        if trial.family in ("lmssn", "narx"):
            return trial.changed(max_splits=None, max_parameters=self._room(sizes) if load(sizes[0]) else None)
        for knob, power in (("units", 0.6), ("hidden", 1.0)):
            if knob in trial.options:
                units = round(trial.options[knob] * (0.95 / max(load(sizes[-1]), 1e-9)) ** power)
                return trial.changed(steps=None, **{knob: min(max(units, 1), _MOST_UNITS)})
        return trial

    def _room(self, sizes: list[Size]) -> int:
        """The parameters at which a line of growth passes the budget. Flash holds them, and code that hardly grows."""
        first, last, options = sizes[0], sizes[-1], self.options
        instructions = (last.instructions - first.instructions) / max(1, last.parameters - first.parameters)
        further = min(
            (_SLACK * (options.max_instructions or inf) - last.instructions)
            / (instructions or last.instructions / last.parameters),
            (_SLACK * (options.max_flash or inf) - last.flash) / (2 * np.dtype(last.dtype).itemsize),
        )
        return int(min(max(last.parameters + further, sizes[:2][-1].parameters), _MOST_PARAMETERS))


def _without(trial: Trial, names: tuple[str, ...]) -> Trial:
    delays = {name: delay for name, delay in trial.options["delays"].items() if name not in names}
    return replace(trial.changed(delays=delays), without=names)
