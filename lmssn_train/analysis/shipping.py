"""All the programs that an export of a model compiles."""

from dataclasses import dataclass

from lmssn_codegen.ir.program import Program
from lmssn_train.analysis.settling import settling_steps
from lmssn_train.model.behaviour import ShippedBehaviour
from lmssn_train.model.identified import Identified
from lmssn_train.running.guards import step_program
from lmssn_train.running.starting import initialiser_program, starter_program


@dataclass(frozen=True)
class Shipped:
    step: Program
    initialiser: Program | None  # sets the state from past samples, in a model with an encoder
    starter: Program | None  # sets it from the present inputs and outputs


def shipped_programs(model: Identified, behaviour: ShippedBehaviour) -> Shipped:
    """`behaviour.for_model` has filled in the model's defaults."""
    step = step_program(model, behaviour.in_a_step(), settling_steps(model), behaviour.task)
    return Shipped(
        step=step,
        initialiser=initialiser_program(model, step) if model.dynamics.window else None,
        starter=starter_program(model, step) if behaviour.start_function else None,
    )
