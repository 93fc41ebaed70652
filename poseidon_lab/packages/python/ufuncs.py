"""Finds the ufunc of an elementwise kernel, and whether it can be the package's function itself."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.calls.results import outputs_of
from poseidon_lab.frontends.partial.nodes import Fixed, Variable
from poseidon_lab.ir.convention import Container, Input, Output
from poseidon_lab.ir.function import Function
from poseidon_lab.ir.naming import unused
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.names import PRIVATE_NAMES, python_name
from poseidon_lab.packages.other_arrays import depends_on_rank
from poseidon_lab.packages.python.jit_function import parameters_of
from poseidon_lab.packages.python.literals import is_plain

# NumPy 1 allows a ufunc so many inputs and outputs together.
_MOST_ARGUMENTS = 32
# NumPy's casts from and to these dtypes give what the drop-in's do. Narrower integers must wrap round instead.
_OUTPUT_DTYPES = ("bool", "int64", "float32", "float64", "complex64", "complex128")
_Parameter = inspect.Parameter


@dataclass(frozen=True)
class Place:
    """Where one of the kernel's parameters or results is among a ufunc's arguments."""

    argument: int
    is_imaginary: bool = False


@dataclass(frozen=True, eq=False)
class Ufunc:
    # This has a parameter for each input, in order.
    signature: inspect.Signature
    # These are the inputs' dtypes, and then the outputs'.
    dtypes: Sequence[str]
    # This has an entry for each of the kernel's parameters, and then for each result.
    places: Sequence[Place]
    is_the_function: bool

    @property
    def input_count(self) -> int:
        return len(self.signature.parameters)


def ufunc_for(calling: Calling, function: Function) -> Ufunc | None:
    """Return the kernel's ufunc, or None if it has none. `function` is the one that the C library runs."""
    if any(param.rank for param in function.params) or not function.results:
        return None
    if calling.interface:
        ufunc = _of_interface(calling, calling.interface, function)
    else:
        dtypes = [param.type.dtype.name for param in function.params]
        dtypes += [type_.dtype.name for type_ in function.results]
        places = [Place(argument) for argument in range(len(dtypes))]
        ufunc = Ufunc(inspect.Signature(parameters_of(calling)), dtypes, places, is_the_function=True)
    return ufunc if ufunc and ufunc.input_count and len(ufunc.dtypes) <= _MOST_ARGUMENTS else None


def _of_interface(calling: Calling, interface: Interface, function: Function) -> Ufunc | None:
    pattern = interface.pattern
    outputs = outputs_of(interface)
    positions = [position for output in outputs for position in output.results]
    if sorted(positions) != list(range(len(function.results))):
        return None
    if any(output.form.dtype not in _OUTPUT_DTYPES or not output.results for output in outputs):
        return None
    if any(one.form.dtype == "uint64" for one in pattern.inputs):
        return None

    is_the_function = (
        _takes_only_inputs(interface)
        and _returns_only_outputs(interface)
        and not depends_on_rank(calling.body, interface)
    )
    if is_the_function:
        by_parameter = {node.path[0]: node.input for node in pattern.arguments if isinstance(node, Variable)}
        inputs = [by_parameter[name] for name in pattern.signature.parameters]
        signature = pattern.signature
    else:
        read = {param.name for param in function.params}
        inputs = [one for one in pattern.inputs if read.intersection(one.part_names)]
        signature = _signature_of(inputs)

    dtypes = [one.form.dtype for one in inputs] + [output.form.dtype for output in outputs]
    if calling.converts:
        dtypes = _kernel_dtypes(function, inputs, outputs)
    params = _places([one.part_names for one in inputs], 0)
    results = _places([output.results for output in outputs], len(inputs))
    places = [params[param.name] for param in function.params] + [results[at] for at in sorted(positions)]
    return Ufunc(signature, dtypes, places, is_the_function)


def _places(parts: Sequence[Sequence[str | int]], first: int) -> Mapping[str | int, Place]:
    """Return the place of each part, given the parts of each argument from the `first` on."""
    return {
        part: Place(argument, is_imaginary=index == 1)
        for argument, own_parts in enumerate(parts, first)
        for index, part in enumerate(own_parts)
    }


def _kernel_dtypes(function: Function, inputs: Sequence[Input], outputs: Sequence[Output]) -> list[str]:
    """Return the dtypes for a kernel that was read without calls, whose floats are not Python's if it is narrower."""
    types = {param.name: param.type for param in function.params}
    dtypes = [types[one.name].dtype.name for one in inputs]
    for output in outputs:
        is_float = np.dtype(output.form.dtype).kind == "f"
        dtypes.append(function.results[output.results[0]].dtype.name if is_float else output.form.dtype)
    return dtypes


def _signature_of(inputs: Sequence[Input]) -> inspect.Signature:
    names: list[str] = []
    for one in inputs:
        names.append(unused(python_name(one.name), {*names, *PRIVATE_NAMES}))
    return inspect.Signature([_Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD) for name in names])


def _takes_only_inputs(interface: Interface) -> bool:
    """Whether each parameter of the original is an input of its own, and it holds none itself."""
    pattern = interface.pattern
    parameters = pattern.signature.parameters
    paths = {node.path for node in pattern.arguments if isinstance(node, Variable)}
    return (
        isinstance(pattern.callee, Fixed)
        and paths == {(name,) for name in parameters}
        and len(pattern.inputs) == len(pattern.arguments) == len(parameters)
        and all(one.default is one.empty or is_plain(one.default) for one in parameters.values())
    )


def _returns_only_outputs(interface: Interface) -> bool:
    """Whether the original returns what a ufunc does: one value at each point, or a tuple of several."""
    result = interface.result
    returned = list(result) if type(result) is tuple and len(result) > 1 else [result]
    if not all(isinstance(each, Output) for each in returned) or returned != outputs_of(interface):
        return False
    forms = [output.form for output in returned]
    return all(
        form.container is not Container.LIST and bool(form.rank) == interface.is_pointwise for form in forms
    )
