"""The equations of each family once more, sharing no code with the kernel or the compiler."""

from itertools import combinations_with_replacement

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


def simulate_family(model, inputs):
    """The free run of an SSNN, SUBNET, Koopman, PNLSS, NARX or NFIR model."""
    dynamics, x, outputs = model.dynamics, model.stage.initial_state, []
    step = {"pnlss": _pnlss, "koopman": _koopman, "narx": _narx}.get(dynamics.family, _ssnn)
    limited = inputs.clip(*np.transpose([signal.limits for signal in model.inputs]))
    standard = (limited - [s.mean for s in model.inputs]) / [s.scale for s in model.inputs]
    for k in range(len(inputs)):
        u = np.array([standard[k - s.delay, i] if k >= s.delay else 0 for i, s in enumerate(model.inputs)])
        x, y = step(dynamics, x.clip(*dynamics.limits), u)
        outputs.append(y)
    return np.array(outputs) * [s.scale for s in model.outputs] + [s.mean for s in model.outputs]


def _hidden(model, name, z):
    for key in sorted(key for key in model.weights if key.startswith(f"{name}_hidden")):
        z = np.tanh(model.weights[key] @ np.append(z, 1))
    return z


def _ssnn(model, x, u):
    def f(name, x):
        return model.weights[name] @ np.r_[x, u, _hidden(model, name, np.r_[x, u]), 1]

    if not (h := getattr(model, "pace", None)):
        return x + f("state", x), f("output", x)
    k1 = f("state", x)
    k2 = f("state", (x + h / 2 * k1).clip(*model.limits))
    k3 = f("state", (x + h / 2 * k2).clip(*model.limits))
    k4 = f("state", (x + h * k3).clip(*model.limits))
    return x + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4), f("output", x)


def _koopman(model, x, u):
    a, b, varying, offset = np.hsplit(model.weights["state"], [len(x), len(x) + len(u), -1])
    gain = b + np.einsum("itj,t->ij", varying.reshape(len(x), -1, len(u)), np.r_[x, _hidden(model, "gain", x)])
    return x + a @ x + gain @ u + offset[:, 0], model.weights["output"] @ np.r_[x, u, 1]


def _pnlss(model, x, u):
    z, output = np.r_[x, u], model.weights["output"]
    terms = [np.prod(m) for degree in range(1, model.degree + 1) for m in combinations_with_replacement(z, degree)]
    return x + model.weights["state"] @ [*terms, 1], output @ [*terms[: output.shape[1] - 1], 1]


def _narx(model, x, u):
    z = np.r_[x, u, 1]
    y = np.array([validities(model.static, each, z) @ each.local_models[:, 0] @ z for each in model.networks])
    past_y, past_u = np.split(x, [model.output_lags * len(y)])
    return np.r_[np.r_[y, past_y][: len(past_y)], np.r_[u, past_u][: len(past_u)]], y
