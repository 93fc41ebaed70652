"""The conversions that may lose a number's value: to an integer, and to the dtype of an array."""

from dataclasses import replace

from poseidon_lab.frontends.python.context import Context, Restart
from poseidon_lab.frontends.python.formulas import emit_formula
from poseidon_lab.frontends.python.logic import truth
from poseidon_lab.frontends.python.promotion import as_numpy, as_scalar, to_kind
from poseidon_lab.frontends.python.values import Kind, PyValue, Scalar, int_scalar
from poseidon_lab.ir.types import I64
from poseidon_lab.ir.values import Operand

_FITS_INT64 = f"(< (fabs a) {2**63})"


def truncate(context: Context, value: Scalar) -> Scalar:
    """Lower Python's `int(value)`, with a run-time check that the result fits 64 bits."""
    if value.kind.type.is_float:
        fits = emit_formula(context, _FITS_INT64, [value], Kind.WHOLE)
        context.check(fits.operand, "the value is NaN, or too large for a 64-bit integer")
    return int_scalar(context.builder.cast(value.operand, I64))


def require_integer(context: Context, value: PyValue, role: str) -> Operand:
    """Return the value as an integer operand, for a use in which Python insists on an int, such as an index.

    If the value is a float only because some arguments were assumed to be floats, lowering starts again with
    those arguments as integers. Any other float is refused, and `role` names the use in that error.
    """
    number = as_scalar(context, value)
    if number.kind.is_integral:
        return truncate(context, number).operand
    arguments = context.learned.arguments
    assumed_floats = [name for name in number.origins if arguments[name].type is not I64]
    if not assumed_floats:
        context.fail(f"{role} must be an integer, but this is a float; use int()")
    for name in assumed_floats:
        arguments[name] = replace(arguments[name], type=I64)
    raise Restart


def to_element(context: Context, value: Scalar, kind: Kind) -> Scalar:
    """Convert the value as NumPy does when it is stored in an array of this kind."""
    if kind is Kind.BOOL:
        value = Scalar(truth(context, value), kind)
    elif kind is Kind.INT and value.kind is not Kind.INT:
        value = truncate(context, value)
    return as_numpy(to_kind(context, value, kind))
