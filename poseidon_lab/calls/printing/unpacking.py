"""Prints a wrapper's signature, and the lines that check a call against a pattern and find its inputs."""

import enum
import functools
import inspect
import itertools
import types
from typing import Any

import numpy as np

from poseidon_lab.calls.printing.literals import NoLiteral
from poseidon_lab.calls.printing.scope import Scope, is_identifier
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Path, Shared, Structure, Variable, path_text
from poseidon_lab.frontends.partial.patterns import Pattern

_Parameter = inspect.Parameter


def refusal(reason: str) -> LabError:
    return LabError(
        f"Printed source cannot be called as the original is, since {reason}. Use choice.drop_in()."
    )


def raising(condition: str, message: str, scope: Scope) -> list[str]:
    return [f"if {condition}:", f"    raise ValueError({scope.literal(message)})"]


class Unpacking:
    """The start of a wrapper. Making it prints `parameters` and `lines`."""

    def __init__(self, pattern: Pattern, scope: Scope) -> None:
        self._pattern = pattern
        self._scope = scope
        self.lines: list[str] = []
        # These have the variable of each input by its name, and of each container or object by its path.
        self.inputs: dict[str, str] = {}
        self.holders: dict[Path, tuple[str, type]] = {}
        # An error message calls each input by its place in the call.
        self.labels: dict[str, str] = {}
        # These variables stand for defaults that have no literal, by the parameters' names.
        self._markers: dict[str, str] = {}
        self._names = {name: scope.variable(name) for name in pattern.signature.parameters}
        self.parameters = [*self._unpack_callee(pattern.callee), *self._spelled_parameters()]
        self._unpack_arguments()

    def entry(self, path: Path, key: Any) -> str:
        """Spell an item or an attribute of the structure at `path`."""
        holder, kind = self.holders[path]
        if structures.is_container(kind):
            return f"{holder}[{self.literal(key, f'a key of {path_text(path)}')}]"
        if is_identifier(key):
            return f"{holder}.{key}"
        return f"{holder}.__dict__[{self._scope.literal(key)}]"

    def literal(self, value: Any, where: str) -> str:
        try:
            return self._scope.literal(value)
        except NoLiteral:
            raise refusal(f"{where} is a fixed {type(value).__name__} that cannot be written out") from None

    def require_separate_objects(self) -> list[str]:
        """Return lines that refuse one object in two places, since the kernel would not see a change through both."""
        lines = []
        for (first, kind), (second, other_kind) in itertools.combinations(self.holders.values(), 2):
            if kind is other_kind and not structures.is_frozen(kind):
                lines += raising(
                    f"{first} is {second}", f"{first} and {second} must be two objects", self._scope
                )
        return lines

    def _spelled_parameters(self) -> list[str]:
        parameters = list(self._pattern.signature.parameters.values())
        spelled = []
        has_star = False
        for parameter, following in itertools.zip_longest(parameters, parameters[1:]):
            name = self._names[parameter.name]
            if parameter.kind is _Parameter.KEYWORD_ONLY and not has_star:
                spelled.append("*")
            has_star = parameter.kind >= _Parameter.VAR_POSITIONAL
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                spelled.append(f"*{name}")
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                spelled.append(f"**{name}")
            elif parameter.default is _Parameter.empty:
                spelled.append(name)
            else:
                spelled.append(f"{name}={self._default(parameter)}")
            is_last_of_kind = following is None or following.kind is not parameter.kind
            if parameter.kind is _Parameter.POSITIONAL_ONLY and is_last_of_kind:
                spelled.append("/")
        return spelled

    def _default(self, parameter: _Parameter) -> str:
        try:
            return self._scope.literal(parameter.default)
        except NoLiteral:
            marker = f"_DEFAULT_{self._names[parameter.name].upper()}"
            self._markers[parameter.name] = self._scope.constant(marker, "object()")
            return self._markers[parameter.name]

    def _unpack_callee(self, node: Node) -> list[str]:
        """Unpack what the function itself holds. Return the parameter for a method's object, if it has one."""
        if not isinstance(node, Structure):
            return []
        if node.kind is types.MethodType:
            return self._unpack_callee(node.children["__self__"])
        if node.kind is functools.partial:
            self._bind_stored(node.children["args"])
            self._bind_stored(node.children["keywords"])
            return self._unpack_callee(node.children["func"])
        name = self._scope.variable("self")
        self._unpack(node, name)
        return [name]

    def _bind_stored(self, node: Node) -> None:
        """Make constants of the inputs that a `functools.partial` holds."""
        if isinstance(node, Structure):
            for child in node.children.values():
                self._bind_stored(child)
        elif isinstance(node, Variable):
            name = node.input.name
            self._unpack(node, self.literal(self._pattern.examples[name], f"the stored argument {name}"))

    def _unpack_arguments(self) -> None:
        """Unpack each argument, from its own parameter or from `*args` or `**kwargs`."""
        nodes = {node.path: node for node in self._pattern.arguments}
        declared = self._pattern.signature.parameters
        scope = self._scope
        sources: dict[Path, str] = {}
        for parameter in declared.values():
            name = self._names[parameter.name]
            if parameter.kind is _Parameter.VAR_POSITIONAL:
                count = max(0, self._pattern.positional_count - len(sources))
                length = f"{scope.builtin('len')}({name})"
                self.lines.append(scope.call("_require_fixed", f'"len({name})"', length, str(count)))
                sources |= {(f"{parameter.name}{index}",): f"{name}[{index}]" for index in range(count)}
            elif parameter.kind is _Parameter.VAR_KEYWORD:
                rest = [path for path in nodes if path not in sources]
                keys = scope.literal([path[-1] for path in rest])
                given = f"{scope.builtin('list')}({name})"
                self.lines.append(scope.call("_require_fixed", f'"list({name})"', given, keys))
                sources |= {path: f"{name}[{scope.literal(path[-1])}]" for path in rest}
            else:
                sources[(parameter.name,)] = name
        for path, node in nodes.items():
            self._unpack(node, sources[path])

    def _unpack(self, node: Node, source: str) -> None:
        """Print what checks the expression `source` against a node, and gives its parts variables."""
        label = path_text(node.path)
        if isinstance(node, Fixed):
            self._check_fixed(node, source)
        elif isinstance(node, Structure):
            self._unpack_structure(node, source)
        elif isinstance(node, Shared):
            first, _ = self.holders[node.first]
            message = f"{label} must be the same object as {path_text(node.first)}"
            self.lines += raising(f"{source} is not {first}", message, self._scope)
        elif (name := node.input.name) in self.inputs:
            message = f"{label} must be the same array as {self.labels[name]}"
            self.lines += raising(f"{source} is not {self.inputs[name]}", message, self._scope)
        else:
            self.inputs[name] = self._variable_for(source, name)
            self.labels[name] = label

    def _variable_for(self, source: str, wanted: str) -> str:
        if source.isidentifier():
            return source
        name = self._scope.variable(wanted)
        self.lines.append(f"{name} = {source}")
        return name

    def _unpack_structure(self, node: Structure, source: str) -> None:
        scope = self._scope
        label = path_text(node.path)
        name = self._variable_for(source, label)
        self.holders[node.path] = name, node.kind
        self.lines.append(
            scope.call("_require_type", scope.literal(label), name, scope.literal(node.kind.__name__))
        )
        if issubclass(node.kind, dict):
            keys = self.literal(list(node.children), f"a key of {label}")
            given = f"{scope.builtin('list')}({name})"
            self.lines.append(scope.call("_require_fixed", scope.literal(f"list({label})"), given, keys))
        elif structures.is_container(node.kind):
            length = f"{scope.builtin('len')}({name})"
            count = str(len(node.children))
            self.lines.append(scope.call("_require_fixed", scope.literal(f"len({label})"), length, count))
        for key, child in node.children.items():
            self._unpack(child, self.entry(node.path, key))

    def _check_fixed(self, node: Fixed, source: str) -> None:
        scope = self._scope
        label = path_text(node.path)
        value = node.value
        is_marked = len(node.path) == 1 and node.path[0] in self._markers
        if is_marked and value is self._pattern.signature.parameters[node.path[0]].default:
            message = f"this code was made for the default of {label}, so leave it out"
            self.lines += raising(f"{source} is not {self._markers[node.path[0]]}", message, scope)
        elif isinstance(value, enum.Enum):
            given = f"{scope.builtin('repr')}({source})"
            self.lines.append(
                scope.call("_require_fixed", scope.literal(label), given, scope.literal(repr(value)))
            )
        elif full_name := _full_name(value):
            self.lines.append(
                scope.call("_require_named", scope.literal(label), source, scope.literal(full_name))
            )
        elif type(value) is np.ndarray:
            fixed = scope.constant(f"_FIXED_{source.upper()}", self.literal(value, label))
            self.lines.append(scope.call("_require_fixed_array", scope.literal(label), source, fixed))
        else:
            self.lines.append(
                scope.call("_require_fixed", scope.literal(label), source, self.literal(value, label))
            )


def _full_name(value: Any) -> str:
    """Return the name that tells a function or a class from all others, or "" if it has none, as a lambda has not."""
    if not isinstance(value, types.FunctionType | type) or "<" in value.__qualname__:
        return ""
    if getattr(value, "__closure__", None):
        return ""
    return f"{value.__module__}.{value.__qualname__}"
