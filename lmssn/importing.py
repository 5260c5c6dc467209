"""The verb `import`, which Python spells `import_onnx`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from lmssn.arguments import AS_GIVEN, Command, Data, PathLike, verb
from lmssn.model import Model, input_files
from lmssn_codegen.described import Help
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train.data.datasets import Columns, input_records, parse_columns
from lmssn_train.data.source import ReadOptions
from lmssn_train.importing.network import imported, read_network


@dataclass(frozen=True)
class ImportArguments(Command, ReadOptions):
    network: Annotated[PathLike, Help("An ONNX file with RNN, LSTM or GRU nodes.", "NET.onnx")]
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The model file to write.", "MODEL")] = None
    inputs: Annotated[
        Columns | None, AS_GIVEN, Help("The input columns in the network's order; u1,u2,... by default.", "A,B")
    ] = None
    outputs: Annotated[Columns | None, AS_GIVEN, Help("Names for the outputs; y1,y2,... by default.", "Y,Z")] = None


@verb(ImportArguments)
def import_onnx(asked: ImportArguments) -> Model:
    """Make a model of a recurrent network in an ONNX file.

    `data` holds inputs like those it was trained on, and gives the trained ranges. `inputs` are its columns in the
    network's order, and `outputs` names; by default they are u1, u2, ... and y1, y2, ...
    """
    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.network, asked.data))
    options = asked.part(ReadOptions)
    stack, n_inputs = read_network(Path(asked.network))
    columns, results = _named(asked.inputs, "u", n_inputs), _named(asked.outputs, "y", stack.width)
    records, names = input_records(asked.data, columns, options, by_position=asked.inputs is None)
    sides = names, [name or column for name, column in results]
    if len({*sides[0], *sides[1]}) < n_inputs + stack.width:
        raise InputError("two signals have the same name")
    model = Model(**vars(imported(Path(asked.network), stack, sides, records, options.dt)))
    if asked.out is not None:
        model.save(asked.out)
    return model


def _named(given: Columns | None, letter: str, count: int) -> list[tuple[str, str]]:
    pairs = [("", f"{letter}{i + 1}") for i in range(count)] if given is None else parse_columns(given)
    if len(pairs) != count:
        raise InputError(
            f"the network has {count} {'inputs' if letter == 'u' else 'outputs'}, but {len(pairs)} are named"
        )
    return pairs
