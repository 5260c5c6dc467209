"""How types, numbers, comments and operations are spelled in C."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lmssn_codegen.arrays import Array
from lmssn_codegen.ir.operations import Op
from lmssn_codegen.ir.program import Type, widest

_STANDARD = {"bool": "bool", "float32": "float", "float64": "double", "uint32": "uint32_t"}
_STANDARD |= {type: f"{type}_t" for type in ("int8", "int16", "uint16", "int32", "int64")}
_AUTOSAR = {"uint16": "uint16", "bool": "boolean", "float32": "float32", "float64": "float64", "uint32": "uint32"}
_AUTOSAR |= {type: f"s{type}" for type in ("int8", "int16", "int32", "int64")}
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "either": "||"}
_LONGEST_UNROLLED = 32
_UNROLLED_SIZE = 300
_FOURFOLD_SIZE = 52
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "shift_right": 0}  # as the second operand, in integers


@dataclass(frozen=True)
class Expression:
    text: str
    type: Type
    compound: bool = False  # needs parentheses as an operand
    number: float | None = None  # the value of a literal ...
    meaning: str = ""  # ... and what it stands for
    array: str = ""  # where it is an element, the array ...
    index: int = 0  # ... and its place
    op: Op | None = None  # where it is a sum or a product ...
    operands: tuple["Expression", ...] = ()  # ... and of what

    @property
    def bracketed(self) -> str:
        return f"({self.text})" if self.compound else self.text

    def precedes(self, other: "Expression") -> bool:
        """Whether both are elements of one array, and the other is the next."""
        return bool(self.array) and (self.array, self.index + 1) == (other.array, other.index)

    def walking(self, start: int = 0, counter: str = "i") -> "Expression":
        """The element of its array that is this one when the counter is at `start`."""
        shift = self.index - start
        place = counter if shift == 0 else f"{counter} {'+' if shift > 0 else '-'} {abs(shift)}"
        return Expression(f"{self.array}[{place}]", self.type)


def array_elements(array: str, type: Type, size: int) -> list[Expression]:
    return [Expression(f"{array}[{i}]", type, array=array, index=i) for i in range(size)]


def in_register(type: Type) -> Type:
    """A scalar gains nothing from being narrower than 32 bits."""
    return "int32" if type == "int16" else type


def number(value: float, type: str) -> str:
    """A literal that reads back to the same bits."""
    if type.startswith("float"):
        return str(np.dtype(type).type(value)) + ("f" if type == "float32" else "")
    suffix = "U" if type == "uint32" else "LL" if abs(int(value)) > 2**31 else ""
    if value in (-(2**31), -(2**63)):
        return f"({int(value) + 1}{suffix} - 1)"
    return f"{int(value)}{suffix}"


def literal(value: float, type: Type, meaning: str = "") -> Expression:
    text = f"{number(value, type)} /* {meaning} */" if meaning else number(value, type)
    return Expression(text, type, value < 0, value, meaning)


def initialiser(values: Array, type: str, comments: Sequence[str] = ()) -> str:
    """Of an array. With `comments`, or with two dimensions, each row stands on a line of its own."""
    if values.ndim == 1 and not comments:
        text = ", ".join(number(value, type) for value in values)
        return "{" + textwrap.fill(text, 104, subsequent_indent="    ", break_on_hyphens=False) + "}"
    lines = [f"{number(row, type) if values.ndim == 1 else initialiser(row, type)}," for row in values]
    if comments:
        lines = [f"{line} /* {text} */" for line, text in zip(lines, comments, strict=True)]
    return "{\n" + textwrap.indent("\n".join(lines), "    ") + "\n}"


def one_line(text: str) -> str:
    return "".join(character if character.isprintable() else " " for character in text)


def comment(text: str) -> str:
    """Text that can neither end nor nest a C comment, nor form a trigraph or splice a line."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=[*/])|(?<=\?)(?=\?)|(?<=\\)$", " ", one_line(text))


def block(opening: str, lines: list[str]) -> list[str]:
    return [opening, *(f"    {line}" if line else "" for line in lines), "}"]


@dataclass(frozen=True)
class Syntax:
    autosar: bool = False

    @property
    def false(self) -> str:
        return "FALSE" if self.autosar else "false"

    def type(self, type: str) -> str:
        return (_AUTOSAR if self.autosar else _STANDARD)[type]

    def cast(self, x: Expression, type: Type) -> Expression:
        if x.number is not None:
            return literal(x.number, type, x.meaning)
        return x if x.type == type else Expression(f"({self.type(type)}){x.bracketed}", type)

    def loop(self, span: range, statements: list[str], counter: str = "i", *, size: int | None = None) -> list[str]:
        """Given the `size` of its body in instructions, it is unrolled as far as that stays small."""
        start = f"{self.type('int32')} {counter} = {span.start}"
        lines = block(f"for ({start}; {counter} < {span.stop}; {counter}++) {{", statements)
        if size is not None and len(span) <= _LONGEST_UNROLLED and len(span) * size <= _UNROLLED_SIZE:
            return ["LMSSN_UNROLL_FULLY", *lines]  # its small tables then vanish too
        if size is not None and len(span) > 8 and size <= _FOURFOLD_SIZE:
            return ["LMSSN_UNROLL_FOURFOLD", *lines]
        return lines

    def apply(self, op: Op, type: Type, operands: list[Expression]) -> Expression:
        """Integers are computed in at least 32 bits, whatever the width of the target's int."""
        values = operands[1:] if op == "select" else operands
        common = in_register(widest([type, *(x.type for x in values)]))
        integer = common.startswith("int")
        if integer and op in _NEUTRAL and values[1].number == _NEUTRAL[op]:
            return values[0]
        if integer and op == "less" and _is_out_of_reach(*values):  # compilers warn of such a comparison
            return Expression(self.false, "bool")
        if op in ("shift_right", "low_bits"):
            return self._shift(op, self.cast(values[0], common), self.cast(values[1], "int32"))
        values = [self.cast(x, common) for x in values]
        if integer and all(x.number is not None for x in values):  # literals alone would be computed in int
            values[0] = Expression(f"({self.type(common)}){values[0].bracketed}", common)
        if op == "select":
            return Expression(f"{operands[0].bracketed} ? {values[0].bracketed} : {values[1].bracketed}", common, True)
        if not integer and (fused := _with_product(op, values)):
            return fused
        if op == "subtract" and values[0].number == 0 and integer:
            return Expression(f"-{values[1].bracketed}", common, True)
        if op == "add" and integer and -(2**31) < (values[1].number or 0) < 0 and not values[1].meaning:
            return self.apply("subtract", type, [values[0], literal(-(values[1].number or 0), common)])
        if op == "less" and values[0].number is not None:
            return Expression(f"{values[1].bracketed} > {values[0].bracketed}", "bool", True)
        if op == "clamp" and common == "int32" and (bits := _saturation_bits(*values[1:])):
            ends = [x.meaning for x in values[1:]]
            note = f"{ends[0]} to {ends[1]}" if all(ends) else ""
            return _call("saturate_int32", common, values[0], literal(bits, "int32", note))
        if op == "clamp" and not integer and values[2].number and values[1].number == -values[2].number < 0:
            return _call("clamp_magnitude", common, values[0], values[2])
        result: Type = "bool" if type == "bool" else common
        if op in _INFIX:
            text = f"{values[0].bracketed} {_INFIX[op]} {values[1].bracketed}"
            return Expression(text, result, True, op=op, operands=tuple(values))
        return _call(f"{op}_{common}" if integer else op, result, *values)

    def _shift(self, op: Op, x: Expression, bits: Expression) -> Expression:
        if op == "shift_right" and x.op == "add" and bits.number and x.operands[1].number == 2 ** (bits.number - 1):
            return _call(f"round_{x.type}", x.type, x.operands[0], bits)
        return _call(f"{op}_{x.type}", x.type, x, bits)


def _call(function: str, type: Type, *arguments: Expression) -> Expression:
    return Expression(f"lmssn_{function}({', '.join(x.text for x in arguments)})", type)


def _is_out_of_reach(a: Expression, b: Expression) -> bool:
    """Whether a < b is false because one is a literal at the end of the other's type."""
    if a.number is None:
        return b.number is not None and b.number <= np.iinfo(a.type).min
    return b.number is None and a.number >= np.iinfo(b.type).max


def _saturation_bits(low: Expression, high: Expression) -> int | None:
    """The width of the signed integers that have just this range."""
    if low.number is None or high.number is None:
        return None
    bits = int(high.number).bit_length() + 1
    return bits if (low.number, high.number) == (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) and bits < 32 else None


def _with_product(op: Op, values: list[Expression]) -> Expression | None:
    """The float operations that the runtime has a function for."""
    if op == "multiply" and values[0] == values[1]:
        return _call("square", values[0].type, values[0])
    if op == "add" and values[0].op == "multiply" and values[1].op != "multiply":
        values = values[::-1]
    if op in ("add", "subtract") and values[1].op == "multiply":
        return _call(f"{op}_product", values[0].type, values[0], *values[1].operands)
    return None
