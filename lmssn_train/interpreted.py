"""Simulate any family by interpreting its step program, for those that have no kernel of their own."""

from typing import TYPE_CHECKING

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.backends.interpreter import Interpreter
from lmssn_codegen.ir.builder import Builder
from lmssn_codegen.ir.program import Port, Program
from lmssn_codegen.lowering.floating import FloatLowering

if TYPE_CHECKING:
    from lmssn_train.model import Dynamics


def bare_program(dynamics: "Dynamics") -> Program:
    """The equations in standardised units, with saturated states and no other guard."""
    port = Port("", "", (-1, 1), (-1, 1))
    builder = Builder([port] * dynamics.n_inputs)
    stored = builder.state("x", "", np.zeros(dynamics.order), dynamics.limits)
    following, y = dynamics.step(builder, stored.clamp(*map(builder.constant, dynamics.limits)), builder.input)
    builder.update(stored, following)
    return builder.finish(y, [port] * len(y), None)


class Interpreted:
    def __init__(self, dynamics: "Dynamics") -> None:
        self._interpreter = Interpreter(FloatLowering(bare_program(dynamics), "float64").run())

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        """Return the states before each step, and the outputs. `state` is advanced in place."""
        trace = self._interpreter.run(inputs, state)
        states = np.vstack([state, trace.states])
        state[:] = states[-1]
        return states[:-1], trace.outputs
