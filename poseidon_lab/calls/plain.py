"""An interface as plain data, and back. No class and no function is stored, so reading runs none of a file's code."""

import inspect
from collections.abc import Mapping
from dataclasses import astuple
from typing import Any

import numpy as np

from poseidon_lab.calls.interface import Interface
from poseidon_lab.frontends.partial.nodes import (
    FUNCTION,
    Fixed,
    Node,
    Path,
    Shared,
    Structure,
    Variable,
    path_text,
)
from poseidon_lab.frontends.partial.patterns import Held, Pattern, Update
from poseidon_lab.ir.convention import Container, Form, Input, Output

_CONTAINERS: dict[str, type] = {"tuple": tuple, "list": list, "dict": dict}
_PARAMETER_KINDS: Any = type(inspect.Parameter.KEYWORD_ONLY)


class NotPlain(Exception):
    """Raised with a clause that names a value which is not plain data."""


def write_interface(interface: Interface) -> dict[str, Any]:
    pattern = interface.pattern
    if pattern.function is not None and not isinstance(pattern.callee, Fixed):
        raise NotPlain(f"the function is a {type(pattern.function).__name__} that holds values of its own")
    given = pattern.arguments[: pattern.positional_count + len(pattern.keywords)]
    updates = [
        [_write_value(each.path, "a key"), _write_value(each.value, path_text(each.path)), each.is_removal]
        for each in interface.updates
    ]
    return {
        "parameters": [_write_parameter(parameter) for parameter in pattern.signature.parameters.values()],
        "inputs": [[one.name, astuple(one.form), one.may_be_fixed] for one in pattern.inputs],
        "arguments": [[node.path, _write_node(node)] for node in given],
        "keywords": pattern.keywords,
        "result": _write_value(interface.result, "the result"),
        "updates": updates,
        "is_pointwise": interface.is_pointwise,
        "needs_contiguous": sorted(interface.needs_contiguous),
        "python_may_raise": interface.python_may_raise,
    }


def read_interface(data: Mapping[str, Any]) -> Interface:
    signature = inspect.Signature([_read_parameter(*fields) for fields in data["parameters"]])
    inputs = {
        name: Input(str(name), _read_form(form), bool(fixable)) for name, form, fixable in data["inputs"]
    }
    arguments = [_read_node(node, tuple(path), inputs) for path, node in data["arguments"]]
    keywords = tuple(data["keywords"])
    positional_count = len(arguments) - len(keywords)
    given = [node.path for node in arguments]
    for name, parameter in signature.parameters.items():
        if parameter.default is not parameter.empty and (name,) not in given:
            arguments.append(Fixed((name,), parameter.default))
    callee = Fixed((FUNCTION,), None)
    pattern = Pattern(
        None, signature, callee, tuple(arguments), positional_count, keywords, (*inputs.values(),), {}
    )
    updates = [
        Update(_read_value(path), _read_value(value), bool(gone)) for path, value, gone in data["updates"]
    ]
    return Interface(
        pattern,
        _read_value(data["result"]),
        bool(data["is_pointwise"]),
        tuple(updates),
        needs_contiguous=frozenset(data["needs_contiguous"]),
        python_may_raise=bool(data["python_may_raise"]),
    )


def _write_parameter(parameter: inspect.Parameter) -> list[Any]:
    fields = [parameter.name, int(parameter.kind)]
    if parameter.default is parameter.empty:
        return fields
    try:
        return [*fields, _write_value(parameter.default, parameter.name)]
    except NotPlain:
        # A call that leaves this default alone is served without knowing it.
        return [*fields, ["unknown"]]


def _read_parameter(name: str, kind: int, *default: Any) -> inspect.Parameter:
    value = _read_value(default[0]) if default else inspect.Parameter.empty
    return inspect.Parameter(name, _PARAMETER_KINDS(kind), default=value)


def _read_form(data: Any) -> Form:
    container, dtype, rank, is_jax, has_numpy_items = data
    if np.dtype(dtype).kind not in "fciub":
        raise ValueError(f"a kernel has no value of the dtype {dtype}")
    return Form(Container(container), str(dtype), int(rank), bool(is_jax), bool(has_numpy_items))


def _write_node(node: Node) -> list[Any]:
    where = path_text(node.path)
    if isinstance(node, Variable):
        return ["input", node.input.name]
    if isinstance(node, Shared):
        return ["shared", _write_value(node.first, where)]
    if isinstance(node, Fixed):
        return ["fixed", _write_value(node.value, where)]
    if node.kind not in _CONTAINERS.values():
        raise NotPlain(f"{where} is a {node.kind.__name__}")
    return [
        node.kind.__name__,
        [[_write_value(key, where), _write_node(child)] for key, child in node.children.items()],
    ]


def _read_node(data: Any, path: Path, inputs: Mapping[str, Input]) -> Node:
    tag, content = data
    if tag == "input":
        return Variable(path, inputs[content])
    if tag == "shared":
        return Shared(path, _read_value(content))
    if tag == "fixed":
        return Fixed(path, _read_value(content))
    children = {_read_value(key): child for key, child in content}
    return Structure(
        path,
        _CONTAINERS[tag],
        {key: _read_node(child, (*path, key), inputs) for key, child in children.items()},
    )


def _write_value(value: Any, where: str) -> list[Any]:
    kind = type(value)
    if value is None or kind in (bool, int, str):
        return ["json", value]
    if kind is float or kind is complex:
        return [kind.__name__, repr(value)]
    if (kind is np.ndarray or isinstance(value, np.generic)) and value.dtype.kind in "fciub":
        return ["array" if kind is np.ndarray else "scalar", np.asarray(value)]
    if kind is tuple or kind is list:
        return [kind.__name__, [_write_value(entry, f"a part of {where}") for entry in value]]
    if kind is dict:
        return ["dict", _write_value(list(value.items()), where)]
    if kind is Output:
        return ["output", astuple(value)]
    if kind is Held:
        return ["held", _write_value(value.path, where)]
    raise NotPlain(f"{where} is a {kind.__name__}")


def _read_value(data: Any) -> Any:
    match data:
        case ["unknown"]:
            return object()
        case ["json" | "array", value]:
            return value
        case ["scalar", array]:
            return array[()]
        case ["float", text]:
            return float(text)
        case ["complex", text]:
            return complex(text)
        case ["tuple" | "list" as tag, entries]:
            return _CONTAINERS[tag](map(_read_value, entries))
        case ["dict", items]:
            return dict(_read_value(items))
        case ["output", [form, results, buffer, argument, extents]]:
            return Output(_read_form(form), tuple(results), str(buffer), str(argument), tuple(extents))
        case ["held", path]:
            return Held(_read_value(path))
    raise ValueError("a value of its calls is of no known kind")
