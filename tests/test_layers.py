"""The architecture: which module may import which, read from the source."""

import ast
from functools import cache
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
LAYERS = ["data", "models", "inference", "extensions", "estimators", "evaluation", "interface"]

# An import inside a function must spare one of these. Commands also spare pandas, for their help.
SLOW = {
    *("pymc", "pytensor", "nutpie", "numba", "xarray", "arviz_stats", "h5py"),
    *("sklearn", "scipy.stats", "scipy.interpolate", "joblib", "threadpoolctl", "tqdm"),
    *("openpyxl", "python_calamine", "pyarrow.parquet", "charset_normalizer"),
}


def name_of(path):
    parts = path.relative_to(ROOT).with_suffix("").parts
    return ".".join(["cotarget", *parts[parts[0] == "interface" :]])


FILES = {name_of(path): path for layer in LAYERS for path in (ROOT / layer).rglob("*.py")}


def imports(module, node=None):
    """The modules named anywhere under `node`, by default in the whole file."""
    package, found = module.rpartition(".")[0], set()
    for each in ast.walk(node or tree(module)):
        if isinstance(each, ast.Import):
            found |= {alias.name for alias in each.names}
        elif isinstance(each, ast.ImportFrom):
            source = resolve_name("." * each.level + (each.module or ""), package)
            inner = (f"{source}.{alias.name}" for alias in each.names)
            found |= {name if name in FILES or name in SLOW else source for name in inner}
    return found


@cache
def tree(module):
    return ast.parse(FILES[module].read_text("utf-8"))


def layer(module):
    return LAYERS.index(FILES[module].relative_to(ROOT).parts[0])


@cache
def is_slow(module):
    if module not in FILES:
        return any(f"{module}.".startswith(f"{name}.") for name in SLOW)
    at_top = (node for node in tree(module).body if isinstance(node, ast.Import | ast.ImportFrom))
    return any(is_slow(other) for node in at_top for other in imports(module, node))


@pytest.mark.parametrize("folder", LAYERS[:-1])
def test_a_folder_imports_only_from_those_below_it(folder):
    own = [module for module in FILES if LAYERS[layer(module)] == folder]
    pairs = [(a, b) for a in own for b in imports(a) if b.startswith("cotarget")]
    assert pairs
    assert [(a, b) for a, b in pairs if b not in FILES or layer(b) > layer(a)] == []


def test_there_is_no_circle():
    order = TopologicalSorter({module: imports(module) & set(FILES) for module in FILES})
    assert set(order.static_order()) == set(FILES)


def test_an_import_inside_a_function_spares_a_slow_library():
    late = {
        (module, other)
        for module in FILES
        for node in ast.walk(tree(module))
        if isinstance(node, ast.FunctionDef) and LAYERS[layer(module)] != "interface"
        for other in imports(module, node)
    }
    assert late
    assert [pair for pair in sorted(late) if not is_slow(pair[1])] == []
