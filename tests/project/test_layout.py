"""The direction of imports, and who may know an array or frame library."""

import ast
import importlib.util
import re

import pytest

from ..processes import ROOT

LAYERS = [
    "exceptions _types _operations persistence._upgrade",
    "_utils",
    "backends",
    "_sources.memory",
    "_inputs",
    "_sources _curve segments weights",
    "_solvers diagnostics",
    "_sources.summary",
    "_sources.routing",
    "_statistics",
    "_crossfit",
    "calibrators",
    "selection persistence",
    "censoring metrics validation comparison classifier export summaries",
    "evaluation decisions",
    "multiclass batches",
    "plots",
    "pages _bench",
    "_cli",
    "__main__ __init__",
]
"""A part may import only from those on earlier lines. Plot methods and migrations import late."""
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}
MAY_KNOW = {
    "dask distributed": ["_sources/dask.py"],
    "cupy numba jax cudf polars array_api_compat": ["backends/"],
    "pandas": ["backends/", "_utils/tables.py"],
    "pyarrow": ["backends/", "_cli/"],
    "torch": ["backends/", "export/_torch.py"],
    "onnx": ["export/_onnx.py"],
}
"""Libraries, and the only places that may use them."""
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


def part_of(names):
    """Return the part that holds a module, from its dotted names below the package."""
    return next((part for n in (2, 1) if (part := ".".join(names[:n])) in LEVEL), None)


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_imports_point_down(path):
    own = part_of(path.with_suffix("").parts[1:])
    for name, as_it_loads in imports(path):
        package, *inner = [*name.split("."), "", ""]
        part = part_of(inner)
        if package != "calibre" or part in (None, own):
            continue
        if not as_it_loads and (part == "plots" or own == "persistence._upgrade"):
            continue
        assert LEVEL[part] < LEVEL[own], name
        assert part != "backends" or inner[1] == "_api" or not inner[1].startswith("_"), name


def libraries_used(node):
    """Yield the packages that code imports or looks up by name, other than for annotations."""
    match node:
        case ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return
        case ast.Import(names=aliases):
            yield from (alias.name for alias in aliases)
        case ast.ImportFrom(module=name, level=0):
            yield name
        case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
            if ast.unparse(function).endswith(("import_module", "modules.get", "find_spec")):
                yield name
        case ast.Subscript(value=ast.Attribute(attr="modules"), slice=ast.Constant(value=name)):
            yield name
    for child in ast.iter_child_nodes(node):
        yield from libraries_used(child)


@pytest.mark.parametrize("path", MODULES, ids=str)
def test_only_backends_know_an_array_or_frame_library(path):
    tree = ast.parse((ROOT / path).read_text("utf-8"))
    used = {name.partition(".")[0] for name in libraries_used(tree)}
    place = path.as_posix().removeprefix("calibre/")
    for libraries, places in MAY_KNOW.items():
        assert place.startswith(tuple(places)) or not used & set(libraries.split())


def test_few_files_ask_where_the_rows_are():
    asks = re.compile(
        r"\bin_memory\b|\.pooled\b|\bis_lazy\b|\bis_cached_stream\b|isinstance\(\w+, Summary\)"
    )
    exempt = ("_sources", "_api.py")  # the row sources, and a list of names
    outside = [path for path in MODULES if not set(exempt) & set(path.parts)]
    asking = [str(path) for path in outside if asks.search((ROOT / path).read_text("utf-8"))]
    assert len(asking) <= 15, asking


def test_few_private_modules_lie_at_the_root():
    assert len(list(ROOT.glob("calibre/_[!_]*.py"))) <= 3
