"""What the inputs and outputs of an ONNX graph stand for: signals or states, and which axis is time."""

import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from onnx import GraphProto, ValueInfoProto, helper

from lmssn_codegen.arrays import Array
from lmssn_train.importing.cells import USUAL_ACTIVATIONS
from lmssn_train.importing.graph import RefusedError, check_size
from lmssn_train.importing.tracing import MOVING, label, names_read, needed_nodes

# By the number of axes, and the most usual first: b is the batch, t the time and f the features.
_AXES = {1: ("f", "t"), 2: ("tf", "bf", "bt"), 3: ("btf", "tbf", "bft")}


@dataclass(frozen=True)
class Port:
    name: str
    shape: tuple[int, ...]  # 0 stands for a size that is left open
    dtype: np.dtype

    @classmethod
    def of(cls, value: ValueInfoProto) -> "Port":
        tensor = value.type.tensor_type
        shape = tuple(max(axis.dim_value, 0) for axis in tensor.shape.dim)
        return cls(value.name, shape, helper.tensor_dtype_to_np_dtype(tensor.elem_type or 1))

    def fits(self, output: "Port") -> bool:
        if not output.shape:
            return True
        sizes = zip(self.shape, output.shape, strict=False)
        return len(self.shape) == len(output.shape) and all(a == b or not a or not b for a, b in sizes)


@dataclass(frozen=True)
class Ports:
    signals: tuple[Port, ...]  # their features, one after the other, are the inputs of the model
    states: tuple[Port, ...]  # they start at zero
    feedback: Mapping[str, str]  # from a state to the output that is its next value, if there is one
    output: str

    @classmethod
    def of(cls, graph: GraphProto) -> "Ports":
        stored = {each.name for each in graph.initializer}
        outputs = [Port.of(each) for each in graph.output]
        used = set().union(*map(names_read, needed_nodes(graph, (each.name for each in outputs))))
        inputs = [Port.of(each) for each in graph.input if each.name in used - stored]
        if not inputs:
            raise RefusedError("its outputs depend on no input")
        initial = [each for each in inputs if _is_initial_state(graph, each.name)]
        first = next((each for each in inputs if each not in initial), inputs[0])

        def is_sequence(port: Port) -> bool:
            return len(port.shape) == 3 and port.shape[:2] == first.shape[:2] != (1, 1) and port not in initial

        feedback = _paired([each for each in inputs if each != first and not is_sequence(each)], outputs)
        states = tuple(each for each in inputs if each != first and (each in initial or each.name in feedback))
        signals = tuple(each for each in inputs if each not in states)
        if len(first.shape) not in _AXES:
            raise RefusedError(f"its input {first.name!r} must have one to three axes")
        for each in signals:
            differing = sum(a != b for a, b in zip(each.shape, first.shape, strict=False))
            if each.dtype.kind != "f" or len(each.shape) != len(first.shape) or differing > 1:
                raise RefusedError(f"its input {each.name!r} is neither a state nor a sequence of real signals")
        return cls(signals, states, feedback, outputs[0].name)

    def layouts(self) -> Iterator["Layout"]:
        """The ways in which the signals may lie along the axes."""
        for axes in _AXES[len(self.signals[0].shape)]:
            sizes = [dict(zip(axes, each.shape, strict=True)) for each in self.signals]
            widths = tuple(each.get("f", 1) for each in sizes)
            others = {(each.get("b") or 1, each.get("t", 1)) for each in sizes}
            if all(widths) and len(others) == 1:
                yield Layout(self, axes, widths, *others.pop())


@dataclass(frozen=True)
class Layout:
    ports: Ports
    axes: str
    widths: tuple[int, ...]  # of each input of the graph that takes signals
    batch: int
    length: int  # of the sequence in one call; 0 if that is open

    @property
    def n_inputs(self) -> int:
        return sum(self.widths)

    @property
    def is_stepped(self) -> bool:
        """Whether a long sequence takes several calls, which hand on their states."""
        return bool(self.length and self.ports.feedback)

    @property
    def is_window(self) -> bool:
        """Whether each call takes a sequence of fixed length from a reset."""
        return bool(self.length and not self.ports.feedback)

    def calls(
        self, samples: Array, run: Callable[[dict[str, Array]], Mapping[str, Array]], filler: float = 0.0
    ) -> Iterator[tuple[int, Array]]:
        """Run the graph over (time, inputs). After each call, yield the samples so far and its first output.

        The samples are the first member of a batch. Any other has the `filler` throughout.
        """
        states = {}
        for each in self.ports.states:
            check_size(each.shape)
            states[each.name] = np.zeros([size or self.batch for size in each.shape], each.dtype)
        stride = self.length if self.is_stepped else len(samples)
        for stop in range(stride, len(samples) + 1, stride):
            results = run(self._feed(samples[stop - stride : stop], filler) | states)
            yield stop, results[self.ports.output]
            states |= {state: results[output] for state, output in self.ports.feedback.items()}

    def _feed(self, samples: Array, filler: float) -> dict[str, Array]:
        check_size([self.batch, *samples.shape])
        whole = np.full((self.batch, *samples.shape), filler, samples.dtype)
        whole[0] = samples
        parts = np.split(whole, np.cumsum(self.widths)[:-1], axis=2)
        feed = {}
        for port, part in zip(self.ports.signals, parts, strict=True):
            tensor = np.einsum(f"btf->{self.axes}", part)
            feed[port.name] = tensor if np.iscomplexobj(tensor) else tensor.astype(port.dtype)
        return feed


def _is_initial_state(graph: GraphProto, name: str) -> bool:
    reached = {name}
    for node in graph.node:
        slots = {i for i, each in enumerate(node.input) if each in reached}
        if node.op_type in USUAL_ACTIVATIONS and slots & {1, 2, 3}:
            raise RefusedError(f"{label(node)}: its weights are inputs of the graph")
        if node.op_type in USUAL_ACTIVATIONS and slots & {5, 6}:
            return True
        if slots and node.op_type in MOVING and node.op_type not in ("Shape", "Size"):
            reached.update(node.output)
    return False


def _paired(inputs: list[Port], outputs: list[Port]) -> dict[str, str]:
    """Inputs with outputs of their shape: by name, as h_in with h_out or c0 with cn, or else in order from the last."""
    free = list(outputs)
    pairs = {}
    for by_name in (True, False):
        for each in reversed([each for each in inputs if each.name not in pairs]):
            fitting = [output for output in free if each.fits(output)]
            if by_name:
                fitting = [output for output in fitting if _stem(output.name) == _stem(each.name)]
            if fitting and (len(fitting) == 1 or not by_name):
                pairs[each.name] = fitting[-1].name
                free.remove(fitting[-1])
    return pairs


def _stem(name: str) -> str:
    return re.sub(r"initial|init|input|output|prev|next|new|final|in|out|[\W_]|[0n]$", "", name.lower())
