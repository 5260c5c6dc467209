"""Write a step down as the list of operations that the model file holds."""

from collections.abc import Mapping

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import InputError
from lmssn_train.families.imported import FIRST_CONSTANT, Imported, Operand, Operation
from lmssn_train.importing.graph import Node, TooLargeError, evaluate, numbers
from lmssn_train.importing.steps import Step
from lmssn_train.model.ranges import NO_BOUND

_SLACK = 24  # a value gets a bound if its worst case is this many times the largest that was seen ...
_HEADROOM = 3  # ... and the bound is this many times that
_SATURATING = ("sigmoid", "tanh", "exp", "clamp")


def listed(step: Step, span: int = 0, bounds: Mapping[Node, float] | None = None) -> Imported:
    """`step` is a copy, in which every node is needed. The states get no limits."""
    graph = step.graph
    nodes = _in_order(step)
    operands = [_shortened(node) for node in nodes]
    vectors = [*(each for own in operands for each in own), step.following, step.y]
    constants = dict.fromkeys(tuple(run.real) for each in vectors for run in _runs(step, each) if not run[0].imag)
    constant_numbers = {values: number for number, values in enumerate(constants, FIRST_CONSTANT)}
    sources = [node for node in graph.nodes[1:] if node.op == "source"]
    node_numbers = {node: number for number, node in enumerate(sources)}
    node_numbers |= {node: number for number, node in enumerate(nodes, FIRST_CONSTANT + len(constants))}
    matrices = {id(node.matrix): node.matrix for node in nodes if node.matrix is not None}
    matrix_numbers = {key: number for number, key in enumerate(matrices)}

    def pieces(vector: Array) -> Operand:
        found = []
        for run in _runs(step, vector):
            if run[0].imag:
                node = graph.nodes[graph.owners(run)[0]]
                start = int((run[0] - node.result[0]).imag)
                found.append((node_numbers[node], start, start + len(run)))
            else:
                found.append((constant_numbers[tuple(run.real)], 0, len(run)))
        return tuple(found)

    operations = [
        Operation(node.op, tuple(map(pieces, own)), matrix_numbers.get(id(node.matrix)), (bounds or {}).get(node))
        for node, own in zip(nodes, operands, strict=True)
        if node.op != "source"
    ]
    dynamics = Imported(
        n_inputs=len(step.u),
        constants=tuple(map(np.array, constants)),
        matrices=tuple(matrices.values()),
        operations=tuple(operations),
        following=pieces(step.following),
        output=pieces(step.y),
        limits=np.outer([-NO_BOUND, NO_BOUND], np.ones(len(step.x))),
        span=span,
    )
    try:
        dynamics.check_weights()
    except InputError as error:
        raise TooLargeError(str(error)) from error
    return dynamics


def _in_order(step: Step) -> list[Node]:
    """The C makes one loop of neighbours of one size, so an affine map moves down to those of its first reader."""
    nodes = step.graph.nodes
    places: dict[int, int] = {}  # of each node: the position that it should follow
    boundary = previous = 0
    for position, node in enumerate(nodes):
        if node.op != "affine":
            if len(node.result) != len(nodes[previous].result):
                boundary = previous
            previous = position
        for operand in node.operands:
            for owner in set(step.graph.owners(operand).tolist()):
                places.setdefault(owner, max(owner, boundary) if nodes[owner].op == "affine" else owner)

    def place(position: int) -> tuple[int, bool]:
        return places.get(position, position), nodes[position].op == "affine"

    return [nodes[position] for position in sorted(range(len(nodes)), key=place) if nodes[position].op != "source"]


def _shortened(node: Node) -> list[Array]:
    """The operands, where one that repeats a single value is that value alone."""
    if node.matrix is not None:
        return list(node.operands)
    short = [each[:1] if (each == each[0]).all() else each for each in node.operands]
    return short if max(map(len, short)) == len(node.result) else [node.operands[0], *short[1:]]


def _runs(step: Step, vector: Array) -> list[Array]:
    """Split it into stretches of constants, and of neighbouring elements of one node."""
    owners = step.graph.owners(vector)
    breaks = (np.diff(owners) != 0) | ((np.diff(vector.imag) != 1) & (owners[1:] != 0))
    return np.split(vector, 1 + np.flatnonzero(breaks))


def magnitudes(step: Step, u: Array, x: Array) -> Array:
    """The largest magnitude of each element of the graph, over some rows of inputs and states."""
    values = np.zeros((len(u), step.graph.size))
    values[:, numbers(step.u)] = u
    values[:, numbers(step.x)] = x
    for node in step.graph.nodes:
        if node.op != "source":
            operands = [np.where(each.imag, values[:, numbers(each)], each.real) for each in node.operands]
            values[:, numbers(node.result)] = evaluate(node.op, node.matrix, operands)
    return np.abs(values).max(axis=0)


def integer_bounds(step: Step, seen: Array) -> dict[Node, float]:
    """Integer code gives each value the format of its worst case, which after a few layers leaves it hardly any bits.

    So a value whose worst case is far above what was `seen` may saturate well beyond that.
    """
    graph = step.graph
    computed_with = np.zeros(graph.size, bool)
    for node in graph.nodes:
        if node.operands and node.op not in _SATURATING:
            computed_with[numbers(np.hstack(node.operands))] = True
    worst = 2 * seen
    bounds = {}
    for node in graph.nodes:
        if node.op == "source":
            continue
        own = numbers(node.result)
        worst[own] = _worst(node, [np.where(each.imag, worst[numbers(each)], abs(each.real)) for each in node.operands])
        largest = float(seen[own].max())
        if computed_with[own].any() and node.op not in _SATURATING and worst[own].max() > _SLACK * largest > 0:
            bounds[node] = _HEADROOM * largest
            worst[own] = worst[own].clip(max=bounds[node])
    return bounds


def _worst(node: Node, operands: list[Array]) -> Array | float:
    """The largest possible magnitude of a result, from those of its operands."""
    if node.op in ("sigmoid", "tanh", "exp"):
        return 1.0
    if node.op in ("clamp", "if_less"):
        return np.maximum(*operands[-2:])
    if node.op == "divide":
        return NO_BOUND
    return evaluate(
        "add" if node.op == "subtract" else node.op, None if node.matrix is None else abs(node.matrix), operands
    )
