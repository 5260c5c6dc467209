import os
from pathlib import Path

import pytest

import lmssn
import plants
from random_models import random_lmssn


def pytest_configure(config):
    """Each worker keeps to one core, since the threads of JAX and of a fit would otherwise wait for each other's."""
    if hasattr(config, "workerinput") and hasattr(os, "sched_setaffinity"):
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, [cores[int(config.workerinput["workerid"].removeprefix("gw")) % len(cores)]])


@pytest.fixture(scope="session")
def public_data():
    folder = os.environ.get("LMSSN_DATA")
    if not folder:
        pytest.skip("LMSSN_DATA does not name a folder with the public measurements")
    return Path(folder)


@pytest.fixture(scope="session")
def model():
    """Random weights, two outputs and a dead time."""
    return random_lmssn([3, 2, 2, 1], n_inputs=3, n_outputs=2, delays=[0, 2])


@pytest.fixture(scope="session")
def fitted():
    """A model of the simulated heater."""
    return lmssn.fit(plants.heater(6000, seed=1), inputs="power,flow", outputs="temperature", order=2, max_splits=4)
