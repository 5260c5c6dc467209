"""The derivatives of single steps, as a simulator hands them to the optimiser."""

from dataclasses import dataclass
from typing import NamedTuple

from lmssn_codegen.arrays import Array

# Keeps decaying sensitivities, and their products, clear of the slow subnormal range.
FLOOR = 1e-15


class Terms(NamedTuple):
    """Term i adds `gains[:, gain[i]] * features[:, feature[i]]` to d equation[i] / d parameter[i].

    Equations are the next states followed by the outputs.
    """

    equation: Array
    parameter: Array
    gain: Array
    feature: Array


@dataclass(frozen=True)
class Linearisation:
    """A stretch of a simulation with the derivatives of each step, in float32."""

    outputs: Array  # (samples, outputs), float64
    transitions: Array  # (samples, equations, states): d equation / d state
    gains: Array
    features: Array
