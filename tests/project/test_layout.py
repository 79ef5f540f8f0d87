"""The direction of imports, and who may know Dask."""

import ast
import importlib.util

import pytest

from ..processes import ROOT

LAYERS = [
    "exceptions _types _operations",
    "_utils",
    "backends",
    "_data",
    "_sources _curve weights",
    "_solvers",
    "_crossfit",
    "calibrators selection metrics diagnostics",
    "persistence evaluation comparison classifier",
    "multiclass validation batches export",
    "plots",
    "pages",
    "_cli",
    "__main__ __init__",
]
"""A part may import only from those on earlier lines."""
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}
MODULES = sorted(path.relative_to(ROOT) for path in ROOT.glob("calibre/**/*.py"))


def imports(path):
    """Yield what a module imports, and whether it does so as it loads."""
    tree = ast.parse((ROOT / path).read_text("utf-8"))
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from ((alias.name, node in tree.body) for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            relative = "." * node.level + (node.module or "")
            module = importlib.util.resolve_name(relative, ".".join(path.parts[:-1]))
            yield from ((f"{module}.{alias.name}", node in tree.body) for alias in node.names)


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_imports_point_down(path):
    own = path.with_suffix("").parts[1]
    for name, at_load in imports(path):
        package, part, *inner = [*name.split("."), ""]
        assert package not in ("dask", "distributed") or path.parts[1:3] == ("_sources", "dask")
        assert package not in ("cupy", "numba") or own == "backends"
        if package != "calibre" or part not in LEVEL or part == own:
            continue
        # A result's plot() method is the one way up.
        assert LEVEL[part] < LEVEL[own] or (part == "plots" and not at_load), name
        assert part != "backends" or inner[0] == "_api" or not inner[0].startswith("_"), name


def test_few_private_modules_lie_at_the_root():
    assert len(list(ROOT.glob("calibre/_[!_]*.py"))) <= 3
