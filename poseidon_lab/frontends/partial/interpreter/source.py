"""A function's syntax tree, with what the interpreter needs to know about where it comes from."""

import ast
import functools
import os
import sysconfig
import types
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.syntax import FunctionTree, find_source
from poseidon_lab.ir.values import Location

# NumPy's folder ends in a separator, so that a package whose name only begins with "numpy" is not taken for it.
_LIBRARY_FOLDERS = (str(Path(__file__).parents[1] / "library"), f"{Path(np.__file__).parent}{os.sep}")
_INSTALLED_FOLDERS = (sysconfig.get_path("stdlib"), "<frozen ")
# Finding a function means searching its file's syntax tree, and every pass asks for the same ones.
_FUNCTIONS_KEPT = 1024
_NESTED_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ClassDef, ast.comprehension)


def is_library(path: str) -> bool:
    """Whether the file says what a library function means. Its instructions get the line of their caller."""
    return path.startswith(_LIBRARY_FOLDERS)


def is_installed(path: str) -> bool:
    """Whether the file belongs to an installed package or to Python, and so is not the user's own code."""
    in_packages = "site-packages" in path or "dist-packages" in path
    return in_packages or path.startswith(_INSTALLED_FOLDERS) or is_library(path)


@dataclass(frozen=True, eq=False)
class Source:
    """The text of a function, which the functions nested in it share, and its globals and closure cells."""

    path: str
    lines: Mapping[int, str]
    globals: dict[str, Any]
    cells: Mapping[str, types.CellType]
    # This is the class that it is defined in, which decides how private names are spelled.
    class_name: str

    @functools.cached_property
    def is_library(self) -> bool:
        return is_library(self.path)

    @functools.cached_property
    def is_installed(self) -> bool:
        return is_installed(self.path)

    @functools.cached_property
    def _file(self) -> str:
        return "cell" if "ipykernel_" in self.path else Path(self.path).name

    def location(self, line: int) -> Location:
        return Location(self._file, line, self.lines.get(line, "").strip())

    def mangled(self, name: str) -> str:
        if self.class_name and name.startswith("__") and not name.endswith("__"):
            return f"_{self.class_name.lstrip('_')}{name}"
        return name


def read(function: types.FunctionType) -> tuple[FunctionTree, Source] | None:
    """Return the function's tree and source, or None if Python keeps no text for it."""
    code = function.__code__
    found = _find(code, code.co_filename)
    if found is None:
        return None
    tree, lines = found
    cells = dict(zip(code.co_freevars, function.__closure__ or ()))
    *owners, _ = code.co_qualname.split(".")
    class_name = owners[-1] if owners and owners[-1] != "<locals>" else ""
    return tree, Source(code.co_filename, lines, function.__globals__, cells, class_name)


# Code objects from different files may compare equal, so the path is part of the key.
@functools.lru_cache(maxsize=_FUNCTIONS_KEPT)
def _find(code: types.CodeType, path: str) -> tuple[FunctionTree, dict[int, str]] | None:
    closure = tuple(types.CellType() for _ in code.co_freevars)
    try:
        return find_source(types.FunctionType(code, {}, closure=closure))
    except (LabError, SyntaxError):
        return None


@dataclass(frozen=True)
class Names:
    """How a function's body uses names."""

    local: frozenset[str]
    mentioned: frozenset[str]
    is_generator: bool


@functools.lru_cache(maxsize=_FUNCTIONS_KEPT)
def names_in(tree: FunctionTree) -> Names:
    local = {node.arg for node in ast.walk(tree.args) if isinstance(node, ast.arg)}
    outer: set[str] = set()
    is_generator = False
    for node in _own_nodes(tree):
        match node:
            case ast.Name(ctx=ast.Store() | ast.Del()):
                local.add(node.id)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                local.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                local.add(name)
            case ast.alias():
                local.add(node.asname or node.name.partition(".")[0])
            case ast.Global() | ast.Nonlocal():
                outer.update(node.names)
            case ast.Yield() | ast.YieldFrom():
                is_generator = True
    return Names(frozenset(local - outer), mentioned_in(tree), is_generator)


@functools.lru_cache(maxsize=_FUNCTIONS_KEPT)
def mentioned_in(tree: ast.AST) -> frozenset[str]:
    return frozenset(node.id for node in ast.walk(tree) if isinstance(node, ast.Name))


def _own_nodes(tree: FunctionTree) -> Iterator[ast.AST]:
    """Yield the nodes of the function's body, without those of the scopes inside it."""
    pending: list[ast.AST] = [tree.body] if isinstance(tree, ast.Lambda) else list(tree.body)
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            # A `:=` in a comprehension's condition assigns a variable of the function.
            pending += node.ifs
        elif not isinstance(node, _NESTED_SCOPES):
            pending += ast.iter_child_nodes(node)
