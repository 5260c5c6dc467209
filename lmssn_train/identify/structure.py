"""From a named structure and the user's prior knowledge to the networks of a model."""

from collections.abc import Sequence

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.local_models import Network
from lmssn_train.identify.options import Equations, FitOptions

_KINDS = ("nonlinear", "quasi_linear", "linear", "constant", "splitting_only")


def skeleton(options: FitOptions, order: int, inputs: Sequence[str], outputs: Sequence[str]) -> Lmssn:
    """The linear model of that structure, with all weights zero."""
    states = [f"x{i + 1}" for i in range(order)]
    signals = _Names([*states, *inputs], {"states": range(order), "inputs": range(order, order + len(inputs))})
    results = _Names([*states, *outputs], {"states": range(order), "outputs": range(order, order + len(outputs))})
    groups = [(results.find(spec.computes), _roles(spec, signals)) for spec in options.equations]
    stated = [equation for equations, _ in groups for equation in equations]
    if len(set(stated)) < len(stated) or not all(equations for equations, _ in groups):
        raise InputError("each entry of equations must compute something, and no two the same")
    for equations, roles in _preset(options.structure, order, len(inputs), len(outputs)):
        if remaining := tuple(equation for equation in equations if equation not in stated):
            groups.append((remaining, roles))
    width = order + len(inputs) + 1
    networks = (
        Network(equations, np.zeros((1, len(equations), width)), tuple(splitting), tuple(local), tuple(shared))
        for equations, (splitting, local, shared) in sorted(groups, key=lambda group: group[0])
    )
    return Lmssn(tuple(networks), np.outer([-1e6, 1e6], np.ones(order)), options.partition)


def lowest_order(options: FitOptions) -> int:
    """That the structure and the user's equations can do with."""
    named = (name for each in options.equations for names in vars(each).values() for name in names or ())
    states = [int(name[1:]) for name in named if name[:1] == "x" and name[1:].isdecimal()]
    least = 2 if options.structure == "wiener-hammerstein" else 1
    return min(max([least, *states]), limits.ORDER)


Roles = tuple[Sequence[int], Sequence[int], Sequence[int]]  # splitting, local, shared


def _preset(name: str, order: int, n_inputs: int, n_outputs: int) -> list[tuple[Sequence[int], Roles]]:
    x, u, y = range(order), range(order, order + n_inputs), range(order, order + n_outputs)
    z = range(order + n_inputs)
    free: Roles = (z, z, ())
    affine: Roles = ((), z, ())
    first, second = x[: order // 2], x[order // 2 :]
    if name == "wiener-hammerstein" and order < 2:
        raise InputError("the structure wiener-hammerstein needs an order of at least 2")
    presets: dict[str, tuple[list[tuple[Sequence[int], Roles]], Roles]] = {
        "miso": ([([i], free) for i in x], free),
        "miso-affine": ([([i], free) for i in x], affine),
        "mimo": ([(x, free)], free),
        "mimo-affine": ([(x, free)], affine),
        "wiener": ([(x, affine)], (x, x, ())),
        "hammerstein": ([(x, (u, u, x))], ((), x, ())),
        "hammerstein-wiener": ([(x, (u, u, x))], (x, x, ())),
        "wiener-hammerstein": ([(first, ((), [*first, *u], ())), (second, (first, first, second))], ((), second, ())),
    }
    state_groups, output_roles = presets[name]
    return [*state_groups, *(([i], output_roles) for i in y)]


class _Names:
    def __init__(self, names: list[str], collections: dict[str, range]) -> None:
        self.names, self.collections = names, collections

    def find(self, wanted: Sequence[str]) -> tuple[int, ...]:
        found: set[int] = set()
        for name in wanted:
            if self.names.count(name) > 1:
                raise InputError(f"equations: {name!r} is both a state and a signal; rename the signal")
            if name not in self.names and name not in self.collections:
                raise InputError(f"equations: {name!r} is not one of {', '.join([*self.names, *self.collections])}")
            found.update([self.names.index(name)] if name in self.names else self.collections[name])
        return tuple(sorted(found))


def _roles(spec: Equations, signals: _Names) -> Roles:
    kinds = dict.fromkeys(range(len(signals.names)), "nonlinear" if spec.nonlinear is None else "constant")
    listed = [(i, kind) for kind in _KINDS for i in signals.find(getattr(spec, kind) or ())]
    if len(dict(listed)) < len(listed):
        raise InputError(f"equations: a signal of {', '.join(spec.computes)} is listed under two kinds")
    kinds.update(listed)

    def of(*wanted: str) -> list[int]:
        return [i for i, kind in kinds.items() if kind in wanted]

    return of("nonlinear", "splitting_only"), of("nonlinear", "quasi_linear"), of("linear")
