"""From a network that is unrolled over some samples back to one step with a state.

A node has a successor if another does the same one sample later. The step is what the last sample computes. An earlier
value that it reads becomes a state if its node has a successor, which is then its next value. It is a guess that the
pattern goes on, and the proof tests it.
"""

from collections import defaultdict

import numpy as np
from scipy.optimize import least_squares

from lmssn_codegen.arrays import Array
from lmssn_train.importing.graph import Graph, Node, Term, numbers
from lmssn_train.importing.steps import Recipe, Step, begin, from_age, older
from lmssn_train.importing.unrolling import Unrolled


class Pattern:
    """How a graph repeats. The arrays have an entry for each of its elements."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.following = np.zeros(graph.size, complex)  # the same one sample later; 0 if there is none
        self.initial = np.full(graph.size, np.nan)  # the constant that is read in its place before it first exists
        self.born = graph.times(np.arange(graph.size) * 1j)  # the time at which it first exists
        self._successors: list[list[int]] = []

        alike = defaultdict(list)  # by kind, time and the node of the latest operand
        for position, node in enumerate(graph.nodes):
            alike[_kind(node), node.time, self._latest(node)].append(position)
        for node in graph.nodes:
            anchors = self._successors[self._latest(node)] if node.operands else [0]
            candidates = [each for anchor in anchors for each in alike[_kind(node), node.time + 1, anchor] if node.time]
            self._successors.append([each for each in candidates if self._continues(node, graph.nodes[each])])
            if self._successors[-1]:
                self._link(node, graph.nodes[self._successors[-1][0]])
        for node in sorted(graph.nodes, key=lambda node: node.time):
            own = numbers(node.result)
            later = numbers(self.following[own])
            if later.any():
                self.born[later] = self.born[own]
                self.initial[later] = np.where(np.isnan(self.initial[own]), self.initial[later], self.initial[own])

    def _latest(self, node: Node) -> int:
        """The position of the node that computes its first operand of the present sample; 0 for an input."""
        read = np.hstack([*node.operands, 0j])
        return int(self.graph.owners(read)[self.graph.times(read).argmax()])

    def _continues(self, node: Node, later: Node) -> bool:
        graph = self.graph
        for old, new in zip(node.operands, later.operands, strict=True):
            was_constant = old.imag == 0
            is_constant = new.imag == 0
            is_start = was_constant & ~is_constant & (graph.times(new) < later.time)
            if (old != new)[was_constant & ~is_start].any() or (is_constant & ~was_constant).any():
                return False
            # An exporter simplifies what the first sample computes from a state of zeros, so that proves nothing.
            compared = ~was_constant & ((graph.times(old) > 1) | (node.time == 1) | (graph.times(new) != 2))
            old, new = old[compared], new[compared]
            pairs = zip(graph.owners(old).tolist(), graph.owners(new).tolist(), (new - old).imag.tolist(), strict=True)
            for before, after, distance in set(pairs):
                shift = (graph.nodes[after].result[0] - graph.nodes[before].result[0]).imag
                if after not in self._successors[before] or distance != shift:
                    return False
        return True

    def _link(self, node: Node, later: Node) -> None:
        self.following[numbers(node.result)] = later.result
        for old, new in zip(node.operands, later.operands, strict=True):
            is_start = (old.imag == 0) & (new.imag != 0)
            self.initial[numbers(new[is_start])] = old[is_start].real

    def odd_node(self, results: Array) -> Node | None:
        """The first node behind some results that has no like one sample earlier or later."""
        needed = self.graph.needed(results)
        matched = self.following != 0
        matched[numbers(self.following)] = True
        odd = needed & ~matched
        return next((node for node in self.graph.nodes if node.time > 1 and odd[numbers(node.result)].any()), None)


def _kind(node: Node) -> object:
    return node.op, id(node.matrix), len(node.result)


def rolled(network: Unrolled) -> Step:
    """The step that gives the last row of results."""
    pattern = Pattern(network.graph)
    y = network.rows[-1]
    states = _states(pattern, y)
    elements = states * 1j
    recipe = Recipe(network.graph, np.append(network.samples[-1], elements), np.append(pattern.following[states], y))

    # Behind a convolution without padding, a recurrent layer starts some samples late.
    waits = np.where(np.isnan(pattern.initial[states]), 0, pattern.born[states] - 1)
    initial = _initial_state(pattern, recipe, states)
    graph, u, x = begin(network.samples.shape[1], len(states) + bool(waits.any()))
    following, y = np.split(recipe(graph, np.append(u, x[: len(states)])), [len(states)])
    if waits.any():
        age = Term(graph, x[-1:])
        late = waits > 0
        following[late] = from_age(age, waits[late], following[late], initial[late])
        following = np.append(following, older(age, waits.max()))
        initial = np.append(initial, 0)
    return Step(graph, u, x, initial, following, y)


def _initial_state(pattern: Pattern, recipe: Recipe, states: Array) -> Array:
    """A graph may hold only what follows from it, such as U h(0) + b. It is then solved for."""
    initial = np.nan_to_num(pattern.initial[states])
    now = pattern.graph.times(recipe.arguments).max()
    earlier = [numbers(node.result[rows]) for node, rows in recipe.work if node.time < now]
    derived = np.concatenate([np.empty(0, int), *earlier])
    derived = derived[~np.isnan(pattern.initial[derived])]
    derive = Recipe(pattern.graph, states * 1j, derived * 1j)
    unknown = np.isnan(pattern.initial[states])
    scratch = Graph()  # stays empty, as all operands are constants

    def residuals(values: Array) -> Array:
        initial[unknown] = values
        return derive(scratch, initial).real - pattern.initial[derived]

    if unknown.any() and np.abs(residuals(initial[unknown])).max(initial=0) > 1e-7:
        initial[unknown] = least_squares(residuals, initial[unknown], gtol=1e-14, max_nfev=20).x
    return initial


def _states(pattern: Pattern, y: Array) -> Array:
    """The numbers of the earlier elements that the outputs need, now or in later steps."""
    storable = pattern.following != 0
    states = np.zeros(len(storable), bool)
    while True:
        found = pattern.graph.needed(np.append(y, pattern.following[states]), storable) & storable & ~states
        if not found.any():
            break
        chain = np.flatnonzero(found)
        while len(chain):  # a delay line, up to the present
            states[chain] = True
            chain = numbers(pattern.following[chain])
            chain = chain[storable[chain] & ~states[chain]]
    # The oldest first, as a convolution reads them, and a cell's output before its memory, as a trained cell has them.
    chosen = np.flatnonzero(states)
    return chosen[np.lexsort([-pattern.graph.owners(chosen * 1j), pattern.graph.times(chosen * 1j)])]
