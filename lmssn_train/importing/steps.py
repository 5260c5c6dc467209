"""One step of a network as a graph, and the ways to run it over a window of samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.importing.graph import Graph, Node, Term, numbers

Emit = Callable[[Graph, Node, Array, list[Array]], Array]  # some rows of a node's result, from operands in a new graph


def emit_plainly(target: Graph, node: Node, rows: Array, operands: list[Array]) -> Array:
    assert node.op != "source"
    return target.apply(node.op, *operands) if node.matrix is None else target.affine(node.matrix[rows], operands[0])


@dataclass(frozen=True, eq=False)
class Recipe:
    """How some elements of a graph follow from others."""

    graph: Graph
    arguments: Array
    results: Array

    @cached_property
    def work(self) -> list[tuple[Node, Array]]:
        """The nodes to compute, each with the rows that are needed of it."""
        given = np.zeros(self.graph.size, bool)
        given[numbers(self.arguments)] = True
        computed = self.graph.needed(self.results, given) & ~given
        chosen = ((node, computed[numbers(node.result)]) for node in self.graph.nodes)
        return [(node, rows) for node, rows in chosen if rows.any()]

    def __call__(self, target: Graph, arguments: Array, emit: Emit = emit_plainly) -> Array:
        """Compute the results in another graph."""
        copies = np.zeros(self.graph.size, complex)
        copies[numbers(self.arguments)] = arguments

        def copied(tensor: Array) -> Array:
            return np.where(tensor.imag, copies[numbers(tensor)], tensor)

        for node, rows in self.work:
            operands = [copied(each) for each in operands_of(node, rows)]
            copies[numbers(node.result[rows])] = emit(target, node, rows, operands)
        return copied(self.results)


def operands_of(node: Node, rows: Array) -> list[Array]:
    return [each[rows] if node.matrix is None else each for each in node.operands]


@dataclass(frozen=True, eq=False)
class Step:
    """following, y = graph(u, x)"""

    graph: Graph
    u: Array
    x: Array
    initial: Array  # of x
    following: Array
    y: Array

    @cached_property
    def recipe(self) -> Recipe:
        return Recipe(self.graph, np.append(self.u, self.x), np.append(self.following, self.y))

    def run(self, target: Graph, u: Array, x: Array, emit: Emit = emit_plainly) -> list[Array]:
        """The next state and the outputs, in another graph."""
        return np.split(self.recipe(target, np.append(u, x), emit), [len(self.x)])

    def copy(self, emit: Emit = emit_plainly) -> "Step":
        """Without what no result needs."""
        graph, u, x = begin(len(self.u), len(self.x))
        return Step(graph, u, x, self.initial, *self.run(graph, u, x, emit))


@dataclass(frozen=True)
class Scaling:
    """value * gain + offset, for each of some signals"""

    gain: Array
    offset: Array

    def __call__(self, values: Array) -> Array:
        return values * self.gain + self.offset

    def then(self, other: "Scaling") -> "Scaling":
        return Scaling(self.gain * other.gain, other(self.offset))

    @property
    def inverse(self) -> "Scaling":
        return Scaling(1 / self.gain, -self.offset / self.gain)

    def record(self, graph: Graph, samples: Array) -> Array:
        """Scale whole samples that follow each other in a vector."""
        term = Term(graph, samples)
        if (self.gain != 1).any():
            term = term * np.resize(self.gain, len(samples))
        if self.offset.any():
            term = term + np.resize(self.offset, len(samples))
        return term.array


def begin(n_inputs: int, order: int) -> tuple[Graph, Array, Array]:
    graph = Graph()
    return graph, graph.source(np.zeros(n_inputs)), graph.source(np.zeros(order))


def scaled(step: Step, before: Scaling, after: Scaling) -> Step:
    graph, u, x = begin(len(step.u), len(step.x))
    following, y = step.run(graph, before.record(graph, u), x)
    return Step(graph, u, x, step.initial, following, after.record(graph, y))


def older(age: Term, most: int) -> Array:
    """The next value of a state that counts the steps, up to some number."""
    return (age + 1.0).apply("clamp", 0.0, most).array


def from_age(age: Term, least: int | Array, then: Array, before: Array) -> Array:
    return age.if_less(least - 0.5, before, then).array


def restarted(step: Step, span: int) -> Step:
    """Run a step anew over the last `span` samples, or over all while there are fewer.

    The state is the past samples, oldest first, and their number.
    """
    graph, u, x = begin(len(step.u), (span - 1) * len(step.u) + 1)
    age = Term(graph, x[-1:])
    window = np.append(x[:-1], u).reshape(span, -1)
    state = step.initial
    for back, sample in zip(range(span - 1, 0, -1), window, strict=False):
        state = from_age(age, back, step.run(graph, sample, state)[0], step.initial)
    y = step.run(graph, u, state)[1]
    return Step(graph, u, x, np.zeros(len(x)), np.append(window[1:], older(age, span - 1)), y)


def sliding(whole: Step, span: int, n_rows: int) -> Step:
    """Run a function of a whole window, whose last `n_rows` samples each have a result, over the last `span` samples.

    While there are fewer, the present sample fills the rest of the window. The state is as for `restarted`.
    """
    n_inputs = len(whole.u) // span
    graph, u, x = begin(n_inputs, (span - 1) * n_inputs + 1)
    age = Term(graph, x[-1:])
    past = from_age(age, np.arange(1, span).repeat(n_inputs), x[:-1], np.tile(u, span - 1))
    window = np.append(past, u)
    y, *later = whole.run(graph, window, x[:0])[1].reshape(n_rows, -1)
    for position, row in enumerate(later, span - len(later)):
        y = from_age(age, position, row, y)
    kept = from_age(age, span - 1, window[n_inputs:], past)
    return Step(graph, u, x, np.zeros(len(x)), np.append(kept, older(age, span - 1)), y)
