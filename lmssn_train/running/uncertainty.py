"""The part of a step that bounds the error of each output."""

import numpy as np

from lmssn_codegen.errors import InputError
from lmssn_codegen.ir.builder import Value
from lmssn_codegen.ir.program import Port
from lmssn_train.model.identified import ErrorBound, Identified
from lmssn_train.running import scaling
from lmssn_train.running.extrapolation import longest_aftereffect

_LEVEL_REACH = 4.0  # standard deviations; of an output, beyond which the bound no longer follows it
_PACE_RATES = 1 / 4, 1 / 32  # of the running means of the output's change
_WIDEST_OUTSIDE = 4.0  # the factor on the bound at the largest aftereffect of an excursion


def n_features(model: Identified) -> int:
    return len(model.inputs) + (2 + 2 * len(_PACE_RATES)) * len(model.outputs)


def bound(y: Value, u: Value, aftereffect: Value, model: Identified) -> Value:
    """Half the width of a 90 % interval, in physical units. `y` and `u` are standardised."""
    builder = y.builder
    fitted = _fitted(model)
    features = _features(y, u, fitted)
    builder.begin("Error bound", "bound = (floor + widest exp(weights features)) * (1 + 3 aftereffect / decay time)")
    outputs = scaling.names(model.outputs)
    labels = outputs, scaling.units(model.outputs)
    scales = np.array([signal.scale for signal in model.outputs])
    exponent = features.affine(fitted.weights[:, :-1], fitted.weights[:, -1], "bound_exponent", outputs)
    share = exponent.clamp(-8.0, 0.0).named("bound_exponent").exp().named("bound_share")
    widest = builder.constant(fitted.widest * scales, "bound_widest", *labels)
    inside = (share * widest + builder.constant(fitted.floor * scales, "bound_floor", *labels)).named("bound_inside")
    rate = builder.constant((_WIDEST_OUTSIDE - 1) / longest_aftereffect(model), "widening_rate")
    widening = (aftereffect * rate + 1.0).named("bound_widening")
    return (inside * widening).named("bound")


def bound_ports(model: Identified) -> list[Port]:
    fitted = _fitted(model)
    ports = []
    for signal, floor, widest in zip(model.outputs, fitted.floor, fitted.widest, strict=True):
        inside = float((floor + widest) * signal.scale)
        ports.append(Port(f"{signal.name}_bound", signal.unit, (0.0, inside), (0.0, _WIDEST_OUTSIDE * inside)))
    return ports


def _fitted(model: Identified) -> ErrorBound:
    if model.bound is None:
        raise InputError(
            "this model has no error bound: only `fit` calibrates one, for the size that it chooses, on held-out data"
        )
    if model.bound.weights.shape != (len(model.outputs), n_features(model) + 1):
        raise InputError("the model is damaged: its error bound does not match its signals")
    return model.bound


def _features(y: Value, u: Value, fitted: ErrorBound) -> Value:
    """The inputs, the outputs and their sizes, and how fast the outputs have been moving."""
    builder = y.builder
    builder.begin("Error bound: what it depends on", "pace += rate (|y(k) - y(k-1)| - pace)")
    zeros = np.zeros(len(y))
    reach = np.outer([-_LEVEL_REACH, _LEVEL_REACH], zeros + 1)
    level = y.clamp(-_LEVEL_REACH, _LEVEL_REACH).named("output_level")
    last = builder.state("last_level", "the last outputs, standardised", zeros, reach, "word")
    change = abs(level - last).clamp(0.0, 1.0).named("output_change")
    builder.update(last, level)
    usual_pace = builder.constant(fitted.usual_pace, "usual_pace")
    paces = []
    for name, rate in zip(("recent_pace", "lasting_pace"), _PACE_RATES, strict=True):
        stored = builder.state(name, "a running mean of each output's change in a step", zeros, [zeros, zeros + 1])
        pace = (stored.clamp(0.0, 1.0) * (1 - rate) + change * rate).named(name)
        builder.update(stored, pace)
        paces += [pace, pace.clamp(0.0, usual_pace).named(f"{name}_until_usual")]
    return builder.concatenate([u, level, abs(level).named("output_size"), *paces]).named("bound_features")
