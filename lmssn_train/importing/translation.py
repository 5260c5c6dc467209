"""Find the form in which a network runs step by step: the first of a few that passes the proof."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from onnx import ModelProto

from lmssn_codegen.arrays import Array
from lmssn_train.families.imported import MOST_OPERATIONS, Imported
from lmssn_train.importing import steps
from lmssn_train.importing.fusing import fused
from lmssn_train.importing.graph import RefusedError, TooLargeError
from lmssn_train.importing.listing import listed
from lmssn_train.importing.original import Original
from lmssn_train.importing.ports import Ports
from lmssn_train.importing.proof import Proof, cause, first_windows, trials
from lmssn_train.importing.rewriting import rewritten
from lmssn_train.importing.rolling import rolled
from lmssn_train.importing.steps import Scaling, Step
from lmssn_train.importing.unrolling import Unrolled, unrolled
from lmssn_train.running.simulators import simulator_of

STRETCH = 4096  # samples whose states are held at a time
_LENGTHS = 7, 47, 263, 1031  # to unroll over where the file leaves that open, until one is past the longest delay


@dataclass(frozen=True, eq=False)
class Form:
    """A way to run a network, in the units of its graph."""

    step: Step
    span: int = 0  # of the window that it runs over anew in each step; 0 for a stream
    n_rows: int = 0  # if not 0, `step` is a function of the whole window with so many rows of results

    def assembled(self, before: Scaling | None = None, after: Scaling | None = None) -> Step:
        """The whole step, between scalings of its inputs and outputs."""
        step = fused(steps.scaled(self.step, before, after) if before and after else self.step)
        if self.n_rows:
            return steps.sliding(step, self.span, self.n_rows).copy()
        if self.span * len(step.graph.nodes) > 2 * MOST_OPERATIONS:
            raise TooLargeError(f"a step would take more than the limit of {MOST_OPERATIONS:,} operations")
        return steps.restarted(step, self.span).copy() if self.span else step

    @cached_property
    def _whole(self) -> Step:
        return self.assembled()

    @cached_property
    def dynamics(self) -> Imported:
        return listed(self._whole, self.span)

    @property
    def initial_state(self) -> Array:
        return self._whole.initial

    def simulate(self, inputs: Array) -> Array:
        simulator = simulator_of(self.dynamics)
        state = self.initial_state.copy()
        stretches = np.split(inputs, range(STRETCH, len(inputs), STRETCH))
        return np.vstack([simulator.simulate(each, state)[1] for each in stretches])


@dataclass(frozen=True)
class Translation:
    form: Form
    proof: Proof
    stream: Form | None = None  # of a network with a window, if it can also run without

    @cached_property
    def is_proved(self) -> bool:
        return self.proof.passes(self.form.simulate)


class Network:
    """An ONNX model, with the first look at it that tells its inputs and outputs."""

    def __init__(self, model: ModelProto, named: int | None, window: int | None, *, stream: bool) -> None:
        """`named` is the number of inputs that the user expects. `window` and `stream` are the options of `import`."""
        self.model, self.is_quantised = rewritten(model)
        self.ports = Ports.of(self.model.graph)
        self._named, self._window, self._stream = named, window, stream
        self._layouts = list(self.ports.layouts())
        if stream and not self.ports.feedback:  # one sample does not show what is handed on to the next
            self._layouts += [
                replace(each, length=0) for each in self._layouts if each.length == 1 and "t" in each.axes
            ]
        self._lengths = [window] if window else list(_LENGTHS)
        self.first = self._unrolled()
        layout = self.first.layout
        if window and (layout.is_stepped or layout.length not in (0, window)):
            raise RefusedError(f"it takes {layout.length} samples at a time, so --window cannot be {window}")

    def _unrolled(self) -> Unrolled:
        """Over the next length that is not too short for a convolution without padding, or for an index."""
        while True:
            try:
                return unrolled(self.model, self._layouts, self._lengths.pop(0), self._named)
            except RefusedError as error:
                if not self._lengths or not isinstance(error.__cause__, ValueError | IndexError):
                    raise

    def translated(self, records: Sequence[Array]) -> Translation:
        """`records` are inputs in the units of the graph."""
        network = self.first
        while True:
            best = self._best(network, records)
            if best.is_proved:
                return best
            # A delay or a window may be longer than the network was unrolled. It is then right up to that length.
            length = len(network.samples)
            if network.layout.is_window or not self._lengths:
                break
            if length >= _LENGTHS[1] and not best.proof.beginnings(length).passes(best.form.simulate):
                break
            self._layouts = [network.layout]
            network = self._unrolled()
        difference = best.proof.errors(best.form.simulate).max()
        raise RefusedError(f"{cause(self.model, network)}; the result would differ by {difference:.2g}")

    def _best(self, network: Unrolled, records: Sequence[Array]) -> Translation:
        """The first form that passes the proof, or else the first of all."""
        layout = network.layout
        span = layout.length if layout.is_window else self._window or 0
        original = Original.of(self.model, network)
        whole = Proof(original, trials(network, records, span))
        refusal = "it has no state to run as a stream with"
        failed = []
        for form, stream, own_span in self._forms(network, span):
            proof = Proof(original, first_windows(whole.trials, own_span)) if self._stream and own_span else whole
            candidate = Translation(form, proof, None if form is stream else stream)
            try:
                if candidate.is_proved:
                    return candidate
                failed.append(candidate)
            except TooLargeError as error:
                if candidate.stream:
                    raise RefusedError(f"{error}; --stream runs it without its window of {own_span}") from error
                refusal = str(error)
        if not failed:
            raise RefusedError(refusal)
        return failed[0]

    def _forms(self, network: Unrolled, span: int) -> Iterator[tuple[Form, Form | None, int]]:
        """The candidates, the cheapest first. Each comes with the network as a stream, and with its window."""
        step = rolled(network)
        stream = Form(step) if len(step.x) else None
        if stream and (not span or self._stream or _forgets(stream, span)):
            yield stream, stream, span
        if span and not self._stream:
            if stream:
                yield Form(step, span), stream, span
            none = np.empty(0)
            whole = Step(network.graph, network.samples.ravel(), none, none, none, network.rows.ravel())
            yield Form(whole, span, len(network.rows)), None, span
        elif not span and (reach := network.reach) < len(network.samples):  # it may cut a window out itself
            try:
                window = unrolled(self.model, [replace(network.layout, length=0)], reach, self._named)
            except RefusedError:
                return
            yield from self._forms(window, reach)


def _forgets(stream: Form, span: int) -> bool:
    """Whether nothing before a window has any effect at its end, as in a convolution."""
    inputs = np.random.default_rng(0).standard_normal((3 * span, len(stream.step.u)))
    try:
        whole = stream.simulate(inputs)
    except TooLargeError:
        return False
    ends = range(2 * span, 3 * span + 1, span // 2 or 1)
    return all(np.allclose(stream.simulate(inputs[end - span : end])[-1], whole[end - 1], 1e-10, 0) for end in ends)
