"""How types, numbers and operations are spelled in C."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import takewhile

import numpy as np

from lmssn_codegen.ir.program import Type, widest

_STANDARD = {"bool": "bool", "float32": "float", "float64": "double", "uint32": "uint32_t"}
_STANDARD |= {type: f"{type}_t" for type in ("int8", "int16", "int32", "int64")}
_AUTOSAR = {"bool": "boolean", "float32": "float32", "float64": "float64", "uint32": "uint32"}
_AUTOSAR |= {type: f"s{type}" for type in ("int8", "int16", "int32", "int64")}
FLOATS_IN_REGISTERS = 12  # a shorter operand stays there for all rows
_INFIX = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "less": "<", "either": "||"}


@dataclass(frozen=True)
class Expression:
    text: str
    type: Type
    compound: bool = False  # needs parentheses as an operand
    number: float | None = None  # the value of a literal
    array: str = ""  # where it is an element, the array ...
    index: int = 0  # ... and its place
    factors: tuple[str, ...] = ()  # where it is a product of floats

    def precedes(self, other: "Expression") -> bool:
        """Whether both are elements of one array, and the other is the next."""
        return bool(self.array) and (self.array, self.index + 1) == (other.array, other.index)


def number(value: float, type: str) -> str:
    """A literal that reads back to the same bits."""
    if type.startswith("float"):
        return str(np.dtype(type).type(value)) + "f" * (type == "float32")
    suffix = "U" if type == "uint32" else "LL" if abs(int(value)) > 2**31 else ""
    return f"({int(value) + 1}{suffix} - 1)" if value in (-(2**31), -(2**63)) else f"{int(value)}{suffix}"


def literal(value: float, type: Type) -> Expression:
    return Expression(number(value, type), type, value < 0, value)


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
            return literal(x.number, type)
        return x if x.type == type else Expression(f"({self.type(type)}){self._operand(x)}", type)

    def _operand(self, x: Expression) -> str:
        return f"({x.text})" if x.compound else x.text

    def accumulate(
        self, total: Expression, weights: list[Expression], x: list[Expression], *, grouped: bool
    ) -> Iterator[str]:
        """Statements that add products to a variable, in order. If `grouped`, the runtime takes several at a time."""
        short = grouped and total.type == "int32" and all(each.type == "int16" for each in weights + x)
        long = grouped and total.type == "float32" and len(x) > FLOATS_IN_REGISTERS
        i = 0
        while i < len(x):
            follows = (weights[j - 1].precedes(weights[j]) and x[j - 1].precedes(x[j]) for j in range(i + 1, len(x)))
            neighbours = 1 + sum(takewhile(bool, follows))
            arguments = f"{total.text}, &{weights[i].text}, &{x[i].text}"
            if short and neighbours >= 2:
                yield f"{total.text} = lmssn_add_two_products({arguments});"
                i += 2
                continue
            if long and neighbours >= 8:
                yield f"{total.text} = lmssn_add_products({arguments}, {neighbours // 8});"
                i += neighbours // 8 * 8
                continue
            product = self.apply("multiply", total.type, [weights[i], x[i]])
            if product.factors:
                yield f"{total.text} = {self.apply('add', total.type, [total, product]).text};"
            else:
                yield f"{total.text} += {product.text};"
            i += 1

    def apply(self, op: str, type: Type, operands: list[Expression]) -> Expression:
        """Integers are computed in at least 32 bits, whatever the width of the target's int."""
        condition = operands.pop(0) if op == "select" else None
        common = widest([type, *(x.type for x in operands)])
        common = "int32" if common == "int16" else common
        if len(operands) == 2 and operands[1].number == (op == "multiply") and op in _NEUTRAL and common[0] == "i":
            return operands[0]
        if op in ("shift_right", "low_bits"):
            arguments = self.cast(operands[0], common), self.cast(operands[1], "int32")
            return Expression(f"lmssn_{op}_{common}({', '.join(x.text for x in arguments)})", common)
        operands = [self.cast(x, common) for x in operands]
        if all(x.number is not None for x in operands):  # literals alone would be computed in int
            operands[0] = Expression(f"({self.type(common)}){self._operand(operands[0])}", common)
        texts = [self._operand(x) for x in operands]
        if condition:
            return Expression(f"{self._operand(condition)} ? {texts[0]} : {texts[1]}", common, True)
        if op == "subtract" and operands[0].number == 0 and common[0] == "i":
            return Expression(f"-{texts[1]}", common, True)
        if op == "multiply" and common[0] == "f":
            return Expression(" * ".join(texts), common, True, factors=(operands[0].text, operands[1].text))
        if op == "add" and operands[0].factors and not operands[1].factors:
            operands.reverse()
        if op in ("add", "subtract") and operands[1].factors:
            return Expression(f"lmssn_{op}_product({', '.join((operands[0].text, *operands[1].factors))})", common)
        if op in _INFIX:
            return Expression(f" {_INFIX[op]} ".join(texts), "bool" if type == "bool" else common, True)
        if op == "max":
            return Expression(f"({texts[0]} < {texts[1]}) ? {texts[1]} : {texts[0]}", common, True)
        call = f"lmssn_{op}{f'_{common}' * (common[0] == 'i')}({', '.join(x.text for x in operands)})"
        return Expression(call, "bool" if type == "bool" else common)


_NEUTRAL = ("add", "subtract", "multiply", "shift_right")
