"""The equations of an LMSSN once more, sharing no code with the kernel or the compiler."""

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
