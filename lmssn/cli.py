"""The command line. It parses, calls the Python API and prints."""

import inspect
import logging
import sys
from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

import typer

import lmssn
from lmssn import display

app = typer.Typer(
    help="From measurements of a dynamic system to verified C and ONNX for an engine control unit.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


def _option(kind: Any, help: str, metavar: str | None = None) -> Any:
    return Annotated[kind | None, typer.Option(help=help, metavar=metavar, show_default=False)]


def _flag(name: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(name, help=help)]


_DATA_HELP = "Data files, one record each. FILE[START:STOP] takes a range of rows."
Data = Annotated[list[str], typer.Argument(help=_DATA_HELP, metavar="DATA...")]
OptionalData = Annotated[list[str] | None, typer.Argument(help=_DATA_HELP, metavar="[DATA...]")]
ModelFile = Annotated[Path, typer.Argument(help="A model file.", metavar="MODEL")]

READING = {
    "dt": _option(float, "Sample time in seconds: of data without a time column, or to resample to.", "S"),
    "time": _option(str, "The time column, or 'none'. By default it is found by its name.", "COLUMN"),
    "decimal": _option(str, "The decimal mark, . or , where a file leaves it open.", "MARK"),
    "header_line": _option(int, "The line with the column names, from 1, where it is not found.", "N"),
    "sheet": _option(str, "The sheet of a workbook.", "NAME"),
    "fill_gaps": _flag("--fill-gaps", "Bridge short runs of missing inputs; start a new record after long ones."),
}
FOR_A_MODEL = {"map": _option(list[str], "Where a signal is in the data.", "SIGNAL=COLUMN"), **READING}
BEHAVIOUR = {
    "fallback": _option(str, "Far from the training data: saturate (default), hold or linear.", "KIND"),
    "sensor": _flag("--sensor", "Correct the state from a real sensor for each output, while it is valid."),
}
SIMULATING = {"warmup": _option(int, "Set the state from the first N measured outputs.", "N"), **BEHAVIOUR}
FITTING = {
    "inputs": _option(str, "Input columns, by name or number; speed=1,load=2 names them.", "A,B"),
    "outputs": _option(str, "Output columns.", "Y,Z"),
    "validation": _option(list[str], "A record that chooses the size and is not trained on.", "FILE"),
    "model": _option(
        str, "lmssn (default), linear, rnn, lstm, gru, ssnn, subnet, koopman, pnlss, narx or nfir.", "KIND"
    ),
    "order": _option(int, "The number of states, by default chosen from the data; or recurrent units, or lags.", "N"),
    "delays": _option(list[str], "Dead times in samples, or 'none'. By default they are chosen.", "INPUT=N"),
    "partition": _option(str, "oblique (default), orthogonal or lolimot.", "KIND"),
    "hard": _flag("--hard", "Switch between local models instead of blending them."),
    "structure": _option(
        str,
        "miso (default), miso-affine, mimo, mimo-affine, wiener, hammerstein, hammerstein-wiener, wiener-hammerstein.",
        "NAME",
    ),
    "optimiser": _option(str, "levenberg-marquardt (default), quasi-newton or adam.", "NAME"),
    "loss": _option(str, "squared (default), absolute or huber.", "NAME"),
    "weights": _option(str, "A column of sample weights.", "COLUMN"),
    "selection": _option(str, "How the size is chosen: auto, validation, cross-validation, aicc or bic.", "NAME"),
    "max_parameters": _option(int, "The largest model to grow.", "N"),
    "max_splits": _option(int, "The most splits to add.", "N"),
    "units": _option(str, "The units of each recurrent layer.", "N,N"),
    "head": _option(str, "The units of dense layers before a network's output.", "N,N"),
    "cell": _option(str, "The units of hidden layers inside each cell of an rnn.", "N,N"),
    "activation": _option(str, "tanh (default) or relu, in an rnn and in the head.", "NAME"),
    "hidden": _option(str, "The units of each tanh layer of an ssnn, subnet or koopman model.", "N,N"),
    "history": _option(int, "The past samples that an encoder reads.", "N"),
    "start": _option(str, "linear (default) or random: the first weights of a model with an encoder.", "KIND"),
    "innovation": _flag("--innovation", "Give a subnet a noise model, which uses a real sensor while it is valid."),
    "continuous": _flag("--continuous", "Give a subnet continuous time, so that it exports at any sample time."),
    "lifted": _option(int, "The states of a koopman model.", "N"),
    "degree": _option(int, "The highest degree of a pnlss model.", "N"),
    "sequence": _option(int, "The scored samples in each section that Adam trains on.", "N"),
    "batch": _option(int, "The sections in each step of Adam.", "N"),
    "learning_rate": _option(float, "The highest rate of Adam.", "RATE"),
    "steps": _option(int, "The steps of Adam that train a network.", "N"),
    "time_limit": _option(float, "Return the best model so far after this many seconds.", "S"),
    "seed": _option(int, "For random split directions and first weights.", "N"),
    "resume": _option(Path, "A model to train and grow further.", "MODEL"),
    "config": _option(Path, "A TOML file with these options and more.", "FILE"),
}
IMPORTING = {
    "inputs": _option(str, "The input columns in the network's order; u1,u2,... by default.", "A,B"),
    "outputs": _option(str, "Names for the outputs; y1,y2,... by default.", "Y,Z"),
}
EXPORTING = {
    "dtype": _option(str, "float32 (default), float64, int16 or int32.", "TYPE"),
    "name": _option(str, "The prefix of files and symbols. By default the model file's name.", "NAME"),
    "sample_time": _option(float, "Another sample time, for a model in continuous time.", "S"),
    "lsb": _option(list[str], "Fix the value of one bit of an input or output.", "SIGNAL=VALUE"),
    "offset": _option(list[str], "Fix the physical value of a signal's raw zero.", "SIGNAL=VALUE"),
    "output_range": _option(list[str], "Physical limits; either may be left out, as in nox=0:", "OUTPUT=LOW:HIGH"),
    "tolerance": _option(float, "The RMS error allowed, as a share of the output's standard deviation.", "SHARE"),
    "calibratable": _flag("--calibratable", "Put weights, limits and thresholds in one const volatile block."),
    "like": _option(Path, "An earlier export whose layout and formats are kept.", "DIR"),
    "autosar": _flag("--autosar", "Use the AUTOSAR platform types."),
    "compact_onnx": _flag("--compact-onnx", "Also write ONNX models of standard operators, for other tools."),
}
VERIFYING = {
    "target": _option(str, "host (default), cortex-m4f, cortex-m0plus, rv32 or ppc.", "TARGET"),
    "cc": _option(str, "The C compiler, with options if need be.", "COMMAND"),
    "steps": _option(int, "Generated steps: 100000 on the host and 2000 on a core by default.", "N"),
}
REPORTING = {
    "export": _option(Path, "An export of the model, to verify and describe.", "DIR"),
    "target": _option(list[str], "A core to measure the export on. By default, all four.", "TARGET"),
    "title": _option(str, "The heading.", "TEXT"),
}
_ASSIGNED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["map", "lsb", "offset", "delays"], str),
    "output_range": lambda text: [end.strip() or None for end in text.split(":")],
}


def _assignments(option: str, entries: list[str]) -> dict[str, Any]:
    """`--lsb a=1 --lsb b=2` or `--lsb a=1,b=2`."""
    pairs = [pair for entry in entries for pair in (entry.split(",") if entry.count("=") > 1 else [entry])]
    for pair in pairs:
        if "=" not in pair and (option, pair) != ("delays", "none"):
            raise lmssn.InputError(f"--{option.replace('_', '-')} takes NAME=VALUE, not {pair!r}")
    return {name.strip(): _ASSIGNED[option](value) for name, sign, value in (p.rpartition("=") for p in pairs) if sign}


def command(*groups: dict[str, Any]) -> Callable[[Callable[..., Any]], None]:
    """Register a verb. The options of `groups` that the user gives arrive as its keyword arguments."""
    shared = {name: kind for group in groups for name, kind in group.items()}
    shared |= {"json": _flag("--json", "Print one JSON object."), "quiet": _flag("--quiet", "Show no progress.")}

    def register(verb: Callable[..., Any]) -> None:
        @wraps(verb)
        def run(json: bool | None, quiet: bool | None, **arguments: Any) -> None:
            logging.getLogger("lmssn").setLevel("WARNING" if quiet else "INFO")
            try:
                given = {name: value for name, value in arguments.items() if value is not None}
                given |= {name: _assignments(name, given[name]) for name in given.keys() & _ASSIGNED.keys()}
                result = verb(**given)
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


@command(FITTING, READING)
def fit(
    data: Data, out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")], **options: Any
) -> Any:
    """Identify a model from measurements. Ctrl-C keeps the best model so far."""
    return lmssn.info(lmssn.fit(data, out=out, **options))


@command(IMPORTING, READING)
def import_(
    network: Annotated[Path, typer.Argument(help="An ONNX file with RNN, LSTM or GRU nodes.", metavar="NET.onnx")],
    out: Annotated[Path, typer.Option(help="The model file to write.", metavar="MODEL")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Make a model of a network that was trained elsewhere. DATA gives its trained ranges."""
    return lmssn.info(lmssn.import_onnx(network, data, out=out, **options))


@command(READING)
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


@command(SIMULATING, FOR_A_MODEL)
def simulate(
    model: ModelFile,
    data: Annotated[str, typer.Argument(help="A data file.")],
    out: Annotated[Path, typer.Option(help="The CSV file to write.", metavar="FILE")],
    **options: Any,
) -> Any:
    """Run a model freely over the inputs of a data file."""
    simulation = lmssn.simulate(model, data, out=out, **options)
    return {"out": out, "rows": len(simulation.status), "flagged": float((simulation.status != 0).mean())}


@command(SIMULATING, FOR_A_MODEL)
def evaluate(model: ModelFile, data: Data, **options: Any) -> Any:
    """Score a model's free run against measured outputs."""
    return lmssn.evaluate(model, data, **options)


@command(EXPORTING, BEHAVIOUR, FOR_A_MODEL)
def export(
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="The folder to write.", metavar="DIR")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Compile a model to C and ONNX. Its error is measured on DATA, or on generated inputs."""
    return lmssn.export(model, data, out=out, **options)


@command(VERIFYING, FOR_A_MODEL)
def verify(
    folder: Annotated[Path, typer.Argument(help="An export folder.", metavar="DIR")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Build and run an export, and compare C and ONNX with the reference bit for bit."""
    return lmssn.verify(folder, data, **options)


@command(REPORTING, SIMULATING, FOR_A_MODEL)
def report(
    model: ModelFile,
    out: Annotated[Path, typer.Option(help="The HTML file to write.", metavar="FILE")],
    data: OptionalData = None,
    **options: Any,
) -> Any:
    """Write a report to sign off: a verdict, plots and, for an export, its cost and verification."""
    return lmssn.report(model, data, out=out, **options)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    logging.getLogger("lmssn").addHandler(logging.StreamHandler())
    app(prog_name="lmssn")
