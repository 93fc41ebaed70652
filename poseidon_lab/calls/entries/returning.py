"""Writes the part of an entry that builds what the original would return."""

from collections.abc import Mapping, Sequence
from typing import Any

from poseidon_lab.calls.entries.matching import Matching
from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.results import ResultBuilder, array_maker, leaves_of, number_maker, outputs_of
from poseidon_lab.emit.llvm.writer import Typed
from poseidon_lab.frontends.partial.patterns import Held
from poseidon_lab.ir.convention import Container, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.types import F64
from poseidon_lab.targets.cpu.entries import numbers
from poseidon_lab.targets.cpu.entries.arrays import NativeArray
from poseidon_lab.targets.cpu.entries.writer import EntryWriter, Unsupported


class Returning:
    """The native counterpart of a `ResultBuilder`. It leaves the rarer forms to that one's own functions."""

    def __init__(
        self,
        out: EntryWriter,
        function: Function,
        matching: Matching,
        arguments: Mapping[str, Typed | NativeArray],
        results: Sequence[Typed | NativeArray],
    ) -> None:
        """Each of the `results` is an array, or the address of a single number."""
        self._out = out
        self._function = function
        self._matching = matching
        self._arguments = arguments
        self._results = results

    def number(self, position: int) -> Typed:
        """Return a result that is the same at every point."""
        result = self._results[position]
        address = result.data if isinstance(result, NativeArray) else result
        return self._out.load(self._function.results[position], address)

    def result(self, interface: Interface) -> Typed:
        out = self._out
        values = {output: self._output(output) for output in outputs_of(interface)}

        def build(template: Any) -> Typed:
            if isinstance(template, Output):
                return values[template]
            if isinstance(template, Held):
                return self._matching.holders[template.path]
            if template is None:
                return out.constant_object(None)
            if type(template) is tuple:
                return out.new_tuple([build(entry) for entry in template])
            if type(template) is list and all(isinstance(entry, Output) for entry in template):
                return out.owned(out.api("ptr", "PySequence_List", build(tuple(template))))
            if any(isinstance(leaf, Held) for leaf in leaves_of(template)):
                raise Unsupported
            # Only a `Held` would need the call.
            make = ResultBuilder(interface).maker(template)
            return out.call_python(make, out.new_tuple(list(values.values())), out.constant_object(None))

        return build(interface.result)

    def _output(self, output: Output) -> Typed:
        form = output.form
        if output.argument:
            return self._matching.values[output.argument]
        if form.is_jax or output.extents:
            raise Unsupported
        if output.buffer:
            dtype = next(param.type.dtype for param in self._function.params if param.name == output.buffer)
            array = self._arguments[output.buffer]
        elif form.rank:
            dtype = self._function.results[output.results[0]].dtype
            array = self._results[output.results[0]]
        else:
            return self._number_object(output)
        if form.is_complex or not isinstance(array, NativeArray):
            raise Unsupported
        if form.container is Container.ARRAY and form.dtype == dtype and not form.has_numpy_items:
            return array.reference
        return self._out.call_python(array_maker(form), array.reference)

    def _number_object(self, output: Output) -> Typed:
        out = self._out
        form = output.form
        parts = [self.number(position) for position in output.results]
        if len(parts) == 2:
            wide = [numbers.converted(out, part, F64) for part in parts]
            number = out.owned(out.api("ptr", "PyComplex_FromDoubles", *wide))
            is_finished = form.container is Container.PYTHON and form.is_complex
        elif form.container is Container.SCALAR and form.dtype in ("float32", "float64"):
            return numbers.numpy_number(out, numbers.converted(out, parts[0], form.type))
        else:
            number = numbers.python_number(out, parts[0])
            is_finished = form.container is Container.PYTHON and form.dtype == "float64"
        return number if is_finished else out.call_python(number_maker(form), number)
