"""Routines for the library's functions that are little more than arithmetic: roots and remainders."""

from fractions import Fraction

from poseidon_lab.ir.expr import Expr, call, num
from poseidon_lab.ir.full_range.logarithmic import is_scalable
from poseidon_lab.ir.full_range.steps import (
    Case,
    Cases,
    between,
    copysign,
    exact_product,
    fabs,
    fma,
    nan_unless,
    polynomial,
    rint,
    select,
)
from poseidon_lab.ir.types import F64, Type

_THIRD = Fraction(1, 3)


def cbrt(x: Expr, type_: Type) -> Cases:
    """The cube root of 8**n * m is 2**n * m * g**2, where g = m**(-1/3) is refined without a division."""
    exponent = call("logb", fabs(x))
    count = rint(exponent * _THIRD)
    left_over = fma(count, -3, exponent)
    mantissa = fabs(x) * call("pow2", -exponent)
    m = mantissa * call("pow2", left_over)
    # This parabola is 2**(-j / 3) at the three values j that can be left over: -1, 0 and 1.
    up = 2 ** (1 / 3)
    parabola = fma(fma(left_over, (up + 1 / up) / 2 - 1, (1 / up - up) / 2), left_over, 1)
    g = polynomial("inverse cbrt", mantissa, type_) * parabola
    if type_ is F64:
        defect = fma(-(m * g), g * g, 1)
        g = fma(g * defect, fma(defect, Fraction(2, 9), _THIRD), g)
    root = m * (g * g)
    square = exact_product(root, root)
    residual = fma(-square.low, root, fma(-square.high, root, m))
    value = fma(residual, g * g * _THIRD, root) * copysign(call("pow2", count), x)
    return [Case(is_scalable(fabs(x), type_), value), Case(call("eq", x, 0), x), nan_unless(call("eq", x, x))]


def hypot(x: Expr, y: Expr, type_: Type) -> Cases:
    """Where the sum of squares leaves the normal numbers, both operands are scaled by a power of two."""
    fmt = type_.format
    # Above this, a square that has underflowed is negligible in the sum.
    least = fmt.smallest_normal / fmt.unit_roundoff**2
    squares = fma(x, x, y * y)
    shift = 2.0 ** (3 * (fmt.emax + 1) // 4)
    scale = select(call("lt", squares, 1), shift, 1 / shift)
    scaled_root = call("sqrt", fma(x * scale, x * scale, (y * scale) * (y * scale)))
    rescaled = scaled_root / scale
    return [
        Case(between(least, squares, fmt.largest), call("sqrt", squares)),
        Case(call("le", rescaled, fmt.largest / 2), rescaled),
    ]


def fdim(x: Expr, y: Expr, type_: Type) -> Cases:
    return [Case(None, select(call("le", x, y), 0, x - y))]


def _is_countable(count: Expr, y: Expr, type_: Type) -> Expr:
    """Return the test that a quotient is off by at most 1, and that its product with y is a number."""
    most = 2.0 ** (type_.format.precision - 2)
    return call("and", call("le", count, most), call("le", fabs(y), type_.format.largest))


def fmod(x: Expr, y: Expr, type_: Type) -> Cases:
    """The fused step is exact. The rest is negative if the quotient was rounded up to a whole number."""
    count = call("trunc", fabs(x) / fabs(y))
    rest = fma(-count, fabs(y), fabs(x))
    value = copysign(select(call("lt", rest, 0), rest + fabs(y), rest), x)
    return [Case(_is_countable(count, y, type_), value)]


def remainder(x: Expr, y: Expr, type_: Type) -> Cases:
    """The fused step is exact. The rest is too large if the quotient was rounded to a tie."""
    count = rint(fabs(x) / fabs(y))
    rest = fma(-count, fabs(y), fabs(x))
    is_nearest = call("le", fabs(rest + rest), fabs(y))
    return [Case(call("and", _is_countable(count, y, type_), is_nearest), rest * copysign(num(1), x))]
