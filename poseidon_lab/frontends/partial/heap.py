"""The contents of the lists, dicts and sets that the function changes, kept apart for each path through it.

A function's variables are a dict, and so are an instance's attributes. The objects themselves are changed in place,
as Python would change them. A snapshot remembers their contents at the end of one path, while another is evaluated.
"""

import contextlib
import functools
import types
from collections.abc import Collection, Hashable, Iterable, Iterator, MappingView
from typing import Any, TypeAlias

from poseidon_lab.frontends.partial.values import MaybeBound, Method, RunTime
from poseidon_lab.frontends.python.values import Scalar

Container: TypeAlias = list[Any] | dict[Any, Any] | set[Any]
# A list's contents are keyed by position, and a set's items are keys.
Contents: TypeAlias = dict[Any, Any]
# A snapshot has the contents of each container by its id.
Snapshot: TypeAlias = dict[int, Contents]

_PLAIN_TYPES = frozenset({int, float, str, bool, type(None)})


class Scope(dict[str, Any]):
    """The variables of one call or comprehension. `names` are those that belong to it, assigned or not."""

    def __init__(self, names: Collection[str]) -> None:
        super().__init__()
        self.names = names


class Slots(dict[str, Any]):
    """The `__slots__` of an instance as a dict, whose changes are passed on to the instance."""

    def __init__(self, owner: Any) -> None:
        self._owner = owner
        members = [each for kind in type(owner).__mro__ for each in vars(kind).values()]
        self._members = {
            each.__name__: each for each in members if isinstance(each, types.MemberDescriptorType)
        }
        for name, member in self._members.items():
            with contextlib.suppress(AttributeError):
                super().__setitem__(name, member.__get__(owner))

    def __setitem__(self, name: str, value: Any) -> None:
        super().__setitem__(name, value)
        self._members[name].__set__(self._owner, value)

    def clear(self) -> None:
        for name in self:
            self._members[name].__delete__(self._owner)
        super().clear()


class Holder:
    """The base of the evaluator's own objects that hold other values, such as closures."""

    def held(self) -> Iterable[Any]:
        raise NotImplementedError


def contents_of(container: Container) -> Contents:
    if isinstance(container, list):
        return dict(enumerate(container))
    if isinstance(container, set):
        return dict.fromkeys(container)
    return dict(container)


def _fill(container: Container, contents: Contents) -> None:
    container.clear()
    if isinstance(container, list):
        container.extend(contents.values())
    elif isinstance(container, Slots):
        for name, value in contents.items():
            container[name] = value
    else:
        container.update(contents)


class Heap:
    def __init__(self) -> None:
        self.containers: dict[int, Container] = {}
        # A label names a container in the same way in every pass.
        self.labels: dict[int, Hashable] = {}
        # These are the first contents of the containers that were made by other code, and so exist on every path.
        self._initial: Snapshot = {}
        self._adopted: Snapshot = {}
        self._current: Snapshot = {}
        # The order of a set of ids would depend on addresses, and with it the order of a loop's phis.
        self._changed: dict[int, None] = {}
        self._slots: dict[int, Slots] = {}

    def add(self, container: Container, label: Hashable) -> None:
        """Start to follow a container that the present path has just made."""
        key = id(container)
        self.containers[key] = container
        self.labels[key] = label
        self._changed[key] = None

    def adopt(self, container: Container, label: Hashable) -> None:
        """Do as `add` does for a container that Python has returned, which other code may know too."""
        if id(container) not in self.containers:
            self.add(container, label)
            self._adopted[id(container)] = contents_of(container)

    def forget(self, container: Container) -> None:
        """Stop following a container that nothing can reach any more."""
        key = id(container)
        self._current.pop(key, None)
        self._changed.pop(key, None)
        # The container is kept alive, since older snapshots know it by its id.
        self.labels.pop(key, None)

    def will_change(self, container: Container) -> None:
        key = id(container)
        if key not in self.containers:
            self.add(container, ("found", len(self._initial)))
            self._initial[key] = contents_of(container)
        self._changed[key] = None

    def snapshot(self) -> Snapshot:
        for key in self._changed:
            self._current[key] = contents_of(self.containers[key])
        self._changed.clear()
        return dict(self._current)

    def completed(self, snapshot: Snapshot) -> Snapshot:
        """Return the snapshot as it applies now: with containers that were found since, and without dead ones."""
        return {key: contents for key, contents in (self._initial | snapshot).items() if key in self.labels}

    def restore(self, snapshot: Snapshot) -> None:
        present = self.snapshot()
        self._current = self.completed(snapshot)
        for key, contents in self._current.items():
            if present.get(key) is not contents:
                _fill(self.containers[key], contents)

    def undo(self) -> None:
        """Give the containers that other code made their first contents back, so that none keeps a run-time value."""
        for key, contents in (self._initial | self._adopted).items():
            _fill(self.containers[key], contents)

    def reachable(self, roots: Iterable[Any]) -> Iterator[Any]:
        """Yield each object that can be reached from the roots, except for plain numbers and strings."""
        seen = set()
        pending = list(roots)
        while pending:
            value = pending.pop()
            if type(value) not in _PLAIN_TYPES and id(value) not in seen:
                seen.add(id(value))
                yield value
                pending.extend(self._held_by(value))

    def _held_by(self, value: Any) -> Iterable[Any]:
        kind = type(value)
        if issubclass(kind, tuple | list | set | frozenset | MappingView):
            return list(value)
        if issubclass(kind, dict):
            return list(value.values())
        if issubclass(kind, Holder):
            return value.held()
        if kind is slice:
            return value.start, value.stop, value.step
        if kind is types.MethodType:
            return value.__self__, value.__func__
        if kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
            return [value.__self__]
        if kind is functools.partial:
            return value.func, value.args, value.keywords
        if kind is MaybeBound:
            return [value.value]
        if kind is Method:
            return [value.receiver]
        # Only an instance that the evaluator has built or changed can hold a run-time value.
        attributes = attributes_of(value)
        held = [attributes] if attributes is not None and id(attributes) in self.containers else []
        if hasattr(kind, "__slots__") and not issubclass(kind, type):
            held += Slots(value).values()
        return held

    def slots_of(self, owner: Any) -> Slots:
        """Return the container through which an instance's slots are changed."""
        if id(owner) not in self._slots:
            self._slots[id(owner)] = Slots(owner)
        return self._slots[id(owner)]

    def is_fixed(self, *values: Any) -> bool:
        """Whether the values hold nothing that depends on a run-time number."""
        if any(issubclass(type(each), RunTime | Scalar) for each in values):
            return False
        return not any(issubclass(type(each), RunTime | Scalar) for each in self.reachable(values))


def attributes_of(value: Any) -> dict[str, Any] | None:
    """Return the dict of an instance's attributes, without running any code of its class."""
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return None
    return attributes if type(attributes) is dict else None
