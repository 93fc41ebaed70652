"""The function under the user's signature that converts the arguments, calls a kernel and builds the result."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.passing import complex_dtype
from poseidon_lab.calls.printing.helpers import HELPERS
from poseidon_lab.calls.printing.literals import numpy_type, tuple_text
from poseidon_lab.calls.printing.returning import Returning
from poseidon_lab.calls.printing.scope import Scope, is_identifier
from poseidon_lab.calls.printing.unpacking import Unpacking, raising
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.frontends.partial.nodes import FUNCTION, Fixed, Variable
from poseidon_lab.frontends.partial.patterns import Pattern
from poseidon_lab.ir import naming
from poseidon_lab.ir.convention import Container, Form, Input, Output
from poseidon_lab.ir.extents import Extent
from poseidon_lab.ir.function import Function, Param

_PYTHON_TYPES = {"f": "float", "i": "int", "u": "int", "b": "bool"}


@dataclass(frozen=True)
class Wrapper:
    """The parts of a printed wrapper. They count on `import numpy as np`."""

    # These are lines that import modules of the standard library.
    imports: list[str]
    # Each is the text of a helper, or of the constants. They must stand before the definition.
    support: list[str]
    definition: str


class WrapperPrinter:
    """Prints one wrapper. A kernel that was made without calls has no interface, and takes its own arguments.

    The wrapper calls `callee` with a value for each of `function.params`, in that parameter's type, and gets nothing,
    one result or a tuple of them. If no parameter is an array, `callee` must work as a ufunc does: it gets arrays and
    numbers that it broadcasts, and gives NumPy's arrays or scalars. Otherwise it gets NumPy's scalars and C-contiguous
    arrays, updates those in place, and gives any kind of number.
    """

    HELPERS: ClassVar[Mapping[str, str]] = HELPERS

    def __init__(
        self,
        function: Function,
        interface: Interface | None,
        name: str,
        callee: str,
        *,
        converts: bool = False,
    ) -> None:
        """`converts` is for a learned interface, whose arguments are converted as the JIT's are."""
        self.function = function
        self.interface = interface or _own_interface(function)
        self.scope = Scope(self.HELPERS, [callee])
        self._name = name
        self._callee = callee
        self._is_from_calls = interface is not None and not converts
        self._params = {param.name: param for param in function.params}
        self._inputs = self.interface.pattern.inputs
        self._outputs = outputs_of(self.interface)
        self.unpacking = Unpacking(self.interface.pattern, self.scope)
        # By parameter, this has the expression that the kernel gets.
        self._arguments: dict[str, str] = {}
        is_elementwise = not any(param.rank for param in function.params)
        self._columns = [one for one in self._inputs if is_elementwise and self._is_column(one)]
        # A number among the results of a map over arrays comes from the numbers alone, so those must stay numbers.
        has_lone_number = any(output.results and not output.form.rank for output in self._outputs)
        self.broadcasts = is_elementwise and not (self._columns and has_lone_number)

    def wrapper(self, docstring: Sequence[str] = ()) -> Wrapper:
        """Print the wrapper. `docstring` has lines of source, with their quotes."""
        body = [*self.unpacking.lines, *self._checks()]
        copies = []
        for one in self._inputs:
            lines, write_back = self._conversion(one)
            body += lines
            copies += write_back
        lines, results = self._work()
        body += lines
        outputs = {output: self._output(output, results) for output in self._outputs}
        body += [
            *copies,
            *Returning(self.interface, self.unpacking, self.scope, outputs, self.array_module).lines(),
        ]

        lines = ['@np.errstate(all="ignore")', f"def {self._name}({', '.join(self.unpacking.parameters)}):"]
        lines += [f"    {line}".rstrip() for line in [*docstring, *body]]
        support = self.scope.helper_definitions()
        if self.scope.constants:
            support.append("\n".join(self.scope.constants))
        return Wrapper(
            [f"import {module}" for module in sorted(self.scope.modules)], support, "\n".join(lines)
        )

    @property
    def array_module(self) -> str:
        """The expression for the module that makes the arrays of a call."""
        return "np"

    def _is_column(self, one: Input) -> bool:
        """Tell whether each element of an input is a point. It may give the results their shape, and not be read."""
        is_read = any(name in self._params for name in one.part_names)
        return bool(one.form.rank) and (is_read or self.interface.is_pointwise)

    def _is_mapped(self, one: Input) -> bool:
        """Tell whether an input may be an array of points."""
        return self.broadcasts or one in self._columns

    def _is_written(self, one: Input) -> bool:
        return one.name in self._params and self._params[one.name].written

    def _checks(self) -> list[str]:
        """Return the lines that refuse arguments whose memory the kernel cannot work on."""
        scope = self.scope
        variables = self.unpacking.inputs
        lines = self.unpacking.require_separate_objects() if self.interface.updates else []
        for one in self._inputs:
            label = self.unpacking.labels[one.name]
            if one.name in self.interface.needs_contiguous and one.form.container is Container.ARRAY:
                is_strided = f"not {variables[one.name]}.flags.c_contiguous"
                lines += raising(is_strided, f"{label} must be C-contiguous", scope)
            if self._is_written(one):
                others = [
                    variables[other.name] for other in self._inputs if other is not one and other.form.rank
                ]
                lines.append(
                    scope.call("_require_writable", scope.literal(label), variables[one.name], *others)
                )
        return lines

    def _casting(self, one: Input, *, is_array: bool) -> str:
        """Return NumPy's name for the conversions that an input may undergo.

        An array program may do something else with another dtype. Without calls, floats are rounded as the JIT does.
        """
        if self._is_written(one) or (is_array and self._is_from_calls):
            return "equiv"
        return "safe" if self._is_from_calls or not one.form.type.is_float else "same_kind"

    def _conversion(self, one: Input) -> tuple[list[str], list[str]]:
        """Return the lines that make the kernel's arguments of an input, and those that copy it back afterwards."""
        scope = self.scope
        given = self.unpacking.inputs[one.name]
        label = self.unpacking.labels[one.name]
        params = [
            self._params[name] for name in dict.fromkeys([one.name, *one.part_names]) if name in self._params
        ]
        if not params and one not in self._columns:
            return [], []
        is_array = any(param.rank for param in params)
        dtype = one.form.dtype if self._is_from_calls else params[0].type.dtype.name
        is_kept = self._is_written(one) or any(output.argument == one.name for output in self._outputs)
        name = scope.variable(f"{given}_array") if is_kept else given
        common = [
            scope.literal(label),
            given,
            numpy_type(dtype),
            f'"{self._casting(one, is_array=is_array)}"',
        ]
        if is_array:
            converted = scope.call("_as_array", *common, f"ndim={one.form.rank}")
        else:
            converted = scope.call("_converted" if self._is_mapped(one) else "_as_number", *common)
        lines = [f"{name} = {converted}"]
        if dtype == "uint64":
            lines += raising(f"({name} >= 2**63).any()", f"{label} must be below 2**63", scope)
        if not one.form.is_complex:
            if params and params[0].type.dtype != dtype:
                lines.append(f"{name} = {name}.astype({numpy_type(params[0].type.dtype)})")
            self._arguments[one.name] = name
        elif is_array:
            self._arguments[one.name] = f"{name}[..., None].view({numpy_type(params[0].type.dtype)})"
        else:
            self._arguments |= dict(zip(one.part_names, [f"{name}.real", f"{name}.imag"]))
        return lines, [scope.call("_write_back", given, name)] if self._is_written(one) else []

    def _allocation(self, param: Param) -> str:
        extents = []
        for extent in param.made:
            text = self._extent(extent)
            is_axis = not isinstance(extent, int) and len(extent) == 2 and extent[1] is not None
            may_be_negative = extent < 0 if isinstance(extent, int) else not is_axis
            extents.append(f"{self.scope.builtin('max')}({text}, 0)" if may_be_negative else text)
        name = self.scope.variable(naming.identifier(param.name))
        self._arguments[param.name] = name
        allocate = f"{self.array_module}.{'zeros' if self.interface.needs_zeros else 'empty'}"
        return f"{name} = {allocate}({tuple_text(extents)}, {numpy_type(param.type.dtype)})"

    def _extent(self, extent: Extent, *, is_nested: bool = False) -> str:
        scope = self.scope
        if isinstance(extent, int):
            return str(extent)
        if len(extent) == 2:
            name, axis = extent
            argument = self._arguments[name]
            return f"{scope.builtin('int')}({argument})" if axis is None else f"{argument}.shape[{axis}]"
        op, left, right = extent
        if op in ("min", "max"):
            return f"{scope.builtin(op)}({self._extent(left)}, {self._extent(right)})"
        if op == "//" and not (isinstance(right, int) and right):
            return scope.call("_quotient", self._extent(left), self._extent(right))
        text = f"{self._extent(left, is_nested=True)} {op} {self._extent(right, is_nested=True)}"
        return f"({text.replace('+ -', '- ')})" if is_nested else text.replace("+ -", "- ")

    def call(self, arguments: Sequence[str]) -> str:
        """Spell the call of the kernel."""
        return f"{self._callee}({', '.join(arguments)})"

    def _work(self) -> tuple[list[str], list[str]]:
        """Return the lines that make the kernel's arrays and call it, and the variables of its results."""
        lines = [self._allocation(param) for param in self.function.params if param.made]
        results = [self.scope.variable(stem) for stem in _result_stems(len(self.function.results))]
        call = self.call([self._arguments[param.name] for param in self.function.params])
        lines.append(f"{', '.join(results)} = {call}" if results else call)
        return lines + self._shaping(results), results

    @property
    def _reads_all_columns(self) -> bool:
        return all(any(name in self._params for name in one.part_names) for one in self._columns)

    def _shaping(self, results: Sequence[str]) -> list[str]:
        """Return the lines that give the results the shape of all the columns, if the kernel does not read some."""
        if not results or self._reads_all_columns:
            return []
        shape = self.scope.variable("shape")
        shapes = [f"np.shape({self.unpacking.inputs[one.name]})" for one in self._columns]
        return [
            f"{shape} = np.broadcast_shapes({results[0]}.shape, {', '.join(shapes)})",
            *(f"{name} = {self.array_module}.full({shape}, {name}, {name}.dtype)[()]" for name in results),
        ]

    def _output(self, output: Output, results: Sequence[str]) -> str:
        """Spell an output in the form that the original gives it."""
        if output.argument:
            return self.unpacking.inputs[output.argument]
        form = output.form
        if output.buffer:
            return _contained(self._made_array(output, results), form, self.scope)
        parts = [results[position] for position in output.results]
        if not self._is_from_calls and np.dtype(form.dtype).kind == "f":
            # The original was seen on Python's floats, which say nothing of a binary32 kernel's arrays.
            form = replace(form, dtype=self.function.results[output.results[0]].dtype.name)
        if not form.rank and not self.broadcasts:
            return self._number(
                form, [f"{part}.ravel()[0].item()" if self._columns else part for part in parts]
            )
        if form.is_complex:
            text = self.scope.call("_as_complex", *parts, numpy_type(form.dtype))
        else:
            text = _cast(parts[0], self.function.results[output.results[0]].dtype, form.dtype)
        if form.container is Container.PYTHON:
            return self.scope.call("_as_python", text)
        return _contained(text, form, self.scope)

    def _made_array(self, output: Output, results: Sequence[str]) -> str:
        text = self._arguments[output.buffer]
        dtype = self._params[output.buffer].type.dtype
        if output.extents:
            stops = [f":{self.scope.builtin('int')}({results[position]})" for position in output.extents]
            text = f"{text}[{', '.join(stops)}].copy()"
        if output.form.is_complex:
            dtype = complex_dtype(dtype)
            text = f"{text}.view({numpy_type(dtype)})[..., 0]"
        return _cast(text, dtype, output.form.dtype)

    def _number(self, form: Form, parts: Sequence[str]) -> str:
        scope = self.scope
        kind = np.dtype(form.dtype).kind
        text = f"{scope.builtin('complex')}({', '.join(parts)})" if form.is_complex else parts[0]
        if form.container is Container.PYTHON:
            return text if form.is_complex else f"{scope.builtin(_PYTHON_TYPES[kind])}({text})"
        if kind in "iu":
            text = _cast(f"np.int64({text})", np.dtype("int64"), form.dtype)
        else:
            text = f"{numpy_type(form.dtype)}({text})"
        return f"np.array({text})" if form.container is Container.ARRAY else text


def _cast(text: str, dtype: np.dtype[np.generic], wanted: str) -> str:
    """Spell the conversion of an array. By way of 64 bits, a narrow integer wraps round as it does in NumPy."""
    if dtype == wanted:
        return text
    if np.dtype(wanted).kind in "iu" and dtype.kind == "f" and wanted != "int64":
        text += ".astype(np.int64)"
    return f"{text}.astype({numpy_type(wanted)})"


def _contained(text: str, form: Form, scope: Scope) -> str:
    if form.has_numpy_items:
        return f"{scope.builtin('list')}({text})"
    return f"{text}.tolist()" if form.container is Container.LIST else text


def _result_stems(count: int) -> Iterable[str]:
    return ["result"] if count == 1 else [f"result_{number}" for number in range(1, count + 1)]


def _own_interface(function: Function) -> Interface:
    """Return the interface of a kernel that takes its parameters, and returns its results and the arrays it makes."""
    given = [param for param in function.params if not param.made]
    parameters: list[inspect.Parameter] = []
    inputs = []
    for position, param in enumerate(given):
        stem = param.name if is_identifier(param.name) else naming.identifier(param.name)
        name = naming.unused(stem, [parameter.name for parameter in parameters])
        # Python allows defaults only on the last parameters.
        is_optional = all(later.default is not None for later in given[position:])
        default = param.default if is_optional else inspect.Parameter.empty
        parameters.append(inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD, default=default))
        inputs.append(Input(param.name, _own_form(param.type.dtype.name, param.rank)))
    nodes = tuple(Variable((parameter.name,), one) for parameter, one in zip(parameters, inputs))
    callee = Fixed((FUNCTION,), None)
    pattern = Pattern(None, inspect.Signature(parameters), callee, nodes, len(nodes), (), tuple(inputs), {})
    outputs = [
        Output(_own_form(type_.dtype.name, 0), results=(position,))
        for position, type_ in enumerate(function.results)
    ]
    for param in function.params:
        if param.made:
            outputs.append(Output(_own_form(param.type.dtype.name, param.rank), buffer=param.name))
    result = outputs[0] if len(outputs) == 1 else tuple(outputs) or None
    return Interface(pattern, result, is_pointwise=False, needs_zeros=True)


def _own_form(dtype: str, rank: int) -> Form:
    return Form(Container.ARRAY if rank else Container.SCALAR, dtype, rank)
