"""The order of a program's nodes: section by section, so that each stands once in the C."""

from collections import defaultdict

from lmssn_codegen.ir.operations import SOURCES
from lmssn_codegen.ir.program import Program

Section = tuple[str, int | None]  # a heading, and the condition that it runs under


def in_section_order(program: Program) -> Program:
    """Keep each section together, unless two need each other's results. Views and sources go with their readers."""
    nodes = program.nodes
    pending: dict[Section, list[int]] = defaultdict(list)
    needs: list[set[int]] = []  # the computed nodes that each node reads, directly or through views
    for position, node in enumerate(nodes):
        needs.append(set())
        for arg in node.reads:
            needs[position] |= needs[arg] if nodes[arg].op in (*SOURCES, "gather") else {arg}
        if node.op not in (*SOURCES, "gather"):
            pending[node.section, node.condition].append(position)
    placed = {0: None}  # an ordered set

    def place(position: int) -> None:
        if position not in placed:
            for arg in nodes[position].reads:
                place(arg)
            placed[position] = None

    def ready(section: Section) -> list[int]:
        """Its first nodes, as far as they need nothing of a section that is still to come."""
        own = set(pending[section])
        waits = (
            i for i, position in enumerate(pending[section]) if any(n not in placed for n in needs[position] - own)
        )
        return pending[section][: next(waits, None)]

    while pending:
        by_start = sorted(pending, key=lambda section: pending[section][0])
        whole = (section for section in by_start if len(ready(section)) == len(pending[section]))
        section = next(whole, by_start[0])
        taken = ready(section)
        for position in taken:
            place(position)
        del pending[section][: len(taken)]
        if not pending[section]:
            del pending[section]
    for position in range(len(nodes)):
        place(position)
    return program.arranged(list(placed))
