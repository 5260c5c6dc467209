"""`manifest.json`, the stored machine program, and the folder they describe."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, ClassVar, Literal, TypeVar

from pydantic import JsonValue, StringConstraints, TypeAdapter, ValidationError

from lmssn_codegen.brief import Brief
from lmssn_codegen.errors import InputError
from lmssn_codegen.export.correction import Axis
from lmssn_codegen.export.options import Dtype
from lmssn_codegen.export.precision import Layout
from lmssn_codegen.export.variables import SignalList
from lmssn_codegen.folders import finish_update, update_folder
from lmssn_codegen.ir.program import Port, Program

Stored = TypeVar("Stored")
FileName = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_.]*$")]
MANIFEST = "manifest.json"
FIRST_VERSION = "0.1.0"  # which recorded neither itself nor all options
_BINARY = (".onnx", ".fmu")


@dataclass(frozen=True, kw_only=True, repr=False)
class Manifest(Brief):
    SHOWN: ClassVar[tuple[str, ...]] = "name", "dtype", "dt", "error", "files"

    generator: Literal["lmssn"]
    version: str = FIRST_VERSION  # of the generator
    name: FileName
    dtype: Dtype
    dt: float | None  # between two calls of the step
    sample_time: float | None = None  # of the model, where it is longer than that
    model_hash: str
    options: dict[str, JsonValue] = field(default_factory=dict)  # of the export, by their names in Python
    inputs: tuple[Port, ...]
    outputs: tuple[Port, ...]
    signals: SignalList | None = None  # the ECU's variables, if the export has a runnable
    analysers: dict[str, tuple[float, float]] = field(default_factory=dict)  # by output: dead time, time constant
    initial_state: list[int | float]
    state_dtype: str
    history: int = 0  # the past samples that NAME_initialise takes; 0 if there is none
    calibratable: bool
    autosar: bool
    output_range: dict[str, tuple[float | None, float | None]]
    error: dict[str, float]  # per output: RMS difference from the trained model, over its standard deviation
    error_measured_on: str
    failure: str | None = None  # why the export missed its tolerance, if it did
    compact_onnx_error: dict[str, float] | None
    widened: tuple[str, ...]
    files: dict[FileName, str]  # SHA-256
    checksum: str = ""  # of all else here but the files' hashes


@dataclass(frozen=True)
class Member:
    """A member of the calibration block, and the node that it holds."""

    name: str
    function: str
    node: int


@dataclass(frozen=True)
class Compiled:
    """`NAME_program.json`: what verification compares with, and what `--like` repeats."""

    program: Program
    layout: Layout
    initialiser: Program | None = None
    starter: Program | None = None
    calibration: tuple[Member, ...] = ()
    axes: dict[str, Axis] = field(default_factory=dict)  # of the correction curves, by their names

    @property
    def setters(self) -> dict[str, Program]:
        """The programs that set the state, by the name of their function after `NAME_`."""
        programs = {"initialise": self.initialiser, "start": self.starter}
        return {function: program for function, program in programs.items() if program}

    @property
    def functions(self) -> dict[str, Program]:
        return {"step": self.program} | self.setters


def to_json(stored: Manifest | Compiled) -> bytes:
    return TypeAdapter(type(stored)).dump_json(stored, indent=1 if isinstance(stored, Manifest) else None) + b"\n"


def _read(path: Path, kind: type[Stored]) -> Stored:
    try:
        return TypeAdapter(kind).validate_json(path.read_bytes())
    except OSError as error:
        raise InputError(f"{path.parent} is not an lmssn export: cannot read {path.name} ({error.strerror})") from error
    except ValidationError as error:
        raise InputError(f"{path} is damaged or not from lmssn: {error.errors()[0]['msg']}") from error


def read_manifest(folder: Path) -> Manifest:
    manifest = _read(folder / MANIFEST, Manifest)
    if manifest.options:
        return manifest
    recorded_by_first_version = "name", "dtype", "calibratable", "autosar", "output_range"
    return replace(manifest, options={name: getattr(manifest, name) for name in recorded_by_first_version})


def read_export(folder: Path) -> tuple[Manifest, Compiled]:
    manifest = read_manifest(folder)
    return manifest, _read(folder / f"{manifest.name}_program.json", Compiled)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def checksum_of(stored_manifest: bytes) -> str:
    """Of the members that the file has, whatever its layout, so that a later version finds the same."""
    members = json.loads(stored_manifest)
    members |= {"checksum": "", "files": sorted(members["files"])}
    return digest(json.dumps(members, sort_keys=True).encode())


def missing_files(folder: Path, manifest: Manifest) -> list[str]:
    return [name for name in manifest.files if not (folder / name).is_file()]


def edited_files(folder: Path, manifest: Manifest) -> list[str]:
    """The line ends that a checkout on Windows gives to text are no edit."""
    edited = []
    for name, expected in manifest.files.items():
        if (folder / name).is_file():
            content = (folder / name).read_bytes()
            forms = [content] if name.endswith(_BINARY) else [content, content.replace(b"\r\n", b"\n")]
            if expected not in map(digest, forms):
                edited.append(name)
    return edited


def write_folder(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace an earlier export and nothing else. A file of it that was edited since is kept as `FILE.edited`."""
    finish_update(folder)
    earlier = read_manifest(folder) if (folder / MANIFEST).exists() else None
    owned = {*earlier.files, MANIFEST} if earlier else set()
    for name, content in files.items():
        path = folder / name
        if path.exists() and not (path.is_file() and (name in owned or path.read_bytes() == content)):
            raise InputError(f"{path} exists and is not from an earlier export; move it or choose another folder")
    edited = edited_files(folder, earlier) if earlier else []
    copies = {_unused(folder / f"{name}.edited").name: (folder / name).read_bytes() for name in edited}
    removed = {name: None for name in owned if (folder / name).is_file()}
    update_folder(folder, {**removed, **copies, **files})


def _unused(path: Path) -> Path:
    return _unused(path.with_name(f"{path.name}~")) if path.exists() else path
