"""The equations of an LMSSN, stated for the compiler."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.builder import Builder, Value
from lmssn_train.local_models.network import Lmssn, Network

Row = tuple[tuple[int, ...], Array]  # the signals that a row has weights for, and the row over all of z


def step(model: Lmssn, builder: Builder, x: Value, u: Value) -> tuple[Value, Value]:
    """Return x(k+1) and y(k). A state equation gives the change of its state, which keeps slow states accurate."""
    z = builder.concatenate([x, u])
    blended = [network for network in model.networks if len(network.local_models) > 1]
    incremental = {
        i
        for network in model.networks
        for i in network.equations
        if i < model.order and i in network.local + network.shared
    }

    def weights(network: Network, index: int) -> Array:
        equation = network.equations[index]
        return (
            network.local_models[:, index] - np.eye(model.width)[equation]
            if equation in incremental
            else network.local_models[:, index]
        )

    local_rows: dict[int, list[Row]] = {}
    global_rows: dict[int, Row] = {}
    for network in model.networks:
        for index, equation in enumerate(network.equations):
            rows = weights(network, index)
            if network not in blended:
                global_rows[equation] = tuple(sorted(network.local + network.shared)), rows[0]
                continue
            local_rows[equation] = [(network.local, row) for row in rows]
            if network.shared:
                global_rows[equation] = network.shared, np.append(rows[0, :-1], 0)

    builder.section = "Validity functions"
    gates = iter(_gates(model, builder, z, blended))
    builder.section = "Local models"
    local = iter(_affine(builder, z, [row for rows in local_rows.values() for row in rows], "local_model"))
    linear = dict(zip(global_rows, _affine(builder, z, list(global_rows.values()), "linear_part"), strict=True))

    results = {}
    for number, network in enumerate(model.networks):
        if network in blended:
            builder.section = "Validity functions"
            validity, total = _validities(model, builder, z, network, number, gates)
        for equation in network.equations:
            builder.section = "State equation" if equation < model.order else "Output equation"
            terms = [linear[equation]] if equation in linear else []
            if network in blended:
                models = builder.concatenate([next(local) for _ in network.local_models])
                weighted = (validity * models).sum()
                terms.append(weighted if total is None else weighted / total)
            if equation in incremental:
                terms.append(x[equation])
            results[equation] = sum(terms[1:], terms[0])
            if terms[1:] or network in blended:
                results[equation].named(
                    f"next_x{equation + 1}" if equation < model.order else f"y{equation - model.order + 1}"
                )
    ordered = [results[equation] for equation in sorted(results)]
    return builder.concatenate(ordered[: model.order]), builder.concatenate(ordered[model.order :])


def _affine(
    builder: Builder, z: Value, rows: Sequence[Row], name: str, after: Callable[[Value], Value] | None = None
) -> list[Value]:
    """One value per row. Rows over the same signals share a table, so a weight fixed at zero costs nothing."""
    groups = defaultdict(list)
    for position, (signals, _) in enumerate(rows):
        groups[signals].append(position)
    values = {}
    for number, (signals, positions) in enumerate(groups.items(), 1):
        matrix, table = np.array([rows[i][1] for i in positions]), name + f"_{number}" * (len(groups) > 1)
        if signals:
            vector = z[list(signals)].affine(matrix[:, signals], matrix[:, -1], table).named(table)
        else:
            vector = builder.constant(matrix[:, -1], f"{table}_offsets")
        vector = after(vector) if after else vector
        values |= {position: vector[i] for i, position in enumerate(positions)}
    return [values[position] for position in range(len(rows))]


def _gates(model: Lmssn, builder: Builder, z: Value, networks: Sequence[Network]) -> list[Value]:
    """For each split of each tree, the share that goes to its child."""

    def share(split: Value) -> Value:
        return ((split > 0.0).select(1.0, 0.0) if model.hard else split.sigmoid()).named("share")

    rows = [(model.split_columns(network, split), split) for network in networks for split in network.splits]
    return _affine(builder, z, rows, "split", share)


def _validities(
    model: Lmssn, builder: Builder, z: Value, network: Network, number: int, gates: Iterator[Value]
) -> tuple[Value, Value | None]:
    """Return the validities and, where they are not normalised yet, their sum."""
    name = f"validity{number + 1}"
    if model.partition == "lolimot":
        terms = []
        for axis, signal in enumerate(network.splitting):
            centres = builder.constant(network.centres[:, axis], f"{name}_centres{axis + 1}")
            scales = builder.constant(np.sqrt(0.5) / network.deviations[:, axis], f"{name}_scales{axis + 1}")
            distance = (z[signal] - centres) * scales
            terms.append(terms[-1] - distance * distance if terms else 0.0 - distance * distance)
        # With the largest exponent subtracted, one Gaussian is 1 however far the point is from all.
        gaussians = (terms[-1] - terms[-1].max()).exp().named(name)
        return gaussians, gaussians.sum().clamp(0.5, len(gaussians) + 1.0)
    validities: list[Value] = []
    for child, parent in enumerate(network.parents, 1):
        share = next(gates)
        if validities:
            validities.append((validities[parent] * share).named(f"{name}_{child + 1}"))
            validities[parent] = (validities[parent] * (1.0 - share)).named(f"{name}_{parent + 1}")
        else:
            validities = [(1.0 - share).named(f"{name}_1"), share]
    return builder.concatenate(validities), None
