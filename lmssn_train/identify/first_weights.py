"""The untrained models of each family. Of several, a later one is taken only if it trains clearly better."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, count, islice

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train import limits
from lmssn_train.families.koopman import Koopman
from lmssn_train.families.pnlss import Pnlss, count_terms
from lmssn_train.families.recurrent import Activation, Kind, Layer, Recurrent, shapes
from lmssn_train.families.ssnn import Ssnn
from lmssn_train.families.subnet import Subnet
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.refinement import EFFORT

_HIDDEN = (16,)
_DRAWS = 3  # of a state-space network's hidden layers
_CUBIC_UP_TO = 1500  # parameters; a larger polynomial model is quadratic by default
_MOST_LIFTED = 20  # states, by default
_SLOWEST_LOGARITHM = 0.05  # the size of a pole below which the linear model has no useful form in continuous time
_LONGEST_MEMORY = 30  # samples, of a gate

Weights = dict[str, Array]


@dataclass(frozen=True)
class LinearApproximation:
    """The best one, with states of zero mean and unit variance."""

    change: Array  # [A - I, B, o]
    output: Array  # [C, D, p]
    inputs: Array  # a run of it on training data ...
    states: Array  # ... with the state before each step
    longest: int  # the samples in the longest record

    @property
    def order(self) -> int:
        return len(self.change)

    @property
    def n_inputs(self) -> int:
        return self.inputs.shape[1]


def widened(matrix: Array, columns: int) -> Array:
    """An affine map with that many further operands, which have no effect yet."""
    return np.insert(matrix, [-1] * columns, 0, axis=1)


def hidden_layers(name: str, inputs: int, sizes: Sequence[int], random: np.random.Generator) -> Weights:
    """Random weights that put most of the data on the bend of a tanh."""
    weights = {}
    for layer, units in enumerate(sizes, 1):
        slopes = random.normal(0, 0.7 / np.sqrt(inputs), (units, inputs))
        weights[f"{name}_hidden{layer}"] = np.column_stack([slopes, random.normal(0, 0.7, units)])
        inputs = units
    return weights


def ssnn(linear: LinearApproximation, options: FitOptions) -> list[Ssnn]:
    random = np.random.default_rng(options.seed)
    draws = round(_DRAWS * EFFORT[options.effort])
    return [Ssnn.of(_networks(linear, options, random), linear.n_inputs) for _ in range(draws)]


def pnlss(linear: LinearApproximation, options: FitOptions) -> list[Pnlss]:
    """With a linear output equation, and with a polynomial one."""
    signals = linear.order + linear.n_inputs
    equations = linear.order + len(linear.output)
    degree = options.degree or (3 if equations * count_terms(signals, 3) <= _CUBIC_UP_TO else 2)
    limits.check("parameters", equations * count_terms(signals, degree), limits.PARAMETERS)
    monomials = count_terms(signals, degree) - signals - 1
    return [
        Pnlss.of({"state": widened(linear.change, monomials), "output": output}, linear.n_inputs, degree=degree)
        for output in (linear.output, widened(linear.output, monomials))
    ]


def subnet(linear: LinearApproximation, options: FitOptions) -> list[Subnet]:
    random = np.random.default_rng(options.seed)
    pace = None
    if options.continuous:
        rates = _rates(linear.change)
        signals = np.column_stack([linear.states, linear.inputs, np.ones(len(linear.inputs))])
        pace = float(np.clip(np.std(signals @ rates.T), 1e-3, 1))  # so that f is of size 1, as x is
        linear = replace(linear, change=rates / pace)
    weights = _networks(linear, options, random)
    if options.innovation:
        weights["noise"] = np.zeros((linear.order + len(weights["state_hidden1"]), len(linear.output)))
    weights, history = _with_encoder(weights, linear, options, random)
    return [Subnet.of(weights, linear.n_inputs, history=history, pace=pace)]


def koopman(linear: LinearApproximation, options: FitOptions) -> list[Koopman]:
    random = np.random.default_rng(options.seed)
    hidden = options.hidden or _HIDDEN
    lifted = max(linear.order, options.lifted or min(count_terms(linear.order, 3) - 1, _MOST_LIFTED))
    weights = {
        "state": widened(_lifted_change(linear, lifted), hidden[-1] * linear.n_inputs),
        "output": np.insert(linear.output, [linear.order] * (lifted - linear.order), 0, axis=1),
        **hidden_layers("gain", lifted, hidden, random),
    }
    weights, history = _with_encoder(weights, linear, options, random)
    return [Koopman.of(weights, linear.n_inputs, history=history)]


def recurrent(kind: Kind, options: FitOptions, n_inputs: int, n_outputs: int) -> Recurrent:
    """Random weights, with gates that keep their states for a spread of times."""
    random = np.random.default_rng(options.seed)
    layers: list[Layer] = []

    def add(kind: Kind, sizes: Sequence[int], activation: Activation) -> None:
        inputs = layers[-1].units if layers else n_inputs
        units = sizes[-1]
        maps = [random.uniform(-1, 1, shape) / np.sqrt(shape[1]) for shape in shapes(kind, inputs, sizes)]
        if kind in ("lstm", "gru"):
            keeping = np.log(np.geomspace(1, _LONGEST_MEMORY, units))
            maps[0][:units, -1] = -keeping if kind == "lstm" else 0
            maps[0][units : 2 * units, -1] = keeping
        elif kind == "rnn" and len(sizes) == 1:
            maps[0][:, inputs:-1] = maps[0][:, inputs:-1] / 4 + 0.7 * np.eye(units)
        layers.append(Layer(kind, tuple(maps), activation))

    for units in options.layer_units:
        add(kind, [*options.cell, units], options.activation)
    for units in options.head:
        add("dense", [units], options.activation)
    add("dense", [n_outputs], "linear")
    return Recurrent.of(layers)


def _networks(linear: LinearApproximation, options: FitOptions, random: np.random.Generator) -> Weights:
    """A state and an output network that equal the linear model."""
    hidden = options.hidden or _HIDDEN
    weights = {"state": widened(linear.change, hidden[-1]), "output": widened(linear.output, hidden[-1])}
    for name in ("state", "output"):
        weights |= hidden_layers(name, linear.order + linear.n_inputs, hidden, random)
    return weights


def _with_encoder(
    weights: Weights, linear: LinearApproximation, options: FitOptions, random: np.random.Generator
) -> tuple[Weights, int]:
    """Also returns the past samples that it reads."""
    order = len(weights["state"])
    hidden = options.hidden or _HIDDEN
    history = options.history or min(max(4 * linear.order, 10), 50, linear.longest // 4)
    past = history * (linear.n_inputs + len(linear.output))
    weights = weights | {"encoder": np.zeros((order, past + hidden[-1] + 1))}
    weights |= hidden_layers("encoder", past, hidden, random)
    if options.start == "random":  # small weights in place of the linear model, with states that forget
        for name, size in (("state", 0.1), ("output", 0.3), ("encoder", 0.3)):
            weights[name] = random.normal(0, size / np.sqrt(weights[name].shape[1]), weights[name].shape)
        weights["state"][:, :order] -= 0.3 * np.eye(order)
    return weights, history


def _rates(change: Array) -> Array:
    """The linear state equation in continuous time, with the sample as its unit."""
    from scipy.linalg import logm

    order, size = change.shape
    joint = np.eye(size) + np.pad(change, ((0, size - order), (0, 0)))
    poles = np.linalg.eigvals(joint[:order, :order])
    if (np.abs(poles) < _SLOWEST_LOGARITHM).any() or (np.abs(np.angle(poles)) > 2).any():
        return change  # RK4 could not follow such a pole
    return np.real(logm(joint))[:order]


def _lifted_change(linear: LinearApproximation, lifted: int) -> Array:
    """Let the further states follow monomials of the linear model's, which are the eigenfunctions of its operator.

    Returns the map from [x, u, x * u, 1] to the change of x. No state depends on one of a higher degree, so the
    poles are products of the linear model's.
    """
    order, n_inputs = linear.order, linear.n_inputs
    graded = (each for degree in count(1) for each in combinations_with_replacement(range(order), degree))
    monomials = list(islice(graded, lifted))
    degrees = np.array([len(each) for each in monomials])
    x = np.column_stack([linear.states[:, each].prod(axis=1) for each in monomials])
    x[:, order:] = (x[:, order:] - x[:, order:].mean(axis=0)) / (x[:, order:].std(axis=0) + 1e-9)
    u = linear.inputs[:-1]
    operands = np.column_stack([x[:-1], u, (x[:-1, :, None] * u[:, None]).reshape(len(u), -1), np.ones(len(u))])
    operand_degrees = np.concatenate([degrees, [0] * n_inputs, np.repeat(degrees + 1, n_inputs), [0]])
    change = np.zeros((lifted, len(operand_degrees)))
    change[:order, [*range(order), *range(lifted, lifted + n_inputs), -1]] = linear.change
    for degree in np.unique(degrees[order:]):
        rows = np.flatnonzero(degrees == degree)
        columns = np.flatnonzero(operand_degrees <= degree)
        change[np.ix_(rows, columns)] = np.linalg.lstsq(operands[:, columns], x[1:, rows], rcond=1e-4)[0].T
        own = change[np.ix_(rows, rows)]
        radius = np.abs(np.linalg.eigvals(own)).max()
        change[np.ix_(rows, rows)] = own / max(1, radius / 0.995) - np.eye(len(rows))
    return change
