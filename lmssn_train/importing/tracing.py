"""Run an ONNX graph node by node on tensors that record what is done to them. Loops are unrolled on the way."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

from lmssn_train.importing.cells import USUAL_ACTIVATIONS
from lmssn_train.importing.graph import Graph, RefusedError, Term, check_size, elements
from lmssn_train.importing.operators import OPERATORS

Tensor = Any  # an array, which is complex if it comes from the input; a list of them; or None for an omitted one
Scope = MutableMapping[str, Tensor]

# These only move elements. The numbers are those of the inputs that hold the elements; None stands for all.
MOVING: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(("Concat", "SequenceConstruct"), None),
    **dict.fromkeys(("Expand", "Flatten", "Gather", "GatherElements", "GatherND", "Identity", "Reshape"), (0,)),
    **dict.fromkeys(("ReverseSequence", "Slice", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"), (0,)),
    **dict.fromkeys(("ConcatFromSequence", "SequenceAt", "SequenceLength", "Shape", "Size", "SplitToSequence"), (0,)),
    **dict.fromkeys(("Pad", "ScatterElements", "ScatterND"), (0, 2)),
    "SequenceInsert": (0, 1),
    "Where": (1, 2),
}
_MOST_NODES_RUN = 500_000


class NodeError(RefusedError):
    """A refusal that names its node."""


class WrongAxisError(RefusedError):
    """Time must lie along another axis of the input."""


class Tracer:
    def __init__(self, model: ModelProto) -> None:
        self.model = model
        self.graph = Graph()
        self.follows_time: bool | None = None  # whether the first recurrent layer or convolution ran along the samples
        self._opsets = {each.domain: each.version for each in model.opset_import}
        self._evaluators: dict[bytes, ReferenceEvaluator] = {}
        self._nodes_run = 0

    def run(self, inputs: Mapping[str, Tensor], outputs: Iterable[str]) -> Scope:
        """The tensors that these outputs need, by name."""
        scope = _initialisers(self.model.graph) | dict(inputs)
        self._run(needed_nodes(self.model.graph, outputs), scope)
        return scope

    def _run(self, nodes: Iterable[NodeProto], scope: Scope) -> None:
        for node in nodes:
            self.graph.origin = label(node)
            try:
                self._count()
                with np.errstate(all="ignore"):
                    results = self._results(node, [scope[name] if name else None for name in node.input], scope)
            except (NodeError, WrongAxisError, MemoryError):
                raise
            except KeyError as error:
                raise NodeError(f"{label(node)}: it needs {error}, which nothing supported gives") from error
            except Exception as error:  # tensors that do not fit together give errors of all kinds
                raise NodeError(f"{label(node)}: {first_line(error)}") from error
            scope.update(zip(node.output, results, strict=False))

    def _count(self) -> None:
        self._nodes_run += 1
        if self._nodes_run > _MOST_NODES_RUN:
            raise RefusedError(f"the graph runs more than {_MOST_NODES_RUN:,} nodes")

    def _results(self, node: NodeProto, inputs: list[Tensor], scope: Scope) -> list[Tensor]:
        op = node.op_type
        attributes = {each.name: _decoded(helper.get_attribute_value(each)) for each in node.attribute}
        if node.domain not in ("", "ai.onnx"):
            raise RefusedError(f"operators of the domain {node.domain} are not supported")
        if op.startswith("Random") or op in ("Bernoulli", "Multinomial"):
            raise RefusedError("its result is random")
        if op == "If":
            return self._call(attributes["then_branch" if _is_true(inputs[0]) else "else_branch"], [], scope)
        if op == "Loop":
            return self._loop(attributes["body"], inputs, scope)
        if op == "Scan":
            return self._scan(attributes, inputs, scope)
        if op == "CastLike":
            return [inputs[0] if any(map(_is_signal, inputs)) else inputs[0].astype(inputs[1].dtype)]

        signals = {i for i, each in enumerate(inputs) if _is_signal(each)}
        if not signals and op not in USUAL_ACTIVATIONS:
            return self._evaluated(node, inputs)
        if op in MOVING and attributes.get("reduction", "none") == "none":
            moved = MOVING[op] or range(len(inputs))
            if signals <= set(moved):
                return self._evaluated(node, [_as_signal(x) if i in moved else x for i, x in enumerate(inputs)])
        if op not in OPERATORS:
            raise RefusedError("the input must not choose its places" if op in MOVING else "it is not supported")
        if op in USUAL_ACTIVATIONS or op == "Conv":
            self._check_axis(inputs[0], op)
        terms = [None if each is None else Term(self.graph, elements(each)) for each in inputs]
        results = OPERATORS[op](*terms, **attributes)
        return [each.array for each in (results if isinstance(results, list) else [results])]

    def _check_axis(self, x: Tensor, op: str) -> None:
        times = self.graph.times(x if op == "Conv" else x.T).max(axis=(0, 1))  # of the positions that it runs along
        if times.size > 1 and times.any() and self.follows_time is None:
            self.follows_time = bool(np.ptp(times))
            if op == "Conv" and not self.follows_time:
                raise WrongAxisError(f"{self.graph.origin}: it does not run along the samples of the input")

    def _evaluated(self, node: NodeProto, inputs: list[Tensor]) -> list[Tensor]:
        """By ONNX's own reference implementation."""
        if node.op_type in ("ConstantOfShape", "Expand", "Tile"):
            check_size(inputs[-1])
        elif node.op_type == "Range":
            check_size((inputs[1] - inputs[0]) / inputs[2])
        elif node.op_type == "Pad" and len(inputs) > 1:
            check_size(inputs[0].size + np.abs(inputs[1]).sum())
        names = [f"input{i}" if name else "" for i, name in enumerate(node.input)]
        plain = helper.make_node(node.op_type, names, [f"output{i}" for i in range(len(node.output))])
        plain.attribute.extend(node.attribute)
        key = plain.SerializeToString()
        if key not in self._evaluators:
            outputs = [helper.make_empty_tensor_value_info(name) for name in plain.output]
            self._evaluators[key] = ReferenceEvaluator(helper.make_graph([plain], "", [], outputs), opsets=self._opsets)
        results: Any = self._evaluators[key].run(None, dict(zip(names, inputs, strict=True)))
        return results

    def _call(self, body: GraphProto, inputs: list[Tensor], outer: Scope) -> list[Tensor]:
        self._count()
        scope = ChainMap(_initialisers(body), outer)
        scope.update(zip((each.name for each in body.input), inputs, strict=True))
        self._run(body.node, scope)
        return [scope[each.name] for each in body.output]

    def _loop(self, body: GraphProto, inputs: list[Tensor], scope: Scope) -> list[Tensor]:
        trips, going, *carried = inputs
        going = np.array(True) if going is None else going
        rounds: list[list[Tensor]] = []
        while _is_true(going) and (trips is None or len(rounds) < trips):
            going, *results = self._call(body, [np.array(len(rounds)), going, *carried], scope)
            carried = results[: len(carried)]
            rounds.append(results[len(carried) :])
        return [*carried, *map(np.stack, zip(*rounds, strict=True))]

    def _scan(self, attributes: dict[str, Any], inputs: list[Tensor], scope: Scope) -> list[Tensor]:
        def arrangement(side: str, number: int) -> tuple[int, slice]:
            """The axis of a scanned tensor, and the order along it."""
            axes, backwards = (attributes.get(f"scan_{side}_{name}") for name in ("axes", "directions"))
            return axes[number] if axes else 0, slice(None, None, -1 if backwards and backwards[number] else 1)

        count = len(inputs) - attributes["num_scan_inputs"]
        carried = inputs[:count]
        scanned = []
        for number, tensor in enumerate(inputs[count:]):
            axis, order = arrangement("input", number)
            scanned.append(np.moveaxis(tensor, axis, 0)[order])
        rounds = []
        for samples in zip(*scanned, strict=True):
            results = self._call(attributes["body"], [*carried, *map(np.asarray, samples)], scope)
            carried = results[:count]
            rounds.append(results[count:])
        for number, parts in enumerate(zip(*rounds, strict=True)):
            axis, order = arrangement("output", number)
            carried.append(np.stack(parts[order], axis))
        return carried


def needed_nodes(graph: GraphProto, outputs: Iterable[str]) -> list[NodeProto]:
    needed = set(outputs)
    nodes = []
    for node in reversed(graph.node):
        if needed.intersection(node.output):
            nodes.append(node)
            needed.update(names_read(node))
    return nodes[::-1]


def names_read(node: NodeProto) -> set[str]:
    """With those that its bodies read."""
    names = set(node.input)
    for attribute in node.attribute:
        names.update(*map(names_read, attribute.g.node), (each.name for each in attribute.g.output))
    return names - {""}


def label(node: NodeProto) -> str:
    return f"node {node.name or next(filter(None, node.output), '')!r} ({node.op_type})"


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0]


def _initialisers(graph: GraphProto) -> dict[str, Tensor]:
    return {each.name: numpy_helper.to_array(each) for each in graph.initializer}


def _decoded(attribute: Any) -> Any:
    if isinstance(attribute, list):
        return list(map(_decoded, attribute))
    return attribute.decode() if isinstance(attribute, bytes) else attribute


def _is_signal(tensor: Tensor) -> bool:
    return any(map(_is_signal, tensor)) if isinstance(tensor, list) else np.iscomplexobj(tensor)


def _as_signal(tensor: Tensor) -> Tensor:
    if isinstance(tensor, list):
        return list(map(_as_signal, tensor))
    return None if tensor is None else elements(tensor)


def _is_true(condition: Tensor) -> bool:
    if _is_signal(condition):
        raise RefusedError("its condition depends on the input")
    return bool(np.all(condition))
