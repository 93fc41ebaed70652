"""Writes the entries of `jit()`: for numbers, for columns of one shape, and for one point of a kernel on arrays."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.ir import cfg
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.nests import LoopNest
from poseidon_lab.ir.values import Operand
from poseidon_lab.targets.cpu.entries import arrays, numbers
from poseidon_lab.targets.cpu.entries.arrays import NativeArray
from poseidon_lab.targets.cpu.entries.running import run_kernel
from poseidon_lab.targets.cpu.entries.writer import EntryWriter, Unsupported, word
from poseidon_lab.targets.cpu.interrupts import Pace
from poseidon_lab.targets.cpu.program import CpuProgram
from poseidon_lab.targets.points import MAX_STEPS, Points, stop_error


class CallKind(NamedTuple):
    """What the calls have in common that one entry serves."""

    positional_count: int
    keywords: tuple[str, ...]
    # For each value, this has its rank if it is an ndarray, and otherwise its type.
    forms: tuple[int | type, ...]
    threads: int


def kind_of(args: Sequence[Any], kwargs: Mapping[str, Any]) -> CallKind:
    values = (*args, *kwargs.values())
    forms = [value.ndim if type(value) is np.ndarray else type(value) for value in values]
    return CallKind(len(args), tuple(kwargs), tuple(forms), int(kwargs.get("threads", 1)))


@dataclass
class KernelEntry:
    """Writes the entry for a kind of call that `CompiledKernel` has served, and so is known to be well formed."""

    program: CpuProgram
    # This gives the program that runs one point in so many threads.
    threaded: Callable[[int], CpuProgram]
    inputs: Sequence[Param]
    output_shapes: Mapping[str, tuple[int, ...]]
    pace: Pace
    kind: CallKind

    def write(self, out: EntryWriter) -> Typed:
        function = self.program.function
        if self.program.may_run_long and _has_loop_on_floats(function):
            # No size tells how long such a loop will run.
            raise Unsupported
        kind = self.kind
        names = [*(param.name for param in self.inputs[: kind.positional_count]), *kind.keywords]
        if not {"out", "threads"}.isdisjoint(param.name for param in self.inputs):
            raise Unsupported
        given = dict(zip(names, zip(out.arguments(kind.positional_count, kind.keywords), kind.forms)))
        destinations = self._destinations(out, *given.pop("out")) if "out" in kind.keywords else []
        arguments = {param.name: _argument(out, param, given) for param in self.inputs}
        column = self._first_column(out, arguments)
        if "threads" in given:
            out.require_equal(numbers.unboxed(out, given["threads"][0], int), word(kind.threads))

        outputs = self._outputs(out, arguments, column, destinations)
        updated = [buffer for buffer in function.buffers if buffer.name in arguments]
        result_count = len(function.results)
        for buffer, output in zip(function.buffers, outputs[result_count:]):
            assert isinstance(output, NativeArray)
            _fill(out, output, arguments.get(buffer.name))
            arguments[buffer.name] = output
        addresses = [each.data if isinstance(each, NativeArray) else each for each in outputs[:result_count]]
        count = column.size if column else None
        program = self.program if column else self.threaded(kind.threads)
        status = run_kernel(out, program, arguments, addresses, count, self.pace, kind.threads)
        if destinations and updated:
            # A miss would run the call again, on arrays that this run may have changed.
            with out.only_if(out.compare("ne", status, word(0))):
                code = out.owned(out.api("ptr", "PyLong_FromLongLong", status))
                passed = [param.name for param in self.inputs if param.name in given]
                out.call_python(
                    partial(_raise_stop, program, passed), code, *(given[name][0] for name in passed)
                )
        out.require_equal(status, word(0))

        returned = []
        for position, output in enumerate(outputs):
            if isinstance(output, NativeArray):
                returned.append(output.reference)
            else:
                returned.append(numbers.numpy_number(out, out.load(function.results[position], output)))
        return returned[0] if len(returned) == 1 else out.new_tuple(returned)

    def _destinations(self, out: EntryWriter, value: Typed, form: int | type) -> list[Typed]:
        """Return the objects in `out=`."""
        function = self.program.function
        count = len(function.results) + len(function.buffers)
        if isinstance(form, int) and count == 1:
            return [value]
        if form is list:
            out.require_type(value, list)
            value = out.owned(out.api("ptr", "PyList_AsTuple", value))
        elif form is not tuple:
            raise Unsupported
        out.require_type(value, tuple)
        return out.tuple_items(value, count)

    def _first_column(
        self, out: EntryWriter, arguments: Mapping[str, Typed | NativeArray]
    ) -> NativeArray | None:
        """Return an array that stands for a scalar parameter, if any does. Miss unless all such have its shape."""
        scalars = [arguments[param.name] for param in self.inputs if not param.rank]
        columns = [argument for argument in scalars if isinstance(argument, NativeArray)]
        if not columns:
            return None
        if self.program.function.buffers or len({len(column.shape) for column in columns}) > 1:
            raise Unsupported
        for column in columns[1:]:
            arrays.require_shape(out, column, columns[0].shape)
        return columns[0]

    def _outputs(
        self,
        out: EntryWriter,
        arguments: Mapping[str, Typed | NativeArray],
        column: NativeArray | None,
        destinations: Sequence[Typed],
    ) -> list[Typed | NativeArray]:
        """Return the results and then the buffers: each an array, or the address of a single number."""
        function = self.program.function
        remaining = list(destinations)

        def array_for(dtype: np.dtype[Any], shape: Sequence[Typed], *, is_free: bool = False) -> NativeArray:
            if not destinations:
                return arrays.new_array(out, shape, dtype)
            array = arrays.checked_array(out, remaining.pop(0), dtype, len(shape), is_written=True)
            if not is_free:
                arrays.require_shape(out, array, shape)
            return array

        outputs: list[Typed | NativeArray] = []
        for type_ in function.results:
            numbers.require_plain(type_)
            if column or destinations:
                outputs.append(array_for(type_.dtype, column.shape if column else []))
            else:
                outputs.append(out.local(type_))
        # A made array takes its shape from the others as they are declared, whatever `out=` has for them.
        shaped = dict(arguments)
        for buffer in function.buffers:
            is_pure_output = buffer.name in self.output_shapes
            if buffer.made and self.output_shapes:
                raise Unsupported
            if buffer.made:
                shape = arrays.made_shape(out, buffer, shaped)
            elif is_pure_output:
                shape = list(map(word, self.output_shapes[buffer.name]))
            else:
                shape = list(_as_array(arguments[buffer.name]).shape)
            shaped[buffer.name] = array_for(buffer.type.dtype, shape, is_free=is_pure_output)
            outputs.append(shaped[buffer.name])
        self._require_apart(out, arguments, outputs if destinations else [])
        return outputs

    def _require_apart(
        self,
        out: EntryWriter,
        arguments: Mapping[str, Typed | NativeArray],
        destinations: Sequence[Typed | NativeArray],
    ) -> None:
        """Miss if an array in `out=`, or an argument that the kernel updates, overlaps any other.

        An updated argument may be its own destination, and is then updated in place.
        """
        buffers = self.program.function.buffers
        own_destinations = zip(reversed(buffers), reversed(destinations))
        in_place = [(arguments.get(buffer.name), destination) for buffer, destination in own_destinations]
        updated = {buffer.name for buffer in self.program.function.buffers}
        # Each array stands with whether it is written.
        marked = [
            (each, name in updated) for name, each in arguments.items() if isinstance(each, NativeArray)
        ]
        marked += [(_as_array(each), True) for each in destinations]
        for (first, is_first_written), (second, is_second_written) in combinations(marked, 2):
            apart = partial(arrays.require_apart, out, first, second)
            if any(first is argument and second is destination for argument, destination in in_place):
                out.either(partial(out.require_equal, first.data, second.data), apart)
            elif is_first_written or is_second_written:
                apart()


def _raise_stop(program: CpuProgram, names: Sequence[str], status: int, *values: Any) -> None:
    """Raise the error for the status with which a call on these arguments has stopped."""
    point = Points(1, {name: np.asarray(value)[np.newaxis] for name, value in zip(names, values)})
    raise stop_error(program.stops, status, point, MAX_STEPS)


def _has_loop_on_floats(function: Function) -> bool:
    """Tell whether floats decide when some loop ends, as they do in an iteration up to a tolerance."""
    pending: list[Operand] = []
    for header in cfg.loops(function):
        for edge in LoopNest(function, header).exits:
            pending += function.block[edge.source].terminator.args
    seen = set()
    while pending:
        operand = pending.pop()
        if operand.type.is_float:
            return True
        if operand not in seen and (instr := function.definition_of(operand)):
            seen.add(operand)
            pending += instr.args
    return False


def _as_array(argument: Typed | NativeArray) -> NativeArray:
    assert isinstance(argument, NativeArray)
    return argument


def _argument(
    out: EntryWriter, param: Param, given: Mapping[str, tuple[Typed, int | type]]
) -> Typed | NativeArray:
    """Check and unbox the value that the call gives a parameter, or else its default."""
    numbers.require_plain(param.type)
    value, form = given.get(param.name) or (out.constant_object(param.default), type(param.default))
    if isinstance(form, type):
        if param.rank:
            raise Unsupported
        return numbers.converted(out, numbers.unboxed(out, value, form), param.type)
    if form == 0 or (param.rank and form != param.rank):
        raise Unsupported
    return arrays.checked_array(out, value, param.type.dtype, form)


def _fill(out: EntryWriter, buffer: NativeArray, argument: Typed | NativeArray | None) -> None:
    """Start a buffer as a copy of its argument, or as zeros where it has none."""
    is_volatile = Typed("i1", "false")
    if argument is None:
        operands = [buffer.data, Typed("i8", "0"), buffer.byte_count, is_volatile]
        out.write(out.call("void", "llvm.memset.p0.i64", operands))
    else:
        operands = [buffer.data, _as_array(argument).data, buffer.byte_count, is_volatile]
        with out.only_if(out.compare("ne", buffer.data, _as_array(argument).data)):
            out.write(out.call("void", "llvm.memcpy.p0.p0.i64", operands))
