"""Type promotion: the kind in which Python and NumPy combine numbers, and conversion to it.

The rules are those of NumPy 2 (NEP 50, "Promotion rules for Python scalars"): a Python number yields to the dtype
of a NumPy operand.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.signed_zeros import may_be_negative_zero
from poseidon_lab.frontends.python.values import ArrayRef, Kind, PyValue, Scalar, describe
from poseidon_lab.ir.types import F64
from poseidon_lab.ir.values import Const, Operand

# These stand, in `np.result_type`, for a number that has no dtype of its own.
_PROMOTION_EXAMPLES: dict[Kind, float | str] = {
    Kind.BOOL: True,
    Kind.INT: 0,
    Kind.WHOLE: 0,
    Kind.WEAK: 0.0,
    Kind.SINGLE: "float32",
    Kind.DOUBLE: "float64",
}


def as_scalar(context: Context, value: PyValue) -> Scalar:
    """Return the value if it is a number, and refuse the kernel otherwise."""
    if isinstance(value, ArrayRef):
        context.fail("arithmetic on a whole array is not supported; loop over its elements")
    if not isinstance(value, Scalar):
        context.fail(f"expected a number, but this is {describe(value)}")
    return value


def to_kind(context: Context, value: Scalar, kind: Kind) -> Scalar:
    """Emit the conversion of the value to the kind. The result has no dtype.

    A WHOLE, which is an integer that is held as a float, has -0.0 corrected to 0.0 when it becomes a real float.
    """
    builder = context.builder
    operand = value.operand
    if value.kind is Kind.WHOLE and kind.is_float and may_be_negative_zero(builder, operand):
        # Python's integers have one zero. Adding 0.0 would correct it too, but a sum takes a profile's slot.
        zero = Const(0.0, F64)
        is_zero = builder.operation("eq", operand, zero)
        operand = builder.operation("select", is_zero, zero, operand)
        context.zero_selections.append(operand)
    return Scalar(builder.cast(operand, kind.type), kind, value.origins)


def as_numpy(value: Scalar) -> Scalar:
    """Return the value as one of NumPy's scalars. Python's ints and floats become 64 bits wide.

    A WHOLE, which is an integer that is held as a float, has no dtype to take and stays as it is.
    """
    if value.dtype or value.kind is Kind.WHOLE:
        return value
    kind = Kind.DOUBLE if value.kind is Kind.WEAK else value.kind
    return replace(value, kind=kind, dtype=kind.dtype)


def numpy_dtype(values: Sequence[Scalar]) -> str:
    """Return the dtype in which NumPy combines the values, or "" if no value is known to be a NumPy scalar."""
    if not any(value.dtype or value.kind is Kind.SINGLE for value in values):
        return ""
    examples = [value.dtype or _PROMOTION_EXAMPLES[value.kind] for value in values]
    return np.result_type(*examples).name


def float_kind(context: Context, dtype: str) -> Kind:
    """Return the kind of float in which an operation of this dtype is computed. Float16 is refused."""
    if dtype == "float16":
        context.fail("NumPy computes this in float16, which is not supported; convert with float() first")
    return Kind.SINGLE if dtype == "float32" else Kind.DOUBLE


def promote(context: Context, values: Sequence[Scalar], at_least: Kind) -> tuple[list[Operand], Kind]:
    """Convert the values to their common kind, and return the converted operands with that kind.

    The kind is no narrower than `at_least`.
    """
    kind = max(at_least, *(value.kind for value in values))
    if kind.is_float and (dtype := numpy_dtype(values)):
        kind = float_kind(context, dtype)
    return [to_kind(context, value, kind).operand for value in values], kind


def combined_origins(*values: Scalar) -> frozenset[str]:
    """Return the arguments that, were they integers, would make all the values integers.

    The set is empty if some value is a float whatever the arguments are.
    """
    if any(value.kind.is_float and not value.origins for value in values):
        return frozenset()
    return frozenset().union(*(value.origins for value in values))
