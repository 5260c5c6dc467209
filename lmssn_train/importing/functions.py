"""ONNX's functions of one tensor, made of the operations that a step program has.

Each takes the tensor, and then its attributes by their names in ONNX.
"""

import math
from collections.abc import Callable, Sequence

from numpy.typing import ArrayLike

from lmssn_train.importing.graph import RefusedError, Term, constant, elements

_LEAST_DIVISOR = 1e-30


def larger(a: Term, b: Term | ArrayLike) -> Term:
    return a.like(b).if_less(a, a, b)


def smaller(a: Term, b: Term | ArrayLike) -> Term:
    return a.if_less(b, a, b)


def quotient(a: Term, b: Term) -> Term:
    """The step program divides by positive numbers only."""
    if not b.array.imag.any():
        return a * constant(1 / b.array.real, "the reciprocal of its divisor")
    if all(b.graph.nodes[owner].op in ("sqrt", "sigmoid") for owner in set(b.graph.owners(b.array).flat)):
        return a / b
    return b.if_less(0.0, -a, a) / larger(abs(b), _LEAST_DIVISOR)


def power(x: Term, exponent: Term) -> Term:
    exponents = set(constant(exponent, "its exponent").flat)
    value = exponents.pop()
    if exponents or 2 * value not in range(-16, 17) or not value:
        raise RefusedError("its exponent must be one multiple of 0.5, from -8 to 8")
    factors = [x] * int(abs(value))
    if value % 1:
        factors.append(x.apply("sqrt"))
    product = math.prod(factors[1:], start=factors[0])
    return product if value > 0 else quotient(x.like(1.0), product)


def _polynomial(x: Term, coefficients: Sequence[float]) -> Term:
    """From the highest power down."""
    total = x * coefficients[0] + coefficients[1]
    for coefficient in coefficients[2:]:
        total = total * x + coefficient
    return total


def _decay(x: Term) -> Term:
    """exp(-|x|), as the step program's exp takes no positive argument."""
    return (-abs(x)).apply("exp")


def _exp(x: Term) -> Term:
    return x.if_less(0.0, _decay(x), 1.0 / larger(_decay(x), _LEAST_DIVISOR))


def _softplus(x: Term) -> Term:
    """max(x, 0) + log(1 + e) with e = exp(-|x|). That logarithm is 2 atanh(z), and z = e / (2 + e) is at most 1/3."""
    z = _decay(x) / (_decay(x) + 2.0)
    return larger(x, 0.0) + z * _polynomial(z * z, [2 / n for n in range(13, 0, -2)])


def _erf(x: Term) -> Term:
    """Abramowitz and Stegun, 7.1.26, which is within 1.5e-7."""
    size = abs(x.apply("clamp", -4.0, 4.0))
    t = 1.0 / (size * 0.3275911 + 1.0)
    series = t * _polynomial(t, [1.061405429, -1.453152027, 1.421413741, -0.284496736, 0.254829592])
    rest = series * (-(size * size)).apply("exp")
    return x.if_less(0.0, rest - 1.0, 1.0 - rest)


def _gelu(x: Term, approximate: str = "none") -> Term:
    if approximate != "tanh":
        return x * (_erf(x * math.sqrt(0.5)) * 0.5 + 0.5)
    near = x.apply("clamp", -8.0, 8.0)
    return x * (near * (near * near * 0.044715 + 1.0) * math.sqrt(8 / math.pi)).apply("sigmoid")


def _elu(x: Term, alpha: float = 1.0) -> Term:
    return x.if_less(0.0, (_decay(x) - 1.0) * alpha, x)


def _hard_sigmoid(x: Term, alpha: float = 0.2, beta: float = 0.5) -> Term:
    return (x * alpha + beta).apply("clamp", 0.0, 1.0)


def clip(x: Term, low: Term | float | None, high: Term | float | None) -> Term:
    """Exporters write "no limit" as a huge one."""
    ends = [None if end is None or (abs(elements(end).real) > 1e30).all() else x.like(end) for end in (low, high)]
    if all(end and not end.array.imag.any() for end in ends):
        return x.apply("clamp", *filter(None, ends))
    for end, limit in zip(ends, (larger, smaller), strict=True):
        if end:
            x = limit(x, end)
    return x


FUNCTIONS: dict[str, Callable[..., Term]] = {
    "Abs": abs,
    "Affine": lambda x, alpha=1.0, beta=0.0: x * alpha + beta,
    "Celu": lambda x, alpha=1.0: _elu(x * (1 / alpha)) * alpha,
    "Elu": _elu,
    "Erf": _erf,
    "Exp": _exp,
    "Gelu": _gelu,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": lambda x: x * _hard_sigmoid(x, 1 / 6),
    "LeakyRelu": lambda x, alpha=0.01: x.if_less(0.0, x * alpha, x),
    "Mish": lambda x: x * _softplus(x).apply("tanh"),
    "Neg": lambda x: -x,
    "Not": lambda x: 1.0 - x,
    "Reciprocal": lambda x: quotient(x.like(1.0), x),
    "Relu": lambda x: larger(x, 0.0),
    "ScaledTanh": lambda x, alpha=1.0, beta=1.0: (x * beta).apply("tanh") * alpha,
    "Selu": lambda x, alpha=1.6732632423543772, gamma=1.0507009873554805: _elu(x, alpha) * gamma,
    "Sigmoid": lambda x: x.apply("sigmoid"),
    "Sign": lambda x: x.if_less(0.0, -1.0, x.like(0.0).if_less(x, 1.0, 0.0)),
    "Softplus": _softplus,
    "Softsign": lambda x: x / (abs(x) + 1.0),
    "Sqrt": lambda x: x.apply("sqrt"),
    "Swish": lambda x, alpha=1.0: x * (x * alpha).apply("sigmoid"),
    "Tanh": lambda x: x.apply("tanh"),
    "ThresholdedRelu": lambda x, alpha=1.0: x.like(alpha).if_less(x, x, 0.0),
}
