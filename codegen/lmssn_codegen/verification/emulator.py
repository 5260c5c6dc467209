"""A bare 32-bit core under unicorn that calls C functions and counts what they cost."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import unicorn
from elftools.elf.constants import SH_FLAGS
from elftools.elf.elffile import ELFFile
from unicorn import arm_const as arm
from unicorn import ppc_const as ppc
from unicorn import riscv_const as riscv

from lmssn_codegen.errors import CheckError
from lmssn_codegen.rendering import render
from lmssn_codegen.toolchain import CORES, Compiler

_ROOTS = "lmssn_roots"
_PAGE = 0x1000
_RAM, _RAM_SIZE = 0x30000000, 0x400000
_STACK_TOP = _RAM + _RAM_SIZE - _PAGE
_RETURN = _RAM + _RAM_SIZE
_COUNTED_BLOCKS = 3_000_000  # each costs a call into Python, and software floats run thousands in a step
_LONGEST_CALL = 60_000_000  # microseconds; only a damaged program gets there
_PPC_FPU_ON = 0x2000
_UNKNOWN_INSTRUCTION = unicorn.UC_ERR_INSN_INVALID, unicorn.UC_ERR_EXCEPTION
# The values of Tag_CPU_arch that each core runs: ARMv6-M, ARMv6S-M, and ARMv7 and ARMv7E-M.
_ARM_ARCHITECTURES = {"cortex-m0plus": {11, 12}, "cortex-m4f": {11, 12, 10, 13}}


@dataclass(frozen=True)
class _Convention:
    architecture: int
    mode: int
    arguments: tuple[int, ...]  # the first also takes the result
    stack: int
    link: int


_CONVENTIONS = {
    "arm": _Convention(
        unicorn.UC_ARCH_ARM,
        unicorn.UC_MODE_THUMB,  # with UC_MODE_MCLASS, any model would become a Cortex-M33
        (arm.UC_ARM_REG_R0, arm.UC_ARM_REG_R1, arm.UC_ARM_REG_R2, arm.UC_ARM_REG_R3),
        arm.UC_ARM_REG_SP,
        arm.UC_ARM_REG_LR,
    ),
    "riscv": _Convention(
        unicorn.UC_ARCH_RISCV,
        unicorn.UC_MODE_RISCV32,
        (riscv.UC_RISCV_REG_A0, riscv.UC_RISCV_REG_A1, riscv.UC_RISCV_REG_A2, riscv.UC_RISCV_REG_A3),
        riscv.UC_RISCV_REG_SP,
        riscv.UC_RISCV_REG_RA,
    ),
    "ppc": _Convention(
        unicorn.UC_ARCH_PPC,
        unicorn.UC_MODE_PPC32 | unicorn.UC_MODE_BIG_ENDIAN,
        (ppc.UC_PPC_REG_3, ppc.UC_PPC_REG_4, ppc.UC_PPC_REG_5, ppc.UC_PPC_REG_6),
        ppc.UC_PPC_REG_1,
        ppc.UC_PPC_REG_LR,
    ),
}

_MODELS = {
    "cortex-m4f": arm.UC_CPU_ARM_CORTEX_M4,
    "cortex-m0plus": arm.UC_CPU_ARM_CORTEX_M0,  # which has the same instructions
    "rv32": riscv.UC_CPU_RISCV32_SIFIVE_E31,
    "ppc": ppc.UC_CPU_PPC32_750_V3_1,
}


def link(compiler: Compiler, arguments: Sequence[str | Path], entries: Sequence[str], image: Path) -> Path:
    """Build an image that holds the entry points and only what they need, compiler helpers included."""
    options = "-ffreestanding -ffunction-sections -fdata-sections -fno-unwind-tables -static -Wl,--gc-sections"
    roots = image.with_suffix(".c")
    roots.write_text(render("roots.c", entries=entries))
    compiler.build([*options.split(), f"-Wl,-e,{_ROOTS}", roots, *arguments, "-o", image], image.parent)
    return image


def _check_architecture(elf: ELFFile, target: str) -> None:
    """The emulated Cortex-M0 lets IT and CBZ pass, and no core notices an instruction on a path that it skips."""
    section: Any = elf.get_section_by_name(".ARM.attributes")
    if section is None or target not in _ARM_ARCHITECTURES:
        return
    for vendor in section.iter_subsections("aeabi"):
        for scope in vendor.iter_subsubsections():
            if any(tag.value not in _ARM_ARCHITECTURES[target] for tag in scope.iter_attributes("TAG_CPU_ARCH")):
                raise CheckError(f"the code was built for an architecture with instructions that a {target} lacks")


class Emulator:
    """After `call`, `instructions` is what that call executed and `stack` the most bytes any call has used."""

    def __init__(self, target: str, image: Path) -> None:
        self.family = CORES[target].family
        self.byte_order: Literal["<", ">"] = ">" if self.family == "ppc" else "<"
        self._convention = _CONVENTIONS[self.family]
        self._core: Any = unicorn.Uc(self._convention.architecture, self._convention.mode)
        self._core.ctl_set_cpu_model(_MODELS[target])
        if self.family == "ppc":
            self._core.reg_write(ppc.UC_PPC_REG_MSR, self._core.reg_read(ppc.UC_PPC_REG_MSR) | _PPC_FPU_ON)
        self._load(image, target)
        self._core.mem_map(_RAM, _RAM_SIZE + _PAGE)
        self._hook = self._core.hook_add(unicorn.UC_HOOK_BLOCK, self._count)
        self._counted = 0
        self._blocks: dict[tuple[int, int], int] = {}
        self._free = _RAM
        self.instructions = 0
        self.stack = 0

    def _load(self, image: Path, target: str) -> None:
        with image.open("rb") as file:
            elf = ELFFile(file)
            _check_architecture(elf, target)
            sections = [
                each for each in elf.iter_sections() if each["sh_flags"] & SH_FLAGS.SHF_ALLOC and each.data_size
            ]
            first = min(section["sh_addr"] for section in sections) // _PAGE * _PAGE
            last = max(section["sh_addr"] + section.data_size for section in sections)
            self._core.mem_map(first, (last - first) // _PAGE * _PAGE + _PAGE)
            for section in sections:
                self._core.mem_write(section["sh_addr"], section.data())
            self.flash = sum(section.data_size for section in sections if section["sh_type"] != "SHT_NOBITS")
            self.ram = sum(section.data_size for section in sections if section["sh_flags"] & SH_FLAGS.SHF_WRITE)
            table: Any = elf.get_section_by_name(".symtab")
            self.symbols = {symbol.name: symbol["st_value"] for symbol in table.iter_symbols()}
            self.flash -= table.get_symbol_by_name(_ROOTS)[0]["st_size"]
        if "__global_pointer$" in self.symbols:
            self._core.reg_write(riscv.UC_RISCV_REG_GP, self.symbols["__global_pointer$"])

    def _count(self, core: Any, address: int, size: int, _: None) -> None:
        if (address, size) not in self._blocks:
            self._blocks[address, size] = self._instructions_in(core.mem_read(address, size))
            self.stack = max(self.stack, _STACK_TOP - core.reg_read(self._convention.stack))
        self.instructions += self._blocks[address, size]
        self._counted += 1

    def _instructions_in(self, code: bytes) -> int:
        count = offset = 0
        while offset < len(code):
            short = {"arm": code[offset + 1] < 0xE8, "riscv": code[offset] & 3 != 3, "ppc": False}[self.family]
            count += 1
            offset += 2 if short else 4
        return count

    def allocate(self, size: int) -> int:
        address = self._free
        self._free += math.ceil(size / 8) * 8
        return address

    def free_all(self) -> None:
        self._free = _RAM

    def write(self, address: int, data: bytes) -> None:
        self._core.mem_write(address, data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(address, size))

    def call(self, function: str, *arguments: int) -> int:
        convention = self._convention
        thumb = self.family == "arm"
        for register, value in zip(convention.arguments, arguments, strict=False):
            self._core.reg_write(register, value)
        self._core.reg_write(convention.stack, _STACK_TOP)
        self._core.reg_write(convention.link, _RETURN | thumb)
        self.instructions = 0
        if self._counted > _COUNTED_BLOCKS:
            self.stop_counting()
        try:
            self._core.emu_start(self.symbols[function], _RETURN, timeout=_LONGEST_CALL)
        except unicorn.UcError as error:
            cause = "it has an instruction that the core lacks" if error.errno in _UNKNOWN_INSTRUCTION else str(error)
            raise CheckError(f"{function} stopped on the emulated core: {cause}") from error
        if self._core.query(unicorn.UC_QUERY_TIMEOUT):
            raise CheckError(f"{function} does not return on the emulated core")
        return self._core.reg_read(convention.arguments[0])

    def stop_counting(self) -> None:
        """From here on, `instructions` stays 0."""
        if self._hook is not None:
            self._core.hook_del(self._hook)
            self._core.ctl_flush_tb()
            self._hook = None

    def deepest_stack(self) -> int:
        """Also counts frames that are opened and closed within one block, by the bytes they left behind."""
        below = self.read(_STACK_TOP - _RAM_SIZE // 2, _RAM_SIZE // 2)
        return max(self.stack, math.ceil(len(below.lstrip(b"\0")) / 4) * 4)
