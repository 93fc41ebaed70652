"""What a call returns, as the kernel's results and as the arrays that it makes."""

from dataclasses import replace
from typing import Any

import numpy as np

from poseidon_lab.frontends.partial import integers, numbers, sizes
from poseidon_lab.frontends.partial.arrays import aliasing, creation, loops, memory
from poseidon_lab.frontends.partial.context import PassContext
from poseidon_lab.frontends.partial.heap import Holder
from poseidon_lab.frontends.partial.interpreter.alternatives import OneOf
from poseidon_lab.frontends.partial.obstacles import NotPointwise
from poseidon_lab.frontends.partial.sizes import Shape
from poseidon_lab.frontends.partial.values import (
    RUN_TIME_TEXT,
    Array,
    Buffer,
    Complex,
    Deferred,
    Number,
    RunTime,
    Stored,
    describe,
    dtype_of,
    is_numpy,
)
from poseidon_lab.frontends.python.integers import MAX_EXACT_INTEGER
from poseidon_lab.frontends.python.logic import check_between
from poseidon_lab.frontends.python.promotion import to_kind
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.convention import Container, Form, Output
from poseidon_lab.ir.function import ComplexResults
from poseidon_lab.ir.naming import unused
from poseidon_lab.ir.values import Operand, Value

# A returned array whose length only the data decide, such as an `arange` of floats, gets room for this many elements.
# More room would cost every call memory, and a longer array is left to the original.
_ROOM_WITHOUT_A_BOUND = 65536


def is_leaf(value: Any) -> bool:
    return isinstance(value, RunTime | Scalar | Holder)


class Outputs:
    """Gives each run-time value that outlives the call its place among the kernel's results."""

    def __init__(self, context: PassContext, arguments: dict[str, Any]) -> None:
        self._context = context
        # The values are kept beside their outputs, so that no other takes their ids.
        self._known: dict[int, tuple[Any, Output]] = {}
        self._arguments = arguments
        self.results: list[Operand] = []
        # These local arrays are returned whole, so each is computed in the parameter that takes its place.
        self.replaced: dict[Value, Operand] = {}

    def convert(self, value: Any) -> Any:
        """Return the `Output` that stands for a run-time value, and any fixed value as it is."""
        context = self._context
        if isinstance(value, Deferred):
            value.on_read()
        if isinstance(value, OneOf):
            value.give_up(context)
        if isinstance(value, str) and RUN_TIME_TEXT in value:
            context.fail("text that is made from a run-time number cannot be returned")
        if context.heap.is_fixed(value) and not isinstance(value, Holder):
            return value
        if id(value) not in self._known:
            output = self._output(value)
            if context.uses_jax and output.form.container in (Container.SCALAR, Container.ARRAY):
                output = replace(output, form=replace(output.form, is_jax=True))
            self._known[id(value)] = value, output
        return self._known[id(value)][1]

    def complex_results(self) -> ComplexResults:
        """Say which results are complex, among the outputs so far and the arguments that are written."""
        outputs = [output for _, output in self._known.values() if output.form.is_complex]
        made = [output.buffer for output in outputs if output.buffer]
        arguments = sorted(self._context.written_arguments)
        written = [name for name in arguments if self._arguments[name].dtype.kind == "c"]
        returned = tuple(output.results[0] for output in outputs if output.results)
        return ComplexResults(returned, (*written, *made))

    def true_extents(self) -> dict[str, tuple[int, ...]]:
        return {output.buffer: output.extents for _, output in self._known.values() if output.extents}

    def _output(self, value: Any) -> Output:
        if isinstance(value, Stored):
            value = value.as_array()
        if isinstance(value, Scalar | Complex):
            container = Container.SCALAR if is_numpy(value) else Container.PYTHON
            return Output(Form(container, dtype_of(value).name), results=self._add(value))
        if not isinstance(value, Array):
            self._context.fail(f"{describe(value)} that depends on run-time numbers cannot be returned")
        form = Form(Container.LIST if value.is_list else Container.ARRAY, value.dtype.name, value.rank)
        if value.is_list and value.buffer.holds_numpy_scalars:
            form = replace(form, has_numpy_items=True)
        if self._context.pointwise:
            return Output(form, results=self._add(self._point_of(value)))
        if not value.rank:
            return Output(form, results=self._add(creation.only_element(self._context, value)))
        name = value.buffer.argument
        if name and self._arguments[name] is value:
            return Output(form, argument=name)
        return self._made(value, form)

    def _point_of(self, array: Array) -> Number:
        pointwise = self._context.pointwise
        assert pointwise
        if array.shape != pointwise.shape:
            raise NotPointwise
        return memory.read(self._context, array, pointwise.point)

    def _add(self, number: Number) -> tuple[int, ...]:
        """Add a result for each part of the number, and return their positions."""
        context = self._context
        positions = []
        for part in numbers.parts(number):
            if part.kind in (Kind.INT, Kind.WHOLE):
                message = "an integer result is too large to be returned exactly"
                check_between(context, part, -MAX_EXACT_INTEGER, MAX_EXACT_INTEGER, message)
            positions.append(len(self.results))
            self.results.append(to_kind(context, part, max(part.kind, Kind.WEAK)).operand)
        return tuple(positions)

    def _made(self, array: Array, form: Form) -> Output:
        """Add a parameter for a returned array, and have the kernel fill it."""
        context = self._context
        capacity = self._capacity(array.shape)
        builder = context.builder
        name = unused("result", {param.name for param in builder.params})
        extents = tuple(map(sizes.as_tree, capacity))
        if form.is_complex:
            extents += (2,)
        param = builder.param(name, form.type, len(extents), written=True)
        builder.params[-1] = replace(param, made=extents)

        buffer = array.buffer
        is_whole = array.locate is None and not array.part and capacity == buffer.shape
        is_local = isinstance(buffer.pointer, Value) and not buffer.argument and buffer.original is None
        # A small array stays local, where its elements become plain values.
        is_replaceable = is_whole and is_local and not loops.is_small(capacity)
        if is_replaceable and buffer.pointer not in self.replaced:
            assert isinstance(buffer.pointer, Value)
            aliasing.check_is_known(context, buffer)
            self.replaced[buffer.pointer] = param.value
        else:
            target = Array(
                Buffer(capacity, np.dtype(form.dtype), param.value), array.shape, lambda index: index
            )
            memory.fill(context, target, lambda index: memory.read(context, array, index))
        if capacity == array.shape:
            return Output(form, buffer=name)
        lengths = [numbers.as_number(context, integers.as_value(context, extent)) for extent in array.shape]
        return Output(form, buffer=name, extents=tuple(self._add(length)[0] for length in lengths))

    def _capacity(self, shape: Shape) -> Shape:
        """Return a shape that is known before the kernel runs, and has room for this one."""
        bounds = [sizes.given_bound(extent) for extent in shape]
        others = sizes.product(bound for bound in bounds if bound is not None)
        if None in bounds:
            if bounds.count(None) > 1 or not isinstance(others, int):
                self._context.fail("the size of a returned array is computed at run time, and has no bound")
            axis = bounds.index(None)
            room = _ROOM_WITHOUT_A_BOUND // max(others, 1)
            message = (
                f"a returned array, whose size has no bound, has over {_ROOM_WITHOUT_A_BOUND:,} elements"
            )
            integers.assume(self._context, shape[axis], "le", room, message)
            bounds[axis] = room
        return tuple(bound for bound in bounds if bound is not None)
