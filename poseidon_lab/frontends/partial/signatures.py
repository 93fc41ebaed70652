"""Names the arguments of a call, so that calls which spell them differently can be compared."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

from poseidon_lab.frontends.partial.nodes import Path

_Parameter = inspect.Parameter
_VARIADIC = (_Parameter.VAR_POSITIONAL, _Parameter.VAR_KEYWORD)
# This takes every call, and calls the positional arguments arg0, arg1 and so on.
ANY_CALL = inspect.Signature([_Parameter("arg", _VARIADIC[0]), _Parameter("keywords", _VARIADIC[1])])


def name_of(function: Any) -> str:
    """Return what a kernel and its messages call the function."""
    while isinstance(function, functools.partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def signature_or_none(function: Callable[..., Any], follow_wrapped: bool = True) -> inspect.Signature | None:
    try:
        return inspect.signature(function, follow_wrapped=follow_wrapped)
    except (TypeError, ValueError):
        return None


def signature_of(function: Callable[..., Any], count: int, keywords: Iterable[str]) -> inspect.Signature:
    """Return a signature that takes `count` positional arguments and these keywords.

    A wrapper's own signature counts, unless it only passes on *args and **kwargs.
    """
    outer = signature_or_none(function, follow_wrapped=False)
    inner = signature_or_none(getattr(function, "pyfunc", function), follow_wrapped=True)
    passes_on = outer is None or any(parameter.kind in _VARIADIC for parameter in outer.parameters.values())
    for signature in (inner, outer) if passes_on else (outer,):
        if signature is not None and argument_paths(signature, count, keywords) is not None:
            return signature
    return ANY_CALL


def argument_paths(signature: inspect.Signature, count: int, keywords: Iterable[str]) -> list[Path] | None:
    """Return the path of each positional argument and then of each keyword, or None if the call does not bind."""
    positions = {keyword: count + offset for offset, keyword in enumerate(keywords)}
    try:
        bound = signature.bind(*range(count), **positions)
    except TypeError:
        return None
    paths: dict[int, Path] = {}
    for name, given in bound.arguments.items():
        kind = signature.parameters[name].kind
        if kind is _Parameter.VAR_POSITIONAL:
            paths |= {position: (f"{name}{index}",) for index, position in enumerate(given)}
        elif kind is _Parameter.VAR_KEYWORD:
            # A keyword may have the name of a parameter that is positional only.
            paths |= {at: (name, key) if key in signature.parameters else (key,) for key, at in given.items()}
        else:
            paths[given] = (name,)
    return [paths[position] for position in range(len(paths))]


def defaults_of(signature: inspect.Signature) -> dict[Path, Any]:
    parameters = signature.parameters.values()
    return {(one.name,): one.default for one in parameters if one.default is not _Parameter.empty}
