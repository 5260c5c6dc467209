"""An LMSSN laid out for the kernel: simulation, derivatives and the parameter vector."""

from copy import copy

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.running import lmssn_kernel as kernel
from lmssn_train.running.derivatives import Linearisation, Terms
from lmssn_train.running.simd import padded


class Simulator:
    """The `Trainable` form of an `Lmssn`."""

    def __init__(self, model: Lmssn) -> None:
        self._structure, self.order, self._n_outputs = model, model.order, model.n_outputs
        self._kind = kernel.GAUSSIAN if model.partition == "lolimot" else kernel.HARD if model.hard else kernel.SOFT
        self._limits = np.ascontiguousarray(model.limits, float)
        self._exponents = _exponents(model)
        self.wiring, local_rows = _wire(model)
        wiring, splits = self.wiring, len(self.wiring.parent)
        self._kernel_rows = np.concatenate([np.arange(splits), splits + local_rows])
        self.numbering = model.numbering()
        self.local_numbering = self.numbering[splits + local_rows]  # per local row of the wiring

        gaussian, gates = self._kind == kernel.GAUSSIAN, splits + len(self._exponents)
        self._gain_rows = np.append(
            gates + np.arange(len(local_rows)), wiring.owner if gaussian else wiring.blend_split
        )
        self._gain_equations = np.append(
            wiring.equation, wiring.equation[slice(None) if gaussian else wiring.blend_child]
        )
        numbers = np.vstack([self.local_numbering, self.numbering[wiring.blend_split]])
        gain, feature = np.nonzero(numbers >= 0)
        self.terms = Terms(self._gain_equations[gain], numbers[gain, feature], gain, feature)

        parameters = np.zeros(self.numbering.max() + 2)
        parameters[self.numbering] = model.rows
        self._load(parameters[:-1])

    def _load(self, parameters: Array) -> None:
        self.parameters = parameters
        self._rows = np.append(parameters, 0)[self.numbering]
        gates, inner = self._exponents.shape
        self._weights = np.zeros((inner, padded(gates + len(self._rows), 8)))
        self._weights[:, :gates] = self._exponents.T
        self._weights[: self._rows.shape[1], gates : gates + len(self._rows)] = self._rows[self._kernel_rows].T

    @property
    def model(self) -> Lmssn:
        return self._structure.with_rows(self._rows)

    def with_parameters(self, parameters: Array) -> "Simulator":
        changed = copy(self)
        changed._load(parameters)
        return changed

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        """Return the states before saturation and the outputs. `state` is advanced in place."""
        return self._run(inputs, state, np.empty((0, 0), np.float32))[:2]

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        """Simulate with derivatives. The first gains are the validities of the local rows; the features are z."""
        order, width, (low, high) = self.order, self._rows.shape[1], self._limits
        gains = np.empty((len(inputs), len(self._gain_rows)), np.float32)
        states, outputs, saturated = self._run(inputs, state, gains)
        features = np.ones((len(inputs), width), np.float32)
        features[:, :order], features[:, order:-1] = states, inputs
        transitions = self._through(gains, self._weights[:order])
        if saturated:
            features[:, :order] = states.clip(low, high)
        if self._kind == kernel.GAUSSIAN:
            transitions += 2 * features[:, None, :order] * self._through(gains, self._weights[width : width + order])
        if saturated:
            transitions *= ((low <= states) & (states <= high))[:, None]
        return Linearisation(outputs, transitions, gains, features)

    def _through(self, gains: Array, weights: Array) -> Array:
        """d equation / d signal (samples, equations, signals), from the rows' weights for those signals."""
        slopes = np.zeros((gains.shape[1], self.order + self._n_outputs, len(weights)), np.float32)
        slopes[np.arange(len(slopes)), self._gain_equations] = weights.T[self._gain_rows]
        return (gains @ slopes.reshape(len(slopes), slopes[0].size)).reshape(len(gains), *slopes.shape[1:])

    def _run(self, inputs: Array, state: Array, gains: Array) -> tuple[Array, Array, bool]:
        states, outputs = np.empty((len(inputs), self.order)), np.empty((len(inputs), self._n_outputs))
        scratch = kernel.Scratch(
            inner=np.ones((1, len(self._weights))),
            rows=np.empty((1, self._weights.shape[1])),
            gate=np.empty(self._weights.shape[1]),
            slope=np.empty(len(self.wiring.parent)),
            validity=np.empty(self.wiring.root[-1]),
            sums=np.empty(self.order + self._n_outputs),
        )
        inputs = np.require(inputs, float, ["C", "W"])
        model = self._kind, self._weights, self.wiring, self._limits
        return states, outputs, kernel.run(*model, inputs, state, scratch, states, outputs, gains)


def _exponents(model: Lmssn) -> Array:
    """Each Gaussian's exponent as an affine row over [z, z^2]. No rows for trees."""
    if model.partition != "lolimot":
        return np.empty((0, model.width))
    blocks = []
    for network in model.networks:
        rows, signals = np.zeros((len(network.local_models), 2 * model.width - 1)), np.array(network.splitting, int)
        if len(network.boxes):
            precision = network.deviations**-2
            rows[:, signals], rows[:, model.width + signals] = precision * network.centres, -precision / 2
            rows[:, model.width - 1] = -np.sum(precision * network.centres**2, axis=1) / 2
        blocks.append(rows)
    return np.vstack(blocks)


def _wire(model: Lmssn) -> tuple[kernel.Wiring, Array]:
    """The kernel wants each equation's local rows together. Also returns where those are among the model's."""
    lists: dict[str, list[int]] = {name: [] for name in kernel.Wiring._fields}
    order: list[int] = []
    root = 0
    for network in model.networks:
        models, equations, first = len(network.local_models), len(network.equations), len(order)
        starts = first + models * np.arange(equations)
        for child, parent in enumerate(network.parents, 1):
            lists["blend_split"] += [len(lists["parent"])] * equations
            lists["blend_parent"] += list(starts + parent)
            lists["blend_child"] += list(starts + child)
            lists["parent"].append(root + parent)
            lists["child"].append(root + child)
        lists["root"].append(root)
        lists["owner"] += list(range(root, root + models)) * equations
        lists["equation"] += list(np.repeat(network.equations, models))
        order += list(first + np.arange(models * equations).reshape(models, equations).T.ravel())
        root += models
    lists["root"].append(root)
    return kernel.Wiring(**{name: np.array(each, np.uint32) for name, each in lists.items()}), np.array(order)
