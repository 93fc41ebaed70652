"""Writes a function that is called as `jit()` is, for a kernel without a Python original."""

import inspect

from poseidon_lab.calls.printing.literals import dict_text, tuple_text
from poseidon_lab.emit.numba.printer import string_literal
from poseidon_lab.ir.function import Function, Param
from poseidon_lab.ir.naming import unused
from poseidon_lab.packages.calling import Calling
from poseidon_lab.packages.names import PRIVATE_NAMES, Names, python_name
from poseidon_lab.packages.python.literals import literal, numpy_type
from poseidon_lab.packages.python.scope import Scope

_Parameter = inspect.Parameter


def inputs_of(calling: Calling) -> dict[str, Param]:
    """Return the parameters that a caller of `jit()` passes, by their names in Python."""
    inputs: dict[str, Param] = {}
    for param in calling.body.params:
        if not param.made and param.name not in calling.output_shapes:
            inputs[unused(python_name(param.name), {*inputs, *PRIVATE_NAMES})] = param
    return inputs


def parameters_of(calling: Calling) -> list[inspect.Parameter]:
    """Return the inputs as Python's parameters. A default is kept if all the later parameters have one."""
    parameters: list[inspect.Parameter] = []
    has_defaults = True
    for name, param in reversed(inputs_of(calling).items()):
        has_defaults &= param.default is not None
        parameter = _Parameter(name, _Parameter.POSITIONAL_OR_KEYWORD)
        if has_defaults and param.default is not None:
            parameter = parameter.replace(
                default=param.default if param.type.is_float else int(param.default)
            )
        parameters.insert(0, parameter)
    return parameters


def jit_function(names: Names, calling: Calling, function: Function) -> Scope:
    """Return the written function. `function` is the one that the C library runs."""
    inputs = {param.name: name for name, param in inputs_of(calling).items()}
    out = unused("out", inputs.values())
    signature = inspect.Signature(
        [*parameters_of(calling), _Parameter(out, _Parameter.KEYWORD_ONLY, default=None)]
    )
    scope = Scope(names, signature)
    given = [(inputs[param.name], param) for param in function.params if param.name in inputs]
    if len(given) > 1:
        scope.add(f"_batches.require_aligned({', '.join(inputs.values())})")
    for name, param in given:
        scope.add(
            f"{name} = _batches.converted({string_literal(name)}, {name}, {numpy_type(param.type.dtype)}, {param.rank})"
        )
    for name, param in given:
        others = {string_literal(other): other for other, each in given if each.rank and other != name}
        if param.written and others:
            scope.add(f"_support.require_apart({string_literal(name)}, {name}, {dict_text(others)})")
    ranks = ", ".join(f"({name}, {param.rank})" for name, param in given)
    points = scope.assign("points", f"_batches.points_of({ranks})")

    dtypes = [
        numpy_type(type_.dtype) for type_ in (*function.results, *(each.type for each in function.buffers))
    ]
    arrays = ", ".join(inputs.values())
    outputs = scope.assign("outputs", f"_batches.Outputs({out}, [{', '.join(dtypes)}], {points}, [{arrays}])")
    operands = {param.name: f"_batches.spread({name}, {param.rank}, {points})" for name, param in given}
    shapes = {param.name: f"{name}.shape[-{param.rank}:]" for name, param in given}
    integers = {param.name: f"_batches.one_integer({string_literal(name)}, {name})" for name, param in given}
    for position, param in enumerate(function.buffers, len(function.results)):
        if param.name in inputs:
            layout = f"{shapes[param.name]}, {inputs[param.name]}"
        elif param.made:
            layout = tuple_text([scope.extent(extent, shapes, integers) for extent in param.made])
        else:
            layout = f"{literal(calling.output_shapes[param.name])}, has_any_size=True"
        operands[param.name] = scope.assign(
            f"{param.name}_written", f"{outputs}.buffer({position}, {layout})"
        )
        shapes[param.name] = f"{operands[param.name]}.shape[-{param.rank}:]"

    results = [scope.new_name("result") for _ in function.results]
    arguments = ", ".join([points, "()", *(operands[param.name] for param in function.params)])
    scope.unpack(results, f"_binding.run({arguments})")
    scope.add(
        f"return {outputs}.deliver({', '.join([*results, *(operands[each.name] for each in function.buffers)])})"
    )
    return scope
