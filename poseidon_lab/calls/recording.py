"""`lab.record`: copies of some of the calls that a function gets."""

import functools
import heapq
import random
import types
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.calls.call import Call
from poseidon_lab.calls.failures import is_arithmetic
from poseidon_lab.calls.pausing import Pausable
from poseidon_lab.calls.running import copied_call
from poseidon_lab.errors import LabError
from poseidon_lab.forks import ProcessLock
from poseidon_lab.frontends.partial.nodes import Fixed
from poseidon_lab.frontends.partial.patterns import Match, Pattern
from poseidon_lab.ir.kernel import Kernel

# A study is searched and scored on about this many points, and a function of numbers gives one in each call.
_MOST_CALLS = 5120
# The copies take at most this much memory, unless a single call takes more.
_MOST_BYTES = 2**28
_BYTES_PER_NUMBER = 8

# Given a function that does the real call, and its arguments, this returns the call's result.
_Hook = Callable[[Callable[..., Any], tuple[Any, ...], dict[str, Any]], Any]


class Drawn(NamedTuple):
    # Python's heaps give the least first, and the call with the greatest key is the first to go.
    minus_key: float
    number: int
    size: int
    call: Call


class Sampler:
    """Gives each call a random key, and keeps those with the least keys. So every call has the same chance."""

    def __init__(self, function: Any) -> None:
        self._function = function
        self._random = random.Random(0)
        self._lock = ProcessLock()
        self._kept: list[Drawn] = []
        self._seen = 0
        self._bytes = 0
        self._key_limit = 1.0

    def run(self, do_call: Callable[[], Any], args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Any:
        """Do the call and return its result. It is copied first if it is drawn.

        A call that raises is kept only if the error is arithmetic, since rounding may be its cause.
        """
        kept = self.draw(args, kwargs)
        if kept is None:
            return do_call()
        try:
            result = do_call()
        except Exception as error:
            if is_arithmetic(error):
                self.keep(kept)
            raise
        self.keep(kept)
        return result

    def draw(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> Drawn | None:
        """Return a copy of a call that is about to be made, for `keep`, or None if the call is not drawn."""
        with self._lock:
            key = self._random.random()
            self._seen += 1
            number = self._seen
        if key >= self._key_limit:
            return None
        return Drawn(-key, number, *self._copy(args, kwargs))

    def keep(self, kept: Drawn) -> None:
        with self._lock:
            heapq.heappush(self._kept, kept)
            self._bytes += kept.size
            while len(self._kept) > _MOST_CALLS or (self._bytes > _MOST_BYTES and len(self._kept) > 1):
                dropped = heapq.heappop(self._kept)
                self._bytes -= dropped.size
                self._key_limit = min(self._key_limit, -dropped.minus_key)

    def _copy(self, args: tuple[Any, ...], kwargs: Mapping[str, Any]) -> tuple[int, Call]:
        """Return the size of a copy of the call in bytes, and the copy."""
        try:
            pattern = Pattern.of(self._function, args, kwargs)
        except LabError:
            # The application must go on. `explore` says what is wrong with the call.
            size = sum(getattr(value, "nbytes", 0) for value in (*args, *kwargs.values()))
            return size, Call(args, dict(kwargs))
        match = pattern.match(args, kwargs)
        built, copies = copied_call(pattern, match.values if isinstance(match, Match) else pattern.examples)
        size = sum(
            getattr(value, "nbytes", None) or _BYTES_PER_NUMBER * np.size(value) for value in copies.values()
        )
        function = None if isinstance(pattern.callee, Fixed) else built.function
        return size, Call(built.args, built.kwargs, function)

    def calls(self) -> list[Call]:
        with self._lock:
            return [kept.call for kept in sorted(self._kept, key=lambda kept: kept.number)]


def _trampoline(code: types.CodeType, target: Callable[..., Any]) -> types.CodeType:
    """Return code that passes its arguments to `target`, and can take the place of `code` in a function."""
    # A function's new code must have as many free variables as its closure has cells, so a line that never runs
    # mentions them. The string "target" is a placeholder among the code's constants, which is replaced below.
    cells = "".join(f"cell{index}, " for index in range(len(code.co_freevars)))
    text = f"""
def outer({cells}):
    def trampoline(*args, **kwargs):
        target = "target"
        return target(args, kwargs)
        ({cells})
    return trampoline
"""
    namespace: dict[str, Any] = {}
    exec(compile(text, "<lab.record>", "exec"), namespace)
    made: types.CodeType = namespace["outer"](*code.co_freevars).__code__
    constants = tuple(target if constant == "target" else constant for constant in made.co_consts)
    return made.replace(co_consts=constants, co_name=code.co_name)


@contextmanager
def _code_replaced(function: types.FunctionType, hook: _Hook) -> Iterator[None]:
    """Send a function's calls through the hook. The function stays the same object, under all of its names."""
    code = function.__code__
    twin = types.FunctionType(
        code, function.__globals__, function.__name__, function.__defaults__, function.__closure__
    )
    twin.__kwdefaults__ = function.__kwdefaults__
    vars(twin).update(vars(function))
    function.__code__ = _trampoline(code, lambda args, kwargs: hook(twin, args, kwargs))
    # This keeps the function's signature for those who ask for it.
    vars(function)["__wrapped__"] = twin
    try:
        yield
    finally:
        function.__code__ = code
        del vars(function)["__wrapped__"]
        if "__wrapped__" in vars(twin):
            vars(function)["__wrapped__"] = vars(twin)["__wrapped__"]


@contextmanager
def _class_replaced(target: Any, hook: _Hook) -> Iterator[None]:
    """Send the calls of an object whose `__call__` is compiled, as Numba's functions are, through the hook."""
    kind: Any = type(target)

    def call(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return hook(functools.partial(kind.__call__, self), args, kwargs)

    try:
        target.__class__ = type(kind)(kind.__name__, (kind,), {"__call__": call, "__slots__": ()})
    except TypeError:
        raise LabError(
            f"lab.record cannot see the calls of a {kind.__name__}. Record the Python function that calls it."
        ) from None
    try:
        yield
    finally:
        target.__class__ = kind


def _with_stored_arguments(hook: _Hook, stored: tuple[Any, ...], keywords: Mapping[str, Any]) -> _Hook:
    """Return a hook that passes on only the calls which begin with the stored arguments, and leaves those out."""

    def filtered(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        has_stored = len(args) >= len(stored) and all(mine is given for mine, given in zip(stored, args))
        if not has_stored or not keywords.keys() <= kwargs.keys():
            return function(*args, **kwargs)
        own = {
            name: value
            for name, value in kwargs.items()
            if name not in keywords or keywords[name] is not value
        }
        return hook(functools.partial(function, *stored, **keywords), args[len(stored) :], own)

    return filtered


def _intercepted(function: Any, hook: _Hook) -> AbstractContextManager[None]:
    if isinstance(function, types.FunctionType):
        return _code_replaced(function, hook)
    if isinstance(function, types.MethodType):
        return _intercepted(function.__func__, _with_stored_arguments(hook, (function.__self__,), {}))
    if isinstance(function, functools.partial):
        return _intercepted(function.func, _with_stored_arguments(hook, function.args, function.keywords))
    if not callable(function) or isinstance(function, type):
        raise LabError(
            f"lab.record takes a function or a method, not an object of type {type(function).__name__}."
        )
    if isinstance(type(function).__call__, types.FunctionType):
        return _intercepted(types.MethodType(type(function).__call__, function), hook)
    return _class_replaced(function, hook)


@contextmanager
def record(function: Any) -> Iterator[list[Call]]:
    """Copy an evenly drawn sample of the calls that a function or a method gets in a `with` block.

    It sees every call, under any name and from any thread. The list is filled when the block ends, with at most
    5,120 calls and 256 MiB, in the order in which they came. Pass it to `explore`.

    >>> def gap(x):
    ...     return math.sqrt(x + 1) - math.sqrt(x)
    >>> with lab.record(gap) as calls:
    ...     total = sum(gap(1.5**n) for n in range(3))
    >>> calls
    [call(1.0), call(1.5), call(2.25)]
    """
    if isinstance(function, Kernel):
        function = function.python
    if isinstance(getattr(function, "__func__", function), Pausable):
        raise LabError("A function under lab.optimize records its own calls. Read its .study.")
    sampler = Sampler(function)
    calls: list[Call] = []

    def hook(real: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        return sampler.run(lambda: real(*args, **kwargs), args, kwargs)

    try:
        with _intercepted(function, hook):
            yield calls
    finally:
        calls += sampler.calls()
