"""Rank candidate splits by the gain that one Gauss-Newton step predicts for them, without training any."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.identify.lmssn.candidates import Candidate
from lmssn_train.optimise.estimate import Estimate, Prior
from lmssn_train.optimise.objective import Objective
from lmssn_train.optimise.sensitivity import Sensitivity
from lmssn_train.running.derivatives import Terms
from lmssn_train.running.lmssn import Simulator

_DAMPING = 1e-6


def predicted_gains(
    objective: Objective, estimate: Estimate[Simulator], prior: Prior, pulls: Array, candidates: Sequence[Candidate]
) -> Array:
    """A split adds columns to the Jacobian: the sensitivity to the difference between its two halves.

    With the present columns projected out of them, their curvature S and gradient g predict the gain g.T S^-1 g.
    `pulls` has the penalty on that difference for each candidate.
    """
    parameters = estimate.model.parameters
    curvature, old_gradient, cross, gradient, blocks = _normal_equations(objective, estimate, candidates)
    curvature += prior.matrix
    if not (np.isfinite(curvature).all() and np.isfinite(blocks).all()):
        return np.zeros(len(candidates))
    scale = (np.diag(curvature) + 1e-30) ** -0.5
    values, vectors = np.linalg.eigh(curvature * np.outer(scale, scale))
    whitening = (vectors * scale[:, None] / np.sqrt(np.abs(values) + _DAMPING)).T
    explained = (whitening @ cross).reshape(len(parameters), *blocks.shape[:2]).transpose(1, 0, 2)
    gradient = gradient.reshape(blocks.shape[:2]) - whitening @ (old_gradient - prior.matrix @ parameters) @ explained
    ridge = np.eye(blocks.shape[1]) * (pulls[:, None, None] + 1e-20 + 10 * _DAMPING * blocks)
    return np.sum(gradient * np.linalg.solve(blocks - explained.mT @ explained + ridge, gradient[..., None])[..., 0], 1)


def _normal_equations(
    objective: Objective, estimate: Estimate[Simulator], candidates: Sequence[Candidate]
) -> list[Array]:
    """For the present Jacobian J and the candidates' K: J.T J, J.T e, J.T K, K.T e and the diagonal blocks of K.T K."""
    simulator, outputs = estimate.model, objective.sections[0].outputs.shape[1]
    count, order = len(simulator.parameters), simulator.order
    size = max(len(candidate.rows) * len(candidate.columns) for candidate in candidates)
    added = size * len(candidates)
    rows = np.concatenate([candidate.rows for candidate in candidates])
    half_splits = np.array([candidate.split / 2 for candidate in candidates for _ in candidate.rows], np.float32).T
    entries, gain = [], 0
    for i, candidate in enumerate(candidates):
        pairs = [(row, column) for row in range(len(candidate.rows)) for column in candidate.columns]
        entries += [(size * i + j, gain + row, column) for j, (row, column) in enumerate(pairs)]
        gain += len(candidate.rows)
    numbers, gains, features = np.transpose(entries)
    terms = Terms(simulator.wiring.equation[rows][gains], numbers, gains, features)

    def accumulate(batch: list[int]) -> list[Array]:
        sums = [
            np.zeros(shape) for shape in ((count, count), count, (count, added), added, (len(candidates), size, size))
        ]
        present, new = Sensitivity(simulator.terms, count, order, outputs), Sensitivity(terms, added, order, outputs)
        for index in batch:
            present.restart()
            new.restart()
            for stretch, scoring, draw in objective.stretches(simulator, index, estimate.initial_states[index]):
                contrasts = np.tanh(stretch.features @ half_splits)
                contrasts *= stretch.gains.take(rows, axis=1) / 2
                old, old_gradient = present.advance(stretch, scoring, draw)
                extra, gradient = new.advance(replace(stretch, gains=contrasts), scoring)
                old, extra = old[:, :count], extra[:, :added]
                each = extra.reshape(len(extra), len(candidates), size).transpose(1, 0, 2)
                parts = old.T @ old, old_gradient[:count], old.T @ extra, gradient[:added], each.mT @ each
                for total, part in zip(sums, parts, strict=True):
                    total += part
        return sums

    return [sum(parts, np.zeros(())) for parts in zip(*objective.in_batches(accumulate), strict=True)]
