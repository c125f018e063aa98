"""import-linter orders the packages. This covers the files within them, and imports for types."""

import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCES = {
    ".".join(path.relative_to(ROOT / folder).with_suffix("").parts).removesuffix(".__init__"): path
    for folder in ("bridge", "jit")
    for path in (ROOT / folder).rglob("*.py")
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in SOURCES else node.module for name in names)


def test_no_files_import_each_other_in_a_circle():
    graph = {name: set(imported_by(path)) for name, path in SOURCES.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("llamarail._frontends.composition") < order.index("llamarail._constraint")
