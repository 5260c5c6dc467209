"""What import-linter's contracts cannot see: modules named in strings, and circles through a package's own file."""

import re
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

ROOT = Path(__file__).parents[1]
FOLDERS = {"lmssn": ROOT, "lmssn_train": ROOT, "lmssn_codegen": ROOT / "codegen"}


def test_no_module_is_in_an_import_circle():
    graph = grimp.build_graph(*FOLDERS, cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) - {module} for module in graph.modules}
    assert len(list(TopologicalSorter(imports).static_order())) == len(graph.modules) > 100


def test_only_the_front_door_imports_by_name():
    """It also imports the same modules for type checkers, where the contracts see them."""
    sources = [path for package, folder in FOLDERS.items() for path in (folder / package).rglob("*.py")]
    by_name = [path for path in sources if re.search(r"import_module|__import__|resolve_name", path.read_text("utf-8"))]
    assert by_name == [ROOT / "lmssn/__init__.py"]
