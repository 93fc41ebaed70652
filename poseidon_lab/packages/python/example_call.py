"""Writes the lines by which a package's test calls its function at a stored point.

They use the helpers of `shipped/self_test.py`, and return the floats that the call hands back, each under its position
among the kernel's results and written arrays.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.printing.literals import dict_text, tuple_text
from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.nodes import Fixed, Node, Path, Shared, Structure, Variable
from poseidon_lab.ir.convention import Input, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.names import Names
from poseidon_lab.packages.python.jit_function import inputs_of
from poseidon_lab.packages.python.literals import home_of, is_plain, literal
from poseidon_lab.packages.python.returning import is_leaf
from poseidon_lab.packages.python.unpacking import object_of, stored_inputs


class _NoExample(Exception):
    """Raised with the reason why the test cannot call the function."""


def example_call(names: Names, calling: Calling, function: Function) -> list[str]:
    """Return the body of the test's `call_function`."""
    callee = f"package.{names.function}"
    if calling.interface is None:
        arguments = ", ".join(f"point[{string_literal(param.name)}]" for param in inputs_of(calling).values())
        if len(function.results) + len(function.buffers) == 1:
            return [f"return {{0: {callee}({arguments})}}"]
        return [f"return dict(enumerate({callee}({arguments})))"]
    try:
        return _Example(calling.interface, function).lines(callee)
    except _NoExample as reason:
        return [f"raise unittest.SkipTest({string_literal(str(reason))})"]


class _Example:
    def __init__(self, interface: Interface, function: Function) -> None:
        self._interface = interface
        self._ranks = {param.name: param.rank for param in function.params}
        self._buffers = {param.name: at for at, param in enumerate(function.buffers, len(function.results))}
        self._lines: list[str] = []
        self._variables: dict[str, str] = {}
        self._holders: dict[Path, str] = {}
        self._containers: set[str] = set()

    def lines(self, callee: str) -> list[str]:
        pattern = self._interface.pattern
        if any(stored_inputs(pattern.callee)):
            raise _NoExample("The function has arguments built in, which the stored points do not keep to.")
        owner = object_of(pattern.callee)
        count = pattern.positional_count
        arguments = [
            self._built(node) for node in ([owner] if owner else []) + list(pattern.arguments[:count])
        ]
        keywords = {}
        for keyword, node in zip(pattern.keywords, pattern.arguments[count:]):
            keywords[string_literal(keyword)] = self._built(node)
        if keywords:
            arguments.append(f"**{dict_text(keywords)}")

        found = dict(self._floats_in(self._interface.result, "returned"))
        for update in self._interface.updates:
            holder = self._holders[update.path[:-1]]
            is_item = isinstance(update.path[-1], int) or holder in self._containers
            found |= self._floats_in(update.value, self._entry(holder, update.path[-1], is_item))
        for one in pattern.inputs:
            if one.name in self._buffers and _is_float(one.form.dtype):
                found[self._buffers[one.name]] = self._variables[one.name]
        outputs = dict_text({str(position): value for position, value in found.items()})
        return [*self._lines, f"returned = {callee}({', '.join(arguments)})", f"return {outputs}"]

    def _assign(self, expression: str) -> str:
        variable = f"value{len(self._lines) + 1}"
        self._lines.append(f"{variable} = {expression}")
        return variable

    def _built(self, node: Node) -> str:
        if isinstance(node, Variable):
            if node.input.name not in self._variables:
                self._variables[node.input.name] = self._assign(self._held(node.input))
            return self._variables[node.input.name]
        if isinstance(node, Shared):
            if node.first not in self._holders:
                raise _NoExample("An argument holds itself.")
            return self._holders[node.first]
        if isinstance(node, Fixed):
            return _fixed(node.value)
        self._holders[node.path] = self._assign(self._structure(node))
        if structures.is_container(node.kind):
            self._containers.add(self._holders[node.path])
        return self._holders[node.path]

    def _held(self, one: Input) -> str:
        form = one.form
        names = [one.name] if self._ranks.get(one.name) else list(one.part_names)
        arguments = (names, form.dtype, form.rank, form.container.value)
        return f"held(point, {', '.join(map(literal, arguments))})"

    def _structure(self, node: Structure) -> str:
        kind = node.kind
        name = string_literal(kind.__name__)
        entries = {_fixed(key): self._built(child) for key, child in node.children.items()}
        items = list(entries.values())
        if kind is tuple:
            return tuple_text(items)
        if kind is list:
            return f"[{', '.join(items)}]"
        if kind is dict:
            return dict_text(entries)
        if structures.is_named_tuple(kind):
            return f"named({name}, {literal(structures.fields_of(kind))}, {', '.join(items)})"
        if structures.is_frozen(kind):
            raise _NoExample(
                "An argument is a bound method or a partial, which takes the program's own code."
            )
        return f"stand_in({name}, {'dict' if issubclass(kind, dict) else 'object'}, {dict_text(entries)})"

    def _floats_in(self, template: Any, value: str) -> Iterator[tuple[int, str]]:
        """Yield the position and the expression of each output in a template, given the template's expression."""
        if isinstance(template, Stacked):
            yield from self._floats_in(template.rows, value)
        elif isinstance(template, Output) and _is_float(template.form.dtype):
            if template.buffer and not template.extents:
                yield self._buffers[template.buffer], value
            parts = (".real", ".imag") if template.form.is_complex else ("",)
            for position, part in zip(template.results, parts):
                yield position, f"np.asarray({value}){part}" if part else value
        elif not is_leaf(template):
            for key, entry in structures.entries(template).items():
                kind = type(template)
                is_item = isinstance(key, int) or issubclass(kind, dict)
                yield from self._floats_in(entry, self._entry(value, key, is_item))

    def _entry(self, holder: str, key: Any, is_item: bool) -> str:
        return f"{holder}[{_fixed(key)}]" if is_item else f"getattr({holder}, {string_literal(key)})"


def _is_float(dtype: str) -> bool:
    return np.dtype(dtype).kind in "fc"


def _fixed(value: Any) -> str:
    if is_plain(value):
        return literal(value, "np")
    home = home_of(value)
    # Any other value that is not refused when the function is written is a default.
    return f"package._support.imported{literal(home)}" if home else "package._support.DEFAULT"
