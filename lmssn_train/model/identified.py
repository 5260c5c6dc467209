"""An identified model: its signals, its dynamics, and how it came about."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from pydantic import FiniteFloat

from lmssn_codegen.arrays import Array, Matrix, Vector
from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.families import Dynamics
from lmssn_train.families.subnet import Subnet
from lmssn_train.model.findings import Findings
from lmssn_train.model.installation import Analyser, Condition
from lmssn_train.model.signals import Positive, Signal, bounds, physical, trained_box


@dataclass(frozen=True, eq=False)
class Stage:
    """The model at one size. Errors are RMS over the standardised outputs."""

    dynamics: Dynamics
    initial_state: Vector
    state_range: Matrix  # (2, order): where the states were in training
    training_error: FiniteFloat | None  # None for a network that was trained elsewhere
    validation_error: FiniteFloat | None

    def __post_init__(self) -> None:
        self.dynamics.check_weights()
        if self.initial_state.shape != (self.dynamics.order,) or self.state_range.shape != (2, self.dynamics.order):
            raise ValueError("the initial state and the state range do not match the order")
        if not (self.state_range[0] < self.state_range[1]).all():
            raise ValueError("the state range is empty")

    @property
    def usual_error(self) -> float:
        """The training error, or a stand-in for it."""
        return self.training_error or 0.1


@dataclass(frozen=True, eq=False)
class InputStatistics:
    """Of the standardised training inputs; enough to generate similar ones."""

    correlation: Matrix
    persistence: Vector  # each one's correlation with its previous sample


@dataclass(frozen=True, eq=False)
class ErrorBound:
    """Nine in ten errors of each standardised output lie within floor + widest * exp(min(weights @ features, 0))."""

    weights: Matrix  # (outputs, features + 1), the last for a constant
    floor: Vector
    widest: Vector
    usual_pace: Vector  # each output's mean change in a step, which some features saturate at

    def __post_init__(self) -> None:
        if not len(self.weights) == len(self.floor) == len(self.widest) == len(self.usual_pace):
            raise ValueError("the parts of the error bound do not match")
        if (self.floor < 0).any() or (self.widest <= 0).any() or (self.usual_pace <= 0).any():
            raise ValueError("the error bound is not positive")


@dataclass(frozen=True, eq=False, kw_only=True)
class Identified:
    inputs: tuple[Signal, ...]
    outputs: tuple[Signal, ...]
    dt: Positive | None  # seconds; None if unknown
    stage: Stage  # the size in use
    input_statistics: InputStatistics
    faces: Matrix  # rows f with f @ u <= 1 for the standardised inputs u of the trained region
    base: Stage | None = None  # the linear model to fall back on
    ranges_known: bool = True  # if not, the trained ranges are placeholders and nothing is flagged
    sizes: tuple[Stage, ...] = ()  # every size along the way
    provenance: dict[str, Any] = field(default_factory=dict)
    findings: Findings | None = None  # of the fit, about the size in use
    parent: str | None = None  # the hash of the model that it was resumed from
    faces_after_delay: bool = False  # whether `faces` are of the inputs after their dead times, or before
    unused: tuple[str, ...] = ()  # the inputs without effect, which have no trained range to keep to
    never_negative: tuple[str, ...] = ()  # the outputs that are limited at 0
    enable: tuple[Condition, ...] = ()  # the model gives its outputs only while all of these hold
    idle_inputs: tuple[FiniteFloat, ...] = ()  # what the dynamics run on meanwhile, in physical units
    analysers: dict[str, Analyser] = field(default_factory=dict)  # by output
    task: Positive | None = None  # seconds between the input values that each sample averages
    bound: ErrorBound | None = None  # of the size in use

    def __post_init__(self) -> None:
        shape = len(self.inputs), len(self.outputs)
        object.__setattr__(self, "faces", self.faces.reshape(len(self.faces), len(self.inputs)))
        stages = [stage for stage in (self.stage, self.base, *self.sizes) if stage]
        if any((stage.dynamics.n_inputs, stage.dynamics.n_outputs) != shape for stage in stages):
            raise ValueError("the dynamics do not match the inputs and outputs")
        statistics = self.input_statistics
        if statistics.correlation.shape != shape[:1] * 2 or statistics.persistence.shape != shape[:1]:
            raise ValueError("the input statistics do not match the inputs")
        if len({signal.name for signal in self.inputs + self.outputs}) < sum(shape):
            raise ValueError("two signals have the same name")
        inputs = {signal.name for signal in self.inputs}
        if not {*self.unused, *(condition.input for condition in self.enable)} <= inputs:
            raise ValueError("an input is named that the model does not have")
        if len(self.idle_inputs) != (len(inputs) if self.enable else 0):
            raise ValueError("the idle inputs do not match the inputs")
        if not {*self.never_negative, *self.analysers} <= {signal.name for signal in self.outputs}:
            raise ValueError("a limit or an analyser is of no output")
        if self.dt is None and (self.analysers or self.task):
            raise ValueError("an analyser or a task needs the sample time")

    @property
    def dynamics(self) -> Dynamics:
        return self.stage.dynamics

    @property
    def order(self) -> int:
        return self.dynamics.order

    @property
    def parameters(self) -> int:
        return self.dynamics.n_parameters

    @property
    def input_box(self) -> Array:
        """The ends (2, inputs) beyond which an input is flagged. Those of an unused one lie far beyond its limits."""
        limits = bounds(self.inputs)
        out_of_reach = limits + 4 * np.outer([-1, 1], np.ptp(limits, axis=0))
        return np.where([signal.name in self.unused for signal in self.inputs], out_of_reach, trained_box(self.inputs))

    def with_own_limits(self, ranges: Mapping[str, tuple[float | None, float | None]]) -> Self:
        """Without the limit at 0 of each output whose given range reaches below 0, or has no ends at all."""
        freed = {name for name, (low, high) in ranges.items() if (low, high) == (None, None) or (low or 0) < 0}
        return replace(self, never_negative=tuple(name for name in self.never_negative if name not in freed))

    def at_size(self, parameters: int) -> Self:
        """The largest model along the way that has at most this many parameters."""
        stages = (*self.sizes, self.stage)
        fitting = [stage for stage in stages if stage.dynamics.n_parameters <= parameters]
        if not fitting:
            raise InputError(f"the smallest size has {min(s.dynamics.n_parameters for s in stages)} parameters")
        largest = max(reversed(fitting), key=lambda stage: stage.dynamics.n_parameters)
        return self if largest is self.stage else replace(self, stage=largest, findings=None, bound=None)

    def at_sample_time(self, dt: float) -> Self:
        """A model in continuous time, stepped every `dt` seconds. Dead times are rounded to whole samples."""
        dynamics = self.dynamics
        if not isinstance(dynamics, Subnet) or dynamics.pace is None or self.dt is None:
            raise InputError("another sample time needs a subnet that was fitted with --continuous, at a known one")
        if not 0 < dt < np.inf:
            raise InputError("the sample time must be positive")
        factor = dt / self.dt
        statistics = self.input_statistics
        limits.check("dead time in samples", max(signal.delay for signal in self.inputs) / factor, limits.DELAY)
        return replace(
            self,
            dt=dt,
            inputs=tuple(replace(signal, delay=round(signal.delay / factor)) for signal in self.inputs),
            stage=replace(self.stage, dynamics=dynamics.stretched(factor)),
            input_statistics=replace(statistics, persistence=statistics.persistence.clip(0) ** factor),
            base=None,
            bound=None,
        )

    def typical_inputs(self, samples: int) -> Array:
        """Random physical inputs with the range, correlations and pace of the training inputs."""
        from scipy.linalg import solve_banded

        values, vectors = np.linalg.eigh(self.input_statistics.correlation)
        noise = np.random.default_rng(0).standard_normal((samples, len(values))) @ (vectors * np.sqrt(values.clip(0))).T
        for column, pole in zip(noise.T, self.input_statistics.persistence.clip(-0.999, 0.999), strict=True):
            column[:] = solve_banded((1, 0), np.outer([1, -pole], np.ones(samples)), column) * np.sqrt(1 - pole**2)
        return physical(noise, self.inputs).clip(*np.transpose([signal.trained for signal in self.inputs]))
