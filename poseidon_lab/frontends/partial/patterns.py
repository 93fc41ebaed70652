"""The pattern of a call: the structure of its arguments, with an `Input` for each number or array that is read at run
time, and every other value fixed.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import structures
from poseidon_lab.frontends.partial.leaves import snapshot
from poseidon_lab.frontends.partial.nodes import (
    FUNCTION,
    Construction,
    Fixed,
    Match,
    Mismatch,
    Node,
    Path,
    Structure,
    Variable,
    path_text,
)
from poseidon_lab.frontends.partial.signatures import argument_paths, defaults_of, signature_of
from poseidon_lab.frontends.partial.structures import map_leaves
from poseidon_lab.frontends.partial.walking import Walk
from poseidon_lab.ir.convention import Container, Form, Input

__all__ = ["Built", "Held", "Match", "Pattern", "Update", "map_leaves"]


@dataclass(frozen=True)
class Held:
    """Stands in a result for the caller's own container or object at this path, as for the `self` of `return self`."""

    path: Path


@dataclass(frozen=True)
class Update:
    """An entry of an argument that a call has set or removed. The path's last step is the entry's key."""

    path: Path
    value: Any
    is_removal: bool = False

    def apply(self, holders: Mapping[Path, Any], value: Any) -> None:
        """Repeat the change on the structures of another call, with `value` as the new value."""
        holder = holders[self.path[:-1]]
        if self.is_removal:
            structures.remove(holder, self.path[-1])
        else:
            structures.put(holder, self.path[-1], value)


class Built:
    """A call made from a pattern, whose containers and objects are all copies."""

    def __init__(
        self, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], holders: dict[Path, Any]
    ) -> None:
        self.function = function
        self.args = args
        self.kwargs = kwargs
        self.holders = holders
        self._before = {path: structures.entries(holder) for path, holder in holders.items()}

    def changes(self) -> list[Update]:
        """Return the entries of the copies that have been rebound, added or removed since they were built."""
        updates = []
        for path, before in self._before.items():
            now = structures.entries(self.holders[path])
            updates += [Update((*path, key), None, is_removal=True) for key in before if key not in now]
            for key, value in now.items():
                if key not in before or before[key] is not value:
                    updates.append(Update((*path, key), value))
        return updates

    def map_leaves(self, value: Any, convert: Callable[[Any], Any], is_leaf: Callable[[Any], bool]) -> Any:
        """Do as `map_leaves` does, but put a `Held` in the place of each of this call's own structures."""
        held = {id(holder): Held(path) for path, holder in self.holders.items()}
        return map_leaves(
            value,
            lambda leaf: held[id(leaf)] if id(leaf) in held else convert(leaf),
            lambda part: id(part) in held or is_leaf(part),
        )


# For one way to spell a call, this has each node with its argument's position, or with None and the default value.
_Binding = list[tuple[Node, int | None, Any]]


@dataclass(frozen=True, eq=False)
class Pattern:
    """What all the calls have in common that one kernel can serve."""

    function: Any
    signature: inspect.Signature
    # This is the node of the function itself, which holds the `self` of a method and the arguments of a partial.
    callee: Node
    # These are the example's positional arguments, then its keywords, then the defaults that it left alone.
    arguments: tuple[Node, ...]
    positional_count: int
    keywords: tuple[str, ...]
    inputs: tuple[Input, ...]
    examples: Mapping[str, Any]
    _bindings: dict[tuple[Any, ...], _Binding] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def of(
        function: Any,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        attributes: frozenset[str] | None = None,
    ) -> "Pattern":
        """Return the pattern of one example call. With `attributes`, the objects' other attributes are left out."""
        signature = signature_of(function, len(args), kwargs)
        paths = argument_paths(signature, len(args), kwargs)
        assert paths is not None
        walk = Walk(attributes)
        callee = walk.node(function, (FUNCTION,), "self")
        values = [*args, *kwargs.values()]
        arguments = [walk.node(value, path, path[-1]) for path, value in zip(paths, values, strict=True)]
        arguments += [
            Fixed(path, value) for path, value in defaults_of(signature).items() if path not in paths
        ]
        inputs = tuple(walk.inputs)
        return Pattern(
            function, signature, callee, tuple(arguments), len(args), tuple(kwargs), inputs, walk.examples
        )

    def fixing(self, names: Iterable[str]) -> "Pattern":
        """Return this pattern with the named inputs fixed at their example values. A fixed array is read-only."""
        fixed = {name: snapshot(self.examples[name]) for name in names}

        def fix(node: Variable) -> Node:
            return Fixed(node.path, fixed[node.input.name]) if node.input.name in fixed else node

        return replace(
            self._with_variables(fix),
            inputs=tuple(one for one in self.inputs if one.name not in fixed),
            examples={name: value for name, value in self.examples.items() if name not in fixed},
        )

    def swapping(self, names: Iterable[str]) -> "Pattern":
        """Return this pattern with an np.float64 for each named input that is a float, and the other way round."""
        examples = dict(self.examples)
        inputs = {one.name: one for one in self.inputs}
        for name in names:
            is_python = inputs[name].form.container is Container.PYTHON
            examples[name] = np.float64(examples[name]) if is_python else float(examples[name])
            form = Form(Container.SCALAR if is_python else Container.PYTHON, "float64")
            inputs[name] = replace(inputs[name], form=form)
        swapped = self._with_variables(lambda node: Variable(node.path, inputs[node.input.name]))
        return replace(swapped, inputs=tuple(inputs.values()), examples=examples)

    def resizing(self, shape: tuple[int, ...]) -> "Pattern":
        """Return this pattern with each list, and each array that has axes, in the given shape."""
        examples = dict(self.examples)
        inputs = {one.name: one for one in self.inputs}
        for one in self.inputs:
            if one.form.rank:
                array = np.resize(examples[one.name], shape)
                examples[one.name] = array.tolist() if one.form.container is Container.LIST else array
                inputs[one.name] = replace(one, form=replace(one.form, rank=len(shape)))
        resized = self._with_variables(lambda node: Variable(node.path, inputs[node.input.name]))
        return replace(resized, inputs=tuple(inputs.values()), examples=examples)

    def _with_variables(self, change: Callable[[Variable], Node]) -> "Pattern":
        def changed(node: Node) -> Node:
            if isinstance(node, Structure):
                return replace(node, children={key: changed(child) for key, child in node.children.items()})
            return change(node) if isinstance(node, Variable) else node

        return replace(self, callee=changed(self.callee), arguments=tuple(map(changed, self.arguments)))

    def build(self, make: Callable[[Input], Any]) -> Built:
        """Return the example call, spelled as it was, with `make(input)` in the place of each input."""
        construction = Construction(make)
        function = self.callee.build(construction)
        count = self.positional_count
        values = [node.build(construction) for node in self.arguments[: count + len(self.keywords)]]
        kwargs = dict(zip(self.keywords, values[count:], strict=True))
        return Built(function, tuple(values[:count]), kwargs, construction.holders)

    def match(
        self,
        args: Sequence[Any],
        kwargs: Mapping[str, Any],
        function: Any = None,
        *,
        swaps_floats: bool = False,
    ) -> Match | str:
        """Return what a call holds, or the reason why it does not fit. A Series is returned as it is.

        `function` is the callable, if that is not the example's: the same method of another object, say. With
        `swaps_floats`, a float and an np.float64 fit each other's places.
        """
        found = Match(swaps_floats)
        spelling = (len(args), *kwargs)
        values = (*args, *kwargs.values()) if kwargs else args
        try:
            binding = self._bindings.get(spelling)
            if binding is None:
                binding = self._bindings[spelling] = self.binding(len(args), tuple(kwargs))
            self.callee.match(self.function if function is None else function, found)
            for node, position, default in binding:
                node.match(default if position is None else values[position], found)
        except Mismatch as mismatch:
            return str(mismatch)
        return found

    def binding(self, count: int, keywords: tuple[str, ...]) -> _Binding:
        """Say where each argument is in the calls that are spelled so. Raise Mismatch if none of those fits."""
        paths = argument_paths(self.signature, count, keywords)
        if paths is None:
            raise Mismatch("the arguments do not fit the function's signature")
        positions = {path: position for position, path in enumerate(paths)}
        defaults = defaults_of(self.signature)
        expected = [node.path for node in self.arguments]
        for path in paths:
            if path not in expected:
                raise Mismatch(f"{path_text(path)} is given, and was not in the example")
        for path in expected:
            if path not in positions and path not in defaults:
                raise Mismatch(f"{path_text(path)} is not given, and was in the example")
        return [(node, positions.get(node.path), defaults.get(node.path)) for node in self.arguments]
