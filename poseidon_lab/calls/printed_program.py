"""A Python callable that was made from printed text, in the guise of a compiled program.

Whatever scores, attacks or confirms a compiled kernel can then do the same to the text that a user will paste.
"""

import functools
import inspect
import time
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.passing import Passing, as_complex, as_parts, in_form
from poseidon_lab.calls.places import values_of_outputs
from poseidon_lab.calls.running import Outcome, Tracer
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.nodes import Structure
from poseidon_lab.ir.convention import Input, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F32, Array
from poseidon_lab.original.python import flattened, locate_made_arrays
from poseidon_lab.targets.points import MAX_STEPS, Points


class PrintedProgram:
    """Runs a callable at points. A point at which it raises gets NaN, and `first_error` describes the first such.

    With an interface it is called as the original is. Otherwise it gets the kernel's arguments in their order, and
    the arrays that the kernel makes too if `takes_made_arrays`. With `on_columns`, one call gets all the points,
    provided that the kernel writes no array and the points share those that it reads.

    `launch` raises OutOfTime once the callable has run for `seconds` in all.
    """

    device = "Python"
    xp: Any = np

    def __init__(
        self,
        printed: Callable[..., Any],
        function: Function,
        interface: Interface | None,
        *,
        on_columns: bool,
        takes_made_arrays: bool,
        seconds: float,
    ) -> None:
        self.function = function
        self.first_error = ""
        self._printed = printed
        self._interface = interface
        self._passing = Passing(function, interface) if interface else None
        self._on_columns = on_columns
        self._takes_made_arrays = takes_made_arrays
        self._keywords = _keyword_only(printed)
        self._tracer = Tracer(seconds)

    def launch(
        self, points: Points, results: Sequence[Array], steps: int = MAX_STEPS, threads: int = 1
    ) -> None:
        if not points.count:
            return
        parts = [slice(row, row + 1) for row in range(points.count)]
        if self._takes_all_at_once(points):
            parts = [slice(points.count)]
        for rows in parts:
            arrays = {name: array[rows] if len(array) > 1 else array for name, array in points.arrays.items()}
            part = Points(rows.stop - (rows.start or 0), arrays)
            part_results = [result[rows] for result in results]
            try:
                self._run(part, part_results)
            except Exception as error:
                self.first_error = self.first_error or f"{type(error).__name__}: {error}"
                for output in [*part_results, *(arrays[buffer.name] for buffer in self.function.buffers)]:
                    output[...] = np.nan if output.dtype.kind == "f" else -1

    def seconds(self, points: Points, results: Sequence[Array]) -> float:
        start = time.perf_counter()
        self.launch(points, results)
        return time.perf_counter() - start

    def to_host(self, array: Any) -> Array:
        return np.asarray(array)

    def _takes_all_at_once(self, points: Points) -> bool:
        if not self._on_columns or self.function.buffers:
            return False
        if self._interface and any(one.form.rank for one in self._interface.pattern.inputs):
            # Only an array can be a column then. A number that differs between points needs a call for each.
            assert self._passing
            numbers = self._passing.number_names
            if not self._interface.is_pointwise or any(len(points.arrays[name]) > 1 for name in numbers):
                return False
        return all(len(points.arrays[param.name]) == 1 for param in self.function.params if param.rank)

    def _run(self, points: Points, results: Sequence[Array]) -> None:
        if self._interface:
            self._run_as_original(self._interface, points, results)
        else:
            self._run_as_kernel(points, results)

    def _run_as_kernel(self, points: Points, results: Sequence[Array]) -> None:
        arguments = {}
        for param in self.function.params:
            if param.made and not self._takes_made_arrays:
                continue
            array = points.arrays[param.name]
            if param.rank or len(array) > 1:
                arguments[param.name] = (array[0] if param.rank else array).copy()
            else:
                # Python has no number of the format binary32.
                arguments[param.name] = array[0] if param.type is F32 else array[0].item()
        args = [value for name, value in arguments.items() if name not in self._keywords]
        kwargs = {name: value for name, value in arguments.items() if name in self._keywords}
        returned = self._tracer.call(self._printed, args, kwargs)

        buffers = {
            each.name: arguments[each.name] for each in self.function.buffers if each.name in arguments
        }
        parts = [part for part in flattened(returned) if not any(part is each for each in buffers.values())]
        if len(buffers) < len(self.function.buffers):
            made = locate_made_arrays(parts, range(len(parts)), self.function, points)
            buffers |= {name: parts[position] for position, name in made.items()}
            parts = [part for position, part in enumerate(parts) if position not in made]
        for name, array in buffers.items():
            points.arrays[name][0] = array
        columns = [column for part in parts for column in _columns(part, points.count)]
        if len(columns) != len(results):
            raise LabError(f"it returns {len(columns)} numbers, and the kernel {len(results)}")
        for result, column in zip(results, columns):
            result[...] = column

    def _run_as_original(self, interface: Interface, points: Points, results: Sequence[Array]) -> None:
        assert self._passing
        pattern = interface.pattern
        values = {one.name: value_of(one, points, pattern.examples) for one in pattern.inputs}
        built = pattern.build(lambda one: values[one.name])
        callee = self._printed
        if isinstance(pattern.callee, Structure):
            callee = _in_place_of(built.function, self._printed)
        outcome = Outcome(built, values, self._tracer.call(callee, built.args, built.kwargs))

        for one in self._passing.written:
            buffer = points.arrays[one.name][0]
            target = as_complex(buffer) if one.form.is_complex else buffer
            target[...] = values[one.name]
        for output, value in values_of_outputs(interface, outcome).items():
            _store(output, np.asarray(value), points, results)


def _keyword_only(printed: Callable[..., Any]) -> set[str]:
    try:
        parameters = inspect.signature(printed).parameters.values()
    except (TypeError, ValueError):
        return set()
    return {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


def _columns(part: Any, count: int) -> list[Array]:
    """Split a returned number or array into scalar results. With several points, the last axis counts those."""
    array = _real(np.asarray(part))
    varies = array.shape[-1:] == (count,)
    return list(array.reshape(-1, count if varies else 1))


def _real(value: Array) -> Array:
    """Return a result that the kernel has as real. NumPy would drop an imaginary part, with only a warning."""
    if value.dtype.kind != "c":
        return value
    if value.imag.any():
        raise LabError("it returns a complex number, and the kernel a real one")
    return value.real


def value_of(one: Input, points: Points, examples: Mapping[str, Any]) -> Any:
    """Return an input's value in the call that serves these points."""
    form = one.form
    if one.name in points.arrays and points.arrays[one.name].ndim > 1:
        array = np.ascontiguousarray(points.arrays[one.name][0])
        return in_form(as_complex(array) if form.is_complex else array, form)
    if not any(name in points.arrays for name in one.part_names):
        if not form.rank and one.name in examples:
            return examples[one.name]
        # The kernel does not read it, but it may give the results their shape.
        return in_form(np.ones([points.count, *[1] * form.rank][: form.rank]), form)
    is_column = any(len(points.arrays.get(name, ())) > 1 for name in one.part_names)
    column = np.zeros(points.count if form.rank or is_column else 1, form.dtype)
    for name, part in zip(one.part_names, (column.real, column.imag)):
        part[...] = points.arrays.get(name, 0)
    if form.rank:
        return in_form(column.reshape(-1, *[1] * (form.rank - 1)), form)
    return column if is_column else in_form(column[0], form)


def _in_place_of(function: Any, printed: Callable[..., Any]) -> Callable[..., Any]:
    """Return the printed function, bound to the object or the arguments that the original is bound to."""
    if isinstance(function, functools.partial):
        return functools.partial(_in_place_of(function.func, printed), *function.args, **function.keywords)
    if isinstance(function, types.MethodType):
        return types.MethodType(printed, function.__self__)
    return printed if inspect.isroutine(function) else types.MethodType(printed, function)


def _store(output: Output, value: Array, points: Points, results: Sequence[Array]) -> None:
    """Put one of a call's results where the kernel would have put it."""
    if output.argument:
        return
    if not output.form.is_complex:
        value = _real(value)
    if output.form.rank and value.ndim != output.form.rank:
        raise LabError(f"a result has {value.ndim} axes, and not {output.form.rank}")
    if not output.buffer:
        for position, part in zip(output.results, (value.real, value.imag)):
            results[position][...] = part.ravel()
        return
    buffer = points.arrays[output.buffer][0]
    for position, extent in zip(output.extents, value.shape):
        results[position][...] = extent
    used = tuple(slice(extent) for extent in value.shape[: len(output.extents)])
    if output.form.is_complex:
        value = as_parts(np.ascontiguousarray(value, output.form.dtype))
    if buffer[used].shape != value.shape:
        raise LabError(f"a result has the shape {value.shape}, and not {buffer[used].shape}")
    buffer[...] = 0
    buffer[used] = value
