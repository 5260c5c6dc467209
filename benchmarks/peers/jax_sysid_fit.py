"""A linear state-space model with a tanh network of 16 units in each equation, fitted by jax-sysid.

Its iterations are scaled from a short trial to take about the given time. Arguments: SECONDS DATA.pickle RESULT.pickle
"""

import pickle
import sys
import time
from pathlib import Path

import jax
import numpy as np
from jax_sysid.models import Model

seconds, data, result = float(sys.argv[1]), pickle.loads(Path(sys.argv[2]).read_bytes()), Path(sys.argv[3])
inputs, outputs = map(list, zip(*data["training"], strict=True))
order, width, random = data["order"], data["order"] + inputs[0].shape[1] + 1, np.random.default_rng(0)


def equation(first):
    def function(x, u, params):
        z = jax.numpy.hstack([x, u, 1.0])
        return params[first] @ z + params[first + 1] @ jax.numpy.tanh(params[first + 2] @ z)

    return jax.jit(function)


shapes = [(order, width), (order, 16), (16, width), (1, width), (1, 16), (16, width)]
start = [random.normal(0, 0.1, shape) for shape in shapes]
start[0][:, :order] = 0.5 * np.eye(order)


def fitted(iterations):
    model, began = Model(order, 1, inputs[0].shape[1], state_fcn=equation(0), output_fcn=equation(3)), time.monotonic()
    model.init(params=list(start))
    model.loss(rho_x0=1e-6, rho_th=1e-7)
    model.optimization(adam_epochs=iterations // 3, adam_eta=0.01, lbfgs_epochs=iterations, iprint=-1)
    model.fit(*((outputs, inputs) if len(inputs) > 1 else (outputs[0], inputs[0])))
    return model, time.monotonic() - began


(_, short), (_, longer) = fitted(3), fitted(24)
model, taken = fitted(int(np.clip((seconds - min(short, longer)) * 21 / max(longer - short, 0.2 * longer), 24, 5000)))
simulated = []
for u, y in data["tests"]:
    state = model.learn_x0(u[: data["warmup"]], y[: data["warmup"]], verbosity=False)
    simulated.append(np.asarray(model.predict(state, u)[0]).reshape(-1, 1).tolist())
result.write_bytes(pickle.dumps((simulated, sum(each.size for each in start), taken)))
