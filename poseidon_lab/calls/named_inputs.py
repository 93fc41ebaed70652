"""Makes calls of inputs that were given by name, for a function that can only be read from calls."""

import inspect
from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from poseidon_lab.calls.call import Call
from poseidon_lab.calls.reading import Reading, read_calls
from poseidon_lab.errors import LabError
from poseidon_lab.frontends.partial.leaves import is_series
from poseidon_lab.frontends.partial.signatures import name_of, signature_or_none
from poseidon_lab.inputs.distributions import Distribution, uniform
from poseidon_lab.inputs.tables import from_columns, from_file
from poseidon_lab.ir.function import Param
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Value

# A range becomes a column of this length. A pointwise kernel is drawn as often as the study needs, whatever this is.
_COLUMN_LENGTH = 64
# A study is searched and scored on about this many rows.
_MOST_ROWS = 5120
_VARIADIC = (inspect.Parameter.VAR_POSITIONAL, inspect.Parameter.VAR_KEYWORD)


def read_named(function: Any, inputs: Any, seed: int) -> Reading:
    """Read the function from a dict, a DataFrame or a file of inputs, or raise a LabError.

    Data is first passed as whole columns, and then row by row. Ranges are passed as columns if that makes the kernel
    pointwise or nothing else works, and otherwise as numbers.
    """
    signature = signature_or_none(function)
    if signature is None:
        raise LabError(
            f"{name_of(function)} has no signature that names its arguments. Give inputs as lab.call(...)."
        )
    specs = {name: _spec(name, spec) for name, spec in _by_name(signature, inputs).items()}
    whole = [_call(function, signature, specs)]
    attempts = [whole]
    if any(map(_is_column, specs.values())):
        attempts.append(_rows(function, signature, specs))
    elif any(map(_is_range, specs.values())) and not any(map(_has_shape, specs.values())):
        columns = {
            name: replace(spec, shape=(_COLUMN_LENGTH,)) for name, spec in specs.items() if _is_range(spec)
        }
        return _from_ranges(function, whole, [_call(function, signature, specs | columns)], seed)
    failures = []
    for calls in filter(None, attempts):
        try:
            return read_calls(function, calls, seed)
        except LabError as failure:
            failures.append(failure)
    raise failures[0]


def _from_ranges(function: Any, as_numbers: list[Call], as_columns: list[Call], seed: int) -> Reading:
    """Prefer a pointwise reading on columns, then a reading on numbers, and last any other on columns."""
    try:
        on_columns = read_calls(function, as_columns, seed)
    except LabError:
        return read_calls(function, as_numbers, seed)
    if on_columns.interface.is_pointwise:
        return on_columns
    try:
        return read_calls(function, as_numbers, seed)
    except LabError:
        return on_columns


def parameters_of(signature: inspect.Signature) -> list[Param]:
    """Return the function's parameters in the form in which the readers of tables take them."""
    named = [each for each in signature.parameters.values() if each.kind not in _VARIADIC]
    return [
        Param(each.name, F64, Value(position, F64), default=None if each.default is each.empty else 0.0)
        for position, each in enumerate(named)
    ]


def _by_name(signature: inspect.Signature, inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, str | PathLike):
        return from_file(Path(inputs), parameters_of(signature))
    if hasattr(inputs, "columns"):
        return from_columns(inputs, parameters_of(signature))
    if not isinstance(inputs, Mapping):
        raise LabError("Give the inputs as a call, as in lab.explore(function, lab.call(x, y)).")
    return inputs


def _spec(name: str, spec: Any) -> Any:
    if isinstance(spec, list):
        return np.array(spec)
    if is_series(spec):
        return spec.to_numpy()
    if isinstance(spec, tuple) and len(spec) == 2:
        try:
            return uniform(*spec)
        except LabError as error:
            raise LabError(f"{name}: {error}") from None
    return spec


def _is_range(spec: Any) -> bool:
    return isinstance(spec, Distribution) and not spec.shape


def _has_shape(spec: Any) -> bool:
    return bool(getattr(spec, "shape", ())) or hasattr(spec, "values")


def _is_column(spec: Any) -> bool:
    return isinstance(spec, np.ndarray) and spec.ndim > 0


def _call(function: Any, signature: inspect.Signature, specs: Mapping[str, Any]) -> Call:
    """Return the call that passes each spec as the argument of its name."""
    parameters = signature.parameters
    by_position = [
        name
        for name in specs
        if name in parameters and parameters[name].kind is parameters[name].POSITIONAL_ONLY
    ]
    args = tuple(specs[name] for name in parameters if name in by_position)
    kwargs = {name: spec for name, spec in specs.items() if name not in by_position}
    try:
        signature.bind(*args, **kwargs)
    except TypeError as error:
        raise LabError(f"The inputs do not fit {name_of(function)}{signature}: {error}.") from None
    return Call(args, kwargs)


def _rows(function: Any, signature: inspect.Signature, specs: Mapping[str, Any]) -> list[Call]:
    """Return a call for each of an even sample of the rows, or none if the columns differ in length."""
    columns = {name: spec for name, spec in specs.items() if _is_column(spec)}
    lengths = {len(column) for column in columns.values()}
    if len(lengths) > 1:
        return []
    length = lengths.pop()
    calls = []
    for row in np.linspace(0, length - 1, min(length, _MOST_ROWS)).astype(int):
        cells = {name: column[row] for name, column in columns.items()}
        # A caller passes a Python float far more often than an np.float64.
        numbers = {name: float(cell) for name, cell in cells.items() if isinstance(cell, float)}
        calls.append(_call(function, signature, {**specs, **cells, **numbers}))
    return calls
