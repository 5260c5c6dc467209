"""The equations of an LMSSN, stated for the compiler."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from itertools import accumulate, pairwise

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.families.lmssn import Lmssn, Network

Row = tuple[tuple[int, ...], Array]  # the signals that a row has weights for, and the row over all of z


def equations(model: Lmssn, builder: Builder, z: Value) -> list[Value]:
    """Each element of x(k+1) and of y(k). A state equation gives the change, which keeps slow states accurate."""
    z = z.named("z")
    blended = [network for network in model.networks if len(network.local_models) > 1]
    incremental, local_rows, linear_rows = _rows(model)

    sections = ["State equation"] * model.order + ["Output equation"] * model.n_outputs

    builder.section = "Validity functions"
    trees = _trees(model, builder, z, blended) if blended and model.partition != "lolimot" else []

    builder.section = "Local models"
    local = iter(_affine(builder, z, local_rows, "local_model"))
    linear = _affine(builder, z, list(linear_rows.values()), "linear_part")
    terms = defaultdict(list, {equation: [value] for equation, value in zip(linear_rows, linear, strict=True)})

    for number, network in enumerate(blended):
        values = [builder.concatenate([next(local) for _ in network.local_models]) for _ in network.equations]
        blends = [] if trees else _gaussian_blends(model, builder, z, network, values)
        for i, equation in enumerate(network.equations):
            builder.section = sections[equation]
            blend = (trees[number] * values[i]).sum() if trees else blends[i]
            terms[equation].append(blend.named(f"blend_{_name(model, equation)}"))
    results = []
    for equation, builder.section in enumerate(sections):
        first, *others = terms[equation] + ([z[equation]] if equation in incremental else [])
        results.append(sum(others, first))
    return results


def _name(model: Lmssn, equation: int) -> str:
    return f"x{equation + 1}" if equation < model.order else f"y{equation - model.order + 1}"


def _label(model: Lmssn, network: Network) -> str:
    return ", ".join(_name(model, equation) for equation in network.equations)


def _rows(model: Lmssn) -> tuple[set[int], list[Row], dict[int, Row]]:
    """The states whose change is computed, the rows of all blended local models, and the rows that need no blend."""
    incremental, local_rows, linear_rows = set(), [], {}
    for network in model.networks:
        for equation, rows in zip(network.equations, network.local_models.transpose(1, 0, 2), strict=True):
            if equation < model.order and equation in network.local + network.shared:
                incremental.add(equation)
                rows = rows - np.eye(model.width)[equation]
            if len(rows) == 1:
                linear_rows[equation] = tuple(sorted(network.local + network.shared)), rows[0]
                continue
            local_rows += [(network.local, row) for row in rows]
            if network.shared:
                linear_rows[equation] = network.shared, np.append(rows[0, :-1], 0)
    return incremental, local_rows, linear_rows


def _affine(
    builder: Builder, z: Value, rows: Sequence[Row], name: str, then: Callable[[Value], Value] = lambda vector: vector
) -> list[Value]:
    """One value per row. Rows over the same signals share a table, so a weight fixed at zero costs nothing."""
    groups = defaultdict(list)
    for position, (signals, _) in enumerate(rows):
        groups[signals].append(position)
    values: dict[int, Value] = {}
    for number, (signals, positions) in enumerate(groups.items(), 1):
        matrix, table = np.array([rows[i][1] for i in positions]), name + f"{number}" * (len(groups) > 1)
        if signals:
            inner = z if signals == tuple(range(len(z))) else z[list(signals)]
            vector = then(inner.affine(matrix[:, signals], matrix[:, -1], table).named(table))
        else:
            vector = builder.constant(matrix[:, -1], f"{table}_offsets")
        values |= {position: vector[i] for i, position in enumerate(positions)}
    return [values[position] for position in range(len(rows))]


def _trees(model: Lmssn, builder: Builder, z: Value, networks: Sequence[Network]) -> list[Value]:
    def share(split: Value) -> Value:
        return ((split > 0.0).select(1.0, 0.0) if model.hard else split.sigmoid()).named("share")

    rows = [(model.split_columns(network, split), split) for network in networks for split in network.splits]
    shares = _affine(builder, z, rows, "split", share)
    roots = [0, *accumulate(len(network.local_models) for network in networks)]
    moves = [
        (root + parent, root + child)
        for root, network in zip(roots, networks, strict=False)
        for child, parent in enumerate(network.parents, 1)
    ]
    validity = builder.concatenate(shares).apportion(moves).named("validity")
    ranges = zip(pairwise(roots), networks, strict=True)
    owners = "; ".join(f"{start} to {stop - 1} for {_label(model, network)}" for (start, stop), network in ranges)
    validity = builder.observe("validity", f"of each local model in the last step: {owners}", validity, 0, 1)
    return [validity[start:stop] for start, stop in pairwise(roots)]


def _gaussian_blends(model: Lmssn, builder: Builder, z: Value, network: Network, values: list[Value]) -> list[Value]:
    """With the largest exponent subtracted, one Gaussian is 1 however far the point is from all of them."""
    builder.section = "Validity functions"
    name = f"validity_{_name(model, network.equations[0])}"
    axes = np.flatnonzero(np.ptp(network.boxes, axis=0).any(axis=0))  # any other is the same for all, and cancels
    scales = np.sqrt(0.5) / network.deviations[:, axes]
    inner = z if len(axes) == len(z) else z[np.take(network.splitting, axes)]
    exponent = 0.0 - inner.squares(scales, -scales * network.centres[:, axes], name).named(f"{name}_distance")
    gaussians = (exponent - exponent.max()).exp().named(name)
    description = f"of each local model for {_label(model, network)} in the last step, over that of the most valid one"
    gaussians = builder.observe(name, description, gaussians, 0, 1)
    total, *weighted = gaussians.sum(), *((gaussians * each).sum() for each in values)
    total = total.clamp(0.5, len(gaussians) + 1.0).named(f"{name}_sum")
    return [each / total for each in weighted]
