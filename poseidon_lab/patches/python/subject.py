"""The function that is patched: its file, its syntax tree, and the functions of that file which it calls."""

import ast
import functools
import inspect
import types
import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.files import read_bytes
from poseidon_lab.frontends import loading
from poseidon_lab.frontends.python.capture import without_numba
from poseidon_lab.frontends.python.syntax import FunctionTree, dotted_name
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.patches.python.text import SourceText, first_line

MISSING = object()


def inner_callable(value: Any) -> Any:
    """Return what a method, a partial, a decorator or a callable object hands its calls to, or else None."""
    if isinstance(value, types.MethodType):
        return value.__func__
    if isinstance(value, functools.partial):
        return value.func
    if isinstance(value, np.vectorize):
        return value.pyfunc
    if isinstance(value, Kernel):
        return value.python
    if without_numba(value) is not value:
        return without_numba(value)
    if hasattr(value, "__wrapped__"):
        return value.__wrapped__
    method = inspect.getattr_static(type(value), "__call__", None)
    return method if isinstance(method, types.FunctionType) else None


def plain_function(value: Any) -> Any:
    """Return the function that holds the code which a callable runs."""
    while (inner := inner_callable(value)) is not None:
        value = inner
    return value


def is_cell(file: str) -> bool:
    """Whether a code object's file name is that of a notebook's cell."""
    return "ipykernel_" in file or file.startswith("<ipython-input")


def code_objects(code: types.CodeType) -> Iterator[types.CodeType]:
    """Yield the code of every function that is defined in some code, however deep."""
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield constant
            yield from code_objects(constant)


def compiled_module(text: str, path: Path) -> types.CodeType:
    with warnings.catch_warnings(action="ignore"):
        return compile(text, str(path), "exec", dont_inherit=True)


def local_names(tree: ast.AST) -> set[str]:
    """Return the names that are bound anywhere in a tree, other than the tree's own."""
    names = set()
    for node in ast.walk(tree):
        match node:
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) if node is not tree:
                names.add(name)
            case ast.ExceptHandler(name=str(name)) | ast.MatchAs(name=str(name)):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names


class Subject:
    """A function as its file has it. The constructor raises a LabError if it has none, or the two differ by now.

    `fixed` has the arguments whose values are built into the kernel, and `constants` such globals.
    """

    def __init__(
        self, original: Any, fixed: Mapping[str, Any], constants: Mapping[str, Any], text: str | None = None
    ) -> None:
        """With `text`, that is taken for the file, as it must be for a notebook's cell."""
        self.original = original
        self.function = plain_function(original)
        self.fixed = fixed
        self.constants = constants
        if not isinstance(self.function, types.FunctionType):
            raise LabError(
                f"{original!r} is not written in Python, so it cannot be patched. Use choice.source()."
            )
        self.name = self.function.__name__.strip("<>")
        self.path = Path(self.function.__code__.co_filename)
        if text is None and (is_cell(str(self.path)) or not self.path.is_file()):
            raise LabError(
                f"{self.name} was defined in a notebook cell or in text, so it has no file to patch. "
                'Use choice.source("python") for its new text.'
            )
        self.data = read_bytes(self.path) if text is None else text.encode()
        self._is_given = text is not None
        self.source = SourceText(self.data, self.path.name)
        self.globals: dict[str, Any] = self.function.__globals__
        # A cell may hold what only a notebook can compile.
        self.code = [] if self._is_given else list(code_objects(compiled_module(self.source.text, self.path)))
        self.tree = self._tree_of(self.function)
        # These are the functions at the top of the file that it calls, directly or not, by name.
        self.helpers: dict[str, ast.FunctionDef] = {}
        self._add_helpers(self.tree)

    @property
    def trees(self) -> list[FunctionTree]:
        return [self.tree, *self.helpers.values()]

    @property
    def file_name(self) -> str:
        """The file's name in the locations of the IR."""
        return "cell" if "ipykernel_" in str(self.path) else self.path.name

    @functools.cached_property
    def compiler(self) -> str:
        """The decorator that compiles the function, such as "@numba.njit", or "" if Python itself runs it."""
        for decorator in getattr(self.tree, "decorator_list", []):
            for node in ast.walk(decorator):
                value = self.global_value(node, set()) if isinstance(node, ast.Name | ast.Attribute) else None
                package = str(getattr(value, "__module__", "")).partition(".")[0]
                if package in ("numba", "jax") or value is loading.kernel:
                    return f"@{ast.unparse(node)}"
        return ""

    def top_statement(self, node: ast.AST) -> ast.stmt:
        """Return the statement at the top of the file that holds a node."""
        statement = self.source.ancestors(node)[-2]
        assert isinstance(statement, ast.stmt)
        return statement

    def hidden_at(self, node: ast.AST) -> set[str]:
        """Return the names that may not mean the file's globals at a node."""
        scopes = [each for each in self.source.ancestors(node) if isinstance(each, FunctionTree)]
        return local_names(scopes[-1]) if scopes else set()

    def global_value(self, node: ast.expr, hidden: set[str]) -> Any:
        """Return what a global or builtin name means, or an attribute of a module. Otherwise return MISSING."""
        root, *attributes = (dotted_name(node) or "").split(".")
        if root in hidden:
            return MISSING
        value = self.globals.get(root, self.function.__builtins__.get(root, MISSING))
        for attribute in attributes:
            value = getattr(value, attribute, MISSING) if isinstance(value, types.ModuleType) else MISSING
        return value

    def _tree_of(self, function: types.FunctionType) -> FunctionTree:
        code = function.__code__
        # A tool such as pytest rewrites code as it imports it, and marks the names that it adds.
        is_rewritten = any(name.startswith("@") for name in code.co_names)
        trees = [
            node
            for node in ast.walk(self.source.tree)
            if isinstance(node, FunctionTree)
            and (first_line(node), getattr(node, "name", "<lambda>")) == (code.co_firstlineno, code.co_name)
        ]
        if not trees or not (is_rewritten or self._is_given or code in self.code):
            raise LabError(
                f"{self.path} has changed since {function.__name__} was read from it. Load it and explore it again."
            )
        # Several lambdas may begin on one line.
        starts = {(line, start) for line, _, start, end in code.co_positions() if start or end}
        lambdas = [tree for tree in trees if isinstance(tree, ast.Lambda) and _has_code_at(tree, starts)]
        return (lambdas or trees)[0]

    def _add_helpers(self, tree: FunctionTree) -> None:
        hidden = self.hidden_at(tree)
        for node in ast.walk(tree):
            if not isinstance(node, ast.Name) or node.id in self.helpers:
                continue
            value = self.global_value(node, hidden)
            if not isinstance(value, types.FunctionType) or value is self.function:
                continue
            is_beside = value.__code__.co_filename == self.function.__code__.co_filename
            if is_beside and value.__globals__ is self.globals and value.__code__.co_qualname == node.id:
                helper = self._tree_of(value)
                assert isinstance(helper, ast.FunctionDef)
                self.helpers[node.id] = helper
                self._add_helpers(helper)


def _has_code_at(tree: ast.Lambda, starts: set[tuple[int | None, int | None]]) -> bool:
    return any(
        (node.lineno, node.col_offset) in starts for node in ast.walk(tree.body) if isinstance(node, ast.expr)
    )
