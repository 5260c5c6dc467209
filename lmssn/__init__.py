"""lmssn: from measurements of a dynamic system to verified C and ONNX for an engine control unit.

Progress and notes go to the logger "lmssn"; `logging.basicConfig(level="INFO")` shows them all.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lmssn.caches import provide_cache_folder
from lmssn_codegen import __version__
from lmssn_codegen.errors import CheckError, InputError

if TYPE_CHECKING:
    from lmssn import analysis, fields, plots
    from lmssn.compiling import export, verify
    from lmssn.data import frequency_response, read
    from lmssn.demonstration import demo
    from lmssn.describing import info
    from lmssn.exciting import excite
    from lmssn.fitting import fit
    from lmssn.importing import import_onnx
    from lmssn.model import Model, evaluate, load, select, simulate
    from lmssn.plotting import plot
    from lmssn.reporting import report
    from lmssn.searching import search


__all__ = [
    "CheckError",
    "InputError",
    "Model",
    "__version__",
    "analysis",
    "demo",
    "evaluate",
    "excite",
    "export",
    "fields",
    "fit",
    "frequency_response",
    "import_onnx",
    "info",
    "load",
    "plot",
    "plots",
    "read",
    "report",
    "search",
    "select",
    "simulate",
    "verify",
]

_MODULES = {
    "demo": "demonstration",
    "excite": "exciting",
    "export": "compiling",
    "fit": "fitting",
    "frequency_response": "data",
    "import_onnx": "importing",
    "info": "describing",
    "plot": "plotting",
    "read": "data",
    "report": "reporting",
    "search": "searching",
    "verify": "compiling",
}

provide_cache_folder()


def __getattr__(name: str) -> Any:
    """Each verb loads its libraries when it is first used."""
    if name not in __all__:
        raise AttributeError(f"module 'lmssn' has no attribute {name!r}")
    if name in ("analysis", "fields", "plots"):
        return import_module(f"lmssn.{name}")
    return getattr(import_module(f"lmssn.{_MODULES.get(name, 'model')}"), name)


def __dir__() -> list[str]:
    return __all__
