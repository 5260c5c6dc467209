"""A network over a short sequence, as one graph in which every sample has nodes of its own."""

from dataclasses import dataclass

import numpy as np
from onnx import ModelProto

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.importing.graph import Graph, RefusedError, TooLargeError, elements, numbers
from lmssn_train.importing.ports import Layout
from lmssn_train.importing.tracing import Scope, Tracer, WrongAxisError

_LONGEST = 10_000


@dataclass(frozen=True)
class OutputAxes:
    batch: int | None  # None unless the batch has several members
    time: int | None  # among the remaining axes; None if there is a result for the last sample only

    def rows(self, output: Array) -> Array:
        """(time, outputs) of the first member of the batch. The last row belongs to the last sample."""
        own = output if self.batch is None else output.take(0, self.batch)
        by_time = np.asarray(own)[None] if self.time is None else np.moveaxis(own, self.time, 0)
        return by_time.reshape(len(by_time), -1)


@dataclass(frozen=True, eq=False)
class Unrolled:
    graph: Graph
    layout: Layout
    axes: OutputAxes
    samples: Array  # (time, inputs)
    rows: Array  # (time, outputs), of the last call
    tensors: Scope  # of the last call, by their names in the file
    follows_time: bool | None  # whether a recurrent layer or a convolution confirms the layout; None without any

    @property
    def reach(self) -> int:
        """Over how many samples the last result looks back, with the last one."""
        read = self.graph.needed(self.rows[-1])[numbers(self.samples)]
        return len(read) - int(read.any(axis=1).argmax())


def unrolled(model: ModelProto, layouts: list[Layout], length: int, named: int | None = None) -> Unrolled:
    """In the layout that gives the network a memory. `length` counts where the file leaves it open.

    `named` is the number of inputs that the user expects.
    """
    doubtful: list[Unrolled] = []
    refusals: list[RefusedError] = []  # in a usual layout with several samples
    others: list[RefusedError] = []
    for layout in sorted(layouts, key=lambda each: (named not in (None, each.n_inputs), each.batch > 1)):
        is_usual = layout.axes.endswith("f") or layout.n_inputs == named
        try:
            result = _traced(model, layout, length)
        except RefusedError as error:
            (refusals if is_usual and layout.length != 1 else others).append(error)
            continue
        if is_usual or result.follows_time:
            if result.reach > 1 and result.follows_time is not False:
                return result
            doubtful.append(result)
    # Any network passes as one without memory if its samples are taken for a batch, so a refusal says more.
    best = max(doubtful, key=lambda each: each.reach > 1, default=None)
    if best and (best.reach > 1 or not refusals):
        return best
    errors = sorted(refusals + others, key=lambda error: isinstance(error, WrongAxisError))
    raise errors[0] if errors else RefusedError("its input needs a fixed number of features")


def _traced(model: ModelProto, layout: Layout, length: int) -> Unrolled:
    if layout.n_inputs > limits.INPUTS:
        raise WrongAxisError(f"its {layout.n_inputs:,} inputs are above the limit of {limits.INPUTS}")
    if layout.length:
        calls = max(2, length // layout.length) if layout.is_stepped else 1
        length = calls * layout.length
    if length > _LONGEST:
        raise TooLargeError(f"its sequence of {length:,} samples is too long; export it with an open length")
    tracer = Tracer(model)
    graph = tracer.graph
    trial = np.random.default_rng(0).standard_normal((length, layout.n_inputs))
    samples = np.array([graph.source(values, time) for time, values in enumerate(trial, 1)])
    tensors: Scope = {}

    def run(feed: dict[str, Array]) -> Scope:
        tensors.update(tracer.run(feed, [layout.ports.output, *layout.ports.feedback.values()]))
        return tensors

    *_, (_, output) = layout.calls(samples, run)
    output = elements(output)
    if not output.imag.any():
        raise RefusedError("its first output does not depend on the input")
    axes = _output_axes(graph, output, layout.batch, length)
    return Unrolled(graph, layout, axes, samples, axes.rows(output), tensors, tracer.follows_time)


def _output_axes(graph: Graph, output: Array, members: int, length: int) -> OutputAxes:
    batch = None
    if members > 1:
        fitting = (i for i, size in enumerate(output.shape) if size == members)
        batch = next((i for i in fitting if not np.moveaxis(output, i, 0)[1:].imag.any()), None)
        if batch is None:
            raise WrongAxisError("it mixes the members of a batch")
        output = output.take(0, batch)

    for axis, size in enumerate(output.shape):
        if size == 1:
            continue
        rows = OutputAxes(None, axis).rows(output)
        times = graph.times(rows).max(axis=1)
        if (np.diff(times) >= 0).all() and times[-1] - times[-2] == 1:
            return OutputAxes(batch, axis)
        signs_of_time = [size == length, np.ptp(times) > 0, axis < output.ndim - 1]
        if sum(signs_of_time) > 1:
            raise RefusedError(_not_in_order(graph, rows[0], is_early=size == length and times[0] > 1))
    return OutputAxes(batch, None)


def _not_in_order(graph: Graph, first_row: Array, *, is_early: bool) -> str:
    if not is_early:
        return "its result is neither one row for each sample, in the order of time, nor that of the last sample"
    needed = graph.needed(first_row)
    late = (node for node in graph.nodes if node.operands and node.time > 1 and needed[numbers(node.result)].any())
    spread = ((node, graph.times(np.hstack(node.operands))) for node in late)
    mixing = [node for node, times in spread if (times == 1).any()]  # the first sample meets a later one
    origin = mixing[-1].origin if mixing else "a node"
    return f"{origin} makes its first result need samples from the future, as a reverse or bidirectional layer does"
