"""Runs the original beside the baseline on real calls, and refuses a difference that rounding cannot explain."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from poseidon_lab.calls.failures import (
    Failure,
    TurnedComplex,
    is_arithmetic,
    raised_by_original,
    require_explained,
)
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.large_check import gross_difference
from poseidon_lab.calls.passing import Arguments, Passing, Shape, Unfit, as_complex
from poseidon_lab.calls.places import OtherStructure, values_of_outputs
from poseidon_lab.calls.running import Outcome, OutOfTime, Tracer
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.jax_arrays import is_jax_array
from poseidon_lab.frontends.partial.leaves import is_series
from poseidon_lab.ir.convention import Container, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import Array
from poseidon_lab.original.agreement import disagreement
from poseidon_lab.original.answers import Answers
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, KernelStopped, Points, concatenate, execute

# The original may run this long on all the calls together. A slow one is checked on fewer calls.
_SECONDS = 3.0
# At most this many elements of a pointwise call are compared, evenly spread.
_MOST_POINTS = 4096
# A call with more elements or steps than these is too large for exact values, and gets a coarser check.
_MOST_ELEMENTS = 2**17
_MOST_STEPS = 2**19
# A large call is not checked if the baseline needs more steps than this, which take a few seconds.
_MOST_STEPS_AT_FULL_SIZE = 2**30


class Checker:
    """Compares one kernel with its original."""

    def __init__(self, function: Function, interface: Interface) -> None:
        self._function = function
        self._interface = interface
        self._passing = Passing(function, interface)
        self._program = CpuProgram(function, optimize=False)
        # These are the checked calls at which the original raised, where the baseline meets an infinity or a NaN.
        self.failures: list[Failure] = []

    def check(self, calls: Iterable[Mapping[str, Any]], *, may_raise: bool = False) -> int:
        """Check calls, given as the inputs' values, and return how many there was time for. Or raise a LabError.

        With `may_raise`, a call is skipped if the original raises an exception. Without it, only an arithmetic
        error that the baseline explains is allowed.
        """
        tracer = Tracer(_SECONDS)
        # Calls whose arrays have the same shapes are judged together, since judging takes several compilations.
        groups: dict[tuple[Shape, ...], list[tuple[Points, Array, Array]]] = {}
        checked = 0
        errors: list[tuple[Exception, Mapping[str, Any]]] = []
        for values in calls:
            try:
                outcome = tracer.run(self._interface.pattern, values)
            except OutOfTime:
                break
            except Exception as error:
                if may_raise:
                    continue
                if not is_arithmetic(error):
                    raise raised_by_original(self._function.name, error) from error
                errors.append((error, values))
                continue
            try:
                points, ours, theirs = self._both_results(values, outcome)
            except OutOfTime:
                break
            except TurnedComplex as error:
                if not may_raise:
                    errors.append((error, values))
                continue
            except OtherStructure as other:
                raise self._refusal(str(other), values) from None
            shapes = tuple(array.shape[1:] for array in points.arrays.values())
            checked += 1
            if points.count:
                groups.setdefault(shapes, []).append((points, ours, theirs))
        for group in groups.values():
            if difference := self._difference(*zip(*group)):
                raise self._refusal(difference, values)
        self.failures = list(self._as_failures(errors))
        if self.failures:
            require_explained(
                self._function, self.failures, _MOST_STEPS_AT_FULL_SIZE, are_all_calls=not checked
            )
        return checked + len(self.failures)

    def _as_failures(self, errors: Iterable[tuple[Exception, Mapping[str, Any]]]) -> Iterator[Failure]:
        """Run the baseline on each call at which the original has failed. Raise a LabError if it stops too."""
        for error, values in errors:
            try:
                points, _, _ = self._passed(values)
                _, is_large = self._run_baseline(points)
            except OutOfTime:
                return
            except (Unfit, KernelStopped):
                raise raised_by_original(self._function.name, error) from error
            yield Failure(error, points, is_large)

    def _passed(self, values: Mapping[str, Any]) -> tuple[Points, Arguments, Shape]:
        """Return a call's points, the kernel's arguments and the shape of a pointwise call. Or raise Unfit."""
        shape = self._passing.shape_of(values)
        arguments = self._passing.arguments(values)
        self._passing.add_made_arrays(arguments, np.zeros)
        return self._passing.points(arguments, shape), arguments, shape

    def _difference(
        self, points: Sequence[Points], ours: Sequence[Array], theirs: Sequence[Array]
    ) -> str | None:
        answers = np.vstack(theirs)
        if not answers.size:
            return None
        every_row = Answers(np.arange(len(answers)), answers)
        return disagreement(self._function, concatenate(points), np.vstack(ours), every_row, MAX_STEPS)

    def _refusal(self, difference: str, values: Mapping[str, Any]) -> LabError:
        advice = "If its file was edited, import it again. Otherwise write that part more plainly."
        if any(map(is_series, values.values())):
            advice = (
                "A kernel reads a Series as its array, and pandas may mean something else. Pass .to_numpy()."
            )
        return LabError(
            f"{self._function.name} does not compute what the lab read, and rounding cannot explain it. "
            f"{difference} {advice}"
        )

    def _both_results(self, values: Mapping[str, Any], outcome: Outcome) -> tuple[Points, Array, Array]:
        """Return the call's points, with a row of the baseline's results and one of the original's for each.

        A large call is judged at once, and gives no points.
        """
        try:
            points, arguments, shape = self._passed(values)
            outputs, is_large = self._run_baseline(points)
        except (Unfit, KernelStopped) as stop:
            raise LabError(f"The kernel cannot run a call that {self._function.name} takes: {stop}") from None
        self._require_unwritten(values, outcome)
        found = values_of_outputs(self._interface, outcome)
        if not outputs:
            return points, np.empty((points.count, 0)), np.empty((points.count, 0))
        ours = [output.astype(np.float64, copy=False) for output in outputs]
        theirs = self._in_kernel_layout(found, outcome, [output.copy() for output in ours], arguments, shape)
        rows = np.unique(np.linspace(0, points.count - 1, min(points.count, _MOST_POINTS)).astype(int))
        if is_large:
            if difference := gross_difference(self._function, points, ours, theirs):
                raise OtherStructure(difference)
            rows = rows[:0]
        return points.take(rows), _joined(ours, rows), _joined(theirs, rows)

    def _run_baseline(self, points: Points) -> tuple[list[Array], bool]:
        """Return the baseline's outputs, and whether the call is one large point. Or raise OutOfTime."""
        if not points.count:
            return [], False
        if points.count > 1:
            return execute(self._program, points), False
        try:
            if sum(array.size for array in points.arrays.values()) <= _MOST_ELEMENTS:
                return execute(self._program, points, _MOST_STEPS), False
        except KernelStopped as stop:
            if not stop.ran_too_long:
                raise
        try:
            return execute(self._optimized, points, _MOST_STEPS_AT_FULL_SIZE), True
        except KernelStopped as stop:
            if stop.ran_too_long:
                raise OutOfTime from None
            raise

    @cached_property
    def _optimized(self) -> CpuProgram:
        return CpuProgram(self._function, obeys_steps=True)

    def _require_unwritten(self, values: Mapping[str, Any], outcome: Outcome) -> None:
        """Raise OtherStructure if the original has changed an array that the kernel only reads."""
        for one in self._interface.pattern.inputs:
            if one.form.container not in (Container.ARRAY, Container.LIST) or one in self._passing.written:
                continue
            before, after = values[one.name], outcome.values[one.name]
            # The second test copies both arrays, so it is made only if there may be a NaN.
            if not np.array_equal(before, after) and not np.array_equal(before, after, equal_nan=True):
                raise OtherStructure(f"The original changes {one.name} in place, and the kernel does not.")

    def _in_kernel_layout(
        self,
        found: Mapping[Output, Any],
        outcome: Outcome,
        outputs: list[Array],
        arguments: Arguments,
        shape: Shape,
    ) -> list[Array]:
        """Overwrite a copy of the baseline's outputs with the original's values, and return it."""
        results = outputs[: len(self._function.results)]
        buffers = {}
        for buffer, flat in zip(self._function.buffers, outputs[len(results) :]):
            buffers[buffer.name] = flat.reshape(arguments[buffer.name].shape)
        for one in self._passing.written:
            target = as_complex(buffers[one.name]) if one.form.is_complex else buffers[one.name]
            _assign(target, np.atleast_1d(outcome.values[one.name]), one.name)
        for output, value in found.items():
            if output.argument:
                if output.form.rank and value is not outcome.values[output.argument]:
                    raise OtherStructure(
                        f"The kernel returns {output.argument} itself, and the original does not."
                    )
                continue
            array = _as_array(value, output)
            if output.buffer:
                target = buffers[output.buffer]
                target = as_complex(target) if output.form.is_complex else target
                extents = tuple(slice(int(results[position][0, 0])) for position in output.extents)
                _assign(target[extents], array, "a result")
                continue
            for position, part in zip(output.results, (array.real, array.imag)):
                column = results[position].reshape(shape)
                _assign(column, part if output.form.rank else np.broadcast_to(part, shape), "a result")
        return outputs


def _joined(outputs: Sequence[Array], rows: Array) -> Array:
    return np.hstack([output[rows] for output in outputs])


def _as_array(value: Any, output: Output) -> Array:
    """Return one of the original's results as an array, if it has the output's rank and a dtype that fits."""
    form = output.form
    if form.is_jax and not is_jax_array(value):
        raise OtherStructure(
            f"A result is a {type(value).__name__} in the original. A function that uses JAX is read as if all its "
            "arrays were JAX's, so explore its part in NumPy and its part in JAX separately."
        )
    try:
        array = np.asarray(value)
    except ValueError:
        array = np.empty(0, object)
    if array.dtype.kind == "c" and not form.is_complex:
        raise TurnedComplex
    if form.container is Container.ARRAY and form.rank:
        fits = array.dtype == form.dtype
    else:
        # One branch may return 0 where another returns 0.5, and the kernel's type is then the wider one.
        fits = array.dtype.kind in ("fciub" if form.is_complex else "fiub")
    if not fits or array.ndim != form.rank:
        raise OtherStructure(
            f"A result is a {type(value).__name__} of {array.dtype} with {array.ndim} axes in the original, "
            f"and of {form.dtype} with {form.rank} in the kernel."
        )
    return array


def _assign(target: Array, value: Array, what: str) -> None:
    if target.shape != value.shape:
        raise OtherStructure(f"In the original, {what} has the shape {value.shape}, and not {target.shape}.")
    if np.iscomplexobj(value) and not np.iscomplexobj(target):
        raise TurnedComplex
    target[...] = value
