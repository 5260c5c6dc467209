"""The fast simulator of each family."""

from functools import lru_cache

from lmssn_train.families.family import Family
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.families.narx import Narx
from lmssn_train.running.lmssn import Simulator
from lmssn_train.running.traced import Traced


@lru_cache(maxsize=16)
def simulator_of(dynamics: Family) -> Simulator | Traced:
    """Local model networks have a kernel of their own. Every other family runs its step program."""
    if isinstance(dynamics, Narx):
        return Simulator(dynamics.closed_loop())
    return Simulator(dynamics) if isinstance(dynamics, Lmssn) else Traced(dynamics)
