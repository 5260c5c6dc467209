"""The equations of each family once more, sharing no code with the kernel or the compiler."""

import numpy as np


def validities(model, network, z):
    if len(network.boxes):
        lower, upper = network.boxes[:, 0], network.boxes[:, 1]
        exponents = -0.5 * np.sum(
            ((z[list(network.splitting)] - (lower + upper) / 2) / (0.4 * (upper - lower))) ** 2, 1
        )
        gaussians = np.exp(exponents - exponents.max())
        return gaussians / gaussians.sum()
    shares = [1.0]
    for parent, split in zip(network.parents, network.splits, strict=True):
        gate = float(split @ z > 0) if model.hard else 1 / (1 + np.exp(-split @ z))
        shares.append(shares[parent] * gate)
        shares[parent] *= 1 - gate
    return np.array(shares)


def simulate(model, inputs):
    dynamics, x, outputs = model.dynamics, model.stage.initial_state, []
    for k in range(len(inputs)):
        u = [
            (np.clip(inputs[k - s.delay, i], *s.limits) - s.mean) / s.scale if k >= s.delay else 0
            for i, s in enumerate(model.inputs)
        ]
        z, results = np.array([*np.clip(x, *dynamics.limits), *u, 1]), np.zeros(model.order + len(model.outputs))
        for network in dynamics.networks:
            results[list(network.equations)] = validities(dynamics, network, z) @ (network.local_models @ z)
        x = results[: model.order]
        outputs.append([y * s.scale + s.mean for y, s in zip(results[model.order :], model.outputs, strict=True)])
    return np.array(outputs)


def logistic(x):
    return 1 / (1 + np.exp(-x))


def affine(weights, *parts):
    return weights @ np.concatenate([*parts, [1]])


def layer_step(layer, x, h, c):
    function = {"linear": lambda x: x, "tanh": np.tanh, "relu": lambda x: x.clip(0), "sigmoid": logistic}[
        layer.activation
    ]
    first, *others = layer.maps
    if layer.kind in ("dense", "rnn"):
        h = function(affine(first, x) if layer.kind == "dense" else affine(first, x, h))
        for weights in others:
            h = function(affine(weights, h))
        return h, c
    gates = logistic(affine(first, x, h)).reshape(-1, layer.units)
    if layer.kind == "lstm":
        c = gates[1] * c + gates[0] * np.tanh(affine(others[0], x, h))
        return gates[2] * np.tanh(c), c
    reset, keep = gates
    proposal = (
        affine(others[0], x) + reset * affine(others[1], h) if layer.kind == "gru" else affine(others[0], x, reset * h)
    )
    return keep * h + (1 - keep) * np.tanh(proposal), c


def simulate_network(model, inputs):
    layers, outputs = model.dynamics.layers, []
    reach = model.dynamics.limits.max()  # the same for all states that can get there
    states = [np.zeros((2, layer.units)) for layer in layers]
    for row in inputs:
        x = np.array([(value - s.mean) / s.scale for value, s in zip(row, model.inputs, strict=True)])
        for i, layer in enumerate(layers):
            x, _ = states[i] = layer_step(layer, x, *np.clip(states[i], -reach, reach))
        outputs.append([y * s.scale + s.mean for y, s in zip(x, model.outputs, strict=True)])
    return np.array(outputs)
