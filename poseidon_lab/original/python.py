"""Calls a Python kernel's own function, on copies of the inputs: on whole columns, or point by point.

A column is an array of one argument's values at all the points. `original` is the user's function, and `function`
is its IR. A buffer is an array that the kernel writes. If the kernel also allocates it, the buffer is `made`: it is
then a parameter of the IR, but a return value of the original.
"""

import functools
import inspect
import itertools
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.errors import LabError
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, Array
from poseidon_lab.original.answers import Answers, CannotRun
from poseidon_lab.targets.points import Points

# A column has at least this length, so that it is not confused with an axis of a small vector or matrix.
_SHORTEST_COLUMN = 37
# An argument with one of these annotations is a single number. They are strings under `from __future__`.
_NUMBER_ANNOTATIONS = (float, int, "float", "int")
# A message lists the shapes of at most this many results, to stay readable.
_MOST_SHAPES_SHOWN = 8


class _OutOfTime(BaseException):
    """Ends the user's function. Like an interrupt, it passes `except Exception`."""


class _OtherResults(LabError):
    """The function returns other shapes than the kernel. Unlike an error that it raises, this ends the check."""


class _Answer(NamedTuple):
    """What the original gave at one point. The fields are those of `Answers`."""

    values: Array
    returned_arrays: tuple[str, ...]


def columns_of(original: Callable[..., Any], function: Function, points: Points) -> frozenset[str]:
    """Return the names of the arguments that vary between points, if whole columns could be passed for them.

    There are none if the kernel writes an array, or if one of those arguments is an array or annotated as a number.
    """
    # An argument that all the points share has only one row.
    varying = [param for param in function.params if len(points.arrays[param.name]) > 1]
    if function.buffers or any(param.rank for param in varying):
        return frozenset()
    parameters = inspect.signature(original, follow_wrapped=False).parameters
    if any(parameters[param.name].annotation in _NUMBER_ANNOTATIONS for param in varying):
        return frozenset()
    return frozenset(param.name for param in varying)


def run_on_columns(
    original: Callable[..., Any], function: Function, points: Points, columns: frozenset[str], seconds: float
) -> Answers | None:
    """Call the original once, with an array of all the points for each argument in `columns`.

    Return None if it does not take arrays: if it raises, runs out of time or gives another number of results.
    """
    # If there are few points, they are repeated.
    length = max(points.count, _SHORTEST_COLUMN)
    rows = np.arange(length) % points.count
    arguments = arguments_at(function, points, 0) | {name: points.arrays[name][rows] for name in columns}
    with _time_limit(seconds):
        try:
            results = _result_columns(_caller(original)(arguments), length)
        except Exception:
            return None
        if len(results) == len(function.results):
            values = np.column_stack([np.broadcast_to(result, length) for result in results])
            return Answers(np.arange(points.count), values[: points.count])
    return None


def _result_columns(result: Any, length: int) -> list[Array]:
    """Split what a call on columns returned into scalar results. Each is a column, or one number for all points."""
    columns: list[Array] = []
    for array in _float_arrays(result):
        varies = array.shape[-1:] == (length,)
        columns.extend(array.reshape(-1, length if varies else 1))
    return columns


def run_on_points(
    original: Callable[..., Any], function: Function, points: Points, seconds: float
) -> Answers:
    """Call the original at one point after another until the time is up, and return its answers.

    A point at which it raises is left out. Raise CannotRun if no point is left, and LabError if it returns other
    shapes than the kernel.
    """
    answers: dict[int, _Answer] = {}
    why_none = "it took too long"
    call = _caller(original)
    with _time_limit(seconds):
        for row in range(points.count):
            arguments = arguments_at(function, points, row)
            try:
                answers[row] = _answer_from(call(arguments), arguments, function, points)
            except (CannotRun, _OtherResults):
                raise
            except Exception as error:
                why_none = f"it raised {type(error).__name__}: {error}"
    if not answers:
        raise CannotRun(why_none)
    return Answers(
        rows=np.array(list(answers)),
        values=np.array([answer.values for answer in answers.values()]),
        returned_arrays=answers[min(answers)].returned_arrays,
    )


@contextmanager
def _time_limit(seconds: float) -> Iterator[None]:
    """Abandon the `with` block, without an error, once it has run for `seconds`. NumPy's warnings are off in it.

    A kernel that was misread may loop without end in Python, so a trace function looks at the clock on each line.
    """
    deadline = time.monotonic() + seconds
    outer_tracer = sys.gettrace()

    def check_clock(*_: Any) -> Any:
        if time.monotonic() > deadline:
            raise _OutOfTime
        return check_clock

    try:
        with np.errstate(all="ignore"):
            sys.settrace(check_clock)
            try:
                yield
            finally:
                sys.settrace(outer_tracer)
    except _OutOfTime:
        pass


def arguments_at(function: Function, points: Points, row: int) -> dict[str, Any]:
    """Return one point's arguments as a user would pass them: copies of arrays, and Python's own numbers."""
    arguments = {}
    for param in function.params:
        if param.made:
            continue
        value = points.column(param.name)[row]
        if param.rank:
            arguments[param.name] = value.copy()
        elif param.type is F32:
            # Python has no number of this format.
            arguments[param.name] = value
        else:
            arguments[param.name] = value.item()
    return arguments


def spelled(
    original: Callable[..., Any], arguments: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Return arguments that are given by name as the function takes them, with its positional-only ones first."""
    return _spelled_for(inspect.signature(original, follow_wrapped=False), arguments)


def _spelled_for(
    signature: inspect.Signature, arguments: Mapping[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    bound = signature.bind_partial()
    bound.arguments.update((name, arguments[name]) for name in signature.parameters)
    return bound.args, bound.kwargs


def _caller(original: Callable[..., Any]) -> Callable[[Mapping[str, Any]], Any]:
    """Return a function that calls the original with arguments that are given by name.

    Reading a signature takes longer than most kernels do, so that is done once, at the first call.
    """
    signature = functools.cache(lambda: inspect.signature(original, follow_wrapped=False))

    def call(arguments: Mapping[str, Any]) -> Any:
        args, kwargs = _spelled_for(signature(), arguments)
        return original(*args, **kwargs)

    return call


def flattened(result: Any) -> Iterator[Any]:
    """Yield the numbers and arrays in a result that may nest tuples and lists. A None is left out."""
    if isinstance(result, tuple | list | range | Iterator):
        for item in result:
            yield from flattened(item)
    elif result is not None:
        yield result


def _float_arrays(result: Any) -> Iterator[Array]:
    """Yield each number and array of a nested result as an array of binary64. Raise TypeError if one is complex."""
    for part in flattened(result):
        if np.iscomplexobj(part):
            raise TypeError("the result is complex")
        yield np.asarray(part, np.float64)


def _answer_from(result: Any, arguments: Mapping[str, Any], function: Function, points: Points) -> _Answer:
    """Put what one call returned and wrote into the kernel's order: its return values, and then its buffers."""
    parts = list(flattened(result))
    buffers = {buffer.name: arguments[buffer.name] for buffer in function.buffers if not buffer.made}
    # For each part of the result that is a buffer, this has the buffer's name by the part's position.
    buffer_names = {}
    for position, part in enumerate(parts):
        for name, array in buffers.items():
            if part is array:
                buffer_names[position] = name
    unnamed = [position for position in range(len(parts)) if position not in buffer_names]
    for position, name in locate_made_arrays(parts, unnamed, function, points).items():
        buffer_names[position] = name
        buffers[name] = parts[position]

    outputs = [part for position, part in enumerate(parts) if position not in buffer_names]
    outputs += [buffers[buffer.name] for buffer in function.buffers]
    return _Answer(
        values=np.concatenate([array.ravel() for array in _float_arrays(outputs)]),
        returned_arrays=tuple(buffer_names[position] for position in sorted(buffer_names)),
    )


def locate_made_arrays(
    parts: Sequence[Any], positions: Sequence[int], function: Function, points: Points
) -> dict[int, str]:
    """Find the made buffers among the `parts` at the given positions, and return their names by position.

    A selection of parts fits if it has the made buffers' shapes, and the remaining parts hold exactly as many
    numbers as the kernel returns. An array of constant shape counts among those numbers, element by element. Raise
    CannotRun if several selections fit, and `_OtherResults` if none does.
    """
    made = [buffer.name for buffer in function.buffers if buffer.made]
    made_shapes = [points.arrays[name].shape[1:] for name in made]
    array_positions = [position for position in positions if np.ndim(parts[position])]
    fitting = []
    for chosen in itertools.combinations(array_positions, len(made)):
        shapes = [np.shape(parts[position]) for position in chosen]
        other_numbers = sum(np.size(parts[position]) for position in positions if position not in chosen)
        if shapes == made_shapes and other_numbers == len(function.results):
            fitting.append(chosen)
    if len(fitting) > 1:
        raise CannotRun("the arrays that it returns cannot be told apart")
    if not fitting:
        raise _OtherResults(
            f"{function.name} returns other results than the lab read: {_describe_shapes(parts)}. "
            "If its file was edited, import it again."
        )
    return dict(zip(fitting[0], made))


def _describe_shapes(parts: Sequence[Any]) -> str:
    """Return a text such as "a number, (3,)"."""
    if not parts:
        return "nothing"
    shapes = [np.shape(part) for part in parts[:_MOST_SHAPES_SHOWN]]
    return ", ".join(str(shape) if shape else "a number" for shape in shapes)
