"""Which operations of a program share a loop in the C, and who reads their results."""

from collections import defaultdict
from collections.abc import Iterator

from lmssn_codegen.ir.operations import REDUCTIONS, SOURCES
from lmssn_codegen.ir.program import Node, Program, State

RESULT = -1  # as a reader: the step returns or stores the value


class Schedule:
    def __init__(self, program: Program) -> None:
        self.nodes, self.states = program.nodes, program.states
        self.readers: dict[int, list[int]] = defaultdict(list)
        for position, node in enumerate(self.nodes):
            for arg in node.args:
                self.readers[arg].append(position)
        for result in program.results:
            self.readers[result].append(RESULT)

    def final_readers(self, position: int) -> set[int]:
        """The operations that read a value, directly or through views."""
        readers = self.readers[position]
        views = [reader for reader in readers if reader != RESULT and self.nodes[reader].op == "gather"]
        return set(readers).difference(views).union(*map(self.final_readers, views))

    def in_place(self) -> Iterator[State]:
        """The states whose next value can be computed straight into them, as nothing reads the old one after that."""
        runs = {position: run for run in self.runs() for position in run}
        for state in self.states:
            run, old = runs.get(state.next), self.nodes[state.node]
            if run is None or (self.nodes[state.next].type, self.nodes[state.next].size) != (old.type, old.size):
                continue
            viewed = any(reader != RESULT and self.nodes[reader].op == "gather" for reader in self.readers[state.node])
            alongside = [i for i in run if i <= state.next and state.node in varying_args(self.nodes[i]) and not viewed]
            if old.size > 1 and all(0 <= i < run[0] or i in alongside for i in self.final_readers(state.node)):
                yield state

    def is_repeated(self, position: int) -> bool:
        """Whether the C would spell the value out more than once."""
        readers = self.readers[position]
        return len(readers) > 1 or any(self.nodes[reader].op == "max" for reader in readers)

    def length(self, position: int) -> int:
        node = self.nodes[position]
        return self.nodes[node.args[0]].size if node.op in REDUCTIONS else node.size

    def _kind(self, position: int) -> tuple[int, str, int]:
        """Operations of one kind can share a loop."""
        node = self.nodes[position]
        return self.length(position), node.section, position if node.op == "apportion" else -1

    def runs(self) -> Iterator[list[int]]:
        """Group the operations that can be computed together, element by element."""
        run: list[int] = []
        whole: set[int] = set()  # values that exist only once the run has finished
        for position, node in enumerate(self.nodes):
            if node.op == "gather" and any(arg in run or arg in whole for arg in node.args):
                whole.add(position)
            if node.op in (*SOURCES, "gather", "column"):
                continue
            waits = any(arg in whole for arg in node.args) or (node.op == "affine" and node.args[2] in run)
            if run and (waits or self._kind(position) != self._kind(run[0])):
                yield run
                run, whole = [], set()
            run.append(position)
            if node.op in REDUCTIONS:
                whole.add(position)
        if run:
            yield run


def varying_args(node: Node) -> tuple[int, ...]:
    """The operands that are read one element at a time."""
    return {"affine": node.args[1:2], "lookup": node.args[1:], "interpolate": node.args[1:]}.get(node.op, node.args)
