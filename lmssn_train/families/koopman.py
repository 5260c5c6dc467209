"""The Koopman form: linear dynamics in lifted states, with an input gain that depends on the state."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement, count, islice
from typing import TYPE_CHECKING, Literal, Self

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.encoded import OPTIONS, Encoded
from lmssn_train.families.ssnn import HIDDEN
from lmssn_train.families.weighted import LinearStart, widened

if TYPE_CHECKING:
    from lmssn_train.identify.options import FitOptions

_MOST_LIFTED = 20  # states, by default


@dataclass(frozen=True, eq=False, kw_only=True)
class Koopman(Encoded):
    """x(k+1) = A x + B(x) u + o and y = C x + D u + p, where B(x) is a tanh network with a linear term."""

    KINDS = {"koopman": (*OPTIONS, "lifted")}

    family: Literal["koopman"] = "koopman"

    @classmethod
    def starts(cls, linear: LinearStart, options: "FitOptions") -> Iterator[Self]:
        order, hidden = linear.order, options.hidden or HIDDEN
        cubic = (order + 1) * (order + 2) * (order + 3) // 6 - 1
        lifted = max(order, options.lifted or min(cubic, _MOST_LIFTED))
        weights = {
            "state": widened(_lifted_change(linear, lifted), hidden[-1] * linear.inputs.shape[1]),
            "output": np.insert(linear.output, [order] * (lifted - order), 0, axis=1),
        }
        yield cls.with_encoder(linear, options, weights | linear.hidden_layers("gain", lifted, hidden))

    def step(self, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
        builder.section = "Output equation"
        y = self.map(builder, "output", x, u)
        builder.section = "State equation"
        terms = builder.concatenate([x, self.hidden(builder, "gain", x)])
        term, signal = np.divmod(np.arange(len(terms) * len(u)), len(u))
        return x + self.map(builder, "state", x, u, (terms[term] * u[signal]).named("gain_term")), y

    def describe(self, outputs: Sequence[str]) -> str:
        hidden = ", ".join(map(str, self.hidden_sizes("gain")))
        return f"Lifted states: {self.order}; hidden units of B: {hidden}; encoder of {self.history} past samples"


def _lifted_change(linear: LinearStart, lifted: int) -> Array:
    """Let the further states follow monomials of the linear model's, which are the eigenfunctions of its operator.

    Returns the map from [x, u, x * u, 1] to the change of x. No state depends on one of a higher degree, so the
    poles are products of the linear model's.
    """
    order, u = linear.order, linear.inputs[:-1]
    graded = (m for degree in count(1) for m in combinations_with_replacement(range(order), degree))
    monomials = list(islice(graded, lifted))
    x, degrees = (
        np.column_stack([linear.states[:, m].prod(axis=1) for m in monomials]),
        np.array([*map(len, monomials)]),
    )
    x[:, order:] = (x[:, order:] - x[:, order:].mean(axis=0)) / (x[:, order:].std(axis=0) + 1e-9)
    operands = np.column_stack([x[:-1], u, (x[:-1, :, None] * u[:, None]).reshape(len(u), -1), np.ones(len(u))])
    needed = np.concatenate([degrees, [0] * u.shape[1], np.repeat(degrees + 1, u.shape[1]), [0]])
    change = np.zeros((lifted, len(needed)))
    change[:order, [*range(order), *range(lifted, lifted + u.shape[1]), -1]] = linear.change
    for degree in np.unique(degrees[order:]):
        rows, columns = np.flatnonzero(degrees == degree), np.flatnonzero(needed <= degree)
        following = np.linalg.lstsq(operands[:, columns], x[1:, rows], rcond=1e-4)[0].T
        change[np.ix_(rows, columns)] = following
        radius = np.abs(np.linalg.eigvals(change[np.ix_(rows, rows)])).max()
        change[np.ix_(rows, rows)] = change[np.ix_(rows, rows)] / max(1, radius / 0.995) - np.eye(len(rows))
    return change
