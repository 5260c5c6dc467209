"""From an ONNX file, and records of its inputs if there are any, to a model."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import onnx

from lmssn_codegen.errors import InputError
from lmssn_train import limits
from lmssn_train.data.records import Record
from lmssn_train.importing.graph import Walk
from lmssn_train.importing.nodes import RefusedError, Stack, after
from lmssn_train.model import ranges, region
from lmssn_train.model.describing import fingerprint, input_statistics, measured_signal
from lmssn_train.model.identified import Identified, InputStatistics, Stage
from lmssn_train.model.signals import Signal, standardised
from lmssn_train.running.simulators import simulator_of

_PLACEHOLDER = (-3.0, 3.0), (-ranges.NO_BOUND, ranges.NO_BOUND)  # for the trained range and the limits
_STRETCH = 16_384


def read_network(path: Path) -> tuple[Stack, int]:
    """Return the layers and the number of inputs."""
    try:
        limits.check(f"bytes in {path}", path.stat().st_size, limits.MODEL_FILE_BYTES)
        walk = Walk(onnx.load(path, "protobuf"))
        stack = walk.run()
        ranges.unbounded(stack.layers).check_weights()
    except (InputError, MemoryError):
        raise
    except RefusedError as error:
        raise InputError(f"cannot import {path}: {error}") from error
    except Exception as error:  # ONNX and its operators have errors of their own for a damaged file
        raise InputError(
            f"cannot read {path}: {getattr(error, 'strerror', None) or str(error).partition(chr(10))[0]}"
        ) from error
    limits.check("inputs", walk.n_inputs, limits.INPUTS)
    limits.check("outputs", stack.width, limits.UNITS)
    return stack, walk.n_inputs


def imported(
    path: Path, stack: Stack, names: tuple[Sequence[str], Sequence[str]], records: Sequence[Record], dt: float | None
) -> Identified:
    provenance = {
        "lmssn": version("lmssn"),
        "imported": {"file": path.name, "sha256": hashlib.sha256(path.read_bytes()).hexdigest()[:16]},
        "ranges": list(map(fingerprint, records)),
    }
    network, start, count = ranges.unbounded(stack.layers), np.array(stack.initial_state), len(names[0])
    network = replace(
        network, limits=np.array([np.minimum(network.limits[0], start), np.maximum(network.limits[1], start)])
    )
    if not records:
        inputs, outputs = (tuple(Signal(name, "", 0.0, 1.0, *_PLACEHOLDER) for name in side) for side in names)
        return Identified(
            inputs=inputs,
            outputs=outputs,
            dt=dt,
            stage=Stage(network, start, network.limits.clip(-3, 3), None, None),
            input_statistics=InputStatistics(np.eye(count), np.full(count, 0.9)),
            faces=np.empty((0, count)),
            ranges_known=False,
            provenance=provenance,
        )

    ends, simulated = np.array([start, start]), []
    for record in records:
        state = start.copy()
        for first in range(0, len(record), _STRETCH):
            states, y = simulator_of(network).simulate(record.inputs[first : first + _STRETCH], state)
            ends = np.array([np.minimum(ends[0], states.min(axis=0)), np.maximum(ends[1], states.max(axis=0))])
            simulated.append(y)
    inputs = tuple(measured_signal(name, records, i) for i, name in enumerate(names[0]))
    place = f"the network's result on {records[0].label}"
    outputs = tuple(Signal.of(name, y, place) for name, y in zip(names[1], np.vstack(simulated).T, strict=True))

    # The network takes and gives physical values, and the model's dynamics standardised ones.
    scales = np.array([signal.scale for signal in outputs])
    first_layer, *layers = stack.mapped(np.diag(1 / scales), -np.array([s.mean for s in outputs]) / scales).layers
    physical = np.column_stack([np.diag([s.scale for s in inputs]), [s.mean for s in inputs]])
    network = replace(network, layers=(after(physical, first_layer), *layers))
    standard = [standardised(record.inputs, inputs) for record in records]
    return Identified(
        inputs=inputs,
        outputs=outputs,
        dt=records[0].dt,
        stage=ranges.staged(network, start, ends, (None, None)),
        input_statistics=input_statistics(standard),
        faces=region.faces(standard),
        provenance=provenance,
    )
