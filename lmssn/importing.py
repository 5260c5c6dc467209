"""The verb `import`, which Python spells `import_onnx`."""

from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Annotated

from lmssn.arguments import AS_GIVEN, Command, Data, PathLike, verb
from lmssn.model import Model, input_files
from lmssn_codegen.described import Help
from lmssn_codegen.files import check_writable
from lmssn_train.data.datasets import Columns
from lmssn_train.data.source import ReadOptions
from lmssn_train.importing.options import ImportOptions


@dataclass(frozen=True)
class ImportArguments(Command, ImportOptions, ReadOptions):
    network: Annotated[PathLike, Help("An ONNX file.", "NET.onnx")]
    data: Data = None
    _: KW_ONLY
    out: Annotated[PathLike | None, Help("The model file to write.", "MODEL")] = None
    inputs: Annotated[
        Columns | None, AS_GIVEN, Help("The input columns in the network's order; u1,u2,... by default.", "A,B")
    ] = None
    outputs: Annotated[
        Columns | None, AS_GIVEN, Help("The outputs, and their columns if DATA has them; y1,y2,... by default.", "Y,Z")
    ] = None


@verb(ImportArguments)
def import_onnx(asked: ImportArguments) -> Model:
    """Make a model of a network in an ONNX file, and prove it equal to the original in ONNX Runtime.

    `data` holds inputs like those it was trained on, and gives the trained ranges. Where it has the `outputs` too, the
    error against them is measured, and CheckError is raised if the network does no better than a constant.
    """
    from lmssn_train.importing.pipeline import import_network

    if asked.out is not None:
        check_writable(Path(asked.out), input_files(asked.network, asked.data))
    options = asked.part(ImportOptions)
    reading = asked.part(ReadOptions)
    model = Model(
        **vars(import_network(Path(asked.network), asked.data, asked.inputs, asked.outputs, options, reading))
    )
    if asked.out is not None:
        model.save(asked.out)
    return model
