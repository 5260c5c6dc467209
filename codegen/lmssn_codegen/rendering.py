"""The template environment, with the filters that keep users' text from becoming code."""

import re
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from lmssn_codegen.backends.c_syntax import comment, initialiser, number, one_line


def resource(folder: str) -> Path:
    """`templates` or `runtime_c`: inside the installed package, or at the top of a checkout."""
    package = Path(__file__).parent
    return package / folder if (package / folder).is_dir() else package.parents[1] / folder


def render(template: str, **context: Any) -> str:
    return environment().get_template(f"{template}.j2").render(context)


def c_string(text: str) -> str:
    escaped = (chr(byte) if 32 <= byte < 127 and byte not in b'"\\?' else f"\\{byte:03o}" for byte in text.encode())
    return f'"{"".join(escaped)}"'


def a2l_string(text: str) -> str:
    """Comment marks are broken up too: some readers strip comments before they look for strings."""
    return '"' + comment(text[:120]).replace("\\", "\\\\").replace('"', '\\"') + '"'


def cell(text: str) -> str:
    return re.sub(r"([\\|<>*`\[&])", r"\\\1", one_line(text))


def type_range(type: str) -> tuple[float, float]:
    if type.startswith("float"):
        return float(np.finfo(type).min), float(np.finfo(type).max)
    return int(np.iinfo(type).min), int(np.iinfo(type).max)


@cache
def environment() -> Environment:
    jinja = Environment(
        loader=FileSystemLoader(resource("templates")),
        undefined=StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    filters = one_line, comment, c_string, a2l_string, cell, initialiser, number, type_range
    jinja.filters |= {function.__name__: function for function in filters}
    jinja.filters["dimensions"] = lambda values: "".join(f"[{size}]" for size in values.shape)
    jinja.filters["file_name"] = lambda label: Path(label).name
    return jinja
