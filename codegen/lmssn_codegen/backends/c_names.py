"""The identifiers of one C function."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from lmssn_codegen.ir.naming import variants

# Keywords of C and of embedded compilers, and the lower-case macros of common platforms.
_RESERVED = """auto break case char const continue default do double else enum extern float for goto if inline int long
register restrict return short signed sizeof static struct switch typedef union unsigned void volatile while asm bool
true false boolean bit code data far near huge interrupt cdecl pascal small hyper interface min max errno linux unix
complex exp sqrt tanh"""
_OWN = "u y i j state status past_u past_y joined"


class Names:
    """No name hides another, and those of a block are free again after it."""

    def __init__(self, taken: Iterable[str] = _OWN.split()) -> None:
        self._scopes = [set(taken)]
        self._ever = set(self._scopes[0])

    def local(self, wanted: str) -> str:
        name = next(each for each in _candidates(wanted) if not any(each in scope for scope in self._scopes))
        self._scopes[-1].add(name)
        self._ever.add(name)
        return name

    def throughout(self, wanted: str) -> str:
        """For something that is declared above code that is written already."""
        name = next(each for each in _candidates(wanted) if each not in self._ever)
        self._scopes[0].add(name)
        self._ever.add(name)
        return name

    @contextmanager
    def block(self) -> Iterator[None]:
        self._scopes.append(set())
        yield
        self._scopes.pop()


def _candidates(wanted: str) -> Iterator[str]:
    return variants(f"{wanted}_value" if wanted in _RESERVED.split() else wanted)
