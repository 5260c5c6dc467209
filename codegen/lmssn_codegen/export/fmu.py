"""An FMI 2.0 co-simulation FMU around the exported C, with its sources and binaries."""

import io
import logging
import platform
import sys
import tempfile
import uuid
import zipfile
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from lmssn_codegen import __version__
from lmssn_codegen.backends.c_syntax import Syntax
from lmssn_codegen.cores import side_by_side
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.options import ExportOptions
from lmssn_codegen.ir.program import Program, formats
from lmssn_codegen.rendering import one_line, render, resource
from lmssn_codegen.toolchain import (
    INSTALL_TARGETS,
    SHARED,
    ZIG,
    Compiler,
    UnavailableError,
    find_compiler,
    has_zig,
)

log = logging.getLogger("lmssn")

_SUFFIXES = {"win64": ".dll", "linux64": ".so", "darwin64": ".dylib"}
_ZIG_TARGETS = {"win64": "-target x86_64-windows-gnu", "linux64": "-target x86_64-linux-none -fPIC"}
_ANY_MACHINE = "-mcpu=baseline -shared -s -ffreestanding -fno-stack-protector -nostdlib -rtlib=compiler-rt"


def fmu(program: Program, options: ExportOptions, files: Mapping[str, bytes], model_hash: str) -> bytes:
    """`files` are those of the export."""
    name = options.name
    ports = program.inputs + program.outputs
    sources = {file: content for file, content in files.items() if file == f"{name}.c" or file.endswith(".h")}
    context = {
        "name": name,
        "version": __version__,
        "guid": uuid.uuid5(uuid.NAMESPACE_OID, b"".join(sources.values()).decode()),
        "model_hash": model_hash,
        "program": program,
        "syntax": Syntax(options.autosar),
        "ports": ports,
        "names": variable_names(program),
        "starts": np.mean([port.trained for port in program.inputs], axis=1),
        "formats": formats(ports),
    }
    sources["lmssn_fmi2.c"] = (resource("runtime_c") / "lmssn_fmi2.c").read_text().encode()
    sources["lmssn_fmi2.h"] = render("lmssn_fmi2.h", **context).encode()
    if options.autosar:
        sources["Std_Types.h"] = render("Std_Types.h").encode()
    members = {"modelDescription.xml": render("modelDescription.xml", **context).encode()}
    members |= _binaries(name, sources)
    members |= {f"sources/{file}": content for file, content in sources.items()}
    return _zipped(members)


def variable_names(program: Program) -> list[str]:
    """In the order of their value references."""
    names: list[str] = []
    for name in [*(one_line(port.name) for port in program.inputs + program.outputs), "status"]:
        unused = name
        while unused in names:
            unused += "_"
        names.append(unused)
    return names


def own_platform() -> str | None:
    """What FMI 2.0 calls this machine. It has names for x86 processors only."""
    if platform.machine().lower() not in ("x86_64", "amd64") or sys.maxsize < 2**32:
        return None
    return {"win32": "win64", "linux": "linux64", "darwin": "darwin64"}.get(sys.platform)


def binary_path(name: str, system: str) -> str:
    return f"binaries/{system}/{name}{_SUFFIXES[system]}"


def build_library(compiler: Compiler, options: list[str], sources: Path, library: Path) -> None:
    units = sorted(path.name for path in sources.glob("*.c"))
    compiler.build([*options, "-fvisibility=hidden", f"-I{resource('runtime_c')}", *units, "-o", library], sources)


def _binaries(name: str, sources: Mapping[str, bytes]) -> dict[str, bytes]:
    """zig builds for any x86-64 Windows and Linux. Another compiler builds only for the system that it runs on."""
    systems = list(_ZIG_TARGETS) if has_zig() else []
    if (own := own_platform()) and own not in systems:
        systems.append(own)
    if not has_zig():
        log.warning(
            "the FMU has %s; for Windows and Linux, %s",
            f"a binary for {own} only" if own else "no binary",
            INSTALL_TARGETS,
        )

    def built(system: str) -> bytes:
        with tempfile.TemporaryDirectory() as scratch:
            for file, content in sources.items():
                Path(scratch, file).write_bytes(content)
            library = Path(scratch, name + _SUFFIXES[system])
            build_library(*_compiler_for(system), Path(scratch), library)
            return library.read_bytes()

    try:
        libraries = side_by_side(built, systems)
    except UnavailableError as error:
        raise InputError(f"an FMU needs a C compiler: {error}") from error
    return {binary_path(name, system): library for system, library in zip(systems, libraries, strict=True)}


def _compiler_for(system: str) -> tuple[Compiler, list[str]]:
    if has_zig() and system in _ZIG_TARGETS:
        return Compiler(ZIG, _ZIG_TARGETS[system].split(), "zig cc"), _ANY_MACHINE.split()
    return find_compiler("host"), [*SHARED, "-march=x86-64"]


def _zipped(members: Mapping[str, bytes]) -> bytes:
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path, content in members.items():
            entry = zipfile.ZipInfo(path)  # without a date, so that the same model gives the same bytes
            entry.create_system = 3  # Unix, wherever it is made
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return packed.getvalue()
