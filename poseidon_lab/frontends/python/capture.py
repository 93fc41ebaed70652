"""A snapshot of a Python function: its syntax tree, and what its free names mean right now."""

import ast
import builtins
import cmath
import functools
import importlib
import inspect
import linecache
import math
import re
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Location
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.strictness import strict
from poseidon_lab.ir.types import F32, F64, I64, Type


class UndefinedName(LabError):
    pass


@dataclass(frozen=True)
class Builtin:
    """A function of `math`, `numpy` or `builtins`, under whatever alias it was imported."""

    library: str
    name: str


@dataclass(frozen=True)
class NamedReal:
    name: str
    factor: int = 1


@dataclass(frozen=True)
class Opaque:
    """Something that a kernel cannot use. It is an error only if the kernel does use it."""

    reason: str


@dataclass(frozen=True, eq=False)
class Captured:
    name: str
    tree: ast.FunctionDef | ast.Lambda
    file: str
    lines: Mapping[int, str]
    # By dotted path, such as "np.sqrt".
    free: Mapping[str, Any]
    defaults: Mapping[str, Any]
    annotations: Mapping[str, Type]

    def location(self, node: ast.AST) -> Location:
        line = getattr(node, "lineno", self.tree.lineno)
        return Location(self.file, line, self.lines.get(line, "").strip())


_REALS = [(math.pi, NamedReal("PI")), (np.pi, NamedReal("PI")), (math.tau, NamedReal("PI", 2))]
_REALS += [(math.e, NamedReal("E")), (np.e, NamedReal("E"))]
_ANNOTATIONS = {"float32": F32, "single": F32, "float64": F64, "double": F64}
_ANNOTATIONS |= dict.fromkeys(["int", "int_", "intp", "int32", "int64", "bool"], I64)


def dotted(node: ast.AST) -> str | None:
    if isinstance(node, ast.Name):
        return node.id
    base = dotted(node.value) if isinstance(node, ast.Attribute) else None
    return f"{base}.{node.attr}" if base and isinstance(node, ast.Attribute) else None


def body_nodes(tree: ast.FunctionDef | ast.Lambda) -> Iterator[ast.AST]:
    for statement in tree.body if isinstance(tree.body, list) else [tree.body]:
        yield from ast.walk(statement)


def capture(function: Callable[..., Any], callers: tuple[Any, ...] = ()) -> Captured:
    tree, lines = _syntax(function)
    code = function.__code__
    file = "cell" if "ipykernel_" in code.co_filename else Path(code.co_filename).name
    scope = {**vars(builtins), **function.__globals__}
    for name, cell in zip(code.co_freevars, function.__closure__ or ()):
        try:
            scope[name] = cell.cell_contents
        except ValueError:
            scope.pop(name, None)
    nodes = list(body_nodes(tree))
    local = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    local |= {n.arg for n in ast.walk(tree) if isinstance(n, ast.arg)}
    local |= {n.name for n in nodes if isinstance(n, ast.FunctionDef)}
    scope |= _imported(nodes)
    inner = {id(n.value) for n in nodes if isinstance(n, ast.Attribute)}
    free: dict[str, Any] = {}
    callers = (*callers, function)
    for node in nodes:
        path = dotted(node)
        if path is None or id(node) in inner or path in free:
            continue
        root, *attributes = path.split(".")
        if root in scope:
            free |= _resolve(root, scope[root], attributes, callers, deep=root not in local)
        elif root not in local:
            where = Location(file, node.lineno, lines[node.lineno].strip())  # type: ignore[attr-defined]
            raise UndefinedName(where.explain(f"the name {root} is not defined."))
    parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
    defaults = {p.name: _snapshot(p.default, callers) for p in parameters if p.default is not p.empty}
    annotations = {p.name: type_ for p in parameters if (type_ := _annotated_type(p.annotation))}
    return Captured(function.__name__.strip("<>"), tree, file, lines, free, defaults, annotations)


@functools.lru_cache(maxsize=16)
def _parse(source: str) -> ast.Module:
    return ast.parse(source)


def _syntax(function: Callable[..., Any]) -> tuple[ast.FunctionDef | ast.Lambda, dict[int, str]]:
    code = function.__code__
    lines = linecache.getlines(code.co_filename, function.__globals__)
    spans = {(line, col) for line, _, col, end in code.co_positions() if col or end}
    found: list[ast.FunctionDef | ast.Lambda] = []
    for node in ast.walk(_parse("".join(lines))):
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            if min([node.lineno, *(d.lineno for d in node.decorator_list)]) == code.co_firstlineno:
                found.append(node)
        elif isinstance(node, ast.Lambda) and (node.lineno, code.co_name) == (
            code.co_firstlineno,
            "<lambda>",
        ):
            starts = {(n.lineno, n.col_offset) for n in ast.walk(node.body) if isinstance(n, ast.expr)}
            if starts & spans:
                found.append(node)
    if not found:
        raise LabError(
            f"Python keeps no source for {function.__name__}. Define it with def in a file or a notebook "
            "cell, or pass its source text to lab.kernel."
        )
    tree = next((t for t in found if [a.arg for a in t.args.args] == _positional(code)), found[0])
    return tree, {n: lines[n - 1] for n in range(tree.lineno, (tree.end_lineno or tree.lineno) + 1)}


def _positional(code: types.CodeType) -> list[str]:
    return list(code.co_varnames[: code.co_argcount])


def _imported(nodes: list[ast.AST]) -> dict[str, Any]:
    """What the function's own import statements bind."""
    bound: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            try:
                exec(ast.unparse(node), {"__builtins__": {"__import__": importlib.__import__}}, bound)
            except (ImportError, KeyError) as error:
                raise LabError(f"line {node.lineno}: {ast.unparse(node)} failed: {error}") from None
    return bound


def _resolve(
    path: str, value: Any, attributes: list[str], callers: tuple[Any, ...], deep: bool
) -> dict[str, Any]:
    # A name that the function also binds may only be hiding a global, which is then not worth reading.
    if not deep and isinstance(value, types.FunctionType | Kernel):
        return {}
    for attribute in attributes:
        if isinstance(value, np.ndarray | list):
            break
        path = f"{path}.{attribute}"
        if value is math and attribute == "fma":  # new in Python 3.13
            return {path: Builtin("math", "fma")}
        if not hasattr(value, attribute):
            return {path: Opaque("it does not exist")}
        value = getattr(value, attribute)
    return {path: _snapshot(value, callers)}


def _snapshot(value: Any, callers: tuple[Any, ...]) -> Any:
    for constant, real in _REALS:
        if value is constant:
            return real
    if value is None or isinstance(value, int | float | str | np.integer | np.floating | np.bool_):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        return value.copy() if value.ndim else value[()]
    if isinstance(value, list):
        return [_snapshot(item, callers) for item in value]
    if isinstance(value, tuple | range):
        return tuple(_snapshot(item, callers) for item in value)
    if isinstance(value, dict):
        return {key: _snapshot(item, callers) for key, item in value.items() if isinstance(key, str | int)}
    if value is strict:
        return Builtin("lab", "strict")
    if isinstance(value, np.ufunc):
        return Builtin("numpy", value.__name__)
    name = getattr(value, "__name__", "")
    for library in (math, builtins, np):
        if callable(value) and vars(library).get(name) is value:
            return Builtin(library.__name__, name)
    if isinstance(value, Kernel):
        value = value.python
    value = getattr(value, "py_func", value)  # what numba wrapped
    if isinstance(value, complex) or getattr(cmath, name, None) is value:
        return Opaque("complex numbers are not supported")
    if not isinstance(value, types.FunctionType):
        return Opaque(f"it is a {type(value).__name__}, not a number, an array or a plain function")
    if value in callers:
        return Opaque("recursion is not supported; write it as a loop")
    if "site-packages" in value.__code__.co_filename and value.__module__ != callers[0].__module__:
        package = str(value.__module__).partition(".")[0]
        if package != str(callers[0].__module__).partition(".")[0]:
            return Opaque(f"the lab does not look inside {package}")
    return capture(value, callers)


def _annotated_type(annotation: Any) -> Type | None:
    words = re.findall(r"\w+", annotation if isinstance(annotation, str) else repr(annotation))
    return next((_ANNOTATIONS[word] for word in words if word in _ANNOTATIONS), None)
