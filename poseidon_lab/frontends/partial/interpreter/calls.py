"""What a call does, by the kind of thing that is called.

A call on fixed values is left to Python, unless the function is the user's own, which is inlined so that what it reads
from outside is seen. Any other call goes to the table of library functions, or is inlined.
"""

import functools
import inspect
import itertools
import logging
import types
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import creation, reductions, ufuncs, views
from poseidon_lab.frontends.partial.interpreter import (
    classes,
    containers,
    inlining,
    iteration,
    iterators,
    jax_calls,
    natives,
    source,
    subscripts,
    surroundings,
)
from poseidon_lab.frontends.partial.interpreter.operators import can_run, note_that_python_may_raise
from poseidon_lab.frontends.partial.interpreter.state import Interpreter
from poseidon_lab.frontends.partial.interpreter.stored_lists import StoredList
from poseidon_lab.frontends.partial.interpreter.vectorized import call_vectorized, is_vectorized
from poseidon_lab.frontends.partial.library import names
from poseidon_lab.frontends.partial.library.table import ALWAYS, DEFINITIONS, PRIMITIVES
from poseidon_lab.frontends.partial.obstacles import Obstacle, Raised, SideEffect
from poseidon_lab.frontends.partial.values import (
    RUN_TIME_TEXT,
    TEXT_IS_ONLY_FOR_MESSAGES,
    UNKNOWN,
    Array,
    Method,
    RunTime,
    describe,
    is_run_time_text,
    type_of,
)
from poseidon_lab.frontends.python.values import Scalar
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.operators import OPERATORS

_IMPURE_MODULES = ("time", "random", "secrets", "uuid")
_LOGGING_METHODS = ("debug", "info", "warning", "error", "exception", "critical", "log")
_BUILTIN_METHODS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_OPERATOR_OF = {
    **{f"math.{row.math}": row.name for row in OPERATORS.values() if row.math},
    **{f"numpy.{row.numpy}": row.name for row in OPERATORS.values() if row.numpy},
}
_signature = functools.cache(inspect.signature)


def call(context: Interpreter, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    if function is UNKNOWN:
        return UNKNOWN
    if (unwrapped := _unwrapped(function, args, kwargs)) is not None:
        function, args, kwargs = unwrapped
        return call(context, function, *args, **kwargs)
    if not callable(function):
        raise Raised(TypeError(f"{describe(function)} is not callable"))
    if jax_calls.is_from_jax(function):
        return jax_calls.call(context, function, args, kwargs)
    name = names.name_of(function)
    if any(value is UNKNOWN for value in (*args, *kwargs.values())):
        return _call_after_an_obstacle(context, function, name, args, kwargs)
    if name in ALWAYS:
        return _call_primitive(context, name, args, kwargs)
    if _is_logging(function, args):
        return None
    is_fixed = can_run(context, function, args, [*kwargs.values()])
    if containers.is_method(function, args) and (is_fixed or name not in DEFINITIONS):
        return containers.call_method(context, function, args, kwargs)
    if is_fixed:
        return _call_on_fixed_values(context, function, name, args, kwargs)
    return _call_on_run_time_values(context, function, name, args, kwargs)


def _is_logging(function: Any, args: Sequence[Any]) -> bool:
    """Whether this logs a message, through a logger or through the module's own functions."""
    name = getattr(function, "__name__", "")
    if name not in _LOGGING_METHODS:
        return False
    return function is getattr(logging, name) or (bool(args) and isinstance(args[0], logging.Logger))


def _unwrapped(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Return the call that this one stands for, if the function only wraps another or binds its first arguments."""
    kind = type(function)
    if kind is Method:
        return function.function, (function.receiver, *args), kwargs
    if kind is types.MethodType:
        return function.__func__, (function.__self__, *args), kwargs
    if kind is functools.partial:
        return function.func, (*function.args, *args), function.keywords | kwargs
    if kind is staticmethod:
        return function.__func__, args, kwargs
    if kind is Kernel and function.python:
        return function.python, args, kwargs
    if kind is types.BuiltinMethodType or kind is types.MethodWrapperType:
        receiver = function.__self__
        if receiver is not None and not isinstance(receiver, types.ModuleType | type):
            unbound = _builtin_method(type(receiver), function.__name__)
            return unbound and (unbound, (receiver, *args), kwargs)
    if kind.__module__.startswith("numba.") and hasattr(function, "py_func"):
        return function.py_func, args, kwargs
    return None


def _builtin_method(kind: type, name: str) -> Any:
    """Return the method that a base of the class defines in C. One in Python may hide it, and be calling it."""
    for base in kind.__mro__:
        if isinstance(vars(base).get(name), _BUILTIN_METHODS):
            return vars(base)[name]
    return None


def _call_after_an_obstacle(
    context: Interpreter, function: Any, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Look for more obstacles in a call of which an argument is unknown."""
    body = None if name else inlining.body_of(function)
    if body and not body.source.is_installed:
        return inlining.inline(context, body, args, kwargs)
    module = getattr(function, "__module__", None) or ""
    is_compiled = isinstance(function, np.ufunc) or module.startswith(("numpy.linalg", "numpy.fft"))
    if is_compiled and not name:
        raise _unsupported(context, function)
    return UNKNOWN


def _makes_arithmetic_raise(function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    """Whether the call turns the warnings of NumPy's arithmetic, such as that of an overflow, into exceptions."""
    if function not in (warnings.simplefilter, warnings.filterwarnings):
        return False
    given = inspect.signature(function).bind(*args, **kwargs).arguments
    return given["action"] == "error" and issubclass(RuntimeWarning, given.get("category", Warning))


def _call_on_fixed_values(
    context: Interpreter, function: Any, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Inline a function of the user's, and leave any other to Python unless its result may vary between calls."""
    is_users = _is_users_function(function)
    if is_users or isinstance(function, inlining.Closure):
        body = inlining.body_of(function)
        if body and context.site not in context.decisions.native:
            return inlining.inline(context, body, args, kwargs, is_fixed=is_users)
    if _is_impure(context, function, args):
        cause = f"{names.title(function)} does not give the same result in every call; pass its result as an argument"
        raise SideEffect(cause, context.calls, stands_alone=True)
    if _makes_arithmetic_raise(function, args, kwargs):
        context.fail("a kernel gives no warnings, so they cannot be turned into exceptions")
    has_run_time_text = any(is_run_time_text(each) for each in args)
    if has_run_time_text and function in (len, float, int, complex):
        context.fail(TEXT_IS_ONLY_FOR_MESSAGES)
    with surroundings.watched(context, function, args, kwargs):
        result = natives.run_with_effects(context, function, *args, **kwargs)
    if has_run_time_text and isinstance(result, int | list):
        context.fail(TEXT_IS_ONLY_FOR_MESSAGES)
    if name in _OPERATOR_OF and not kwargs and len(args) == OPERATORS[_OPERATOR_OF[name]].arity:
        numbers.note_meaning(context, result, _OPERATOR_OF[name], args)
    return result


def _is_users_function(function: Any) -> bool:
    return isinstance(function, types.FunctionType) and not source.is_installed(function.__code__.co_filename)


def _is_impure(context: Interpreter, function: Any, args: Sequence[Any]) -> bool:
    """Whether the call reads a clock, or draws from a random generator that the function has not made itself."""
    if args and isinstance(args[0], iterators.RANDOM_GENERATORS) and id(args[0]) not in context.made_natively:
        return True
    if isinstance(getattr(function, "__self__", None), iterators.RANDOM_GENERATORS):
        return True
    return getattr(function, "__module__", None) in _IMPURE_MODULES


def _call_on_run_time_values(
    context: Interpreter, function: Any, name: str | None, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    if name in PRIMITIVES:
        return _call_primitive(context, name, args, kwargs)
    if name in DEFINITIONS:
        result = _call_definition(context, name, args, kwargs)
        if name.startswith("cmath.") and numbers.is_number(result):
            for part in numbers.parts(numbers.as_number(context, result)):
                note_that_python_may_raise(context, part)
        return result
    if isinstance(function, np.ufunc):
        # A generalized ufunc, which has a signature, does not map over elements.
        if function.signature:
            raise _unsupported(context, function)
        _check_arguments(context, names.title(function), ufuncs.call, (function, *args), kwargs)
        return ufuncs.call(context, function, *args, **kwargs)
    if isinstance(function, _BUILTIN_METHODS) and args:
        return _call_builtin_method(context, function, args, kwargs)
    if isinstance(function, types.BuiltinMethodType) and function == itertools.chain.from_iterable:
        return call(context, itertools.chain, *iteration.unpack(context, *args))
    if is_vectorized(function):
        return call_vectorized(context, function, args, kwargs)
    if isinstance(function, type):
        return _call_class(context, function, args, kwargs)
    if body := inlining.body_of(function):
        return inlining.inline(context, body, args, kwargs)
    return _call_without_source(context, function, args, kwargs)


def _call_class(context: Interpreter, kind: type, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    if kind in containers.REARRANGING:
        return containers.rearrange(context, kind, args, kwargs)
    if issubclass(kind, np.number | np.bool_) and len(args) == 1:
        return creation.unwrapped(context, creation.as_array(context, args[0], np.dtype(kind)))
    return classes.instantiate(context, kind, args, kwargs)


def _call_without_source(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call something that has neither an entry in the table nor a text to inline."""
    if classes.is_dataclass_comparison(function, args):
        return classes.compare_dataclasses(context, function, *args)
    if classes.is_dataclass_initializer(function, args):
        return classes.initialize_dataclass(context, function, args, kwargs)
    if classes.is_named_tuple_setter(function, args):
        return classes.run_named_tuple_setter(context, function, args, kwargs)
    if natives.only_moves_values(function):
        return natives.run(function, *args, **kwargs)
    if method := natives.python_method(function, "__call__"):
        return call(context, method, function, *args, **kwargs)
    # NumPy's dispatchers and the caches of `functools` keep the Python function that they wrap.
    if wrapped := getattr(function, "__wrapped__", None):
        return call(context, wrapped, *args, **kwargs)
    return _call_on_fixed_integers(context, function, args, kwargs)


def _call_on_fixed_integers(
    context: Interpreter, function: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Leave the call to Python if only integers stand in the way, and the kernel can be specialized for those."""
    reached = context.heap.reachable([function, args, [*kwargs.values()]])
    counters = {loop.counter for loop in context.loops}
    for value in reached:
        if isinstance(value, RunTime | Scalar):
            size = integers.as_size(context, value) if integers.is_integer(value) else None
            if size is None or not (sizes.is_given(size) or sizes.leaves(size) & counters):
                raise _unsupported(context, function)
    plain = subscripts.fixed_key(context, tuple(args))
    keywords = {key: subscripts.fixed_key(context, value) for key, value in kwargs.items()}
    return natives.run_with_effects(context, function, *plain, **keywords)


def _unsupported(context: Interpreter, function: Any) -> Obstacle:
    if isinstance(function, types.FunctionType):
        cause = f"Python keeps no source for {function.__name__}; define it in a file or a notebook cell"
    elif isinstance(function, np.ufunc):
        cause = f"the lab has no definition of {names.title(function)}"
    else:
        cause = f"{names.title(function)} is compiled code that the lab has no definition of"
    return Obstacle(cause, context.calls, stands_alone=True)


def _check_arguments(
    context: Interpreter, title: str, implementation: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> None:
    try:
        _signature(implementation).bind(context, *args, **kwargs)
    except TypeError as error:
        context.fail(f"{title} is not supported with these arguments ({error})")


def _call_primitive(context: Interpreter, name: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    _check_arguments(context, name.removeprefix("builtins."), PRIMITIVES[name], args, kwargs)
    return PRIMITIVES[name](context, *args, **kwargs)


def _call_definition(context: Interpreter, name: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    body = inlining.body_of(DEFINITIONS[name])
    assert body is not None, name
    try:
        return inlining.inline(context, body, args, kwargs)
    except Obstacle as obstacle:
        is_outermost = not context.stack or not context.frame.source.is_library
        if is_outermost and name not in obstacle.cause:
            obstacle.cause = f"in {name.removeprefix('builtins.')}, {obstacle.cause}"
        raise


def _call_builtin_method(
    context: Interpreter, method: Any, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call a method of an array, a number or a ufunc. An array's is NumPy's function of the same name."""
    receiver, *rest = args
    name = method.__name__
    if isinstance(receiver, np.ufunc):
        return _call_ufunc_method(context, receiver, name, rest, kwargs)
    if method is object.__init__:
        return None
    if isinstance(receiver, str) and name in ("format", "join"):
        return RUN_TIME_TEXT
    if numbers.is_number(receiver) or type_of(receiver) is np.ndarray:
        for entry in (f"numpy.ndarray.{name}", f"numpy.{name}"):
            if entry in PRIMITIVES or entry in DEFINITIONS:
                return _call_on_run_time_values(context, method, entry, args, kwargs)
        if name in ("conjugate", "conj"):
            if isinstance(receiver, Array) and receiver.dtype.kind != "c":
                return receiver
            result = ufuncs.call(context, np.conjugate, receiver)
            is_numpys = issubclass(type_of(receiver), np.ndarray | np.generic)
            return result if is_numpys else numbers.as_python(context, result)
        # NumPy's function may be the very one that has called this method.
        is_called_by_function = any(
            frame.name == name and frame.source.is_installed for frame in context.stack
        )
        if not name.startswith("_") and hasattr(np, name) and not is_called_by_function:
            return call(context, getattr(np, name), *args, **kwargs)
    if name in ("append", "extend", "pop") and isinstance(receiver, StoredList):
        return _call_stored_list_method(context, receiver, name, rest)
    if name == "copy" and type_of(receiver) is list:
        return call(context, list, receiver)
    return _call_on_fixed_integers(context, method, args, kwargs)


def _call_stored_list_method(context: Interpreter, items: StoredList, name: str, args: Sequence[Any]) -> Any:
    if name == "pop":
        return items.pop(*args)
    added = iteration.unpack(context, args[0]) if name == "extend" else args
    for item in added:
        items.append(item)
    return None


def _call_ufunc_method(
    context: Interpreter, ufunc: np.ufunc, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    entry = f"numpy.{ufunc.__name__}.{name}"
    if name in ("reduce", "accumulate"):
        implementation: Any = getattr(reductions, name)
        _check_arguments(context, entry, implementation, (ufunc, *args), kwargs)
        return implementation(context, ufunc, *args, **kwargs)
    if name == "outer" and len(args) == 2:
        left, right = (creation.as_array(context, each) for each in args)
        column = views.reshape(context, left, (*left.shape, *[1] * right.rank))
        return ufuncs.call(context, ufunc, column, right, **kwargs)
    if entry in DEFINITIONS:
        return _call_definition(context, entry, args, kwargs)
    context.fail(f"{entry} is not supported")
