"""What the standardised outputs of a step do while the model is far from its training data."""

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Value
from lmssn_codegen.ir.program import Status
from lmssn_train.families.lmssn import Lmssn
from lmssn_train.model.identified import Identified
from lmssn_train.model.signals import bounds, standardised
from lmssn_train.running.scaling import ends

_BLEND_STEPS = 32


def held(y: Value, far: Value, model: Identified) -> Value:
    builder = y.builder
    builder.begin("Fallback", "y = far_from_data ? last_output : y")
    limits = standardised(bounds(model.outputs), model.outputs)
    last = builder.state("last_output", "the last outputs near the data, standardised", np.zeros(len(y)), limits)
    builder.flag(Status.FALLBACK, far)
    kept = far.select(last, y).clamp(*ends(builder, limits, "held_limit")).named("kept_output")
    builder.update(last, kept)
    return far.select(kept, y).named("held_output")


def blended(y: Value, u: Value, far: Value, model: Identified) -> Value:
    """The linear model always runs alongside, so that its state is right when it takes over."""
    base = model.base
    if base is None or not isinstance(base.dynamics, Lmssn):
        raise InputError("this model has no linear model to fall back on; choose --fallback hold")
    builder = y.builder
    builder.begin("Fallback", "y += linear_share (linear_output - y)")
    order = base.dynamics.order
    matrix = base.dynamics.matrix
    limits = base.dynamics.limits
    stored = builder.state("x_linear", "the linear model's state, standardised", base.initial_state, limits)
    x = stored.clamp(*ends(builder, limits, "linear_limit")).named("x_linear")
    z = builder.concatenate([x, u])
    change = matrix[:order] - np.eye(order, matrix.shape[1])
    builder.update(stored, x + z.affine(change[:, :-1], change[:, -1], "linear_state"))
    linear = z.affine(matrix[order:, :-1], matrix[order:, -1], "linear_output")

    share = builder.state("linear_share", "the linear model's share of the output", [0.0], [[0.0], [1.0]], "word")
    moved = (share + far.select(1 / _BLEND_STEPS, -1 / _BLEND_STEPS)).clamp(0.0, 1.0).named("linear_share")
    builder.update(share, moved)
    builder.flag(Status.FALLBACK, moved > 0.5 / _BLEND_STEPS)
    return (y + moved * (linear - y)).named("blended_output")
