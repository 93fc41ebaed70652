"""Takes a function out of its file's text, with the helpers and constants that it needs, as a module of its own.

The module gives the bits of the compiled kernel: its function converts its arguments to NumPy's scalars, which follow
IEEE 754, and its `math` has functions that never raise. The user's statements stay as they are.
"""

import ast
import builtins
import contextlib
import math
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from poseidon_lab.calls.printing.literals import NoLiteral
from poseidon_lab.calls.printing.scope import Scope
from poseidon_lab.emit import python_library
from poseidon_lab.ir import naming
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.operators import OPERATORS
from poseidon_lab.ir.types import F64
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.subject import MISSING, local_names
from poseidon_lab.patches.python.text import Edit, SourceText, insertion

_OPERATORS_BY_MATH_NAME = {row.math or name: name for name, row in OPERATORS.items() if not row.symbol}
# These names of `math` and NumPy neither raise for a float nor round otherwise than the kernel does.
_SAFE_IN_MATH = frozenset("pi e tau inf nan isfinite isinf isnan".split())
_SAFE_IN_NUMPY = _SAFE_IN_MATH | frozenset("abs fabs sqrt float64 zeros empty array asarray".split())
# The module's own code uses these names.
_RESERVED = frozenset({"np", "c_math", "SimpleNamespace", "Fraction"})


class Standalone:
    """Makes the module for a draft. `text` raises NotLocal if the function needs what cannot be written out."""

    def __init__(self, draft: Draft, body: Function) -> None:
        self._subject = draft.subject
        self._body = body
        self._source = SourceText(draft.subject.source.encoded(draft.text()), draft.subject.path.name)
        self._imports = "\n".join(draft.names.imports)
        self._values = dict(draft.subject.globals)
        exec(self._imports, self._values)
        self._functions = {
            node.name: node for node in self._source.tree.body if isinstance(node, ast.FunctionDef)
        }
        self._taken = local_names(self._source.tree) | self._values.keys()
        # These are the parts of the module, each by the name that it binds.
        self._operators: dict[str, str] = {}
        self._constants: dict[str, str] = {}
        self._definitions: dict[str, ast.FunctionDef] = {}
        # For each of the file's names for `math`, this has the text of each attribute that the code reads.
        self._namespaces: dict[str, dict[str, str]] = {}

    def text(self) -> str:
        entry = self._functions.get(self._subject.name)
        if entry is None or self._subject.source.parents[self._subject.tree] is not self._subject.source.tree:
            raise NotLocal("it is defined inside another statement")
        self._add(entry)
        definitions = sorted(self._definitions.values(), key=lambda node: (node is entry, node.lineno))
        blocks = [self._definition(node, is_entry=node is entry) for node in definitions]
        if not _RESERVED.isdisjoint(name for node in definitions for name in local_names(node)):
            raise NotLocal("it has a variable whose name the module needs")
        operators = [re.sub(r"\bmath\.", "c_math.", text) for text in self._operators.values()]
        bindings = [*self._namespace_lines(), *self._constants.values()]
        head = self._head("\n".join(operators), definitions)
        return "\n\n\n".join(filter(None, [head, *operators, "\n".join(bindings), *blocks])) + "\n"

    def _head(self, operators: str, definitions: list[ast.FunctionDef]) -> str:
        lines = ["import math as c_math"] if "c_math." in operators else []
        lines += ["from fractions import Fraction"] if "Fraction(" in operators else []
        lines += ["from types import SimpleNamespace"] if self._namespaces else []
        annotations = [each for node in definitions for each in _annotations(node)]
        if any(not hasattr(builtins, ast.unparse(each)) for each in annotations):
            lines = ["from __future__ import annotations", *([""] if lines else []), *lines]
        return "\n".join([*lines, *([""] if lines else []), "import numpy as np"])

    def _namespace_lines(self) -> Iterator[str]:
        for name, attributes in self._namespaces.items():
            yield f"# This {name} has the results of IEEE 754 where Python's own would raise."
            yield f"{name} = SimpleNamespace("
            yield from (f"    {attribute}={text}," for attribute, text in attributes.items())
            yield ")"

    def _add(self, function: ast.FunctionDef) -> None:
        """Add a function, and all that it takes from outside."""
        self._definitions[function.name] = function
        own = local_names(function)
        skipped = [*_annotations(function), *function.decorator_list]
        ignored = {node for part in skipped for node in ast.walk(part)}
        for node in ast.walk(function):
            if isinstance(node, ast.Import | ast.ImportFrom | ast.Global):
                raise NotLocal("it has an import or a global statement")
            if isinstance(node, ast.Name) and node not in ignored and node.id not in own:
                self._add_name(node)

    def _add_name(self, node: ast.Name) -> None:
        name = node.id
        value = self._values.get(name, MISSING)
        parent = self._source.parents[node]
        attribute = parent.attr if isinstance(parent, ast.Attribute) else ""
        if name in _RESERVED and not (name == "np" and value is np):
            raise NotLocal(f"it has a {name} of its own")
        if value is math:
            self._namespaces.setdefault(name, {})[attribute] = self._of_math(
                attribute, self._source.parents[parent]
            )
        elif value is np and attribute in _SAFE_IN_NUMPY:
            self._constants |= {} if name == "np" else {name: f"{name} = np"}
        elif name in self._functions:
            if name not in self._definitions:
                self._add(self._functions[name])
        elif getattr(value, "__self__", None) is math:
            self._constants[name] = f"{name} = {self._of_math(value.__name__, parent)}"
        elif value is not MISSING:
            self._constants[name] = self._assignment(name, value)

    def _of_math(self, attribute: str, use: ast.AST) -> str:
        """Return what stands for a function or a constant of `math`."""
        if attribute in _SAFE_IN_MATH:
            return "2 * np.pi" if attribute == "tau" else f"np.{attribute}"
        op = _OPERATORS_BY_MATH_NAME.get(attribute)
        # Python's floor and its kin give integers, and so have another meaning in the kernel than these rows.
        if op is None or op in ("floor", "ceil", "trunc") or python_library.needs_ctypes(op, F64):
            raise NotLocal(f"math.{attribute} has no plain stand-in")
        if not isinstance(use, ast.Call) or len(use.args) != OPERATORS[op].arity:
            raise NotLocal(f"math.{attribute} is used otherwise than the C library's")
        if op in python_library.IN_NUMPY:
            return f"np.{OPERATORS[op].numpy}"
        name = naming.unused(f"ieee_{op}", self._taken)
        self._operators[name] = python_library.definition(op, F64, name)
        return name

    def _assignment(self, name: str, value: Any) -> str:
        """Return the file's own line for a constant if that is a literal of its value, and otherwise a new line."""
        for node in self._source.tree.body:
            if isinstance(node, ast.Assign) and [ast.unparse(each) for each in node.targets] == [name]:
                with contextlib.suppress(ValueError):
                    if self._source.is_alone(node) and repr(ast.literal_eval(node.value)) == repr(value):
                        return self._source.of(node) + self._source.after(node)
        scope = Scope({}, [])
        try:
            literal = scope.literal(value)
        except NoLiteral:
            raise NotLocal(f"{name} cannot be written out") from None
        if scope.modules or callable(value):
            raise NotLocal(f"{name} is a function of a library")
        return f"{name} = {literal}"

    def _definition(self, node: ast.FunctionDef, *, is_entry: bool) -> str:
        """Return a function's text without its decorators. The kernel's own converts its arguments first."""
        source = self._source
        span = source.whole_lines(node)._replace(start=source.line_start(node.lineno))
        edits: list[Edit] = []
        if is_entry:
            first = node.body[ast.get_docstring(node) is not None]
            if not source.starts_its_line(first):
                raise NotLocal("its body is on the line of its def")
            lines = source.styled(
                filter(None, map(_conversion, self._body.params)), source.indentation(first)
            )
            edits.append(insertion(source.above_comments(first), lines))
        text = re.sub(r"\r\n?", "\n", source.edited(span, edits)).rstrip()
        return f'@np.errstate(all="ignore")\n{text}' if is_entry else text


def _conversion(param: Param) -> str:
    if param.written:
        return ""
    dtype = f"np.{param.type.dtype}"
    return f"{param.name} = " + (
        f"np.asarray({param.name}, {dtype})" if param.rank else f"{dtype}({param.name})"
    )


def _annotations(function: ast.FunctionDef) -> list[ast.expr]:
    found = [
        getattr(node, "annotation", None) or getattr(node, "returns", None) for node in ast.walk(function)
    ]
    return [annotation for annotation in found if annotation]
