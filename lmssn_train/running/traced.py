"""Any family as the optimiser sees it: simulated by the kernel, and differentiated backwards through its program."""

from collections.abc import Callable
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.program import Node
from lmssn_train.families.programs import Numbered, Trace, free_run_program
from lmssn_train.running import traced_kernel as kernel
from lmssn_train.running.derivatives import Linearisation, Terms


class Traced:
    """`dynamics` has `parameters` and `with_parameters`. Those that the program does not read are left out here."""

    def __init__(self, dynamics: Any, trace: Trace = free_run_program) -> None:
        self._dynamics, self._numbered = dynamics, Numbered.of(dynamics, trace)
        self._assembly, program = kernel.assemble(self._numbered), self._numbered.program
        states = [state.node for state in program.states], [state.next for state in program.states]
        self._ports = tuple(
            np.concatenate([[], *(self._assembly.slots[node] for node in nodes)]).astype(np.uint32)
            for nodes in ([0], *states, program.output_nodes)
        )
        self.order, self._read = len(self._ports[1]), np.setdiff1d(self._assembly.numbers, 0)
        self._values = np.append(0, dynamics.parameters)  # by number
        self._load(self._values[self._read])

    def _load(self, parameters: Array) -> None:
        self.parameters, self._values = parameters, self._values.copy()
        self._values[self._read] = parameters
        self._weights = self._values[self._assembly.numbers]

    @property
    def model(self) -> Any:
        return self._dynamics.with_parameters(self._values[1:])

    def with_parameters(self, parameters: Array) -> "Traced":
        self.terms  # noqa: B018 - so that the copies share it
        changed = copy(self)
        changed._load(parameters)
        return changed

    def simulate(self, inputs: Array, state: Array) -> tuple[Array, Array]:
        """Return the states before saturation and the outputs. `state` is advanced in place."""
        return self._run(inputs, state, 0)[:2]

    def _run(self, inputs: Array, state: Array, recorded: int) -> tuple[Array, Array, Array]:
        samples, (code, picks, registers, *_) = len(inputs), self._assembly
        outputs, record = np.empty((samples, len(self._ports[3]))), np.empty((samples, recorded), np.float32)
        results, inputs = (np.empty((samples, self.order)), outputs, record), np.require(inputs, float, ["C", "W"])
        kernel.run(code, picks, self._weights, registers.copy(), self._ports, inputs, state, results)
        return results

    def linearise(self, inputs: Array, state: Array) -> Linearisation:
        """The gains are the derivatives by the results of the affine maps, and the features are all registers."""
        _, outputs, record = self._run(inputs, state, len(self._assembly.registers))
        registers, slots, values = record.T, self._assembly.slots, self._values.astype(np.float32)

        def slopes(position: int, node: Node) -> list[Any]:
            return _slopes(node.op, lambda i: registers[slots[(*node.args, position)[i]], None])

        transitions, gains = self._backwards(slopes, values, len(inputs))
        return Linearisation(outputs, transitions.T.copy(), gains[self._acting].T.copy(), record)

    def _backwards(self, slopes: Callable[[int, Node], list[Any]], values: Array, samples: int) -> tuple[Array, Array]:
        """d equation / d state and d equation / d row of each affine map, as (states or rows, equations, samples)."""
        nodes, maps, results = self._numbered.program.nodes, self._numbered.maps, self._numbered.results
        sizes = [nodes[each].size for each in results]
        seeds = np.split(np.eye(sum(sizes), dtype=np.float32)[:, :, None].repeat(samples, 2), np.cumsum(sizes))
        derivatives: dict[int, Array] = {}

        def add(position: int, part: Array) -> None:
            part = part if len(part) == nodes[position].size else part.sum(axis=0, keepdims=True)
            derivatives[position] = derivatives[position] + part if position in derivatives else part

        for result, seed in zip(results, seeds, strict=False):
            add(result, seed)
        for position, node in reversed(list(enumerate(nodes))):
            if position not in derivatives or not node.args:
                continue
            own = derivatives[position] if position in maps else derivatives.pop(position)
            if node.op == "affine":
                add(node.args[2], np.tensordot(values[maps[position][:, :-1]].T, own, 1))
            elif node.op == "gather":
                ends = np.cumsum([nodes[arg].size for arg in node.args])
                if not np.array_equal(node.value, np.arange(ends[-1])):
                    own = np.tensordot(np.eye(ends[-1], dtype=np.float32)[:, node.value], own, 1)
                for arg, part in zip(node.args, np.split(own, ends), strict=False):
                    add(arg, part)
            else:
                for arg, slope in zip(node.args, slopes(position, node), strict=False):
                    if slope is not None and nodes[arg].op != "constant":
                        add(arg, own if slope is True else own * slope)
        return derivatives[self._numbered.program.states[0].node], np.concatenate([derivatives[i] for i in maps])

    @cached_property
    def _acting(self) -> Array:
        """Which rows of the affine maps can act on which equations."""
        gains = self._backwards(lambda _, node: [True] * len(node.args), np.full(len(self._values), 0.5, "f4"), 1)[1]
        return gains[:, :, 0] != 0

    @cached_property
    def terms(self) -> Terms:
        """A weight acts through its row's gain, times its column's operand."""
        nodes, slots, parts = self._numbered.program.nodes, self._assembly.slots, []
        rows = [
            (row, np.append(slots[nodes[i].args[2]], kernel.ONE)) for i, m in self._numbered.maps.items() for row in m
        ]
        for gain, (row, equation) in enumerate(np.argwhere(self._acting)):
            numbers, features = rows[row]
            columns = np.broadcast_arrays(equation, np.searchsorted(self._read, numbers), gain, features)
            parts.append(np.array(columns)[:, numbers > 0])
        return Terms(*np.hstack(parts))


def _slopes(op: str, value: Callable[[int], Array]) -> list[Any]:
    """Of an element-wise operation by each operand. `value` gives an operand, or for -1 the result. True means 1."""
    match op:
        case "add":
            return [True, True]
        case "subtract":
            return [True, -1]
        case "multiply":
            return [value(1), value(0)]
        case "tanh":
            return [1 - value(-1) ** 2]
        case "sigmoid":
            return [value(-1) * (1 - value(-1))]
        case "clamp":
            return [value(0) == value(-1)]
        case "select":
            return [None, value(0), 1 - value(0)]
    return [True] * (op == "stored")
