"""The command line. It parses, calls the Python API and prints."""

import atexit
import gc
import inspect
import logging
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import lmssn
from lmssn import cli_options as groups
from lmssn import display
from lmssn.cli_options import Data, ModelFile, OptionalData

app = typer.Typer(
    help="From measurements of a dynamic system to verified C and ONNX for an engine control unit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def command(*options: dict[str, Any]) -> Callable[[Callable[..., Any]], None]:
    """Register a verb. Those of the groups of `options` that the user gives arrive as its keyword arguments."""
    shared = {name: kind for group in (*options, groups.OF_ALL) for name, kind in group.items()}

    def register(verb: Callable[..., Any]) -> None:
        @wraps(verb)
        def run(json: bool | None, quiet: bool | None, **arguments: Any) -> None:
            logging.getLogger("lmssn").setLevel("WARNING" if quiet else "INFO")
            try:
                result = verb(**(given := groups.as_keywords(arguments)))
            except (lmssn.InputError, lmssn.CheckError, MemoryError) as error:
                message = "there is not enough memory for this" if isinstance(error, MemoryError) else str(error)
                display.error(message, as_json=bool(json))
                raise typer.Exit(1 if isinstance(error, lmssn.CheckError) else 2) from None
            display.show(verb.__name__.rstrip("_"), result, given, as_json=bool(json))
            raise typer.Exit(0 if getattr(result, "passed", True) else 1)

        own = [each for each in inspect.signature(verb).parameters.values() if each.kind != each.VAR_KEYWORD]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters = own + [inspect.Parameter(name, keyword, default=None, annotation=shared[name]) for name in shared]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        app.command(verb.__name__.rstrip("_"))(run)

    return register


@command()
def demo(out: Annotated[Path, typer.Option(help="The folder to write.", metavar="DIR")] = Path("demo")) -> Any:
    """Fit, export and verify a NOx sensor for a simulated diesel engine."""
    return lmssn.demo(out)


@command(groups.FITTING, groups.READING)
def fit(
    data: Data, out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")], **options: Any
) -> Any:
    """Identify a model from measurements. Ctrl-C keeps the best model so far."""
    return lmssn.info(lmssn.fit(data, out=out, **options))


@command(groups.IMPORTING, groups.READING)
def import_(
    network: Annotated[Path, typer.Argument(help="An ONNX file with RNN, LSTM or GRU nodes.", metavar="NET.onnx")],
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Make a model of a network that was trained elsewhere. DATA gives its trained ranges."""
    return lmssn.info(lmssn.import_onnx(network, data, out=out, **options))


@command(groups.READING)
def info(file: Annotated[str, typer.Argument(help="A model or a data file.")], **options: Any) -> Any:
    """Describe a model, or list the channels of a data file."""
    return lmssn.info(file, **options)


@command()
def select(
    model: ModelFile,
    parameters: Annotated[int, typer.Option(help="The most parameters it may have.", metavar="N")],
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")],
) -> Any:
    """Take another of the sizes that a model went through."""
    return lmssn.info(lmssn.select(model, parameters=parameters, out=out))


@command(groups.SIMULATING, groups.FOR_A_MODEL)
def simulate(
    model: ModelFile,
    data: Annotated[str, typer.Argument(help="A data file.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.", metavar="FILE")],
    **options: Any,
) -> Any:
    """Run a model freely over the inputs of a data file."""
    simulation = lmssn.simulate(model, data, out=out, **options)
    return {"out": out, "rows": len(simulation.status), "flagged": float((simulation.status != 0).mean())}


@command(groups.SIMULATING, groups.FOR_A_MODEL)
def evaluate(model: ModelFile, data: Data, **options: Any) -> Any:
    """Score a model's free run against measured outputs."""
    return lmssn.evaluate(model, data, **options)


@command(groups.EXPORTING, groups.BEHAVIOUR, groups.FOR_A_MODEL)
def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="The folder to write.", metavar="DIR")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Compile a model to C and ONNX. Its error is measured on DATA, or on generated inputs."""
    return lmssn.export(model, data, out=out, **options)


@command(groups.VERIFYING, groups.FOR_A_MODEL)
def verify(
    folder: Annotated[Path, typer.Argument(help="An export folder.", metavar="DIR")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Build and run an export, and compare C and ONNX with the reference bit for bit."""
    return lmssn.verify(folder, data, **options)


@command(groups.REPORTING, groups.SIMULATING, groups.FOR_A_MODEL)
def report(
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="The HTML file to write.", metavar="FILE")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Write a report to sign off: a verdict, plots and, for an export, its cost and verification."""
    return lmssn.report(model, data, out=out, **options)


@command(groups.SEARCHING, groups.READING)
def search(
    data: Data, out: Annotated[Path, typer.Option(help="The folder to write.", metavar="DIR")], **options: Any
) -> Any:
    """Find the most accurate model within a budget of instructions and flash. Run it again to resume."""
    return lmssn.search(data, out=out, **options)


@command(groups.EXCITING)
def excite(
    out: Annotated[Path, typer.Option(help="The CSV file to write.", metavar="FILE")],
    model: Annotated[Path | None, typer.Argument(help="A model whose states to fill.", metavar="[MODEL]")] = None,
    **options: Any,
) -> Any:
    """Design a test signal for the next run of the bench."""
    signal = lmssn.excite(model, out=out, **options)
    reached = zip(signal.names, signal.inputs.min(axis=0), signal.inputs.max(axis=0), strict=True)
    return {"kind": signal.kind, "rows": len(signal.inputs), "reached": {name: ends for name, *ends in reached}}


def main() -> None:
    gc.set_threshold(50_000)  # with the next line, this saves a third of a short command's time
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("lmssn").addHandler(logging.StreamHandler())
    app(prog_name="lmssn")
