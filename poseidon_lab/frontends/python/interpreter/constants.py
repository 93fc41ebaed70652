"""Literals, and the values that a function takes from outside (see `capture`), as abstract values."""

from dataclasses import replace

import numpy as np

from poseidon_lab.frontends.python import allocation
from poseidon_lab.frontends.python.capture import Builtin, Captured, NamedReal, Opaque
from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.integers import integer_literal
from poseidon_lab.frontends.python.promotion import as_numpy
from poseidon_lab.frontends.python.values import Kind, ListOrigin, ListValue, PyValue, Scalar, bool_scalar
from poseidon_lab.ir.builder import named_constant
from poseidon_lab.ir.expr import Expr
from poseidon_lab.ir.types import F32, F64
from poseidon_lab.ir.values import Const


def lower_constant(context: Context, value: object, name: str) -> PyValue:
    """Return the abstract value for a Python object, or refuse an object that a kernel cannot use.

    An array is emitted as a table. `name` is how the source spells the object.
    """
    if number := _as_number(value):
        return number
    if isinstance(value, np.ndarray):
        array = allocation.constant_array(context, value)
        context.builder.name(array.pointer, name)
        return array
    if isinstance(value, list):
        items = [lower_constant(context, item, name) for item in value]
        return ListValue(items, [ListOrigin(site=None)])
    if isinstance(value, tuple):
        return tuple(lower_constant(context, item, name) for item in value)
    if value is None or isinstance(value, str | dict | Builtin | Captured):
        return value
    reason = value.reason if isinstance(value, Opaque) else f"{type(value).__name__} is not supported"
    context.fail(f"{name} cannot be used in a kernel: {reason}")


def _as_number(value: object) -> Scalar | None:
    """Return the constant for one of Python's or NumPy's numbers, and None for any other object."""
    if isinstance(value, np.bool_ | np.integer) or type(value) is np.float64:
        return _numpy_number(value)
    if isinstance(value, bool):
        return bool_scalar(value)
    if isinstance(value, int):
        return integer_literal(int(value))
    if isinstance(value, np.float32):
        return Scalar(Const(float(value), F32), Kind.SINGLE)
    if isinstance(value, float):
        # NumPy treats only Python's own float as weakly typed, and not a subclass of it.
        kind = Kind.WEAK if type(value) is float else Kind.DOUBLE
        return Scalar(Const(float(value), F64), kind)
    if isinstance(value, NamedReal):
        return _named_real(value)
    return None


def _numpy_number(value: np.generic) -> Scalar:
    """Return the constant for a NumPy scalar. It keeps its dtype, unless it is an integer beyond 64 bits."""
    number = _as_number(value.item())
    assert number is not None
    if number.kind is Kind.WHOLE:
        return number
    return replace(as_numpy(number), dtype=value.dtype.name)


def _named_real(real: NamedReal) -> Scalar:
    """Return a float constant that remembers the real number which it stands for."""
    meaning = Expr(real.name)
    if real.factor != 1:
        meaning = meaning * real.factor
    nearest = named_constant(real.name, F64).value * real.factor
    return Scalar(Const(nearest, F64, meaning), Kind.WEAK)
