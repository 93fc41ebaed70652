"""The methods of lists, dicts and sets, and the functions of `itertools`, which move items without looking at them."""

import collections
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from poseidon_lab.frontends.partial import integers
from poseidon_lab.frontends.partial.interpreter import branches, iteration, natives, subscripts
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.values import ItemIterator
from poseidon_lab.frontends.python.values import Scalar

_READING_METHODS = (
    "copy",
    "keys",
    "values",
    "items",
    "get",
    "__getitem__",
    "__contains__",
    "__len__",
    "index",
)
_MOVING_METHODS = (
    *("append", "extend", "insert", "pop", "popitem", "clear", "reverse", "update", "setdefault"),
    *("__setitem__", "__delitem__", "__init__"),
)
# The first argument of these is a key or a position.
_KEYED_METHODS = (
    "insert",
    "pop",
    "setdefault",
    "get",
    "__getitem__",
    "__setitem__",
    "__delitem__",
    "__contains__",
)
REARRANGING = (
    *(itertools.chain, itertools.product, itertools.combinations, itertools.permutations, itertools.pairwise),
    *(itertools.combinations_with_replacement, itertools.zip_longest, itertools.islice, itertools.repeat),
)


def is_method(function: Any, args: Sequence[Any]) -> bool:
    owner = getattr(function, "__objclass__", None)
    is_of_container = owner in (list, dict, set, collections.OrderedDict, collections.defaultdict)
    return is_of_container and bool(args) and isinstance(args[0], list | dict | set)


def call_method(context: Interpreter, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    container, *rest = args
    name = method.__name__
    if name in _MOVING_METHODS or name in ("add", "remove", "discard", "sort"):
        context.will_change(container)
    moves_items = not isinstance(container, set) and (name in _MOVING_METHODS or name in _READING_METHODS)
    if not moves_items:
        if not context.heap.is_fixed(container):
            context.fail(f"the method {name} is not supported on run-time values")
        rest = subscripts.fixed_key(context, rest)
    if name == "get" and isinstance(rest[0], Scalar):
        missing = [(KeyError, lambda error: rest[1] if len(rest) > 1 else None)]
        return branches.catching(context, lambda: subscripts.get_item(context, container, rest[0]), missing)
    if name in _KEYED_METHODS and rest:
        rest[0] = subscripts.fixed_key(context, rest[0])
    if name in ("extend", "update") and rest and not isinstance(rest[0], Mapping):
        rest[0] = iteration.unpack(context, rest[0])
    result = natives.run_with_effects(context, method, container, *rest, **kwargs)
    if name == "copy":
        return context.made(result)
    if container in context.outside:
        context.outside.add(result)
    return result


def rearrange(context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    def plain(position: int, value: Any) -> Any:
        if function is itertools.repeat and position == 0:
            return value
        if value is None or integers.is_integer(value):
            return subscripts.fixed_key(context, value)
        return iteration.iterate(context, value)

    return ItemIterator(natives.run(function, *itertools.starmap(plain, enumerate(args)), **kwargs))
