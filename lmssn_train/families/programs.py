"""A family's equations as programs in standardised units, with saturated states and no other guard."""

from collections.abc import Callable

import numpy as np

from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.program import Port, Program
from lmssn_train.families.family import Family

Trace = Callable[[Family], Program]
_PORT = Port("", "", (-1, 1), (-1, 1))


def free_run_program(dynamics: Family) -> Program:
    return _stepping(dynamics, dynamics.n_inputs, dynamics.step)


def training_program(dynamics: Family) -> Program:
    """With a noise model, the inputs are followed by the measured outputs, and by 1 for each of those that is valid."""
    if not dynamics.predicts:
        return free_run_program(dynamics)
    inputs, outputs = dynamics.n_inputs, dynamics.n_outputs

    def step(builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        return dynamics.predict(builder, x, u[:inputs], lambda y: (u[inputs:-outputs] - y) * u[-outputs:])

    return _stepping(dynamics, inputs + 2 * outputs, step)


def encoder_program(dynamics: Family) -> Program:
    """Its output is the state."""
    builder = Builder([_PORT] * dynamics.window * (dynamics.n_inputs + dynamics.n_outputs))
    state = dynamics.initialise(builder, builder.input)
    return builder.finish(state, [_PORT] * len(state), None)


def equation_nodes(program: Program) -> list[int]:
    """The node of the next state, if there is one, and that of the output."""
    return [*(state.next for state in program.states), *program.output_nodes]


def _stepping(dynamics: Family, inputs: int, step: Callable[[Builder, Value, Value], tuple[Value, Value]]) -> Program:
    builder = Builder([_PORT] * inputs)
    stored = builder.state("x", "", np.zeros(dynamics.order), dynamics.limits)
    following, y = step(builder, stored.clamp(*map(builder.constant, dynamics.limits)), builder.input)
    builder.update(stored, following)
    return builder.finish(y, [_PORT] * len(y), None)
