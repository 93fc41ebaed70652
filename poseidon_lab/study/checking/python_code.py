"""Runs the user's own Python function, or a replacement for it, wherever a compiled kernel could be run."""

import functools
import inspect
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from poseidon_lab.calls.drop_in import DropIn
from poseidon_lab.calls.origin import origin_of
from poseidon_lab.calls.passing import Passing
from poseidon_lab.calls.printed_program import PrintedProgram
from poseidon_lab.frontends.partial.nodes import Structure
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.ir.types import Array
from poseidon_lab.original.python import columns_of
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, Points, execute

# The function may run this long in all. The points are limited by their work, so only an endless loop gets there.
MOST_SECONDS = 300.0
# Whether a function takes whole columns is tried on this many points, which is the length of no small vector.
_TRIED_POINTS = 37
# Two ways to call a function mean the same if their results are this near. That allows for binary32 and cancellation.
_SAME_MEANING = 1e-3
# Calls count as whole columns if they have this many points on average.
_POINTS_PER_CALL = 8


class PythonCode(PrintedProgram):
    """Passes many points in one call where it can, and yet finds the very points at which the function raises."""

    def __init__(self, function: Callable[..., Any], kernel: Kernel, *, on_columns: bool) -> None:
        origin = origin_of(kernel)
        interface = origin.needed_interface() if origin else None
        if interface and isinstance(interface.pattern.callee, Structure):
            function = _unbound(function, interface.pattern.function)
        super().__init__(
            function,
            kernel.body,
            interface,
            on_columns=on_columns,
            takes_made_arrays=False,
            seconds=MOST_SECONDS,
        )
        # A call has one value for each of these, however many points it has.
        self._numbers = Passing(kernel.body, interface).number_names if interface and on_columns else []

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not self._on_columns:
            super().launch(points, results)
            return
        for rows in self._rows_by_call(points):
            self._launch_rows(points, rows, results)

    def needs_many_calls(self, points: Points) -> bool:
        """Whether the points take about a call each."""
        return not self._on_columns or len(list(self._rows_by_call(points))) * _POINTS_PER_CALL > points.count

    def _rows_by_call(self, points: Points) -> Iterator[Array]:
        """Yield the rows of the points that have the same numbers, and so can be one call."""
        varying = [points.arrays[name] for name in self._numbers if len(points.arrays[name]) > 1]
        if not varying:
            yield np.arange(points.count)
            return
        order = np.lexsort(varying)
        differs = np.any([column[order][1:] != column[order][:-1] for column in varying], axis=0)
        yield from np.split(order, np.flatnonzero(differs) + 1)

    def _launch_rows(self, points: Points, rows: Array, results: Sequence[Array]) -> None:
        """Make one call of the rows. If it raises, each half is tried alone."""
        if not len(rows):
            return
        # A function that is given columns gets them for a single point too.
        passed = np.resize(rows, max(2, len(rows)))
        part = points.take(passed)
        shared = {name: part.arrays[name][:1] for name in self._numbers}
        outputs = [np.empty(len(passed), result.dtype) for result in results]
        earlier_error = self.first_error
        self.first_error = ""
        super().launch(Points(len(passed), {**part.arrays, **shared}), outputs)
        has_raised = bool(self.first_error)
        self.first_error = earlier_error or self.first_error
        if has_raised and len(rows) > 1:
            for half in np.array_split(rows, 2):
                self._launch_rows(points, half, results)
            return
        for result, output in zip(results, outputs):
            result[passed] = output


def python_code(function: Callable[..., Any], kernel: Kernel, points: Points) -> PythonCode:
    """Return the function as a program for points like these, to be called as the kernel's original is."""
    if origin := origin_of(kernel):
        interface = origin.needed_interface()
        has_columns = bool(Passing(kernel.body, interface).column_names)
        return PythonCode(function, kernel, on_columns=has_columns and not kernel.body.buffers)
    return PythonCode(function, kernel, on_columns=_takes_columns(function, kernel, points))


def _takes_columns(function: Callable[..., Any], kernel: Kernel, points: Points) -> bool:
    """Whether a function without example calls takes whole columns, and means by them what the kernel does."""
    body = kernel.body
    tried = points.take(np.arange(_TRIED_POINTS) % points.count)
    varying = [param for param in body.params if len(tried.arrays[param.name]) > 1]
    if body.buffers or not varying or any(param.rank for param in varying):
        return False
    if function is kernel.python and not columns_of(function, body, tried):
        return False
    baseline = np.hstack(execute(CpuProgram(body, optimize=False), tried))

    def agreeing(*, on_columns: bool) -> int:
        program = PrintedProgram(
            function, body, None, on_columns=on_columns, takes_made_arrays=False, seconds=MOST_SECONDS
        )
        results = np.hstack(execute(program, tried))
        if on_columns and program.first_error:
            return -1
        with np.errstate(all="ignore"):
            return int(np.isclose(results, baseline, rtol=_SAME_MEANING, atol=0, equal_nan=True).sum())

    return agreeing(on_columns=True) >= agreeing(on_columns=False)


def _unbound(function: Any, original: Any) -> Callable[..., Any]:
    """Return a function that takes the object or the stored arguments which the original is bound to.

    Each point has its own copy of those. A function that is bound to nothing is taken to have parameters for them.
    """
    if isinstance(function, DropIn) and isinstance(original, types.MethodType):
        return lambda owner, /, *args, **kwargs: function.__get__(owner)(*args, **kwargs)
    if isinstance(function, DropIn):
        return _without_stored_arguments(function, original)
    if isinstance(function, functools.partial) and isinstance(original, functools.partial):
        return _unbound(function.func, original.func)
    if isinstance(function, types.MethodType) and isinstance(original, types.MethodType):
        return function.__func__
    if type(function) is type(original) and not inspect.isroutine(function):
        return type(function).__call__
    return function


def _without_stored_arguments(drop_in: DropIn, original: Any) -> Callable[..., Any]:
    """Do as `_unbound` does for the drop-in of a partial or of a callable object."""
    if not isinstance(original, functools.partial):
        return lambda owner, /, *args, **kwargs: drop_in.call_as(owner, args, kwargs)

    def call(*args: Any, **kwargs: Any) -> Any:
        count = len(original.args)
        keywords = {name: kwargs.pop(name) for name in original.keywords}
        return drop_in.call_as(
            functools.partial(original.func, *args[:count], **keywords), args[count:], kwargs
        )

    return call
