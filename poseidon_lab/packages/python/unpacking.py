"""Writes the lines that take a call's arguments apart, and check all that its pattern fixes."""

import functools
import inspect
import types
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Path, Shared, Structure, Variable, path_text
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir.naming import unused
from poseidon_lab.packages.python.literals import home_of, is_plain, literal
from poseidon_lab.packages.python.scope import INDENT, Scope

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)


def object_of(callee: Node) -> Node | None:
    """Return the node of the object whose method was explored, which the package's function takes first."""
    if not isinstance(callee, Structure):
        return None
    if callee.kind is functools.partial:
        return object_of(callee.children["func"])
    if callee.kind is not types.MethodType:
        return callee
    owner = callee.children["__self__"]
    return None if isinstance(owner, Fixed) else owner


def signature_of(pattern: Pattern) -> inspect.Signature:
    """Return the signature of the package's function."""
    parameters = list(pattern.signature.parameters.values())
    if object_of(pattern.callee):
        is_positional = any(one.kind is _Parameter.POSITIONAL_ONLY for one in parameters)
        kind = _Parameter.POSITIONAL_ONLY if is_positional else _Parameter.POSITIONAL_OR_KEYWORD
        parameters.insert(0, _Parameter(unused("self", pattern.signature.parameters), kind))
    return inspect.Signature(parameters)


def stored_inputs(callee: Node) -> Iterator[Variable]:
    """Yield the inputs among the arguments that a `functools.partial` has stored."""
    if isinstance(callee, Structure) and callee.kind is functools.partial:
        yield from stored_inputs(callee.children["func"])
        yield from _variables_in(callee.children["args"])
        yield from _variables_in(callee.children["keywords"])


def _variables_in(node: Node) -> Iterator[Variable]:
    if isinstance(node, Variable):
        yield node
    elif isinstance(node, Structure):
        for child in node.children.values():
            yield from _variables_in(child)


class Unpacking:
    """Adds the lines to a scope when it is made, and knows the variable of each input and each structure."""

    def __init__(self, scope: Scope, pattern: Pattern, overwritten: Mapping[Path, tuple[str, ...]]) -> None:
        self._scope = scope
        self._overwritten = overwritten
        # These have each input's variable, and what messages call it.
        self.variables: dict[str, str] = {}
        self.labels: dict[str, str] = {}
        self.holders: dict[Path, str] = {}
        self.kinds: dict[Path, type] = {}
        # These inputs are a partial's, whose values are built in.
        self.stored: set[str] = set()
        if owner := object_of(pattern.callee):
            name = next(iter(scope.signature.parameters))
            self._unpack(owner, name, name)
        self._unpack_arguments(pattern)
        for node in stored_inputs(pattern.callee):
            name = node.input.name
            if name not in self.variables:
                self.variables[name] = scope.assign(name, scope.constant(name, pattern.examples[name]))
                self.labels[name] = name
                self.stored.add(name)

    def holder(self, path: Path) -> str:
        """Return the variable of a structure that the call changes or returns."""
        if path not in self.holders:
            self.refuse_stored()
        return self.holders[path]

    def refuse_stored(self) -> NoReturn:
        raise LabError(
            f"{self._scope.names.function} uses an argument that its functools.partial has stored in a way that a "
            "package cannot repeat. Explore the function itself, with that argument in the call."
        )

    def _unpack_arguments(self, pattern: Pattern) -> None:
        scope = self._scope
        parameters = pattern.signature.parameters
        named = {(name,) for name, one in parameters.items() if one.kind not in _VARIADIC}
        count = pattern.positional_count
        surplus = [node for node in pattern.arguments[:count] if node.path not in named]
        further = dict(zip(pattern.keywords, pattern.arguments[count:]))
        further = {key: node for key, node in further.items() if node.path not in named}
        nodes = {node.path: node for node in pattern.arguments}
        variables = {path: path[0] for path in named}
        for name, parameter in parameters.items():
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                found = surplus
                call = f'_support.items("*{name}", {name}, "tuple", {len(surplus)})'
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                found = list(further.values())
                call = f"_support.keywords({name}, {literal(list(further))})"
            else:
                continue
            variables |= {node.path: scope.new_name(node.path[-1]) for node in found}
            scope.unpack([variables[node.path] for node in found], call)
        # They are taken in the pattern's order, in which a shared structure comes after its first place.
        for path, node in nodes.items():
            default = parameters[path[0]].default if path in named else _Parameter.empty
            if isinstance(node, Fixed) and node.value is default and not is_plain(default):
                self._check_default(node, variables[path])
            else:
                self._unpack(node, variables[path], path_text(path))

    def _check_default(self, node: Fixed, variable: str) -> None:
        """Check an argument whose default is no plain data. The default itself may be passed if it has a name."""
        scope = self._scope
        home = home_of(node.value)
        if home is None:
            scope.add(f"_support.require_same({string_literal(variable)}, {variable}, _support.DEFAULT)")
            return
        scope.add(f"if {variable} is not _support.DEFAULT:")
        scope.add(
            f"{INDENT}_support.require_same({string_literal(variable)}, {variable}, _support.imported{literal(home)})"
        )

    def _unpack(self, node: Node, variable: str, label: str) -> None:
        scope = self._scope
        subject = f"{string_literal(label)}, {variable}"
        if isinstance(node, Structure):
            self._unpack_structure(node, variable, label)
        elif isinstance(node, Shared):
            first = self.holder(node.first)
            scope.add(
                f"_support.require_identical({subject}, {string_literal(path_text(node.first))}, {first})"
            )
        elif isinstance(node, Fixed):
            value = node.value
            fixed = scope.constant(variable, value) if is_plain(value) else scope.imported(value, label)
            scope.add(f"_support.require_same({subject}, {fixed})")
        elif (name := node.input.name) in self.variables:
            scope.add(
                f"_support.require_identical({subject}, {string_literal(self.labels[name])}, {self.variables[name]})"
            )
        else:
            self.variables[name] = variable
            self.labels[name] = label

    def _unpack_structure(self, node: Structure, variable: str, label: str) -> None:
        self.holders[node.path] = variable
        self.kinds[node.path] = node.kind
        fields = dict(enumerate(structures.fields_of(node.kind)))
        keys = {key: fields.get(key, key) for key in node.children}
        variables = {key: self._scope.new_name(f"{variable}_{_word(keys[key])}") for key in keys}
        self._scope.unpack(variables.values(), self._entries(node, variable, label))
        for key, child in node.children.items():
            is_item = structures.is_container(node.kind) and not fields
            step = f"[{_word(key, repr)}]" if is_item else f".{keys[key]}"
            self._unpack(child, variables[key], label + step)

    def _entries(self, node: Structure, variable: str, label: str) -> str:
        """Return the call that checks a structure's type and keys, and gives its entries."""
        kind = node.kind
        subject = f"{string_literal(label)}, {variable}, {string_literal(kind.__name__)}"
        if structures.is_named_tuple(kind):
            return f"_support.items({subject}, {len(node.children)}, {literal(structures.fields_of(kind))})"
        if kind in (tuple, list):
            return f"_support.items({subject}, {len(node.children)})"
        keys = [
            literal(key) if is_plain(key) else self._scope.imported(key, f"a key of {label}")
            for key in node.children
        ]
        listed = f"[{', '.join(keys)}]"
        added = f", added={literal(self._overwritten[node.path])}" if node.path in self._overwritten else ""
        if issubclass(kind, dict):
            return f"_support.values({subject}, {listed}{added})"
        if structures.is_frozen(kind):
            return f"_support.parts({subject}, {listed})"
        used = self._scope.constant("used attributes", node.attributes)
        return f"_support.attributes({subject}, {listed}, {used}{added})"


def _word(key: Any, spell: Any = str) -> str:
    """Spell a key for a name or a message. The text of an object may hold its address, which changes."""
    return spell(key) if isinstance(key, str | int) else "key"
