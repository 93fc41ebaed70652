"""Writes a function that is called as the drop-in is. It takes the steps of `calls.drop_in.Runner.run`."""

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.printing.literals import dict_text, tuple_text
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.ir.convention import Container, Input, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.packages.calling import Calling, is_double
from poseidon_lab.packages.names import Names
from poseidon_lab.packages.python.literals import literal, numpy_type
from poseidon_lab.packages.python.returning import PYTHON_TYPES, Returning, array_in_form, number_in_form
from poseidon_lab.packages.python.scope import Scope
from poseidon_lab.packages.python.unpacking import Unpacking, signature_of


def drop_in_function(names: Names, calling: Calling, function: Function) -> Scope:
    """Return the written function. `function` is the one that the C library runs."""
    assert calling.interface
    return _Writer(names, calling, calling.interface, function).write()


class _Writer:
    def __init__(self, names: Names, calling: Calling, interface: Interface, function: Function) -> None:
        self._calling = calling
        self._interface = interface
        self._function = function
        self._params = {param.name: param for param in function.params if not param.made}
        self._inputs = interface.pattern.inputs
        self._written = [
            one for one in self._inputs if one.name in self._params and self._params[one.name].written
        ]
        self._scope = Scope(names, signature_of(interface.pattern))
        self._unpacking = Unpacking(self._scope, interface.pattern, calling.overwritten)
        self._returning = Returning(self._scope, self._unpacking, interface)
        # These have each input as a number or an array, and the expression for each of the kernel's parameters.
        self._values: dict[str, str] = {}
        self._operands: dict[str, str] = {}
        # These are variables, or empty if the function has no use for them.
        self._shape = ""
        self._labels = ""
        self._results: list[str] = []
        self._as_given: dict[str, str] = {}
        self._output_names = {output: self._scope.new_name("result") for output in outputs_of(interface)}

    def write(self) -> Scope:
        if any(one.name in self._unpacking.stored for one in self._written):
            self._unpacking.refuse_stored()
        self._take_series()
        for one in self._inputs:
            self._values[one.name] = self._converted(one) if self._calling.converts else self._checked(one)
        self._check_memory()
        self._find_shape()
        for one in self._inputs:
            self._operands |= self._operands_of(one)
        self._allocate()
        self._run()
        for one in self._written:
            if (given := self._unpacking.variables[one.name]) != self._values[one.name]:
                self._scope.add(f"_support.write_back({given}, {self._values[one.name]})")
        for output, name in self._output_names.items():
            self._scope.add(f"{name} = {self._labelled(output)}")
        self._returning.finish(self._output_names)
        return self._scope

    def _subject(self, one: Input) -> str:
        """Return the first two arguments of a check: what messages call the input, and its variable."""
        return f"{string_literal(self._unpacking.labels[one.name])}, {self._unpacking.variables[one.name]}"

    def _take_series(self) -> None:
        table = self._calling.series
        if not table:
            return
        scope = self._scope
        labels = self._unpacking.labels
        rules = {}
        for mix, rule in table.items():
            named = {self._output_names[output]: tuple(map(labels.get, rule[output])) for output in rule}
            rules[tuple(map(labels.get, mix))] = named
        inputs = [one.name for one in self._inputs if any(one.name in mix for mix in table)]
        given = dict_text({string_literal(labels[name]): self._unpacking.variables[name] for name in inputs})
        self._labels = scope.new_name("labels")
        # An input that is returned as it came stays the caller's Series.
        returned = {output.argument for output in self._output_names}
        self._as_given = {
            name: scope.assign(f"given_{name}", self._unpacking.variables[name])
            for name in inputs
            if name in returned
        }
        scope.unpack(
            [self._labels, *(self._unpacking.variables[name] for name in inputs)],
            f"_series.unlabelled({scope.constant('series', rules)}, {given}, takes_nan={self._interface.is_pointwise})",
        )

    def _checked(self, one: Input) -> str:
        """Check that an input has the example's form, and return the variable of its number or array."""
        scope = self._scope
        form = one.form
        variable = self._unpacking.variables[one.name]
        arguments = f"{self._subject(one)}, {numpy_type(form.dtype)}, {form.rank}"
        if form.container is Container.LIST:
            return scope.assign(f"{variable}_array", f"_support.list_as_array({arguments})")
        if form.container is Container.ARRAY:
            scope.add(f"_support.require_array({arguments})")
            return variable
        if self._calling.swaps_floats and is_double(form):
            kinds = ["float", "np.float64"]
        elif form.container is Container.PYTHON:
            kinds = [PYTHON_TYPES[np.dtype(form.dtype).kind]]
        else:
            kinds = [f"np.{form.dtype}"]
        scope.add(f"_support.require_number({self._subject(one)}, {', '.join(map(string_literal, kinds))})")
        return variable

    def _converted(self, one: Input) -> str:
        """Convert an input of a kernel that was read without calls, and return the variable of its array."""
        [param] = [param for param in self._calling.body.params if param.name == one.name]
        rank = None if self._takes_only_numbers else param.rank
        arguments = f"{self._subject(one)}, {numpy_type(param.type.dtype)}, {rank}"
        variable = self._unpacking.variables[one.name]
        if param.written:
            return self._scope.assign(f"{variable}_array", f"_support.as_array({arguments}, is_written=True)")
        self._scope.add(f"{variable} = _support.as_array({arguments})")
        return variable

    @property
    def _takes_only_numbers(self) -> bool:
        return not any(param.rank for param in self._function.params)

    def _check_memory(self) -> None:
        scope = self._scope
        unpacking = self._unpacking
        mutable = [
            name for path, name in unpacking.holders.items() if not issubclass(unpacking.kinds[path], tuple)
        ]
        if self._interface.updates and len(mutable) > 1:
            scope.add(f"_support.require_separate({', '.join(mutable)})")
        arrays = [one for one in self._inputs if one.form.container is Container.ARRAY]
        for one in arrays:
            subject = f"{string_literal(unpacking.labels[one.name])}, {self._values[one.name]}"
            if one.name in self._interface.needs_contiguous:
                scope.add(f"_support.require_contiguous({subject})")
            if one in self._written:
                others = self._by_label([other for other in arrays if other is not one])
                scope.add(f"_support.require_writable({subject}, {others})")

    def _by_label(self, inputs: list[Input]) -> str:
        return dict_text(
            {string_literal(self._unpacking.labels[one.name]): self._values[one.name] for one in inputs}
        )

    def _find_shape(self) -> None:
        """Add the variable for the shape of the points, if the kernel maps over arrays."""
        columns = []
        if self._interface.is_pointwise:
            columns = [one for one in self._inputs if one.form.rank]
        elif self._calling.converts and self._takes_only_numbers:
            columns = list(self._inputs)
        if columns:
            self._shape = self._scope.assign("shape", f"_support.common_shape({self._by_label(columns)})")

    def _operands_of(self, one: Input) -> dict[str, str]:
        value = self._values[one.name]
        if not one.form.is_complex:
            return {one.name: value}
        if one.name in self._params and self._params[one.name].rank:
            return {one.name: self._scope.assign(f"{value}_parts", f"_support.as_parts({value})")}
        return dict(zip(one.part_names, (f"{value}.real", f"{value}.imag")))

    def _allocate(self) -> None:
        scope = self._scope
        integers = {name: f"{scope.builtin('int')}({operand})" for name, operand in self._operands.items()}
        zeros = ", zeros=True" if self._interface.needs_zeros else ""
        for param in self._function.params:
            if param.made:
                shapes = {name: f"{operand}.shape" for name, operand in self._operands.items()}
                shape = tuple_text([scope.extent(extent, shapes, integers) for extent in param.made])
                allocation = f"_support.allocate({shape}, {numpy_type(param.type.dtype)}{zeros})"
                self._operands[param.name] = scope.assign("buffer", allocation)

    def _run(self) -> None:
        numbers = [output for output in self._output_names if not output.form.rank]
        positions = [position for output in numbers for position in output.results]
        finite = literal(tuple(positions) if self._interface.python_may_raise else ())
        if self._shape and self._calling.converts and self._interface.python_may_raise:
            finite = f"() if {self._shape} else {finite}"
        operands = [self._operands[param.name] for param in self._function.params]
        if self._shape:
            valid = tuple(self._calling.valid_point.get(param.name) for param in self._function.params)
            operands.insert(0, self._scope.constant("valid point", valid))
        arguments = ", ".join([self._shape or "()", finite, *operands])
        self._results = [self._scope.new_name("value") for _ in self._function.results]
        run = "_support.run_over" if self._shape else "_binding.run"
        self._scope.unpack(self._results, f"{run}({arguments})")

    def _labelled(self, output: Output) -> str:
        if output.argument:
            return self._as_given.get(output.argument) or self._unpacking.variables[output.argument]
        value = self._buffer(output) if output.buffer else self._returned(output)
        if any(output in rule for rule in self._calling.series.values()):
            return f"{self._labels}.put({string_literal(self._output_names[output])}, {value})"
        return value

    def _buffer(self, output: Output) -> str:
        array = self._operands[output.buffer]
        if output.extents:
            array = f"_support.leading_part({array}, {', '.join(self._results[at] for at in output.extents)})"
        if output.form.is_complex:
            array = f"_support.as_complex({array})"
        [param] = [param for param in self._function.params if param.name == output.buffer]
        if param.type is not output.form.type or (not param.type.is_float and output.form.dtype != "int64"):
            array = f"_support.in_dtype({array}, {numpy_type(output.form.dtype)})"
        return array_in_form(self._scope, array, output.form)

    def _returned(self, output: Output) -> str:
        """Return the expression for an output that is among the kernel's results."""
        form = output.form
        parts = [self._results[position] for position in output.results]
        column = f"_support.column({self._shape}, {numpy_type(form.dtype)}, {', '.join(parts)})"
        if form.rank:
            return array_in_form(self._scope, column, form)
        if self._interface.is_pointwise:
            # A number among the results of a pointwise kernel is the same at every point.
            parts = [f"{part}.flat[0]" for part in parts]
        number = number_in_form(self._scope, parts, form)
        if output in self._calling.follow_floats and is_double(form):
            doubles = [self._values[name] for name in self._calling.follow_floats[output]]
            number = f"_support.float_like({parts[0]}, {', '.join(doubles)})"
        if self._shape and self._calling.converts:
            return f"{column} if {self._shape} else {number}"
        return number
