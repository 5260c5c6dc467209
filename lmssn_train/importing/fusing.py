"""Give a step the form of a trained network, which costs less than what exporters write.

They write W x + U h + b as four nodes and each gate by itself, and scalers and batch normalisation as further nodes.
Linear operations are merged into affine maps wherever that leaves no more to compute.
"""

from collections import defaultdict
from dataclasses import dataclass
from itertools import permutations

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.importing.graph import Graph, Node, Term, numbers
from lmssn_train.importing.steps import Step, emit_plainly, operands_of

_WIDEST = 2048  # of an element-wise operation that is worth writing as a matrix


@dataclass(frozen=True)
class _Map:
    """weights @ sources + offsets"""

    weights: Array
    sources: Array  # distinct elements of a graph, in its order
    offsets: Array
    is_dense: bool  # if not, it stands for element-wise operations

    @classmethod
    def of(cls, weights: Array, operand: Array, offsets: Array, *, is_dense: bool) -> "_Map":
        """Constants in the operand move to the offsets."""
        varying = operand.imag != 0
        _, first, columns = np.unique(numbers(operand[varying]), return_index=True, return_inverse=True)
        merged = np.zeros((len(first), len(weights)))
        np.add.at(merged, columns, weights.T[varying])
        return cls(merged.T, operand[varying][first], offsets + weights[:, ~varying] @ operand[~varying].real, is_dense)

    @property
    def row_cost(self) -> int:
        return len(self.sources) if self.is_dense else 1


def fused(step: Step) -> Step:
    readers = np.zeros(step.graph.size, int)
    readers[numbers(step.recipe.results)] += 1
    for node, rows in step.recipe.work:
        readers[numbers(np.hstack(operands_of(node, rows)))] += 1
    shared: set[int] = set()  # the new elements that more than one node reads

    def emit(target: Graph, node: Node, rows: Array, operands: list[Array]) -> Array:
        linear = _as_map(node.op, None if node.matrix is None else node.matrix[rows], operands)
        while linear and (merged := _merged(target, linear, shared)):
            linear = merged
        if linear and linear.is_dense and len(linear.sources):
            result = target.affine(np.column_stack([linear.weights, linear.offsets]), linear.sources)
        elif node.op == "add" and (gated := _increment(target, *operands) or _increment(target, *operands[::-1])):
            result = gated.array
        else:
            result = emit_plainly(target, node, rows, operands)
        shared.update(numbers(result[readers[numbers(node.result[rows])] > 1]).tolist())
        return result

    return _with_joint_gates(step.copy(emit).copy()).copy()


def _with_joint_gates(step: Step) -> Step:
    """Sigmoids of affine maps that read the same vector become one sigmoid of one map."""
    graph = step.graph
    gates = defaultdict(list)  # by what they read: each node with the rows of its map
    read = (owner for node in graph.nodes for each in node.operands for owner in graph.owners(each).tolist())
    for node in (graph.nodes[owner] for owner in dict.fromkeys(read)):  # in the order of their use
        if node.op == "sigmoid":
            sums = _producer(graph, node.operands[0])
            if sums.matrix is not None:
                rows = sums.matrix[numbers(node.operands[0] - sums.result[0])]
                gates[sums.operands[0].tobytes()].append((node, rows))
    places = {}
    for group in gates.values():
        joint = np.vstack([rows for _, rows in group])
        start = 0
        for node, rows in group:
            places[node] = joint, slice(start, start + len(rows))
            start += len(rows)

    def emit(target: Graph, node: Node, rows: Array, operands: list[Array]) -> Array:
        if node not in places:
            return emit_plainly(target, node, rows, operands)
        joint, own = places[node]
        sums = _producer(target, operands[0])
        return target.apply("sigmoid", target.affine(joint, sums.operands[0]))[own]

    return step.copy(emit)


def _increment(graph: Graph, first: Array, second: Array) -> Term | None:
    """gate * state + second as the state plus an increment, so that integer code does not round its memory away."""
    for keep, state in permutations(_operands(graph, first, "multiply"), 2):
        if not state.imag.all() or _producer(graph, state).op != "source":
            continue
        old = Term(graph, state)
        complement = _operands(graph, keep, "subtract")
        gate = complement[1] if complement and (complement[0] == 1).all() else keep
        if _producer(graph, gate).op not in ("sigmoid", "clamp"):
            continue
        rest = 1.0 - Term(graph, keep) if gate is keep else Term(graph, gate)
        for share, new in permutations(_operands(graph, second, "multiply"), 2):
            if np.array_equal(share, rest.array):
                return old + rest * (Term(graph, new) - old)
        return old + (Term(graph, second) - rest * old)
    return None


def _producer(graph: Graph, vector: Array) -> Node:
    return graph.nodes[graph.owners(vector)[0]]


def _operands(graph: Graph, vector: Array, op: str) -> tuple[Array, ...]:
    """Of the node that computes just this vector by this operation; none if there is no such node."""
    node = _producer(graph, vector)
    return node.operands if node.op == op and np.array_equal(node.result, vector) else ()


def _as_map(op: str, matrix: Array | None, operands: list[Array]) -> _Map | None:
    if matrix is not None:
        return _Map.of(matrix[:, :-1], operands[0], matrix[:, -1], is_dense=True)
    if op not in ("add", "subtract", "multiply") or len(operands[0]) > _WIDEST:
        return None
    a, b = operands
    zeros = np.zeros(len(a))
    if op != "multiply":
        signs = [1, 1 if op == "add" else -1]
        return _Map.of(np.kron(signs, np.eye(len(a))), np.append(a, b), zeros, is_dense=False)
    if a.imag.any() and b.imag.any():
        return None
    signal, gains = (a, b) if a.imag.any() else (b, a)
    return _Map.of(np.diag(gains.real), signal, zeros, is_dense=False)


def _merged(graph: Graph, outer: _Map, shared: set[int]) -> _Map | None:
    """With all the linear nodes that it reads put into it, or else with one of them; None if neither gains."""
    owners = graph.owners(outer.sources)
    inner = {}
    for owner in np.unique(owners):
        node = graph.nodes[owner]
        rows = numbers(outer.sources[owners == owner] - node.result[0])
        if linear := _as_map(node.op, None if node.matrix is None else node.matrix[rows], operands_of(node, rows)):
            inner[owner] = linear

    for chosen in [list(inner), *([owner] for owner in inner if len(inner) > 1)]:
        if not chosen or not (outer.is_dense or any(inner[owner].is_dense for owner in chosen)):
            continue
        kept = ~np.isin(owners, chosen)
        weights, sources, offsets = [outer.weights[:, kept]], [outer.sources[kept]], outer.offsets
        spared = 0  # the cost of the rows that nothing else reads
        for owner in chosen:
            read = outer.weights[:, owners == owner]
            weights.append(read @ inner[owner].weights)
            sources.append(inner[owner].sources)
            offsets = offsets + read @ inner[owner].offsets
            spared += inner[owner].row_cost * len(set(numbers(outer.sources[owners == owner]).tolist()) - shared)
        merged = _Map.of(np.hstack(weights), np.hstack(sources), offsets, is_dense=True)
        if len(offsets) * (merged.row_cost - outer.row_cost) < max(spared, 1):
            return merged
    return None
