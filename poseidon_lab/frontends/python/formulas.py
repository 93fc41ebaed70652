"""Operations that are written as S-expressions, and the dtype that NumPy gives an operation's result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from poseidon_lab.frontends.python.context import Context
from poseidon_lab.frontends.python.logic import check_between
from poseidon_lab.frontends.python.promotion import as_numpy, numpy_dtype, promote
from poseidon_lab.frontends.python.values import Kind, Scalar
from poseidon_lab.ir.expr import template
from poseidon_lab.ir.lowering import lower
from poseidon_lab.ir.types import BOOL


def emit_formula(context: Context, text: str, values: Sequence[Scalar], at_least: Kind = Kind.WEAK) -> Scalar:
    """Emit an S-expression whose variables a, b and c are the values, promoted to their common kind."""
    operands, kind = promote(context, values, at_least)
    result = lower(context.builder, template(text), dict(zip("abc", operands)), kind.type)
    result_kind = Kind.BOOL if result.type is BOOL else kind
    return with_result_dtype(context, Scalar(result, result_kind), values)


def with_result_dtype(context: Context, result: Scalar, operands: Sequence[Scalar]) -> Scalar:
    """Return the result of an operation as one of NumPy's scalars if any operand is NumPy's, and else unchanged.

    A narrow integer is computed in 64 bits. Where NumPy would wrap it around, the kernel stops with an error.
    """
    dtype = numpy_dtype(operands)
    if not dtype:
        return result
    is_narrow_integer = result.kind is Kind.INT and np.dtype(dtype).kind in "iu" and dtype != "int64"
    if not is_narrow_integer:
        return as_numpy(result)
    check_fits(context, result, dtype)
    return replace(result, dtype=dtype)


def check_fits(context: Context, value: Scalar, dtype: str) -> None:
    """Emit run-time checks that an integer is in the range of the integer dtype."""
    limits = np.iinfo(dtype)
    check_between(context, value, limits.min, limits.max, f"an {dtype} overflows")
