"""deepSI's SUBNET with one layer of 15 units, 50 past samples and 1,024 sections of 80, on one thread.

Arguments: SECONDS DATA.pickle RESULT.pickle
"""

import pickle
import sys
import time
from pathlib import Path

import deepSI
import torch
from deepSI.fitting import compute_NMSE, data_batcher
from deepSI.networks import MLP_res_net
from nonlinear_benchmarks import Input_output_data

seconds, source, result = float(sys.argv[1]), Path(sys.argv[2]), Path(sys.argv[3])
data = pickle.loads(source.read_bytes())
torch.set_num_threads(1)
torch.manual_seed(0)
[training], tests = ([Input_output_data(u=u, y=y) for u, y in data[name]] for name in ("training", "tests"))
(nu, ny, norm), nx = deepSI.get_nu_ny_and_auto_norm(training), data["order"]


def network(inputs, outputs):
    return MLP_res_net(inputs, outputs, n_hidden_layers=1, n_hidden_nodes=15)


f, h, encoder = network([nx, nu], nx), network(nx, ny), network([(50, nu), (50, ny)], nx)
model = deepSI.SUBNET(nu, ny, norm, nx, 50, 50, norm.f(f), norm.h(h), norm.encoder(encoder))
arrays, indices = model.create_arrays(training, T=80)
batches, optimiser = data_batcher(*arrays, batch_size=1024, indices=indices), torch.optim.Adam(model.parameters())
began, steps = time.process_time(), 0
while (taken := time.process_time() - began) < seconds:
    optimiser.zero_grad()
    compute_NMSE(model, *next(batches)).backward()
    optimiser.step()
    steps += 1
with torch.no_grad():
    simulated = [model.simulate(test).y.tolist() for test in tests]
size = sum(weights.numel() for weights in model.parameters())
result.write_bytes(pickle.dumps((simulated, size, taken, f"{steps / taken:.0f} steps per CPU second")))
