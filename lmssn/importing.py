"""The verb `import`, which Python spells `import_onnx`."""

from pathlib import Path
from typing import Any

from lmssn.arguments import PathLike, checked
from lmssn.model import Model, input_files
from lmssn_codegen.errors import InputError
from lmssn_codegen.files import check_writable
from lmssn_train.data.datasets import Columns, input_records, parse_columns
from lmssn_train.data.source import ReadOptions
from lmssn_train.importing.network import imported, read_network


def import_onnx(
    network: PathLike,
    data: Any = None,
    *,
    inputs: Columns | None = None,
    outputs: Columns | None = None,
    out: PathLike | None = None,
    **reading: Any,
) -> Model:
    """Make a model of a recurrent network in an ONNX file.

    `data` holds inputs like those it was trained on, and gives the trained ranges. `inputs` are its columns in the
    network's order, and `outputs` names; by default they are u1, u2, ... and y1, y2, ...
    """
    if out is not None:
        check_writable(Path(out), input_files(network, data))
    options, (stack, n_inputs) = checked(ReadOptions, reading), read_network(Path(network))
    columns, results = _named(inputs, "u", n_inputs), _named(outputs, "y", stack.width)
    records, names = input_records(data, columns, options, by_position=inputs is None)
    sides = names, [name or column for name, column in results]
    if len({*sides[0], *sides[1]}) < n_inputs + stack.width:
        raise InputError("two signals have the same name")
    model = Model(**vars(imported(Path(network), stack, sides, records, options.dt)))
    if out is not None:
        model.save(out)
    return model


def _named(given: Columns | None, letter: str, count: int) -> list[tuple[str, str]]:
    pairs = [("", f"{letter}{i + 1}") for i in range(count)] if given is None else parse_columns(given)
    if len(pairs) != count:
        raise InputError(
            f"the network has {count} {'inputs' if letter == 'u' else 'outputs'}, but {len(pairs)} are named"
        )
    return pairs
