"""Results as the command line prints them."""

import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import lmssn

_NO_RANGE = "No trained range is known, so extrapolation is not detected."


def show(verb: str, result: Any, arguments: dict[str, Any], *, as_json: bool) -> None:
    result = _shown(verb, result, arguments)
    if as_json:
        from pydantic_core import to_json

        print(to_json(result, indent=1, inf_nan_mode="null").decode())
        return
    lines = _channels(result) if hasattr(result, "channels") else _VERBS[verb](result)
    written = [f"Wrote {arguments['out']}"] if verb not in ("demo", "simulate") and "out" in arguments else []
    print(*map(_printable, [*lines, *written]), sep="\n")


def _shown(verb: str, result: Any, arguments: dict[str, Any]) -> Any:
    """Models and long signals are in the file that was written, so a summary stands for them."""
    if verb in ("fit", "import", "select"):
        return lmssn.info(result)
    if verb == "simulate":
        return {"out": arguments["out"], "rows": len(result.status), "flagged": float((result.status != 0).mean())}
    if verb == "excite":
        reached = zip(result.names, result.inputs.min(axis=0), result.inputs.max(axis=0), strict=True)
        return {"kind": result.kind, "rows": len(result.inputs), "reached": {name: ends for name, *ends in reached}}
    return result


def error(message: str, *, as_json: bool) -> None:
    print(f"error: {_printable(message)}", file=sys.stderr)
    if as_json:
        show("", {"error": message}, {}, as_json=True)


def _printable(line: str) -> str:
    """Names come from files, so they must not reach the terminal as control codes."""
    return "".join(character if character.isprintable() else "?" for character in line)


def _table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> Iterator[str]:
    cells = [
        header,
        *([f"{x:.6g}" if isinstance(x, float) else "" if x is None else str(x) for x in row] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ("  ".join(map(str.ljust, row, widths)).rstrip() for row in cells)


def _channels(info: Any) -> Iterator[str]:
    header = "column", "name", "unit", "samples", "missing", "minimum", "maximum", "dt [s]", "gaps", "remark"
    return _table(header, (vars(channel).values() for channel in info.channels))


def _model(info: Any) -> Iterator[str]:
    sample_time = "unknown" if info.dt is None else f"{info.dt:g} s"
    yield f"{info.model} model {info.hash}: order {info.order}, {info.parameters} parameters, sample time {sample_time}"
    yield info.structure
    rows = [("input", each.name, each.unit, *each.trained, each.delay) for each in info.inputs]
    rows += [("output", each.name, each.unit, *each.trained, None) for each in info.outputs]
    header = "", "name", "unit", "trained from", "to", "dead time"
    yield from (
        _table(header, rows) if info.ranges_known else [*_table(header[:2], (row[:2] for row in rows)), _NO_RANGE]
    )
    if info.training_error is not None:
        validation = "" if info.validation_error is None else f", {info.validation_error:.4g} on held-out data"
        yield f"NRMSE: {info.training_error:.4g} in training{validation}"
    if info.sizes:
        yield "Sizes along the way: " + ", ".join(str(size.parameters) for size in info.sizes)
    if stopped := info.provenance.get("stopped"):
        yield f"Training ended early ({stopped}); this is the best model until then."
    yield from (f"Warning: {warning}" for warning in info.provenance.get("warnings", ()))


def _simulation(result: Any) -> Iterator[str]:
    yield f"Wrote {result['rows']} rows to {result['out']}; {result['flagged']:.2%} have a status other than 0."


def _evaluation(result: Any) -> Iterator[str]:
    rows = [(each.record, *each.rmse.values()) for each in result.records] if len(result.records) > 1 else []
    yield from _table(("", *result.rmse), [*rows, ("RMSE", *result.rmse.values()), ("NRMSE", *result.nrmse.values())])
    yield f"A {result.mode} over {result.samples} samples, {result.flagged:.2%} of them with a status other than 0"


def _export(manifest: Any) -> Iterator[str]:
    yield f"{manifest.name} in {manifest.dtype}: {', '.join(manifest.files)}"
    for label, errors in ((manifest.dtype, manifest.error), ("the compact ONNX model", manifest.compact_onnx_error)):
        for output, share in (errors or {}).items():
            yield f"{output} in {label} differs from the trained model by {100 * share:.2g} % of its standard deviation"
    if manifest.dt is None:
        yield "The sample time is unknown: call the step at the rate of the training data."
    yield f"Measured on {manifest.error_measured_on}."
    if manifest.dtype.startswith("int"):
        yield "Proved: nothing overflows, for any input and any state."
    if manifest.widened:
        yield f"Widened to 32-bit factors: {'; '.join(manifest.widened)}"


def _verification(result: Any) -> Iterator[str]:
    yield from _table(("check", "outcome", ""), (vars(check).values() for check in result.checks))
    if cost := result.cost:
        yield f"Instructions per step (not cycles): mean {cost.mean_instructions:g}, worst {cost.worst_instructions}"
        yield f"Bytes: flash {cost.flash}, RAM {cost.ram}, stack {cost.stack}"
    if result.edited_files:
        yield f"Changed since the export: {', '.join(result.edited_files)}"
    yield "Passed: outputs, states and status are equal to the bit." if result.passed else "NOT PASSED"


def _report(result: Any) -> Iterator[str]:
    yield result.verdict.headline
    yield from (f"  {finding.level:<8}{finding.text}" for finding in result.verdict.findings)


def _search(result: Any) -> Iterator[str]:
    header = "", "model", "parameters", "format", "validation NRMSE", "instructions", "flash", "cost is"
    rows = (
        ("*" * (each == result.winner), *list(vars(each).values())[:6], "measured" if each.measured else "estimated")
        for each in result.front
    )
    yield from _table(header, rows)
    yield f"* is the best of {result.trials} trials within the budget. Instructions are not cycles."
    yield f"It is {result.model}; {result.export} is equal to the bit on {result.verification.target}."


def _excitation(result: Any) -> Iterator[str]:
    yield f"{result['rows']} samples of the kind {result['kind']}"
    yield from _table(("input", "from", "to"), ((name, *ends) for name, ends in result["reached"].items()))


def _demo(result: Any) -> Iterator[str]:
    def quoted(path: Path) -> str:
        return shlex.quote(str(path))

    yield "The engine is simulated: none of this data was measured."
    yield f"Data     {result.training_data}, {result.test_data}"
    score = f"NRMSE {result.evaluation.nrmse['nox']:.3f} on the test run"
    yield f"Model    {result.model}: {result.parameters} parameters, {score}"
    for dtype, verification in result.verifications.items():
        verdict = f"C, ONNX and reference equal to the bit on {verification.steps:,} steps"
        yield f"{dtype:<8} {result.exports[dtype]}: {verdict if verification.passed else 'not verified'}"
        yield from () if verification.passed else _verification(verification)
    yield f"Report   {result.report}"
    yield ""
    yield "Try next:"
    yield f"  lmssn info {quoted(result.model)}"
    yield f"  lmssn verify {quoted(result.exports['int16'])} --target cortex-m0plus"
    yield "  lmssn fit YOUR_DATA.csv --inputs A,B --outputs Y --out model.json"


_VERBS = {"demo": _demo, "simulate": _simulation, "evaluate": _evaluation, "export": _export, "verify": _verification}
_VERBS |= dict.fromkeys(["fit", "import", "info", "select"], _model) | {"report": _report}
_VERBS |= {"search": _search, "excite": _excitation}
