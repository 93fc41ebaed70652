"""The text of a Python function as a module of its own, if it needs nothing but NumPy, `math` and plain values."""

import ast
import builtins
import inspect
import math
import textwrap
import types
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.calls.printing.literals import NoLiteral
from poseidon_lab.calls.printing.scope import Scope


class OwnText(NamedTuple):
    text: str
    # This many loops and comprehensions are written in it.
    loops: int


class _NotAlone(Exception):
    """Raised where a function needs something that cannot be written out."""


def own_text(function: Any) -> OwnText | None:
    """Return the function with the functions and constants that it reads, or None if that cannot stand alone."""
    if not isinstance(function, types.FunctionType):
        return None
    module = _Module()
    try:
        module.add(function.__name__, function)
    except (_NotAlone, NoLiteral, OSError, SyntaxError):
        return None
    head = sorted(
        module.imports, key=lambda line: ("__future__" not in line, "numpy" in line, line[0] == "f", line)
    )
    parts = ["\n".join([*head, *([""] if module.constants else []), *module.constants]), *module.definitions]
    return OwnText("\n\n\n".join(parts) + "\n", module.loops)


class _Module:
    def __init__(self) -> None:
        self.imports = {"import numpy as np"}
        self.constants: list[str] = []
        self.definitions: list[str] = []
        self.loops = 0
        self._bound: dict[str, Any] = {"np": np}

    def add(self, name: str, value: Any) -> None:
        """Bind a global name to what it means for the user's code."""
        if name in self._bound:
            if self._bound[name] is not value:
                raise _NotAlone
            return
        self._bound[name] = value
        own_name = getattr(value, "__name__", "")
        library = next(
            (each for each in (np, math, np.linalg) if getattr(each, own_name, None) is value), None
        )
        alias = "" if name == own_name else f" as {name}"
        if any(value is each for each in (np, math, np.linalg)):
            self.imports.add(f"import {own_name}{alias}")
        elif library and own_name:
            self.imports.add(f"from {library.__name__} import {own_name}{alias}")
        elif isinstance(value, types.FunctionType):
            self._add_function(name, value)
        else:
            scope = Scope({}, [])
            self.constants.append(f"{name} = {scope.literal(value)}")
            self.imports.update(f"import {module}" for module in scope.modules)

    def _add_function(self, name: str, function: types.FunctionType) -> None:
        source = textwrap.dedent(inspect.getsource(function.__code__))
        tree = ast.parse(source).body[0]
        if not isinstance(tree, ast.FunctionDef) or tree.name != name or tree.decorator_list:
            raise _NotAlone
        nodes = list(ast.walk(tree))
        if any(isinstance(node, ast.Import | ast.ImportFrom | ast.Global | ast.Nonlocal) for node in nodes):
            raise _NotAlone
        self.loops += sum(isinstance(node, ast.For | ast.While | ast.comprehension) for node in nodes)
        annotations = [getattr(node, "annotation", None) or getattr(node, "returns", None) for node in nodes]
        annotating = {part for each in annotations if each for part in ast.walk(each)}
        if annotating:
            self.imports.add("from __future__ import annotations")
        # A default is computed outside the function, where a parameter hides nothing.
        defaults = {
            part for each in [*tree.args.defaults, *tree.args.kw_defaults] if each for part in ast.walk(each)
        }
        outside = function.__globals__ | dict(inspect.getclosurevars(function).nonlocals)
        free = _free_names(function.__code__)
        for node in nodes:
            if (
                isinstance(node, ast.Name)
                and node not in annotating
                and (node.id in free or node in defaults)
            ):
                if node.id in outside:
                    self.add(node.id, outside[node.id])
                elif node in defaults and not hasattr(builtins, node.id):
                    raise _NotAlone
        self.definitions.append(source.rstrip())


def _free_names(code: types.CodeType) -> set[str]:
    """Return the names that a function, or one inside it, may take from outside."""
    inner = [_free_names(each) for each in code.co_consts if isinstance(each, types.CodeType)]
    return {*code.co_names, *code.co_freevars}.union(*inner) - {*code.co_varnames, *code.co_cellvars}
