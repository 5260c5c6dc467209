"""Names for the values of a program that were given none, and for their elements."""

from collections.abc import Iterator
from itertools import count, product
from string import ascii_lowercase

from lmssn_codegen.ir.operations import MAPS, Op
from lmssn_codegen.ir.program import Program, Status

# Such a value is called after its operand, if that has a name ...
_FUNCTIONS: dict[Op, str] = {
    "sigmoid": "sigmoid",
    "tanh": "tanh",
    "exp": "exp",
    "sqrt": "root",
    "absolute": "magnitude",
    "invalid": "is_invalid",
    "max": "largest",
    "sum": "total",
    "clamp": "limited",
    "within": "limited",
    "rounded_output": "in_lsb",
}
# ... and any other after the result that it is a part of.
_PARTS: dict[Op, str] = {
    "add": "sum",
    "subtract": "difference",
    "multiply": "product",
    "divide": "quotient",
    "select": "choice",
    "less": "comparison",
    "either": "condition",
    "any": "condition",
    "gather": "operands",
}


def subjects(step: Program) -> list[str]:
    """For each node, its name or else one that says what it is."""
    nodes = step.nodes
    own = [
        node.name or (nodes[node.args[0]].name.removesuffix("_weights") if node.op in MAPS else "") for node in nodes
    ]
    serves = [name or "result" for name in own]
    for bit, position in step.flags:
        serves[position] = own[position] or str(Status(bit).name).lower()
    for position in reversed(range(len(nodes))):
        for arg in nodes[position].args:
            serves[arg] = own[arg] or serves[position]
    names: list[str] = []
    for position, node in enumerate(nodes):
        if own[position]:
            names.append(own[position])
        elif node.op in _FUNCTIONS and own[node.args[0]]:
            names.append(f"{names[node.args[0]]}_{_FUNCTIONS[node.op]}")
        elif node.op == "gather" and len(node.args) == 1:
            names.append(names[node.args[0]])
        else:
            names.append(f"{serves[position]}_{(_PARTS | _FUNCTIONS).get(node.op, 'value')}")
    return names


def row_labels(program: Program) -> list[tuple[str, ...]]:
    """For each node, what its elements stand for. It is empty where nothing is known."""
    nodes = program.nodes
    held = {state.node: tuple(program.inputs[i].name for i in state.inputs) for state in program.states}
    labels: list[tuple[str, ...]] = []
    for position, node in enumerate(nodes):
        rows = node.rows or held.get(position, ())
        if not rows and node.op == "gather" and any(labels[arg] for arg in node.args):
            joined: list[str] = []
            for arg in node.args:
                name = nodes[arg].name or nodes[arg].label
                joined += labels[arg] or (f"{name}[{i}]" for i in range(nodes[arg].size))
            rows = tuple(joined[i] for i in node.value)
        elif not rows and node.op != "apportion":
            sources = node.args[:1] if node.op in MAPS else node.args
            rows = next((labels[arg] for arg in sources if len(labels[arg]) == node.size), ())
        labels.append(rows)
    return labels


def variants(name: str) -> Iterator[str]:
    """The name, and then the name with _b, _c and so on."""
    yield name
    for length in count(1):
        for letters in product(ascii_lowercase, repeat=length):
            if letters != ("a",):
                yield f"{name}_{''.join(letters)}"
