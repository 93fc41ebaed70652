"""Rules about the source that import-linter cannot state. `make lint` holds the layers themselves."""

import ast
import inspect
import subprocess
import sys
from pathlib import Path

from support import ROOT

from poseidon_lab.study.kinds import KINDS
from poseidon_lab.targets.registry import TARGET_NAMES

PACKAGE = ROOT / "poseidon_lab"
TREES = {path.relative_to(PACKAGE): ast.parse(path.read_text("utf-8")) for path in PACKAGE.rglob("*.py")}


def nodes(kind):
    return [(path, node) for path, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kind)]


def names_in(node):
    return {getattr(each, "id", None) or getattr(each, "attr", None) for each in ast.walk(node)}


def test_no_code_asks_which_kind_a_change_is():
    """Only the module that defines a kind may, so that a new kind needs no edit elsewhere."""
    homes = {kind.change.__name__: Path(inspect.getfile(kind.change)).resolve() for kind in KINDS}
    tested = [(path, node.cls) for path, node in nodes(ast.MatchClass)]
    tested += [
        (path, node.args[1]) for path, node in nodes(ast.Call) if names_in(node.func) == {"isinstance"}
    ]
    asked = [(path, name) for path, classes in tested for name in names_in(classes) & homes.keys()]
    assert not [(path, name) for path, name in asked if (PACKAGE / path).resolve() != homes[name]]


def test_no_file_tells_targets_apart_by_their_names():
    """The word "cuda" also names a language."""
    compared = []
    for path, node in nodes(ast.Compare):
        strings = {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)}
        if strings & set(TARGET_NAMES) and "language" not in ast.unparse(node).lower():
            compared.append(f"{path}: {ast.unparse(node)}")
    assert not compared


def test_what_a_person_touches_reads_no_private_member():
    read = []
    for path, node in nodes(ast.Attribute):
        is_private = node.attr.startswith("_") and not node.attr.endswith("_")
        is_its_own = isinstance(node.value, ast.Name) and node.value.id == "self"
        package = path.parts[0].removesuffix(".py")
        if is_private and not is_its_own and package in ("cli", "gallery", "magic", "teach", "workbench"):
            read.append(f"{path}: {ast.unparse(node)}")
    assert not read


def test_every_package_says_what_it_is_for():
    docstrings = {
        path: ast.get_docstring(tree) or "" for path, tree in TREES.items() if path.name == "__init__.py"
    }
    assert not [path for path, text in docstrings.items() if "\n" not in text]


def test_importing_loads_no_heavy_package():
    code = "import sys, poseidon_lab; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
    heavy = {"pandas", "plotly", "sympy", "egglog", "llvmlite", "mpmath", "flint", "ipywidgets"}
    assert not heavy & set(loaded.split())
