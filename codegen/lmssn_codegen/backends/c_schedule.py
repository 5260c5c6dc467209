"""Which operations of a program share a loop in the C, and who reads their results."""

from collections.abc import Iterator

from lmssn_codegen.ir.operations import MAPS, REDUCTIONS, SOURCES
from lmssn_codegen.ir.program import Node, Program, State

RESULT = -1  # as a reader: the step returns or stores the value
VIEWS = ("gather", "kept")  # they only say where their elements are

Run = list[int]  # nodes that are computed together, element by element


class Schedule:
    def __init__(self, program: Program) -> None:
        self.nodes = program.nodes
        self.readers: list[list[int]] = [[] for _ in self.nodes]
        for position, node in enumerate(self.nodes):
            for arg in node.args[1:2] if node.op == "kept" else node.args:
                self.readers[arg].append(position)
        conditions = {node.condition for node in self.nodes} - {None}
        for result in (*program.output_nodes, *(state.next for state in program.states), *conditions):
            self.readers[result].append(RESULT)  # type: ignore[index]
        self.flags = {node for _, node in program.flags}
        for flag in self.flags:
            if self.nodes[flag].op in VIEWS:
                self.readers[flag].append(RESULT)
        self.runs = list(self._runs())
        self._run_of = {position: run for run in self.runs for position in run}
        self.in_place = {self.following(state): state for state in program.states if self._fits_in_place(state)}

    def following(self, state: State) -> int:
        """The value that a state takes when it is updated."""
        node = self.nodes[state.next]
        return node.args[1] if node.op == "kept" else state.next

    def final_readers(self, position: int) -> set[int]:
        """The operations that read a value, directly or through views."""
        readers = self.readers[position]
        views = [reader for reader in readers if reader != RESULT and self.nodes[reader].op in VIEWS]
        return set(readers).difference(views).union(*map(self.final_readers, views))

    def is_read_after(self, position: int, end: int, updates: set[int]) -> bool:
        """Whether the value is needed after the node `end`, other than by these updates."""
        for reader in set(self.readers[position]) - updates:
            if reader == RESULT or reader > end:
                return True
            if self.nodes[reader].op in VIEWS and self.is_read_after(reader, end, updates):
                return True
        return False

    def is_overtaken(self, position: int) -> bool:
        """Whether its run overwrites a state between the value and one of its readers."""
        last = max(self.readers[position])
        return any(position < other < last for other in self._run_of[position] if other in self.in_place)

    def outlives_its_run(self, position: int) -> bool:
        leaves = any(reader not in self._run_of[position] for reader in self.readers[position])
        return leaves or position in self.flags or self.nodes[position].op in REDUCTIONS

    def is_repeated(self, position: int) -> bool:
        """Whether the C would spell the value out more than once. Float code has a function for a square."""
        readers = self.readers[position]
        if self.nodes[position].type.startswith("float") and len(set(readers)) == 1:
            return len(readers) > 1 and self.nodes[readers[0]].op != "multiply"
        return len(readers) > 1

    def length(self, position: int) -> int:
        node = self.nodes[position]
        return self.nodes[node.args[0]].size if node.op in REDUCTIONS else node.size

    def _fits_in_place(self, state: State) -> bool:
        """Whether the next value can be computed straight into the state, as nothing reads the old one after that."""
        following = self.following(state)
        old, new = self.nodes[state.node], self.nodes[following]
        run = self._run_of.get(following)
        if run is None or old.size == 1 or (new.type, new.size) != (old.type, old.size):
            return False
        if new.condition != (self.nodes[state.next].condition if following != state.next else None):
            return False
        viewed = any(reader != RESULT and self.nodes[reader].op in VIEWS for reader in self.readers[state.node])
        alongside = [i for i in run if i <= following and not viewed and self.nodes[i].op not in (*MAPS, "apportion")]
        return all(0 <= reader < run[0] or reader in alongside for reader in self.final_readers(state.node))

    def _kind(self, position: int) -> tuple[int, str, int | None, int]:
        """Operations of one kind can share a loop."""
        node = self.nodes[position]
        return self.length(position), node.section, node.condition, position if node.op == "apportion" else -1

    def _runs(self) -> Iterator[Run]:
        run: Run = []
        whole: set[int] = set()  # values that exist only once the run has finished
        for position, node in enumerate(self.nodes):
            if run and node.op == "kept" and node.condition != self.nodes[run[0]].condition:
                yield run
                run = []
            if node.op in VIEWS and any(arg in run or arg in whole for arg in node.args):
                whole.add(position)
            if node.op in (*SOURCES, *VIEWS):
                continue
            waits = any(arg in whole for arg in node.args) or (node.op in MAPS and node.args[2] in run)
            if run and (waits or self._kind(position) != self._kind(run[0])):
                yield run
                run = []
                whole = set()
            run.append(position)
            if node.op in REDUCTIONS:
                whole.add(position)
        if run:
            yield run


def varying_args(node: Node) -> tuple[int, ...]:
    """The operands that are read one element at a time."""
    if node.op == "squares":
        return ()
    return node.args[1:2] if node.op in ("affine", "lookup", "interpolate") else node.args
