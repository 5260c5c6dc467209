"""C identifiers from users' names."""

import re
import unicodedata
from collections.abc import Iterable

from lmssn_codegen.errors import InputError

LONGEST_NAME = 25  # the external names then differ within their first 31 characters

# NAME.h must not hide a header that the export or its users include.
_HEADERS = """assert complex ctype errno features fenv float inttypes iso646 limits locale math setjmp signal stdarg
stdbool stddef stdint stdio stdlib string strings tgmath time wchar wctype std_types lmssn_fixed lmssn_float
lmssn_fmi2 fmi2functions"""


def identifier(text: str) -> str:
    """The letters and digits of a text, joined by underscores."""
    plain = unicodedata.normalize("NFKD", text.replace("ß", "ss")).encode("ascii", "ignore").decode()
    return "_".join(re.findall("[A-Za-z0-9]+", plain))


def default_name(text: str) -> str:
    name = identifier(text)
    usable = name[:1].isalpha() and name.lower() not in _HEADERS.split()
    return (name if usable else f"model_{name}")[:LONGEST_NAME].rstrip("_")


def check_name(name: str) -> None:
    if not re.fullmatch("[A-Za-z][A-Za-z0-9_]*", name):
        raise InputError(f"the name {name!r} must start with a letter and hold only ASCII letters, digits and _")
    if len(name) > LONGEST_NAME:
        raise InputError(f"the name {name!r} is over {LONGEST_NAME} characters: its symbols would not differ within 31")
    if name.lower() in _HEADERS.split():
        raise InputError(f"the name {name!r} would hide the header {name}.h")


def distinct(texts: Iterable[str]) -> list[str]:
    """An identifier for each text, distinct in any letter case."""
    names: list[str] = []
    for position, text in enumerate(texts):
        name = identifier(text)[:24].rstrip("_") or str(position)
        while name.upper() in map(str.upper, names):
            name += f"_{position}"
        names.append(name)
    return names
