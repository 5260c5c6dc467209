"""The fast forms of each family. Local model networks have a kernel of their own; all others run their step program."""

from functools import lru_cache

from lmssn_train.families.family import Family
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.narx import Narx
from lmssn_train.families.programs import free_run_program, training_program
from lmssn_train.families.weighted import Parametric
from lmssn_train.running.lmssn import Simulator
from lmssn_train.running.narx import ClosedLoop
from lmssn_train.running.traced import ProgramSimulator, Traced

Differentiable = Lmssn | Narx | Parametric
TrainableForm = Simulator | ClosedLoop | Traced


@lru_cache(maxsize=16)
def simulator_of(dynamics: Family) -> Simulator | ProgramSimulator:
    """For free runs."""
    if isinstance(dynamics, Narx):
        return Simulator(dynamics.closed_loop())
    if isinstance(dynamics, Lmssn):
        return Simulator(dynamics)
    return ProgramSimulator(free_run_program(dynamics))


def trainable_of(dynamics: Differentiable) -> TrainableForm:
    """For the optimiser. A noise model takes the inputs of its `training_program`."""
    if isinstance(dynamics, Narx):
        return ClosedLoop(dynamics)
    if isinstance(dynamics, Lmssn):
        return Simulator(dynamics)
    return Traced(dynamics, training_program)
