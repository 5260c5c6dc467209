"""The checks of files that are read, not run, and of the folder as a whole."""

import re
from collections.abc import Callable, Collection
from functools import partial

import numpy as np

from lmssn_codegen import __version__
from lmssn_codegen.errors import CheckError, InputError
from lmssn_codegen.export.a2l import a2l_file
from lmssn_codegen.export.calibration import characteristics
from lmssn_codegen.export.dcm import read_dcm
from lmssn_codegen.export.manifest import FIRST_VERSION, MANIFEST, checksum_of, edited_files, missing_files
from lmssn_codegen.folders import is_half_updated
from lmssn_codegen.verification.machine import Sources

_A2L_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|/\*.*?\*/|//[^\n]*|[^\s"]+', re.DOTALL)
_MODULE_DEPTH = 2  # inside PROJECT and MODULE
_CHARACTERISTIC_ADDRESS = 5  # its place in the block, after /begin, the keyword, name, description and type


def content_checks(sources: Sources) -> dict[str, Callable[[], str]]:
    """By the file that each covers."""
    checks: dict[str, Callable[[], str]] = {}
    if sources.manifest.version == __version__:  # another version words it differently
        checks[f"{sources.name}.a2l"] = partial(_check_a2l, sources)
    if sources.compiled.calibration:
        checks[f"{sources.name}.dcm"] = partial(_check_dcm, sources)
    return checks


def check_folder(sources: Sources, checked: Collection[str]) -> str:
    """`checked` are the files whose content other checks cover."""
    folder = sources.folder
    manifest = sources.manifest
    if is_half_updated(folder):
        raise CheckError("an export into the folder was cut short; export again")
    if missing := missing_files(folder, manifest):
        raise CheckError(f"missing: {', '.join(missing)}")
    edited = edited_files(folder, manifest)
    if unchecked := [name for name in edited if name not in checked]:
        raise CheckError(f"changed since the export, in ways that no check covers: {', '.join(unchecked)}")
    return f"all {len(manifest.files)} are there, and {'unchanged or checked' if edited else 'unchanged'}"


def check_manifest(sources: Sources) -> str:
    manifest = sources.manifest
    compiled = sources.compiled
    program = sources.program
    facts = {
        "dtype": program.dtype,
        "dt": program.dt,
        "inputs": program.inputs,
        "outputs": program.outputs,
        "initial_state": program.initial_state.tolist(),
        "state_dtype": program.state_dtype,
        "history": compiled.initialiser.history if compiled.initialiser else 0,
    }
    if wrong := [name for name, value in facts.items() if getattr(manifest, name) != value]:
        raise CheckError(f"it differs from the program in: {', '.join(wrong)}")
    if manifest.version != FIRST_VERSION and manifest.checksum != checksum_of((sources.folder / MANIFEST).read_bytes()):
        raise CheckError("it has changed since the export")
    return "describes the program"


def _check_dcm(sources: Sources) -> str:
    try:
        values = read_dcm(sources.file(".dcm"), sources.compiled, sources.name)
    except InputError as error:
        raise CheckError(str(error)) from error
    stated = {characteristic.name: raw for characteristic, raw in values.items()}
    for characteristic in characteristics(sources.compiled, sources.name):
        if characteristic.name not in stated:
            raise CheckError(f"{characteristic.name} is missing")
        if not np.array_equal(stated[characteristic.name], characteristic.raw):
            raise CheckError(f"{characteristic.name} is not as in the C; check tuned values in a copy, with --dcm")
    return f"{len(stated)} characteristics hold the values of the C"


def _check_a2l(sources: Sources) -> str:
    manifest = sources.manifest
    try:
        found = _a2l_blocks(sources.file(".a2l").read_bytes())
    except OSError as error:
        raise CheckError(f"cannot read it: {error.strerror}") from error
    byte_order = str(manifest.options.get("byte_order"))
    expected = _a2l_blocks(a2l_file(sources.compiled, manifest.signals, sources.name, byte_order, manifest.model_hash))
    for title in expected | found:
        if found.get(title) != expected.get(title):
            raise CheckError(f"{title} is {'not as the program has it' if title in found else 'missing'}")
    return f"{len(expected) - 1} entries describe the program; addresses are not checked"


def _a2l_blocks(content: bytes) -> dict[str, list[str | float]]:
    """The tokens of each block in the module, and of what stands around them, without comments and addresses."""
    blocks: dict[str, list[str | float]] = {}
    tokens = _A2L_TOKEN.findall(content.decode("utf-8-sig", errors="replace"))
    tokens = [token for token in tokens if not token.startswith(("/*", "//"))]
    depth = 0
    title = "the frame"
    for i, token in enumerate(tokens):
        if token == "/begin":
            depth += 1
            if depth == _MODULE_DEPTH + 1:
                title = " ".join(tokens[i + 1 : i + 3])
        block = blocks.setdefault(title, [])
        is_address = title.startswith("CHARACTERISTIC") and len(block) == _CHARACTERISTIC_ADDRESS
        block.append("" if is_address or tokens[i - 1] == "ECU_ADDRESS" else _number_or_word(token))
        if tokens[i - 1] == "/end":
            depth -= 1
            if depth <= _MODULE_DEPTH:
                title = "the frame"
    return blocks


def _number_or_word(token: str) -> str | float:
    try:
        return float(int(token, 16) if token.startswith("0x") else token)
    except ValueError:
        return token.replace("\\'", "'")
