"""A family's equations as programs in standardised units, with saturated states and no other guard."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program
from lmssn_train.families.family import Family

Trace = Callable[[Family], Program]
_PORT = Port("", "", (-1, 1), (-1, 1))


def free_run_program(dynamics: Family) -> Program:
    return _stepping(dynamics, dynamics.n_inputs, dynamics.step)


def prediction_program(dynamics: Family) -> Program:
    """Its inputs are the model's, then the measured outputs, then 1 for each of those that is valid."""
    inputs, outputs = dynamics.n_inputs, dynamics.n_outputs

    def step(builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        return dynamics.predict(builder, x, u[:inputs], lambda y: (u[inputs:-outputs] - y) * u[-outputs:])

    return _stepping(dynamics, inputs + 2 * outputs, step)


def encoder_program(dynamics: Family) -> Program:
    """Its output is the state."""
    builder = Builder([_PORT] * dynamics.window * (dynamics.n_inputs + dynamics.n_outputs))
    state = dynamics.initialise(builder, builder.input)
    return builder.finish(state, [_PORT] * len(state), None)


def _stepping(dynamics: Family, inputs: int, step: Callable[[Builder, Value, Value], tuple[Value, Value]]) -> Program:
    builder = Builder([_PORT] * inputs)
    stored = builder.state("x", "", np.zeros(dynamics.order), dynamics.limits)
    following, y = step(builder, stored.clamp(*map(builder.constant, dynamics.limits)), builder.input)
    builder.update(stored, following)
    return builder.finish(y, [_PORT] * len(y), None)


@dataclass(frozen=True)
class Numbered:
    """A program whose affine maps hold the numbers of a model's parameters, from 1. The number 0 stands for zero."""

    program: Program
    maps: dict[int, Array]  # per affine node: those of its weights, with those of its offsets as the last column

    @classmethod
    def of(cls, dynamics: Any, trace: Trace) -> "Numbered":
        program = trace(dynamics.with_parameters(np.arange(1.0, dynamics.n_parameters + 1)))
        affine = ((i, node) for i, node in enumerate(program.nodes) if node.op == "affine")
        maps = {i: np.column_stack([program.nodes[arg].value for arg in node.args[:2]]) for i, node in affine}
        return cls(program, {i: numbers.astype(int) for i, numbers in maps.items()})

    @property
    def results(self) -> list[int]:
        """The nodes of the next state, if there is one, and of the output."""
        return [*(state.next for state in self.program.states), *self.program.output_nodes]
