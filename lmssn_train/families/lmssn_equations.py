"""The equations of an LMSSN, stated for the compiler."""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, Protocol

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_codegen.ir.naming import variants
from lmssn_train.families.local_models import Network, Partition

_Z = "z = [x, u], the states and the standardised inputs."
_TREE = """A network's first local model starts with the validity 1.
Each split then hands that share of one local model's validity to a new one."""
_SOFT_SHARE = "share = sigmoid(split_weights * z + split_offsets)"
_HARD_SHARE = "share = 1 if split_weights * z + split_offsets > 0, else 0"
_GAUSSIANS = """distance = sum_i ((z[i] - centre[i]) / deviation[i])^2 / 2 = sum_i (weights[i] * z[i] + offsets[i])^2
validity = exp(least distance - distance), so that one is 1 however far z is from all of them."""
_LOCAL_MODELS = """local_model = local_model_weights * z + local_model_offsets
linear_part, likewise, is what all local models of an equation have in common."""
_TREE_BLEND = "sum_j validity[j] * local_model[j]"
_GAUSSIAN_BLEND = "(sum_j validity[j] * local_model[j]) / sum_j validity[j]"


class Networks(Protocol):
    """What the equations need of an LMSSN."""

    @property
    def networks(self) -> tuple[Network, ...]: ...
    @property
    def partition(self) -> Partition: ...
    @property
    def hard(self) -> bool: ...
    @property
    def order(self) -> int: ...
    @property
    def n_outputs(self) -> int: ...
    def split_columns(self, network: Network, split: Array) -> tuple[int, ...]: ...


class _Row(NamedTuple):
    label: str
    signals: tuple[int, ...]  # those of z that it has weights for
    weights: Array  # over all of z, and then the offset


def equations(model: Networks, builder: Builder, z: Value) -> list[Value]:
    """Each element of x(k+1) and of y(k). A state equation gives the change, which keeps slow states accurate."""
    z = z.named("z")
    blended = [network for network in model.networks if len(network.local_models) > 1]
    gaussian = model.partition == "lolimot"
    incremental, local_rows, linear_rows = _rows(model)

    validities, totals = [], []
    if blended and gaussian:
        builder.begin("Validity functions", f"{_Z}\n{_GAUSSIANS}")
        for network in blended:
            validities.append(_gaussians(model, builder, z, network))
            totals.append(_total(model, network, validities[-1]))
    elif blended:
        builder.begin("Validity functions", f"{_Z}\n{_HARD_SHARE if model.hard else _SOFT_SHARE}\n{_TREE}")
        validities = _trees(model, builder, z, blended)

    builder.begin("Local models", _LOCAL_MODELS if blended else f"{_Z}\nlinear_part = weights * z + offsets")
    local = iter(_affine(builder, z, local_rows, "local_model"))
    linear = dict(zip(linear_rows, _affine(builder, z, list(linear_rows.values()), "linear_part"), strict=True))
    blends = {}  # by equation: the number of its network, and the values of its local models
    for number, network in enumerate(blended):
        for equation in network.equations:
            blends[equation] = number, builder.concatenate([next(local) for _ in network.local_models])

    results = []
    for equation in range(model.order + model.n_outputs):
        _begin_equation(model, builder, equation, blends, linear)
        terms = [linear[equation]] if equation in linear else []
        if equation in blends:
            number, values = blends[equation]
            blend = (validities[number] * values).sum()
            if gaussian:
                blend = blend.named(f"weighted_{_name(model, equation)}") / totals[number]
            terms.append(blend.named(f"blend_{_name(model, equation)}"))
        if equation in incremental:
            terms.append(z[equation])
        result = sum(terms[1:], terms[0])
        if len(terms) > 1:
            result = result.named(f"{'next' if equation < model.order else 'standard'}_{_name(model, equation)}")
        results.append(result)
    return results


def _begin_equation(
    model: Networks, builder: Builder, equation: int, blends: Collection[int], linear: Collection[int]
) -> None:
    is_state = equation < model.order
    own = range(model.order) if is_state else range(model.order, model.order + model.n_outputs)
    terms = ["x(k)"] if is_state else []
    if any(each in blends for each in own):
        terms.append(_GAUSSIAN_BLEND if model.partition == "lolimot" else _TREE_BLEND)
    if any(each in linear for each in own):
        terms.append("linear_part")
    title, result = ("State equation", "x(k+1)") if is_state else ("Output equation", "y(k)")
    builder.begin(title, f"{result} = {' + '.join(terms)}")


def _name(model: Networks, equation: int) -> str:
    return f"x{equation + 1}" if equation < model.order else f"y{equation - model.order + 1}"


def _label(model: Networks, network: Network) -> str:
    return ", ".join(_name(model, equation) for equation in network.equations)


def _local_labels(owner: str, network: Network) -> list[str]:
    return [f"local model {number} of {owner}" for number in range(1, len(network.local_models) + 1)]


def _rows(model: Networks) -> tuple[set[int], list[_Row], dict[int, _Row]]:
    """The states whose change is computed, the rows of all blended local models, and the rows that need no blend."""
    incremental = set()
    local_rows = []
    linear_rows = {}
    for network in model.networks:
        for equation, rows in zip(network.equations, network.local_models.transpose(1, 0, 2), strict=True):
            name = _name(model, equation)
            if equation < model.order and equation in network.local + network.shared:
                incremental.add(equation)
                rows = rows - np.eye(rows.shape[1])[equation]
            if len(rows) == 1:
                linear_rows[equation] = _Row(name, tuple(sorted(network.local + network.shared)), rows[0])
                continue
            labels = _local_labels(name, network)
            local_rows += [_Row(label, network.local, row) for label, row in zip(labels, rows, strict=True)]
            if network.shared:
                linear_rows[equation] = _Row(name, network.shared, np.append(rows[0, :-1], 0))
    return incremental, local_rows, linear_rows


def _affine(
    builder: Builder, z: Value, rows: Sequence[_Row], name: str, then: Callable[[Value], Value] = lambda vector: vector
) -> list[Value]:
    """One value per row. Rows over the same signals share a table, so a weight fixed at zero costs nothing."""
    groups = defaultdict(list)
    for position, row in enumerate(rows):
        groups[row.signals].append(position)
    values: dict[int, Value] = {}
    for table, (signals, positions) in zip(variants(name), groups.items(), strict=False):
        matrix = np.array([rows[i].weights for i in positions])
        labels = [rows[i].label for i in positions]
        if signals:
            operands = z if signals == tuple(range(len(z))) else z[list(signals)]
            vector = then(operands.affine(matrix[:, signals], matrix[:, -1], table, labels).named(table))
        else:
            vector = builder.constant(matrix[:, -1], f"{table}_offsets", labels)
        values |= {position: vector[i] for i, position in enumerate(positions)}
    return [values[position] for position in range(len(rows))]


def _trees(model: Networks, builder: Builder, z: Value, networks: Sequence[Network]) -> list[Value]:
    def share(split: Value) -> Value:
        return ((split > 0.0).select(1.0, 0.0) if model.hard else split.sigmoid()).named("share")

    roots = [0, *accumulate(len(network.local_models) for network in networks)]
    rows, moves, labels, owners = [], [], [], []
    for root, network in zip(roots, networks, strict=False):
        owner = _label(model, network)
        labels += _local_labels(owner, network)
        owners.append(f"{root} to {len(labels) - 1} for {owner}")
        for child, (parent, split) in enumerate(zip(network.parents, network.splits, strict=True), 1):
            label = f"between local models {parent + 1} and {child + 1} of {owner}"
            rows.append(_Row(label, model.split_columns(network, split), split))
            moves.append((root + parent, root + child))
    shares = builder.concatenate(_affine(builder, z, rows, "split", share))
    validity = shares.apportion(moves).named("validity", labels)
    validity = builder.observe("validity", f"of each local model in the last step: {'; '.join(owners)}", validity, 0, 1)
    return [validity[start:stop] for start, stop in pairwise(roots)]


def _gaussians(model: Networks, builder: Builder, z: Value, network: Network) -> Value:
    name = f"validity_{_name(model, network.equations[0])}"
    owner = _label(model, network)
    axes = np.flatnonzero(np.ptp(network.boxes, axis=0).any(axis=0))  # any other is the same for all, and cancels
    scales = np.sqrt(0.5) / network.deviations[:, axes]
    operands = z if len(axes) == len(z) else z[np.take(network.splitting, axes)]
    distances = operands.squares(scales, -scales * network.centres[:, axes], name, _local_labels(owner, network))
    exponent = (0.0 - distances.named(f"{name}_distance")).named(f"{name}_exponent")
    gaussians = (exponent - exponent.max()).exp().named(name)
    description = f"of each local model for {owner} in the last step, over that of the most valid one"
    return builder.observe(name, description, gaussians, 0, 1)


def _total(model: Networks, network: Network, gaussians: Value) -> Value:
    """One of them is 1, so the clamp changes nothing. It tells integer code the range."""
    return gaussians.sum().clamp(0.5, len(gaussians) + 1.0).named(f"validity_{_name(model, network.equations[0])}_sum")
