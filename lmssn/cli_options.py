"""The arguments and options of the command line, with their help."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from lmssn_codegen.errors import InputError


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
    "fmu": _flag("--fmu", "Also write an FMI 2.0 co-simulation FMU, with sources and a binary for this machine."),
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
SEARCHING = {
    **{name: FITTING[name] for name in ("inputs", "outputs", "validation")},
    "target": _option(str, "cortex-m4f (default), cortex-m0plus, rv32 or ppc.", "TARGET"),
    "max_instructions": _option(int, "The most instructions in the worst step.", "N"),
    "max_flash": _option(int, "The most flash.", "BYTES"),
    "time_limit": _option(float, "Finish within about this many seconds.", "S"),
    "families": _option(str, "Some of lmssn, narx, gru, lstm, ssnn and pnlss. By default all.", "A,B"),
    "orders": _option(str, "The orders to try. By default 2,3,1,4,6.", "N,N"),
    "dtypes": _option(str, "The number formats to try. By default int16,float32,int32.", "A,B"),
    "workers": _option(int, "Trials at a time. By default one for each core.", "N"),
    "scheduler": _option(str, "Run the trials on the Dask cluster of this scheduler.", "ADDRESS"),
    "cc": VERIFYING["cc"],
    "name": _option(str, "The prefix of the export's files and symbols.", "NAME"),
}
EXCITING = {
    "samples": _option(int, "The length of the signal. Required.", "N"),
    "kind": _option(
        str,
        "space-filling (default), aprbs, sobol, multisine, odd-multisine, sweep, or state-filling (default for MODEL).",
        "KIND",
    ),
    "range": _option(list[str], "An input and its limits.", "INPUT=LOW:HIGH"),
    "rate": _option(list[str], "The largest change of an input per second.", "INPUT=RATE"),
    "dt": _option(float, "The sample time. Without one, seconds count samples.", "S"),
    "hold": _option(str, "The seconds at each level. By default 5 to 50 samples.", "SHORTEST:LONGEST"),
    "band": _option(str, "The hertz of a multisine or sweep. By default up to a tenth of the rate.", "LOW:HIGH"),
    "periods": _option(int, "The periods of a multisine in the signal.", "N"),
    "seed": _option(int, "For another draw.", "N"),
}
OF_ALL = {"json": _flag("--json", "Print one JSON object."), "quiet": _flag("--quiet", "Show no progress.")}


def _ends(text: str) -> list[str | None]:
    return [end.strip() or None for end in text.split(":")]


_ASSIGNED: dict[str, Callable[[str], Any]] = {
    **dict.fromkeys(["map", "lsb", "offset", "delays", "rate"], str),
    **dict.fromkeys(["output_range", "range"], _ends),
}


def as_keywords(arguments: dict[str, Any]) -> dict[str, Any]:
    """The options that the user gave, as the Python API takes them."""
    given = {name: value for name, value in arguments.items() if value is not None}
    given |= {name: _assignments(name, given[name]) for name in given.keys() & _ASSIGNED.keys()}
    return given | {name: _ends(given[name]) for name in given.keys() & {"hold", "band"}}


def _assignments(option: str, entries: list[str]) -> dict[str, Any]:
    """`--lsb a=1 --lsb b=2` or `--lsb a=1,b=2`."""
    pairs = [pair for entry in entries for pair in (entry.split(",") if entry.count("=") > 1 else [entry])]
    for pair in pairs:
        if "=" not in pair and (option, pair) != ("delays", "none"):
            raise InputError(f"--{option.replace('_', '-')} takes NAME=VALUE, not {pair!r}")
    return {name.strip(): _ASSIGNED[option](value) for name, sign, value in (p.rpartition("=") for p in pairs) if sign}
