"""Models with dense random weights, for counting instructions and for tests."""

from dataclasses import replace

import numpy as np

from lmssn import Model
from lmssn_train.families.recurrent import Layer, Recurrent, shapes
from lmssn_train.identify.options import FitOptions
from lmssn_train.identify.structure import skeleton
from lmssn_train.model import region
from lmssn_train.model.identified import InputStatistics, Stage
from lmssn_train.model.signals import Signal


def random_lmssn(local_models, *, n_inputs=6, n_outputs=1, order=2, delays=(), hard=False, seed=0, **options):
    """A stable LMSSN with that many local models in each network. `options` choose partition and structure."""
    random = np.random.default_rng(seed)
    inputs = [signal(f"u{i + 1}", random) for i in range(n_inputs)]
    inputs[: len(delays)] = [replace(each, delay=delay) for each, delay in zip(inputs, delays, strict=False)]
    outputs = [signal(f"y{i + 1}", random) for i in range(n_outputs)]
    model = skeleton(FitOptions(**options), order, *([each.name for each in side] for side in (inputs, outputs)))
    extent = np.outer([-2, 2], np.ones(order + n_inputs))
    for number, (network, count) in enumerate(zip(model.networks, local_models, strict=False)):
        for existing in range(1, count if network.splitting else 0):
            parent, axis = int(random.integers(existing)), random.integers(len(network.splitting))
            if model.partition == "lolimot":
                network = network.halved(parent, axis, extent)
            else:
                network = network.divided(parent, np.eye(model.width)[network.splitting[axis]])
        if len(network.boxes):  # no two share a centre or a width
            network = replace(network, boxes=network.boxes + random.uniform(-0.02, 0.02, network.boxes.shape))
        model = model.with_network(number, network)
    numbering, splits = model.numbering(), sum(len(network.splits) for network in model.networks)
    rows = np.append(random.uniform(-1, 1, numbering.max() + 1), 0)[numbering] / np.sqrt(model.width)
    rows[:splits] *= 3
    rows[splits:, :order] *= 0.8
    dynamics = replace(model.with_rows(rows), limits=np.outer([-4, 4], np.ones(order)), hard=hard)
    return as_model(dynamics, inputs, outputs)


def random_network(kind, units, head=(), *, n_inputs=6, n_outputs=1, cell=(), activation="tanh", seed=0):
    random, layers, width = np.random.default_rng(seed), [], n_inputs
    plan = [(kind, [*cell, each], activation) for each in units] + [("dense", [each], activation) for each in head]
    for name, sizes, function in [*plan, ("dense", [n_outputs], "linear")]:
        maps = (random.uniform(-1.5, 1.5, shape) / np.sqrt(shape[1]) for shape in shapes(name, width, sizes))
        layers.append(Layer(name, tuple(maps), function))
        width = sizes[-1]
    inputs = [signal(f"u{i + 1}", random) for i in range(n_inputs)]
    outputs = [signal(f"y{i + 1}", random) for i in range(n_outputs)]
    return as_model(Recurrent.of(layers, reach=4), inputs, outputs)


def as_model(dynamics, inputs, outputs):
    stage = Stage(dynamics, np.zeros(dynamics.order), dynamics.limits * 0.7, 0.1, None)
    statistics = InputStatistics(np.eye(len(inputs)), np.full(len(inputs), 0.95))
    faces = region.faces([np.random.default_rng(0).uniform(-2, 2, (500, len(inputs)))])
    signals = {"inputs": tuple(inputs), "outputs": tuple(outputs)}
    return Model(**signals, dt=0.01, stage=stage, input_statistics=statistics, faces=faces)


def signal(name, random):
    scale = 10 ** random.uniform(-1, 2)
    mean = scale * random.normal(0, 3)
    return Signal(name, "V", mean, scale, (mean - 2 * scale, mean + 2 * scale), (mean - 4 * scale, mean + 4 * scale))
