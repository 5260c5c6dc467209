"""Train a field model: the convolutions on single frames, a subnet on their codes, and then all of it together."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_train.data.section import Section
from lmssn_train.data.training import LAST_FOLD, TrainingData
from lmssn_train.families.subnet import Subnet
from lmssn_train.fields.convolutions import decode, encode, first_weights
from lmssn_train.fields.model import Fields
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import standardised
from lmssn_train.optimise.adam import Schedule
from lmssn_train.optimise.minibatch import Tree, adam_rounds
from lmssn_train.optimise.windows import rows_with_a_past
from lmssn_train.running import traced_jax

log = logging.getLogger("lmssn")

_ROUNDS, _RATE = 10, 0.004
_FRAMES = 32  # in a batch
_SECTIONS, _LENGTH = 4, 24  # in a batch of the joint training, and their frames
_JUDGED = 2048  # held-out frames

Weights = dict[str, Array]
Error = Callable[[Weights, Array, Array], jax.Array]  # of inputs and frames, each (batch, samples, ...)


class _Arrays:
    """The `Operations` of the convolutions in JAX."""

    def dense(self, x: jax.Array, weights: Array) -> jax.Array:
        return x @ weights[:, :-1].T + weights[:, -1]

    def convolve(self, x: jax.Array, weights: Array) -> jax.Array:
        rows, columns = x.shape[1:3]
        padded = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)))
        neighbours = [padded[:, i : i + rows, j : j + columns] for i, j in np.ndindex(3, 3)]
        return self.dense(jnp.concatenate(neighbours, axis=3), weights)

    def tanh(self, x: jax.Array) -> jax.Array:
        return jnp.tanh(x)

    def rearrange(
        self, x: jax.Array, split: tuple[int, ...], axes: tuple[int, ...], shape: tuple[int, ...]
    ) -> jax.Array:
        return x.reshape(-1, *split).transpose(0, *(axis + 1 for axis in axes)).reshape(-1, *shape)

    def fit(self, x: jax.Array, rows: int, columns: int) -> jax.Array:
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
    mean = frames.mean(axis=(0, 1, 2), dtype=float)
    scale = frames.std(axis=(0, 1, 2), dtype=float)
    frames = ((frames - mean) / scale).astype(np.float32)
    shape = frames.shape[1:]
    ops = _Arrays()
    divided = TrainingData([Section.of(u, np.zeros((len(u), 1))) for u, _ in records]).fold(LAST_FOLD)

    def reconstruction(weights: Weights, _: Array, frames: Array) -> jax.Array:
        decoded = decode(ops, weights, shape, encode(ops, weights, shape, frames[:, 0]))
        return jnp.sqrt(jnp.mean((decoded - frames[:, 0]) ** 2))

    weights = first_weights(shape, codes, np.random.default_rng(seed))
    schedule = Schedule(steps, _RATE, np.inf, _ROUNDS)
    weights = _trained(reconstruction, weights, (inputs, frames), divided, 1, _FRAMES, schedule, seed)
    coded = jax.lax.map(lambda frame: encode(ops, weights, shape, frame[None])[0], frames, batch_size=256)
    pieces = np.split(np.array(coded, float), np.cumsum([len(u) for u, _ in records]))
    latent = fit_latent([(u, z) for (u, _), z in zip(records, pieces, strict=False)])

    dynamics = latent.dynamics
    assert isinstance(dynamics, Subnet)
    history = dynamics.history
    centre, spread = np.transpose([(signal.mean, signal.scale) for signal in latent.outputs])

    def free_run(weights: Weights, u: Array, frames: Array) -> jax.Array:
        parameters = jnp.asarray(weights["latent"])
        past_codes = (encode(ops, weights, shape, frames[:, :history].reshape(-1, *shape)) - centre) / spread
        past = jnp.hstack([u[:, :history].reshape(len(u), -1), past_codes.reshape(len(u), -1)])
        states = traced_jax.encode(dynamics, parameters, past.T)
        z = traced_jax.simulate(dynamics, parameters, states, jnp.transpose(u[:, history:], (1, 2, 0)))[1]
        decoded = decode(ops, weights, shape, z.transpose(2, 0, 1).reshape(-1, codes) * spread + centre)
        return jnp.sqrt(jnp.mean((decoded - frames[:, history:].reshape(-1, *shape)) ** 2))

    weights["latent"] = dynamics.parameters
    data = standardised(inputs, latent.inputs), frames
    schedule = Schedule(steps // 2 + 1, _RATE / 4, np.inf, _ROUNDS)
    weights = _trained(free_run, weights, data, divided, history + _LENGTH, _SECTIONS, schedule, seed)
    stage = replace(latent.stage, dynamics=dynamics.with_parameters(weights.pop("latent")))
    return Fields(latent=replace(latent, stage=stage), shape=shape, mean=mean, scale=scale, weights=weights)


def _trained(
    error: Error,
    weights: Weights,
    data: tuple[Array, Array],
    divided: TrainingData,
    length: int,
    batch: int,
    schedule: Schedule,
    seed: int,
) -> Weights:
    """The weights that do best on windows of that length in the held-out data."""

    def loss(weights: Weights, windows: Tree, numbers: Array, _: None) -> tuple[jax.Array, None]:
        inputs, frames, ends = windows
        rows = ends[numbers, None] + np.arange(-length, 0)
        return error(weights, inputs[rows], frames[rows]), None

    ends = rows_with_a_past(divided.records, length, 0)
    held = rows_with_a_past(divided.held_out, length, 0)
    judged = np.arange(0, len(held), 1 + len(held) * length // _JUDGED)
    judge = jax.jit(loss)
    lowest = judge(weights, (*data, held), judged, None)[0]
    for candidate in adam_rounds(loss, weights, (*data, ends), schedule, count=len(ends), batch=batch, seed=seed):
        held_out_error = judge(candidate, (*data, held), judged, None)[0]
        if held_out_error < lowest:
            weights = candidate
            lowest = held_out_error
        log.info("%3.0f %%: best held-out error of the frames %.4g", 100 * schedule.done, lowest)
    return weights
