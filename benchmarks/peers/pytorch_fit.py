"""A GRU of 35 units or an LSTM of 2 x 15 with a dense layer of 15, trained by Adam for a given CPU time on one thread.

Arguments: KIND SECONDS DATA.pickle RESULT.pickle
"""

import copy
import math
import pickle
import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn

kind, seconds, source, result = sys.argv[1], float(sys.argv[2]), Path(sys.argv[3]), Path(sys.argv[4])
data = pickle.loads(source.read_bytes())
torch.set_num_threads(1)
torch.manual_seed(0)
training, validation, tests = (
    [[torch.tensor(part, dtype=torch.float32) for part in record] for record in data[name]]
    for name in ("training", "validation", "tests")
)
n_inputs, warmup = training[0][0].shape[1], data["warmup"]
if kind == "gru":
    cell, head = nn.GRU(n_inputs, 35, batch_first=True), nn.Linear(35, 1)
else:
    cell, head = (
        nn.LSTM(n_inputs, 15, 2, batch_first=True),
        nn.Sequential(nn.Linear(15, 15), nn.Tanh(), nn.Linear(15, 1)),
    )
network, length = nn.ModuleList([cell, head]), warmup + 200
optimiser, random = torch.optim.Adam(network.parameters()), np.random.default_rng(0)


def simulate(u):
    with torch.no_grad():
        return head(cell(u[None])[0])[0]


began, checks, lowest = time.process_time(), 0, math.inf
while checks < 20:
    done = (time.process_time() - began) / seconds
    optimiser.param_groups[0]["lr"] = 0.005 * (1 + math.cos(math.pi * min(done, 1)))
    records = [training[i] for i in random.integers(len(training), size=32)]
    starts = [random.integers(len(u) - length) for u, _ in records]
    u, y = (torch.stack([r[side][s : s + length] for r, s in zip(records, starts, strict=True)]) for side in (0, 1))
    optimiser.zero_grad()
    (head(cell(u)[0]) - y)[:, warmup:].square().mean().sqrt().backward()
    nn.utils.clip_grad_norm_(network.parameters(), 1.0)
    optimiser.step()
    if done * 20 >= checks + 1:
        checks, error = checks + 1, sum((simulate(u) - y)[warmup:].square().sum() for u, y in validation)
        if error < lowest:
            lowest, best = error, copy.deepcopy(network.state_dict())
seconds = time.process_time() - began
network.load_state_dict(best)
size = sum(weights.numel() for weights in network.parameters())
result.write_bytes(pickle.dumps(([simulate(u).tolist() for u, _ in tests], size, seconds)))
