"""A bare 32-bit core under unicorn that calls C functions and counts what they cost."""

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
from lmssn_codegen.verification.toolchain import CORES, Compiler

_ROOTS = "lmssn_roots"
_PAGE = 0x1000
_RAM, _RAM_SIZE = 0x30000000, 0x400000
_STACK_TOP = _RAM + _RAM_SIZE - _PAGE
_RETURN = _RAM + _RAM_SIZE
_COUNTED_BLOCKS = 3_000_000  # each costs a call into Python, and software floats run thousands in a step
_LONGEST_CALL = 60_000_000  # microseconds; only a damaged program gets there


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
        unicorn.UC_MODE_THUMB | unicorn.UC_MODE_MCLASS,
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


def link(compiler: Compiler, arguments: Sequence[str | Path], entries: Sequence[str], image: Path) -> Path:
    """Build an image that holds the entry points and only what they need, compiler helpers included."""
    options = "-ffreestanding -ffunction-sections -fdata-sections -fno-unwind-tables -static -Wl,--gc-sections"
    roots = image.with_suffix(".c")
    roots.write_text(render("roots.c", entries=entries))
    compiler.build([*options.split(), f"-Wl,-e,{_ROOTS}", roots, *arguments, "-o", image], image.parent)
    return image


class Emulator:
    """After `call`, `instructions` is what that call executed and `stack` the most bytes any call has used."""

    def __init__(self, target: str, image: Path) -> None:
        self.family = CORES[target].family
        self.byte_order: Literal["<", ">"] = ">" if self.family == "ppc" else "<"
        self._convention = _CONVENTIONS[self.family]
        self._core: Any = unicorn.Uc(self._convention.architecture, self._convention.mode)
        self._start_up()
        self._load(image)
        self._core.mem_map(_RAM, _RAM_SIZE + _PAGE)
        self._hook, self._counted = self._core.hook_add(unicorn.UC_HOOK_BLOCK, self._count), 0
        self._blocks: dict[tuple[int, int], int] = {}
        self._free = _RAM
        self.instructions = self.stack = 0

    def _start_up(self) -> None:
        if self.family == "arm":
            self._core.ctl_set_cpu_model(arm.UC_CPU_ARM_CORTEX_M4)
        elif self.family == "ppc":  # switch the floating-point unit on
            self._core.reg_write(ppc.UC_PPC_REG_MSR, self._core.reg_read(ppc.UC_PPC_REG_MSR) | 0x2000)

    def _load(self, image: Path) -> None:
        with image.open("rb") as file:
            elf = ELFFile(file)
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
            count, offset = count + 1, offset + (2 if short else 4)
        return count

    def allocate(self, size: int) -> int:
        self._free += size + -size % 8
        return self._free - size - -size % 8

    def write(self, address: int, data: bytes) -> None:
        self._core.mem_write(address, data)

    def read(self, address: int, size: int) -> bytes:
        return bytes(self._core.mem_read(address, size))

    def call(self, function: str, *arguments: int) -> int:
        convention, thumb = self._convention, self.family == "arm"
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
            raise CheckError(f"{function} stopped on the emulated core: {error}") from error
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
        return max(self.stack, -(-len(below.lstrip(b"\0")) // 4) * 4)
