"""Writes a drop-in's entry from its start to its end."""

from collections.abc import Mapping, Sequence

import numpy as np

from poseidon_lab.calls.entries.matching import Matching, require_unchanged
from poseidon_lab.calls.entries.returning import Returning
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.launching import CpuLauncher, NoMemory
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir.convention import Container, Input
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.stops import Stops
from poseidon_lab.ir.types import F64
from poseidon_lab.targets.cpu.entries import arrays, numbers
from poseidon_lab.targets.cpu.entries.arrays import NativeArray
from poseidon_lab.targets.cpu.entries.running import run_kernel
from poseidon_lab.targets.cpu.entries.writer import EntryWriter, Unsupported, word

_INFINITY = Typed(F64, "0x7FF0000000000000")


def write_entry(
    out: EntryWriter,
    interface: Interface,
    launcher: CpuLauncher,
    must_be_finite: Sequence[int],
    count: int,
    keywords: tuple[str, ...],
) -> Typed:
    """Serve the calls that have `count` positional arguments and these keywords, and return the result.

    A call that misses is run again, so the kernel must not be one that can stop after writing a caller's array.
    """
    if interface.updates:
        raise Unsupported
    function = launcher.program.function
    matching = Matching(out, interface.pattern, count, keywords)
    inputs = _Inputs(out, function, interface, matching.values)
    for constant in interface.constants:
        require_unchanged(out, constant)
    arguments = inputs.arguments
    for param in function.params:
        if param.made:
            shape = arrays.made_shape(out, param, arguments)
            arguments[param.name] = arrays.new_array(
                out, shape, param.type.dtype, is_zeroed=interface.needs_zeros
            )
    column = inputs.column
    results: list[Typed | NativeArray] = []
    for type_ in function.results:
        numbers.require_plain(type_)
        results.append(arrays.new_array(out, column.shape, type_.dtype) if column else out.local(type_))
    addresses = [result.data if isinstance(result, NativeArray) else result for result in results]
    points = column.size if column else None
    status = run_kernel(out, launcher.program, arguments, addresses, points, launcher.pace, launcher.threads)
    if inputs.written:
        _raise_if_out_of_memory(out, status)
    out.require_equal(status, word(0))

    returning = Returning(out, function, matching, arguments, results)
    for position in must_be_finite:
        number = numbers.converted(out, returning.number(position), F64)
        out.require(out.compare("olt", out.intrinsic(F64, "llvm.fabs.f64", number), _INFINITY))
    return returning.result(interface)


def _raise_if_out_of_memory(out: EntryWriter, status: Typed) -> None:
    """Memory may run out after an array has been written, and then the call must not be run again."""
    with out.only_if(out.compare("eq", status, word(Stops.NO_MEMORY))):
        message = out.constant_object("there is not enough memory for an array that the kernel makes.")
        out.api("void", "PyErr_SetObject", out.constant_object(NoMemory), message)
        out.leave_unless(Typed("i1", "false"), "fail")


class _Inputs:
    """The native counterpart of `Passing`. It misses wherever that would copy an array."""

    def __init__(
        self, out: EntryWriter, function: Function, interface: Interface, values: Mapping[str, Typed]
    ) -> None:
        self._out = out
        self._params = {param.name: param for param in function.params if not param.made}
        self._is_pointwise = interface.is_pointwise
        self.arguments: dict[str, Typed | NativeArray] = {}
        # This is the first of the arrays whose elements are points.
        self.column: NativeArray | None = None
        self.written: list[NativeArray] = []
        given_arrays = []
        for one in interface.pattern.inputs:
            if one.form.container in (Container.PYTHON, Container.SCALAR):
                self._add_number(one, values[one.name])
            else:
                given_arrays.append(self._add_array(one, values[one.name], self._params.get(one.name)))
        if self.written and self.column:
            raise Unsupported
        for written in self.written:
            for other in given_arrays:
                if other is not written:
                    arrays.require_apart(out, written, other)

    def _add_number(self, one: Input, value: Typed) -> None:
        out = self._out
        kind = np.dtype(one.form.dtype).type
        if one.form.container is Container.PYTHON:
            kind = type(kind(0).item())
        if one.form.is_complex:
            parts = numbers.complex_parts(out, value, kind)
        else:
            parts = [numbers.unboxed(out, value, kind)]
        for name, part in zip(one.part_names, parts):
            if name in self._params:
                self.arguments[name] = numbers.converted(out, part, self._params[name].type)

    def _add_array(self, one: Input, value: Typed, param: Param | None) -> NativeArray:
        form = one.form
        is_plain = form.container is Container.ARRAY and form.rank and not form.is_jax
        if not is_plain or form.is_complex or form.dtype == "uint64":
            raise Unsupported
        if param and param.type.dtype != form.dtype:
            raise Unsupported
        is_written = bool(param and param.written)
        array = arrays.checked_array(self._out, value, np.dtype(form.dtype), form.rank, is_written=is_written)
        if param:
            self.arguments[param.name] = array
        if is_written:
            self.written.append(array)
        if self._is_pointwise or (param and not param.rank):
            self.column = self.column or array
            if len(self.column.shape) != form.rank:
                raise Unsupported
            arrays.require_shape(self._out, array, self.column.shape)
        return array
