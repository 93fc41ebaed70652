"""`lab.optimize`, and the object that it puts in a function's place."""

import functools
import inspect
import numbers
import sys
import threading
import types
import uuid
import weakref
from collections.abc import Callable
from typing import Any

from poseidon_lab.calls.drop_in import Runner
from poseidon_lab.calls.failures import is_arithmetic
from poseidon_lab.calls.passing import Unfit
from poseidon_lab.calls.pausing import Pausable, is_paused, undecorated
from poseidon_lab.calls.recording import Drawn
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.patterns import Match
from poseidon_lab.frontends.partial.signatures import name_of, signature_or_none
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.study.optimizing.kinds import Kind
from poseidon_lab.study.optimizing.messages import before_the_end, described, say
from poseidon_lab.study.optimizing.optimizer import Optimizer
from poseidon_lab.study.optimizing.settings import Settings, read_settings
from poseidon_lab.study.study import Study

# This many points give a search and its scoring some hundreds each. Recording them takes a fraction of a second.
_MIN_POINTS = 1000
# Finding a call's kind takes many times as long as a short function does. So after this many calls in a row that were
# not recorded, a function without any drop-in sends all its calls straight to the original.
_MOST_FRUITLESS_CALLS = 1000
# A function gives at most this many reasons for running its original, since a reason may quote a call's values.
_MOST_REASONS = 4
# A worker of a pool unpickles a function anew for each task. It keeps this many, with their recordings and drop-ins.
_MOST_UNPICKLED = 64

_by_token: "weakref.WeakValueDictionary[str, Optimized]" = weakref.WeakValueDictionary()
_unpickled_last: list["Optimized"] = []


def optimize(
    function: Any = None,
    /,
    *,
    tau: float | None = None,
    max_ulp: float | None = None,
    min_points: int = _MIN_POINTS,
    threads: int = 1,
    **options: Any,
) -> Any:
    """Decorate a function, so that it records its calls, explores once, and from then on runs as its drop-in.

    `tau` and `max_ulp` are the targets of `pick`, `threads` is that of `drop_in`, and the other keywords are those of
    `explore`. The search starts when the calls have given `min_points` points: one for each element of a call's largest
    array, or one for a call without arrays. Its result is kept on disk for later runs. Where the function cannot be
    read, or nothing is better, the original runs. Each of these events is told once, on standard error.

    The function's `.study` is the study, whose latest pick is the one that was judged. Reading it explores at once if
    that has not been done.

    >>> @lab.optimize(tau=1e-14)
    ... def gap(x):
    ...     return np.sqrt(x + 1) - np.sqrt(x)
    >>> first = gap(np.geomspace(1, 1e16, 1000))
    >>> print(f"{first[-1]:.3g}, and now {gap(np.array([1e16]))[0]:.3g}")
    0, and now 5e-09
    >>> gap.study.picks[-1].error < 1e-14
    True
    """
    if isinstance(function, numbers.Real):
        raise LabError(f"optimize takes the accuracy by its name, as in @lab.optimize(tau={function!r}).")
    settings = read_settings(tau, max_ulp, min_points, threads, options)
    if function is None:
        return functools.partial(_decorated, settings=settings)
    return _decorated(function, settings)


def _decorated(function: Any, settings: Settings) -> Any:
    if isinstance(function, staticmethod | classmethod):
        return type(function)(_decorated(function.__func__, settings))
    original = function.python if isinstance(function, Kernel) else undecorated(function)
    if not callable(original) or isinstance(original, type):
        raise LabError(f"optimize takes a Python function or a method, not a {type(function).__name__}.")
    if _runs_lazily(original):
        # No kernel can stand for it, and a framework must still be able to tell what kind of function it is.
        say(
            f"{name_of(original)} runs as written, since it is a generator or is async. Move its arithmetic into a "
            "plain function, and decorate that."
        )
        return original
    return Optimized(original, settings, uuid.uuid4().hex)


def _runs_lazily(function: Any) -> bool:
    tests = (inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction)
    return any(test(function) for test in tests)


class _ThreadState(threading.local):
    # This is True while the thread runs the original.
    is_inside = False


class Optimized(Pausable):
    """A decorated function. Once a kind of call has a drop-in, its calls take a native entry and never come here."""

    # Among the functions of a file, `lab.load` looks first for those that have this.
    _marks_a_kernel = True

    def __init__(self, original: Any, settings: Settings, token: str) -> None:
        """`token` tells this function from all others, in any process."""
        super().__init__(self._call_in_python)
        functools.update_wrapper(self, original, updated=())
        self.__signature__ = signature_or_none(original)
        self._optimizer = Optimizer(original, settings)
        self._token = token
        self._thread = _ThreadState()
        self._reasons: set[str] = set()
        self._fruitless_calls = 0
        self._qualified_name = getattr(original, "__qualname__", self._optimizer.name)
        self._full_name = f"{self.__module__}.{self._qualified_name}"
        self._rebuild = _rebuilder(original, settings, token)
        self._rebuild.__module__ = self.__module__
        self._rebuild.__qualname__ = f"{self._qualified_name}._rebuild"
        _by_token[token] = self

    @property
    def study(self) -> Study:
        """The study of the recorded calls. If there is none yet, they are explored now."""
        if self._fruitless_calls >= _MOST_FRUITLESS_CALLS:
            # A search that was interrupted may now give a drop-in after all.
            self._fruitless_calls = 0
            self._send_calls_to(self._call_in_python)
        return self._optimizer.study()

    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        # A recursive call is part of the call that is being recorded.
        if self._thread.is_inside or is_paused():
            return self.__wrapped__(*args, **kwargs)
        # This is the call's kind, or else the reason why it has none.
        found: tuple[Kind, Match] | str | None
        try:
            found = self._optimizer.find(args, kwargs)
        except Exception as error:
            found = described(error)
        if found is None:
            # Another thread is reading or exploring the function.
            return self._run_original(args, kwargs)

        if isinstance(found, str):
            reason = found
        else:
            kind, match = found
            if kind.verdict is None:
                return self._record(kind, match, args, kwargs)
            reason = kind.verdict.reason
            if kind.runner:
                try:
                    return self._serve(kind.runner, match, len(args), tuple(kwargs))
                except Unfit as unfit:
                    reason = f"Its drop-in cannot serve them, since {unfit}."
        self._count_fruitless_call()
        result = self._run_original(args, kwargs)
        # If the original raises, its exception says all that the user needs to know.
        self._say_why(reason)
        return result

    def _has_drop_in(self) -> bool:
        return any(kind.runner for kind in self._optimizer.kinds)

    def _count_fruitless_call(self) -> None:
        """Step aside once it is plain that the function will only run as written."""
        if self._has_drop_in():
            return
        self._fruitless_calls += 1
        if self._fruitless_calls >= _MOST_FRUITLESS_CALLS:
            self._send_calls_to(self.__wrapped__)

    def _serve(self, runner: Runner, match: Match, count: int, keywords: tuple[str, ...]) -> Any:
        """Run the drop-in. Raise Unfit, with the arguments as they were, if the original must take the call."""
        try:
            if not match.has_series:
                self._add_entry(
                    (runner, count, keywords), functools.partial(runner.write_entry, count, keywords)
                )
        except Exception as error:
            say(f"Calls of {self._optimizer.name} take a slower way to its drop-in. {described(error)}")
        try:
            return runner.run(match)
        except Unfit:
            raise
        except Exception as error:
            if runner.changes_arguments:
                # The kernel may have done half of its work, which the original would then do twice.
                raise
            raise Unfit(f"it failed with {type(error).__name__}: {error}") from None

    def _run_original(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        self._thread.is_inside = True
        try:
            return self.__wrapped__(*args, **kwargs)
        finally:
            self._thread.is_inside = False

    def _record(self, kind: Kind, match: Match, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """Run the original and record the call. Any search comes after it, so that an interrupt loses no effect."""
        self._fruitless_calls = 0
        before_the_end(self._full_name, self._optimizer.say_if_never_explored)
        drawn: Drawn | None = None
        try:
            drawn = kind.sampler.draw(args, kwargs)
        except Exception as error:
            self._optimizer.give_up(kind, error)
        try:
            result = self._run_original(args, kwargs)
        except Exception as error:
            # Rounding may be the cause of such an error, which is then the very thing to cure.
            if is_arithmetic(error):
                kind.keep(drawn, match)
            raise
        kind.keep(drawn, match)
        try:
            self._optimizer.advance(kind)
        except Exception as error:
            self._optimizer.give_up(kind, error)
        if kind.verdict and not kind.runner:
            self._say_why(kind.verdict.reason)
        return result

    def _say_why(self, reason: str) -> None:
        if reason and reason not in self._reasons and len(self._reasons) < _MOST_REASONS:
            self._reasons.add(reason)
            name = self._optimizer.name
            what_runs = f"Some calls of {name} run" if self._has_drop_in() else f"{name} runs"
            say(f"{what_runs} as written. {reason}")

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __getattr__(self, name: str) -> Any:
        """Give the original's own attributes, such as the `cache_info` of a cached function."""
        if name == "study":
            # Python comes here after the property has raised NoStudy, whose message must not be lost.
            raise self._optimizer.no_study()
        if name.startswith("_"):
            raise AttributeError(f"A function under lab.optimize has no attribute {name!r}.")
        return getattr(self.__wrapped__, name)

    def __dir__(self) -> list[str]:
        """Leave out `study`, lest a tool that reads every member start a search."""
        return [name for name in super().__dir__() if name != "study"]

    def __reduce__(self) -> str | tuple[Any, ...]:
        named: Any = sys.modules.get(self.__module__)
        for name in self._qualified_name.split("."):
            named = getattr(named, name, None)
        if named is not self:
            return _unpickled, (self.__wrapped__, self._optimizer.settings, self._token)
        if self.__module__ != "__main__":
            return self._qualified_name
        # A worker of Dask or joblib lacks the user's script. For those, cloudpickle sends this function's contents,
        # where pickle sends its name.
        return self._rebuild, ()

    def __copy__(self) -> "Optimized":
        return self

    def __deepcopy__(self, memo: dict[int, Any]) -> "Optimized":
        """Stay the same object, as a function does."""
        return self

    def __repr__(self) -> str:
        way = "as its drop-in" if self._has_drop_in() else "as written"
        return f"<optimized {self._optimizer.name}, which runs {way}>"


def _rebuilder(original: Callable[..., Any], settings: Settings, token: str) -> Callable[[], Optimized]:
    return lambda: _unpickled(original, settings, token)


def _unpickled(original: Callable[..., Any], settings: Settings, token: str) -> Optimized:
    if known := _by_token.get(token):
        return known
    made = Optimized(original, settings, token)
    _unpickled_last.append(made)
    del _unpickled_last[:-_MOST_UNPICKLED]
    return made
