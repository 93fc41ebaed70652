"""A snapshot of a Python function: its syntax tree, and what its free names mean when it is taken.

The snapshot copies every constant and captures every helper. So a kernel does not change when a notebook cell
later rebinds a global, and it can be pickled.
"""

import ast
import builtins
import cmath
import importlib
import inspect
import math
import re
import types
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.frontends.python.syntax import (
    FunctionTree,
    assigned_names,
    body_nodes,
    dotted_name,
    find_source,
)
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.strictness import strict
from poseidon_lab.ir.types import F32, F64, I64, Type
from poseidon_lab.ir.values import Location

# These are the functions that are being captured, from the kernel down to the present helper.
_CallChain: TypeAlias = tuple[Callable[..., Any], ...]


class UndefinedName(LabError):
    """A function uses a global name that has no value yet."""


@dataclass(frozen=True)
class Builtin:
    """A function of `math`, `numpy`, `builtins` or the lab, under whatever alias it was imported."""

    library: str
    name: str


@dataclass(frozen=True)
class NamedReal:
    """A multiple of pi or e, which means the real number and not the float nearest to it."""

    name: str
    factor: int = 1


@dataclass(frozen=True)
class Opaque:
    """Something that a kernel cannot use. It is an error only if the kernel does use it."""

    reason: str


@dataclass(frozen=True, eq=False)
class Captured:
    """A function, with all that is needed to lower it."""

    name: str
    tree: FunctionTree
    file: str
    lines: Mapping[int, str]
    # These are the values of the free names, by dotted path such as "np.sqrt".
    free: Mapping[str, Any]
    defaults: Mapping[str, Any]
    annotations: Mapping[str, Type]

    def location(self, node: ast.AST) -> Location:
        line = getattr(node, "lineno", self.tree.lineno)
        return Location(self.file, line, self.lines.get(line, "").strip())


LAB_STRICT = Builtin("lab", "strict")
# These are recognized by identity, so a literal with the same digits still means its float.
_NAMED_REALS = [
    (math.pi, NamedReal("PI")),
    (np.pi, NamedReal("PI")),
    (math.tau, NamedReal("PI", 2)),
    (math.e, NamedReal("E")),
    (np.e, NamedReal("E")),
]
_ANNOTATED_TYPES = {
    **dict.fromkeys(["float32", "single"], F32),
    **dict.fromkeys(["float64", "double"], F64),
    **dict.fromkeys(["int", "int_", "intp", "int32", "int64", "bool"], I64),
}


def capture(function: Callable[..., Any], callers: _CallChain = ()) -> Captured:
    """Take a snapshot of the function, and of every function that it refers to.

    `callers` are the functions whose capture has led to this one, by which recursion is found.
    """
    tree, lines = find_source(function)
    path = function.__code__.co_filename
    file = "cell" if "ipykernel_" in path else Path(path).name
    chain = (*callers, function)
    free = _free_values(function, tree, chain, lambda line: Location(file, line, lines[line].strip()))
    defaults = {}
    annotations = {}
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        if parameter.default is not parameter.empty:
            defaults[name] = _snapshot(parameter.default, chain)
        if type_ := _annotated_type(parameter.annotation):
            annotations[name] = type_
    return Captured(function.__name__.strip("<>"), tree, file, lines, free, defaults, annotations)


def without_numba(value: object) -> object:
    """Return the Python function that Numba has wrapped, or else the value itself."""
    return getattr(value, "py_func", value)


def _free_values(
    function: Callable[..., Any], tree: FunctionTree, chain: _CallChain, locate: Callable[[int], Location]
) -> dict[str, Any]:
    """Return a snapshot of each dotted name that the function's body may take from outside.

    A name that is neither local nor defined outside raises `UndefinedName`, at the location that `locate` gives for
    its line.
    """
    nodes = list(body_nodes(tree))
    scope = _enclosing_scope(function) | _imported_names(nodes)
    local_names = _local_names(tree)
    free: dict[str, Any] = {}
    for path, line in _dotted_names(nodes).items():
        if path in free:
            continue
        root, *attributes = path.split(".")
        if root not in scope:
            if root not in local_names:
                raise UndefinedName(locate(line).explain(f"the name {root} is not defined."))
            continue
        # Capturing a function may fail, so a function that a local variable hides is not captured.
        is_hidden_function = root in local_names and isinstance(scope[root], types.FunctionType | Kernel)
        if not is_hidden_function:
            resolved_path, value = _resolve(root, scope[root], attributes, chain)
            free[resolved_path] = value
    return free


def _enclosing_scope(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the builtins, the globals and the closure variables that the function sees."""
    scope = {**vars(builtins), **function.__globals__}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
        try:
            scope[name] = cell.cell_contents
        except ValueError:
            # The enclosing function has not assigned the variable yet, but it still hides a global.
            scope.pop(name, None)
    return scope


def _imported_names(nodes: Sequence[ast.AST]) -> dict[str, Any]:
    """Run the import statements among the nodes, and return what they bind."""
    bound: dict[str, Any] = {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            try:
                exec(ast.unparse(node), {"__builtins__": {"__import__": importlib.__import__}}, bound)
            except (ImportError, KeyError) as error:
                raise LabError(f"line {node.lineno}: {ast.unparse(node)} failed: {error}") from None
    return bound


def _local_names(tree: FunctionTree) -> set[str]:
    """Return the names that the function, or one nested in it, binds as variables, parameters or functions."""
    body = [tree.body] if isinstance(tree, ast.Lambda) else tree.body
    parameters = {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}
    functions = {node.name for node in body_nodes(tree) if isinstance(node, ast.FunctionDef)}
    return {*assigned_names(body), *parameters, *functions}


def _dotted_names(nodes: Sequence[ast.AST]) -> dict[str, int]:
    """Return the whole dotted names among the nodes (`np.sqrt`, not its `np`), each with a line that has it."""
    prefixes = {node.value for node in nodes if isinstance(node, ast.Attribute)}
    lines: dict[str, int] = {}
    for node in nodes:
        if isinstance(node, ast.expr) and node not in prefixes and (path := dotted_name(node)):
            lines.setdefault(path, node.lineno)
    return lines


def _resolve(path: str, value: object, attributes: list[str], chain: _CallChain) -> tuple[str, Any]:
    """Follow the attributes from `value`, and return the path that was reached with a snapshot of its value.

    The walk stops at an array or a list, whose attributes the interpreter evaluates.
    """
    for attribute in attributes:
        if isinstance(value, np.ndarray | list):
            break
        path = f"{path}.{attribute}"
        if value is math and attribute == "fma":
            # A kernel may call it even before Python 3.13, which is the first to have it.
            return path, Builtin("math", "fma")
        if not hasattr(value, attribute):
            return path, Opaque("it does not exist")
        value = getattr(value, attribute)
    return path, _snapshot(value, chain)


def _snapshot(value: object, chain: _CallChain) -> Any:
    """Return a copy of the value that later changes cannot reach, or an `Opaque` if a kernel cannot use it."""
    for constant, real in _NAMED_REALS:
        if value is constant:
            return real
    if value is None or isinstance(value, int | float | str | np.integer | np.floating | np.bool_):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiub":
        # Indexing an array of no axes by () gives its one number.
        return value.copy() if value.ndim else value[()]
    if isinstance(value, list):
        return [_snapshot(item, chain) for item in value]
    if isinstance(value, tuple | range):
        return tuple(_snapshot(item, chain) for item in value)
    if isinstance(value, dict):
        return {key: _snapshot(item, chain) for key, item in value.items() if isinstance(key, str | int)}
    return _as_builtin(value) or _snapshot_helper(value, chain)


def _as_builtin(value: object) -> Builtin | None:
    """Return the library function that the value is, or None if it is not one."""
    if value is strict:
        return LAB_STRICT
    if isinstance(value, np.ufunc):
        return Builtin("numpy", value.__name__)
    name = getattr(value, "__name__", "")
    for library in (math, builtins, np):
        if callable(value) and vars(library).get(name) is value:
            return Builtin(library.__name__, name)
    return None


def _snapshot_helper(value: object, chain: _CallChain) -> Captured | Opaque:
    """Capture a function that the kernel can inline. For any other value, return an `Opaque` that says why not."""
    name = getattr(value, "__name__", "")
    if isinstance(value, Kernel):
        value = value.python
    value = without_numba(value)
    if isinstance(value, complex) or getattr(cmath, name, None) is value:
        return Opaque("complex numbers are not supported")
    if not isinstance(value, types.FunctionType):
        return Opaque(f"it is a {type(value).__name__}, not a number, an array or a plain function")
    if value in chain:
        return Opaque("recursion is not supported; write it as a loop")
    is_installed = "site-packages" in value.__code__.co_filename
    kernel_function = chain[0]
    if is_installed and _package_of(value) != _package_of(kernel_function):
        return Opaque(f"the lab does not look inside {_package_of(value)}")
    return capture(value, chain)


def _package_of(function: Callable[..., Any]) -> str:
    return str(function.__module__).partition(".")[0]


def _annotated_type(annotation: object) -> Type | None:
    """Return the first type that the annotation's text names, so that `NDArray[np.float32]` gives binary32."""
    text = annotation if isinstance(annotation, str) else repr(annotation)
    for word in re.findall(r"\w+", text):
        if word in _ANNOTATED_TYPES:
            return _ANNOTATED_TYPES[word]
    return None
