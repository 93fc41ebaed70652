"""Finds the interfaces of a Python kernel that was read without calls.

Such a kernel knows its parameters and its results, but not how the original packs them. So for each new kind of call
the original is run once, on one of the study's points, and its result shows that.
"""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.calls.checking import Checker
from poseidon_lab.calls.drop_in import Runner
from poseidon_lab.calls.failures import is_arithmetic
from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.launching import Version
from poseidon_lab.calls.passing import Passing, Unfit, in_form
from poseidon_lab.calls.running import Outcome, OutOfTime, Tracer
from poseidon_lab.calls.watching import watched_variables
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.leaves import form_of
from poseidon_lab.frontends.partial.nodes import FUNCTION, Fixed, Variable, form_text
from poseidon_lab.frontends.partial.patterns import Match, Pattern, map_leaves
from poseidon_lab.ir.convention import Container, Form, Input, Output
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.instructions import Cast
from poseidon_lab.ir.kernel import Kernel
from poseidon_lab.targets.points import Points

# A column has this length, so that it is not confused with an axis of a small vector or matrix.
_COLUMN_LENGTH = 37
# The original may run this long on one point. That is ample, and ends a loop that never would.
_SECONDS = 10.0
# An integer that stands for a float is at most this large, so that it fits any signed dtype.
_LARGEST_INTEGER = 100
# If the original meets arithmetic errors, it is tried at so many of the study's points, and at as many with floats
# from this range, in which few functions overflow or cancel.
_MOST_TRIES = 16
_HARMLESS = (0.25, 2.0)


class Learner:
    """Finds the runner for a call, and makes one for each new kind of call."""

    def __init__(self, kernel: Kernel, version: Version, points: Points) -> None:
        assert kernel.python
        self._kernel = kernel
        self._original = kernel.python
        self._body = kernel.body
        self._version = version
        self._points = points
        self._signature = inspect.signature(kernel.python, follow_wrapped=False)
        self._takes_arrays = any(param.rank for param in self._body.params)
        # Each pattern has its runner, or the reason why there is none.
        self._known: list[tuple[Pattern, Runner | str]] = []

    def __call__(self, args: Sequence[Any], kwargs: Mapping[str, Any], function: Any) -> tuple[Runner, Match]:
        if self._takes_arrays:
            args = [_as_list(value) for value in args]
            kwargs = {name: _as_list(value) for name, value in kwargs.items()}
        for pattern, runner in self._known:
            match = pattern.match(args, kwargs)
            if isinstance(match, Match):
                if isinstance(runner, str):
                    raise Unfit(runner)
                return runner, match
        pattern = self._pattern(args, kwargs)
        try:
            self._known.append((pattern, Runner(self._version, self._interface(pattern))))
        except Unfit as reason:
            self._known.append((pattern, str(reason)))
        return self(args, kwargs, function)

    def interface_for(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Interface:
        """Return the interface of the calls like this one, without compiling the version. Or raise Unfit."""
        return self._interface(self._pattern(args, kwargs))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickled, (self._kernel, self._original, self._version, self._points)

    def _pattern(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Pattern:
        """Return the pattern of the call, in which each argument is an input. Raise Unfit if one cannot be."""
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            raise Unfit(f"the arguments do not fit the function's signature: {error}") from None
        bound.apply_defaults()
        inputs = []
        for name, value in bound.arguments.items():
            form = Form(Container.PYTHON, "bool") if type(value) is bool else form_of(value)
            if form is None:
                raise Unfit(f"{name} is of type {type(value).__name__}, and neither a number nor an array")
            inputs.append(Input(name, form))
        nodes = tuple(Variable((one.name,), one) for one in inputs)
        callee = Fixed((FUNCTION,), self._original)
        keywords = tuple(bound.kwargs)
        return Pattern(
            self._original, self._signature, callee, nodes, len(bound.args), keywords, tuple(inputs), {}
        )

    def _interface(self, pattern: Pattern) -> Interface:
        """Return the interface for the pattern, once the baseline agrees with the original through it."""
        params = {param.name: param for param in self._body.params}
        is_pointwise = any(one.form.rank and not params[one.name].rank for one in pattern.inputs)
        if is_pointwise and self._body.buffers:
            raise Unfit("the kernel writes an array, and takes a number where the call has an array")
        values, outcome = self._call_that_returns(pattern)
        passing = Passing(self._body, Interface(pattern, None, is_pointwise=False))
        made_shapes = passing.made_shapes(passing.arguments(values))
        result = _Layout(self._body, outcome, passing.shape_of(values), made_shapes).result()
        constants = tuple(watched_variables(self._original, set()))
        interface = Interface(
            pattern, result, is_pointwise=False, constants=constants, python_may_raise=True, needs_zeros=True
        )
        try:
            Checker(self._body, interface).check([values])
        except LabError as difference:
            raise Unfit(f"for such arguments {str(difference).rstrip('.')}") from None
        return interface

    def _call_that_returns(self, pattern: Pattern) -> tuple[dict[str, Any], Outcome]:
        """Return the values and the outcome of a call without an arithmetic error. Raise Unfit if none is found."""
        params = {param.name: param for param in self._body.params}
        tracer = Tracer(_SECONDS)
        reason = ""
        for points in self._tried_points():
            values = {one.name: self._example(one, params[one.name], points) for one in pattern.inputs}
            try:
                outcome = tracer.run(pattern, values)
            except (Exception, OutOfTime) as error:
                reason = (
                    reason or f"the original may not take such arguments ({type(error).__name__}: {error})"
                )
                if isinstance(error, Exception) and is_arithmetic(error):
                    continue
                break
            if not _has_complex_number(outcome.result):
                return values, outcome
        raise Unfit(reason or "the original returns a complex number")

    def _tried_points(self) -> Iterator[Points]:
        """Yield the study's points from ever later rows on, and then some with harmless floats in their place.

        The original may fail at every one of the study's points, and how it packs its results does not depend on them.
        """
        for start in range(min(self._points.count, _MOST_TRIES)):
            yield self._points.take(slice(start, start + _COLUMN_LENGTH))
        rng = np.random.default_rng(0)
        first = self._points.take(slice(1))
        floats = {name: array for name, array in first.arrays.items() if array.dtype.kind == "f"}
        for _ in range(_MOST_TRIES):
            harmless = {
                name: rng.uniform(*_HARMLESS, array.shape).astype(array.dtype)
                for name, array in floats.items()
            }
            yield Points(1, {**first.arrays, **harmless})

    def _example(self, one: Input, param: Param, points: Points) -> Any:
        """Return a value of the input's form from the points. Raise Unfit if the form does not suit."""
        form = one.form
        if not _can_pass(form, param):
            explored = f"{param.type.dtype}" + (f" with {param.rank} axes" if param.rank else "")
            raise Unfit(f"{one.name} is {form_text(form)}, and was explored as {explored}")
        column = points.column(param.name)
        value = column[0]
        if form.rank and not param.rank:
            value = np.resize(column, _COLUMN_LENGTH).reshape(*[1] * (form.rank - 1), -1)
        if param.type.is_float and np.dtype(form.dtype).kind != "f":
            small = np.clip(value, -_LARGEST_INTEGER, _LARGEST_INTEGER)
            # Rounding away from zero keeps a divisor from vanishing.
            value = np.copysign(np.ceil(np.abs(small)), value)
        return in_form(value, form)


def _can_pass(form: Form, param: Param) -> bool:
    """Whether a value of this form means to the original what it means to the kernel as this parameter."""
    if param.rank and form.rank != param.rank:
        return False
    is_integer = np.dtype(form.dtype).kind in "iub"
    if not param.type.is_float:
        return is_integer
    if form.dtype == param.type.dtype:
        return True
    if param.written or form.is_complex:
        return False
    # Python's floats are weak in NumPy's promotion: they take the precision of what they meet.
    is_weak = form.container in (Container.PYTHON, Container.LIST)
    return is_integer or is_weak


def _has_complex_number(result: Any) -> bool:
    if isinstance(result, tuple | list):
        return any(map(_has_complex_number, result))
    return isinstance(result, complex)


def _as_list(value: Any) -> Any:
    return [_as_list(entry) for entry in value] if type(value) is tuple else value


class _Layout:
    """Assigns the kernel's outputs, in order, to the numbers and arrays that the original returned."""

    def __init__(
        self,
        function: Function,
        outcome: Outcome,
        shape: tuple[int, ...],
        made: Mapping[str, tuple[int, ...]],
    ) -> None:
        self._function = function
        self._outcome = outcome
        self._shape = shape
        self._made = dict(made)
        self._positions = list(range(len(function.results)))

    def result(self) -> Any:
        result = map_leaves(self._outcome.result, self._placeholder)
        if self._positions or self._made:
            raise Unfit("the original returns less than the kernel for such arguments")
        return result

    def _placeholder(self, leaf: Any) -> Any:
        if leaf is None:
            return None
        form = form_of(leaf)
        if isinstance(leaf, bool | np.bool_):
            form = Form(Container.PYTHON if type(leaf) is bool else Container.SCALAR, "bool")
        if form is None:
            raise Unfit(f"the original returns a {type(leaf).__name__}")
        for buffer in self._function.buffers:
            if leaf is self._outcome.values.get(buffer.name):
                return Output(form, argument=buffer.name)
        if not form.rank or leaf.shape == self._shape:
            return self._next_result(form)
        name = next(iter(self._made), "")
        if name and self._made[name] == leaf.shape:
            del self._made[name]
            return Output(form, buffer=name)
        return Stacked(tuple(map(self._placeholder, leaf)), form.dtype)

    def _next_result(self, form: Form) -> Output:
        if not self._positions:
            raise Unfit("the original returns more than the kernel for such arguments")
        position = self._positions.pop(0)
        made_by = self._function.definition_of(self._function.returned[position])
        is_whole = isinstance(made_by, Cast) and not made_by.operand.type.is_float
        if np.dtype(form.dtype).kind != "f" and not is_whole:
            # The original may return an integer only at this point, as max(0, x) does.
            form = Form(form.container, self._function.results[position].dtype.name, form.rank)
        return Output(form, results=(position,))


def _unpickled(kernel: Kernel, original: Any, version: Version, points: Points) -> Learner:
    """Give a kernel its Python function back, which it is pickled without."""
    return Learner(replace(kernel, python=original), version, points)
