"""The targets, and the compilers that build for them."""

import importlib.metadata
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from lmssn_codegen.errors import CheckError, InputError

INSTALL_TARGETS = 'install the targets extra: pip install ".[targets]" in the lmssn folder'
ZIG = sys.executable, "-m", "ziglang", "cc"
LIBRARY_SUFFIX = {"win32": ".dll", "darwin": ".dylib"}.get(sys.platform, ".so")
SHARED = ("-shared",) if sys.platform == "win32" else ("-shared", "-fPIC")  # the options for a library on the host


class UnavailableError(Exception):
    """A check cannot run on this machine."""


@dataclass(frozen=True)
class Core:
    zig: str  # the options that select it, for zig ...
    gcc: str  # ... and for a cross compiler that takes GCC's
    family: str


CORES = {
    "cortex-m4f": Core(
        "-target thumb-freestanding-eabihf -mcpu=cortex_m4+vfp4d16sp",
        "-mcpu=cortex-m4 -mthumb -mfpu=fpv4-sp-d16 -mfloat-abi=hard",
        "arm",
    ),
    "cortex-m0plus": Core("-target thumb-freestanding-eabi -mcpu=cortex_m0plus", "-mcpu=cortex-m0plus -mthumb", "arm"),
    "rv32": Core("-target riscv32-freestanding -mcpu=generic_rv32+m+a+c", "-march=rv32imac -mabi=ilp32", "riscv"),
    "ppc": Core("-target powerpc-freestanding-eabihf -mcpu=750", "-mcpu=750 -mbig-endian -mno-sdata", "ppc"),
}
TARGETS = ("host", *CORES)


@dataclass(frozen=True)
class Compiler:
    command: Sequence[str]
    options: Sequence[str]
    label: str
    libraries: Sequence[str] = ()

    def build(self, arguments: Sequence[str | Path], folder: Path) -> None:
        command = [*self.command, "-O2", *self.options, *map(str, arguments), *self.libraries]
        try:
            done = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace", check=False)
        except OSError as error:
            raise UnavailableError(f"cannot run the compiler {self.label}: {error.strerror}") from error
        if done.returncode:
            lines = done.stderr.strip().splitlines() or ["no message"]
            raise CheckError(f"{self.label} failed: {next((line for line in lines if 'error' in line), lines[-1])}")


def find_compiler(target: str, named: str | None = None) -> Compiler:
    """The compiler the user names; else, for the host, the system's; else zig's."""
    if target == "host":
        named = named or os.environ.get("CC") or next(filter(shutil.which, ("cc", "gcc", "clang")), None)
    core = CORES.get(target)
    label = named or "zig cc"
    command, options = _split(label)
    if command in (["zig"], ["zig", "cc"]):
        if not has_zig():
            raise UnavailableError(f"no C compiler for {target}; name one with --cc, or {INSTALL_TARGETS}")
        label = " ".join(["zig cc", importlib.metadata.version("ziglang"), *options])
        return Compiler(ZIG, (core.zig.split() if core else []) + options, label)
    if not command or not (program := shutil.which(command[0])):
        raise UnavailableError(f"cannot find the compiler {label}")
    command[0] = str(Path(program).absolute())
    if core:
        return Compiler(command, core.gcc.split() + options, label, ["-nostdlib", "-lgcc"])
    return Compiler(command, options, label)


def has_zig() -> bool:
    return importlib.util.find_spec("ziglang") is not None


def _split(line: str) -> tuple[list[str], list[str]]:
    """The command and its options. A path with spaces needs no quotes."""
    lexer = shlex.shlex(line, posix=True)
    lexer.whitespace_split = True
    lexer.commenters = ""
    if os.name == "nt":
        lexer.escape = ""
    try:
        words = [line] if shutil.which(line) else list(lexer)
    except ValueError as error:
        raise InputError(f"cannot read the compiler command {line}: {error}") from error
    first_option = next((i for i, word in enumerate(words) if word.startswith("-")), len(words))
    for end in range(len(words), 1, -1):
        if shutil.which(path := " ".join(words[:end])):
            return [path, *words[end:first_option]], words[max(end, first_option) :]
    return words[:first_option], words[first_option:]
