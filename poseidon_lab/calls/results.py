"""Builds what the original would return, and repeats its changes to objects, from a kernel's outputs."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.passing import Arguments, Shape, as_complex
from poseidon_lab.frontends.partial.jax_arrays import to_jax
from poseidon_lab.frontends.partial.patterns import Held, Match, map_leaves
from poseidon_lab.ir.convention import Container, Form, Output

_PYTHON_TYPES = {"f": float, "c": complex, "i": int, "u": int, "b": bool}


@dataclass(slots=True)
class Finished:
    """A call whose kernel has run."""

    match: Match
    arguments: Arguments
    shape: Shape
    # These are numbers if the shape is (), and otherwise arrays of that shape, or of one point if it has none.
    results: Sequence[Any]


def is_placeholder(value: Any) -> bool:
    return isinstance(value, Output | Stacked | Held)


def leaves_of(template: Any) -> list[Any]:
    """Return the placeholders and the fixed values in a result."""
    found: list[Any] = []
    map_leaves(template, found.append, is_placeholder)
    return found


def outputs_of(interface: Interface) -> list[Output]:
    """Return the outputs in the result and in the updates, each once."""
    pending = deque(leaves_of([interface.result, *(update.value for update in interface.updates)]))
    outputs = []
    while pending:
        leaf = pending.popleft()
        if isinstance(leaf, Stacked):
            pending.extend(leaf.rows)
        elif isinstance(leaf, Output):
            outputs.append(leaf)
    return list(dict.fromkeys(outputs))


def number_maker(form: Form) -> Callable[[Any], Any]:
    dtype = np.dtype(form.dtype)
    if form.container is Container.PYTHON:
        return _PYTHON_TYPES[dtype.kind]
    if dtype.kind in "iu":
        # By way of 64 bits, a narrow integer wraps round as it does in NumPy.
        if form.container is Container.SCALAR:
            return lambda number: np.int64(number).astype(dtype)
        return lambda number: np.array(number, np.int64).astype(dtype)
    if form.container is Container.SCALAR:
        return dtype.type
    return lambda number: np.array(number, dtype)


def array_maker(form: Form) -> Callable[[Any], Any]:
    dtype = np.dtype(form.dtype)
    is_list = form.container is Container.LIST

    def make(array: Any) -> Any:
        if array.dtype != dtype:
            if dtype.kind in "iu":
                array = array.astype(np.int64, copy=False)
            array = array.astype(dtype)
        if form.has_numpy_items:
            return list(array)
        return array.tolist() if is_list else array

    return make


def _number_reader(output: Output) -> Callable[[Finished], Any]:
    make = number_maker(output.form)

    def read(call: Finished) -> Any:
        parts = [call.results[position] for position in output.results]
        if call.shape:
            # A number among the results of a pointwise kernel is the same at every point.
            parts = [part.flat[0] for part in parts]
        return make(complex(*parts) if len(parts) == 2 else parts[0])

    return read


def _column_reader(output: Output) -> Callable[[Finished], Any]:
    form = output.form
    make = array_maker(form)

    def read(call: Finished) -> Any:
        column = call.results[output.results[0]]
        if column.shape != call.shape:
            # The call's arrays are empty, and one point was run in their place.
            return make(np.empty(call.shape, form.dtype))
        if len(output.results) == 2:
            real = column
            column = np.empty(call.shape, form.dtype)
            column.real = real
            column.imag = call.results[output.results[1]]
        return make(column)

    return read


def _buffer_reader(output: Output) -> Callable[[Finished], Any]:
    make = array_maker(output.form)
    is_complex = output.form.is_complex

    def read(call: Finished) -> Any:
        array = call.arguments[output.buffer]
        if output.extents:
            # The copy lets the rest of the buffer go.
            array = array[tuple(slice(int(call.results[position])) for position in output.extents)].copy()
        return make(as_complex(array) if is_complex else array)

    return read


def _reader(output: Output) -> Callable[[Finished], Any]:
    """Return a function that gives the output's value in a call."""
    if output.argument:
        return lambda call: call.match.values[output.argument]
    if output.form.is_jax:
        read = _reader(replace(output, form=replace(output.form, is_jax=False)))
        return lambda call: to_jax(read(call))
    if output.buffer:
        return _buffer_reader(output)
    return _column_reader(output) if output.form.rank else _number_reader(output)


class ResultBuilder:
    """Finishes the calls of one interface."""

    def __init__(self, interface: Interface) -> None:
        self._outputs = outputs_of(interface)
        self._readers = [_reader(output) for output in self._outputs]
        self._make_result = self.maker(interface.result)
        self._updates = [(update, self.maker(update.value)) for update in interface.updates]

    def finish(self, call: Finished, labelled: Callable[[Output, Any], Any] | None = None) -> Any:
        """Apply the updates to the caller's objects, and return the result. `labelled` may wrap each output."""
        # Each output is read once, so an array that is both returned and kept in an attribute is one object.
        values = [read(call) for read in self._readers]
        if labelled:
            values = list(map(labelled, self._outputs, values))
        for update, make in self._updates:
            update.apply(call.match.holders, make(values, call))
        return self._make_result(values, call)

    def maker(self, template: Any) -> Callable[[Sequence[Any], Finished], Any]:
        """Return a function that builds a value like the template, from the outputs' values in a call."""
        if isinstance(template, Output):
            position = self._outputs.index(template)
            return lambda values, _: values[position]
        if isinstance(template, Held):
            return lambda _, call: call.match.holders[template.path]
        if isinstance(template, Stacked):
            make_rows = self.maker(template.rows)
            return lambda values, call: np.array(make_rows(values, call), template.dtype)
        if isinstance(template, np.ndarray):
            # The caller may change a constant array, and the next call must not see that.
            return lambda *_: template.copy()
        if type(template) is tuple:
            makers = [self.maker(entry) for entry in template]
            return lambda values, call: tuple([make(values, call) for make in makers])
        leaves = leaves_of(template)
        if len(leaves) == 1 and leaves[0] is template:
            return lambda *_: template
        leaf_makers = {id(leaf): self.maker(leaf) for leaf in leaves}

        def make_structure(values: Sequence[Any], call: Finished) -> Any:
            return map_leaves(template, lambda leaf: leaf_makers[id(leaf)](values, call), is_placeholder)

        return make_structure
