"""The stages of an import, and what it finds out about the network on the way."""

import hashlib
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto

from lmssn_codegen import __version__
from lmssn_codegen.arrays import Array
from lmssn_codegen.errors import CheckError, InputError
from lmssn_train import limits
from lmssn_train.data.datasets import Columns, input_records, parse_columns, wanted_by
from lmssn_train.data.opening import as_list
from lmssn_train.data.reader import read_records
from lmssn_train.data.records import Delivery, Record
from lmssn_train.data.source import ReadOptions
from lmssn_train.importing.cells import USUAL_ACTIVATIONS
from lmssn_train.importing.graph import RefusedError, TooLargeError
from lmssn_train.importing.network import Side, unguarded_run, with_ranges, without_ranges
from lmssn_train.importing.options import ImportOptions, Scaler
from lmssn_train.importing.original import Original, read_model
from lmssn_train.importing.steps import Scaling
from lmssn_train.importing.translation import Form, Network, Translation
from lmssn_train.model.fingerprints import fingerprints
from lmssn_train.model.identified import Identified

log = logging.getLogger("lmssn")

_AS_GOOD = 0.01  # a stream is as good as a window if it adds less than this to the NRMSE
_MOST_ROUNDING = 0.25  # of an output's range; a quantised network that differs by more was not just rounded


def import_network(
    path: Path, data: Any, inputs: Columns | None, outputs: Columns | None, options: ImportOptions, reading: ReadOptions
) -> Identified:
    source = read_model(path)
    try:
        named = None if inputs is None else len(parse_columns(inputs))
        network = Network(source, named, options.window, stream=options.stream)
        columns = _named(inputs, "inputs", network.first.layout.n_inputs)
        results = _named(outputs, "outputs", network.first.rows.shape[1])
        records, input_names = input_records(data, columns, reading, by_position=inputs is None)
        before, after = _sides(input_names, [name or column for name, column in results], options.scale)
        translation = network.translated([before.scaling.inverse(record.inputs) for record in records])
        found: dict[str, Any] = {"window": translation.form.span or None}
        if network.is_quantised:
            found["quantisation"] = _quantisation(source, translation, after)
        if records:
            model = with_ranges(translation.form, before, after, records)
        else:
            model = without_ranges(translation.form, before, after, reading.dt)
        found["proof"] = _proved(model, translation, before, after)
    except RefusedError as error:
        raise InputError(f"cannot import {path}: {error}") from error

    measured: dict[str, list[Record]] = {}
    if outputs is not None:
        model, measured = _with_measurements(model, data, [column for _, column in results], reading)
    found["nrmse"] = _errors(translation.form, before, after, measured)
    _judge(found["nrmse"], options)
    if not options.stream:
        _tell_memory(network, translation.form)
    if translation.stream:
        found["stream"] = _as_stream(translation, before, after, records, measured, found["nrmse"])

    origin = {"file": path.name, "sha256": hashlib.sha256(source.SerializeToString()).hexdigest()[:16]}
    provenance = {"lmssn": __version__, "imported": origin | found, "ranges": fingerprints(records)}
    return replace(model, provenance=provenance)


def _named(given: Columns | None, side: str, count: int) -> list[tuple[str, str]]:
    letter = "u" if side == "inputs" else "y"
    limits.check(side, count, limits.UNITS)
    pairs = [("", f"{letter}{i + 1}") for i in range(count)] if given is None else parse_columns(given)
    if len(pairs) != count:
        raise InputError(f"the network has {count} {side}, but {len(pairs)} are named")
    return pairs


def _sides(inputs: Sequence[str], outputs: Sequence[str], scale: Mapping[str, Scaler]) -> list[Side]:
    names = [*inputs, *outputs]
    if len(set(names)) < len(names):
        raise InputError("two signals have the same name")
    if unknown := sorted(set(scale) - set(names)):
        raise InputError(f"--scale names {unknown[0]!r}, which is not one of {', '.join(names)}")
    sides = []
    for side in (inputs, outputs):
        means, deviations = np.array([scale.get(name, (0, 1)) for name in side], float).T
        sides.append(Side(side, Scaling(deviations, means)))
    return sides


def _proved(model: Identified, translation: Translation, inputs: Side, outputs: Side) -> dict[str, Any]:
    """The translation has passed. This puts the finished model to the same proof."""
    proof = translation.proof
    errors = proof.errors(lambda u: outputs.scaling.inverse(unguarded_run(model, inputs.scaling(u))))
    difference = float((errors * outputs.scaling.gain).max())
    if not proof.accepts(errors):
        raise RefusedError(f"once standardised, it differs from ONNX Runtime by {difference:.2g}")
    return {"samples": proof.samples, "difference": difference}


def _quantisation(source: ModelProto, translation: Translation, outputs: Side) -> float:
    """The largest difference between the file as it is and the real values that it stands for."""
    proof = translation.proof
    rounded = proof.results(Original.of(source, proof.original.network))
    errors = np.nanmax(np.abs(rounded - proof.expected), axis=0)
    share = float(np.max(errors / (np.nanmax(rounded, axis=0) - np.nanmin(rounded, axis=0) + 1e-30)))
    difference = float((errors * outputs.scaling.gain).max())
    if not share <= _MOST_ROUNDING:
        raise RefusedError(f"it is quantised, and without the rounding its output differs by {share:.0%} of its range")
    log.warning(
        "the network is quantised, and is imported as the real values that it stands for; "
        "its own rounding makes a difference of up to %.2g, which is %.1f %% of the output's range",
        difference,
        100 * share,
    )
    return difference


def _with_measurements(
    model: Identified, data: Any, columns: Sequence[str], reading: ReadOptions
) -> tuple[Identified, dict[str, list[Record]]]:
    """The model with its outputs' columns and units, and records of each output that the data has."""
    outputs = [replace(s, column="" if c == s.name else c) for s, c in zip(model.outputs, columns, strict=True)]
    wanted = wanted_by(replace(model, outputs=tuple(outputs)), None)
    n_inputs = len(model.inputs)
    measured: dict[str, list[Record]] = {}
    for i, output in enumerate(wanted[n_inputs:]):
        for number, item in enumerate(as_list(data), 1):
            try:
                signals = [*wanted[:n_inputs], replace(output, unit=outputs[i].unit, hint="")]
                records = read_records(item, signals, reading, Delivery(dt=model.dt), number)
            except InputError as error:
                log.info("%s is not compared with a measurement: %s", output.name, error)
                continue
            outputs[i] = replace(outputs[i], unit=outputs[i].unit or records[0].columns[-1].unit)
            measured.setdefault(output.name, []).extend(records)
    return replace(model, outputs=tuple(outputs)), measured


def _run(form: Form, inputs: Side, outputs: Side, records: Sequence[Record]) -> Array:
    return outputs.scaling(np.vstack([form.simulate(inputs.scaling.inverse(record.inputs)) for record in records]))


def _errors(form: Form, inputs: Side, outputs: Side, measured: Mapping[str, list[Record]]) -> dict[str, float]:
    """The NRMSE of each output that has measurements which vary."""
    errors = {}
    for name, records in measured.items():
        y = np.concatenate([record.outputs[:, 0] for record in records])
        known = np.isfinite(y)
        if known.any() and y[known].std() > 0:
            simulated = _run(form, inputs, outputs, records)[:, outputs.names.index(name)]
            errors[name] = float(np.sqrt(np.mean((simulated - y)[known] ** 2)) / y[known].std())
    return errors


def _judge(errors: Mapping[str, float], options: ImportOptions) -> None:
    for name, error in errors.items():
        if not error < 1:
            scaling = (
                "check --scale" if options.scale else "give any scaling outside the graph with --scale SIGNAL=MEAN:STD"
            )
            raise CheckError(
                f"the network does not match the measured {name}: its NRMSE is {error:.3g}, and a constant has 1; "
                f"{scaling}, and check the order of --inputs"
            )


def _tell_memory(network: Network, form: Form) -> None:
    layout = network.first.layout
    for state, output in network.ports.feedback.items():
        log.info("the input %r is a state, and the output %r its next value", state, output)
    if form.span > 1:
        log.warning(
            "the network is reset for each window of %d samples, so every step runs it over a whole window: "
            "that costs %s multiply-adds",
            form.span,
            f"{form.dynamics.products:,}",
        )
    elif form.span and any(node.op_type in USUAL_ACTIVATIONS for node in network.model.graph.node):
        log.warning("the network is reset for every sample, so it has no memory; --stream keeps its state")
    elif not form.span and layout.is_window:
        log.info("nothing before a window of %d samples has any effect, so the network runs as a stream", layout.length)
    elif not form.span and not layout.length and network.first.axes.time is None:
        log.warning("the network runs as an endless stream; if it was trained on windows of N samples, give --window N")


def _as_stream(
    translation: Translation,
    inputs: Side,
    outputs: Side,
    records: Sequence[Record],
    measured: Mapping[str, list[Record]],
    window_errors: Mapping[str, float],
) -> dict[str, Any] | None:
    """What a network with a window would cost and give if it were never reset."""
    stream = translation.stream
    assert stream is not None
    try:
        found: dict[str, Any] = {"products": stream.dynamics.products}
    except TooLargeError:
        return None
    if not records:
        log.info("--stream would cost %d multiply-adds; only data can show if it is as good", found["products"])
        return found
    windowed, streamed = (_run(form, inputs, outputs, records) for form in (translation.form, stream))
    found["difference"] = float(np.max(np.sqrt(np.mean((streamed - windowed) ** 2, axis=0)) / windowed.std(axis=0)))
    found["nrmse"] = _errors(stream, inputs, outputs, measured)
    figures = f"it differs by {found['difference']:.2g} standard deviations"
    for name, error in found["nrmse"].items():
        figures += f", and the NRMSE of {name} is {error:.3g} in place of {window_errors[name]:.3g}"
    losses = [found["nrmse"].get(name, np.inf) - window_errors.get(name, 0) for name in outputs.names]
    if min(found["difference"], max(losses)) < _AS_GOOD:
        log.warning("on this data --stream is as good, for %d multiply-adds: %s", found["products"], figures)
    else:
        log.info("on this data a stream is not as good: %s", figures)
    return found
