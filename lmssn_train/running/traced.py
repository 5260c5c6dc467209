"""Any family from its step program: simulated by the kernel, and differentiated backwards through the program."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Program
from lmssn_train.families.programs import Trace, equation_nodes, free_run_program
from lmssn_train.families.weighted import Parametric
from lmssn_train.running import traced_kernel as kernel
from lmssn_train.running.derivatives import Linearisation, Terms

Slopes = list[Array | int]  # of an element-wise operation by each operand


class ProgramSimulator:
    def __init__(self, program: Program) -> None:
        self._assembly = kernel.Assembly(program)
        self._weights = self._assembly.weights
        self.order = len(self._assembly.ports.states)

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        """Return the states before saturation and the outputs. `state` is advanced in place."""
        return self._run(inputs, state, 0)[:2]

    def _run(self, inputs: Array, state: Array, recorded: int) -> tuple[Array, Array, Array]:
        assembly, samples = self._assembly, len(inputs)
        states = np.empty((samples, self.order))
        outputs = np.empty((samples, len(assembly.ports.outputs)))
        results = states, outputs, np.empty((samples, recorded), np.float32)
        inputs = np.require(inputs, float, ["C", "W"])
        registers = assembly.registers.copy()
        kernel.run(assembly.code, assembly.picks, self._weights, registers, assembly.ports, inputs, state, results)
        return results


class Traced(ProgramSimulator):
    """The `Trainable` form of a `Parametric` family. Its `parameters` are those that the program reads.

    If positions are given as `trained`, the others stay as they are.
    """

    def __init__(self, dynamics: Parametric, trace: Trace = free_run_program, trained: Array | None = None) -> None:
        self._dynamics = dynamics
        self._program = trace(dynamics)
        super().__init__(self._program)
        self._positions = dynamics.positions_in(self._program)
        self._tiled = np.concatenate([kernel.tiled(matrix) for matrix in self._positions.values()])
        self._trained = np.intersect1d(self._tiled, np.arange(dynamics.n_parameters) if trained is None else trained)
        self._values = np.append(dynamics.parameters, 0)  # by position, so that -1 gives 0
        self.parameters = self._values[self._trained]

    @property
    def model(self) -> Parametric:
        return self._dynamics.with_parameters(self._values[:-1])

    def with_parameters(self, parameters: Array) -> Self:
        self.terms  # noqa: B018 - so that the copies share it
        changed = copy(self)
        changed.parameters = parameters
        changed._values = self._values.copy()
        changed._values[self._trained] = parameters
        changed._weights = changed._values[self._tiled]
        return changed

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        """The gains are the derivatives by the results of the affine maps, and the features are all registers."""
        _, outputs, record = self._run(inputs, state, len(self._assembly.registers))

        def slopes(index: int) -> Slopes:
            node = self._program.nodes[index]
            return _slopes(node.op, lambda i: record.T[self._assembly.slots[(*node.args, index)[i]], None])

        transitions, gains = self._backwards(slopes, self._values.astype(np.float32), len(inputs))
        return Linearisation(outputs, transitions.T.copy(), gains[self._acting].T.copy(), record)

    def _backwards(self, slopes: Callable[[int], Slopes], values: Array, samples: int) -> tuple[Array, Array]:
        """d equation / d state and d equation / d row of each affine map, as (states or rows, equations, samples)."""
        nodes, equations = self._program.nodes, equation_nodes(self._program)
        derivatives: dict[int, Array] = {}

        def add(index: int, part: Array) -> None:
            if len(part) != nodes[index].size:  # a scalar that was broadcast
                part = part.sum(axis=0, keepdims=True)
            derivatives[index] = derivatives[index] + part if index in derivatives else part

        def distribute(indices: list[int], whole: Array) -> None:
            parts = np.split(whole, np.cumsum([nodes[index].size for index in indices]))
            for index, part in zip(indices, parts, strict=False):
                add(index, part)

        identity = np.eye(sum(nodes[index].size for index in equations), dtype=np.float32)
        distribute(equations, identity[:, :, None].repeat(samples, axis=2))
        for index, node in reversed(list(enumerate(nodes))):
            if index not in derivatives or not node.args:
                continue
            if node.op == "affine":
                add(node.args[2], np.tensordot(values[self._positions[index][:, :-1]].T, derivatives[index], 1))
                continue
            own = derivatives.pop(index)
            if node.op == "gather":
                count = sum(nodes[arg].size for arg in node.args)
                if not np.array_equal(node.value, np.arange(count)):
                    own = np.tensordot(np.eye(count, dtype=np.float32)[:, node.value], own, 1)
                distribute(list(node.args), own)
                continue
            for arg, slope in zip(node.args, slopes(index), strict=False):
                if nodes[arg].op != "constant" and nodes[arg].type != "bool":
                    add(arg, own if isinstance(slope, int) and slope == 1 else own * slope)
        gains = np.concatenate([derivatives[index] for index in self._positions])
        return derivatives[self._program.states[0].node], gains

    @cached_property
    def _acting(self) -> Array:
        """Which rows of the affine maps can act on which equations. With positive slopes, no two paths cancel."""
        weights = np.full(len(self._values), 0.5, np.float32)
        gains = self._backwards(lambda index: [1] * len(self._program.nodes[index].args), weights, 1)[1]
        return gains[:, :, 0] != 0

    @cached_property
    def terms(self) -> Terms:
        """A weight acts through its row's gain, times its column's operand."""
        rows = []
        for index, matrix in self._positions.items():
            operands = np.append(self._assembly.slots[self._program.nodes[index].args[2]], kernel.ONE)
            pairs = zip(matrix, np.isin(matrix, self._trained), strict=True)
            rows += [(positions[trained], operands[trained]) for positions, trained in pairs]
        parts = []
        for gain, (row, equation) in enumerate(np.argwhere(self._acting)):
            positions, features = rows[row]
            parts.append(np.broadcast_arrays(equation, np.searchsorted(self._trained, positions), gain, features))
        return Terms(*np.hstack(parts))


def _slopes(op: str, value: Callable[[int], Array]) -> Slopes:
    """`value` gives an operand, or for -1 the result."""
    match op:
        case "stored":
            return [1]
        case "add":
            return [1, 1]
        case "subtract":
            return [1, -1]
        case "multiply":
            return [value(1), value(0)]
        case "tanh":
            return [1 - value(-1) ** 2]
        case "sigmoid":
            return [value(-1) * (1 - value(-1))]
        case "clamp":
            return [value(0) == value(-1)]
        case "select":
            return [0, value(0), 1 - value(0)]
    raise NotImplementedError(f"training cannot differentiate {op}")
