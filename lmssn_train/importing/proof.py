"""Compare an imported network with the original in ONNX Runtime."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import ModelProto

from lmssn_codegen.arrays import Array
from lmssn_train.importing.graph import RefusedError
from lmssn_train.importing.original import Original, Runtime
from lmssn_train.importing.rolling import Pattern
from lmssn_train.importing.tracing import label
from lmssn_train.importing.unrolling import Unrolled

Simulate = Callable[[Array], Array]  # from inputs to outputs, after a reset and in the units of the graph

TOLERANCE = 1e-5  # of the largest magnitude of an output
_LOOSEST = 1e-3  # the same, for a network that amplifies the rounding errors of float32
_GENERATED = 600  # samples, and at least four windows
_STARTS = 12
_MOST_RECORDS = 8
_MOST_SAMPLES = 20_000  # of each
_CALLS = 200  # about how many windows or lengths of each sequence are run


@dataclass(frozen=True, eq=False)
class Trial:
    inputs: Array
    span: int  # of the window that the original is run on; 0 for all samples since the reset

    def expected(self, original: Original, nudge: float = 1.0) -> Array:
        """The outputs, with NaN where they were not asked for. The inputs are multiplied by `nudge`."""
        inputs = self.inputs * nudge
        if original.network.layout.is_stepped:
            return original.run(inputs)
        total = len(inputs)
        first = min(self.span, total) or total
        results = np.full((total, original.network.rows.shape[1]), np.nan)
        results[:first] = original.run(inputs[:first])
        if self.span:
            ends = np.union1d(np.linspace(first, total, _CALLS, dtype=int), np.arange(first, min(first + 4, total)))
        else:
            ends = np.union1d(np.geomspace(1, total, _CALLS // 10).astype(int), np.arange(1, min(_CALLS // 2, total)))
        for end in ends:
            try:
                results[end - 1] = original.run(inputs[end - first if self.span else 0 : end])[-1]
            except RefusedError:
                if end >= len(original.network.samples):  # a shorter one may be too short for a convolution
                    raise
        return results


def trials(network: Unrolled, records: Sequence[Array], span: int) -> list[Trial]:
    """Generated inputs, the longest records, and short stretches, which each test the start again."""
    random = np.random.default_rng(1)
    length = max(_GENERATED, 4 * len(network.samples))
    if records:  # a graph may scale its inputs, or take their root
        generated = random.choice(np.vstack(records), length)
    else:
        generated = random.standard_normal((length, network.layout.n_inputs))
    usable = sorted((each for each in records if len(each) >= len(network.samples)), key=len, reverse=True)
    short = _stretches(generated, len(network.samples))
    return [Trial(each[:_MOST_SAMPLES], span) for each in (generated, *usable[:_MOST_RECORDS], *short)]


def first_windows(long_trials: Sequence[Trial], span: int) -> list[Trial]:
    """Single windows, as a stream equals a network with a window only until that is full."""
    return [Trial(each, span) for trial in long_trials for each in _stretches(trial.inputs, span)]


def _stretches(inputs: Array, length: int) -> list[Array]:
    starts = np.unique(np.linspace(0, len(inputs) - length, _STARTS, dtype=int))
    return [inputs[start : start + length] for start in starts]


@dataclass(frozen=True, eq=False)
class Proof:
    original: Original
    trials: Sequence[Trial]

    @cached_property
    def expected(self) -> Array:
        values = self.results(self.original)
        if np.isinf(values).any():
            raise RefusedError("its output in ONNX Runtime is not finite")
        return values

    def results(self, original: Original, nudge: float = 1.0) -> Array:
        return np.vstack([trial.expected(original, nudge) for trial in self.trials])

    @property
    def samples(self) -> int:
        return int(np.count_nonzero(~np.isnan(self.expected[:, 0])))

    def errors(self, simulate: Simulate) -> Array:
        """The largest difference of each output."""
        outputs = np.vstack([simulate(trial.inputs) for trial in self.trials])
        return np.nanmax(np.abs(np.nan_to_num(outputs, nan=np.inf) - self.expected), axis=0)

    def beginnings(self, length: int) -> "Proof":
        return Proof(self.original, [Trial(each.inputs[:length], each.span) for each in self.trials])

    def passes(self, simulate: Simulate) -> bool:
        return self.accepts(self.errors(simulate))

    def accepts(self, errors: Array) -> bool:
        size = np.nanmax(np.abs(self.expected), axis=0)
        if (errors <= TOLERANCE * size).all():
            return True
        is_close = (errors <= _LOOSEST * size + TOLERANCE).all()
        return bool(is_close and (errors <= TOLERANCE * size + 5 * self._rounding).all())

    @cached_property
    def _rounding(self) -> Array:
        """How far the original's outputs move when the inputs do by their last bit."""
        nudge = 1 + float(np.finfo(np.float32).eps)
        moved = np.nanmax(np.abs(self.results(self.original, nudge) - self.expected), axis=0)
        return moved + np.finfo(np.float32).eps / 5


def cause(model: ModelProto, network: Unrolled) -> str:
    """Why no form of a network passes the proof."""
    if node := _differing_node(model, network):
        return f"{node} does not compute here what it does in ONNX Runtime"
    if odd := Pattern(network.graph).odd_node(network.rows[-1]):
        return (
            f"{odd.origin} does not do the same at every sample, so it cannot run step by step; "
            "if the network is meant for windows of one length, give that with --window"
        )
    return "it starts in a way that no initial state gives, mixes the members of a batch, or amplifies rounding errors"


def _differing_node(model: ModelProto, network: Unrolled) -> str | None:
    signals = {name: each for name, each in network.tensors.items() if isinstance(each, np.ndarray)}
    signals = {name: each.real for name, each in signals.items() if np.iscomplexobj(each)}
    ports = network.layout.ports
    feed = {each.name: network.tensors[each.name].real.astype(each.dtype) for each in (*ports.signals, *ports.states)}
    with suppress(RefusedError):
        results = Runtime(model, [name for name in signals if name not in feed])(feed)
        for node in model.graph.node:
            for name in results.keys() & set(node.output):
                theirs, ours = np.asarray(results[name], float), signals[name]
                if theirs.shape != ours.shape or np.abs(theirs - ours).max(initial=0) > TOLERANCE * (
                    1 + abs(ours).max()
                ):
                    return label(node)
    return None
