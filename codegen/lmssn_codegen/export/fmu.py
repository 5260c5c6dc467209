"""An FMI 2.0 co-simulation FMU around the exported C, with its sources and a binary for this machine."""

import io
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.ir.program import Program, formats
from lmssn_codegen.rendering import one_line, render, resource
from lmssn_codegen.verification.toolchain import UnavailableError, find_compiler

_BINARIES = {"win32": "win64/{}.dll", "darwin": "darwin64/{}.dylib"}


def fmu(program: Program, options: ExportOptions, files: Mapping[str, bytes], model_hash: str) -> bytes:
    """`files` are those of the export."""
    name, ports = options.name, program.inputs + program.outputs
    sources = {file: content for file, content in files.items() if file == f"{name}.c" or file.endswith(".h")}
    context = {
        "name": name,
        "guid": uuid.uuid5(uuid.NAMESPACE_OID, b"".join(sources.values()).decode()),
        "model_hash": model_hash,
        "program": program,
        "syntax": Syntax(options.autosar),
        "ports": ports,
        "names": _distinct([*(one_line(port.name) for port in ports), "status"]),
        "starts": np.mean([port.trained for port in program.inputs], axis=1),
        "formats": formats(ports),
    }
    sources["lmssn_fmi2.c"] = (resource("runtime_c") / "lmssn_fmi2.c").read_bytes()
    sources |= {file: render(file, **context).encode() for file in ["lmssn_fmi2.h"] + ["Std_Types.h"] * options.autosar}
    members = {
        "modelDescription.xml": render("modelDescription.xml", **context).encode(),
        "binaries/" + _BINARIES.get(sys.platform, "linux64/{}.so").format(name): _library(sources),
        **{f"sources/{file}": content for file, content in sources.items()},
    }
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        for path, content in members.items():
            entry = zipfile.ZipInfo(path)  # without a date, so that the same model gives the same bytes
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def _distinct(names: list[str]) -> list[str]:
    for i in range(len(names)):
        while names[i] in names[:i]:
            names[i] += "_"
    return names


def _library(sources: Mapping[str, bytes]) -> bytes:
    with tempfile.TemporaryDirectory() as scratch:
        for file, content in sources.items():
            Path(scratch, file).write_bytes(content)
        options = ["-shared", "-fPIC", "-s", "-Wl,-Bsymbolic"] if sys.platform == "linux" else ["-shared"]
        units = [file for file in sources if file.endswith(".c")]
        try:
            find_compiler("host").build([*options, f"-I{resource('runtime_c')}", *units, "-o", "built"], Path(scratch))
        except UnavailableError as error:
            raise InputError(f"an FMU needs a C compiler: {error}") from error
        return Path(scratch, "built").read_bytes()
