"""The deep subspace encoder (SUBNET): a state-space neural network whose first state comes from an encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train import limits
from lmssn_train.families.encoded import OPTIONS, Encoded
from lmssn_train.families.family import Innovation


@dataclass(frozen=True, eq=False, kw_only=True)
class Subnet(Encoded):
    """x(k+1) = x + f(x, u, e) and y = g(x, u), where the innovation e is 0 in a free run.

    In continuous time, dx/dt = f(x, u, e) / tau. A sample is then `substeps` steps of RK4, each `pace` = h / tau long.
    """

    KINDS = {"subnet": (*OPTIONS, "innovation", "continuous")}

    pace: Annotated[float, Field(gt=0, le=1e3)] | None = None
    substeps: Annotated[int, Field(ge=1, le=limits.SUBSTEPS)] = 1
    family: Literal["subnet"] = "subnet"

    @property
    def predicts(self) -> bool:
        return "noise" in self.weights

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        return self.predict(builder, x, u, None)

    def predict(self, builder: Builder, x: Value, u: Value, innovation: Innovation | None) -> tuple[Value, Value]:
        builder.begin("Output equation", "y = output * [x, u, g(x, u), 1], where g is a tanh network")
        y = self.network(builder, "output", x, u)
        noise = self.map(builder, "noise", innovation(y)) if innovation else None
        change = "x(k+1) - x" if self.pace is None else "dx/dt, which RK4 integrates,"
        builder.begin("State equation", f"{change} = state * [x, u, f(x, u), 1], where f is a tanh network")

        def f(x: Value) -> Value:
            if noise is None:
                return self.network(builder, "state", x, u)
            return self.network(builder, "state", x, u, shift=noise[len(x) :]) + noise[: len(x)]

        pace = self.pace
        if pace is None:
            return x + f(x), y
        low, high = map(builder.constant, self.limits, ("stage_min", "stage_max"))
        for substep in range(self.substeps):
            x = x.clamp(low, high) if substep else x
            slopes = [f(x)]
            for share in (0.5, 0.5, 1.0):
                slopes.append(f((x + slopes[-1] * (share * pace)).clamp(low, high)))
            x = x + (slopes[0] + slopes[3] + (slopes[1] + slopes[2]) * 2.0) * (pace / 6)
        return x, y

    def stretched(self, factor: float) -> Self:
        """A model in continuous time, at `factor` times its sample time. Its encoder interpolates the past."""
        assert self.pace is not None
        substeps = math.ceil(factor * self.substeps - 1e-9)
        history = math.ceil(self.history / factor - 1e-9)
        limits.check("steps of RK4 in one sample", substeps, limits.SUBSTEPS)
        limits.check("samples that the encoder reads", history, limits.HISTORY)
        times, new_times = np.arange(-self.history, 0), np.arange(-history, 0) * factor
        outputs = np.column_stack([np.interp(times, new_times, each) for each in np.eye(history)])
        inputs = _overlaps(times, 1, new_times, factor)  # an input is held through its sample

        def moved(matrix: Array) -> Array:
            of_u, of_y, rest = np.hsplit(matrix, np.cumsum([self.n_inputs, self.n_outputs]) * self.history)
            return np.hstack(
                [of_u @ np.kron(inputs, np.eye(self.n_inputs)), of_y @ np.kron(outputs, np.eye(self.n_outputs)), rest]
            )

        weights = self.weights | {name: moved(self.weights[name]) for name in ("encoder", "encoder_hidden1")}
        if self.predicts:  # a correction that acted for longer would overshoot
            weights["noise"] = weights["noise"] / max(1, factor)
        pace = self.pace * factor * self.substeps / substeps
        return replace(self, weights=weights, history=history, pace=pace, substeps=substeps)

    def describe(self, outputs: Sequence[str]) -> str:
        hidden = ", ".join(map(str, self.hidden_sizes("state")))
        text = f"Hidden units: {hidden}; encoder of {self.history} past samples"
        if self.pace is not None:
            text += ", continuous time"
        if self.predicts:
            text += ", innovation form"
        return text


def _overlaps(starts: Array, length: float, other_starts: Array, other_length: float) -> Array:
    """The share of each interval that each of the other intervals covers."""
    ends = np.minimum.outer(starts + length, other_starts + other_length)
    return (ends - np.maximum.outer(starts, other_starts)).clip(0) / length
