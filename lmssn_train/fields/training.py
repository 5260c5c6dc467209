"""Train a field model: the convolutions on single frames, a subnet on their codes, and then all of it together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import TrainingData
from lmssn_train.fields.convolutions import decode, encode, first_weights
from lmssn_train.fields.model import Fields
from lmssn_train.identify.encoders.sections import usable_starts
from lmssn_train.identify.encoders.truncated import Loss, adam, simulation
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.optimise.schedule import Schedule

log = logging.getLogger("lmssn")

_ROUNDS, _RATE = 10, 0.004
_FRAMES = 32  # in a batch
_SECTIONS, _LENGTH = 4, 24  # in a batch of the joint training, and their frames
_JUDGED = 256  # held-out frames


class _Arrays:
    def dense(self, x: Any, weights: Any) -> Any:
        return x @ weights[:, :-1].T + weights[:, -1]

    def convolve(self, x: Any, weights: Any) -> Any:
        padded, (rows, columns) = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0))), x.shape[1:3]
        return self.dense(
            jnp.concatenate([padded[:, i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3)], 3), weights
        )

    def tanh(self, x: Any) -> Any:
        return jnp.tanh(x)

    def rearrange(self, x: Any, split: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]) -> Any:
        return x.reshape(-1, *split).transpose(0, *(axis + 1 for axis in axes)).reshape(-1, *shape)

    def fit(self, x: Any, rows: int, columns: int) -> Any:
        return jax.lax.pad(x, x.dtype.type(0), [(0, 0, 0), (0, rows, 0), (0, columns, 0), (0, 0, 0)])


def train(
    records: Sequence[tuple[Array, Array]],
    codes: int,
    steps: int,
    seed: int,
    fit_latent: Callable[[list[tuple[Array, Array]]], Identified],
) -> Fields:
    """A record is inputs (samples, inputs) and frames (samples, rows, columns, channels). A fifth is held out."""
    inputs, frames = (np.concatenate(part, dtype=np.float32) for part in zip(*records, strict=True))
    mean, scale = frames.mean(axis=(0, 1, 2), dtype=float), frames.std(axis=(0, 1, 2), dtype=float)
    frames, shape, ops = ((frames - mean) / scale).astype(np.float32), frames.shape[1:], _Arrays()
    divided = TrainingData([Section.of(u, np.zeros((len(u), 1))) for u, _ in records]).fold(4)

    def trained(loss: Loss, weights: Any, past: int, length: int, batch: int, schedule: Schedule) -> Any:
        """The weights that do best on sections within the held-out blocks."""
        starts, held = (usable_starts(each, past + length, 0) - length for each in (divided.records, divided.held_out))
        judge, data, held = jax.jit(loss), (inputs, frames), held[:: 1 + len(held) * length // (8 * _JUDGED)]
        best = float(judge(weights, data, held)), weights
        for candidate, error in adam(loss, weights, data, starts, schedule, batch, seed):
            best = min(best, (float(judge(candidate, data, held)), candidate), key=lambda pair: pair[0])
            log.info("%3.0f %%: error of the frames %.4g, best held out %.4g", 100 * schedule.done, error, best[0])
        return best[1]

    def reconstruction(weights: Any, data: Any, starts: Any) -> Any:
        z = encode(ops, weights, shape, data[1][starts])
        return jnp.sqrt(jnp.mean((decode(ops, weights, shape, z) - data[1][starts]) ** 2))

    weights = first_weights(shape, codes, np.random.default_rng(seed))
    weights = trained(reconstruction, weights, 0, 1, _FRAMES, Schedule(steps, _RATE, np.inf, _ROUNDS))
    coded = np.array(
        jax.lax.map(lambda frame: encode(ops, weights, shape, frame[None])[0], frames, batch_size=256), float
    )
    pieces = np.split(coded, np.cumsum([len(u) for u, _ in records]))
    latent = fit_latent([(u, z) for (u, _), z in zip(records, pieces, strict=False)])

    dynamics: Any = latent.dynamics
    simulate, history = simulation(dynamics), dynamics.window
    centre, spread = np.transpose([(signal.mean, signal.scale) for signal in latent.outputs])
    inputs = standardised(inputs, latent.inputs)

    def free_run(weights: Any, data: Any, starts: Any) -> Any:
        rows = starts[:, None] + np.arange(-history, _LENGTH)
        u, past, future = data[0][rows], data[1][rows[:, :history].ravel()], data[1][rows[:, history:].ravel()]
        parts = u[:, :history], (encode(ops, weights, shape, past) - centre) / spread
        z = simulate(weights["latent"], jnp.hstack([part.reshape(len(rows), -1) for part in parts]), u[:, history:])
        return jnp.sqrt(jnp.mean((decode(ops, weights, shape, z.reshape(-1, codes) * spread + centre) - future) ** 2))

    schedule = Schedule(steps // 2 + 1, _RATE / 4, np.inf, _ROUNDS)
    weights = trained(free_run, weights | {"latent": dynamics.parameters}, history, _LENGTH, _SECTIONS, schedule)
    stage = replace(latent.stage, dynamics=dynamics.with_parameters(weights.pop("latent")))
    return Fields(latent=replace(latent, stage=stage), shape=shape, mean=mean, scale=scale, weights=weights)
