"""Builds what the original would return, and repeats its changes to objects, from a kernel's outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface, Stacked
from poseidon_lab.calls.passing import Arguments, Shape, as_complex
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


def outputs_of(interface: Interface) -> list[Output]:
    """Return the outputs in the result and in the updates, each once."""
    found: list[Any] = []
    map_leaves(
        [interface.result, *(update.value for update in interface.updates)], found.append, is_placeholder
    )
    # The list grows as it is walked, which reaches the rows of rows.
    for leaf in found:
        if isinstance(leaf, Stacked):
            found.extend(leaf.rows)
    return list(dict.fromkeys(leaf for leaf in found if isinstance(leaf, Output)))


def _number_maker(form: Form) -> Callable[[Any], Any]:
    dtype = np.dtype(form.dtype)
    if form.container is Container.PYTHON:
        return _PYTHON_TYPES[dtype.kind]
    if dtype.kind in "iu":
        # By way of 64 bits, a narrow integer wraps round as it does in NumPy.
        if form.container is Container.SCALAR:
            return lambda number: np.int64(number).astype(dtype)
        return lambda number: np.array(number, np.int64).astype(dtype)
    return dtype.type if form.container is Container.SCALAR else lambda number: np.array(number, dtype)


def _as_form(array: Any, form: Form) -> Any:
    if array.dtype != form.dtype:
        if np.dtype(form.dtype).kind in "iu":
            array = array.astype(np.int64, copy=False)
        array = array.astype(form.dtype)
    return array.tolist() if form.container is Container.LIST else array


def _number_reader(output: Output) -> Callable[[Finished], Any]:
    make = _number_maker(output.form)

    def read(call: Finished) -> Any:
        parts = [call.results[position] for position in output.results]
        if call.shape:
            # A number among the results of a pointwise kernel is the same at every point.
            parts = [part.flat[0] for part in parts]
        return make(complex(*parts) if len(parts) == 2 else parts[0])

    return read


def _column_reader(output: Output) -> Callable[[Finished], Any]:
    form = output.form

    def read(call: Finished) -> Any:
        column = call.results[output.results[0]]
        if column.shape != call.shape:
            return _as_form(np.empty(call.shape, form.dtype), form)
        if len(output.results) == 2:
            real = column
            column = np.empty(call.shape, form.dtype)
            column.real = real
            column.imag = call.results[output.results[1]]
        return _as_form(column, form)

    return read


def _buffer_reader(output: Output) -> Callable[[Finished], Any]:
    form = output.form
    is_complex = form.is_complex

    def read(call: Finished) -> Any:
        array = call.arguments[output.buffer]
        if output.extents:
            # The copy lets the rest of the buffer go.
            array = array[tuple(slice(int(call.results[position])) for position in output.extents)].copy()
        return _as_form(as_complex(array) if is_complex else array, form)

    return read


def _reader(output: Output) -> Callable[[Finished], Any]:
    """Return a function that gives the output's value in a call."""
    if output.argument:
        return lambda call: call.match.values[output.argument]
    if output.buffer:
        return _buffer_reader(output)
    return _column_reader(output) if output.form.rank else _number_reader(output)


class ResultBuilder:
    """Finishes the calls of one interface."""

    def __init__(self, interface: Interface) -> None:
        self._result = interface.result
        self._updates = interface.updates
        self._readers = {output: _reader(output) for output in outputs_of(interface)}
        # The commonest results are built without a walk.
        self._only_reader = None
        self._tuple_readers = None
        if self._updates:
            return
        if isinstance(self._result, Output):
            self._only_reader = self._readers[self._result]
        elif self._result is None:
            self._only_reader = lambda _: None
        elif type(self._result) is tuple and all(isinstance(part, Output) for part in self._result):
            has_no_repeats = len(self._result) == len(self._readers)
            self._tuple_readers = list(self._readers.values()) if has_no_repeats else None

    def finish(self, call: Finished, labelled: Callable[[Output, Any], Any] | None = None) -> Any:
        """Apply the updates to the caller's objects, and return the result. `labelled` may wrap each output."""
        if labelled is None:
            if self._only_reader:
                return self._only_reader(call)
            if self._tuple_readers:
                return tuple([read(call) for read in self._tuple_readers])
        # An array that is both returned and kept in an attribute is one object.
        values = {output: read(call) for output, read in self._readers.items()}
        if labelled:
            values = {output: labelled(output, value) for output, value in values.items()}

        def value_of(leaf: Any) -> Any:
            if isinstance(leaf, Output):
                return values[leaf]
            if isinstance(leaf, Stacked):
                return np.array([value_of(row) for row in leaf.rows], leaf.dtype)
            if isinstance(leaf, Held):
                return call.match.holders[leaf.path]
            # The caller may change a constant array, and the next call must not see that.
            return leaf.copy() if isinstance(leaf, np.ndarray) else leaf

        for update in self._updates:
            update.apply(call.match.holders, map_leaves(update.value, value_of, is_placeholder))
        return map_leaves(self._result, value_of, is_placeholder)
