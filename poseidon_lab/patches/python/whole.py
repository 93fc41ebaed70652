"""Puts a printed function ahead of the user's whole body, where a choice is more than new expressions.

The old body stays as it is. It runs for each call that the printed function was not made for, or refuses.
"""

import ast
import builtins
import inspect
import types
from collections.abc import Iterator

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.nodes import Node, Structure, Variable
from poseidon_lab.ir import naming
from poseidon_lab.ir.convention import Container, Form
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.instructions import Check
from poseidon_lab.patches.changes import NotLocal
from poseidon_lab.patches.python.constants import tests_of_constants
from poseidon_lab.patches.python.draft import Draft
from poseidon_lab.patches.python.subject import local_names
from poseidon_lab.patches.python.text import Edit, SourceText, indented, insertion, wrapped

_REFUSALS = "(ArithmeticError, AttributeError, LookupError, TypeError, ValueError)"
_OUTSIDE = (
    "Other types and other fixed values, and any call that the new function refuses, run the body as written."
)


class WholeBody:
    """Writes the call of a printed module's function into a draft. `chosen` is the IR that was printed.

    With `is_from_calls`, the kernel serves only the interface's own kinds of argument.
    """

    def __init__(self, draft: Draft, chosen: Function, interface: Interface, *, is_from_calls: bool) -> None:
        self._draft = draft
        self._names = draft.names
        self._subject = draft.subject
        self._source = draft.subject.source
        self._chosen = chosen
        self._interface = interface
        self._is_from_calls = is_from_calls
        self._hidden = self._subject.hidden_at(self._subject.tree)

    def write(self, module_text: str) -> None:
        tree = self._subject.tree
        if not isinstance(tree, ast.FunctionDef):
            raise NotLocal("a lambda has no room for a second body")
        if self._subject.compiler:
            raise NotLocal(f"a new body for it is more than {self._subject.compiler} allows")
        has_docstring = ast.get_docstring(tree) is not None
        first = tree.body[has_docstring]
        if not self._source.starts_its_line(first):
            raise NotLocal("its body is on the line of its def")
        call = self._call(self._embedded(module_text))
        saves, restores = self._backups()
        tests = [*self._tests_of_types(), *tests_of_constants(self._draft)]
        if saves:
            lines = _if(tests, [*saves, *_try([f"return {call}"], restores)])
        else:
            # A test may itself raise, as for a ragged list, or for a constant that has become an array.
            lines = _try(_if(tests, [f"return {call}"]), ["pass"])
        text = self._source.styled(lines, self._source.indentation(first))
        self._draft.edits.append(insertion(self._source.above_comments(first), text))
        self._draft.statements.append(first)
        self._draft.outside = {_OUTSIDE: None, **self._draft.outside}

    def _embedded(self, module_text: str) -> str:
        """Add a module's definitions under private names, and return the name of the last."""
        module = SourceText(module_text.encode(), "The printed source")
        imports = [node for node in module.tree.body if isinstance(node, ast.Import)]
        statements = [node for node in module.tree.body if not isinstance(node, ast.Import)]
        hidden = {name for node in statements for name in local_names(node)}
        renamed = {
            alias.asname or alias.name: self._names.module(alias.name, hidden)
            for node in imports
            for alias in node.names
        }
        entry = statements[-1]
        assert isinstance(entry, ast.FunctionDef)
        renamed[entry.name] = self._names.new(f"_{self._subject.name.strip('_')}_rewritten")
        for node in statements[:-1]:
            for name in [node.name] if isinstance(node, ast.FunctionDef) else local_names(node):
                renamed[name] = self._names.new(naming.unused(f"_{name.lstrip('_')}", hidden))
        for node in statements:
            own = local_names(node) if isinstance(node, ast.FunctionDef) else set()
            edits = []
            for part in ast.walk(node):
                if isinstance(part, ast.Name) and part.id not in own:
                    is_builtin = part.id not in renamed and hasattr(builtins, part.id)
                    name = self._names.builtin(part.id) if is_builtin else renamed.get(part.id, part.id)
                    edits.append(Edit(module.span(part), [name]))
            if isinstance(node, ast.FunctionDef):
                edits.append(Edit(module.name_span(node), [renamed[node.name]]))
            # The patch's comment stands above its first definition, which must be the entry.
            texts = self._draft.definitions if node is entry else self._names.support
            texts.append(module.edited(module.whole_lines(node), edits).rstrip())
        return renamed[entry.name]

    def _call(self, callee: str) -> str:
        """Spell the call that passes on all of the function's arguments, and gives the result in the old types."""
        signature = inspect.signature(self._subject.function, follow_wrapped=False)
        forms = {"KEYWORD_ONLY": "{0}={0}", "VAR_POSITIONAL": "*{0}", "VAR_KEYWORD": "**{0}"}
        arguments = [
            forms.get(one.kind.name, "{0}").format(name) for name, one in signature.parameters.items()
        ]
        if isinstance(self._subject.original, types.MethodType) and not isinstance(
            self._interface.pattern.callee, Structure
        ):
            arguments = arguments[1:]
        call = f"{callee}({', '.join(arguments)})"
        outputs = [
            output for output in outputs_of(self._interface) if output.results and not output.form.rank
        ]
        if outputs and self._interface.python_may_raise and not self._interface.updates:
            call = f"{self._names.helper('_finite')}({call})"
        if outputs and all(output.form.container is Container.PYTHON for output in outputs):
            call = f"{self._names.helper('_python_numbers')}({call})"
        return call

    def _backups(self) -> tuple[list[str], list[str]]:
        """Return the lines that copy each array which is changed in place, and those that put it back."""
        may_stop = any(isinstance(instr, Check) for instr in self._chosen.instructions())
        if not may_stop and not self._interface.python_may_raise:
            return [], []
        written = {param.name for param in self._chosen.buffers if not param.made}
        saves, restores = [], []
        for text, node in self._variables():
            if node.input.name in written:
                written.remove(node.input.name)
                saved = self._names.new(f"{node.input.name}_before")
                saves.append(f"{saved} = {self._names.module('copy', self._hidden)}.deepcopy({text})")
                restores.append(f"{text}[:] = {saved}")
        return saves, restores

    def _variables(self) -> Iterator[tuple[str, Variable]]:
        """Yield each input of the kernel that the function's own parameters lead to, with its spelling."""
        pattern = self._interface.pattern
        parameters = list(inspect.signature(self._subject.function, follow_wrapped=False).parameters)
        pending: list[tuple[str, Node]] = [
            (n.path[0], n) for n in pattern.arguments if n.path[0] in parameters
        ]
        if isinstance(pattern.callee, Structure) and parameters:
            pending.append((parameters[0], pattern.callee.children.get("__self__", pattern.callee)))
        while pending:
            text, node = pending.pop(0)
            if isinstance(node, Variable):
                yield text, node
            elif isinstance(node, Structure):
                is_container = structures.is_container(node.kind)
                pending += [
                    (f"{text}[{key!r}]" if is_container else f"{text}.{key}", child)
                    for key, child in node.children.items()
                ]

    def _tests_of_types(self) -> list[str]:
        """Return tests that the printed function, which converts much, gives the types that the old body would."""
        return [
            self._test_of(text, node.input.form) for text, node in self._variables() if text.isidentifier()
        ]

    def _test_of(self, name: str, form: Form) -> str:
        numpy = self._names.module("numpy", self._hidden)
        is_instance, type_of, integer, real, sequence = (
            self._names.builtin(each, self._hidden) for each in ("isinstance", "type", "int", "float", "list")
        )
        if form.container is Container.LIST or (form.rank and not self._is_from_calls):
            is_kind = f"is {sequence}" if self._is_from_calls else f"in ({sequence}, {numpy}.ndarray)"
            return f'{type_of}({name}) {is_kind} and {numpy}.asarray({name}).dtype == "{form.dtype}"'
        if form.container is Container.ARRAY:
            return f'{type_of}({name}) is {numpy}.ndarray and {name}.dtype == "{form.dtype}"'
        if not form.type.is_float:
            return f"{is_instance}({name}, ({integer}, {numpy}.integer))"
        if form.dtype != "float64":
            return f'{numpy}.isscalar({name}) and {numpy}.asarray({name}).dtype == "{form.dtype}"'
        # A sum or a product of integers is an integer in Python, and a quotient is a float.
        makes_floats = any(instr.op == "div" for instr in self._chosen.instructions())
        is_number = f"{is_instance}({name}, {f'({integer}, {real})' if makes_floats else real})"
        # A kernel that was read without calls may be a NumPy function, whose every argument may be an array.
        has_arrays = any(param.rank for param in self._chosen.params)
        if self._is_from_calls or has_arrays or not self._names.has_module("numpy"):
            return is_number
        return f'({is_number} or {type_of}({name}) is {numpy}.ndarray and {name}.dtype == "float64")'


def _if(tests: list[str], body: list[str]) -> list[str]:
    return [*wrapped("if ", " and ", tests, ":"), *indented(body)] if tests else body


def _try(body: list[str], on_refusal: list[str]) -> list[str]:
    return ["try:", *indented(body), f"except {_REFUSALS}:", *indented(on_refusal)]
