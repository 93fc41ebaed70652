"""Prints the end of a wrapper: its changes to the caller's objects, and the construction of its result."""

from collections.abc import Mapping
from typing import Any

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.printing.literals import dict_text, numpy_type, tuple_text
from poseidon_lab.calls.printing.scope import Scope, is_identifier
from poseidon_lab.calls.printing.unpacking import Unpacking, refusal
from poseidon_lab.calls.results import leaves_of
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.nodes import path_text
from poseidon_lab.frontends.partial.patterns import Held, Update
from poseidon_lab.ir.convention import Output


class Returning:
    """Prints values that are built like the interface's templates. `outputs` has an expression for each output."""

    def __init__(
        self,
        interface: Interface,
        unpacking: Unpacking,
        scope: Scope,
        outputs: Mapping[Output, str],
        array_module: str,
    ) -> None:
        self._interface = interface
        self._unpacking = unpacking
        self._scope = scope
        self._array_module = array_module
        self._outputs = dict(outputs)
        self._named_tuples: dict[type, str] = {}
        self._lines: list[str] = []
        # These are the structures that are being printed, by their identities.
        self._open: set[int] = set()

    def lines(self) -> list[str]:
        interface = self._interface
        leaves = leaves_of([interface.result, *(update.value for update in interface.updates)])
        used = [leaf for leaf in leaves if isinstance(leaf, Output)]
        for output, text in self._outputs.items():
            # An array that is both returned and kept in an attribute must be one object.
            if used.count(output) > 1 and not text.isidentifier():
                self._outputs[output] = self._scope.variable("value")
                self._lines.append(f"{self._outputs[output]} = {text}")
        for update in interface.updates:
            self._update(update)
        if interface.result is None:
            return self._lines
        result = self._value(interface.result)
        if type(interface.result) is tuple and len(interface.result) > 1:
            result = result[1:-1]
        return [*self._lines, f"return {result}"]

    def _holder(self, path: tuple[Any, ...]) -> tuple[str, type]:
        if path not in self._unpacking.holders:
            raise refusal(f"the function changes or returns {path_text(path)}, which no call passes")
        return self._unpacking.holders[path]

    def _update(self, update: Update) -> None:
        holder, kind = self._holder(update.path[:-1])
        key = update.path[-1]
        target = self._unpacking.entry(update.path[:-1], key)
        if update.is_removal:
            self._lines.append(f"del {holder}[{key}:]" if kind is list else f"del {target}")
            return
        value = self._value(update.value)
        if kind is list:
            # The slice appends where the key is the list's length.
            self._lines.append(f"{holder}[{key}:{key + 1}] = [{value}]")
        else:
            self._lines.append(f"{target} = {value}")

    def _value(self, template: Any) -> str:
        if isinstance(template, Output):
            return self._outputs[template]
        if isinstance(template, Held):
            holder, _ = self._holder(template.path)
            return holder
        if isinstance(template, Stacked):
            return f"{self._array_module}.array({self._value(list(template.rows))}, {numpy_type(template.dtype)})"
        if not structures.is_structure(template):
            return self._unpacking.literal(template, "a part of the result")
        if id(template) in self._open:
            raise refusal("the result contains itself")
        self._open.add(id(template))
        entries = {key: self._value(entry) for key, entry in structures.entries(template).items()}
        self._open.remove(id(template))
        return self._structure(type(template), entries)

    def _structure(self, kind: type, entries: Mapping[Any, str]) -> str:
        """Spell a container. An object of the user's class becomes a namespace with its attributes."""
        scope = self._scope
        if kind is tuple:
            return tuple_text(entries.values())
        if kind is list:
            return f"[{', '.join(entries.values())}]"
        if issubclass(kind, dict):
            keys = [self._unpacking.literal(key, "a key of the result") for key in entries]
            return dict_text(dict(zip(keys, entries.values())))
        if structures.is_named_tuple(kind) and len(entries) == len(structures.fields_of(kind)):
            return f"{self._named_tuple(kind)}({', '.join(entries.values())})"
        if structures.is_frozen(kind) or not all(map(is_identifier, entries)):
            raise refusal(f"the result holds a {kind.__name__}")
        attributes = ", ".join(f"{key}={text}" for key, text in entries.items())
        return f"{scope.imported('types', 'SimpleNamespace')}({attributes})"

    def _named_tuple(self, kind: type) -> str:
        """Return the name of a class with the fields of the user's named tuple."""
        if kind not in self._named_tuples:
            scope = self._scope
            arguments = f"{scope.literal(kind.__name__)}, {scope.literal(list(structures.fields_of(kind)))}"
            definition = f"{scope.imported('collections', 'namedtuple')}({arguments})"
            self._named_tuples[kind] = scope.constant(f"_{kind.__name__}", definition)
        return self._named_tuples[kind]
