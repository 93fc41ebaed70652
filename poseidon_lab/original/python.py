"""Calls a Python kernel's own function, on copies: on whole columns, or point by point."""

import inspect
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.types import F32, Array
from poseidon_lab.original.answers import Answers, CannotRun
from poseidon_lab.targets.points import Points

# Longer than the axes of small vectors and matrices, with which a column could otherwise be confused.
_SHORTEST_COLUMN = 37


class _OutOfTime(BaseException):
    """Like an interrupt, it passes `except Exception`."""


class _OtherResults(LabError):
    """Unlike an error that the function raises, this does not leave a point out."""


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """A kernel that was misread may loop without end in Python, so each of its lines looks at the clock."""
    deadline, tracer = time.monotonic() + seconds, sys.gettrace()

    def trace(*_: Any) -> Any:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return trace

    try:
        with np.errstate(all="ignore"):
            sys.settrace(trace)
            try:
                yield
            finally:
                sys.settrace(tracer)
    except _OutOfTime:
        pass


def columns_of(original: Callable[..., Any], function: Function, points: Points) -> frozenset[str]:
    """The arguments that could be whole columns. There are none if one is annotated as a Python number."""
    varying = [param for param in function.params if len(points.arrays[param.name]) > 1]
    if function.buffers or any(param.rank for param in varying):
        return frozenset()
    parameters = inspect.signature(original, follow_wrapped=False).parameters
    if any(parameters[param.name].annotation in (float, int, "float", "int") for param in varying):
        return frozenset()
    return frozenset(param.name for param in varying)


def run_on_columns(
    original: Callable[..., Any], function: Function, points: Points, columns: frozenset[str], seconds: float
) -> Answers | None:
    """None if the function does not take them."""
    rows = np.arange(max(points.count, _SHORTEST_COLUMN)) % points.count
    arguments = _arguments_at(function, points, 0) | {name: points.arrays[name][rows] for name in columns}
    results: list[Array] = []
    with _time_limit(seconds):
        try:
            for leaf in _leaves(_call(original, arguments)):
                is_column = leaf.shape[-1:] == rows.shape
                results += list(leaf.reshape(-1, len(rows) if is_column else 1))
        except Exception:
            return None
        if len(results) == len(function.results):
            values = np.column_stack([np.broadcast_to(result, rows.shape) for result in results])
            return Answers(np.arange(points.count), values[: points.count])
    return None


def run_on_points(
    original: Callable[..., Any], function: Function, points: Points, seconds: float
) -> Answers:
    """A point at which Python raises is left out."""
    found: dict[int, tuple[Array, tuple[str, ...]]] = {}
    failure = "it took too long"
    with _time_limit(seconds):
        for row in range(points.count):
            arguments = _arguments_at(function, points, row)
            try:
                found[row] = _outputs(_call(original, arguments), arguments, function, points)
            except (CannotRun, _OtherResults):
                raise
            except Exception as error:
                failure = f"it raised {type(error).__name__}: {error}"
    if not found:
        raise CannotRun(failure)
    values, orders = zip(*found.values())
    return Answers(np.array(list(found)), np.array(values), returned_arrays=orders[0])


def _arguments_at(function: Function, points: Points, row: int) -> dict[str, Any]:
    def argument(param: Param) -> Any:
        value = points.column(param.name)[row]
        if param.rank:
            return value.copy()
        return value if param.type is F32 else value.item()

    return {param.name: argument(param) for param in function.params if not param.made}


def _call(original: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    signature = inspect.signature(original, follow_wrapped=False)
    bound = signature.bind_partial()
    bound.arguments.update((name, arguments[name]) for name in signature.parameters)
    return original(*bound.args, **bound.kwargs)


def _parts(result: Any) -> Iterator[Any]:
    if isinstance(result, tuple | list | range | Iterator):
        for item in result:
            yield from _parts(item)
    elif result is not None:
        yield result


def _leaves(result: Any) -> Iterator[Array]:
    for part in _parts(result):
        if np.iscomplexobj(part):
            raise TypeError("the result is complex")
        yield np.asarray(part, np.float64)


def _outputs(
    result: Any, arguments: Mapping[str, Any], function: Function, points: Points
) -> tuple[Array, tuple[str, ...]]:
    """In the lab's order: return values, then buffers. And the names of the buffers as they were returned."""
    parts = list(_parts(result))
    buffers = {p.name: arguments[p.name] for p in function.buffers if not p.made}
    names = {i: name for i, part in enumerate(parts) for name, array in buffers.items() if part is array}
    others = [i for i in range(len(parts)) if i not in names]
    made = [param for param in function.buffers if param.made]
    for position, param in zip(_made_among(parts, others, made, function, points), made):
        names[position], buffers[param.name] = param.name, parts[position]
    returned = [part for position, part in enumerate(parts) if position not in names]
    leaves = _leaves([*returned, *(buffers[param.name] for param in function.buffers)])
    return np.concatenate([leaf.ravel() for leaf in leaves]), tuple(names[i] for i in sorted(names))


def _made_among(
    parts: Sequence[Any], positions: Sequence[int], made: Sequence[Param], function: Function, points: Points
) -> tuple[int, ...]:
    """Where the arrays of a run-time shape are. An array of a constant shape gives return values."""
    shapes = [points.arrays[param.name].shape[1:] for param in made]
    fitting = []
    for chosen in itertools.combinations([i for i in positions if np.ndim(parts[i])], len(made)):
        rest = sum(np.size(parts[i]) for i in positions if i not in chosen)
        if [np.shape(parts[i]) for i in chosen] == shapes and rest == len(function.results):
            fitting.append(chosen)
    if len(fitting) > 1:
        raise CannotRun("the arrays that it returns cannot be told apart")
    if not fitting:
        shown = ", ".join(str(np.shape(part) or "a number") for part in parts[:8]) or "nothing"
        raise _OtherResults(
            f"{function.name} returns other results than the lab read: {shown}. "
            "If its file was edited, import it again."
        )
    return fitting[0]
